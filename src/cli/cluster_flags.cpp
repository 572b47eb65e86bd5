#include "cluster_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/json.h"
#include "eaves/base/quantity.h"
#include "eaves/base/text.h"

namespace eaves::cli {
namespace {

constexpr std::string_view kDefaultPreset = "dgx-h100";
/// Large enough for a plan that embeds a cluster.
constexpr SizeLimit kClusterFileLimit{"a cluster file", 64};

Cluster preset_or_file(const std::string& name) {
  std::error_code ignored;
  const bool exists = std::filesystem::exists(name, ignored) && !std::filesystem::is_directory(name, ignored);
  const bool is_preset = std::ranges::count(cluster_preset_names(), name) > 0;
  if (is_preset || (!exists && !contains(name, "/") && !name.ends_with(".json"))) return cluster_preset(name);
  return read_cluster(Json::parse(read_file(name, kClusterFileLimit), name), name);
}

std::optional<double> bandwidth(const Invocation& invocation, const std::string& flag) {
  const auto text = invocation.value(flag);
  if (!text) return std::nullopt;
  if (const auto rate = parse_bandwidth(*text); rate >= 1) return rate;
  throw UsageError(fmt::format("{} takes a rate, as in 50GB/s (bytes) or 400Gb/s (bits), not '{}'", flag, *text));
}

void apply_intra(Cluster& cluster, double rate, bool keep_wiring) {
  NodeLinks& links = cluster.intra;
  links.island_bytes_per_second *= rate / links.bytes_per_second;
  links.bytes_per_second = rate;
  cluster.sources["intra.bandwidth"] = "given: --intra";
  if (keep_wiring) return;
  links.switch_reduction = false;
  links.peers = links.island = 0;
  links.efficiency = cluster_preset(kDefaultPreset).intra.efficiency;
  cluster.sources["intra.efficiency"] = "assumed: as NVLink";
}

void apply_inter(Cluster& cluster, double rate, bool keep_wiring) {
  NodeNetwork& network = cluster.network;
  if (!keep_wiring) {
    network.nics = 1;
    network.shared_by = cluster.per_node;
    cluster.sources["network.nics"] = "assumed: every device reaches all of --inter";
  }
  network.bytes_per_second = rate / network.nics;
  cluster.sources["network.nic_bandwidth"] = "given: --inter";
}

void apply_latency(Cluster& cluster, const std::string& text, bool one_node) {
  const auto seconds = parse_seconds(text);
  if (!seconds || *seconds > 10 || parse_number(text) > 0) {
    throw UsageError(fmt::format("--latency takes a time with its unit, as in 5us, up to 10s, not '{}'", text));
  }
  cluster.network.latency_seconds = *seconds;
  cluster.sources["network.latency_us"] = "given: --latency";
  if (one_node || *seconds < cluster.intra.latency_seconds) {
    cluster.intra.latency_seconds = *seconds;
    cluster.sources["intra.latency_us"] = "given: --latency";
  }
  if (*seconds == 0) {
    cluster.launch_seconds = cluster.enqueue_seconds = 0;
    cluster.sources["launch_us"] = "given: --latency";
    cluster.sources.erase("enqueue_us");
  }
}

}  // namespace

std::vector<Option> cluster_options() {
  return {
      {"--cluster", "NAME", "a preset (`eaves cluster --list`) or a cluster file (default: the GPU's usual node)"},
      {"--nodes", "N", "how many nodes"},
      {"--per-node", "N", "use this many of each node's devices, and the NICs attached to them"},
      {"--gpu", "NAME", "the devices (default: h100-sxm-80gb); `eaves machine --list-gpus` has the names"},
      {"--intra", "BW", "one device's bandwidth inside a node, one way, as in 450GB/s"},
      {"--inter", "BW", "one node's total network bandwidth, one way, as in 400Gb/s or 50GB/s"},
      {"--latency", "TIME", "the latency between nodes, or inside the node if there is only one, as in 5us"},
  };
}

Cluster named_cluster(const Invocation& invocation) {
  const auto name = invocation.value("--cluster");
  const auto gpu = invocation.value("--gpu");
  if (!name) return gpu ? usual_cluster(*gpu) : cluster_preset(kDefaultPreset);
  Cluster cluster = preset_or_file(*name);
  if (gpu) set_gpu(cluster, *gpu);
  return cluster;
}

void apply_cluster_flags(const Invocation& invocation, Cluster& cluster, std::optional<int> nodes) {
  cluster.nodes = nodes ? *nodes : invocation.integer("--nodes", cluster.nodes, 1);
  const int per_node = invocation.integer("--per-node", cluster.per_node, 1);
  if (cluster.nodes > kMostDevices / per_node) {
    throw UsageError(fmt::format("--nodes times --per-node must be at most {}", format_count(kMostDevices)));
  }
  set_per_node(cluster, per_node);

  // A rate with no word on the hardware describes plain links, not those of the node that stood in for it.
  const bool keep_wiring = invocation.has("--cluster") || invocation.has("--topo");
  const auto intra = bandwidth(invocation, "--intra");
  const auto inter = bandwidth(invocation, "--inter");
  if (intra) apply_intra(cluster, *intra, keep_wiring);
  if (inter) apply_inter(cluster, *inter, keep_wiring);
  if ((intra || inter) && !keep_wiring) cluster.name = "custom";
  if (const auto latency = invocation.value("--latency")) {
    const bool is_list = contains(invocation.value("--nodes").value_or(""), ",");
    apply_latency(cluster, *latency, cluster.nodes == 1 && !is_list);
  }
}

Cluster cluster_from(const Invocation& invocation) {
  Cluster cluster = named_cluster(invocation);
  apply_cluster_flags(invocation, cluster);
  return cluster;
}

}  // namespace eaves::cli
