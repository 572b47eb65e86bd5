#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "cluster_flags.h"
#include "commands.h"
#include "destinations.h"
#include "eaves/base/encoding.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/text.h"
#include "eaves/hardware/catalogue.h"
#include "eaves/hardware/cluster_measurement.h"
#include "eaves/hardware/nccl_log.h"
#include "eaves/hardware/node_topology.h"
#include "eaves/report/cluster_report.h"
#include "output.h"

namespace eaves::cli {
namespace {

namespace fs = std::filesystem;

constexpr SizeLimit kTopologyLimit{"the output of nvidia-smi topo -m", 4};
constexpr SizeLimit kLogLimit{"an nccl-tests log", 64};

std::string read_input(const std::string& path, const SizeLimit& limit) {
  return read_file(path == "-" ? "/dev/stdin" : path, limit);
}

void protect(const Invocation& invocation, const std::string& input) {
  for (const char* flag : {"--output", "--json"}) refuse_to_overwrite(input, invocation.value(flag).value_or(""));
}

std::optional<NodeTopology> topology_from(const Invocation& invocation) {
  const auto path = invocation.value("--topo");
  if (!path) return std::nullopt;
  return read_node_topology(read_input(*path, kTopologyLimit), *path);
}

std::vector<std::string> files_at(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return {path};
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

/// All the logs as one. Each path must give something, but a folder may hold other files too, such as an earlier
/// result.
NcclLog read_logs(const Invocation& invocation, int per_node) {
  NcclLog all;
  for (const std::string& path : invocation.values("--calibrate")) {
    const std::size_t timings_before = all.timings.size();
    const std::size_t notes_before = all.notes.size();
    for (const std::string& file : files_at(path)) {
      NcclLog log;
      try {
        log = read_nccl_log(read_input(file, kLogLimit), file, per_node);
      } catch (const NotText& error) {
        if (file == path) throw;
        log.notes.push_back(fmt::format("skipped {}", error.what()));
      }
      if (!log.timings.empty() || !log.notes.empty() || !log.gpu.empty()) protect(invocation, file);
      if (!all.gpu.empty() && !log.gpu.empty() && log.gpu != all.gpu) {
        throw Error(fmt::format("{} ran on {}, and an earlier log on {}; a cluster has one kind of GPU", file, log.gpu,
                                all.gpu));
      }
      if (all.gpu.empty()) all.gpu = log.gpu;
      std::ranges::move(log.timings, std::back_inserter(all.timings));
      std::ranges::move(log.notes, std::back_inserter(all.notes));
    }
    if (all.timings.size() == timings_before && all.notes.size() == notes_before) {
      throw Error(fmt::format("{}: no rows of nccl-tests (size, count, type, ..., time, algbw, busbw)", path));
    }
  }
  if (all.timings.empty() && !all.notes.empty()) throw Error(all.notes.back());
  return all;
}

/// The flags decide. Without them the logs name the GPU, or else the topology suggests one.
Cluster starting_cluster(const Invocation& invocation, const NcclLog& logs, const std::optional<NodeTopology>& topology,
                         std::vector<std::string>& notes) {
  const Device* logged = match_device({.name = logs.gpu}).device;
  const bool named = invocation.has("--cluster") || invocation.has("--gpu");
  if (!named && logged != nullptr) return usual_cluster(logged->id);
  const Cluster cluster = !named && topology ? usual_cluster(likely_gpu(*topology)) : named_cluster(invocation);
  if (named && logged != nullptr && logged->id != cluster.gpu) {
    notes.push_back(
        fmt::format("the logs ran on {}, but the cluster has {}; --gpu changes it", logged->id, cluster.device.name));
  } else if (!named && (topology || !logs.timings.empty())) {
    const std::string why = logs.gpu.empty() ? "nothing names the GPU" : logs.gpu + " is not in the catalogue";
    notes.push_back(fmt::format("{}, so {} is assumed; --gpu changes it", why, cluster.gpu));
  }
  return cluster;
}

report::ClusterReport build_cluster(const Invocation& invocation) {
  const std::optional<NodeTopology> topology = topology_from(invocation);
  const int usual_per_node = topology ? static_cast<int>(topology->gpus) : named_cluster(invocation).per_node;
  const NcclLog logs = read_logs(invocation, invocation.integer("--per-node", usual_per_node, 1));

  report::ClusterReport result{.notes = logs.notes};
  Cluster& cluster = result.cluster;
  cluster = starting_cluster(invocation, logs, topology, result.notes);
  if (topology) std::ranges::move(apply_topology(*topology, cluster), std::back_inserter(result.notes));
  if (!logs.timings.empty() && !invocation.has("--cluster")) {
    cluster.nodes = std::ranges::max(logs.timings, {}, &CollectiveTiming::nodes).nodes;
    if (!topology) set_per_node(cluster, std::ranges::max(logs.timings, {}, &CollectiveTiming::per_node).per_node);
  }
  apply_cluster_flags(invocation, cluster);
  if (!logs.timings.empty()) cluster = result.calibration.emplace(calibrate(cluster, logs.timings)).cluster;
  if ((topology || result.calibration) && !invocation.has("--cluster")) cluster.name = "custom";
  cluster.name = invocation.value("--name").value_or(cluster.name);
  return result;
}

/// The job decides everything about the links, so of the other flags only those that name or resize the result apply.
report::ClusterReport measured_cluster(const Invocation& invocation) {
  for (const char* flag : {"--calibrate", "--cluster", "--intra", "--inter", "--latency"}) {
    if (invocation.has(flag)) throw UsageError(fmt::format("--measure finds what {} would give; leave one out", flag));
  }
  const std::string device = invocation.value("--device").value_or("");
  if (invocation.has("--device") && device != "cpu" && device != "cuda") {
    throw UsageError(fmt::format("--device takes cpu or cuda, not '{}'", device));
  }
  cluster_from(invocation);  // A wrong flag is better found before the measurement.
  const std::optional<NodeTopology> topology = topology_from(invocation);

  ClusterMeasurement measured = measure_cluster(invocation.value("--python").value_or("python3"), device);
  if (!is_first_on_node()) return {};
  report::ClusterReport result;
  if (const auto gpu = invocation.value("--gpu")) set_gpu(measured.cluster, *gpu);
  const int per_node = measured.cluster.per_node;
  if (topology) result.notes = apply_topology(*topology, measured.cluster);
  set_per_node(measured.cluster, per_node);
  result.cluster = result.calibration.emplace(calibrate(measured.cluster, measured.timings)).cluster;
  apply_cluster_flags(invocation, result.cluster);
  result.cluster.name = invocation.value("--name").value_or(result.cluster.name);
  return result;
}

int run_cluster(const Invocation& invocation) {
  if (invocation.has("--list")) {
    if (invocation.options.size() + invocation.repeated.size() > 1) throw UsageError("--list takes no other option");
    fmt::print("{}", report::cluster_presets_text(terminal_style()));
    return 0;
  }
  const auto output = invocation.value("--output");
  const auto json = invocation.value("--json");

  const bool measures = invocation.has("--measure");
  for (const char* flag : {"--python", "--device"}) {
    if (invocation.has(flag) && !measures) throw UsageError(fmt::format("{} needs --measure", flag));
  }

  const report::ClusterReport result = measures ? measured_cluster(invocation) : build_cluster(invocation);
  if (measures && !is_first_on_node()) return 0;
  for (const std::string& note : result.notes) warn(note);
  if (output && output != "-") write_file(*output, to_json(result.cluster));
  if (json && json != "-") write_file(*json, report::cluster_json(result));
  if (output == "-" || json == "-") {
    fmt::print("{}", output == "-" ? to_json(result.cluster) : report::cluster_json(result));
    return 0;
  }
  fmt::print("{}", report::summary_text(result, terminal_style()));
  if (output) fmt::print("\nWrote {}, which --cluster reads.\n", printable(*output));
  return 0;
}

}  // namespace

Command cluster_command() {
  std::vector<Option> options{
      {"--topo", "FILE", "take a node's topology from the output of `nvidia-smi topo -m`; - reads standard input"},
      {"--calibrate", "LOG...", "fit bandwidths and latencies to nccl-tests logs, or folders of them", {}, true},
      {"--measure", "", "time the collectives and devices of this job; start it on every node with torchrun"},
      {"--device",
       "NAME",
       "what --measure uses: cuda (NCCL; the default if there is a GPU) or cpu (gloo)",
       {"cpu", "cuda"}},
      {"--python", "PATH", "the interpreter whose PyTorch --measure uses (default: python3)"},
      {"-o,--output", "FILE", "write the cluster file; - prints it instead of the text"},
      {"--name", "TEXT", "the cluster's name in reports"},
      {"--json", "FILE", "write the cluster with its sources and the fit; - prints it instead of the text"},
      {"--list", "", "list the presets"},
  };
  std::ranges::move(cluster_options(), std::back_inserter(options));
  return {
      .name = "cluster",
      .summary = "Describe a cluster from a preset, its topology, its nccl-tests logs, or by measuring it",
      .examples =
          "eaves cluster --cluster dgx-h100 --nodes 4 -o cluster.json\n"
          "nvidia-smi topo -m | eaves cluster --topo - --gpu a100-sxm-80gb --inter 800Gb/s -o cluster.json\n"
          "eaves cluster --calibrate one-node.log four-nodes.log --nodes 64 -o cluster.json\n"
          "torchrun --standalone --nproc-per-node 8 --no-python eaves cluster --measure -o cluster.json",
      .options = std::move(options),
      .run = &run_cluster,
  };
}

}  // namespace eaves::cli
