// A cluster of identical nodes: its devices, the links inside a node, and the network between nodes.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/hardware/ceilings.h"

namespace eaves {

class Json;
class KeyVisitor;

enum class CollectiveKind : std::uint8_t { AllReduce, AllGather, ReduceScatter, AllToAll, SendReceive };
inline constexpr std::array kCollectiveKinds{CollectiveKind::AllReduce, CollectiveKind::AllGather,
                                             CollectiveKind::ReduceScatter, CollectiveKind::AllToAll,
                                             CollectiveKind::SendReceive};
/// "all_reduce", "all_gather", "reduce_scatter", "all_to_all" or "send_recv".
std::string_view to_string(CollectiveKind kind);
/// Also reads other spellings: "AllReduce", "all-reduce", "alltoall", "sendrecv".
std::optional<CollectiveKind> parse_collective_kind(std::string_view name);

enum class Backend : std::uint8_t {
  Nccl,
  Gloo,
  Ideal,  ///< Time is volume over bandwidth and nothing else.
};
/// "nccl", "gloo" or "ideal".
std::string_view to_string(Backend backend);

struct ClusterLink {
  double bytes_per_second = 0;  ///< Nominal, one way.
  double efficiency = 1;        ///< The share of that rate which a ring reaches on the largest messages.
  double latency_seconds = 0;   ///< One hop of the smallest message.
  /// A further factor on the rate for each CollectiveKind, where a calibration found the model off.
  std::array<double, kCollectiveKinds.size()> collective_efficiency{1, 1, 1, 1, 1};
};

/// The rate is that of all of one device's links.
struct NodeLinks : ClusterLink {
  bool switch_reduction = false;  ///< The switch can add up (NVLink SHARP).
  int peers = 0;                  ///< With no switch: how many other devices the links are divided among.
  int island = 0;  ///< If the links join only some consecutive devices (a PCIe switch, an NVLink bridge): how many.
  double island_bytes_per_second = 0;  ///< Out of one island, shared by its devices.
  int domain = 0;  ///< If the links join the devices of several nodes, as in an NVL72 rack: how many devices.
};

/// The rate is that of one NIC.
struct NodeNetwork : ClusterLink {
  int nics = 1;       ///< In a node.
  int shared_by = 1;  ///< This many consecutive devices reach the same NICs, and no others.
};

/// Devices are numbered node by node.
struct Cluster {
  std::string name;
  int nodes = 1;
  int per_node = 1;
  Ceilings device;  ///< Peaks, memory bandwidth and memory size of one device: a catalogue GPU, or measured.
  std::string gpu;  ///< The device's id in the catalogue; empty for a measured one.
  Backend backend = Backend::Nccl;
  double launch_seconds = 0;  ///< What any collective costs before its first hop.
  /// Where one thread drives all of a node's devices, its time to enqueue a call on each. No call is quicker.
  double enqueue_seconds = 0;
  NodeLinks intra;
  NodeNetwork network;
  /// Where figures come from, by the file's name for them: "intra.bandwidth" to "datasheet: ...".
  std::map<std::string, std::string> sources;
  std::string like;  ///< The catalogue GPU that `device` is a variant of.

  [[nodiscard]] int devices() const { return nodes * per_node; }
};

inline constexpr int kMostDevices = 1 << 20;

/// Throws UsageError for an unknown name.
Cluster cluster_preset(std::string_view name);
std::vector<std::string> cluster_preset_names();
/// One node of the kind that this catalogue GPU is usually sold in. Throws UsageError for an unknown GPU.
Cluster usual_cluster(std::string_view gpu);

/// The paper's idealised machine: every link reaches exactly its rate (bytes a second, one way), with no latency,
/// no efficiency losses and no reduction in switches; `inter` is shared by all the devices of a node.
Cluster ideal_cluster(const Ceilings& device, int nodes, int per_node, double intra, double inter);

/// Swaps the devices for a catalogue GPU and keeps the links. Throws UsageError for an unknown GPU.
void set_gpu(Cluster& cluster, std::string_view gpu);
/// Uses the first `per_node` devices of each node, with the NICs that they reach.
void set_per_node(Cluster& cluster, int per_node);
inline bool is_of_cpus(const Cluster& cluster) {
  return cluster.device.threads || (cluster.backend == Backend::Gloo && cluster.device.architecture.empty());
}

/// How many consecutive devices the fast links join: a node's, or more in an NVLink domain. A job takes equally many
/// nodes from each domain, so 256 devices use 64 of each rack's 72.
int linked_devices(const Cluster& cluster);
/// How many sets of NICs a node has, each reached by its own `shared_by` devices.
int nic_sets(const Cluster& cluster);

/// What a device's links inside the node, and all of a node's network, carry one way: the nominal rates.
double intra_bytes_per_second(const Cluster& cluster);
double inter_bytes_per_second(const Cluster& cluster);

/// One line for a heading: "4 x 8 NVIDIA H100 SXM 80GB, 450 GB/s inside a node, 400 GB/s between nodes".
std::string describe(const Cluster& cluster);

/// The keys of the cluster file, which plans and estimates embed.
void cluster_keys(KeyVisitor& out, const Cluster& cluster);
/// The cluster file.
std::string to_json(const Cluster& cluster);
/// Reads such an object, or a document that embeds one as `cluster`.
/// Throws Error, starting with `source`, that names a wrong field and what it should be.
Cluster read_cluster(const Json& document, std::string_view source);

}  // namespace eaves
