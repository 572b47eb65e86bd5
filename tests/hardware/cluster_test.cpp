#include "eaves/hardware/cluster.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "eaves/base/error.h"
#include "eaves/base/json.h"
#include "eaves/base/quantity.h"
#include "eaves/base/text.h"
#include "eaves/hardware/calibration.h"
#include "eaves/hardware/catalogue.h"
#include "eaves/hardware/nccl_log.h"
#include "eaves/hardware/node_topology.h"

namespace eaves {
namespace {

using Kind = CollectiveKind;
using Method = CollectiveMethod;
using Axes = std::vector<GroupAxis>;
constexpr double kBytesInGiB = 0x1p30;

Cluster sized(std::string_view preset, int nodes, int per_node) {
  Cluster cluster = cluster_preset(preset);
  cluster.nodes = nodes;
  set_per_node(cluster, per_node);
  return cluster;
}

CollectiveCost cost(const Cluster& cluster, Kind kind, double bytes, Axes axes = {}, Method method = Method::OneCall) {
  if (axes.empty()) axes = {{cluster.devices(), 1}};
  return collective_cost(cluster, kind, bytes, axes, method);
}

Cluster parsed(std::string_view text) { return read_cluster(Json::parse(text, "c.json"), "c.json"); }

std::string refusal(const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Quantity, ReadsUnitsAndRefusesWhatIsAmbiguous) {
  EXPECT_EQ(parse_bytes("40GB"), 40'000'000'000);
  EXPECT_EQ(parse_bytes("1.5 gib"), 3 << 29);
  EXPECT_EQ(parse_bytes("32M"), 32 << 20);
  EXPECT_EQ(parse_bytes("1e3"), 1000);
  for (const char* text : {"400Gb/s", "400Gbps", "400 Gbit/s", "400gbps", "50GB/s", "50GBps", "0.4Tb/s", "5e10"}) {
    EXPECT_EQ(parse_bandwidth(text), 50e9) << text;
  }
  EXPECT_EQ(parse_bandwidth("1GiB/s"), kBytesInGiB);
  EXPECT_DOUBLE_EQ(parse_seconds("5µs").value_or(0), 5e-6);
  EXPECT_EQ(parse_seconds("5min"), 300);
  for (const char* text : {"", "GB", "-1GB", "1XB", "1e30", "1,5GB", "nan"}) EXPECT_FALSE(parse_bytes(text)) << text;
  for (const char* text : {"50", "400G", "50gb/s", "50GB", "-1GB/s"}) EXPECT_FALSE(parse_bandwidth(text)) << text;
  EXPECT_FALSE(parse_seconds("5 days"));
}

TEST(CollectiveCost, TheIdealMachineFollowsThePapersFormulas) {
  const Cluster cluster = ideal_cluster({}, 4, 8, 60e9, 6e9);
  const double size = 1e9;
  struct Case {
    Axes axes;
    double members, local, crossing;
  };
  for (const auto& [axes, g, k, crossing] :
       {Case{{{4, 2}}, 4, 4, 0}, Case{{{32, 1}}, 32, 8, 1}, Case{{{4, 8}}, 4, 1, 8}, Case{{{8, 4}}, 8, 2, 4},
        Case{{{2, 16}, {4, 1}}, 8, 4, 2}}) {
    const double rate = crossing == 0 ? 60e9 : 6e9 / crossing;
    const double volume = (g - 1) * size / g;
    const double share = crossing == 0 ? 1 : k * (g - k) / (g - 1);
    EXPECT_NEAR(cost(cluster, Kind::AllReduce, size, axes, Method::Flat).seconds, 2 * volume / rate, 1e-12);
    EXPECT_NEAR(cost(cluster, Kind::AllGather, size, axes, Method::Flat).seconds, volume / rate, 1e-12);
    EXPECT_NEAR(cost(cluster, Kind::ReduceScatter, size, axes, Method::Flat).seconds, volume / rate, 1e-12);
    EXPECT_NEAR(cost(cluster, Kind::AllToAll, size, axes, Method::Flat).seconds, share * volume / rate, 1e-12);
  }
  const CollectiveCost steps = cost(cluster, Kind::AllReduce, size, {}, Method::Hierarchical);
  EXPECT_TRUE(steps.hierarchical);
  EXPECT_NEAR(steps.seconds, 2 * 7.0 / 8 * size / 60e9 + 2 * 3.0 / 4 * size / 6e9, 1e-12);
  EXPECT_DOUBLE_EQ(steps.sent_bytes, 2 * 31.0 / 32 * size);
}

/// Sends every message of a ring or an all-to-all, and counts the bytes that leave the busiest node.
std::pair<double, double> counted_bytes(const Cluster& cluster, const Axes& axes, bool exchange) {
  std::map<int, std::vector<int>> groups;
  for (int device = 0; device < cluster.devices(); ++device) {
    int first = device;
    for (const GroupAxis& axis : axes) first -= device / axis.stride % axis.size * axis.stride;
    groups[first].push_back(device);
  }
  std::map<int, double> leaving;
  double staying = 0;
  for (const auto& [first, group] : groups) {
    const std::size_t size = group.size();
    for (std::size_t from = 0; from < size; ++from) {
      for (std::size_t step = 1; step < size; ++step) {
        const int node = group[from] / linked_devices(cluster);
        const int other = group[(from + (exchange ? step : 1)) % size] / linked_devices(cluster);
        (node == other ? staying : leaving[node]) += 1.0 / static_cast<double>(size);
      }
    }
  }
  double most = 0;
  for (const auto& node : leaving) most = std::max(most, node.second);
  return {most, staying / cluster.devices()};
}

TEST(CollectiveCost, HoldsItsPropertiesOnRandomMeshes) {
  std::mt19937 random(5);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto pick = [&](int most) { return 1 + static_cast<int>(random() % static_cast<unsigned>(most)); };
  const std::vector<std::string> presets = cluster_preset_names();
  for (int trial = 0; trial < 150; ++trial) {
    Cluster cluster = sized(presets[random() % presets.size()], pick(9), pick(8));
    if (trial % 4 == 0) cluster.backend = Backend::Gloo;
    Axes axes;
    Axes merged;
    for (int stride = 1, left = cluster.devices(); left > 1;) {
      int size = 1 + pick(left - 1);
      while (left % size != 0) --size;
      if (pick(3) > 1) {
        axes.insert(axes.begin(), {size, stride});
        if (merged.empty() || merged.back().size * merged.back().stride != stride) merged.push_back({1, stride});
        merged.back().size *= size;
      }
      stride *= size;
      left /= size;
    }
    if (axes.empty()) continue;
    SCOPED_TRACE(fmt::format("trial {}: {}", trial, describe(cluster)));

    for (const Kind kind : {Kind::AllGather, Kind::AllToAll}) {
      const auto [leaving, staying] = counted_bytes(cluster, axes, kind == Kind::AllToAll);
      EXPECT_NEAR(cost(cluster, kind, 1, axes, Method::Flat).inter_bytes, leaving, 1e-9);
      EXPECT_NEAR(cost(cluster, kind, 1, axes, Method::Flat).intra_bytes, staying, 1e-9);
    }
    Cluster faster = cluster;
    faster.network.bytes_per_second *= 2;
    for (const Kind kind : kCollectiveKinds) {
      for (const Method method : {Method::Best, Method::Flat, Method::Hierarchical}) {
        double before = 0;
        for (int power = 0; power < 36; power += 3) {
          const double bytes = std::ldexp(1, power);
          const CollectiveCost priced = cost(cluster, kind, bytes, axes, method);
          ASSERT_GE(priced.seconds, std::max(before, priced.latency_seconds));
          ASSERT_GE(priced.seconds, priced.inter_bytes / inter_bytes_per_second(cluster));
          ASSERT_GE(priced.seconds, priced.intra_bytes / intra_bytes_per_second(cluster));
          ASSERT_EQ(priced.seconds, cost(cluster, kind, bytes, merged, method).seconds);
          ASSERT_LE(cost(faster, kind, bytes, axes, method).seconds, priced.seconds);
          before = priced.seconds;
        }
      }
    }
  }
}

TEST(CollectiveCost, GroupsReachTheirOwnNicsAndShareThem) {
  const auto bus = [](const Cluster& cluster, const GroupAxis& axis) {
    return 8 * kBytesInGiB * bus_factor(Kind::AllGather, axis.size) /
           cost(cluster, Kind::AllGather, 8 * kBytesInGiB, {axis}).seconds;
  };
  EXPECT_NEAR(bus(sized("dgx-h100", 10, 1), {10, 1}), 48e9, 2e9);
  EXPECT_NEAR(bus(sized("dgx-h100", 10, 8), {10, 8}), 48e9, 2e9);
  EXPECT_NEAR(bus(sized("dgx-h100", 10, 2), {20, 1}), 96e9, 4e9);
  // A DGX-1 has a NIC for each pair.
  EXPECT_NEAR(bus(sized("dgx-1", 4, 1), {4, 1}) / bus(sized("dgx-1", 4, 8), {4, 8}), 2, 0.05);
  // A pair in a full mesh has one link of seven.
  EXPECT_NEAR(bus(sized("mi300x", 1, 8), {8, 1}) / bus(sized("mi300x", 1, 8), {2, 1}), 7, 0.2);
  // Pairs on different PCIe switches share the way out.
  EXPECT_GT(bus(sized("pcie-gen4", 1, 4), {2, 1}), 2.5 * bus(sized("pcie-gen4", 1, 4), {2, 2}));
}

TEST(CollectiveCost, FollowsTheBackend) {
  EXPECT_EQ(cost(sized("dgx-h100", 1, 8), Kind::AllReduce, kBytesInGiB).algorithm,
            CollectiveAlgorithm::SwitchReduction);
  EXPECT_EQ(cost(sized("dgx-a100", 64, 8), Kind::AllReduce, 1024).algorithm, CollectiveAlgorithm::Tree);
  EXPECT_EQ(cost(sized("dgx-a100", 8, 8), Kind::AllReduce, 8 * kBytesInGiB).algorithm, CollectiveAlgorithm::Ring);
  EXPECT_EQ(cost(sized("dgx-a100", 8, 8), Kind::AllReduce, kBytesInGiB, {{1, 4}}).seconds, 0);

  Cluster gloo = ideal_cluster({}, 2, 2, 2e9, 1e8);
  gloo.backend = Backend::Gloo;
  EXPECT_EQ(cost(gloo, Kind::ReduceScatter, 1e6).sent_bytes, 0.75e6);
  EXPECT_DOUBLE_EQ(cost(gloo, Kind::ReduceScatter, 1e6).inter_bytes, 1e6);
  EXPECT_EQ(cost(gloo, Kind::AllReduce, 1e6).inter_bytes, 1.5e6);
  const CollectiveCost best = cost(gloo, Kind::AllReduce, 1e6, {}, Method::Best);
  EXPECT_TRUE(best.hierarchical);
  EXPECT_EQ(best.inter_bytes, 1e6);
  EXPECT_THROW(cost(gloo, Kind::AllReduce, 1, {{4, 2}}), Error);
  EXPECT_THROW(cost(gloo, Kind::AllReduce, 1, {{2, 1}, {2, 1}}), Error);
}

TEST(CollectiveCost, AnNvLinkDomainSpansNodesUntilItsRackEnds) {
  const auto in_rack = [](int nodes) { return cost(sized("gb200-nvl72", nodes, 4), Kind::AllToAll, kBytesInGiB); };
  EXPECT_EQ(in_rack(18).inter_bytes, 0);
  EXPECT_GT(in_rack(32).inter_bytes, 0);
  EXPECT_GT(in_rack(32).seconds, 4 * in_rack(16).seconds);
  EXPECT_EQ(linked_devices(sized("gb200-nvl72", 64, 4)), 64);
  EXPECT_EQ(linked_devices(sized("dgx-h100", 64, 8)), 8);
}

TEST(CollectiveCost, PatServesSmallMessagesWithOneMemberOnEachNode) {
  const Cluster cluster = sized("dgx-h100", 64, 8);
  EXPECT_EQ(cost(cluster, Kind::AllGather, 1e5, {{64, 8}}).algorithm, CollectiveAlgorithm::Pat);
  EXPECT_EQ(cost(cluster, Kind::AllGather, 8 * kBytesInGiB, {{64, 8}}).algorithm, CollectiveAlgorithm::Ring);
  EXPECT_EQ(cost(cluster, Kind::AllGather, 1e5).algorithm, CollectiveAlgorithm::Ring);
}

TEST(ClusterFile, ADeviceLikeACatalogueGpuKeepsWhatItDoesNotReplace) {
  const Cluster cluster = parsed(R"({"device": {"like": "h100-sxm-80gb", "memory_bandwidth": "2.4TB/s"}})");
  const Cluster again = parsed(to_json(cluster));
  EXPECT_EQ(again.device.bytes_per_second, 2.4e12);
  EXPECT_EQ(again.device.architecture, "hopper");
  EXPECT_NE(again.device.provenance, Provenance::Measured);
  EXPECT_EQ(find_peak(again.device, DType::BFloat16, ComputeUnit::Matrix).value_or(Peak{}).flops_per_second, 989.4e12);
  EXPECT_THROW(parsed(R"({"device": {"like": "h9000"}})"), Error);
  EXPECT_THROW(parsed(R"({"device": {"like": "h100-sxm-80gb", "gflops": {"bf16": 5e5}}})"), Error);
}

TEST(ClusterFile, EveryPresetNamesItsSourcesAndSurvivesSaving) {
  for (const std::string& name : cluster_preset_names()) {
    const Cluster preset = sized(name, 3, 4);
    for (const char* field : {"launch_us", "intra.bandwidth", "intra.efficiency", "intra.latency_us", "network.nics",
                              "network.nic_bandwidth", "network.efficiency", "network.latency_us"}) {
      EXPECT_TRUE(preset.sources.contains(field)) << name << " " << field;
    }
    const Cluster read = parsed(to_json(preset));
    EXPECT_EQ(to_json(read), to_json(preset));
    EXPECT_NEAR(cost(read, Kind::AllReduce, 1e8).seconds, cost(preset, Kind::AllReduce, 1e8).seconds, 1e-9) << name;
  }
  for (const Device& device : device_catalogue()) EXPECT_EQ(usual_cluster(device.id).gpu, device.id);
  EXPECT_EQ(intra_bytes_per_second(usual_cluster("b200")), 900e9);
  EXPECT_EQ(intra_bytes_per_second(usual_cluster("rtx-4090")), 31.5e9);
}

TEST(ClusterFile, ShortFilesAndMeasuredDevices) {
  EXPECT_EQ(inter_bytes_per_second(parsed(R"({"preset": "dgx-a100", "per_node": 4})")), 100e9);
  const Cluster edited = parsed(R"({"gpu": "h100 sxm", "network": {"nics": 2, "latency_us": "1ms"}})");
  EXPECT_EQ(edited.network.shared_by, 4);
  EXPECT_EQ(edited.network.latency_seconds, 1e-3);
  EXPECT_EQ(edited.sources.at("network.nics"), "given: c.json");
  EXPECT_TRUE(edited.sources.at("network.nic_bandwidth").starts_with("datasheet"));

  const Cluster cpus = parsed(R"({"nodes": 2, "per_node": 2, "backend": "gloo",
      "device": {"name": "a core", "memory_bytes": "4GiB", "memory_bandwidth": "9GB/s", "gflops": {"fp32": 80, "fp64": 40}},
      "intra": {"bandwidth": "2GB/s", "collective_efficiency": {"all_gather": 0.5}}, "network": {"nic_bandwidth": "1Gb/s"}})");
  const Cluster again = parsed(to_json(cpus));
  EXPECT_EQ(to_json(again), to_json(cpus));
  EXPECT_EQ(find_peak(again.device, DType::Float64, ComputeUnit::Matrix).value_or(Peak{}).flops_per_second, 40e9);
  EXPECT_EQ(again.device.memory_bytes, Bytes{4} << 30);
  EXPECT_EQ(again.network.shared_by, 2);
  EXPECT_DOUBLE_EQ(cost(again, Kind::AllGather, 2e9, {{2, 1}}).seconds, 1);
}

TEST(ClusterFile, NamesAWrongFieldAndWhatItShouldBe) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("node": 4)", "c.json: node is not a field; did you mean nodes?"},
      {R"("intra": {"bandwith": "1GB/s"})", "intra.bandwith is not a field; did you mean bandwidth?"},
      {R"("network": {"latency": 5})", "did you mean latency_us?"},
      {R"("colour": 1)", "the fields here are format, version"},
      {R"("nodes": 2.5)", "nodes must be a whole number from 1"},
      {R"("intra": {"bandwidth": 450})", R"(intra.bandwidth must be a rate with its unit, as in "50GB/s")"},
      {R"("intra": {"efficiency": 80})", "at most 1, as in 0.8, not '80'"},
      {R"("intra": {"island": 2})", "intra.island_bandwidth is missing"},
      {R"("network": "50GB/s")", "network must be an object"},
      {R"("backend": "mpi")", "backend must be nccl, gloo or ideal, not 'mpi'"},
      {R"("gpu": "z100")", "c.json: gpu 'z100' is not in the catalogue"},
      {R"("device": {"gflops": {"fp32": 1}})", "device.memory_bandwidth is missing"},
      {R"("version": 2)", "version 2 is newer"},
      {R"("format": "eaves.machine")", R"(format must be "eaves.cluster")"},
  };
  for (const auto& entry : cases) {
    const std::string message = refusal([&] { parsed(R"({"preset": "dgx-h100", )" + entry.first + "}"); });
    EXPECT_TRUE(contains(message, entry.second)) << message;
  }
}

/// What `nvidia-smi topo -m` prints, for devices whose connections `cell` gives.
std::string matrix(int gpus, int nics, const auto& cell) {
  const auto name = [&](int i) { return i < gpus ? fmt::format("GPU{}", i) : fmt::format("NIC{}", i - gpus); };
  std::string text = "$ nvidia-smi topo -m\n\t\x1b[4m";
  for (int i = 0; i < gpus + nics; ++i) text += name(i) + "\t";
  text += "CPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\r\n";
  for (int i = 0; i < gpus + nics; ++i) {
    text += name(i);
    for (int j = 0; j < gpus + nics; ++j)
      text += fmt::format("\t{}", i == j ? " X " : cell(std::min(i, j), std::max(i, j)));
    text += i < gpus ? "\t0-23\t0\tN/A\r\n" : "\r\n";
  }
  return text + "\nLegend:\n\n  X    = Self\n  SYS  = Connection traversing PCIe\n  NV#  = A bonded set of # NVLinks\n";
}

Cluster wired(const std::string& text, std::string_view gpu = {}) {
  const NodeTopology topology = read_node_topology(text, "topo.txt");
  Cluster cluster = usual_cluster(gpu.empty() ? likely_gpu(topology) : std::string(gpu));
  apply_topology(topology, cluster);
  return cluster;
}

TEST(NodeTopology, TellsSwitchesMeshesBridgesAndPcieApart) {
  const std::string hopper = matrix(8, 5, [](int i, int j) {
    return j < 8 ? "NV18" : i / 2 == j - 8 && i < 8 ? "PXB" : "SYS";
  });
  const Cluster switched = wired(hopper);
  EXPECT_EQ(describe(switched), "1 x 8 NVIDIA H100 SXM 80GB, 450 GB/s inside a node");
  EXPECT_EQ(switched.network.nics, 4);
  EXPECT_EQ(switched.network.shared_by, 2);
  EXPECT_EQ(wired(hopper, "b200").intra.bytes_per_second, 900e9);
  EXPECT_EQ(to_json(wired(hopper + hopper)), to_json(switched));

  const Cluster mesh = wired(matrix(4, 0, [](int, int) { return "NV6"; }));
  EXPECT_EQ(mesh.intra.bytes_per_second, 450e9);
  EXPECT_EQ(mesh.intra.peers, 3);
  EXPECT_FALSE(mesh.intra.switch_reduction);

  const Cluster pairs = wired(matrix(4, 0, [](int i, int j) { return i / 2 == j / 2 ? "NV12" : "SYS"; }));
  EXPECT_EQ(pairs.intra.island, 2);
  EXPECT_GT(cost(pairs, Kind::AllReduce, kBytesInGiB).seconds,
            10 * cost(pairs, Kind::AllReduce, kBytesInGiB, {{2, 1}}).seconds);

  const auto quads = [](int i, int j) { return i >= 8 || (j < 8 && i / 4 == j / 4) ? "PIX" : j < 8 ? "SYS" : "NODE"; };
  const Cluster box = wired(matrix(8, 2, quads), "a100-sxm-80gb");
  EXPECT_EQ(box.intra.bytes_per_second, 31.5e9);
  EXPECT_EQ(box.intra.island, 4);
  EXPECT_EQ(box.network.nics, 1);

  EXPECT_TRUE(contains(refusal([&] { wired(hopper.substr(0, hopper.rfind("GPU6"))); }), "the row of GPU6 is missing"));
  EXPECT_TRUE(contains(refusal([] { wired("No devices were found"); }), "nvidia-smi topo -m"));
}

TEST(NodeTopology, AnNvLinksRateFollowsItsGeneration) {
  const auto bridged = [](const char* links) {
    return matrix(4, 0, [&](int i, int j) { return i / 2 == j / 2 ? links : "SYS"; });
  };
  for (const char* gpu : {"rtx-a6000", "a40", "rtx-3090", ""}) {
    EXPECT_EQ(wired(bridged("NV4"), gpu).intra.bytes_per_second, 56.25e9) << gpu;
  }
  EXPECT_EQ(wired(bridged("NV2")).intra.bytes_per_second, 50e9);
  EXPECT_EQ(wired(bridged("NV12"), "a100-pcie-80gb").intra.bytes_per_second, 300e9);
  for (const char* gpu : {"b200", "b300", "gb200"})
    EXPECT_EQ(wired(bridged("NV18"), gpu).intra.bytes_per_second, 900e9);

  const Cluster three_of_eight = wired(matrix(3, 0, [](int, int) { return "NV8"; }));
  EXPECT_EQ(describe(three_of_eight), "1 x 3 NVIDIA H800 SXM 80GB, 200 GB/s inside a node");
  EXPECT_EQ(three_of_eight.intra.peers, 0);
}

TEST(NodeTopology, BridgesHelpOnlyGpusThatAreNumberedTogether) {
  const auto pair_seconds = [](const auto& cell) {
    return cost(wired(matrix(4, 0, cell), "rtx-a6000"), Kind::AllGather, kBytesInGiB, {{2, 1}}).seconds;
  };
  EXPECT_GT(pair_seconds([](int i, int j) { return i % 2 == j % 2 ? "NV4" : "SYS"; }),
            2 * pair_seconds([](int i, int j) { return i / 2 == j / 2 ? "NV4" : "SYS"; }));
}

/// Eight GPUs on a switch, and a NIC beside each of the `owners`.
std::string with_nics(const std::vector<int>& owners) {
  return matrix(8, static_cast<int>(owners.size()), [&](int i, int j) {
    return j < 8 ? "NV18" : (i < 8 ? i : owners.at(i - 8)) == owners.at(j - 8) ? "PIX" : "NODE";
  });
}

TEST(NodeTopology, CountsNoMoreNicsThanAGpuCanFeed) {
  const std::string two_ports = with_nics({0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7});
  EXPECT_EQ(wired(two_ports).network.nics, 8);
  EXPECT_EQ(wired(with_nics({0, 0, 0, 1, 2, 3, 4, 4, 4, 5, 6, 7})).network.nics, 8);
  EXPECT_EQ(wired(with_nics({0, 0, 2, 2, 4, 4, 6, 6})).network.nics, 4);

  Cluster slow_nics = cluster_preset("aws-p5");
  apply_topology(read_node_topology(two_ports, "topo.txt"), slow_nics);
  EXPECT_EQ(slow_nics.network.nics, 16);
}

/// `text` with each line passed through `edit`.
std::string edited_lines(std::string_view text, const auto& edit) {
  std::string result;
  for (const std::string_view line : split_list(text, '\n')) result += edit(std::string(line)) + "\n";
  return result;
}

TEST(NodeTopology, ATerminalsEdgeNeverChangesTheResult) {
  const std::string whole = with_nics({0, 1, 2, 3, 4, 5, 6, 7});
  const std::string expected = to_json(wired(whole));
  for (std::size_t edge = 12; edge < 90; ++edge) {
    const std::string joined_cells = edited_lines(whole, [&](std::string line) {
      const std::size_t tab = line.find('\t', edge);
      return tab == std::string::npos ? line : line.erase(tab, 1);
    });
    EXPECT_EQ(to_json(wired(joined_cells)), expected) << joined_cells;
    const std::string wrapped =
        edited_lines(whole, [&](std::string line) { return line.size() > edge ? line.insert(edge, "\n") : line; });
    EXPECT_EQ(to_json(wired(wrapped)), expected) << wrapped;
  }
  const std::string cut = edited_lines(
      whole, [](const std::string& line) { return contains(line, "Affinity") ? line : line.substr(0, 58); });
  EXPECT_TRUE(contains(refusal([&] { wired(cut); }), "does not have 16 connections"));
  EXPECT_TRUE(contains(refusal([] { wired("GPU0 X NV4 ? PIX\nGPU1 NV4 X ? PIX"); }), "the row of GPU0"));
  EXPECT_EQ(to_json(wired("GPU0 GPU1\nGPU0 X OK\nGPU1 OK X\n" + whole)), expected);
}

/// A log of `cluster` as nccl-tests prints it, with no line that names the collective.
std::string log_of(const Cluster& cluster, Kind kind, std::string_view prefix = "", std::string_view within_rows = "") {
  const int ranks = cluster.devices();
  const bool direct = kind == Kind::AllToAll || kind == Kind::SendReceive;
  const bool in_parts = kind != Kind::AllReduce && kind != Kind::SendReceive;
  std::string text = fmt::format("job 17 starts on 2 nodes\n{}# nThread 1 nGpus 1 minBytes 1024\n", prefix);
  for (int rank = 0; rank < ranks; ++rank) {
    text += fmt::format("{}#  Rank {:2} Group  0 Pid 77 on gpu-{} device  {} [0000:1b:00] NVIDIA H100 80GB HBM3\n",
                        prefix, rank, rank / cluster.per_node, rank % cluster.per_node);
  }
  text += fmt::format("{}# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n", prefix);
  for (Bytes bytes = 1024; bytes <= Bytes{8} << 30; bytes *= 2) {
    const double time = cost(cluster, kind, static_cast<double>(bytes)).seconds * 1e6;
    const double rate = static_cast<double>(bytes) / time / 1e3;
    text += fmt::format("{}{:12} {:12} float {:>6} -1{} {:7.1f} {:6.2f} {:6.2f} 0 1.0 1.00 1.00 {}\n", prefix, bytes,
                        bytes / 4 / (in_parts ? ranks : 1),
                        kind == Kind::AllGather || kind == Kind::AllToAll ? "none" : "sum", within_rows, time, rate,
                        rate * bus_factor(kind, ranks), direct ? "N/A" : "0");
  }
  return text;
}

TEST(NcclLog, FindsTheCollectiveAndTheRanksUnderAnyLauncher) {
  const Cluster cluster = sized("dgx-h100", 4, 4);
  const std::string debug =
      "gpu-0:77:90 [0] NCCL INFO 4 2 float channels\n 3: gpu-0:7:9 [3] NCCL INFO 1 0.00 0.00\n 0: ";
  for (const Kind kind : kCollectiveKinds) {
    for (const std::string& text :
         {log_of(cluster, kind), log_of(cluster, kind, "[1,0]<stdout>:"), log_of(cluster, kind, " 0: ", debug),
          "./reduce_scatter_perf\n./all_gather_perf\n" + log_of(cluster, kind)}) {
      const NcclLog log = read_nccl_log(text, "job.out", 8);
      ASSERT_EQ(log.timings.size(), 24U) << text;
      const CollectiveTiming& last = log.timings.back();
      EXPECT_EQ(last.kind, kind);
      EXPECT_EQ(std::pair(last.nodes, last.per_node), std::pair(4, 4));
      EXPECT_EQ(log.gpu, "NVIDIA H100 80GB HBM3");
      for (const CollectiveTiming& timing : log.timings) {
        EXPECT_NEAR(timing.seconds, cost(cluster, kind, timing.bytes).seconds, 1e-7);
      }
    }
  }
}

/// The nodes and the ranks on each, or 0 x 0 if the table was skipped.
std::pair<int, int> shape_of(const std::string& text) {
  const NcclLog log = read_nccl_log(text, "job.out", 8);
  return log.timings.empty() ? std::pair(0, 0) : std::pair(log.timings.back().nodes, log.timings.back().per_node);
}

/// The `# Rank` lines that `keep` accepts, and all the other lines.
std::string with_ranks(const std::string& log, const auto& keep) {
  int rank = 0;
  return edited_lines(log,
                      [&](const std::string& line) { return !contains(line, "Rank") || keep(rank++) ? line : ""; });
}

TEST(NcclLog, FindsTheShapeHoweverTheRanksWerePasted) {
  for (const auto& shape : {std::pair{1, 4}, {2, 2}, {2, 8}, {3, 4}, {4, 8}, {5, 1}, {12, 8}, {16, 8}}) {
    for (const Kind kind : {Kind::AllReduce, Kind::AllGather}) {
      for (const double nic_rate : {50e9, 0.4e9}) {
        Cluster cluster = sized("dgx-h100", shape.first, shape.second);
        cluster.network.bytes_per_second = nic_rate;
        SCOPED_TRACE(describe(cluster));
        const std::string log = log_of(cluster, kind);
        const int last = cluster.devices() - 1;
        EXPECT_EQ(shape_of(log), shape);
        EXPECT_EQ(shape_of(with_ranks(log, [&](int rank) { return rank == last; })), shape);
        EXPECT_EQ(shape_of(with_ranks(log, [&](int rank) { return rank < 2 || rank == last; })), shape);
        EXPECT_EQ(shape_of(with_ranks(log, [&](int rank) { return rank <= shape.second; })), shape);
        EXPECT_EQ(shape_of(edited_lines(log, [](const std::string& line) { return line + "\n" + line; })), shape);
        const std::string one_name = edited_lines(log, [](std::string line) {
          const std::size_t host = line.find("gpu-");
          return host == std::string::npos ? line : line.replace(host, line.find(' ', host) - host, "worker");
        });
        EXPECT_EQ(shape_of(one_name), shape);
      }
    }
  }
}

TEST(NcclLog, ASendBetweenNodesIsNotTakenForOneInsideTheFirst) {
  const Cluster cluster = sized("dgx-h100", 2, 8);
  const std::string whole = log_of(cluster, Kind::SendReceive) + log_of(cluster, Kind::AllGather);
  const NcclLog log = read_nccl_log(with_ranks(whole, [](int line) { return line % 16 < 8; }), "job.out", 8);
  EXPECT_EQ(log.timings.size(), 24U);
  for (const CollectiveTiming& timing : log.timings) EXPECT_EQ(timing.nodes, 2);
  EXPECT_EQ(read_nccl_log(whole, "job.out", 8).timings.size(), 48U);
}

TEST(NcclLog, HostsThatRanAloneAreNotACluster) {
  for (const int per_node : {2, 8}) {
    const std::string mixed =
        edited_lines(log_of(sized("dgx-h100", 1, per_node), Kind::AllReduce), [](const std::string& line) {
          std::string other = line;
          if (const std::size_t host = line.find("gpu-0"); host != std::string::npos) other.replace(host, 5, "gpu-1");
          return line + "\n" + other;
        });
    EXPECT_EQ(shape_of(mixed), std::pair(1, per_node));
    const NcclLog log = read_nccl_log(mixed, "job.out", 8);
    EXPECT_EQ(log.timings.at(0).kind, Kind::AllReduce);
    EXPECT_TRUE(contains(log.notes.at(0), "MPI=1"));
  }
}

TEST(NcclLog, RoundedRatesAloneDoNotCountALargeJob) {
  EXPECT_EQ(shape_of("1073741824 268435456 float sum -1 733353 1.46 2.91 0 733353 1.46 2.91 0"), std::pair(0, 0));
}

TEST(NcclLog, ReadsOldVersions) {
  const NcclLog log = read_nccl_log(R"(
#   Rank  0 on first device  0 [0x00] Tesla T4
#   Rank  1 on second device  0 [0x00] Tesla T4
#  size    count   type    time  algbw  busbw  error    time  algbw  busbw  error
80000000 10000000  float  4000.0  10.00  10.00  0e+00  4000.0  10.00  10.00  0e+00)",
                                    "old.log", 8);
  const CollectiveTiming& timing = log.timings.at(0);
  EXPECT_EQ(timing.kind, Kind::AllGather);
  EXPECT_EQ(timing.nodes, 2);
  EXPECT_DOUBLE_EQ(timing.seconds, 4e-3);
  EXPECT_EQ(log.gpu, "Tesla T4");
}

TEST(NcclLog, SaysWhatItGuessedOrSkipped) {
  const std::string whole = log_of(sized("dgx-h100", 4, 8), Kind::AllReduce);
  const NcclLog bare = read_nccl_log(whole.substr(whole.find("# size")), "a.log", 8);
  ASSERT_FALSE(bare.timings.empty());
  EXPECT_EQ(bare.timings.back().nodes, 4);
  EXPECT_TRUE(contains(bare.notes.at(0), "taken to be 4 x 8"));

  const NcclLog broadcast =
      read_nccl_log("1048576 262144 float none 0 52.4 20.01 20.01 0 52.4 20.01 20.01 0", "b.log", 8);
  EXPECT_TRUE(broadcast.timings.empty());
  EXPECT_TRUE(contains(broadcast.notes.at(0), "not modelled"));

  std::string split;
  for (int rank = 0; rank < 8; ++rank)
    split += fmt::format("# Rank {} Group {} Pid 1 on n{}\n", rank / 4, rank % 4, rank / 4);
  split += "1048576 262144 float sum -1 52.4 20.01 20.01 0 52.4 20.01 20.01 0";
  const GroupAxis axis = read_nccl_log(split, "c.log", 8).timings.at(0).axes.at(0);
  EXPECT_EQ(std::pair(axis.size, axis.stride), std::pair(2, 4));
}

/// Timings of `truth`, with 5% of noise and a spike at every seventh size.
std::vector<CollectiveTiming> noisy_timings(Cluster truth, const std::vector<int>& node_counts,
                                            const std::vector<Kind>& kinds, int largest_power) {
  std::mt19937 random(3);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<CollectiveTiming> timings;
  for (const int nodes : node_counts) {
    truth.nodes = nodes;
    for (const Kind kind : kinds) {
      for (int power = 10; power <= largest_power; ++power) {
        const double bytes = std::ldexp(1, power);
        const double noise = (0.95 + static_cast<double>(random() % 100) / 1000) * (power % 7 == 3 ? 6 : 1);
        timings.push_back(
            {kind, bytes, {{truth.devices(), 1}}, nodes, truth.per_node, cost(truth, kind, bytes).seconds * noise});
      }
    }
  }
  return timings;
}

TEST(Calibration, CarriesFromOneAndFourNodesToSixtyFour) {
  // Each truth differs from the preset that the fit starts with in its NICs, its latency or its links.
  for (const char* name : {"aws-p4d", "gcp-a3-high", "pcie-gen4", "dgx-b200"}) {
    const std::vector kinds{Kind::AllReduce, Kind::AllGather};
    const Calibration fit =
        calibrate(cluster_preset("dgx-h100"), noisy_timings(cluster_preset(name), {1, 4}, kinds, 33));
    EXPECT_LT(fit.error, 0.08) << name;
    EXPECT_GT(fit.sweeps.at(0).spikes, 0U);
    Cluster large = parsed(to_json(fit.cluster));
    large.nodes = 64;
    for (const Kind kind : kinds) {
      for (const double bytes : {kBytesInGiB, 8 * kBytesInGiB}) {
        EXPECT_NEAR(cost(large, kind, bytes).seconds / cost(sized(name, 64, 8), kind, bytes).seconds, 1, 0.15) << name;
      }
    }
  }
}

TEST(Calibration, TellsOneThreadDrivingEveryGpuFromLatency) {
  const std::vector kinds{Kind::AllReduce, Kind::AllGather};
  for (const double enqueue : {0.0, 6e-6}) {
    Cluster truth = cluster_preset("dgx-h100");
    truth.enqueue_seconds = enqueue;
    for (const char* start : {"dgx-h100", "dgx-a100"}) {
      const Cluster fitted = calibrate(cluster_preset(start), noisy_timings(truth, {1}, kinds, 30)).cluster;
      EXPECT_NEAR(fitted.enqueue_seconds, enqueue, 4e-7) << start;
    }
  }
}

TEST(Calibration, FitsGlooFromNothingAndLeavesWhatWasNotMeasured) {
  Cluster start = ideal_cluster({}, 2, 2, 1e9, 1e9);
  start.backend = Backend::Gloo;
  Cluster truth = start;
  truth.intra.bytes_per_second = 3e9;
  truth.network.bytes_per_second = 2e7;
  truth.launch_seconds = 1e-4;
  truth.intra.latency_seconds = truth.network.latency_seconds = 8e-5;
  truth.network.collective_efficiency.at(static_cast<std::size_t>(Kind::AllToAll)) = 0.5;
  const std::vector kinds{Kind::AllReduce, Kind::AllGather, Kind::ReduceScatter, Kind::AllToAll};
  const Calibration fit = calibrate(start, noisy_timings(truth, {1, 2}, kinds, 26));
  EXPECT_NEAR(inter_bytes_per_second(fit.cluster) / 2e7, 1, 0.05);
  for (const Kind kind : kinds) {
    for (const double bytes : {1e3, 1e7}) {
      EXPECT_NEAR(cost(fit.cluster, kind, bytes).seconds / cost(truth, kind, bytes).seconds, 1, 0.12)
          << to_string(kind);
    }
  }

  const Calibration inside = calibrate(start, noisy_timings(truth, {1}, kinds, 26));
  EXPECT_EQ(inter_bytes_per_second(inside.cluster), 1e9);
  EXPECT_TRUE(std::ranges::none_of(inside.fitted, [](const std::string& field) { return contains(field, "network"); }));
  EXPECT_THROW(calibrate(start, {}), Error);
}

}  // namespace
}  // namespace eaves
