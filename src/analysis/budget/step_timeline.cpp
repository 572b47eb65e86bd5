#include "step_timeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "activity.h"
#include "eaves/base/statistics.h"

namespace eaves::analysis {
namespace {

constexpr std::size_t kMostSpans = 20'000;
constexpr std::size_t kFewestSpans = 500;
constexpr int kDeepest = 12;

const StepWindow& shown_step(const Steps& steps, std::size_t ranks) {
  std::vector<const StepWindow*> budgeted;
  for (const StepWindow& window : steps.windows()) {
    if (window.budgeted) budgeted.push_back(&window);
  }
  if (ranks > 1) return *budgeted[budgeted.size() / 2];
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
  Sketch(const Calls& calls, const Steps& steps, const StepWindow& step, const RankCollectives& collectives)
      : calls_(calls), steps_(steps), step_(step), start_(step.start), end_(step.wall_end) {
    for (Index at = 0; at < collectives.events.size() && collectives.calls[at].selected; ++at)
      (collectives.events[at].on_device ? device_collectives_ : host_collectives_)[collectives.events[at].index] = at;
    timeline_.step = step.name;
    timeline_.start = start_ - calls.start();
    timeline_.duration = end_ - start_;
  }

  void add_bands(const Segments& activity, const Phases& phases) {
    Segments lines;
    each_within(activity, std::max(start_, step_.wall_start), end_,
                [&](const Segment& part) { append(lines, {part.start, part.end, kNone, part.line}); });
    for (const Segment& part : lines) add("budget", part, to_string(part.line), 0, part.line);
    each_within(phases.timeline(), start_, step_.end,
                [&](const Segment& part) { add("phase", part, to_string(part.phase), 0, Line::Python); });
  }

  void add_host_events() {
    std::map<trace::ThreadId, std::string> thread_names{{calls_.main_thread(), "main thread"}};
    for (const bool main : {true, false}) {
      std::vector<Index> open;
      for (Index index = 0; index < calls_.size(); ++index) {
        const trace::HostEvent& event = calls_.event(index);
        if ((event.thread == calls_.main_thread()) != main || event.end <= start_ || event.start >= step_.end) continue;
        while (!open.empty() && open.back() != event.parent) open.pop_back();
        open.push_back(index);
        const Call& call = calls_[index];
        if (event.kind == trace::HostKind::Runtime && !call.has_gpu_work && (!call.blocks || !main)) continue;
        std::string& track = thread_names[event.thread];
        if (track.empty())
          track = fmt::format("{} {}", call.in_backward ? "autograd thread" : "thread", thread_names.size() - 1);
        const int depth = static_cast<int>(open.size()) - 1;
        if (Entry* entry = add(track, event, calls_.name(index), depth, host_line(calls_, index)))
          entry->span.collective = host_collectives_.find(index);
        if (event.kind != trace::HostKind::Runtime || !call.has_gpu_work) continue;
        launches_[calls_.end_of(index) - 1] = {name_of(track), std::min(depth, kDeepest - 1), event.start - start_};
        index = calls_.end_of(index) - 1;  // What a graph's launch holds did not run here.
      }
    }
  }

  void add_gpu_events() {
    for (Index index = 0; index < calls_.trace().gpu.size(); ++index) {
      const trace::GpuEvent& event = calls_.trace().gpu[index];
      const Index step = steps_.of_gpu_event(index);
      if (event.end <= start_ || event.start >= end_) continue;
      if (step != kNone ? &steps_.windows()[step] != &step_ : event.end <= step_.wall_start) continue;
      Entry* entry = add(fmt::format("{} stream {}", trace::device_name(event.device), event.stream), event,
                         calls_.trace().names[event.name], 0, line_of(event.kind));
      entry->span.collective = device_collectives_.find(index);
      entry->note = calls_.details(event.details).launch_config;
      if (event.launch == kNone) continue;
      const trace::HostEvent& call = calls_.event(event.launch);
      if (entry->note.empty()) entry->note = calls_.details(call.details).launch_config;  // ROCm has it there.
      const auto launch = launches_.lower_bound(event.launch);
      if (launch != launches_.end() && call.start >= start_ && call.start < step_.end)
        entry->span.launch = launch->second;
    }
  }

  StepTimeline finish(std::size_t most_spans) && {
    // A parent is at least as long as its children and precedes them, so none is left without it.
    if (spans_.size() > most_spans) {
      std::ranges::stable_sort(spans_, std::greater(), [](const Entry& entry) { return entry.span.duration; });
      timeline_.omitted += static_cast<std::int64_t>(spans_.size() - most_spans);
      spans_.resize(most_spans);
      std::ranges::stable_sort(spans_, {}, [](const Entry& entry) { return entry.span.start; });
    }
    attach_launches();
    for (Entry& entry : spans_) {
      entry.span.name = name_of(entry.name);
      if (!entry.note.empty()) entry.span.note = name_of(entry.note);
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
    std::string_view note;
  };

  /// A launch is short, and so gives way early. Its arrow then starts at the innermost span that is left around it.
  void attach_launches() {
    std::map<std::tuple<std::string_view, int, Nanoseconds>, Nanoseconds> ends;  // By track, depth and start.
    for (const Entry& entry : spans_)
      ends[{timeline_.tracks[entry.track].name, entry.span.depth, entry.span.start}] =
          entry.span.start + entry.span.duration;
    const auto is_drawn = [&](const TimelineSpan::Launch& launch) {
      const std::string_view track = timeline_.names[launch.track];
      const auto after = ends.upper_bound({track, launch.depth, launch.time});
      if (after == ends.begin()) return false;
      const auto& [key, end] = *std::prev(after);
      return std::get<0>(key) == track && std::get<1>(key) == launch.depth && launch.time <= end;
    };
    for (Entry& entry : spans_) {
      std::optional<TimelineSpan::Launch>& launch = entry.span.launch;
      while (launch && !is_drawn(*launch)) {
        if (--launch->depth < 0) launch.reset();
      }
    }
  }

  std::uint32_t name_of(std::string_view name) {
    auto known = names_.find(name);
    if (known == names_.end())
      known = names_.emplace(timeline_.names.emplace_back(name), static_cast<std::uint32_t>(names_.size())).first;
    return known->second;
  }

  /// Null if it is too deep. The entry lasts until the next call.
  Entry* add(const std::string& track, const auto& interval, std::string_view name, int depth, Line line) {
    if (depth >= kDeepest) {
      ++timeline_.omitted;
      return nullptr;
    }
    const auto [known, added] = tracks_.try_emplace(track, tracks_.size());
    if (added) timeline_.tracks.push_back({track});
    const Nanoseconds start = std::max(interval.start, start_);
    spans_.push_back({known->second, name, {start - start_, std::min(interval.end, end_) - start, 0, depth, line}});
    return &spans_.back();
  }

  const Calls& calls_;
  const Steps& steps_;
  const StepWindow& step_;
  Nanoseconds start_;
  Nanoseconds end_;
  std::map<std::string, std::size_t> tracks_;
  std::map<std::string, std::uint32_t, std::less<>> names_;
  std::map<Index, TimelineSpan::Launch> launches_;  // By the last event in each.
  IndexMap host_collectives_;
  IndexMap device_collectives_;
  std::vector<Entry> spans_;
  StepTimeline timeline_;
};

}  // namespace

StepTimeline step_timeline(const Calls& calls, const Steps& steps, const Phases& phases, const Segments& activity,
                           const RankCollectives& collectives, std::size_t ranks) {
  Sketch sketch(calls, steps, shown_step(steps, ranks), collectives);
  sketch.add_bands(activity, phases);
  sketch.add_host_events();
  sketch.add_gpu_events();
  return std::move(sketch).finish(std::clamp(2 * kMostSpans / ranks, kFewestSpans, kMostSpans));
}

}  // namespace eaves::analysis
