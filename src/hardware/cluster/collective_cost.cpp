#include "eaves/hardware/collective_cost.h"

#include <algorithm>
#include <cmath>

#include "group_layout.h"
#include "nccl_constants.h"

namespace eaves {
namespace {

using Algorithm = CollectiveAlgorithm;
using Kind = CollectiveKind;

/// What one algorithm asks of the hardware.
struct AlgorithmLoad {
  Algorithm algorithm = Algorithm::Ring;
  double sent = 0;    ///< Bytes from the average device,
  double local = 0;   ///< of which these stay in the node.
  double island = 0;  ///< Bytes out of the busiest island, set of NICs and node.
  double nics = 0;
  double node = 0;
  double copied = 0;      ///< Bytes that a device moves within its own memory.
  double local_hops = 0;  ///< On the longest path.
  double network_hops = 0;
  double local_rate = 1;  ///< Against a ring's on the same links.
  double network_rate = 1;
};

AlgorithmLoad spread(Algorithm algorithm, double sent, const GroupLayout& layout, double LinkLoad::* pattern) {
  return {.algorithm = algorithm,
          .sent = sent,
          .local = sent * layout.local.*pattern,
          .island = sent * layout.island.*pattern,
          .nics = sent * layout.nics.*pattern,
          .node = sent * layout.node.*pattern};
}

AlgorithmLoad ring(Kind kind, double bytes, const GroupLayout& layout) {
  AlgorithmLoad traffic = spread(Algorithm::Ring, bytes * bus_factor(kind, layout.members), layout, &LinkLoad::ring);
  const double laps = kind == Kind::AllReduce ? 2 : 1;
  traffic.copied = bytes / layout.members;
  traffic.local_hops = laps * (layout.members - layout.nodes);
  traffic.network_hops = laps * (layout.nodes - 1);
  return traffic;
}

AlgorithmLoad direct(Kind kind, double bytes, const GroupLayout& layout) {
  const bool exchange = kind != Kind::SendReceive;
  AlgorithmLoad traffic = spread(Algorithm::Direct, bytes * bus_factor(kind, layout.members), layout,
                                 exchange ? &LinkLoad::exchange : &LinkLoad::shift);
  traffic.copied = exchange ? bytes / layout.members : 0;
  // The receiver says that it is ready, and then the data goes.
  (layout.nodes > 1 ? traffic.network_hops : traffic.local_hops) = 2;
  if (exchange) traffic.local_hops += nccl::kPeerHops * (layout.members - 2);
  traffic.local_rate = traffic.network_rate = nccl::kDirectRate;
  return traffic;
}

/// An all-reduce that adds up inside each node, along a chain or in the switch, while two binary trees carry half of
/// the sums each across the nodes.
AlgorithmLoad tree(double bytes, const GroupLayout& layout, bool in_switch) {
  const double local = layout.most_local;
  // A node with two children sends its half three times, and once more as a leaf of the other tree.
  const double across = bytes * std::min(2, layout.nodes - 1);
  // The switch reads each device's whole buffer, and then each device hands it a share of the sums to broadcast.
  const double inside = bytes * (in_switch ? 1 + 1 / local : 2 * (local - 1) / local);
  return {.algorithm = in_switch ? Algorithm::SwitchReduction : Algorithm::Tree,
          .sent = inside + across / local,
          .local = inside,
          .island = 2 * bytes * layout.island.ring,
          .nics = across * layout.nics.ring,
          .node = across * layout.node.ring,
          .local_hops = 2 * (local - 1),
          .network_hops = 2 * std::ceil(std::log2(layout.nodes)),
          .local_rate = in_switch ? nccl::kSwitchReductionRate : nccl::kTreeRate,
          .network_rate = in_switch ? 1 : nccl::kTreeRate};
}

/// Parallel aggregated trees: an all-gather or a reduce-scatter with one member a node, in doubling steps.
AlgorithmLoad pat(Kind kind, double bytes, const GroupLayout& layout) {
  AlgorithmLoad traffic = ring(kind, bytes, layout);
  traffic.algorithm = Algorithm::Pat;
  traffic.network_hops = std::ceil(std::log2(layout.nodes));
  traffic.network_rate = nccl::kPatRate;
  return traffic;
}

/// Two stages of a pipeline take as long as the slower, and a little longer when they are close, because each then
/// stalls the other at times.
double overlapped(double first, double second) {
  if (first == 0 || second == 0) return first + second;
  return std::cbrt(first * first * first + second * second * second);
}

double reached(const ClusterLink& link, Kind kind) {
  return link.efficiency * link.collective_efficiency[static_cast<std::size_t>(kind)];
}

/// The time that the bytes take at the full rates.
double transfer_seconds(const Cluster& cluster, Kind kind, const AlgorithmLoad& traffic, const GroupLayout& layout) {
  const NodeLinks& links = cluster.intra;
  const bool is_nccl = cluster.backend == Backend::Nccl;
  double inside = 0;
  if (traffic.local > 0) {
    const double wired = links.peers > 0 ? std::min(1.0, (layout.most_local - 1.0) / links.peers) : 1;
    inside = (traffic.local / wired + (is_nccl ? nccl::kOwnPartCopy * traffic.copied : 0)) / links.bytes_per_second;
    if (traffic.island > 0) inside = std::max(inside, traffic.island / links.island_bytes_per_second);
    inside /= reached(links, kind) * (is_nccl ? traffic.local_rate : 1);
  }
  if (layout.nodes == 1) return inside;
  const double across = traffic.nics * nic_sets(cluster) / inter_bytes_per_second(cluster) /
                        (reached(cluster.network, kind) * (is_nccl ? traffic.network_rate : 1));
  return cluster.backend == Backend::Ideal ? across : overlapped(inside, across);
}

struct Duration {
  double fixed = 0;
  double growing = 0;
  [[nodiscard]] double total() const { return fixed + growing; }
};

double path_seconds(const AlgorithmLoad& traffic, double local_hop, double network_hop) {
  return traffic.local_hops * local_hop + traffic.network_hops * network_hop;
}

Duration bulk_protocol(const Cluster& cluster, const AlgorithmLoad& traffic, double transfer) {
  const double network_hop = nccl::kBulkHop * cluster.network.latency_seconds;
  double local_hop = nccl::kBulkHop * cluster.intra.latency_seconds;
  if (traffic.network_hops > 0) local_hop = std::max(local_hop, std::min(nccl::kProxyStepSeconds, network_hop));
  // More chunks cost more starts, and fewer leave links idle while the pipeline fills. At the best count the two
  // losses are equal, and each is the geometric mean of a start and the transfer.
  const double hop = traffic.local > 0 ? cluster.intra.latency_seconds : cluster.network.latency_seconds;
  return {path_seconds(traffic, local_hop, network_hop), transfer + 2 * std::sqrt(nccl::kChunkHops * hop * transfer)};
}

CollectiveCost price(const Cluster& cluster, Kind kind, const AlgorithmLoad& traffic, const GroupLayout& layout) {
  const double transfer = transfer_seconds(cluster, kind, traffic, layout);
  const double path = path_seconds(traffic, cluster.intra.latency_seconds, cluster.network.latency_seconds);
  Duration time{path, transfer};
  if (cluster.backend == Backend::Nccl) {
    const Duration bulk = bulk_protocol(cluster, traffic, transfer);
    time.growing /= nccl::kLowLatencyRate;
    const bool is_pat = traffic.algorithm == Algorithm::Pat;
    if (is_pat || traffic.algorithm == Algorithm::SwitchReduction || bulk.total() < time.total()) time = bulk;
    if (is_pat) time.fixed += nccl::kPatMemberSeconds * layout.members;
  }
  time.fixed += cluster.launch_seconds;
  const double enqueue = cluster.backend == Backend::Nccl ? cluster.enqueue_seconds * layout.most_local : 0;
  if (enqueue > time.total()) time = {enqueue, 0};
  return {.seconds = time.total(),
          .latency_seconds = time.fixed,
          .sent_bytes = traffic.sent,
          .intra_bytes = traffic.local,
          .inter_bytes = traffic.node,
          .algorithm = traffic.algorithm};
}

CollectiveCost faster(const CollectiveCost& usual, const CollectiveCost& other) {
  return other.seconds < usual.seconds ? other : usual;
}

CollectiveCost flat(const Cluster& cluster, Kind kind, double bytes, const GroupLayout& layout) {
  // gloo's own reduce-scatter is an all-reduce, so a plan is run with an all-to-all and a sum in its place.
  const bool is_direct = kind == Kind::AllToAll || kind == Kind::SendReceive ||
                         (kind == Kind::ReduceScatter && cluster.backend == Backend::Gloo);
  return price(cluster, kind, is_direct ? direct(kind, bytes, layout) : ring(kind, bytes, layout), layout);
}

CollectiveCost one_call(const Cluster& cluster, Kind kind, double bytes, const GroupLayout& layout) {
  CollectiveCost best = flat(cluster, kind, bytes, layout);
  if (cluster.backend != Backend::Nccl) return best;
  if ((kind == Kind::AllGather || kind == Kind::ReduceScatter) && layout.nodes == layout.members) {
    return faster(best, price(cluster, kind, pat(kind, bytes, layout), layout));
  }
  if (kind != Kind::AllReduce) return best;
  if (layout.nodes > 1) best = faster(best, price(cluster, kind, tree(bytes, layout, false), layout));
  if (cluster.intra.switch_reduction && layout.fewest_local > 2 && layout.island.ring == 0) {
    best = faster(best, price(cluster, kind, tree(bytes, layout, true), layout));
  }
  return best;
}

CollectiveCost hierarchical(const Cluster& cluster, Kind kind, double bytes, const GroupLayout& layout) {
  if (!layout.is_grid() || kind == Kind::SendReceive) return flat(cluster, kind, bytes, layout);
  CollectiveCost total =
      flat(cluster, kind, kind == Kind::AllToAll ? bytes : bytes / layout.most_local, layout.across_nodes());
  const auto add_inside = [&](Kind step) {
    const CollectiveCost cost = flat(cluster, step, bytes, layout.inside_nodes());
    total.seconds += cost.seconds;
    total.latency_seconds += cost.latency_seconds;
    total.sent_bytes += cost.sent_bytes;
    total.intra_bytes += cost.intra_bytes;
  };
  if (kind == Kind::AllReduce) {
    add_inside(Kind::ReduceScatter);
    add_inside(Kind::AllGather);
  } else {
    add_inside(kind);
  }
  total.hierarchical = true;
  return total;
}

}  // namespace

double bus_factor(CollectiveKind kind, int members) {
  if (kind == Kind::SendReceive) return 1;
  return (kind == Kind::AllReduce ? 2.0 : 1.0) * (members - 1) / members;
}

CollectiveCost collective_cost(const Cluster& cluster, CollectiveKind kind, double bytes,
                               std::span<const GroupAxis> axes, CollectiveMethod method) {
  const GroupLayout layout = group_layout(cluster, axes);
  if (layout.members == 1) return {};
  if (method == CollectiveMethod::Flat) return flat(cluster, kind, bytes, layout);
  if (method == CollectiveMethod::Hierarchical) return hierarchical(cluster, kind, bytes, layout);
  const CollectiveCost call = one_call(cluster, kind, bytes, layout);
  if (method == CollectiveMethod::OneCall || cluster.backend == Backend::Nccl) return call;
  return faster(call, hierarchical(cluster, kind, bytes, layout));
}

}  // namespace eaves
