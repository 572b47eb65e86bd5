#include "job.h"

#include <malloc.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace eaves::analysis {
namespace {

double length_of(const simulate::Schedule& schedule, const JobRank& rank, const Pace::Lap& lap) {
  return static_cast<double>(schedule.end(rank.first_task + lap.to) - schedule.end(rank.first_task + lap.from));
}

/// What turns a sum over the laps into a mean step. With no change, no pace is slower than the wall clock's.
double weight_of(const Pace& pace, const JobRank& rank) {
  const double wall = rank.a_step(static_cast<double>(rank.tasks.wall.recorded));
  return pace.recorded > 0 ? std::min(1 / pace.steps, wall / static_cast<double>(pace.recorded)) : rank.a_step(1);
}

double step_at(const Pace& pace, const simulate::Schedule& schedule, const JobRank& rank) {
  double sum = 0;
  for (const Pace::Lap& lap : pace.laps) sum += length_of(schedule, rank, lap);
  return sum * weight_of(pace, rank);
}

}  // namespace

bool is_dispatch(const Activity& activity) {
  return (activity.line == Line::Launching || activity.has(mark::kBrief)) && !activity.has(mark::kCompilation);
}

bool is_long_python(const Activity& activity) {
  return activity.line == Line::Python && !activity.has(mark::kBrief | mark::kCompilation);
}

Job::Job(std::span<const RankProfile> ranks, std::vector<RankTasks> tasks)
    : simulator_(join(ranks, std::move(tasks))) {}

simulate::Graph Job::join(std::span<const RankProfile> ranks, std::vector<RankTasks> tasks) {
  constexpr Nanoseconds kLongestHeadStart = Nanoseconds{1} << 50;
  const Nanoseconds earliest = std::ranges::min_element(ranks, {}, &RankProfile::aligned_start)->aligned_start;
  simulate::Graph graph;
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    tasks[at].graph.set_duration(RankTasks::kOrigin, std::min(ranks[at].aligned_start - earliest, kLongestHeadStart));
    const Task first_task = graph.append(std::move(tasks[at].graph), activity_count_);
    ranks_.push_back({&ranks[at], std::move(tasks[at]), activity_count_, first_task});
    activity_count_ += static_cast<Index>(ranks_.back().tasks.activities.size());
#ifdef __GLIBC__
    // The heap keeps the ranks' freed graphs, which would double the memory of a large job.
    constexpr std::size_t kRanksBetweenTrims = 32;
    if (at % kRanksBetweenTrims == kRanksBetweenTrims - 1) malloc_trim(0);
#endif
  }
  join_collectives(graph);
  return graph;
}

/// No rank's transfer starts before the last has arrived, and the time until then leaves its duration.
void Job::join_collectives(simulate::Graph& graph) {
  struct Barrier {
    Task task = kNone;
    Nanoseconds time = 0;
  };
  std::map<std::size_t, Barrier> barriers;
  const auto each_member = [&](auto visit) {
    for (JobRank& rank : ranks_) {
      for (std::size_t at = 0; at < rank.tasks.meetings.size(); ++at) {
        const CollectiveCall& call = rank.profile->collectives[at];
        const Meeting& meeting = rank.tasks.meetings[at];
        if (!call.waiting || meeting.arrival == kNone) continue;
        visit(rank, call, meeting, graph.duration(rank.first_task + RankTasks::kOrigin) + meeting.began);
      }
    }
  };
  each_member([&](const JobRank& rank, const CollectiveCall& call, const Meeting& meeting, Nanoseconds began) {
    Barrier& barrier = barriers[call.collective];
    if (barrier.task == kNone) barrier.task = graph.add(rank.first_activity + RankTasks::kMarkerActivity);
    barrier.time = std::max(barrier.time, began - call.head_start);
    graph.wait(barrier.task, rank.first_task + meeting.arrival);
  });
  each_member([&](JobRank& rank, const CollectiveCall& call, const Meeting& meeting, Nanoseconds began) {
    const Barrier& barrier = barriers[call.collective];
    const Task transfer = rank.first_task + meeting.transfer;
    const Nanoseconds waited = std::clamp<Nanoseconds>(barrier.time - began, 0, graph.duration(transfer));
    graph.set_duration(transfer, graph.duration(transfer) - waited);
    graph.wait(transfer, barrier.task, std::min<Nanoseconds>(0, began + waited - barrier.time));
    Usage& usage = rank.tasks.usage[graph.kind(transfer) - rank.first_activity];
    usage.matched = true;
    usage.time -= call.budgeted ? waited : 0;
    usage.waiting += call.budgeted ? waited : 0;
  });
}

Playback Job::play(Effects effects) const {
  Playback playback{simulator_.play(std::move(effects))};
  for (const JobRank& rank : ranks_) {
    const Pace*& slowest = playback.paces.emplace_back(&rank.tasks.wall);
    double& step = playback.rank_steps.emplace_back(step_at(*slowest, playback.schedule, rank));
    for (const Pace* pace : {&rank.tasks.host, &rank.tasks.loader}) {
      if (const double other = step_at(*pace, playback.schedule, rank); other > step + 1)
        std::tie(slowest, step) = std::pair(pace, other);
    }
    playback.step += step / static_cast<double>(ranks_.size());
  }
  return playback;
}

std::vector<double> Job::step_times(const Playback& playback) const {
  std::vector<double> times(ranks_.front().tasks.steps.size());
  for (std::size_t at = 0; at < ranks_.size(); ++at) {
    const JobRank& rank = ranks_[at];
    const Pace& pace = *playback.paces[at];
    times.resize(std::min(times.size(), rank.tasks.steps.size()));
    for (std::size_t step = 0; step < times.size(); ++step) {
      const double time =
          &pace == &rank.tasks.loader ? playback.rank_steps[at] : length_of(playback.schedule, rank, pace.laps[step]);
      times[step] += time / static_cast<double>(ranks_.size());
    }
  }
  return times;
}

void Job::follow(const Playback& playback, std::size_t rank, const std::function<void(const PathPart&)>& visit,
                 std::optional<std::size_t> only_step) const {
  const JobRank& own = ranks_[rank];
  const Pace& pace = only_step ? own.tasks.wall : *playback.paces[rank];
  const double weight = weight_of(pace, own);
  const JobRank* current = &own;
  const auto on_stretch = [&](const simulate::Stretch& stretch) {
    const Index kind = simulator_.graph().kind(stretch.task);
    if (kind - current->first_activity >= current->tasks.activities.size())
      current = &*std::prev(std::ranges::upper_bound(ranks_, kind, {}, &JobRank::first_activity));
    visit(
        {stretch, current, kind - current->first_activity, weight * static_cast<double>(stretch.end - stretch.start)});
  };
  for (const Pace::Lap& lap : only_step ? std::span(pace.laps).subspan(*only_step, 1) : std::span(pace.laps))
    playback.schedule.follow_critical_path(own.first_task + lap.to, playback.schedule.end(own.first_task + lap.from),
                                           on_stretch);
}

double Job::time_in(const std::function<bool(const RankTasks&, const Activity&)>& wanted,
                    Nanoseconds Usage::* part) const {
  double time = 0;
  for (const JobRank& rank : ranks_) {
    for (Index at = 0; at < rank.tasks.activities.size(); ++at) {
      if (wanted(rank.tasks, rank.tasks.activities[at]))
        time += rank.a_step(static_cast<double>(rank.tasks.usage[at].*part));
    }
  }
  return time / static_cast<double>(ranks_.size());
}

}  // namespace eaves::analysis
