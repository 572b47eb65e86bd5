#include "critical_path.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "replay/streams.h"

namespace eaves::analysis {
namespace {

using Part = simulate::Stretch::Part;

/// The rest are gathered by kind, which keeps the result small with hundreds of ranks.
constexpr std::size_t kMostEntries = 500;

constexpr EnumArray<Line, PathKind, kLines.size()> kKindOfLine{
    {PathKind::Compute, PathKind::Communication, PathKind::Copies, PathKind::Unexplained, PathKind::Input,
     PathKind::Host, PathKind::Host, PathKind::Host}};

struct Sum {
  double time = 0;
  std::map<Index, double> by_frame;
};

/// Rounds so that the sum stays whole.
CriticalPath entries_of(const std::map<std::tuple<const JobRank*, PathKind, std::string_view>, Sum>& sums) {
  CriticalPath path;
  double exact = 0;
  Nanoseconds rounded = 0;
  for (const auto& [key, sum] : sums) {
    const auto& [rank, kind, name] = key;
    exact += sum.time;
    PathEntry entry{std::string(name), kind, rank->profile->rank, std::llround(exact) - rounded};
    rounded += entry.time;
    if (!sum.by_frame.empty()) {
      const auto main = std::ranges::max_element(sum.by_frame, {}, [](const auto& each) { return each.second; });
      entry.source = rank->tasks.frames[main->first].line.place();
    }
    if (entry.time > 0) path.push_back(std::move(entry));
  }
  std::ranges::stable_sort(path, std::greater(), &PathEntry::time);
  return path;
}

}  // namespace

std::string_view to_string(PathKind kind) {
  constexpr EnumArray<PathKind, std::string_view, 8> kNames{
      {"input", "host", "compute", "communication", "copies", "latency", "unexplained", "profiler"}};
  return kNames[kind];
}

CriticalPath by_kind(const CriticalPath& path) {
  CriticalPath kinds;
  for (const PathEntry& entry : path) {
    auto sum = std::ranges::find(kinds, entry.kind, &PathEntry::kind);
    if (sum == kinds.end()) sum = kinds.insert(sum, {.kind = entry.kind});
    sum->time += entry.time;
  }
  std::ranges::stable_sort(kinds, std::greater(), &PathEntry::time);
  return kinds;
}

PathLabel label_of(const PathPart& part) {
  const RankTasks& tasks = part.rank->tasks;
  const Activity& activity = tasks.activities[part.activity];
  if (part.stretch.part == Part::Running) {
    const std::string_view name = tasks.names[activity.name];
    return {kKindOfLine[activity.line], name.empty() ? "Python" : name, activity.line};
  }
  if (activity.has(mark::kOnDevice)) {
    const std::string_view name = part.stretch.part == Part::Gap ? "gaps between queued kernels" : "launch latency";
    return {PathKind::Latency, name, Line::DeviceGaps};
  }
  if (part.stretch.end - part.stretch.start > 4 * kLongestHandOff)
    return {PathKind::Unexplained, "a thread that slept", Line::DeviceGaps};
  return {PathKind::Latency, "hand-offs between threads", Line::DeviceGaps};
}

CriticalPath critical_path(const Job& job, const Playback& playback) {
  std::map<std::tuple<const JobRank*, PathKind, std::string_view>, Sum> sums;
  const auto ranks = static_cast<double>(job.ranks().size());
  std::vector<double> running(job.no_change().size());
  const auto add = [&](const PathPart& part) {
    const PathLabel label = label_of(part);
    Sum& sum = sums[{part.rank, label.kind, label.name}];
    sum.time += part.time / ranks;
    const Index frame = part.rank->tasks.activities[part.activity].frame;
    if (frame != kNone && part.stretch.part == Part::Running) sum.by_frame[frame] += part.time;
  };
  for (std::size_t rank = 0; rank < job.ranks().size(); ++rank) {
    job.follow(playback, rank, [&](const PathPart& part) {
      if (part.stretch.part != Part::Running) return add(part);
      running[part.rank->first_activity + part.activity] += part.time;
    });
  }
  for (const JobRank& rank : job.ranks()) {
    for (Index activity = 0; activity < rank.tasks.activities.size(); ++activity) {
      if (const double time = running[rank.first_activity + activity]; time > 0) add({{}, &rank, activity, time});
    }
  }
  CriticalPath path = entries_of(sums);
  if (path.size() <= kMostEntries) return path;
  const CriticalPath rest = by_kind({path.begin() + kMostEntries, path.end()});
  path.resize(kMostEntries);
  for (const PathEntry& entry : rest) path.push_back({"(others)", entry.kind, std::nullopt, entry.time});
  std::ranges::stable_sort(path, std::greater(), &PathEntry::time);
  return path;
}

void add_to_timeline(const Job& job, const Playback& playback, std::size_t rank, StepTimeline& timeline) {
  const JobRank& own = job.ranks()[rank];
  const auto step = std::ranges::find(own.tasks.steps, timeline.start);
  if (step == own.tasks.steps.end()) return;
  const Nanoseconds origin = playback.schedule.end(own.first_task + RankTasks::kOrigin) + timeline.start;
  TimelineTrack track{std::string(kCriticalPathTrack)};
  std::map<std::string, std::uint32_t> names;
  const auto add = [&](const PathPart& part) {
    const PathLabel label = label_of(part);
    const Nanoseconds duration = part.stretch.end - part.stretch.start;
    if (label.kind == PathKind::Latency && !track.spans.empty()) {
      track.spans.back().start -= duration;
      track.spans.back().duration += duration;
      return;
    }
    const std::string name =
        part.rank == &own ? std::string(label.name) : fmt::format("rank {}: {}", part.rank->profile->rank, label.name);
    const auto [known, added] = names.try_emplace(name, static_cast<std::uint32_t>(timeline.names.size()));
    if (added) timeline.names.push_back(name);
    if (track.spans.empty() || track.spans.back().name != known->second || track.spans.back().line != label.line)
      track.spans.push_back({.name = known->second, .line = label.line});
    track.spans.back().start = part.stretch.start - origin;
    track.spans.back().duration += duration;
  };
  job.follow(playback, rank, add, static_cast<std::size_t>(step - own.tasks.steps.begin()));
  std::ranges::reverse(track.spans);
  timeline.tracks.insert(timeline.tracks.begin(), std::move(track));
}

}  // namespace eaves::analysis
