#include "group_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <vector>

#include "eaves/base/error.h"

namespace eaves {
namespace {

constexpr std::size_t kMostRemembered = 1 << 14;

void add(LinkLoad& sum, const LinkLoad& part) {
  sum = {sum.ring + part.ring, sum.exchange + part.exchange, sum.shift + part.shift};
}

LinkLoad busiest(const std::vector<LinkLoad>& links) {
  LinkLoad most;
  for (const LinkLoad& link : links) {
    most = {std::max(most.ring, link.ring), std::max(most.exchange, link.exchange), std::max(most.shift, link.shift)};
  }
  return most;
}

/// The distance of each member from its group's first, in rising order.
std::vector<int> member_offsets(std::vector<GroupAxis> axes, int devices) {
  std::ranges::sort(axes, {}, &GroupAxis::stride);
  std::vector<int> offsets{0};
  std::int64_t extent = 1;
  for (const GroupAxis& axis : axes) {
    if (axis.size < 1 || axis.stride < 1 || axis.stride % extent != 0) {
      throw Error(fmt::format("a group axis of {} with stride {} overlaps another", axis.size, axis.stride));
    }
    extent = std::int64_t{axis.size} * axis.stride;
    if (extent > devices) {
      throw Error(fmt::format("groups of {} with stride {} need {} devices, and the cluster has {}", axis.size,
                              axis.stride, extent, devices));
    }
    const std::size_t inner = offsets.size();
    for (int step = 1; step < axis.size; ++step) {
      for (std::size_t i = 0; i < inner; ++i) offsets.push_back(offsets[i] + step * axis.stride);
    }
  }
  return offsets;
}

/// Calls `visit` with each run of `members` that has one value of `place`.
void for_each_run(std::span<const int> members, const auto& place, const auto& visit) {
  while (!members.empty()) {
    std::size_t length = 1;
    while (length < members.size() && place(members[length]) == place(members.front())) ++length;
    visit(members.first(length));
    members = members.subspan(length);
  }
}

/// Adds up the loads of groups, one at a time.
class LoadCounter {
 public:
  LoadCounter(const Cluster& cluster, int devices, int members)
      : per_node_(linked_devices(cluster)),
        shared_by_(cluster.network.shared_by),
        island_(cluster.intra.island > 0 ? cluster.intra.island : per_node_),
        layout_{.members = members, .fewest_local = members},
        nodes_(static_cast<std::size_t>(devices)),
        nics_(nodes_.size()),
        islands_(nodes_.size()) {}

  void count(std::span<const int> group) {
    int nodes = 0;
    for_each_run(
        group, [&](int device) { return first_of(device, per_node_); },
        [&](std::span<const int> local) {
          ++nodes;
          count_node(local);
        });
    layout_.nodes = std::max(layout_.nodes, nodes);
    counted_ += layout_.members;
  }

  [[nodiscard]] GroupLayout result() const {
    GroupLayout layout = layout_;
    layout.node = busiest(nodes_);
    layout.nics = busiest(nics_);
    layout.island = busiest(islands_);
    layout.local = {local_.ring / counted_, local_.exchange / counted_, local_.shift / counted_};
    return layout;
  }

 private:
  /// The first of the `count` consecutive devices on its node that `device` is among.
  [[nodiscard]] std::size_t first_of(int device, int count) const {
    return static_cast<std::size_t>(device - device % per_node_ % count);
  }

  void count_node(std::span<const int> local) {
    const int count = static_cast<int>(local.size());
    const double here = count;
    const double others = layout_.members - 1;
    const double remote = (layout_.members - here) / others;
    layout_.most_local = std::max(layout_.most_local, count);
    layout_.fewest_local = std::min(layout_.fewest_local, count);

    const double leaving = remote > 0 ? 1 : 0;
    add(local_, {here - leaving, here * (1 - remote), here - leaving});
    add(nodes_[first_of(local.front(), per_node_)], {leaving, here * remote, leaving});
    // Parallel rings leave by different members, which spreads a ring over all their NICs. A send has one way out.
    for (const int device : local) {
      add(nics_[first_of(device, shared_by_)], {leaving / here, remote, device == local.back() ? leaving : 0});
    }
    for_each_run(
        local, [&](int device) { return first_of(device, island_); },
        [&](std::span<const int> near) {
          const auto size = static_cast<double>(near.size());
          if (size < here) add(islands_[first_of(near.front(), island_)], {1, size * (here - size) / others, 1});
        });
  }

  int per_node_;
  int shared_by_;
  int island_;
  GroupLayout layout_;
  std::vector<LinkLoad> nodes_;  // Each link is filed under its first device.
  std::vector<LinkLoad> nics_;
  std::vector<LinkLoad> islands_;
  LinkLoad local_;
  double counted_ = 0;
};

GroupLayout count_layout(const Cluster& cluster, const std::vector<GroupAxis>& axes) {
  const std::vector<int> offsets = member_offsets(axes, cluster.devices());
  const GroupAxis outermost = std::ranges::max(axes, {}, &GroupAxis::stride);
  const std::int64_t extent = std::int64_t{outermost.size} * outermost.stride;
  // The pattern repeats where a block of groups and a node next end together. Devices past the last block are idle.
  const auto devices =
      static_cast<int>(std::min(std::lcm(extent, linked_devices(cluster)), cluster.devices() / extent * extent));

  LoadCounter counter(cluster, devices, static_cast<int>(offsets.size()));
  std::vector<int> group(offsets.size());
  for (int first = 0; first < devices; ++first) {
    if (std::ranges::any_of(axes, [&](const GroupAxis& axis) { return first / axis.stride % axis.size != 0; }))
      continue;
    std::ranges::transform(offsets, group.begin(), [&](int offset) { return first + offset; });
    counter.count(group);
  }
  GroupLayout layout = counter.result();
  const double share = static_cast<double>(cluster.per_node) / linked_devices(cluster);
  layout.node = {layout.node.ring * share, layout.node.exchange * share, layout.node.shift * share};
  return layout;
}

}  // namespace

GroupLayout GroupLayout::inside_nodes() const {
  return {.members = most_local,
          .most_local = most_local,
          .fewest_local = most_local,
          .island = {island.ring, island.exchange * (members - 1) / (most_local - 1), island.shift},
          .local = {1, 1, 1}};
}

GroupLayout GroupLayout::across_nodes() const {
  const auto every_member = [&](const LinkLoad& load) {
    const double devices = load.ring * most_local;
    return LinkLoad{devices, devices, devices};
  };
  return {.members = nodes, .nodes = nodes, .node = every_member(node), .nics = every_member(nics)};
}

GroupLayout group_layout(const Cluster& cluster, std::span<const GroupAxis> axes) {
  thread_local std::map<std::vector<int>, GroupLayout> remembered;
  thread_local std::vector<int> key;
  const auto splits = [](const GroupAxis& axis) { return axis.size != 1; };
  if (std::ranges::none_of(axes, splits)) return {};

  key = {cluster.nodes, cluster.per_node, cluster.network.shared_by, cluster.intra.island, cluster.intra.domain};
  for (const GroupAxis& axis : axes) {
    key.push_back(axis.size);
    key.push_back(axis.stride);
  }
  if (const auto found = remembered.find(key); found != remembered.end()) return found->second;
  if (remembered.size() >= kMostRemembered) remembered.clear();
  std::vector<GroupAxis> splitting;
  std::ranges::copy_if(axes, std::back_inserter(splitting), splits);
  return remembered.emplace(key, count_layout(cluster, splitting)).first->second;
}

}  // namespace eaves
