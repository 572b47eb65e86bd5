// Why a layout cannot be had. Each function returns an empty text if it can.
#pragma once

#include <string>

#include "eaves/hardware/cluster.h"
#include "eaves/plan/job.h"
#include "lowering/outline.h"

namespace eaves::plan {

std::string refuse_choices(const TrainingJob& job, const Outline& outline, const Cluster& cluster,
                           const LayoutChoices& choices);
/// Its tp and cp.
std::string refuse_split(const TrainingJob& job, const Outline& outline, const JobLayout& layout);
std::string refuse_experts(const TrainingJob& job, const Outline& outline, const JobLayout& layout);
std::string refuse_pipeline(const Outline& outline, const JobLayout& layout);
std::string refuse_batch(const Outline& outline, const JobLayout& layout);

}  // namespace eaves::plan
