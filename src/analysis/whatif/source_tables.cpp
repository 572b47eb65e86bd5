#include "source_tables.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace eaves::analysis {
namespace {

std::string_view work_name(const RankTasks& tasks, const Activity& activity) {
  return activity.name == 0 ? "Python" : tasks.names[activity.name];
}

std::vector<SyncRow> synchronizations_of(const JobRank& rank) {
  std::map<std::pair<std::string_view, std::string>, SyncRow> rows;
  for (Index at = 0; at < rank.tasks.activities.size(); ++at) {
    const Activity& activity = rank.tasks.activities[at];
    const Usage& usage = rank.tasks.usage[at];
    if (activity.line != Line::Synchronization || usage.tasks == 0) continue;
    SyncRow& row = rows[{work_name(rank.tasks, activity), rank.tasks.place_of(activity)}];
    row.calls += rank.a_step(static_cast<double>(usage.tasks));
    row.time += std::llround(rank.a_step(static_cast<double>(usage.time + usage.waiting)));
  }
  std::vector<SyncRow> sorted;
  sorted.reserve(rows.size());
  for (const auto& [key, row] : rows) sorted.push_back({std::string(key.first), key.second, row.calls, row.time});
  std::ranges::stable_sort(sorted, std::greater(), &SyncRow::time);
  return sorted;
}

std::vector<Nanoseconds> time_on_path(const Job& job, const Playback& playback, std::size_t at) {
  const JobRank& rank = job.ranks()[at];
  std::vector<double> exact(rank.tasks.activities.size());
  Index latest = RankTasks::kMarkerActivity;
  job.follow(playback, at, [&](const PathPart& part) {
    if (part.rank == &rank && !rank.tasks.activities[part.activity].has(mark::kMarker)) latest = part.activity;
    exact[latest] += part.time;
  });
  return {exact.begin(), exact.end()};
}

std::vector<SourceRow> rows_of(const JobRank& rank, const std::vector<Nanoseconds>& on_path) {
  const RankTasks& tasks = rank.tasks;
  std::map<SourceLine, SourceRow> rows;
  std::map<SourceRow*, std::map<std::string_view, Nanoseconds>> work;
  for (Index at = 0; at < tasks.activities.size(); ++at) {
    const Activity& activity = tasks.activities[at];
    if (activity.frame == kNone || tasks.usage[at].tasks == 0) continue;
    SourceRow& row = rows[tasks.frames[activity.frame].line];
    row.step += on_path[at];
    row.backward += activity.phase == Phase::Backward ? on_path[at] : 0;
    (activity.has(mark::kOnDevice) ? row.device : row.host) +=
        std::llround(rank.a_step(static_cast<double>(tasks.usage[at].time)));
    work[&row][work_name(tasks, activity)] += on_path[at] + 1;
    std::set<SourceRow*> callers;  // A recursive line counts once.
    for (Index frame = activity.frame; frame != kNone; frame = tasks.frames[frame].caller)
      callers.insert(&rows[tasks.frames[frame].line]);
    for (SourceRow* caller : callers) caller->total += on_path[at];
  }
  for (const auto& [row, times] : work)
    row->main_work = std::ranges::max_element(times, {}, [](const auto& each) { return each.second; })->first;
  std::map<std::string, Bytes> held;
  const DeviceMemory* memory = working_memory(*rank.profile);
  if (memory != nullptr) {
    for (const MemoryOwner& owner : memory->by_source) held[owner.name] = owner.bytes;
  }
  std::vector<SourceRow> sorted;
  for (auto& [line, row] : rows) {
    row.source = line;
    if (memory != nullptr) row.peak = std::exchange(held[line.place()], 0);
    sorted.push_back(std::move(row));
  }
  std::ranges::stable_sort(sorted, std::greater(), &SourceRow::step);
  return sorted;
}

/// Callers lie above what they call, and the widest come first.
class Flame {
 public:
  Flame(const RankTasks& tasks, const std::vector<Nanoseconds>& on_path)
      : tasks_(tasks), nodes_(tasks.frames.size() + 1) {
    for (Index at = 0; at < tasks.activities.size(); ++at) {
      const Activity& activity = tasks.activities[at];
      if (on_path[at] == 0) continue;
      node(activity.frame).work[{work_name(tasks, activity), activity.line}] += on_path[at];
      node(activity.frame).time += on_path[at];
    }
    for (auto frame = static_cast<Index>(tasks.frames.size()); frame-- > 0;) {
      Node& caller = node(tasks.frames[frame].caller);
      caller.time += nodes_[frame].time;
      caller.callees.push_back(frame);
    }
  }

  std::vector<FlameBox> draw() && {
    add_beneath(kNone, 0, 0);
    std::ranges::stable_sort(boxes_, {}, &FlameBox::start);
    return std::move(boxes_);
  }

 private:
  struct Node {
    Nanoseconds time = 0;
    std::vector<Index> callees;
    std::map<std::pair<std::string_view, Line>, Nanoseconds> work;
  };

  Node& node(Index frame) { return frame == kNone ? nodes_.back() : nodes_[frame]; }

  void add_beneath(Index frame, Nanoseconds start, int depth) {
    constexpr Nanoseconds kNarrowest = 4000;  // Parts of the step.
    std::vector<std::pair<FlameBox, Index>> row;
    for (const Index callee : node(frame).callees) {
      const SourceLine& line = tasks_.frames[callee].line;
      row.push_back({{line.place() + ' ' + line.function, 0, nodes_[callee].time, depth}, callee});
    }
    for (const auto& [work, time] : node(frame).work)
      row.push_back({{std::string(work.first), 0, time, depth, work.second}, kNone});
    std::ranges::stable_sort(row, std::greater(), [](const auto& each) { return each.first.duration; });
    for (auto& [box, callee] : row) {
      if (box.duration <= nodes_.back().time / kNarrowest) break;
      box.start = std::exchange(start, start + box.duration);
      boxes_.push_back(box);
      if (callee != kNone) add_beneath(callee, box.start, depth + 1);
    }
  }

  const RankTasks& tasks_;
  std::vector<Node> nodes_;  // The last stands for the whole step.
  std::vector<FlameBox> boxes_;
};

}  // namespace

SourceTables source_tables(const Job& job, const Playback& playback, std::size_t rank) {
  const JobRank& own = job.ranks()[rank];
  SourceTables tables{.exact = own.profile->sources.exact, .synchronizations = synchronizations_of(own)};
  if (own.tasks.frames.empty()) return tables;
  const std::vector<Nanoseconds> on_path = time_on_path(job, playback, rank);
  tables.rows = rows_of(own, on_path);
  if (rank == 0) tables.flame = Flame(own.tasks, on_path).draw();
  return tables;
}

}  // namespace eaves::analysis
