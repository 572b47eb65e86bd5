// What sets each family of decoders apart.
#include <fmt/core.h>

#include <array>
#include <functional>

#include "config_fields.h"
#include "eaves/base/text.h"

namespace eaves::model {
namespace {

using QueryKeyNorm = TransformerConfig::QueryKeyNorm;
using LayerTest = std::function<bool(std::int64_t)>;

std::string activation_in(const Fields& fields, std::string_view key, std::string_view fallback) {
  std::string name = fields[key].present() ? fields[key].json().text().value_or("") : std::string(fallback);
  if (contains(name, "gelu")) return "gelu";
  if (name == "swish") return "silu";
  if (name == "relu2") return "square";  // Fused, it reads and keeps as much.
  if (name == "silu" || name == "relu" || name == "mish" || name == "tanh" || name == "sigmoid") return name;
  leave(fields, fmt::format("{} '{}'", key, name));
}

/// transformers takes both names.
JsonField either(const Fields& fields, std::string_view first, std::string_view second) {
  return fields[fields[second].present() ? second : first];
}

std::int64_t width_of_a_head(const Fields& fields, const TransformerConfig& config) {
  if (config.hidden % config.heads != 0) {
    fields.refuse(fmt::format("{} heads do not divide the hidden size, {}", config.heads, config.hidden));
  }
  return config.hidden / config.heads;
}

bool lists(const JsonField& field, std::int64_t layer) {
  return std::ranges::any_of(field.items(),
                             [&](const JsonField& item) { return item.integer(0, kMostLayers) == layer; });
}

/// 0 stands for what follows from the other sizes.
struct FamilyDefaults {
  std::int64_t positions = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> vocabulary;
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
  bool tied = false;
};

void read_decoder(const Fields& fields, TransformerConfig& config, const FamilyDefaults& usual) {
  config.layers = fields["num_hidden_layers"].integer(1, kMostLayers);
  config.hidden = size_in(fields["hidden_size"]);
  config.heads = size_in(fields["num_attention_heads"], usual.heads);
  const bool usual_keys = usual.kv_heads > 0 && lacks(fields, "num_key_value_heads");
  config.kv_heads = size_in(fields["num_key_value_heads"], usual_keys ? usual.kv_heads : config.heads);
  if (config.heads % config.kv_heads != 0) {
    fields.refuse(
        fmt::format("num_key_value_heads, {}, must divide num_attention_heads, {}", config.kv_heads, config.heads));
  }
  const bool stated = fields["head_dim"].present() || usual.head_dim > 0;
  config.head_dim = stated ? size_in(fields["head_dim"], usual.head_dim) : width_of_a_head(fields, config);
  config.ffn = size_in(fields["intermediate_size"]);
  config.vocabulary = size_in(fields["vocab_size"], usual.vocabulary);
  config.positions = size_in(fields["max_position_embeddings"], usual.positions);
  config.activation = activation_in(fields, usual.activation_key, usual.activation);
  config.tied = fields["tie_word_embeddings"].flag(usual.tied);
  config.attention_dropout = fields["attention_dropout"].number(0, 1, 0);
}

void read_attention_bias(const Fields& fields, TransformerConfig& config, bool usual = false) {
  config.qkv_bias = config.output_bias = fields["attention_bias"].flag(usual);
}

/// `is_local` says which layers have the window, unless layer_types does.
void read_windows(const Fields& fields, TransformerConfig& config, std::int64_t usual, const LayerTest& is_local,
                  std::string_view key = "sliding_window") {
  const std::int64_t window = size_in(fields[key], lacks(fields, key) ? usual : 0);
  if (window == 0) return;
  const std::vector<Json> types = fields["layer_types"].json().items();
  if (fields["layer_types"].present() && std::ssize(types) != config.layers) {
    fields.refuse(fmt::format("layer_types must list all {} layers", config.layers));
  }
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const bool local = types.empty() ? is_local(layer) : types[layer].text() != "full_attention";
    config.windows.push_back(local ? window : 0);
  }
}

bool every_layer(std::int64_t /*layer*/) { return true; }
bool even_layer(std::int64_t layer) { return layer % 2 == 0; }

void read_experts(const Fields& fields, TransformerConfig& config, MixtureOfExperts experts,
                  const LayerTest& is_sparse = every_layer) {
  const auto usual = experts.active > 0 ? std::optional(experts.active) : std::nullopt;
  experts.active = size_in(fields["num_experts_per_tok"], usual);
  if (experts.active > experts.count) {
    fields.refuse(fmt::format("num_experts_per_tok, {}, is more than the {} experts", experts.active, experts.count));
  }
  for (std::int64_t layer = 0; layer < config.layers; ++layer) experts.in_layer.push_back(is_sparse(layer));
  if (std::ranges::count(experts.in_layer, true) > 0) config.experts = std::move(experts);
}

std::int64_t expert_count(const Fields& fields, std::int64_t usual) {
  return size_in(either(fields, "num_experts", "num_local_experts"), usual);
}

void read_gpt2(const Fields& fields, TransformerConfig& config) {
  config.architecture = TransformerConfig::Architecture::Gpt2;
  config.layers = either(fields, "n_layer", "num_hidden_layers").integer(1, kMostLayers);
  config.hidden = size_in(either(fields, "n_embd", "hidden_size"));
  config.heads = config.kv_heads = size_in(either(fields, "n_head", "num_attention_heads"));
  config.head_dim = width_of_a_head(fields, config);
  config.ffn = size_in(fields["n_inner"], 4 * config.hidden);
  config.vocabulary = size_in(fields["vocab_size"]);
  config.positions = size_in(either(fields, "n_positions", "max_position_embeddings"), 1024);
  config.activation = activation_in(fields, "activation_function", "gelu_new");
  config.tied = fields["tie_word_embeddings"].flag(true);
  config.gated = false;
  config.layer_norm = config.qkv_bias = config.output_bias = config.mlp_bias = true;
  config.embedding_dropout = fields["embd_pdrop"].number(0, 1, 0.1);
  config.attention_dropout = fields["attn_pdrop"].number(0, 1, 0.1);
  config.residual_dropout = fields["resid_pdrop"].number(0, 1, 0.1);
}

void read_llama(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 2048});
  read_attention_bias(fields, config);
  config.mlp_bias = fields["mlp_bias"].flag(false);
}

void read_llama4(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 131072, .kv_heads = 8, .head_dim = 128});
  read_attention_bias(fields, config);
  const std::vector<JsonField> rotated = fields["no_rope_layers"].items();
  const std::int64_t interval = size_in(fields["no_rope_layer_interval"], 4);
  const auto is_chunked = [&](std::int64_t layer) {
    return layer < std::ssize(rotated) ? rotated[layer].integer(0, 1) == 1 : (layer + 1) % interval != 0;
  };
  config.chunked = true;
  read_windows(fields, config, 8192, is_chunked, "attention_chunk_size");
  const std::int64_t step = size_in(fields["interleave_moe_layer_step"], 1);
  read_experts(fields, config,
               {.count = expert_count(fields, 16), .active = 1, .ffn = config.ffn, .shared_ffn = config.ffn},
               [&](std::int64_t layer) {
                 return fields["moe_layers"].present() ? lists(fields["moe_layers"], layer) : (layer + 1) % step == 0;
               });
  config.ffn = size_in(fields["intermediate_size_mlp"], 16384);
}

void read_mistral(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 131072, .kv_heads = 8});
  read_windows(fields, config, 4096, every_layer);
}

void read_mixtral(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 131072, .kv_heads = 8});
  read_windows(fields, config, 0, every_layer);
  read_experts(fields, config, {.count = expert_count(fields, 8), .active = 2, .ffn = config.ffn});
}

void read_nemotron(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 4096, .activation = "relu2"});
  read_attention_bias(fields, config);
  config.mlp_bias = fields["mlp_bias"].flag(false);
  config.gated = false;
  config.layer_norm = true;
}

void read_qwen_windows(const Fields& fields, TransformerConfig& config, const LayerTest& is_local) {
  if (fields["use_sliding_window"].flag(false)) read_windows(fields, config, 4096, is_local);
}

std::int64_t window_layers(const Fields& fields) { return fields["max_window_layers"].integer(0, kLargestSize, 28); }

void read_qwen_experts(const Fields& fields, TransformerConfig& config, MixtureOfExperts usual) {
  usual.count = expert_count(fields, usual.count);
  usual.ffn = size_in(fields["moe_intermediate_size"], usual.ffn);
  const std::int64_t step = size_in(fields["decoder_sparse_step"], 1);
  read_experts(fields, config, std::move(usual),
               [&](std::int64_t layer) { return (layer + 1) % step == 0 && !lists(fields["mlp_only_layers"], layer); });
}

void read_qwen2(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 32768, .kv_heads = 32});
  config.qkv_bias = true;
  read_qwen_windows(fields, config, [&](std::int64_t layer) { return layer >= window_layers(fields); });
}

void read_qwen2_moe(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 32768, .kv_heads = 16});
  config.qkv_bias = fields["qkv_bias"].flag(true);
  read_qwen_windows(fields, config,
                    [&](std::int64_t layer) { return even_layer(layer) && layer < window_layers(fields); });
  const std::int64_t shared = fields["shared_expert_intermediate_size"].integer(0, kLargestSize, 5632);
  read_qwen_experts(fields, config, {.count = 60, .active = 4, .ffn = 1408, .shared_ffn = shared, .shared_gate = true});
}

void read_qwen3(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 32768, .kv_heads = 32, .head_dim = 128});
  read_attention_bias(fields, config);
  config.qk_norm = QueryKeyNorm::EachHead;
  read_qwen_windows(fields, config, [&](std::int64_t layer) { return layer >= window_layers(fields); });
}

void read_qwen3_moe(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 32768, .kv_heads = 4});
  read_attention_bias(fields, config);
  config.qk_norm = QueryKeyNorm::EachHead;
  read_qwen_windows(fields, config, every_layer);
  read_qwen_experts(fields, config, {.count = 128, .active = 8, .ffn = 768});
}

void read_olmoe(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 4096});
  read_attention_bias(fields, config);
  config.qk_norm = QueryKeyNorm::AllHeads;
  read_experts(fields, config, {.count = expert_count(fields, 64), .active = 8, .ffn = config.ffn});
}

void read_gpt_oss(const Fields& fields, TransformerConfig& config) {
  read_decoder(fields, config, {.positions = 131072, .kv_heads = 8, .head_dim = 64});
  read_attention_bias(fields, config, true);
  config.sinks = true;
  read_windows(fields, config, 128, even_layer);
  read_experts(fields, config, {.count = expert_count(fields, 128), .active = 4, .ffn = config.ffn, .bias = true});
}

void read_gemma3(const Fields& fields, TransformerConfig& config) {
  if (fields["use_bidirectional_attention"].flag(false)) leave(fields, "use_bidirectional_attention");
  read_decoder(fields, config,
               {.positions = 131072,
                .kv_heads = 4,
                .head_dim = 256,
                .heads = 8,
                .vocabulary = 262208,
                .activation_key = "hidden_activation",
                .activation = "gelu",
                .tied = true});
  read_attention_bias(fields, config);
  config.qk_norm = QueryKeyNorm::EachHead;
  config.output_norms = true;
  const std::int64_t period = size_in(either(fields, "_sliding_window_pattern", "sliding_window_pattern"), 6);
  read_windows(fields, config, 4096, [&](std::int64_t layer) { return (layer + 1) % period != 0; });
}

struct DeepSeekDefaults {
  std::int64_t positions = 0;
  std::int64_t dense_layers = 0;
  std::int64_t shared_experts = 0;
  MixtureOfExperts experts;
};

void read_deepseek(const Fields& fields, TransformerConfig& config, DeepSeekDefaults usual) {
  read_decoder(fields, config, {.positions = usual.positions, .head_dim = 1});
  read_attention_bias(fields, config);
  const LatentAttention latent{.query_rank = size_in(fields["q_lora_rank"], lacks(fields, "q_lora_rank") ? 1536 : 0),
                               .key_rank = size_in(fields["kv_lora_rank"], 512),
                               .rotary_dim = size_in(fields["qk_rope_head_dim"], 64),
                               .value_dim = size_in(fields["v_head_dim"], 128)};
  config.latent = latent;
  config.kv_heads = config.heads;
  config.head_dim = size_in(fields["qk_nope_head_dim"], 128) + latent.rotary_dim;
  config.prediction_layers = either(fields, "num_mtp_layers", "num_nextn_predict_layers").integer(0, kMostLayers, 0);

  MixtureOfExperts& experts = usual.experts;
  experts.count = size_in(fields["n_routed_experts"], experts.count);
  experts.ffn = size_in(fields["moe_intermediate_size"], experts.ffn);
  experts.shared_ffn = experts.ffn * fields["n_shared_experts"].integer(0, kMostLayers, usual.shared_experts);
  const std::int64_t dense = fields["first_k_dense_replace"].integer(0, kMostLayers, usual.dense_layers);
  read_experts(fields, config, std::move(experts), [&](std::int64_t layer) { return layer >= dense; });
}

void read_deepseek_v2(const Fields& fields, TransformerConfig& config) {
  read_deepseek(fields, config, {.positions = 2048, .shared_experts = 2, .experts = {.count = 64, .ffn = 1407}});
  config.mlp_bias = fields["mlp_bias"].flag(false);
}

void read_deepseek_v3(const Fields& fields, TransformerConfig& config) {
  read_deepseek(
      fields, config,
      {.positions = 4096, .dense_layers = 3, .shared_experts = 1, .experts = {.count = 256, .active = 8, .ffn = 2048}});
}

struct Family {
  std::string_view model_type;
  FamilyReader read;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"deepseek_v2", read_deepseek_v2},
    {"deepseek_v3", read_deepseek_v3},
    {"gemma3_text", read_gemma3},
    {"gpt2", read_gpt2},
    {"gpt_oss", read_gpt_oss},
    {"kimi_k2", read_deepseek_v3},
    {"llama", read_llama},
    {"llama4_text", read_llama4},
    {"mistral", read_mistral},
    {"mixtral", read_mixtral},
    {"nemotron", read_nemotron},
    {"olmoe", read_olmoe},
    {"qwen2", read_qwen2},
    {"qwen2_5_vl_text", read_qwen2},
    {"qwen2_moe", read_qwen2_moe},
    {"qwen2_vl_text", read_qwen2},
    {"qwen3", read_qwen3},
    {"qwen3_moe", read_qwen3_moe},
    {"qwen3_vl_text", read_qwen3},
    {"qwen3_vl_moe_text", read_qwen3_moe},
});

}  // namespace

FamilyReader reader_of(std::string_view model_type) {
  const auto* const found = std::ranges::find(kFamilies, model_type, &Family::model_type);
  return found == kFamilies.end() ? nullptr : found->read;
}

}  // namespace eaves::model
