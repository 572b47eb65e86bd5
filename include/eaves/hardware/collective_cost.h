// What a collective costs on a cluster. docs/methods/collectives.md gives the method.
#pragma once

#include <cstdint>
#include <span>

#include "eaves/hardware/cluster.h"

namespace eaves {

enum class CollectiveMethod : std::uint8_t {
  /// NCCL minds the nodes itself, so there this is OneCall. Elsewhere it is the faster of Flat and Hierarchical.
  Best,
  Flat,  ///< One ring over the group.
  /// Separate calls inside each node and across nodes. Flat unless every node holds equally many members.
  Hierarchical,
  OneCall,  ///< One call to the backend, which picks its own algorithm: what a benchmark measures.
};

enum class CollectiveAlgorithm : std::uint8_t { Ring, Tree, SwitchReduction, Direct, Pat };

/// Members of a group differ in (device / stride) % size. Axes need not line up with nodes, nor be powers of two.
struct GroupAxis {
  int size = 1;
  int stride = 1;
};

struct CollectiveCost {
  double seconds = 0;
  double latency_seconds = 0;  ///< The part of `seconds` that does not grow with the size.
  double sent_bytes = 0;       ///< By one device, as this backend really sends them.
  double intra_bytes = 0;      ///< Sent over links inside the node, by the average device.
  double inter_bytes = 0;      ///< Sent over the network by the busiest node, all its groups together.
  bool hierarchical = false;   ///< Priced as separate calls, which a runtime must then make.
  CollectiveAlgorithm algorithm = CollectiveAlgorithm::Ring;  ///< When hierarchical, that of the call across nodes.
};

/// Every group along `axes` runs the collective at once. `bytes` is nccl-tests' `size`: the whole buffer of an
/// all-reduce, the gathered result of an all-gather, the input of a reduce-scatter, one device's input to an
/// all-to-all or a send. In a send, each member sends to the next and the last to the first. A group of one costs
/// nothing. Thread-safe, and under a microsecond after a thread's first call with these axes.
/// Throws Error if the axes overlap or need more devices than the cluster has.
CollectiveCost collective_cost(const Cluster& cluster, CollectiveKind kind, double bytes,
                               std::span<const GroupAxis> axes, CollectiveMethod method = CollectiveMethod::Best);

/// nccl-tests' bus bandwidth over its algorithm bandwidth: what each of `members` sends in a ring, over `bytes`.
double bus_factor(CollectiveKind kind, int members);

}  // namespace eaves
