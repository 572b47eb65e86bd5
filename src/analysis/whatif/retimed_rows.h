// What a rank's recorded work would take on another GPU or in another precision.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eaves/analysis/profile.h"
#include "eaves/analysis/scenario.h"

namespace eaves::analysis {

struct RetimedRows {
  std::vector<Estimate> scales;  ///< For each row, its new time over its recorded one.
  std::vector<std::string> assumptions;
};

/// Under a change of precision, only matrix work is retimed here. Nothing if the work is to move to another GPU, and
/// the recording has neither modelled work nor a GPU's roofs to scale by.
std::optional<RetimedRows> retime_rows(const RankProfile& rank, const std::vector<WorkRow>& rows,
                                       const Scenario& change);

/// Whether `precision` would change the type of the row's matrix work.
bool converts(const WorkRow& row, const Precision& precision);

}  // namespace eaves::analysis
