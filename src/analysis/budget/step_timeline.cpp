#include "step_timeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "activity.h"
#include "eaves/base/statistics.h"

namespace eaves::analysis {
namespace {

constexpr std::size_t kMostSpans = 20'000;
constexpr int kDeepest = 12;

const StepWindow& median_step(const Steps& steps) {
  std::vector<const StepWindow*> budgeted;
  for (const StepWindow& window : steps.windows()) {
    if (window.budgeted) budgeted.push_back(&window);
  }
  return *low_median(budgeted, [](const StepWindow* window) { return window->wall_end - window->wall_start; });
}

Line host_line(const Calls& calls, Index event) {
  const Call& call = calls[event];
  if (call.role == Role::Input) return Line::Input;
  if (call.blocks) return Line::Synchronization;
  if (is_label(call.role)) return Line::Python;
  const ops::Nesting nesting = calls.info(event).op.nesting;
  if (nesting == ops::Nesting::Communication) return Line::Communication;
  if (!calls.trace().gpu.empty() || nesting == ops::Nesting::NoWork) return Line::Launching;
  return call.role == Role::Copy ? Line::Copies : Line::Compute;
}

class Sketch {
 public:
  Sketch(const Calls& calls, const StepWindow& step) : calls_(calls), start_(step.start), end_(step.wall_end) {
    timeline_.step = step.name;
    timeline_.start = start_ - calls.start();
    timeline_.duration = end_ - start_;
  }

  void add_bands(const Segments& activity, const Phases& phases) {
    Segments lines;
    each_within(activity, start_, end_,
                [&](const Segment& part) { append(lines, {part.start, part.end, kNone, part.line}); });
    for (const Segment& part : lines) add("budget", part, to_string(part.line), 0, part.line);
    each_within(phases.timeline(), start_, end_,
                [&](const Segment& part) { add("phase", part, to_string(part.phase), 0, Line::Python); });
  }

  void add_host_events() {
    std::map<trace::ThreadId, std::string> thread_names{{calls_.main_thread(), "main thread"}};
    for (const bool main : {true, false}) {
      std::vector<Index> open;
      for (Index index = 0; index < calls_.size(); ++index) {
        const trace::HostEvent& event = calls_.event(index);
        if ((event.thread == calls_.main_thread()) != main || event.end <= start_ || event.start >= end_) continue;
        while (!open.empty() && open.back() != event.parent) open.pop_back();
        open.push_back(index);
        const Call& call = calls_[index];
        if (event.kind == trace::HostKind::Runtime && !call.has_gpu_work && (!call.blocks || !main)) continue;
        std::string& track = thread_names[event.thread];
        if (track.empty())
          track = fmt::format("{} {}", call.in_backward ? "autograd thread" : "thread", thread_names.size() - 1);
        add(track, event, calls_.name(index), static_cast<int>(open.size()) - 1, host_line(calls_, index));
      }
    }
  }

  void add_gpu_events() {
    for (const trace::GpuEvent& event : calls_.trace().gpu) {
      if (event.end <= start_ || event.start >= end_) continue;
      add(fmt::format("{} stream {}", trace::device_name(event.device), event.stream), event,
          calls_.trace().names[event.name], 0, line_of(event.kind));
    }
  }

  StepTimeline finish() && {
    // A parent is at least as long as its children and precedes them, so none is left without it.
    if (spans_.size() > kMostSpans) {
      std::ranges::stable_sort(spans_, std::greater(), [](const Entry& entry) { return entry.span.duration; });
      timeline_.omitted += static_cast<std::int64_t>(spans_.size() - kMostSpans);
      spans_.resize(kMostSpans);
      std::ranges::stable_sort(spans_, {}, [](const Entry& entry) { return entry.span.start; });
    }
    std::map<std::string_view, std::uint32_t> names;
    for (Entry& entry : spans_) {
      const auto [known, added] = names.try_emplace(entry.name, static_cast<std::uint32_t>(names.size()));
      if (added) timeline_.names.emplace_back(entry.name);
      entry.span.name = known->second;
      timeline_.tracks[entry.track].spans.push_back(entry.span);
    }
    std::erase_if(timeline_.tracks, [](const TimelineTrack& track) { return track.spans.empty(); });
    return std::move(timeline_);
  }

 private:
  struct Entry {
    std::size_t track = 0;
    std::string_view name;
    TimelineSpan span;
  };

  void add(const std::string& track, const auto& interval, std::string_view name, int depth, Line line) {
    if (depth >= kDeepest) {
      ++timeline_.omitted;
      return;
    }
    const auto [known, added] = tracks_.try_emplace(track, tracks_.size());
    if (added) timeline_.tracks.push_back({track});
    const Nanoseconds start = std::max(interval.start, start_);
    spans_.push_back({known->second, name, {start - start_, std::min(interval.end, end_) - start, 0, depth, line}});
  }

  const Calls& calls_;
  Nanoseconds start_;
  Nanoseconds end_;
  std::map<std::string, std::size_t> tracks_;
  std::vector<Entry> spans_;
  StepTimeline timeline_;
};

}  // namespace

StepTimeline step_timeline(const Calls& calls, const Steps& steps, const Phases& phases, const Segments& activity) {
  Sketch sketch(calls, median_step(steps));
  sketch.add_bands(activity, phases);
  sketch.add_host_events();
  sketch.add_gpu_events();
  return std::move(sketch).finish();
}

}  // namespace eaves::analysis
