// Decoder-only language models, from a Hugging Face config.json or a bundled name. They need no PyTorch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/model/graph.h"

namespace eaves::model {

/// Multi-head latent attention: queries, keys and values are made from narrower vectors.
struct LatentAttention {
  std::int64_t query_rank = 0;  ///< 0 if queries are projected directly.
  std::int64_t key_rank = 0;
  std::int64_t rotary_dim = 0;  ///< The part of `head_dim` that carries the position. All heads share a key's.
  std::int64_t value_dim = 0;
};

struct MixtureOfExperts {
  std::int64_t count = 0;
  std::int64_t active = 0;  ///< For each token.
  std::int64_t ffn = 0;
  std::int64_t shared_ffn = 0;  ///< Of the experts that every token goes through, together.
  bool shared_gate = false;     ///< A learned scalar weighs them.
  bool bias = false;            ///< In the router and in each expert.
  std::vector<bool> in_layer;   ///< The other layers have a plain MLP.
};

struct TransformerConfig {
  enum class Architecture : std::uint8_t {
    Gpt2,   ///< Learned positions, and GPT-2's names.
    Llama,  ///< Rotary positions, and the names that most later families share.
  };
  enum class QueryKeyNorm : std::uint8_t { None, EachHead, AllHeads };

  std::string name;
  std::string model_type;
  Architecture architecture = Architecture::Llama;
  std::int64_t layers = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t ffn = 0;
  std::int64_t vocabulary = 0;
  std::int64_t positions = 0;  ///< The longest sequence. Only learned positions make it a hard limit.
  std::string activation;      ///< An ATen operator: "silu".
  bool gated = true;           ///< An MLP has three matrices, not two.
  bool layer_norm = false;     ///< In place of RMS normalisation.
  bool output_norms = false;   ///< The results of attention and of the MLP are normalised too.
  bool tied = false;           ///< The head shares the embedding's weight.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool sinks = false;  ///< Each head has a learned score that attends to nothing.
  QueryKeyNorm qk_norm = QueryKeyNorm::None;
  std::vector<std::int64_t> windows;  ///< For each layer, the keys that a query sees; 0 is all. Empty if none slides.
  bool chunked = false;               ///< A window does not slide: it is the query's own chunk of the sequence.
  std::optional<LatentAttention> latent;
  std::optional<MixtureOfExperts> experts;
  std::int64_t prediction_layers = 0;  ///< For multi-token prediction.
  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;
  std::vector<std::string> notes;  ///< What the file has that this leaves out.

  /// Throws Error, starting with `source`, for a wrong field or a kind of model that is not modelled.
  static TransformerConfig parse(std::string_view text, std::string_view source);
  /// One of `bundled_names`.
  static std::optional<TransformerConfig> bundled(std::string_view name);
  static std::vector<std::string> bundled_names();
};

struct TransformerOptions {
  /// Two products and a softmax, whose scores are saved, in place of one fused kernel.
  bool plain_attention = false;
  /// The loss is computed on a copy of the logits in fp32, as Hugging Face, Megatron-LM and torchtitan do.
  bool fp32_logits = true;
  /// Adds the config's prediction layers, or one if it has none. Each runs the head and the loss again.
  bool multi_token_prediction = false;
  /// If above 0, only adapters of this rank are trained. They are beside every layer's linear modules but the router.
  std::int64_t lora_rank = 0;
};

/// From tokens to the mean cross-entropy. Throws Error if the sequence is longer than learned positions allow.
Graph transformer_graph(const TransformerConfig& config, std::int64_t batch, std::int64_t sequence, DType dtype,
                        const TransformerOptions& options = {});

}  // namespace eaves::model
