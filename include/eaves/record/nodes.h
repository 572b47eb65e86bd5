// Running a job on several nodes. This program cannot reach them, so the user's launcher starts it on each.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eaves/record/record.h"

namespace eaves::record {

/// A shell line that runs the words after it once on each of `nodes` nodes: the user's, or else Slurm's. Throws
/// UsageError if there is neither.
std::string launcher_line(const std::optional<std::string>& launcher, const std::string& nodes);

/// Runs `eaves ARGUMENTS -- JOB` on each node.
process::Launch on_each_node(const std::string& launcher_line, const std::vector<std::string>& arguments,
                             const process::Launch& job);

/// The nodes must share `request.folder`.
Recording record_on_nodes(const std::string& launcher_line, const RecordRequest& request);

}  // namespace eaves::record
