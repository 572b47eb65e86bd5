// Running a job at every combination of some settings, or reading one trace for each.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "eaves/analysis/analyze.h"
#include "eaves/record/parameters.h"
#include "eaves/record/record.h"
#include "eaves/sweep/trajectory.h"

namespace eaves::sweep {

/// Any of these may be empty.
struct SweepListener {
  std::function<void(const std::string&)> note;
  std::function<void(std::size_t index, std::size_t count, const SweepPoint&)> starting;
  /// `log` holds the job's output, and is empty unless the job has just run.
  std::function<void(std::size_t index, std::size_t count, const SweepPoint&, const std::filesystem::path& log)> done;
};

struct SweepRequest {
  static constexpr int kDefaultSkip = 10;
  static constexpr int kDefaultSteps = 2;

  std::vector<record::Parameter> axes;  ///< The last varies fastest. With none, threads vary, or the traces do.
  std::vector<std::string> command;     ///< Or else:
  std::vector<std::string> traces;      ///< One path with `{NAME}` in it, or one path for each point.

  std::optional<std::filesystem::path> folder;  ///< By default this sweep's unfinished one, or else a new one.
  int skip = kDefaultSkip;                      ///< All but the first and last of these steps are timed.
  int steps = kDefaultSteps;
  std::optional<record::StepSource> step_source;
  std::optional<Nanoseconds> timeout;  ///< For each run of the job.
  bool retry = false;                  ///< Run again the points that went wrong before.

  std::optional<std::string> launcher;  ///< For the nodes axis: the start of a shell line, with `{nodes}` in it.

  analysis::Options analysis;
  std::optional<Bytes> memory;  ///< What one rank may use, for predicting the largest batch.
  SweepListener listener;
};

struct Sweep {
  std::string subject;  ///< The command or the traces, as typed. Like all text here, it holds no secret.
  std::optional<std::filesystem::path> folder;
  std::vector<record::Parameter> axes;
  std::vector<SweepPoint> points;
  std::vector<Trajectory> trajectories;
  std::vector<analysis::Warning> warnings;
  bool interrupted = false;
};

/// Leaves nothing running, and reuses the points that the folder already holds for the same job. Throws UsageError
/// before anything runs, and Error if the folder cannot be written. What befalls a job is in its point.
Sweep run_sweep(SweepRequest request);

}  // namespace eaves::sweep
