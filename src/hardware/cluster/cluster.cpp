#include "eaves/hardware/cluster.h"

#include <fmt/core.h>

#include <algorithm>

#include "eaves/base/text.h"
#include "eaves/hardware/catalogue.h"

namespace eaves {
namespace {

std::string without_separators(std::string_view name) {
  std::string letters = to_lower(name);
  std::erase_if(letters, [](char letter) { return letter == '_' || letter == '-' || letter == '/'; });
  return letters;
}

}  // namespace

std::string_view to_string(CollectiveKind kind) {
  static constexpr std::array<std::string_view, kCollectiveKinds.size()> kNames{
      "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::optional<CollectiveKind> parse_collective_kind(std::string_view name) {
  const std::string letters = without_separators(name);
  for (const CollectiveKind kind : kCollectiveKinds) {
    if (letters == without_separators(to_string(kind))) return kind;
  }
  return std::nullopt;
}

std::string_view to_string(Backend backend) {
  static constexpr std::array<std::string_view, 3> kNames{"nccl", "gloo", "ideal"};
  return kNames.at(static_cast<std::size_t>(backend));
}

Cluster ideal_cluster(const Ceilings& device, int nodes, int per_node, double intra, double inter) {
  Cluster cluster{.name = "ideal", .nodes = nodes, .per_node = per_node, .device = device, .backend = Backend::Ideal};
  cluster.intra.bytes_per_second = intra;
  cluster.network.bytes_per_second = inter;
  cluster.network.shared_by = per_node;
  return cluster;
}

void set_gpu(Cluster& cluster, std::string_view gpu) {
  const Device& device = find_device(gpu);
  cluster.gpu = device.id;
  cluster.like.clear();
  cluster.device = ceilings_of(device);
}

int linked_devices(const Cluster& cluster) {
  const int nodes = std::clamp(cluster.intra.domain / cluster.per_node, 1, cluster.nodes);
  // A count with no large divisor fills each domain but the last.
  for (int equal = nodes; 2 * equal > nodes; --equal) {
    if (cluster.nodes % equal == 0) return equal * cluster.per_node;
  }
  return nodes * cluster.per_node;
}

int nic_sets(const Cluster& cluster) {
  return (cluster.per_node + cluster.network.shared_by - 1) / cluster.network.shared_by;
}

void set_per_node(Cluster& cluster, int per_node) {
  const int sets_before = nic_sets(cluster);
  const std::int64_t domain = std::int64_t{cluster.intra.domain} / cluster.per_node * per_node;
  cluster.intra.domain = static_cast<int>(std::min<std::int64_t>(domain, kMostDevices));
  cluster.per_node = per_node;
  const std::int64_t nics = std::int64_t{cluster.network.nics} * nic_sets(cluster) / sets_before;
  cluster.network.nics = static_cast<int>(std::clamp<std::int64_t>(nics, 1, kMostDevices));
}

double intra_bytes_per_second(const Cluster& cluster) { return cluster.intra.bytes_per_second; }

double inter_bytes_per_second(const Cluster& cluster) {
  return cluster.network.nics * cluster.network.bytes_per_second;
}

std::string describe(const Cluster& cluster) {
  std::string text = fmt::format("{} x {} {}", cluster.nodes, cluster.per_node, cluster.device.name);
  const int linked = linked_devices(cluster);
  const bool racks = linked > cluster.per_node;
  if (linked > 1) {
    text += fmt::format(", {} inside {}", format_si(intra_bytes_per_second(cluster), "B/s"),
                        racks ? fmt::format("a domain of {}", linked) : "a node");
  }
  if (cluster.devices() > linked) {
    text += fmt::format(", {} {}", format_si(inter_bytes_per_second(cluster), "B/s"),
                        racks ? "a node between domains" : "between nodes");
  }
  return text;
}

}  // namespace eaves
