// A training job, and the layouts that spread it over a cluster.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"
#include "eaves/plan/optimizer.h"

namespace eaves::plan {

/// The software that runs the job. It decides which layouts are on offer, and how some of them run.
enum class Trainer : std::uint8_t { PyTorch, Megatron, TorchTitan };
/// How the layers' products are scaled into 8 bits: by tensor, by row, by block of 128, or by block of 32 (MXFP8).
enum class Fp8 : std::uint8_t { Off, Tensor, Rowwise, Block, Mx };
enum class Routing : std::uint8_t {
  Balanced,  ///< Forced, as benchmarks do.
  Drop,      ///< Each expert has a fixed capacity.
  Dropless,
};
enum class Recompute : std::uint8_t {
  None,
  Selective,  ///< What is cheap for its size. docs/methods/estimate.md says what that is for each trainer.
  Full,       ///< Only each layer's input is kept.
};
enum class Schedule : std::uint8_t {
  OneForwardOneBackward,
  ZeroBubble1P,  ///< Weight gradients are put off to fill the bubble, in the memory of 1F1B,
  ZeroBubble2P,  ///< or in twice that.
  ZeroBubbleV,   ///< The same with two stages on each device, down the devices and back.
  DualPipe,      ///< Two pipelines in opposite directions. With an interleave of 2, one half of that: DualPipeV.
};

// As the flags spell them.
std::string_view to_string(Trainer trainer);
std::string_view to_string(Fp8 fp8);
std::string_view to_string(Routing routing);
std::string_view to_string(Recompute recompute);
std::string_view to_string(Schedule schedule);

/// A step as one device really ran it, in seconds. It stands for one sample of a graph whose layers are `kOperator`.
struct RecordedStep {
  static constexpr std::string_view kOperator = "eaves::recorded";

  double forward = 0;
  double backward = 0;
  double optimizer = 0;
  double host = 0;  ///< In which the device waited for it.
  std::vector<KernelWork> matrix_work;
};

/// What a recording shows, in place of the fitted constants.
struct Measurements {
  /// Recorded time over modelled time, for each class of kernel that was seen.
  std::array<std::optional<double>, 3> kernel_scales;
  std::optional<double> launch_seconds;  ///< The host's time for one kernel.
  double input_seconds = 0;              ///< The wait for a micro-batch.
  std::optional<RecordedStep> step;

  /// Products, attention, and the rest.
  static std::size_t class_of(const KernelWork& kernel) {
    return kernel.family == ops::Family::Attention ? 1 : kernel.matrix_flops > 0 ? 0 : 2;
  }
};

struct TrainingJob {
  Graph graph;                              ///< Of the batch over all the devices.
  std::optional<TransformerConfig> config;  ///< If the graph was built from one.
  std::optional<DType> gradient_dtype;      ///< By default fp32 in Megatron-LM and torchtitan, else each weight's own.
  Optimizer optimizer = Optimizer::Adam;
  std::optional<Bytes> memory;   ///< For each device; by default its tensor_memory_limit.
  std::optional<double> tokens;  ///< To train on.
  TransformerOptions options;    ///< With which the graph was built from `config`.
  Trainer trainer = Trainer::PyTorch;
  Fp8 fp8 = Fp8::Off;
  Routing routing = Routing::Dropless;
  bool compiled = false;
  Measurements measured;
  /// It runs under `eaves.parallelize`: only what that can run is offered, at what it really does.
  bool attached = false;

  /// Whether neighbouring elementwise operators run as one kernel.
  [[nodiscard]] bool fuses() const { return compiled || trainer == Trainer::Megatron; }
  [[nodiscard]] std::optional<DType> reduced_dtype() const;
};

/// From neighbouring devices outwards: tp, cp, dp and pp. Experts see a stage's devices as etp, ep and their replicas.
struct JobLayout {
  int dp = 1;
  int tp = 1;
  int pp = 1;
  int micro_batch = 1;
  int interleave = 1;  ///< Stages on each device.
  int zero = 0;        ///< Sharded over the replicas: from 1 the optimizer's state, from 2 gradients, at 3 weights.
  Recompute recompute = Recompute::None;
  bool sequence_parallel = false;
  int cp = 1;
  int ep = 1;
  int etp = 1;
  int shard = 0;  ///< The ranks that share ZeRO's state; 0 is all dp x cp of them.
  Schedule schedule = Schedule::OneForwardOneBackward;
  bool tp_overlap = false;
  bool ep_overlap = false;

  [[nodiscard]] int stage_devices() const { return dp * cp * tp; }
  [[nodiscard]] int shards() const { return zero == 0 ? 1 : shard > 0 ? shard : dp * cp; }
  bool operator==(const JobLayout&) const = default;
};

/// What is left out is searched. A given `zero` shards over all the replicas, and a given `interleave` means 1F1B.
struct LayoutChoices {
  std::optional<int> dp;
  std::optional<int> tp;
  std::optional<int> pp;
  std::optional<int> micro_batch;
  std::optional<int> interleave;
  std::optional<int> zero;
  std::optional<Recompute> recompute;
  std::optional<bool> sequence_parallel;
  std::optional<int> cp;
  std::optional<int> ep;
  std::optional<int> etp;
  std::optional<int> shard;
  std::optional<Schedule> schedule;
  std::optional<bool> tp_overlap;
  std::optional<bool> ep_overlap;

  bool operator==(const LayoutChoices&) const = default;
};

/// Why `trainer` cannot run the layout; empty if it can.
std::string_view why_not_offered(Trainer trainer, const JobLayout& layout, bool has_experts, int micro_batches);

/// For dealing layers to stages, what comes before the first layer and after the last count as this many.
struct EndWeights {
  int embedding = 0;
  int head = 0;
};

/// Each stage's layers. Counting the ends, the stages are equal but for a remainder, which goes to the first ones.
std::vector<int> layers_by_stage(int layers, int stages, EndWeights ends);

}  // namespace eaves::plan
