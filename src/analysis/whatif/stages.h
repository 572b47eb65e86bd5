// A rank's part in a pipeline, from the ranges that torch.distributed.pipelining puts around each pass.
#pragma once

#include "job.h"

namespace eaves::analysis {

/// Empty if the rank has no such ranges.
std::vector<PipelineStage> pipeline_stages(const JobRank& rank);

}  // namespace eaves::analysis
