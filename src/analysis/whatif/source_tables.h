// A rank's critical path, by the lines of the user's code.
#pragma once

#include "job.h"

namespace eaves::analysis {

/// Time that the rank waits for another goes to the line of the collective in which it waits.
SourceTables source_tables(const Job& job, const Playback& playback, std::size_t rank);

}  // namespace eaves::analysis
