#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "capture.h"
#include "eaves/trace/graph_captures.h"
#include "eaves/trace/reader.h"

namespace eaves::trace {
namespace {

/// A capture on one thread, with the target trace's names. Times count the starts and ends before them.
struct Pattern {
  std::vector<HostEvent> events;  // A parent of kNone stands for the graph's launch.
  std::vector<Range> modules;
  std::vector<Range> frames;
  IndexMap position;  // In `events`, of the capture's host events.
  Nanoseconds ticks = 0;
  std::int64_t sequence_numbers = 0;
};

Pattern pattern_of(const Capture& capture, Trace& target) {
  enum class Kind : std::uint8_t { Frame, Module, Event };
  struct Item {
    Nanoseconds start;
    Nanoseconds end;
    Kind kind;
    Index index;
  };
  const Trace& source = *capture.trace;
  std::vector<Item> items;
  const auto collect = [&](const auto& rows, Kind kind) {
    for (Index index = 0; index < rows.size(); ++index) {
      if (rows[index].start > capture.start && rows[index].end <= capture.end)
        items.push_back({rows[index].start, rows[index].end, kind, index});
    }
  };
  collect(source.frames, Kind::Frame);
  collect(source.modules, Kind::Module);
  collect(source.host, Kind::Event);
  std::erase_if(items, [&](const Item& item) {
    return item.kind == Kind::Event && source.host[item.index].kind == HostKind::Runtime;
  });
  std::ranges::stable_sort(items, {}, [](const Item& item) { return std::pair(item.start, -item.end); });

  Pattern pattern;
  std::vector<Item> open;  // With positions in the pattern.
  Index parent = kNone;
  const auto ranges = [&](Kind kind) -> auto& { return kind == Kind::Module ? pattern.modules : pattern.frames; };
  const auto close_before = [&](Nanoseconds end) {
    for (; !open.empty() && open.back().end < end; open.pop_back()) {
      const Item& item = open.back();
      (item.kind == Kind::Event ? pattern.events[item.index].end : ranges(item.kind)[item.index].end) = ++pattern.ticks;
      if (item.kind == Kind::Event) parent = pattern.events[item.index].parent;
    }
  };
  for (Item item : items) {
    close_before(item.end);
    if (item.kind == Kind::Event) {
      HostEvent event = source.host[item.index];
      event.start = ++pattern.ticks;
      event.name = target.names.intern(source.names[event.name]);
      event.details = target.details.intern(source.details[event.details]);
      event.parent = parent;
      pattern.sequence_numbers = std::max(pattern.sequence_numbers, event.link + 1);
      pattern.position[item.index] = parent = static_cast<Index>(pattern.events.size());
      item.index = parent;
      pattern.events.push_back(event);
    } else {
      const Range& range = (item.kind == Kind::Module ? source.modules : source.frames)[item.index];
      item.index = static_cast<Index>(ranges(item.kind).size());
      ranges(item.kind).push_back({++pattern.ticks, 0, target.names.intern(source.names[range.name])});
    }
    open.push_back(item);
  }
  close_before(std::numeric_limits<Nanoseconds>::max());
  return pattern;
}

struct Replay {
  std::vector<Index> events;
  const Capture* capture = nullptr;
  std::vector<Index> callers;
};

/// By launch.
std::map<Index, Replay> find_replays(const Trace& trace) {
  std::vector<std::optional<bool>> launches_graph(trace.names.size());
  std::map<Index, Replay> replays;
  for (Index index = 0; index < trace.gpu.size(); ++index) {
    const Index launch = trace.gpu[index].launch;
    if (launch == kNone) continue;
    std::optional<bool>& known = launches_graph[trace.host[launch].name];
    if (!known) known = is_graph_launch(trace, trace.host[launch]);
    if (known == true) replays[launch].events.push_back(index);
  }
  return replays;
}

bool choose_capture(const Trace& trace, Index launch, const std::vector<Capture>& captures, Replay& replay) {
  const std::string_view label = graph_label(trace, launch);
  for (const Capture& capture : captures) {
    if (!label.empty() && capture.label != label) continue;
    std::vector<Index> callers = match_replay(capture, trace, replay.events);
    if (callers.empty()) continue;
    // Graphs for different batch sizes may run the same kernels.
    if (replay.capture != nullptr) return false;
    replay.capture = &capture;
    replay.callers = std::move(callers);
  }
  return replay.capture != nullptr;
}

class Splicer {
 public:
  explicit Splicer(Trace& trace) : trace_(trace) {}

  void splice(const std::map<Index, Replay>& replays) && {
    for (const auto& [launch, replay] : replays) {
      if (!patterns_.contains(replay.capture)) patterns_[replay.capture] = pattern_of(*replay.capture, trace_);
    }
    std::vector<Index> moved(trace_.host.size());
    for (Index index = 0; index < trace_.host.size(); ++index) {
      HostEvent event = trace_.host[index];
      if (event.parent != kNone) event.parent = moved[event.parent];
      moved[index] = static_cast<Index>(host_.size());
      host_.push_back(event);
      if (const auto replay = replays.find(index); replay != replays.end()) fill(index, replay->second);
    }
    for (GpuEvent& event : trace_.gpu) {
      if (event.launch != kNone) event.launch = moved[event.launch];
    }
    trace_.host = std::move(host_);
    for (Column<Range>* ranges : {&trace_.modules, &trace_.frames})
      std::ranges::stable_sort(*ranges, {},
                               [](const Range& each) { return std::tuple(each.thread, each.start, -each.end); });
  }

 private:
  static constexpr std::size_t kMostEvents = 100'000'000;
  /// Each replay gets sequence numbers of its own, above those of real calls and below the reader's limit.
  static constexpr std::int64_t kFirstSequence = std::int64_t{1} << 40;
  static constexpr std::int64_t kLastSequence = std::int64_t{1} << 47;

  void fill(Index launch, const Replay& replay) {
    const Pattern& pattern = patterns_.at(replay.capture);
    if (host_.size() + pattern.events.size() > kMostEvents || sequence_ + pattern.sequence_numbers > kLastSequence)
      return;
    const HostEvent& call = trace_.host[launch];
    const bool has_child = launch + 1 < trace_.host.size() && trace_.host[launch + 1].parent == launch;
    const Nanoseconds room =
        std::min(pattern.ticks, (has_child ? trace_.host[launch + 1].start : call.end) - call.start);
    const auto placed = [&](auto item) {
      item.start = call.start + item.start * room / pattern.ticks;
      item.end = call.start + item.end * room / pattern.ticks;
      item.thread = call.thread;
      return item;
    };
    const auto first = static_cast<Index>(host_.size());
    for (HostEvent event : pattern.events) {
      event.parent = event.parent == kNone ? first - 1 : first + event.parent;
      if (event.link != kAbsent) event.link += sequence_;
      host_.push_back(placed(event));
    }
    sequence_ += pattern.sequence_numbers;
    for (const Range& module : pattern.modules) trace_.modules.push_back(placed(module));
    for (const Range& frame : pattern.frames) trace_.frames.push_back(placed(frame));
    for (std::size_t at = 0; at < replay.events.size(); ++at) {
      const Index caller = replay.callers[at] == kNone ? kNone : pattern.position.find(replay.callers[at]);
      if (caller != kNone) trace_.gpu[replay.events[at]].captured_in = first + caller;
    }
  }

  Trace& trace_;
  std::map<const Capture*, Pattern> patterns_;
  Column<HostEvent> host_;
  std::int64_t sequence_ = kFirstSequence;
};

}  // namespace

bool only_captures(const Trace& trace) {
  const auto lost = trace.diagnostics[Fault::LaunchWithoutKernel];
  return lost > 0 && !find_captures(trace).empty() && find_replays(trace).empty();
}

void add_captured_operators(Trace& trace, std::span<const Trace* const> others) {
  std::map<Index, Replay> replays = find_replays(trace);
  if (replays.empty()) return;
  const Trace stored = trace.header.captures.empty() ? Trace() : parse_trace(trace.header.captures);
  std::vector<const Trace*> sources{&trace, &stored};
  sources.insert(sources.end(), others.begin(), others.end());
  std::vector<Capture> captures;
  for (const Trace* source : sources) std::ranges::move(find_captures(*source), std::back_inserter(captures));
  for (auto replay = replays.begin(); replay != replays.end();)
    replay = choose_capture(trace, replay->first, captures, replay->second) ? std::next(replay) : replays.erase(replay);
  if (!replays.empty()) Splicer(trace).splice(replays);
}

}  // namespace eaves::trace
