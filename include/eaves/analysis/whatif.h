// What a recorded job's step would take after a change.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "eaves/analysis/analyze.h"
#include "eaves/analysis/scenario.h"

namespace eaves::analysis {

struct WhatIf {
  Profile recorded;  ///< With its replay, and without findings.
  Scenario change;
  Estimate step;  ///< Nanoseconds, for the mean rank.
  CriticalPath critical_path;
  std::vector<std::string> assumptions;
};

/// Takes paths as `analyze` does. Throws UsageError if a pattern matches nothing, and Error if the recording says too
/// little to move its work to another GPU.
WhatIf what_if(std::span<const std::filesystem::path> paths, const Scenario& change, const Options& options = {});

}  // namespace eaves::analysis
