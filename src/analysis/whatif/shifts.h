// A change, as what it does to each of a job's activities.
#pragma once

#include <string>
#include <vector>

#include "eaves/analysis/scenario.h"
#include "job.h"

namespace eaves::analysis {

/// The low end is that of the shortest step.
struct Shift {
  Estimate scale = Estimate::exactly(1);
  Estimate extra;  ///< Nanoseconds a task.
  bool waits = true;
};

struct Shifts {
  std::vector<Shift> of_activities;  ///< In the order of Effects.
  std::vector<std::string> assumptions;
  const RankProfile* unmovable =
      nullptr;  ///< A rank whose work cannot be moved to the other GPU, as too little is known.
  /// Workers that kept up may have only just done so. If they get slower, the step may grow by this factor; else 0.
  double hidden_loader_scale = 0;
};

/// Throws UsageError as `select` does.
Shifts shifts_of(const Job& job, const Scenario& change);

}  // namespace eaves::analysis
