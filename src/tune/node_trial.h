// One timed run of a job on several nodes. A copy of this program watches each node's part, and protects its files.
#pragma once

#include <string>

#include "runner.h"

namespace eaves::tune {

/// As `time_job`. The nodes must share `run_folder`.
TimedRun time_on_nodes(const std::string& launcher, const process::Launch& job, const Window& window, Nanoseconds limit,
                       const std::filesystem::path& run_folder);

}  // namespace eaves::tune
