// The flags that `plan` and `estimate` share: how the job is trained, and its layout.
#pragma once

#include <vector>

#include "command.h"
#include "eaves/plan/job.h"
#include "recording.h"

namespace eaves::cli {

std::vector<Option> layout_options();
std::vector<Option> training_options();

plan::LayoutChoices choices_from(const Invocation& invocation);
/// Loads the model. What it cannot take of the flags goes into its graph's notes.
plan::TrainingJob job_from(const Invocation& invocation, const Cluster& cluster,
                           const std::optional<Recording>& recording);

}  // namespace eaves::cli
