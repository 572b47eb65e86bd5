// The sizes of well-known models, as their makers publish them in config.json.
#include <array>

#include "eaves/model/transformer.h"

namespace eaves::model {
namespace {

struct Bundled {
  std::string_view name;
  std::string_view config;
};

constexpr auto kBundled = std::to_array<Bundled>({
    {"gpt2", R"({"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024,
      "vocab_size": 50257})"},
    {"llama3-8b", R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32,
      "num_key_value_heads": 8, "intermediate_size": 14336, "max_position_embeddings": 8192, "vocab_size": 128256})"},
    {"llama3-70b", R"({"model_type": "llama", "num_hidden_layers": 80, "hidden_size": 8192, "num_attention_heads": 64,
      "num_key_value_heads": 8, "intermediate_size": 28672, "max_position_embeddings": 8192, "vocab_size": 128256})"},
    {"llama3-405b", R"({"model_type": "llama", "num_hidden_layers": 126, "hidden_size": 16384,
      "num_attention_heads": 128, "num_key_value_heads": 8, "intermediate_size": 53248,
      "max_position_embeddings": 131072, "vocab_size": 128256})"},
    {"llama4-scout", R"({"model_type": "llama4_text", "num_hidden_layers": 48, "hidden_size": 5120,
      "num_attention_heads": 40, "intermediate_size": 8192, "vocab_size": 202048})"},
    {"llama4-maverick", R"({"model_type": "llama4_text", "num_hidden_layers": 48, "hidden_size": 5120,
      "num_attention_heads": 40, "intermediate_size": 8192, "vocab_size": 202048, "num_local_experts": 128,
      "interleave_moe_layer_step": 2})"},
    {"gemma3-27b", R"({"model_type": "gemma3_text", "num_hidden_layers": 62, "hidden_size": 5376,
      "num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 128, "intermediate_size": 21504,
      "sliding_window": 1024})"},
    {"mixtral-8x7b", R"({"model_type": "mixtral", "num_hidden_layers": 32, "hidden_size": 4096,
      "num_attention_heads": 32, "intermediate_size": 14336, "vocab_size": 32000})"},
    {"qwen3-30b-a3b", R"({"model_type": "qwen3_moe", "num_hidden_layers": 48, "hidden_size": 2048,
      "num_attention_heads": 32, "head_dim": 128, "intermediate_size": 6144, "vocab_size": 151936})"},
    {"qwen3-235b-a22b", R"({"model_type": "qwen3_moe", "num_hidden_layers": 94, "hidden_size": 4096,
      "num_attention_heads": 64, "head_dim": 128, "intermediate_size": 12288, "moe_intermediate_size": 1536,
      "vocab_size": 151936})"},
    {"gpt-oss-20b", R"({"model_type": "gpt_oss", "num_hidden_layers": 24, "hidden_size": 2880,
      "num_attention_heads": 64, "intermediate_size": 2880, "num_local_experts": 32, "vocab_size": 201088})"},
    {"gpt-oss-120b", R"({"model_type": "gpt_oss", "num_hidden_layers": 36, "hidden_size": 2880,
      "num_attention_heads": 64, "intermediate_size": 2880, "vocab_size": 201088})"},
    {"deepseek-v3", R"({"model_type": "deepseek_v3", "num_hidden_layers": 61, "hidden_size": 7168,
      "num_attention_heads": 128, "intermediate_size": 18432, "vocab_size": 129280, "num_nextn_predict_layers": 1})"},
    {"kimi-k2", R"({"model_type": "deepseek_v3", "num_hidden_layers": 61, "hidden_size": 7168,
      "num_attention_heads": 64, "intermediate_size": 18432, "vocab_size": 163840, "n_routed_experts": 384,
      "first_k_dense_replace": 1})"},
});

}  // namespace

std::optional<TransformerConfig> TransformerConfig::bundled(std::string_view name) {
  for (const Bundled& each : kBundled) {
    if (each.name != name) continue;
    TransformerConfig config = parse(each.config, name);
    config.name = name;
    return config;
  }
  return std::nullopt;
}

std::vector<std::string> TransformerConfig::bundled_names() {
  std::vector<std::string> names;
  names.reserve(kBundled.size());
  for (const Bundled& each : kBundled) names.emplace_back(each.name);
  return names;
}

}  // namespace eaves::model
