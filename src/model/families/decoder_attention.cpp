#include <fmt/core.h>

#include "decoder.h"

namespace eaves::model {

int Decoder::attention(const std::string& path, int x, std::int64_t window) {
  if (config_.sinks) out_.parameter(path + ".sinks", {config_.heads});
  const Heads heads = config_.latent ? latent_heads(path, x, *config_.latent) : projected_heads(path, x);
  x = options_.plain_attention ? plain_attention(heads) : fused_attention(heads, window);
  // A fused kernel writes its heads side by side already.
  const Shape joined{batch_, sequence_, config_.heads * out_.shape(x).back()};
  x = out_.reshape(out_.transpose(x, 1, 2), joined, options_.plain_attention);
  x = adapted_linear(path + (gpt2_ ? ".c_proj" : ".o_proj"), x, config_.hidden, config_.output_bias);
  out_.enter(path, "Attention");
  return out_.dropout(x, config_.residual_dropout);
}

// To [batch, heads, positions, width].
int Decoder::into_heads(const std::string& path, int x, std::int64_t heads, const std::string& norm) {
  using enum TransformerConfig::QueryKeyNorm;
  if (!norm.empty() && config_.qk_norm == AllHeads) x = normalise(path + norm, x);
  out_.enter(path, "Attention");
  x = out_.reshape(x, {batch_, sequence_, heads, out_.shape(x).back() / heads});
  if (!norm.empty() && config_.qk_norm == EachHead) x = normalise(path + norm, x);
  out_.enter(path, "Attention");
  return out_.transpose(x, 1, 2);
}

int Decoder::rotate(int x) { return gpt2_ ? x : out_.map("eaves::rotary_embedding", x, {tensor(angles_)}); }

// GPT-2's one product for queries, keys and values is three here, as in the other families.
Decoder::Heads Decoder::projected_heads(const std::string& path, int x) {
  const auto project = [&](const char* name, std::int64_t heads, const char* norm) {
    return into_heads(path, adapted_linear(path + name, x, heads * config_.head_dim, config_.qkv_bias), heads, norm);
  };
  return {rotate(project(".q_proj", config_.heads, ".q_norm")), rotate(project(".k_proj", config_.kv_heads, ".k_norm")),
          project(".v_proj", config_.kv_heads, "")};
}

// Where Hugging Face's model cuts a product's result in two, there are two products here.
Decoder::Heads Decoder::latent_heads(const std::string& path, int x, const LatentAttention& latent) {
  const auto compress = [&](const char* name, std::int64_t rank, const char* norm) {
    return normalise(path + norm, adapted_linear(path + name, x, rank, config_.qkv_bias));
  };
  const auto expand = [&](const char* name, int from, std::int64_t width) {
    return into_heads(path, adapted_linear(path + name, from, config_.heads * width, false), config_.heads);
  };
  const int query =
      rotate(latent.query_rank > 0
                 ? expand(".q_b_proj", compress(".q_a_proj", latent.query_rank, ".q_a_layernorm"), config_.head_dim)
                 : expand(".q_proj", x, config_.head_dim));
  const int compressed = compress(".kv_a_proj", latent.key_rank, ".kv_a_layernorm");
  const int position = rotate(adapted_linear(path + ".k_rope_proj", x, latent.rotary_dim, config_.qkv_bias));
  const int content = expand(".k_b_proj", compressed, config_.head_dim - latent.rotary_dim);
  const int key = out_.call("eaves::append_shared", {tensor(content), tensor(position)}, out_.shape(query));
  return {query, key, expand(".v_b_proj", compressed, latent.value_dim)};
}

int Decoder::fused_attention(const Heads& heads, std::int64_t window) {
  Shape result = out_.shape(heads.query);
  result.back() = out_.shape(heads.value).back();
  const auto attend = [&](std::string_view op, std::vector<NodeArgument> rest) {
    rest.insert(rest.begin(), {tensor(heads.query), tensor(heads.key), tensor(heads.value)});
    return out_.call(op, std::move(rest), result);
  };
  if (window > 0 && window < sequence_) {
    return config_.chunked ? attend("eaves::chunked_attention", {literal(std::to_string(window))})
                           : attend("eaves::windowed_attention", {literal(std::to_string(window - 1)), literal("0")});
  }
  return attend("scaled_dot_product_attention",
                {literal("None"), literal(fmt::format("{}", config_.attention_dropout)), literal("True"),
                 literal("None"), literal(config_.heads != config_.kv_heads ? "True" : "False")});
}

// Copies each key head for the query heads that share it.
int Decoder::repeat_heads(int x) {
  if (config_.heads == config_.kv_heads) return x;
  const Shape repeated{batch_, config_.kv_heads, config_.heads / config_.kv_heads, sequence_, config_.head_dim};
  x = out_.reshape(x, {batch_, config_.kv_heads, 1, sequence_, config_.head_dim});
  x = out_.call("expand", {tensor(x), literal(repeated), literal("False")}, repeated);
  return out_.reshape(x, {batch_, config_.heads, sequence_, config_.head_dim}, true);
}

// The scale and the mask are fused into the softmax, as in Megatron-LM.
int Decoder::plain_attention(const Heads& heads) {
  const int key = out_.transpose(repeat_heads(heads.key), 2, 3);
  const int value = repeat_heads(heads.value);
  int scores = out_.call("matmul", {tensor(heads.query), tensor(key)}, {batch_, config_.heads, sequence_, sequence_});
  scores = out_.dropout(out_.map("softmax", scores, {literal("-1"), literal("None")}), config_.attention_dropout);
  return out_.call("matmul", {tensor(scores), tensor(value)}, out_.shape(value));
}

}  // namespace eaves::model
