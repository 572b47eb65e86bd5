// Analyses the ranks whose events were left packed. A long recording is never unpacked whole: its totals are summed
// part by part, and the rest comes from a sample of its steps.
#pragma once

#include <optional>
#include <vector>

#include "rank.h"

namespace eaves::analysis {

struct PackedRank {
  trace::Trace outline;
  std::filesystem::path file;
  AnalyzedTrace* result = nullptr;
};

/// `ranks_in_job` is as for analyze_trace. For a long recording, returns a warning that says what was done.
std::optional<Warning> analyze_packed(std::vector<PackedRank> ranks, const Options& options, std::size_t ranks_in_job,
                                      int threads);

}  // namespace eaves::analysis
