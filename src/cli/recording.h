// A run of `eaves profile` as a job to forecast, or as measurements for another model.
#pragma once

#include <optional>
#include <string>

#include "command.h"
#include "eaves/analysis/profile.h"
#include "eaves/hardware/cluster.h"
#include "eaves/plan/job.h"

namespace eaves::cli {

struct Recording {
  std::string path;
  analysis::Profile profile;
  bool is_the_model = false;  ///< It was given as MODEL, and not with --calibrate.
};

std::optional<Recording> recording_from(const Invocation& invocation);

/// What --cluster and --gpu name, or else the usual node of the recorded GPU.
Cluster named_cluster(const Invocation& invocation, const std::optional<Recording>& recording);

/// Gives `job` the recording's measurements and, if it is the model, a graph in which each device has the recorded
/// batch. Throws Error if the recording cannot stand for the cluster's devices.
void apply_recording(const Recording& recording, const Cluster& cluster, plan::TrainingJob& job);

}  // namespace eaves::cli
