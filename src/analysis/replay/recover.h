// Recovers a rank's tasks, and what each waited for, from its trace.
#pragma once

#include "builder.h"

namespace eaves::analysis {

RankTasks recover_tasks(const Attribution& facts, const WorkRows& rows, const RankCollectives& collectives);

/// A CPU job's tasks as they would be on a GPU: each operator is launched by one thread and runs on one stream. Both
/// tasks have the operator's recorded time, which a what-if must replace.
RankTasks offload_tasks(const Attribution& facts, const WorkRows& rows);

}  // namespace eaves::analysis
