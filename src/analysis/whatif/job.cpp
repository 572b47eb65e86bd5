#include "job.h"

#include <algorithm>
#include <map>

namespace eaves::analysis {
namespace {

double length_of(const simulate::Schedule& schedule, const JobRank& rank, const StepMarkers& step, bool on_host) {
  return static_cast<double>(schedule.end(rank.first_task + (on_host ? step.host_end : step.wall_end)) -
                             schedule.end(rank.first_task + (on_host ? step.host_start : step.wall_start)));
}

double mean_length(const simulate::Schedule& schedule, const JobRank& rank, bool on_host) {
  double sum = 0;
  for (const StepMarkers& step : rank.tasks.steps) sum += length_of(schedule, rank, step, on_host);
  return rank.a_step(sum);
}

}  // namespace

bool is_dispatch(const Activity& activity) {
  return (activity.line == Line::Launching || activity.has(mark::kBrief)) && !activity.has(mark::kCompilation);
}

Job::Job(std::span<const RankProfile> ranks, std::vector<RankTasks> tasks) : simulator_(join(ranks, std::move(tasks))) {
  for (JobRank& rank : ranks_) {
    double on_host = 0;
    for (const StepMarkers& step : rank.tasks.steps) on_host += static_cast<double>(step.host_time);
    const auto wall = static_cast<double>(rank.profile->mean_step.duration());
    if (rank.a_step(on_host) > wall) rank.host_weight = wall / rank.a_step(on_host);
  }
}

simulate::Graph Job::join(std::span<const RankProfile> ranks, std::vector<RankTasks> tasks) {
  constexpr Nanoseconds kLongestHeadStart = Nanoseconds{1} << 50;
  const Nanoseconds earliest = std::ranges::min_element(ranks, {}, &RankProfile::aligned_start)->aligned_start;
  simulate::Graph graph;
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    tasks[at].graph.set_duration(RankTasks::kOrigin, std::min(ranks[at].aligned_start - earliest, kLongestHeadStart));
    const Task first_task = graph.append(std::move(tasks[at].graph), activity_count_);
    ranks_.push_back({&ranks[at], std::move(tasks[at]), activity_count_, first_task});
    activity_count_ += static_cast<Index>(ranks_.back().tasks.activities.size());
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
        visit(rank, call, meeting, graph.duration(rank.first_task + RankTasks::kOrigin) + meeting.arrived);
      }
    }
  };
  each_member([&](const JobRank& rank, const CollectiveCall& call, const Meeting& meeting, Nanoseconds arrived) {
    Barrier& barrier = barriers[call.collective];
    if (barrier.task == kNone) barrier.task = graph.add(rank.first_activity + RankTasks::kMarkerActivity);
    barrier.time = std::max(barrier.time, arrived);
    graph.wait(barrier.task, rank.first_task + meeting.arrival);
  });
  each_member([&](JobRank& rank, const CollectiveCall& call, const Meeting& meeting, Nanoseconds arrived) {
    const Barrier& barrier = barriers[call.collective];
    const Task transfer = rank.first_task + meeting.transfer;
    const Nanoseconds waited = std::min(barrier.time - arrived, graph.duration(transfer));
    graph.set_duration(transfer, graph.duration(transfer) - waited);
    graph.wait(transfer, barrier.task, arrived + waited - barrier.time);
    Usage& usage = rank.tasks.usage[graph.kind(transfer) - rank.first_activity];
    usage.matched = true;
    usage.time -= call.budgeted ? waited : 0;
    usage.waiting += call.budgeted ? waited : 0;
  });
}

/// A device that starts with a backlog can run its recorded steps faster than the host would feed it in the long run,
/// so the slower of the two sets the pace.
Playback Job::play(Effects effects) const {
  Playback playback{simulator_.play(std::move(effects))};
  for (const JobRank& rank : ranks_) {
    const double wall = mean_length(playback.schedule, rank, false);
    const double host = mean_length(playback.schedule, rank, true) * rank.host_weight;
    const bool by_host = host > wall + 1;
    playback.paced_by_host.push_back(by_host);
    playback.rank_steps.push_back(by_host ? host : wall);
    playback.step += playback.rank_steps.back() / static_cast<double>(ranks_.size());
  }
  return playback;
}

std::vector<double> Job::step_times(const Playback& playback) const {
  std::vector<double> times(ranks_.front().tasks.steps.size());
  for (std::size_t at = 0; at < ranks_.size(); ++at) {
    const JobRank& rank = ranks_[at];
    times.resize(std::min(times.size(), rank.tasks.steps.size()));
    for (std::size_t step = 0; step < times.size(); ++step) {
      times[step] += length_of(playback.schedule, rank, rank.tasks.steps[step], playback.paced_by_host[at]) /
                     static_cast<double>(ranks_.size());
    }
  }
  return times;
}

void Job::follow(const Playback& playback, std::size_t rank, const std::function<void(const PathPart&)>& visit,
                 std::optional<std::size_t> only_step) const {
  const JobRank& own = ranks_[rank];
  const bool on_host = playback.paced_by_host[rank];
  const double weight = own.a_step(on_host ? own.host_weight : 1);
  const JobRank* current = &own;
  const auto on_stretch = [&](const simulate::Stretch& stretch) {
    const Index kind = simulator_.graph().kind(stretch.task);
    if (kind - current->first_activity >= current->tasks.activities.size())
      current = &*std::prev(std::ranges::upper_bound(ranks_, kind, {}, &JobRank::first_activity));
    visit(
        {stretch, current, kind - current->first_activity, weight * static_cast<double>(stretch.end - stretch.start)});
  };
  for (std::size_t at = only_step.value_or(0); at < (only_step ? *only_step + 1 : own.tasks.steps.size()); ++at) {
    const StepMarkers& step = own.tasks.steps[at];
    playback.schedule.follow_critical_path(
        own.first_task + (on_host ? step.host_end : step.wall_end),
        playback.schedule.end(own.first_task + (on_host ? step.host_start : step.wall_start)), on_stretch);
  }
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
