#include "sources.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <tuple>

#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

/// From "train.py(12): main".
SourceLine parse_frame(std::string_view name) {
  const std::size_t close = name.rfind("): ");
  const std::size_t open = name.rfind('(', close);
  if (close == std::string_view::npos || open == std::string_view::npos) return {std::string(name)};
  return {std::string(name.substr(0, open)), parse_integer(name.substr(open + 1, close - open - 1)).value_or(0),
          std::string(name.substr(close + 3))};
}

}  // namespace

std::string SourceLine::place() const { return fmt::format("{}:{}", file, line); }

Sources::Sources(const Calls& calls) : calls_(calls) {
  nest_frames();
  if (!empty()) assign_events();
}

void Sources::nest_frames() {
  // Deeper frames count as their caller, which bounds the work on a runaway recursion.
  constexpr std::size_t kDeepest = 128;
  struct Open {
    Nanoseconds end;
    Index frame;
  };
  std::vector<Open> open;
  IndexMap known;
  trace::ThreadId thread = 0;
  const auto innermost = [&] { return open.empty() ? kNone : open.back().frame; };
  const auto close_until = [&](Nanoseconds time) {
    while (!open.empty() && open.back().end <= time) {
      const Nanoseconds end = open.back().end;
      open.pop_back();
      switches_.push_back({thread, innermost(), end});
    }
  };
  for (const trace::Range& range : calls_.trace().frames) {
    close_until(range.thread == thread ? range.start : std::numeric_limits<Nanoseconds>::max());
    thread = range.thread;
    if (open.size() == kDeepest) continue;
    Index& frame = known[pair_key(innermost(), range.name)];
    if (frame == kNone) {
      frame = static_cast<Index>(frames_.size());
      frames_.push_back({parse_frame(calls_.trace().names[range.name]), innermost()});
    }
    switches_.push_back({thread, frame, range.start});
    open.push_back({open.empty() ? range.end : std::min(range.end, open.back().end), frame});
  }
  close_until(std::numeric_limits<Nanoseconds>::max());
}

Sources::Running Sources::at(trace::ThreadId thread, Nanoseconds time) const {
  const auto after = std::ranges::partition_point(
      switches_, [&](const Switch& each) { return std::tie(each.thread, each.time) <= std::tie(thread, time); });
  return {after != switches_.begin() && after[-1].thread == thread ? after[-1].frame : kNone,
          after != switches_.end() && after->thread == thread ? after->time : std::numeric_limits<Nanoseconds>::max()};
}

void Sources::assign_events() {
  // A thread that runs no Python of the user's works for the line at which the main thread waits.
  const auto running = [&](const trace::HostEvent& event) {
    const Index own = at(event.thread, event.start).frame;
    return own != kNone ? own : at(calls_.main_thread(), event.start).frame;
  };
  of_event_.assign(calls_.size(), kNone);
  const auto links = calls_.backward_links();
  auto link = links.begin();
  Index latest = kNone;  // The frame of the latest backward node.
  for (Index index = 0; index < calls_.size(); ++index) {
    const trace::HostEvent& event = calls_.event(index);
    Index& frame = of_event_[index];
    if (link != links.end() && link->node == index) {
      const Index forward = (link++)->forward;
      frame = latest = calls_[forward].in_backward ? of_event_[forward] : running(calls_.event(forward));
    } else if (calls_[index].data_parallel) {
      frame = running(event);
    } else if (event.parent != kNone && calls_[event.parent].in_backward) {
      // A checkpoint or a custom function runs the user's code inside a node.
      const Index own = at(event.thread, event.start).frame;
      const bool entered = own != kNone && own != at(event.thread, calls_.event(event.parent).start).frame;
      frame = entered ? own : of_event_[event.parent];
    } else if (calls_.info(index).accumulates_gradient) {
      frame = latest;  // It has no forward call, but the engine runs it as soon as its gradient is ready.
    } else {
      frame = running(event);
    }
  }
}

}  // namespace eaves::analysis
