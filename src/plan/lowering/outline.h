// What holds for a graph under every layout: its layers, where the batch runs, and who keeps each tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cut.h"
#include "program.h"

namespace eaves::plan {

struct TensorFacts {
  static constexpr int kNowhere = -1;

  int storage = 0;       ///< The value of which it is a view, or itself. The next four hold for storages only.
  int maker = kNowhere;  ///< The node.
  /// The block that pays for it: the first that reads it after the one that made it, or else that one.
  int home = kNowhere;
  int last_block = kNowhere;
  bool saved = false;
  bool from_inputs = false;
  std::optional<Cut> batch;
  std::optional<Cut> sequence;
  int first_reader = kNowhere;
  int readers = 0;
};

struct NodeFacts {
  Operation operation;
  int block = 0;
  std::vector<int> batch_factors;
  bool matrix = false;
  bool attention = false;            ///< Fused, or a product of two activations.
  bool scores = false;               ///< From plain attention's first product to its second.
  int site = TensorFacts::kNowhere;  ///< Unless every device computes all of it.
  std::optional<int> sequence_factor;
  std::optional<int> weight;  ///< For a linear layer: the input that is its matrix.
  bool loss = false;          ///< A cross-entropy.
  bool routed = false;        ///< From the dispatch of tokens to experts, to their return.
  bool fusable = false;       ///< It is elementwise, and so is its only reader.
};

/// Consecutive nodes: a layer, or all that comes before the first or after the last.
struct Block {
  int first = 0;
  int end = 0;
  int kind = 0;  ///< Equal for blocks that cost the same.
  bool has_scores = false;
  double crossing_bytes = 0;  ///< Activations of the whole batch that pass from it, or past it, to later blocks.
  std::string path;           ///< A layer's module.
};

struct Outline {
  const Graph* graph = nullptr;
  Program program;
  std::vector<NodeFacts> nodes;
  std::vector<TensorFacts> tensors;
  std::vector<Block> blocks;  ///< The first and the last are not layers, and may be empty.
  std::vector<int> kinds;     ///< The first block of each.
  std::int64_t batch = 0;
  std::optional<std::int64_t> sequence;
  bool transformer = false;  ///< Some layer has attention.
  /// A parameter that blocks share, other than the first and the last. It rules out a pipeline.
  std::string shared_parameter;
  std::int64_t experts = 0;  ///< In a layer that has them.
  double matrix_flops = 0;
  std::vector<KernelWork> model_work;  ///< The same without recomputation, for each family and type.
  DType dtype = DType::Unknown;
  std::vector<std::string> warnings;

  [[nodiscard]] int layers() const { return static_cast<int>(blocks.size()) - 2; }
  [[nodiscard]] bool is_layer(int block) const { return block > 0 && block <= layers(); }
  /// FP8 recipes leave out the head, routers and adapters.
  [[nodiscard]] bool takes_fp8(int node) const;
  [[nodiscard]] const Value& value(int index) const { return graph->values[index]; }
  [[nodiscard]] const TensorFacts& storage_of(int index) const { return tensors[tensors[index].storage]; }
  [[nodiscard]] bool is_weight(int index) const { return value(tensors[index].storage).role == Role::Parameter; }
};

/// It points into `graph`. Throws Error if the graph has no batch or nothing to train.
Outline outline_of(const Graph& graph);

double elements_of(const Value& value);

}  // namespace eaves::plan
