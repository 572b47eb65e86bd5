// The format eaves.cluster.
#include "eaves/base/keys.h"

#include <fmt/core.h>

#include "eaves/base/text.h"
#include "eaves/hardware/cluster.h"

namespace eaves {
namespace {

/// Six digits are more than any measurement holds, and they survive being read and written again.
double six_digits(double value) { return parse_number(fmt::format("{:.5e}", value)).value_or(value); }

/// People may also write a number.
std::variant<std::string, double> stored_rate(double bytes_per_second) {
  return fmt::format("{:.6g}GB/s", bytes_per_second / 1e9);
}

void link_keys(KeyVisitor& out, const ClusterLink& link) {
  out.record("hardware.Link", "How a link behaves");
  out.key("efficiency", six_digits(link.efficiency),
          "The share of the nominal rate that a ring reaches on the largest messages");
  out.key("latency_us", six_digits(link.latency_seconds * 1e6), "The time of one hop of the smallest message");
  out.only_if(link.collective_efficiency != ClusterLink{}.collective_efficiency, [&] {
    const auto factor_of = [&](CollectiveKind kind) {
      return std::pair(to_string(kind), six_digits(link.collective_efficiency.at(static_cast<std::size_t>(kind))));
    };
    out.key("collective_efficiency", list_of(kCollectiveKinds, factor_of),
            "A further factor on the rate, by collective: `all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all` "
            "or `send_recv`");
  });
}

void node_links_keys(KeyVisitor& out, const NodeLinks& links) {
  out.record("hardware.NodeLinks");
  out.key("bandwidth", stored_rate(links.bytes_per_second), "The rate of all of one device's links");
  out.extend(links, link_keys);
  out.key("switch_reduction", links.switch_reduction, "Whether the switch can add (NVLink SHARP)");
  out.key("peers", links.peers,
          "With no switch, how many devices the links are divided among, so that a smaller group gets only its share; "
          "otherwise 0");
  out.key(
      "island", links.island,
      "How many consecutive devices the links join, as under a PCIe switch or an NVLink bridge; 0 if they join all");
  out.only_if(links.island > 0, [&] {
    out.key("island_bandwidth", stored_rate(links.island_bytes_per_second),
            "The rate that those devices share to the rest of the node");
  });
  out.only_if(links.domain > 0, [&] {
    out.key("domain", links.domain, "How many devices the links join, if they span several nodes as in an NVL72 rack");
  });
}

void network_keys(KeyVisitor& out, const NodeNetwork& network) {
  out.record("hardware.Network");
  out.key("nics", network.nics, "The number of NICs in a node");
  out.key("nic_bandwidth", stored_rate(network.bytes_per_second), "The rate of each");
  out.key("shared_by", network.shared_by,
          "How many consecutive devices reach the same NICs. By default the NICs are spread evenly");
  out.extend(network, link_keys);
}

void cluster_device_keys(KeyVisitor& out, const Cluster& cluster) {
  const Ceilings& device = cluster.device;
  const auto peaks_key = [&](std::string_view name, ComputeUnit unit, std::string_view meaning) {
    std::vector<std::pair<std::string_view, double>> peaks;
    for (const Peak& peak : device.peaks) {
      if (peak.unit == unit)
        peaks.emplace_back(precision_name(peak.dtype, peak.tf32), six_digits(peak.flops_per_second / 1e9));
    }
    out.only_if(!peaks.empty(), [&] { out.key(name, peaks, meaning); });
  };
  out.record("hardware.ClusterDevice", "A device that is not in the catalogue");
  out.only_if(!cluster.like.empty(), [&] {
    out.key("like", cluster.like,
            "A catalogue GPU to take the other figures from. All of them then count as a datasheet's, not as measured");
  });
  out.key("name", device.name, "Its name");
  out.only_if(device.threads,
              [&](int threads) { out.key("threads", threads, "The number of threads that a CPU's figures are for"); });
  out.known_if(device.memory_bytes, [&](Bytes size) {
    out.key("memory_bytes", std::variant<Bytes, std::string>(size),
            "The total memory that the runtime reports, in bytes or as in `16GiB`");
  });
  out.known_if(device.bytes_per_second,
               [&](double rate) { out.key("memory_bandwidth", stored_rate(rate), "The rate of its memory"); });
  peaks_key("gflops", ComputeUnit::Vector, "The peak of its vector units in GFLOP/s, by data type");
  peaks_key("matrix_gflops", ComputeUnit::Matrix, "The same for its matrix units");
}

}  // namespace

void cluster_keys(KeyVisitor& out, const Cluster& cluster) {
  constexpr bool kOnlyRead = false;
  out.record("hardware.Cluster",
             "Identical nodes, their devices and their links. `eaves cluster -o` writes it, and `--cluster` reads it, "
             "up to 64 MiB. A file written by hand needs only what differs from its `preset` or from its GPU's usual "
             "node, and a misspelt key is refused. A rate is nominal and one way: text such as `50GB/s` (bytes) or "
             "`400Gb/s` (bits), or a number of bytes a second");
  out.format(kClusterFormat, KeyVisitor::Author::AlsoPeople);
  out.key("name", cluster.name, "A name for reports");
  out.only_if(kOnlyRead, [&] {
    out.key("preset", "", "The preset to start from, as `eaves cluster --list` names it. eaves never writes this key");
  });
  out.key("nodes", cluster.nodes, "The number of nodes");
  out.key("per_node", cluster.per_node, "The number of devices in each");
  out.only_if(!cluster.gpu.empty(), [&] {
    out.key("gpu", cluster.gpu, "The devices' id in the catalogue, as `eaves machine --list-gpus` gives it");
  });
  out.only_if(cluster.gpu.empty(), [&] {
    out.object("device", cluster, "In place of `gpu`, the figures of one device", cluster_device_keys);
  });
  out.key("backend", cluster.backend,
          "`nccl`, `gloo`, or `ideal`, under which time is volume over the bandwidth of the network, or of the links "
          "for a group inside a node");
  out.key("launch_us", six_digits(cluster.launch_seconds * 1e6), "What any collective costs before its first hop");
  out.key("enqueue_us", six_digits(cluster.enqueue_seconds * 1e6),
          "Where one thread drives all of a node's GPUs (nccl-tests' `-g 8`), its time for each. No call is quicker "
          "than that times the group's members on a node. It is 0 with a process for each GPU, which `plan` and "
          "`estimate` assume");
  out.object("intra", cluster.intra, "What joins the devices of one node", node_links_keys);
  out.object("network", cluster.network, "What joins the nodes", network_keys);
  out.only_if(kOnlyRead, [&] {
    out.key("sources", cluster.sources,
            "Where figures come from, under keys such as `intra.bandwidth`. eaves never writes this key");
  });
}

std::string to_json(const Cluster& cluster) { return json_of(cluster_keys, cluster); }

}  // namespace eaves
