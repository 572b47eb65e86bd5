// The result of analysing a job. docs/methods/analysis.md defines every figure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/analysis/budget.h"
#include "eaves/analysis/collectives.h"
#include "eaves/analysis/memory.h"
#include "eaves/analysis/projection.h"
#include "eaves/analysis/replay.h"
#include "eaves/analysis/resources.h"
#include "eaves/analysis/roofline.h"
#include "eaves/analysis/sources.h"
#include "eaves/analysis/step_work.h"
#include "eaves/analysis/tables.h"
#include "eaves/base/framework.h"
#include "eaves/base/index_map.h"
#include "eaves/trace/capabilities.h"
#include "eaves/trace/planned_step.h"

namespace eaves::analysis {

struct Warning {
  std::string code;
  std::string message;
  std::int64_t count = 1;
};

enum class FindingKind : std::uint8_t {
  InputPipeline,
  LaunchBound,
  HostSync,
  HostTransfer,
  Straggler,
  ExposedCommunication,
  BelowRoof,
  UnfusedAttention,
  Precision,
  MemoryPressure,
  Recompilation,
  GraphBreak,
  Recomputation,
  BufferBroadcast,
  SlowLink,
  PipelineBubble,
  DeviceGaps,
  SideWork,
  UnfusedOptimizer,
};
/// The name that scripts see: "input_pipeline".
std::string_view to_string(FindingKind kind);

/// What a change saves in the mean step of the mean rank, by replay. It is negative for a loss.
struct Gain {
  Nanoseconds low = 0;
  Nanoseconds likely = 0;
  Nanoseconds high = 0;
  std::vector<std::string> whatif;  ///< The arguments of `eaves whatif` that give it.
};

/// A stretch of the timeline, on the clock of RankProfile::aligned_start.
struct Focus {
  Nanoseconds start = 0;
  Nanoseconds duration = 0;
};

struct Finding {
  FindingKind kind = FindingKind::InputPipeline;
  std::string message;                     ///< What is wrong, with the evidence.
  std::string advice;                      ///< The change to make.
  std::optional<Nanoseconds> recoverable;  ///< The likely gain of that change alone. Gains do not add up.
  std::optional<int> rank;                 ///< Nothing when it concerns several ranks alike.
  std::optional<Gain> gain;
  std::optional<Nanoseconds> later_gain;  ///< For a change that gains only once the other findings' changes are made.
  std::optional<Nanoseconds> headroom;  ///< An operator's distance to its roof, which no one change is known to close.
  std::string source;                   ///< "train.py:12", if a line is known.
  std::optional<Focus> focus;           ///< Its largest case in the timeline's step.
};

struct MemoryTrade {
  TradedPeak peak;
  std::optional<Bytes> new_peak;
  Gain gain;
};

/// What recording cost, if `eaves profile` also timed steps without the profiler. Both are medians.
struct Overhead {
  Nanoseconds profiled_step = 0;
  Nanoseconds unprofiled_step = 0;
};

struct TimelineSpan {
  Nanoseconds start = 0;  ///< From the start of the step.
  Nanoseconds duration = 0;
  std::uint32_t name = 0;  ///< In StepTimeline::names.
  int depth = 0;
  Line line = Line::Compute;
  Index note = kNone;        ///< In StepTimeline::names: a kernel's trace::Details::launch_config.
  Index collective = kNone;  ///< In RankProfile::collectives.

  struct Launch {
    std::uint32_t track = 0;  ///< Its name, in StepTimeline::names.
    int depth = 0;
    Nanoseconds time = 0;
  };
  std::optional<Launch> launch;
};

inline constexpr std::string_view kCriticalPathTrack = "critical path";

struct TimelineTrack {
  std::string name;
  std::vector<TimelineSpan> spans;
};

/// One step, event by event: the median one or, so that several ranks agree, the middle one.
struct StepTimeline {
  std::string step;
  Nanoseconds start = 0;  ///< From the start of the recording.
  Nanoseconds duration = 0;
  std::vector<std::string> names;
  std::vector<TimelineTrack> tracks;  ///< The critical path, the budget, the phases, then threads and streams.
  std::int64_t omitted = 0;           ///< The shortest spans give way when there are too many.
};

struct RankProfile {
  int rank = 0;
  std::string file;
  bool partial = false;
  Nanoseconds origin = 0;         ///< When its recording starts, on its own machine's clock.
  Nanoseconds aligned_start = 0;  ///< The same after the first rank's, once their clocks are matched.
  std::optional<int> world_size;
  std::vector<std::vector<int>> groups;  ///< The ranks of each process group that it is in.
  Framework framework = Framework::PyTorch;
  trace::Capabilities capabilities;

  StepSource step_source = StepSource::None;
  std::vector<Step> steps;
  MeanStep mean_step;
  std::optional<Overhead> overhead;
  std::vector<Nanoseconds> unprofiled_steps;  ///< As `eaves profile` timed them.
  std::optional<int> threads;                 ///< PyTorch's, if `eaves profile` noted them.
  /// Of the recorded steps, in which a thread was ready to run and had no CPU; for the thread that waited longest.
  std::optional<double> cpu_wait_share;
  std::optional<bool> cpu_has_bf16;
  std::optional<trace::PlannedStep> planned;
  std::optional<double> samples;  ///< A step, if `eaves profile` counted them.
  std::optional<double> tokens;

  std::vector<GpuSummary> gpus;
  std::vector<OperatorRow> operators;  ///< By name; most self time first.
  std::vector<OperatorRow> shapes;     ///< By name and shape.
  std::vector<KernelRow> kernels;
  std::vector<ModuleRow> modules;
  SourceTables sources;
  std::vector<DeviceMemory> memory;
  std::vector<CollectiveCall> collectives;
  std::vector<PipelineStage> stages;

  std::int64_t known_matrix_flops = 0;
  bool matrix_flops_complete = true;
  std::optional<double> modelled_share;
  Roofline roofline;
  StepWork work;  ///< Empty unless Options::step_work is set.

  std::optional<StepTimeline> timeline;
};

struct Profile {
  bool partial = false;
  std::vector<Warning> warnings;
  std::vector<Finding> findings;   ///< Largest gain first, then those without one.
  std::vector<RankProfile> ranks;  ///< By rank; never empty.
  std::vector<int> missing_ranks;
  std::vector<Collective> collectives;
  std::vector<Straggler> stragglers;  ///< The costliest first.
  Replay replay;
  std::optional<Gain> total_gain;          ///< Of all the findings' changes, replayed together.
  std::vector<MemoryTrade> memory_trades;  ///< For the rank with the highest peak.
  Resources resources;
  std::optional<Projection> projection;
  bool is_saved = false;  ///< It was read back from JSON, and has only what a comparison's budgets and gates need.
};

/// The memory that a rank computes in: the CPU's in a CPU job, else its fullest GPU's. Null if none was recorded.
const DeviceMemory* working_memory(const RankProfile& rank);

/// That of the rank with the highest known peak, or null.
const DeviceMemory* fullest_memory(const Profile& profile);

/// The mean rank's step without the profiler, if every rank timed some.
std::optional<Nanoseconds> unprofiled_step(const Profile& profile);

/// The time a step in which a rank only waits for the other end of a send or a receive. Nothing if it has none, or if
/// the other end of one is not known.
std::optional<Nanoseconds> pipeline_bubble(const RankProfile& rank);

/// Whether the recording is so long that its mean step is that of a sample.
bool is_sampled(const RankProfile& rank);

/// What a rank computes on: "CPU", "GPU" or "TPU".
std::string_view processor_of(const RankProfile& rank);

/// That processor's model, if it is known.
std::string processor_model(const RankProfile& rank);

/// A device's name in a sentence: "tpu:1" for the "gpu:1" of a TPU job.
std::string device_label(const RankProfile& rank, std::string_view device);

/// The mean rank's mean step.
Budget job_budget(const Profile& profile);

}  // namespace eaves::analysis
