// What the detectors measure, with no sentence in it. Times are for the mean rank's mean step, and pointers lead into
// the profile. A detector proposes a change, and the replay decides whether it is worth reporting.
#pragma once

#include <algorithm>
#include <limits>
#include <variant>

#include "eaves/analysis/scenario.h"
#include "whatif/job.h"

namespace eaves::analysis {

/// What the detectors and the wording look at.
struct JobStep {
  const Profile& profile;
  const Job& job;
  LineTimes lines = job_budget(profile).lines();

  [[nodiscard]] const RankProfile& first() const { return profile.ranks.front(); }
  [[nodiscard]] const RankTasks& first_tasks() const { return job.ranks().front().tasks; }
  [[nodiscard]] double share(double time) const {
    return time / static_cast<double>(std::max<Nanoseconds>(1, total(lines)));
  }
  [[nodiscard]] double share(Nanoseconds time) const { return share(static_cast<double>(time)); }
  /// Whether a gain is large enough to report.
  [[nodiscard]] bool is_worth(auto gain) const { return share(gain) >= 0.01; }
  [[nodiscard]] bool recompiles() const { return first_tasks().counts.compiling_steps > 0.5; }
  /// The time in activities that pass `test`, and that have any of `marks`.
  [[nodiscard]] double time_in(auto test) const {
    return job.time_in([&](const RankTasks& /*tasks*/, const Activity& activity) { return test(activity); });
  }
  [[nodiscard]] double time_marked(MarkSet marks) const {
    return time_in([&](const Activity& activity) { return activity.has(marks); });
  }
};

struct InputWait {
  std::optional<Nanoseconds> usual;  ///< The median step's wait, if it is far below the mean.
  bool in_process = false;           ///< The DataLoader has no workers.
  int workers = 0;                   ///< Enough to keep up, if it has none.
};

struct LaunchWait {
  const IdleCause* cause = nullptr;  ///< If one call causes most of it.
  bool in_setup = false;             ///< That call is one of start-up or of the allocator.
  bool compiled = false;
  double dispatch = 0;  ///< The host's time in it, whether or not a device waits meanwhile.
  bool has_graphs = false;
};

/// Python that does more than lead from one operator to the next, or operators that do not train the model.
struct SlowCode {
  std::string place;  ///< Empty if the trace has no exact lines.
  double time = 0;
  bool in_python = false;
};

struct SyncWait {
  bool in_setup = false;
  bool on_purpose = false;  ///< The longest wait is in a call that only synchronises.
  bool uploads = false;     ///< The longest wait is in a copy to the device.
};

struct TransferWait {
  Nanoseconds exposed = 0;
  bool pageable = false;
};

struct DeviceGaps {
  double time = 0;
  bool in_graphs = false;
};

struct StragglerWait {
  const Straggler* straggler = nullptr;
  bool only_one_start = false;  ///< It began its only recorded step late.
};

struct CommunicationWait {
  enum class Remedy : std::uint8_t { Bucket, Compress, Accumulate, KeepGathered, Prefetch, Overlap };
  std::string kind;
  Nanoseconds exposed = 0;
  Remedy remedy = Remedy::Overlap;
  double calls = 0;
  // Of the first rank's gathers for FSDP, a step:
  double late = 0;            ///< Those that held the computation up.
  double not_prefetched = 0;  ///< Of those.
  const CollectiveCall* latest = nullptr;
};

struct SlowLink {
  const Collective* fastest = nullptr;
};

struct PipelineBubble {
  double waiting = 0;
  std::int64_t micro_batches = 0;        ///< 0 if the stages are not marked.
  const RankProfile* slowest = nullptr;  ///< If its stages take much longer than the mean rank's.
  double times_the_mean = 1;
};

struct BufferBroadcast {
  double time = 0;
};

struct Recompilation {
  double time = 0;
};

struct GraphBreaks {
  double time = 0;
};

struct Recomputation {
  double time = 0;
  std::optional<Bytes> more_memory;
  const DeviceMemory* memory = nullptr;
};

struct UnfusedAttention {
  double products = 0;
  double over_scores = 0;
};

struct UnfusedOptimizer {
  std::string name;
  double time = 0;
};

struct FullPrecision {
  double time = 0;
  DType faster = DType::BFloat16;
};

/// One operator over all its shapes.
struct SlowOperator {
  const RooflinePoint* worst = nullptr;  ///< The shape that is furthest from its roof.
  Limit limit = Limit::Compute;
  double time = 0;
  double bound = 0;
  double calls = 0;
};

struct FullMemory {
  const RankProfile* rank = nullptr;
  const DeviceMemory* device = nullptr;
  double share = 0;
  bool fragmented = false;
};

struct Problem {
  FindingKind kind;
  std::variant<InputWait, LaunchWait, SlowCode, SyncWait, TransferWait, DeviceGaps, StragglerWait, CommunicationWait,
               SlowLink, PipelineBubble, BufferBroadcast, Recompilation, GraphBreaks, Recomputation, UnfusedAttention,
               UnfusedOptimizer, FullPrecision, SlowOperator, FullMemory>
      evidence;
  Scenario change;  ///< Empty if no gain can be promised; the problem is then always reported.
  std::optional<int> rank;
  std::string source;  ///< By default the line with most of the work that the change acts on.
};

/// `what` runs this many times as fast. The factors are rounded as they will be printed.
Scenario faster(std::string_view what, const Estimate& factor);
Scenario together(Scenario all, const Scenario& more);

inline constexpr double kGone = std::numeric_limits<double>::infinity();
/// Assumed: holding the activations instead costs some time in the allocator and the caches.
inline Scenario without_recomputation() { return faster("recomputation", {5, kGone, kGone}); }

// Each adds what it finds to `problems`, however small the gain.
void detect_waits(const JobStep& step, std::vector<Problem>& problems);
void detect_slow_code(const JobStep& step, std::vector<Problem>& problems);
void detect_communication(const JobStep& step, std::vector<Problem>& problems);
void detect_avoidable_work(const JobStep& step, std::vector<Problem>& problems);
void detect_headroom(const JobStep& step, std::vector<Problem>& problems);
void detect_full_memory(const Profile& profile, std::vector<Problem>& problems);

}  // namespace eaves::analysis
