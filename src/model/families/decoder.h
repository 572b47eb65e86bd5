// A language model as a training framework runs it, with fused normalisation, rotation and attention.
#pragma once

#include <string>

#include "eaves/model/graph_builder.h"
#include "eaves/model/transformer.h"

namespace eaves::model {

/// Tensors are indices into the graph's values, and a `path` is a module's in Hugging Face's model.
class Decoder {
 public:
  Decoder(const TransformerConfig& config, std::int64_t batch, std::int64_t sequence, DType dtype,
          const TransformerOptions& options);

  Graph build() &&;

 private:
  struct Heads {
    int query = 0;
    int key = 0;
    int value = 0;
  };

  int embed(const std::string& path, int table, int indices);
  int add_positions(int x);
  int normalise(const std::string& path, int x);
  int adapted_linear(const std::string& path, int x, std::int64_t features, bool bias);
  int block(const std::string& path, std::int64_t layer, int x);
  int loss(int x, int head, int labels);
  int prediction_layer(std::int64_t depth, int x, int embedded);

  int attention(const std::string& path, int x, std::int64_t window);
  int into_heads(const std::string& path, int x, std::int64_t heads, const std::string& norm = "");
  int rotate(int x);
  Heads projected_heads(const std::string& path, int x);
  Heads latent_heads(const std::string& path, int x, const LatentAttention& latent);
  int fused_attention(const Heads& heads, std::int64_t window);
  int plain_attention(const Heads& heads);
  int repeat_heads(int x);

  int activate(int x);
  int mlp(const std::string& path, int x, std::int64_t width);
  int mixture(const std::string& path, int x, const MixtureOfExperts& experts);

  const TransformerConfig& config_;
  const TransformerOptions& options_;
  bool gpt2_;
  std::int64_t batch_;
  std::int64_t sequence_;
  GraphBuilder out_;
  bool narrow_;
  int angles_ = 0;
};

}  // namespace eaves::model
