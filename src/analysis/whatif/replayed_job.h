// A job, replayed and ready for what-ifs.
#pragma once

#include <optional>

#include "predictor.h"
#include "read_job.h"

namespace eaves::analysis {

class ReplayedJob {
 public:
  /// Fills `profile.replay`, and what follows from it in the ranks, which must outlive this.
  ReplayedJob(JobTasks tasks, Profile& profile);
  ReplayedJob(const ReplayedJob&) = delete;
  ReplayedJob& operator=(const ReplayedJob&) = delete;

  [[nodiscard]] const Predictor& recorded() const { return recorded_->predictor; }
  /// With Options::project, a CPU job as it would be on a GPU. Otherwise the job as recorded.
  [[nodiscard]] const Predictor& on_gpu() const { return offloaded_ ? offloaded_->predictor : recorded(); }

 private:
  struct Playable {
    Playable(const Profile& profile, std::vector<RankTasks> tasks)
        : job(profile.ranks, std::move(tasks)), predictor(job) {}

    Job job;
    Predictor predictor;
  };

  std::optional<Playable> recorded_;
  std::optional<Playable> offloaded_;
};

}  // namespace eaves::analysis
