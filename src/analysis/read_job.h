// Reads each rank's trace, and matches the ranks' collectives.
#pragma once

#include "eaves/analysis/analyze.h"
#include "replay/tasks.h"

namespace eaves::analysis {

/// In the order of the profile's ranks.
struct JobTasks {
  std::vector<RankTasks> recorded;
  std::vector<RankTasks> offloaded;  ///< For the ranks that ran on a CPU, with Options::project.
};

JobTasks read_job(std::span<const std::filesystem::path> paths, const Options& options, Profile& profile);

}  // namespace eaves::analysis
