// All ranks' tasks as one graph, joined at their collectives.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "eaves/analysis/profile.h"
#include "eaves/simulate/simulator.h"
#include "replay/tasks.h"

namespace eaves::analysis {

/// One for each activity of each rank, in order.
using Effects = std::vector<simulate::Effect>;

struct JobRank {
  const RankProfile* profile = nullptr;
  RankTasks tasks;  ///< Without their graph.
  Index first_activity = 0;
  Task first_task = 0;

  /// A sum over the steps, as a mean.
  [[nodiscard]] double a_step(double sum) const { return sum / static_cast<double>(tasks.steps.size()); }
};

struct Playback {
  simulate::Schedule schedule;
  std::vector<double> rank_steps;  ///< Each rank's mean step.
  std::vector<const Pace*> paces;  ///< That set them.
  double step = 0;                 ///< The mean rank's.
};

/// A stretch of a critical path, and what it adds to its rank's mean step.
struct PathPart {
  simulate::Stretch stretch;
  const JobRank* rank = nullptr;  ///< On which it ran.
  Index activity = kNone;         ///< Of that rank.
  double time = 0;
};

class Job {
 public:
  /// `ranks` must have been through match_collectives, and must outlive the job.
  Job(std::span<const RankProfile> ranks, std::vector<RankTasks> tasks);

  [[nodiscard]] std::span<const JobRank> ranks() const { return ranks_; }
  [[nodiscard]] const simulate::Graph& graph() const { return simulator_.graph(); }
  [[nodiscard]] Effects no_change() const { return Effects(activity_count_); }
  [[nodiscard]] Playback play(Effects effects) const;
  /// The mean rank's time in each step that all ranks have.
  [[nodiscard]] std::vector<double> step_times(const Playback& playback) const;

  /// Follows the critical path of each of a rank's steps, or of just one by the wall clock, from its end back.
  void follow(const Playback& playback, std::size_t rank, const std::function<void(const PathPart&)>& visit,
              std::optional<std::size_t> only_step = {}) const;

  /// The mean rank's time a step in the activities that `wanted` accepts.
  [[nodiscard]] double time_in(const std::function<bool(const RankTasks&, const Activity&)>& wanted,
                               Nanoseconds Usage::* part = &Usage::time) const;

 private:
  simulate::Graph join(std::span<const RankProfile> ranks, std::vector<RankTasks> tasks);
  void join_collectives(simulate::Graph& graph);

  std::vector<JobRank> ranks_;
  Index activity_count_ = 0;
  simulate::Simulator simulator_;
};

/// Host time that goes into dispatching operators and launching kernels, with the Python that leads from one to the
/// next.
bool is_dispatch(const Activity& activity);
/// Python that does something of its own.
bool is_long_python(const Activity& activity);

}  // namespace eaves::analysis
