// Megatron-LM's tensor, sequence and context parallelism as one point in the space of strategies: a weight's product is
// split by output features, what follows keeps the split, and the next product sums over it.
#pragma once

#include <string>
#include <vector>

#include "lowering/outline.h"
#include "strategy.h"

namespace eaves::plan {

/// How a stage's devices split every operator.
struct Sharding {
  Mesh mesh;
  std::vector<Strategy> strategies;  ///< One for each site.
  /// If set, the mesh is cp x tp and the replicas lie outside it. Otherwise it holds the whole stage.
  bool usual = true;
  std::string refusal;  ///< Why the model cannot be split so.
};

inline constexpr int kContextAxis = 0;
inline constexpr int kTensorAxis = 1;

/// With `by_modules`, weights are split only where `takes_style`, and never in another order than they are stored in.
Sharding usual_sharding(const Outline& outline, int cp, int tp, bool sequence_parallel, bool by_modules);

/// Whether the node is all of a linear layer or an embedding, which the runtime can split.
bool takes_style(const Outline& outline, int node);

/// The nodes that are `by_batch` split it. The others are replicated, or with `by_features` as in tensor parallelism.
Sharding on_one_mesh_axis(const Outline& outline, const std::vector<bool>& by_batch, int devices, bool by_features);

/// The same on a mesh of the whole stage, whose first axis splits the batch `dp` ways. It has no axis of size 1.
Sharding with_replicas(const Outline& outline, Sharding usual, int dp);

}  // namespace eaves::plan
