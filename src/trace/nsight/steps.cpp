// An export marks no steps, so they come from the user's ranges, or else from the kernels' repetition.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <utility>

#include "eaves/base/repetition.h"
#include "eaves/base/statistics.h"
#include "eaves/base/text.h"
#include "processes.h"

namespace eaves::trace::nsight {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// One turn of the job's loop.
struct Turn {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  Nanoseconds length = 0;  ///< From the previous turn's end, on whichever of the host and the GPU shows it.
  std::optional<std::int64_t> number;
};

bool has_any(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return contains(text, word); });
}

/// What the names of a loop's ranges share, such as "step" for "step 7". Empty for any other range.
std::string loop_of(std::string_view name) {
  std::string stem = to_lower(name);
  std::erase_if(stem, [](char letter) { return kDigits.find(letter) != std::string_view::npos; });
  if (stem.starts_with("optimizer.step#")) return stem;
  const bool is_other =
      has_any(stem, {"optim", "sched", "warm", "load", "norm", "eval", "valid", "test", "forward", "backward"});
  return !is_other && has_any(stem, {"step", "iter", "batch"}) ? stem : "";
}

std::optional<std::int64_t> number_in(std::string_view name) {
  name.remove_prefix(std::min(name.size(), name.find_first_of(kDigits)));
  return parse_integer(name.substr(0, name.find_first_not_of(kDigits)));
}

/// The loop that spans most time, and of two that are nested, the outer.
std::pair<std::vector<Turn>, ThreadId> turns_by_ranges(const Trace& trace) {
  std::vector<std::optional<std::string>> stems(trace.names.size());
  std::map<std::pair<ThreadId, std::string_view>, std::vector<Turn>> loops;
  for (const HostEvent& event : trace.host) {
    if (event.kind != HostKind::Annotation) continue;
    std::optional<std::string>& stem = stems[event.name];
    if (!stem) stem = loop_of(trace.names[event.name]);
    if (stem->empty()) continue;
    std::vector<Turn>& turns = loops[{event.thread, *stem}];
    if (!turns.empty() && event.start < turns.back().end) continue;
    const Nanoseconds length = event.end - (turns.empty() ? event.start : turns.back().end);
    turns.push_back({event.start, event.end, length, number_in(trace.names[event.name])});
  }
  std::erase_if(loops, [](const auto& loop) { return loop.second.size() < 2; });
  if (loops.empty()) return {};
  auto& [key, turns] = *std::ranges::max_element(
      loops, {}, [](const auto& loop) { return loop.second.back().end - loop.second.front().start; });
  return {std::move(turns), key.first};
}

/// One pass through a model repeats too, layer by layer. The user's ranges may say so, or autograd's numbers: a step
/// has both the calls that make nodes and the nodes, or neither.
bool lies_in_one_pass(const Trace& trace, Nanoseconds start, Nanoseconds end) {
  bool makes_nodes = false;
  bool runs_nodes = false;
  for (const HostEvent& event : trace.host) {
    const bool encloses = event.kind == HostKind::Annotation && event.start <= start && end <= event.end;
    if (encloses && has_any(to_lower(trace.names[event.name]), {"forward", "backward"})) return true;
    if (event.kind == HostKind::Operator && event.link != kAbsent && start <= event.start && event.end <= end)
      (event.forward_thread != 0 ? runs_nodes : makes_nodes) = true;
  }
  return makes_nodes != runs_nodes;
}

/// From the first range of a forward pass to the last of its backward pass and its update. There may be only one.
std::pair<std::vector<Turn>, ThreadId> turns_by_passes(const Trace& trace) {
  std::vector<Turn> turns;
  ThreadId thread = 0;
  std::optional<Nanoseconds> start;
  Nanoseconds covered = 0;
  for (const HostEvent& event : trace.host) {
    if (event.kind != HostKind::Annotation) continue;
    if (event.thread != thread && !turns.empty()) break;
    if (std::exchange(thread, event.thread) != event.thread) start.reset();
    if (start && event.start < covered) continue;
    const std::string name = to_lower(trace.names[event.name]);
    if (contains(name, "forward") && !start) {
      start = event.start;
    } else if (contains(name, "backward") && start && (turns.empty() || turns.back().end <= start)) {
      turns.push_back({*std::exchange(start, std::nullopt), event.end});
    } else if (!start && !turns.empty() && has_any(name, {"backward", "optim", "grad"})) {
      turns.back().end = std::max(turns.back().end, event.end);
    }
    if (contains(name, "forward")) covered = event.end;
  }
  for (std::size_t at = 0; at < turns.size(); ++at)
    turns[at].length = turns[at].end - (at == 0 ? turns[0].start : turns[at - 1].end);
  return {std::move(turns), thread};
}

std::pair<std::vector<Turn>, ThreadId> turns_by_repetition(const Trace& trace) {
  std::vector<const GpuEvent*> kernels;
  for (const GpuEvent& event : trace.gpu) {
    if (event.kind == GpuKind::Compute && event.launch != kNone) kernels.push_back(&event);
  }
  const auto launch_of = [&](const GpuEvent* kernel) -> const HostEvent& { return trace.host[kernel->launch]; };
  const auto launched = [&](const GpuEvent* kernel) { return launch_of(kernel).start; };
  if (!std::ranges::is_sorted(kernels, {}, launched)) std::ranges::stable_sort(kernels, {}, launched);
  std::vector<std::uint64_t> names(kernels.size());
  std::ranges::transform(kernels, names.begin(), &GpuEvent::name);
  const std::optional<Repetition> found = find_repetition(names);
  if (!found) return {};
  std::vector<Turn> turns;
  for (std::size_t first = found->first; turns.size() < found->count; first += found->period) {
    const GpuEvent* last = kernels[first + found->period - 1];
    const Nanoseconds length = last->end - (turns.empty() ? kernels[first]->start : kernels[first - 1]->end);
    const Nanoseconds start = launched(kernels[first]);
    if (!turns.empty() && start < turns.back().end) return {};  // The layers of one graph.
    turns.push_back({start, launch_of(last).end, length});
  }
  if (lies_in_one_pass(trace, turns.front().start, turns.back().end)) return {};
  return {std::move(turns), launch_of(kernels.front()).thread};
}

}  // namespace

void find_steps(Trace& trace) {
  trace.step_origin = StepOrigin::Marks;
  auto [turns, thread] = turns_by_ranges(trace);
  if (turns.empty()) {
    trace.step_origin = StepOrigin::Repetition;
    std::tie(turns, thread) = turns_by_repetition(trace);
  }
  if (turns.empty()) {
    trace.step_origin = StepOrigin::Marks;
    std::tie(turns, thread) = turns_by_passes(trace);
  }
  if (turns.empty()) return;
  const auto falls = [](const Turn& one, const Turn& next) { return !one.number || next.number <= one.number; };
  const bool numbered = turns[0].number && std::ranges::adjacent_find(turns, falls) == turns.end();
  // A step runs from the end of the one before, so that it holds its loading. The first has no such start, and may warm
  // up, so it counts only if it is like the others.
  std::vector<Nanoseconds> later(turns.size() - 1);
  std::ranges::transform(std::span(turns).subspan(1), later.begin(), &Turn::length);
  const Nanoseconds usual = later.empty() ? turns[0].length : median(std::move(later));
  for (std::size_t at = std::abs(turns[0].length - usual) > usual / 10 ? 1 : 0; at < turns.size(); ++at) {
    const std::int64_t number = numbered ? turns[at].number.value_or(0) : static_cast<std::int64_t>(at);
    const std::string name = fmt::format("{}Step#{}", trace.step_origin == StepOrigin::Marks ? "" : "Inferred", number);
    trace.steps.push_back(
        {at == 0 ? turns[0].start : turns[at - 1].end, turns[at].end, trace.names.intern(name), thread});
  }
}

}  // namespace eaves::trace::nsight
