#include "file.h"

#include <fmt/core.h>

#include <algorithm>

#include "eaves/base/error.h"
#include "eaves/base/quantity.h"
#include "eaves/base/stored.h"
#include "eaves/base/text.h"
#include "eaves/hardware/catalogue.h"

namespace eaves {
namespace {

// Each of these leaves its target alone when the field is absent.

void read_count(const JsonField& field, int& target, int least = 1) {
  target = static_cast<int>(field.integer(least, kMostDevices, target));
}

void read_factor(const JsonField& field, double& target, double most, std::string_view wanted) {
  if (!field.present()) return;
  target = field.json().number().value_or(0);
  if (target < 1e-6 || target > most) field.must_be(wanted);
}

void read_microseconds(const JsonField& field, double& seconds) {
  if (!field.present()) return;
  const auto number = field.json().number();
  seconds = number ? *number / 1e6 : parse_seconds(field.spelling()).value_or(-1);
  if (seconds < 0 || seconds > 10) field.must_be("microseconds, from 0 to 10000000");
}

double bandwidth_in(const JsonField& field) {
  const double value = parse_bandwidth(field.spelling()).value_or(0);
  if (value < 1) field.must_be(R"(a rate with its unit, as in "50GB/s" or "400Gb/s")");
  return value;
}

void read_link_behaviour(const JsonField& section, ClusterLink& link) {
  read_factor(section["efficiency"], link.efficiency, 1, "a share above 0 and at most 1, as in 0.8");
  read_microseconds(section["latency_us"], link.latency_seconds);
  const JsonField factors = section["collective_efficiency"];
  std::vector<std::string_view> names;
  for (const CollectiveKind kind : kCollectiveKinds) {
    read_factor(factors[names.emplace_back(to_string(kind))],
                link.collective_efficiency.at(static_cast<std::size_t>(kind)), 100,
                "a factor above 0 and at most 100, as in 0.9");
  }
  factors.allow_only(names);
}

void read_intra(const JsonField& section, NodeLinks& links) {
  section.allow_only({"bandwidth", "efficiency", "latency_us", "collective_efficiency", "switch_reduction", "peers",
                      "island", "island_bandwidth", "domain"});
  if (section["bandwidth"].present()) links.bytes_per_second = bandwidth_in(section["bandwidth"]);
  read_link_behaviour(section, links);
  links.switch_reduction = section["switch_reduction"].flag(links.switch_reduction);
  read_count(section["peers"], links.peers, 0);
  read_count(section["island"], links.island, 0);
  read_count(section["domain"], links.domain, 0);
  const bool needed = links.island > 0 && links.island_bytes_per_second == 0;
  if (const JsonField rate = section["island_bandwidth"]; needed || rate.present())
    links.island_bytes_per_second = bandwidth_in(rate);
}

void read_network(const JsonField& section, int per_node, NodeNetwork& network) {
  section.allow_only({"nics", "nic_bandwidth", "shared_by", "efficiency", "latency_us", "collective_efficiency"});
  read_count(section["nics"], network.nics);
  if (section["nic_bandwidth"].present()) network.bytes_per_second = bandwidth_in(section["nic_bandwidth"]);
  if (section["nics"].present()) network.shared_by = (per_node + network.nics - 1) / network.nics;
  read_count(section["shared_by"], network.shared_by);
  read_link_behaviour(section, network);
}

void read_peaks(const JsonField& table, ComputeUnit unit, Ceilings& device) {
  for (const std::string& precision : table.keys()) {
    const bool tf32 = precision == "tf32";
    Peak peak{tf32 ? DType::Float32 : parse_dtype(precision), unit, tf32, 0, device.provenance, "cluster file"};
    if (peak.dtype == DType::Unknown) table[precision].refuse("is not a data type such as fp32, fp64 or bf16");
    read_factor(table[precision], peak.flops_per_second, 1e12, "GFLOP/s, as a positive number");
    peak.flops_per_second *= 1e9;
    if (peak.flops_per_second == 0) continue;
    std::erase_if(device.peaks,
                  [&](const Peak& old) { return old.dtype == peak.dtype && old.unit == unit && old.tf32 == tf32; });
    device.peaks.push_back(std::move(peak));
  }
}

const Device& device_named(const JsonField& field) {
  try {
    return find_device(field.text());
  } catch (const UsageError&) {
    field.must_be("one GPU of the catalogue, as `eaves machine --list-gpus` names them");
  }
}

Backend read_backend(const JsonField& field, Backend usual) {
  const std::string name = to_lower(trim(field.text(to_string(usual))));
  for (const Backend backend : {Backend::Nccl, Backend::Gloo, Backend::Ideal}) {
    if (name == to_string(backend)) return backend;
  }
  field.must_be("nccl, gloo or ideal");
}

/// The figures that the object sets, by the names that `sources` has for them.
std::vector<std::string> figures_in(const JsonField& root) {
  std::vector<std::string> fields;
  for (const char* field : {"launch_us", "enqueue_us"}) {
    if (root[field].present()) fields.emplace_back(field);
  }
  for (const char* part : {"intra", "network"}) {
    for (const std::string& key : root[part].keys()) {
      if (root[part][key].present()) fields.push_back(fmt::format("{}.{}", part, key));
    }
  }
  return fields;
}

/// A figure that the object sets no longer comes from where the preset's did.
void read_sources(const JsonField& root, std::map<std::string, std::string>& sources) {
  for (const std::string& field : figures_in(root)) sources.erase(field);
  const JsonField given = root["sources"];
  for (const std::string& key : given.keys()) sources[key] = given[key].text(sources[key]);
}

}  // namespace

Ceilings read_cluster_device(const JsonField& section) {
  section.allow_only({"like", "name", "threads", "memory_bytes", "memory_bandwidth", "gflops", "matrix_gflops"});
  Ceilings device{.name = "device", .provenance = Provenance::Measured};
  const bool variant = section["like"].present();
  if (variant) device = ceilings_of(device_named(section["like"]));
  device.name = section["name"].text(device.name);
  if (section["threads"].present()) read_count(section["threads"], device.threads.emplace());
  for (const Peak& peak : device.peaks) {
    const std::string name(to_string(peak.dtype));
    if (peak.unit == ComputeUnit::Matrix && !peak.tf32 && section["gflops"][name].present() &&
        !section["matrix_gflops"][name].present())
      section["matrix_gflops"][name].must_be("given too, since this GPU's products do not run at the peak in gflops");
  }
  read_peaks(section["gflops"], ComputeUnit::Vector, device);
  read_peaks(section["matrix_gflops"], ComputeUnit::Matrix, device);
  if (device.peaks.empty()) section["gflops"].must_be(R"(the peak of each data type, as in {"fp32": 100})");
  if (const JsonField rate = section["memory_bandwidth"]; !variant || rate.present())
    device.bytes_per_second = bandwidth_in(rate);
  const JsonField memory = section["memory_bytes"];
  if (!variant || memory.present()) device.memory_bytes = parse_bytes(memory.spelling());
  if (device.memory_bytes < 1 << 20) memory.must_be(R"(a size of 1MiB or more, in bytes or as in "16GiB")");
  return device;
}

Cluster read_cluster_members(const JsonField& root,
                             const std::function<Cluster(const std::string&, const std::string&)>& start) {
  root.allow_only({"format", "version", "name", "preset", "nodes", "per_node", "gpu", "device", "backend", "launch_us",
                   "enqueue_us", "intra", "network", "sources"});
  const std::string preset = root["preset"].text("");
  const std::string gpu = root["gpu"].text("");
  if (root["gpu"].present() && root["device"].present())
    root["gpu"].refuse("and device both describe the devices; remove one");

  Cluster cluster;
  try {
    cluster = start(preset, gpu);
    if (root["gpu"].present()) set_gpu(cluster, gpu);
  } catch (const UsageError& error) {
    // The catalogue speaks of the flag, and here the name came from a file.
    const std::string_view message = error.what();
    root.refuse(message.substr(message.starts_with("--") ? 2 : 0));
  }
  if (root["device"].present()) {
    cluster.gpu.clear();
    cluster.device = read_cluster_device(root["device"]);
    cluster.like = root["device"]["like"].present() ? device_named(root["device"]["like"]).id : "";
  }
  cluster.name = root["name"].text(cluster.name);
  read_count(root["nodes"], cluster.nodes);
  int per_node = cluster.per_node;
  read_count(root["per_node"], per_node);
  set_per_node(cluster, per_node);
  if (cluster.nodes > kMostDevices / per_node) {
    root["nodes"].refuse(fmt::format("times per_node must be at most {}", kMostDevices));
  }
  cluster.backend = read_backend(root["backend"], cluster.backend);
  read_microseconds(root["launch_us"], cluster.launch_seconds);
  read_microseconds(root["enqueue_us"], cluster.enqueue_seconds);
  read_intra(root["intra"], cluster.intra);
  read_network(root["network"], per_node, cluster.network);
  read_sources(root, cluster.sources);
  return cluster;
}

Cluster read_cluster(const Json& document, std::string_view source) {
  if (document["format"].present()) {
    for (const StoredFormat& holder : {kPlanFormat, kEstimateFormat, kClusterReportFormat, kCollectiveFormat}) {
      refuse_newer(document, holder, source);
    }
  }
  const Json json = document["cluster"]["format"].present() ? document["cluster"] : document;
  const JsonField root(json, source);
  // A file written by hand may leave out the format and the version.
  if (root.keys().empty() || root["format"].text(kClusterFormat.name) != kClusterFormat.name)
    root.check_format(kClusterFormat, "`eaves cluster -o FILE`");
  refuse_newer(json, kClusterFormat, source);
  static_cast<void>(root["version"].integer(1, kClusterFormat.version, 1));
  Cluster cluster = read_cluster_members(root, [&](const std::string& preset, const std::string& gpu) {
    if (!preset.empty()) return cluster_preset(preset);
    if (!gpu.empty()) return usual_cluster(gpu);
    if (root["device"]["like"].present()) return usual_cluster(device_named(root["device"]["like"]).id);
    if (!root["device"].present())
      root["gpu"].must_be(R"(a name such as "h100-sxm-80gb", unless the file has a device or a preset)");
    // Nothing tells what joins unknown devices, so both rates are required.
    Cluster bare{.name = "custom"};
    bare.intra.bytes_per_second = bandwidth_in(root["intra"]["bandwidth"]);
    bare.network.bytes_per_second = bandwidth_in(root["network"]["nic_bandwidth"]);
    read_count(root["per_node"], bare.per_node);
    bare.network.shared_by = bare.per_node;
    return bare;
  });
  for (const std::string& field : figures_in(root))
    cluster.sources.try_emplace(field, fmt::format("given: {}", source));
  return cluster;
}

}  // namespace eaves
