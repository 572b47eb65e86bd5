// What is fitted to published training runs, besides the kernels' constants. docs/methods/estimate.md describes the
// fit.
#pragma once

#include "eaves/plan/optimizer.h"

namespace eaves::plan {

/// "Tuned" stands for Megatron-LM and torchtitan.
struct JobConstants {
  KernelConstants kernels;
  double megatron_attention_speedup = 1;    ///< Of cuDNN's attention, over the kernels that `kernels` describes,
  double torchtitan_attention_speedup = 1;  ///< and of the one that recent PyTorch picks.
  double grouped_efficiency = 1;            ///< The speed of the experts' grouped products, against plain ones,
  double fine_scaling_efficiency = 1;       ///< and of FP8 with scales by row or by block, applied in software.
  double operator_host_seconds = 0;         ///< The host's time to dispatch and launch one kernel,
  double collective_host_seconds = 0;       ///< one collective, with the framework's code around it,
  double routing_host_seconds = 0;          ///< and the sorting of one layer's tokens by expert.
  double fixed_routing_share = 1;   ///< What is left of that when capacities are fixed, and no count is read back.
  double layer_update_seconds = 0;  ///< Its time for each layer between two steps, in the optimizer and in clipping.
  double accumulation_share = 1;  ///< What shows of adding to a gradient's sum inside its product, as Megatron-LM does.
  double contention = 0;          ///< The share of a hidden collective's time that it takes from the compute.
  double tp_overlap_cost = 0;     ///< The same when a product is cut up to hide one,
  double ep_overlap_cost = 0;     ///< and when two micro-batches hide each other's all-to-all.
  double link_share = 1;          ///< What a job gets of a benchmark's rate inside a node,
  double network_share = 1;       ///< and between nodes.
  double tuned_network_share = 1;
  double replica_spread = 0;  ///< The standard deviation of a replica's time, over its mean.
  double tuned_replica_spread = 0;
  double load_spread = 0;          ///< The same for the tokens that a real router sends to one expert.
  double cache_share = 0;          ///< The allocator's idle bytes for each byte of kept activations,
  double gather_cache_share = 0;   ///< and for each byte that sequence parallelism gathered to make them.
  double working_cache_share = 0;  ///< The same for each byte of temporary tensors.
  double workspace_bytes = 0;      ///< The libraries' workspaces.

  static JobConstants fitted();
};

}  // namespace eaves::plan
