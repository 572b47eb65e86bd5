// Recording a few steps of an unmodified PyTorch job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/secrets.h"
#include "eaves/process/child.h"

namespace eaves::record {

// Where in a run's folder its results belong.
inline constexpr const char* kReportFile = "report.html";
inline constexpr const char* kSweepFile = "sweep.json";
inline constexpr const char* kTuningFile = "tune.json";
inline constexpr const char* kTuningReportFile = "tune.html";
inline constexpr const char* kJobFilesFolder = "job-files";  ///< The job's versions of protected files.

class FolderLock;

/// What ends a step: an optimizer's step, or the outermost forward call.
enum class StepSource : std::uint8_t { Optimizer, Forward };

std::string_view to_string(StepSource source);
std::optional<StepSource> parse_step_source(std::string_view name);

struct RecordRequest {
  process::Launch job;
  std::optional<std::filesystem::path> folder;  ///< By default a new one under ./eaves-runs.
  std::optional<int> skip;                      ///< By default 3, and more for a job that warms up for longer.
  int steps = 3;
  std::optional<StepSource> step_source;  ///< By default found from what the job does.
  bool finish = false;                    ///< Let the job run on once it has its steps, and keep what it writes.
  std::optional<Nanoseconds> timeout;     ///< A job that has not got its steps by then is killed.
  bool sample = true;                     ///< Sample CPU, memory, DRAM traffic and GPUs; see analysis/resources.h.
  std::function<void(const std::string&)> notify;  ///< Is given progress and warnings as they arise.
  bool store_ceilings = true;                      ///< They take seconds to measure if they are not cached.
  std::optional<Secrets> secrets;                  ///< By default those that the command shows.
  std::optional<std::filesystem::path> job_files;  ///< By default kJobFilesFolder in the run's folder.
  bool keep_prepared = true;  ///< New files that the job makes before it trains, such as a data set, stay.

  [[nodiscard]] Secrets secrets_to_mask() const { return secrets.value_or(Secrets(job.argv)); }
};

enum class Outcome : std::uint8_t {
  Complete,
  Short,  ///< The job ended well, with some steps recorded but fewer than were asked for.
  Crashed,
  Interrupted,
  RecorderFailed,
  NoPython,
  NoTorch,
  NoSteps,
  TooFewSteps,  ///< The job stepped, but ended before any step was recorded.
  TimedOut,
};

/// "complete", "no_steps".
std::string_view to_string(Outcome outcome);

struct Verdict {
  Outcome outcome = Outcome::Complete;
  std::string message;  ///< What happened and what to do about it; empty when Complete.

  [[nodiscard]] bool failed() const { return outcome != Outcome::Complete && outcome != Outcome::Short; }
};

struct Recording {
  std::filesystem::path folder;
  std::shared_ptr<const FolderLock> lock;     ///< Keeps later runs from moving this one aside while it is in use.
  std::vector<std::filesystem::path> traces;  ///< By rank, other nodes' included. A failed job may have some.
  Verdict verdict;
  process::Exit exit;
  int steps_seen = 0;  ///< By the process that got furthest.
};

/// Runs the job until it has its steps, and leaves nothing running and, without `finish`, every file as it was.
/// The folder gets one trace a rank, the samples, run.json and this machine's ceilings. An earlier run in the folder is
/// moved to a subfolder. Throws Error only if the job cannot be started or the folder cannot be written: what befalls
/// the job is in the verdict.
Recording record(const RecordRequest& request);

}  // namespace eaves::record
