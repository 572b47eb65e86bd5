// Everything that is fitted to published training runs. bench/estimate_fit.py fits them and docs/methods/estimate.md
// describes them.
#pragma once

#include "eaves/plan/optimizer.h"

namespace eaves::estimate {

struct JobConstants {
  plan::KernelConstants kernels;
  double operator_host_seconds = 0;    ///< The host's time to dispatch and launch one kernel,
  double collective_host_seconds = 0;  ///< and one collective, with the framework's code around it.
  double step_host_seconds = 0;        ///< Between steps: the next batch, logging, the wait for the loss.
  double contention = 0;               ///< The share of a hidden collective's time that it takes from the compute.
  double link_share = 0;               ///< What a job gets of a benchmark's rate inside a node,
  double network_share = 0;            ///< and between nodes.
  double replica_spread = 0;           ///< The standard deviation of a replica's time, over its mean.
  double cache_share = 0;  ///< What the caching allocator holds in idle blocks, for each byte of kept activations,
  double gather_cache_share = 0;  ///< and for each byte that sequence parallelism gathered to make them.
  double workspace_bytes = 0;     ///< The libraries' workspaces.

  static JobConstants fitted();
};

}  // namespace eaves::estimate
