// Reads a Hugging Face config.json.
#include "config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "config_fields.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/model/transformer.h"

namespace eaves::model {
namespace {

constexpr std::int64_t kMostLabels = std::int64_t{1} << 20;  // transformers makes a name for each.
constexpr int kDeepestNesting = 32;

bool has_experts(const Json& json) {
  constexpr std::array kCounts{"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"};
  return std::ranges::any_of(kCounts, [&](const char* key) { return json[key].integer() > 1; });
}

/// Checkpoints in these formats are widened to be trained.
void read_quantisation(const Fields& fields, TransformerConfig& config) {
  if (!fields["quantization_config"].present()) return;
  const std::string method = fields.json()["quantization_config"]["quant_method"].text().value_or("");
  if (method != "fp8" && method != "mxfp4") {
    fields.refuse("quantised weights (quantization_config) are not modelled; use the config of the original model");
  }
  config.notes.push_back(
      fmt::format("the checkpoint's weights are in {}, and they are taken to be trained in --dtype", method));
}

[[noreturn]] void leave_unknown_type(const Fields& fields, const std::string& type) {
  const Json& document = fields.json();
  if (has_experts(document) || has_experts(document["text_config"]) || has_experts(document["ffn_config"]) ||
      contains(type, "moe")) {
    fields.refuse(
        fmt::format("'{}' is a mixture of experts of a family that is not built in; name its model as "
                    "file.py:function, or give the same sizes as a mixtral, qwen3_moe or deepseek_v3 config",
                    type));
  }
  leave(fields, fmt::format("model_type '{}'", type));
}

void leave_other_heads(const Fields& fields) {
  if (fields["add_cross_attention"].flag(false)) leave(fields, "add_cross_attention");
  for (const Json& item : fields["architectures"].json().items()) {
    const std::string architecture = item.text().value_or("");
    if (contains(architecture, "For") && !architecture.ends_with("ForCausalLM")) leave(fields, architecture);
  }
}

/// A multimodal model's language model, if it is of a known family and its sizes are written out.
std::optional<Fields> language_model_of(const Fields& fields) {
  const Json text = fields.json()["text_config"];
  const bool known = reader_of(text["model_type"].text().value_or("")) != nullptr;
  if (!known || !text["hidden_size"].present() || !text["num_hidden_layers"].present()) return std::nullopt;
  return Fields{fields["text_config"], fields.source};
}

/// The limit for a field of any family's config, going by the names that transformers uses.
std::optional<std::int64_t> limit_for(std::string_view key) {
  const auto ends_with = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return key.ends_with(ending); });
  };
  if (ends_with({"layers", "n_layer", "depth", "depths", "depth_coefficient", "blocks", "block_sizes", "repeats",
                 "stages", "hidden_groups", "group_num", "per_block", "per_stage", "attention_types"})) {
    return kMostLayers;
  }
  if (key.ends_with("num_labels")) return kMostLabels;
  if (ends_with({"_size", "_sizes", "_dim", "heads", "_head", "embeddings", "positions", "channels", "d_model", "d_ff",
                 "n_embd"})) {
    return kLargestSize;
  }
  return std::nullopt;
}

void check_field(const Json& value, const std::string& key, int nesting, std::string_view source) {
  if (nesting > kDeepestNesting) {
    throw Error(fmt::format("{}: nested more than {} deep, the limit for a config", source, kDeepestNesting));
  }
  if (const auto number = value.number()) {
    if (const auto limit = limit_for(key); limit && *number > static_cast<double>(*limit)) {
      throw Error(fmt::format("{}: {} is {:.0f}, and the limit is {}", source, key, *number, *limit));
    }
  }
  for (const Json& item : value.items()) check_field(item, key, nesting + 1, source);
  for (const auto& [name, member] : value.members()) check_field(member, name, nesting + 1, source);
}

}  // namespace

void leave(const Fields& fields, std::string_view feature) {
  throw OtherArchitecture(fmt::format("{}: {} is not modelled without PyTorch", fields.source, feature));
}

void check_counts(const Json& config, std::string_view source) { check_field(config, "", 0, source); }

TransformerConfig TransformerConfig::parse(std::string_view text, std::string_view source) {
  const Json document = Json::parse(text, source);
  const Fields fields{{document, source}, source};
  TransformerConfig config;
  config.model_type = document["model_type"].text().value_or("");
  if (config.model_type.empty()) {
    fields.refuse(
        "model_type is missing, so this is not a config.json of transformers; name any other model as "
        "file.py:function");
  }
  read_quantisation(fields, config);
  config.name = config.model_type;
  const std::optional<Fields> language_model = language_model_of(fields);
  if (language_model) {
    config.model_type = (*language_model)["model_type"].text();
    config.notes.push_back(
        fmt::format("{} is multimodal: only its language model is planned, without the encoders", config.name));
  }
  const FamilyReader read = reader_of(config.model_type);
  if (read == nullptr) leave_unknown_type(fields, config.model_type);
  if (!language_model) leave_other_heads(fields);
  const Fields& own = language_model ? *language_model : fields;
  read(own, config);
  if (!config.experts && has_experts(own.json()) && !config.latent) {
    own.refuse(fmt::format("a mixture of experts is described, but no layer of this {} has one", config.model_type));
  }
  return config;
}

}  // namespace eaves::model
