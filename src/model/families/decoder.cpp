#include "decoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "eaves/base/error.h"

namespace eaves::model {

Decoder::Decoder(const TransformerConfig& config, std::int64_t batch, std::int64_t sequence, DType dtype,
                 const TransformerOptions& options)
    : config_(config),
      options_(options),
      gpt2_(config.architecture == TransformerConfig::Architecture::Gpt2),
      batch_(batch),
      sequence_(sequence),
      out_(config.name, dtype),
      narrow_(element_size(dtype) < element_size(DType::Float32)) {}

Graph Decoder::build() && {
  out_.set_trainable(options_.lora_rank == 0);
  const int tokens = out_.source(Role::Input, "input_ids", {batch_, sequence_}, DType::Int64);
  const int labels = out_.source(Role::Input, "labels", {batch_, sequence_}, DType::Int64);
  const std::string embedding = gpt2_ ? "transformer.wte" : "model.embed_tokens";
  const Shape table_shape{config_.vocabulary, config_.hidden};
  const int table = out_.parameter(embedding + ".weight", table_shape);
  int x = add_positions(embed(embedding, table, tokens));
  for (std::int64_t layer = 0; layer < config_.layers; ++layer)
    x = block(fmt::format("{}.{}", gpt2_ ? "transformer.h" : "model.layers", layer), layer, x);
  x = normalise(gpt2_ ? "transformer.ln_f" : "model.norm", x);
  const int head = config_.tied ? table : out_.parameter("lm_head.weight", table_shape);
  int total = loss(x, head, labels);
  const std::int64_t depths =
      options_.multi_token_prediction ? std::max<std::int64_t>(config_.prediction_layers, 1) : 0;
  for (std::int64_t depth = 1; depth <= depths; ++depth) {
    x = prediction_layer(depth, x, embed(embedding, table, labels));
    total = out_.add(total, loss(x, head, labels));
  }
  Graph graph = std::move(out_).finish(total);
  graph.notes = config_.notes;
  return graph;
}

int Decoder::embed(const std::string& path, int table, int indices) {
  Shape shape = out_.shape(indices);
  shape.push_back(config_.hidden);
  out_.enter(path, "Embedding");
  return out_.call("embedding", {tensor(table), tensor(indices), literal("-1"), literal("False"), literal("False")},
                   shape);
}

int Decoder::add_positions(int x) {
  if (!gpt2_) {
    // Each position's cosines and sines. Latent attention turns only a part of each head.
    const Shape shape{sequence_, config_.latent ? 1 : config_.head_dim};
    angles_ = out_.source(Role::Buffer, "model.rotary_emb.table", shape, DType::Float32);
    return x;
  }
  const int table = out_.parameter("transformer.wpe.weight", {config_.positions, config_.hidden});
  const int positions = out_.source(Role::Buffer, "transformer.position_ids", {sequence_}, DType::Int64);
  const int learned = embed("transformer.wpe", table, positions);
  out_.enter("transformer", "GPT2Model");
  return out_.dropout(out_.add(x, learned), config_.embedding_dropout);
}

int Decoder::normalise(const std::string& path, int x) {
  const Shape row{out_.shape(x).back()};
  const int weight = out_.parameter(path + ".weight", row);
  out_.enter(path, config_.layer_norm ? "LayerNorm" : "RMSNorm");
  if (!config_.layer_norm) return out_.map("rms_norm", x, {literal(row), tensor(weight), literal("None")});
  const int bias = out_.parameter(path + ".bias", row);
  return out_.map("layer_norm", x, {literal(row), tensor(weight), tensor(bias), literal("1e-05"), literal("True")});
}

int Decoder::adapted_linear(const std::string& path, int x, std::int64_t features, bool bias) {
  const int base = out_.linear(path, x, features, bias);
  if (options_.lora_rank == 0) return base;
  out_.set_trainable(true);
  const int narrow = out_.linear(path + ".lora_A", x, options_.lora_rank, false);
  const int update = out_.linear(path + ".lora_B", narrow, features, false);
  out_.set_trainable(false);
  out_.enter(path, "Linear");
  return out_.add(base, update);
}

int Decoder::block(const std::string& path, std::int64_t layer, int x) {
  const auto add_to_stream = [&](int result, const char* norm) {
    if (config_.output_norms) result = normalise(path + norm, result);
    out_.enter(path, gpt2_ ? "GPT2Block" : "DecoderLayer");
    x = out_.add(x, result);
  };
  const std::int64_t window = config_.windows.empty() ? 0 : config_.windows.at(layer);
  const int attended = normalise(path + (gpt2_ ? ".ln_1" : ".input_layernorm"), x);
  add_to_stream(attention(path + (gpt2_ ? ".attn" : ".self_attn"), attended, window), ".post_attention_layernorm");

  const char* second_norm = config_.output_norms ? ".pre_feedforward_layernorm" : ".post_attention_layernorm";
  const int mixed = normalise(path + (gpt2_ ? ".ln_2" : second_norm), x);
  const bool sparse = config_.experts && config_.experts->in_layer.at(layer);
  add_to_stream(sparse ? mixture(path + ".mlp", mixed, *config_.experts) : mlp(path + ".mlp", mixed, config_.ffn),
                ".post_feedforward_layernorm");
  return x;
}

int Decoder::loss(int x, int head, int labels) {
  x = out_.linear_with("lm_head", x, head, literal("None"));
  out_.enter("", "");
  if (options_.fp32_logits && narrow_) {
    x = out_.call("to", {tensor(x), literal("torch.float32"), literal("False"), literal("False"), literal("None")},
                  out_.shape(x), DType::Float32);
  }
  return out_.cross_entropy(out_.transpose(x, 1, 2), labels);
}

// As in DeepSeek-V3: the hidden state and the next token's embedding, projected together, and one more layer.
int Decoder::prediction_layer(std::int64_t depth, int x, int embedded) {
  const std::string path = fmt::format("model.mtp{}", depth);
  const int state = normalise(path + ".hnorm", x);
  const int token = normalise(path + ".enorm", embedded);
  out_.enter(path, "MultiTokenPrediction");
  x = out_.call("cat", {{Argument::Kind::TensorList, {state, token}}, literal("-1")},
                {batch_, sequence_, 2 * config_.hidden});
  x = block(path, config_.layers - 1, out_.linear(path + ".eh_proj", x, config_.hidden, false));
  return normalise(path + ".norm", x);
}

Graph transformer_graph(const TransformerConfig& config, std::int64_t batch, std::int64_t sequence, DType dtype,
                        const TransformerOptions& options) {
  if (config.architecture == TransformerConfig::Architecture::Gpt2 && sequence > config.positions) {
    throw Error(fmt::format("{} has {} learned position embeddings, too few for a sequence of {}", config.name,
                            config.positions, sequence));
  }
  return Decoder(config, batch, sequence, dtype, options).build();
}

}  // namespace eaves::model
