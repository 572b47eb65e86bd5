// The flags that describe a cluster, which every command that needs one shares.
#pragma once

#include <optional>
#include <vector>

#include "command.h"
#include "eaves/hardware/cluster.h"

namespace eaves::cli {

/// --cluster --nodes --per-node --gpu --intra --inter --latency
std::vector<Option> cluster_options();

/// With no flags: one dgx-h100 node.
Cluster cluster_from(const Invocation& invocation);

/// The two halves of `cluster_from`, for a command that changes the cluster in between: what --cluster and --gpu
/// name, and then the counts and rates. `nodes` overrides --nodes, for a command that takes a list there.
Cluster named_cluster(const Invocation& invocation);
void apply_cluster_flags(const Invocation& invocation, Cluster& cluster, std::optional<int> nodes = std::nullopt);

}  // namespace eaves::cli
