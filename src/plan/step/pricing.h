// What stays the same for every layout on a cluster, and the times of kernels and collectives there.
#pragma once

#include <map>
#include <tuple>

#include "constants.h"
#include "lowering/block_work.h"
#include "pipeline.h"

namespace eaves::plan {

constexpr double kReplicaBucketBytes = 25 << 20;  // DistributedDataParallel's default.

struct Pricing {
  const TrainingJob& job;
  const Outline& outline;
  const Cluster& cluster;
  const Pipelines& pipelines;
  JobConstants constants = JobConstants::fitted();
  CollectiveMethod method = CollectiveMethod::Best;
  std::optional<double> memory_limit = memory_limit_of(job, cluster);
  DeviceSpeed speed{cluster.device, constants.kernels};

  /// What the job gives, or else the device's. Absent if that is unknown too.
  static std::optional<double> memory_limit_of(const TrainingJob& job, const Cluster& cluster);

  [[nodiscard]] bool is_tuned() const { return job.trainer != Trainer::PyTorch; }
  /// A CPU runs its kernels itself, and has no caching allocator.
  [[nodiscard]] double on_gpu(double amount) const { return is_of_cpus(cluster) ? 0 : amount; }
  [[nodiscard]] double streaming(double bytes) const;
  /// The host's time.
  [[nodiscard]] double launching(std::size_t kernels, std::size_t collectives) const;
  /// The runtime's Python around operators on split activations. On a CPU nothing runs beside it.
  [[nodiscard]] double dispatching(std::size_t operators) const;
  /// How many times its share of the tokens the busiest of `ep` ranks gets.
  [[nodiscard]] double imbalance(int ep) const;
  /// A step's allowance for the slowest replica, and for the time until the next step.
  [[nodiscard]] double allowance(double seconds, const JobLayout& layout) const;
};

/// Some collectives.
struct Sending {
  double seconds = 0;
  Traffic traffic;

  void add(const Sending& more, double times = 1);
};

/// Prices collectives, and remembers those between replicas. Each thread needs its own.
class Links {
 public:
  explicit Links(const Pricing& pricing) : pricing_(pricing) {}

  [[nodiscard]] Sending collective(CollectiveKind kind, double bytes, std::span<const GroupAxis> group) const;
  /// Small blocks share a bucket.
  Sending between_replicas(CollectiveKind kind, double bytes, std::span<const GroupAxis> group);

 private:
  const Pricing& pricing_;
  std::map<std::tuple<double, CollectiveKind, int, int>, Sending> known_;
};

/// One pass of one micro-batch through a block, with nothing hidden yet. Times are seconds.
struct PassTime {
  double compute = 0;
  double products = 0;  ///< This and the next three are parts of `compute`.
  double attention = 0;
  double weight_gradients = 0;
  double cover = 0;                   ///< The kernels beside which frameworks run a collective anyway.
  std::array<double, 4> exchanges{};  ///< By Exchange::Purpose.
  double host = 0;
  double traffic_bytes = 0;
  Traffic sent;

  [[nodiscard]] double of(Exchange::Purpose purpose) const { return exchanges[static_cast<int>(purpose)]; }
};

struct BlockTime {
  PassTime forward;
  PassTime backward;
  std::array<PassTime, 3> again;  ///< By Recompute.
};

/// A model's blocks under one sharding and micro-batch.
struct PricedWork {
  std::span<const BlockWork> work;  ///< For each kind of block.
  std::vector<BlockTime> times;
  std::vector<int> kinds;   ///< Of each block.
  std::vector<int> counts;  ///< Of each kind.
};

/// `work` is for each of the outline's kinds of block, or else for each block.
PricedWork price_work(const Pricing& pricing, std::span<const BlockWork> work, int ep);

}  // namespace eaves::plan
