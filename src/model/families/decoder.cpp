// A language model as a training framework runs it, with fused normalisation, rotation and attention.
#include <fmt/core.h>

#include <utility>

#include "eaves/base/error.h"
#include "eaves/model/graph_builder.h"
#include "eaves/model/transformer.h"

namespace eaves::model {
namespace {

// Hugging Face's paths and classes. GPT-2's one product for queries, keys and values is three here, so that it can be
// split by heads.
struct Names {
  const char *embedding, *block, *first_norm, *attention, *attention_type, *output, *second_norm, *mlp_type, *up, *down,
      *final_norm;
};
constexpr Names kGpt2Names{"transformer.wte", "GPT2Block", ".ln_1", ".attn",   "GPT2Attention",   ".c_proj",
                           ".ln_2",           "GPT2MLP",   ".c_fc", ".c_proj", "transformer.ln_f"};
constexpr Names kLlamaNames{
    "model.embed_tokens",        "DecoderLayer", ".input_layernorm", ".self_attn", "Attention", ".o_proj",
    ".post_attention_layernorm", "MLP",          ".up_proj",         ".down_proj", "model.norm"};

class Decoder {
 public:
  Decoder(const TransformerConfig& config, std::int64_t batch, std::int64_t sequence, DType dtype,
          const TransformerOptions& options)
      : config_(config),
        options_(options),
        gpt2_(config.architecture == TransformerConfig::Architecture::Gpt2),
        names_(gpt2_ ? kGpt2Names : kLlamaNames),
        batch_(batch),
        sequence_(sequence),
        out_(config.name, dtype),
        narrow_(element_size(dtype) < element_size(DType::Float32)) {}

  Graph build() && {
    const int tokens = out_.source(Role::Input, "input_ids", {batch_, sequence_}, DType::Int64);
    const int labels = out_.source(Role::Input, "labels", {batch_, sequence_}, DType::Int64);
    const int table = out_.parameter(std::string(names_.embedding) + ".weight", {config_.vocabulary, config_.hidden});
    int x = add_positions(embed(names_.embedding, table, tokens));
    for (std::int64_t layer = 0; layer < config_.layers; ++layer) x = block(layer, x);
    x = normalise(names_.final_norm, x);
    x = config_.tied ? out_.linear_with("lm_head", x, table, literal("None"))
                     : out_.linear("lm_head", x, config_.vocabulary, false);
    out_.enter("", "");
    if (options_.fp32_logits && narrow_) {
      x = out_.call("to", {tensor(x), literal("torch.float32"), literal("False"), literal("False"), literal("None")},
                    out_.shape(x), DType::Float32);
    }
    const int scores = out_.transpose(x, 1, 2);
    return std::move(out_).finish(scores, labels);
  }

 private:
  int embed(const std::string& path, int table, int indices) {
    Shape shape = out_.shape(indices);
    shape.push_back(config_.hidden);
    out_.enter(path, "Embedding");
    return out_.call("embedding", {tensor(table), tensor(indices), literal("-1"), literal("False"), literal("False")},
                     shape);
  }

  int add_positions(int x) {
    if (!gpt2_) {
      // Each position's cosines and sines.
      angles_ = out_.source(Role::Buffer, "model.rotary_emb.table", {sequence_, config_.head_dim}, DType::Float32);
      return x;
    }
    const int table = out_.parameter("transformer.wpe.weight", {config_.positions, config_.hidden});
    const int positions = out_.source(Role::Buffer, "transformer.position_ids", {sequence_}, DType::Int64);
    const int learned = embed("transformer.wpe", table, positions);
    out_.enter("transformer", "GPT2Model");
    return out_.dropout(out_.add(x, learned), config_.embedding_dropout);
  }

  int normalise(const std::string& path, int x) {
    const Shape row{out_.shape(x).back()};
    const int weight = out_.parameter(path + ".weight", row);
    out_.enter(path, gpt2_ ? "LayerNorm" : "RMSNorm");
    if (!gpt2_) return out_.map("rms_norm", x, {literal(row), tensor(weight), literal("None")});
    const int bias = out_.parameter(path + ".bias", row);
    return out_.map("layer_norm", x, {literal(row), tensor(weight), tensor(bias), literal("1e-05"), literal("True")});
  }

  int block(std::int64_t layer, int x) {
    const std::string path = config_.layer_path(layer);
    const std::int64_t window = config_.windows.empty() ? 0 : config_.windows.at(layer);
    const int attended = attention(path + names_.attention, normalise(path + names_.first_norm, x), window);
    out_.enter(path, names_.block);
    x = out_.add(x, attended);
    const int mixed = mlp(path + ".mlp", normalise(path + names_.second_norm, x));
    out_.enter(path, names_.block);
    return out_.add(x, mixed);
  }

  // To [batch, heads, positions, width].
  int project(const std::string& path, char letter, int x) {
    const std::int64_t heads = letter == 'q' ? config_.heads : config_.kv_heads;
    x = out_.linear(fmt::format("{}.{}_proj", path, letter), x, heads * config_.head_dim, config_.qkv_bias);
    out_.enter(path, names_.attention_type);
    x = out_.reshape(x, {batch_, sequence_, heads, config_.head_dim});
    if (config_.qk_norm && letter != 'v') x = normalise(fmt::format("{}.{}_norm", path, letter), x);
    out_.enter(path, names_.attention_type);
    x = out_.transpose(x, 1, 2);
    return gpt2_ || letter == 'v' ? x : out_.map("eaves::rotary_embedding", x, {tensor(angles_)});
  }

  int attention(const std::string& path, int x, std::int64_t window) {
    const int query = project(path, 'q', x);
    const int key = project(path, 'k', x);
    const int value = project(path, 'v', x);
    x = options_.plain_attention ? plain_attention(query, key, value) : fused_attention(query, key, value, window);
    // A fused kernel writes its heads side by side already.
    x = out_.reshape(out_.transpose(x, 1, 2), {batch_, sequence_, config_.heads * config_.head_dim},
                     options_.plain_attention);
    x = out_.linear(path + names_.output, x, config_.hidden, config_.output_bias);
    out_.enter(path, names_.attention_type);
    return out_.dropout(x, config_.residual_dropout);
  }

  int fused_attention(int query, int key, int value, std::int64_t window) {
    if (window > 0 && window < sequence_) {
      return out_.map("eaves::windowed_attention", query,
                      {tensor(key), tensor(value), literal(std::to_string(window - 1)), literal("0")});
    }
    return out_.map("scaled_dot_product_attention", query,
                    {tensor(key), tensor(value), literal("None"), literal(fmt::format("{}", config_.attention_dropout)),
                     literal("True"), literal("None"), literal(config_.heads != config_.kv_heads ? "True" : "False")});
  }

  // Copies each key head for the query heads that share it.
  int repeat_heads(int x) {
    if (config_.heads == config_.kv_heads) return x;
    const Shape repeated{batch_, config_.kv_heads, config_.heads / config_.kv_heads, sequence_, config_.head_dim};
    x = out_.reshape(x, {batch_, config_.kv_heads, 1, sequence_, config_.head_dim});
    x = out_.call("expand", {tensor(x), literal(repeated), literal("False")}, repeated);
    return out_.reshape(x, {batch_, config_.heads, sequence_, config_.head_dim}, true);
  }

  // The scale and the mask are fused into the softmax, as in Megatron-LM.
  int plain_attention(int query, int key, int value) {
    key = out_.transpose(repeat_heads(key), 2, 3);
    value = repeat_heads(value);
    int scores = out_.call("matmul", {tensor(query), tensor(key)}, {batch_, config_.heads, sequence_, sequence_});
    scores = out_.dropout(out_.map("softmax", scores, {literal("-1"), literal("None")}), config_.attention_dropout);
    return out_.call("matmul", {tensor(scores), tensor(value)}, out_.shape(query));
  }

  int mlp(const std::string& path, int x) {
    int inner = out_.linear(path + (gpt2_ ? names_.up : ".gate_proj"), x, config_.ffn, config_.mlp_bias);
    out_.enter(path, names_.mlp_type);
    inner = out_.map(config_.activation, inner,
                     config_.activation == "gelu" ? std::vector{literal("tanh")} : std::vector<NodeArgument>{});
    if (!gpt2_) {
      const int up = out_.linear(path + names_.up, x, config_.ffn, config_.mlp_bias);
      out_.enter(path, names_.mlp_type);
      inner = out_.map("mul", inner, {tensor(up)});
    }
    x = out_.linear(path + names_.down, inner, config_.hidden, config_.mlp_bias);
    out_.enter(path, names_.mlp_type);
    return out_.dropout(x, config_.residual_dropout);
  }

  const TransformerConfig& config_;
  const TransformerOptions& options_;
  bool gpt2_;
  const Names& names_;
  std::int64_t batch_;
  std::int64_t sequence_;
  GraphBuilder out_;
  bool narrow_;
  int angles_ = 0;
};

}  // namespace

Graph transformer_graph(const TransformerConfig& config, std::int64_t batch, std::int64_t sequence, DType dtype,
                        const TransformerOptions& options) {
  if (config.architecture == TransformerConfig::Architecture::Gpt2 && sequence > config.positions) {
    throw Error(fmt::format("{} has {} learned position embeddings, too few for a sequence of {}", config.name,
                            config.positions, sequence));
  }
  return Decoder(config, batch, sequence, dtype, options).build();
}

}  // namespace eaves::model
