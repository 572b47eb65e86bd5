#include "warnings.h"

#include <fmt/core.h>

#include <algorithm>

#include "eaves/analysis/recording_advice.h"

namespace eaves::analysis {
namespace {

class Collector {
 public:
  explicit Collector(std::span<const AnalyzedTrace> traces) : traces_(traces) {}

  /// `count_in` counts cases in one trace, and `describe` words their sum.
  void add(std::string_view code, auto count_in, auto describe) {
    std::int64_t count = 0;
    std::vector<std::int64_t> ranks;
    for (const AnalyzedTrace& trace : traces_) {
      const auto own = static_cast<std::int64_t>(count_in(trace));
      count += own;
      if (own > 0) ranks.push_back(trace.profile.rank);
    }
    if (count == 0) return;
    std::string message(describe(count));
    if (ranks.size() < traces_.size())
      message += fmt::format(" (rank{} {})", ranks.size() > 1 ? "s" : "", format_ranges(ranks));
    warnings_.push_back({std::string(code), std::move(message), count});
  }

  void add_gap(std::string_view code, bool Gaps::* gap, std::string_view message) {
    add(code, [&](const AnalyzedTrace& trace) { return trace.gaps.*gap; }, [&](std::int64_t) { return message; });
  }

  std::vector<Warning> take() && { return std::move(warnings_); }

 private:
  std::span<const AnalyzedTrace> traces_;
  std::vector<Warning> warnings_;
};

}  // namespace

std::vector<Warning> trace_warnings(std::span<const AnalyzedTrace> traces) {
  Collector collector(traces);
  for (std::size_t number = 0; number < trace::kFaultCount; ++number) {
    const auto fault = static_cast<trace::Fault>(number);
    collector.add(
        trace::code_of(fault), [&](const AnalyzedTrace& trace) { return trace.diagnostics[fault]; },
        [&](std::int64_t count) { return trace::describe(fault, count); });
  }
  collector.add(
      "incomplete_step",
      [](const AnalyzedTrace& trace) {
        return std::ranges::count(trace.profile.steps, StepStatus::Incomplete, &Step::status);
      },
      [](std::int64_t count) {
        return fmt::format(
            "{} missing events; such steps count in the totals, but are left out of the mean step unless no step is "
            "complete",
            counted(count, "step is", "steps are"));
      });
  collector.add(
      "graph_kernels", [](const AnalyzedTrace& trace) { return trace.gaps.graph_kernels; },
      [](std::int64_t count) {
        return fmt::format(
            "{} replayed from CUDA graphs; the time is counted, but FLOPs and bytes are unknown "
            "without a trace of the graph's capture, which can be given as another PATH",
            counted(count, "kernel was", "kernels were"));
      });
  collector.add_gap(
      "unexplained_idle", &Gaps::unexplained_idle,
      fmt::format(
          "the {} is often idle although kernels are queued: another process shares it, its streams wait for each "
          "other, or kernels were removed from the trace",
          processor_of(traces.front().profile)));
  collector.add_gap("start_up", &Gaps::starting_up,
                    "over a tenth of the step goes to loading kernels, which happens only at start-up; record later "
                    "steps before you act on the findings");
  const Framework framework = traces.front().profile.framework;
  collector.add_gap(
      "no_gpu_events", &Gaps::gpu_events,
      fmt::format("the job used a GPU but the trace has no GPU event, so only CPU time is broken down; {}",
                  how_to_record_kernels(framework)));
  collector.add_gap(
      "no_shapes", &Gaps::shapes,
      fmt::format("no shapes were recorded, so FLOPs and bytes are unknown; {}", how_to_record_shapes(framework)));
  collector.add_gap("no_memory", &Gaps::memory,
                    fmt::format("no memory was recorded; {}", how_to_record_memory(framework)));
  return std::move(collector).take();
}

}  // namespace eaves::analysis
