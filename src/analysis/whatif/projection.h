#pragma once

#include "predictor.h"

namespace eaves::analysis {

/// `moved` is the job whose tasks run on a GPU: `recorded` itself, unless that ran on a CPU.
Projection project(const Profile& profile, const Predictor& recorded, const Predictor& moved, const Device& target);

/// Why a rank's work cannot be moved to another GPU, and what to do about it.
std::string why_unmovable(const RankProfile& rank);

}  // namespace eaves::analysis
