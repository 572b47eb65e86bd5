// The format eaves.collective.
#include "../data.h"

#include "eaves/report/cluster_report.h"

namespace eaves::report {
namespace {

void collective_cost_keys(KeyVisitor& out, const CollectiveReport& report, const CollectiveReport::Size& size) {
  const CollectiveCost& cost = size.cost;
  out.record("collectives.CollectiveCost", "The estimated cost at one size");
  out.key("bytes", size.bytes, "The size, as nccl-tests counts it");
  out.key("time_us", cost.seconds * 1e6, "The time, which corresponds to nccl-tests' out-of-place time");
  out.key("latency_us", cost.latency_seconds * 1e6, "The part of the time that does not grow with the size");
  out.key("algorithm", algorithm_of(cost),
          "`ring`, `tree`, `switch`, `direct`, `pat`, or `hierarchical` for separate calls inside and across nodes");
  out.key("bus_bytes_per_second", bus_bandwidth(report, size),
          "Bus bandwidth, as nccl-tests defines it; null if the collective takes no time");
  out.key("sent_bytes", cost.sent_bytes, "What one device sends");
  out.key("intra_bytes", cost.intra_bytes, "The part of that which stays inside the node");
  out.key("inter_bytes", cost.inter_bytes, "What the busiest node sends over the network");
}

}  // namespace

void group_axis_keys(KeyVisitor& out, const GroupAxis& axis) {
  out.record("collectives.GroupAxis", "One mesh axis of a group, as `--group SIZE:STRIDE` gives it");
  out.key("size", axis.size, "The number of members along the axis");
  out.key("stride", axis.stride, "The distance between them, with devices numbered node by node");
}

void collective_report_keys(KeyVisitor& out, const CollectiveReport& report) {
  const auto size_keys = [&](const CollectiveReport::Size& size) { collective_cost_keys(out, report, size); };
  out.record("collectives.CollectiveEstimate",
             "One collective's estimated cost at each size. The figures at the top are the first size's. `eaves "
             "collective` writes it, and `--cluster` reads its cluster");
  out.format(kCollectiveFormat);
  out.object("cluster", report.cluster, "The cluster", cluster_keys);
  out.key("collective", report.kind, "`all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all` or `send_recv`");
  out.table("axes", report.axes, "The axes along which all groups run it at once", group_axis_keys);
  out.extend(report.sizes.front(), size_keys);
  out.table("sizes", report.sizes, "Each size of `--bytes`", size_keys);
}

std::string collective_json(const CollectiveReport& report) { return json_of(collective_report_keys, report); }

}  // namespace eaves::report
