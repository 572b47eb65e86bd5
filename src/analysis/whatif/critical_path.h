// A playback's critical path, as people read it.
#pragma once

#include "job.h"

namespace eaves::analysis {

struct PathLabel {
  PathKind kind = PathKind::Host;
  std::string_view name;
  Line line = Line::Python;
};
PathLabel label_of(const PathPart& part);

CriticalPath critical_path(const Job& job, const Playback& playback);

/// Adds a track with the critical path to the timeline of the job's rank at position `rank`.
void add_to_timeline(const Job& job, const Playback& playback, std::size_t rank, StepTimeline& timeline);

}  // namespace eaves::analysis
