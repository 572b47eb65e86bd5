// An export marks no steps, so they come from the user's ranges, or else from the kernels' repetition.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>
#include <tuple>
#include <utility>

#include "eaves/base/repetition.h"
#include "eaves/base/statistics.h"
#include "eaves/base/text.h"
#include "sorting.h"
#include "tables.h"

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

/// The user's ranges whose names `wanted` accepts, by thread and then by start, the outer first.
std::vector<Range> annotations(const Process& process, const auto& wanted) {
  const StringPool& texts = process.ranges.texts;
  std::vector<std::optional<bool>> answers(texts.size());
  std::vector<Range> found;
  process.ranges.rows.each(
      [](const RangeRow& low, const RangeRow& /*high*/) { return low.is_operator == 0; },
      [&](const RangeRow& row) {
        if (row.is_operator != 0) return;
        const auto name = static_cast<StringId>(row.name);
        std::optional<bool>& answer = answers[name];
        if (!answer) answer = wanted(texts[name]);
        if (*answer)
          found.push_back({row.start, row.end, name, process.range_threads[static_cast<std::size_t>(row.thread)]});
      });
  std::ranges::stable_sort(found, {},
                           [](const Range& range) { return std::tuple(range.thread, range.start, -range.end); });
  return found;
}

/// The loop that spans most time, and of two that are nested, the outer.
std::pair<std::vector<Turn>, ThreadId> turns_by_ranges(const Process& process) {
  std::map<std::pair<ThreadId, std::string>, std::vector<Turn>> loops;
  for (const Range& range : annotations(process, [](std::string_view name) { return !loop_of(name).empty(); })) {
    const std::string_view name = process.ranges.texts[range.name];
    std::vector<Turn>& turns = loops[{range.thread, loop_of(name)}];
    if (!turns.empty() && range.start < turns.back().end) continue;
    const Nanoseconds length = range.end - (turns.empty() ? range.start : turns.back().end);
    turns.push_back({range.start, range.end, length, number_in(name)});
  }
  std::erase_if(loops, [](const auto& loop) { return loop.second.size() < 2; });
  if (loops.empty()) return {};
  auto& [key, turns] = *std::ranges::max_element(
      loops, {}, [](const auto& loop) { return loop.second.back().end - loop.second.front().start; });
  return {std::move(turns), key.first};
}

/// One pass through a model repeats too, layer by layer. The user's ranges may say so, or autograd's numbers: a step
/// has both the calls that make nodes and the nodes, or neither.
bool lies_in_one_pass(const Process& process, Nanoseconds start, Nanoseconds end) {
  const auto is_pass = [](std::string_view name) { return has_any(to_lower(name), {"forward", "backward"}); };
  const auto encloses = [&](const Range& range) { return range.start <= start && end <= range.end; };
  if (std::ranges::any_of(annotations(process, is_pass), encloses)) return true;
  const StringPool& texts = process.ranges.texts;
  std::set<std::string_view> nodes;
  for (StringId id = 0; id < texts.size(); ++id) {
    if (texts[id].starts_with(kEnginePrefix)) nodes.insert({texts[id], texts[id].substr(kEnginePrefix.size())});
  }
  bool makes_nodes = false;
  bool runs_nodes = false;
  const auto may_tell = [&](const RangeRow& low, const RangeRow& high) {
    return !(makes_nodes && runs_nodes) && high.link != kAbsent && start <= high.start && low.end <= end;
  };
  process.ranges.rows.each(may_tell, [&](const RangeRow& row) {
    if (may_tell(row, row)) (nodes.contains(texts[static_cast<StringId>(row.name)]) ? runs_nodes : makes_nodes) = true;
  });
  return makes_nodes != runs_nodes;
}

/// From the first range of a forward pass to the last of its backward pass and its update. There may be only one.
std::pair<std::vector<Turn>, ThreadId> turns_by_passes(const Process& process) {
  const auto tells = [](std::string_view name) {
    return has_any(to_lower(name), {"forward", "backward", "optim", "grad"});
  };
  std::vector<Turn> turns;
  ThreadId thread = 0;
  std::optional<Nanoseconds> start;
  Nanoseconds covered = 0;
  for (const Range& event : annotations(process, tells)) {
    if (event.thread != thread && !turns.empty()) break;
    if (std::exchange(thread, event.thread) != event.thread) start.reset();
    if (start && event.start < covered) continue;
    const std::string name = to_lower(process.ranges.texts[event.name]);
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

/// The kernels that compute, in the order of their launches, a slice at a time so that few are unpacked at once.
class LaunchOrder {
 public:
  explicit LaunchOrder(const Process& process) : rows_(process.gpu.rows) {
    constexpr std::size_t kBlocksInASlice = 32;
    std::vector<Nanoseconds> starts;
    for (const auto& block : rows_.blocks()) starts.push_back(block.lowest().launched);
    std::ranges::sort(starts);
    for (std::size_t at = kBlocksInASlice; at < starts.size(); at += kBlocksInASlice) {
      slices_.back().to = starts[at];
      slices_.push_back({.from = starts[at]});
    }
  }

  void each(auto visit) const {
    std::vector<GpuRow> kernels;
    for (const TimeSpan slice : slices_) {
      const auto wanted = [&](const GpuRow& low, const GpuRow& high) {
        return low.launched < slice.to && high.launched >= slice.from && high.has_launch != 0 &&
               low.kind == static_cast<std::int64_t>(GpuKind::Compute);
      };
      kernels.clear();
      rows_.each(wanted, [&](const GpuRow& row) {
        if (wanted(row, row)) kernels.push_back(row);
      });
      sort_nearly_sorted(kernels.data(), kernels.data() + kernels.size(), [](const GpuRow& a, const GpuRow& b) {
        return std::tie(a.launched, a.device, a.start) < std::tie(b.launched, b.device, b.start);
      });
      for (const GpuRow& kernel : kernels) visit(kernel);
    }
  }

 private:
  const PackedRows<GpuRow>& rows_;
  std::vector<TimeSpan> slices_{TimeSpan()};
};

std::optional<Repetition> repetition_in(const LaunchOrder& kernels) {
  Column<StringId> names;
  kernels.each([&](const GpuRow& kernel) { names.push_back(static_cast<StringId>(kernel.name)); });
  return find_repetition({names.begin(), names.size()});
}

std::pair<std::vector<Turn>, ThreadId> turns_by_repetition(const Process& process) {
  const LaunchOrder kernels(process);
  const std::optional<Repetition> found = repetition_in(kernels);
  if (!found) return {};
  std::vector<Turn> turns;
  IndexMap last_launches;  // From a correlation to the turn that it ends.
  Nanoseconds previous_end = 0;
  std::size_t position = 0;
  std::int64_t first_launch = kAbsent;
  kernels.each([&](const GpuRow& kernel) {
    if (position == 0) first_launch = kernel.correlation;
    const std::size_t at = position++ - found->first;
    if (position <= found->first || at >= found->count * found->period) return;
    if (at == 0) previous_end = kernel.start;
    if (at % found->period == 0) turns.push_back({.start = kernel.launched});
    if (at % found->period + 1 < found->period) return;
    turns.back().end = kernel.launched + 1;
    turns.back().length = kernel.end - std::exchange(previous_end, kernel.end);
    last_launches[static_cast<std::uint64_t>(kernel.correlation)] = static_cast<Index>(turns.size() - 1);
  });
  ThreadId thread = 0;
  process.calls.rows.each([&](const HostRow& call) {
    if (call.link == first_launch) thread = static_cast<ThreadId>(call.thread);
    if (const Index turn = last_launches.find(static_cast<std::uint64_t>(call.link)); turn != kNone)
      turns[turn].end = std::max(turns[turn].end, call.end);
  });
  const auto in_one_graph = [](const Turn& one, const Turn& next) { return next.start < one.end; };
  if (std::ranges::adjacent_find(turns, in_one_graph) != turns.end()) return {};
  if (lies_in_one_pass(process, turns.front().start, turns.back().end)) return {};
  return {std::move(turns), thread};
}

}  // namespace

void find_steps(const Process& process, Trace& outline) {
  outline.step_origin = StepOrigin::Marks;
  auto [turns, thread] = turns_by_ranges(process);
  if (turns.empty()) {
    outline.step_origin = StepOrigin::Repetition;
    std::tie(turns, thread) = turns_by_repetition(process);
  }
  if (turns.empty()) {
    outline.step_origin = StepOrigin::Marks;
    std::tie(turns, thread) = turns_by_passes(process);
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
    const std::string name =
        fmt::format("{}Step#{}", outline.step_origin == StepOrigin::Marks ? "" : "Inferred", number);
    outline.steps.push_back(
        {at == 0 ? turns[0].start : turns[at - 1].end, turns[at].end, outline.names.intern(name), thread});
  }
}

}  // namespace eaves::trace::nsight
