// Analyses one trace.
#pragma once

#include <filesystem>
#include <optional>

#include "eaves/analysis/analyze.h"
#include "eaves/trace/trace.h"
#include "events/event_table.h"
#include "replay/tasks.h"

namespace eaves::analysis {

/// What a trace lacks, for the warnings that say how to record it.
struct Gaps {
  bool shapes = false;
  bool memory = false;
  bool unexplained_idle = false;  ///< Queued work waited far longer than a launch takes.
  bool gpu_events = false;        ///< Although there are signs of a GPU.
  bool starting_up = false;       ///< Much of the step goes to loading kernels.
  std::int64_t graph_kernels = 0;
};

struct AnalyzedTrace {
  RankProfile profile;
  trace::Diagnostics diagnostics;
  Gaps gaps;
  RankTasks tasks;
  std::optional<RankTasks> offloaded;  ///< For a CPU job, with Options::project.
  EventRows events;
};

/// Leaves `profile.rank` to the caller. `ranks` is how many traces are read with it, itself included.
AnalyzedTrace analyze_trace(const trace::Trace& trace, const std::filesystem::path& file, const Options& options,
                            std::size_t ranks, int threads, EventTable* events = nullptr);

}  // namespace eaves::analysis
