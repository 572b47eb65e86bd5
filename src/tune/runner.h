// One timed run of a real job. The other end is python/eaves/recorder/tuning/stopwatch.py.
#pragma once

#include <functional>

#include "eaves/record/channel.h"
#include "eaves/record/record.h"
#include "eaves/tune/tuning.h"
#include "settings.h"

namespace eaves::tune {

/// Which steps to time.
struct Window {
  record::StepSource step_source = record::StepSource::Optimizer;
  int skip = 3;
  int steps = 1;
  Nanoseconds at_least = 0;  ///< More steps are timed until they have taken this long.
};

struct TimedRun {
  Trial trial;
  int steps_seen = 0;        ///< Skipped ones included.
  bool ended_early = false;  ///< The job ended well before any step could be timed.
  std::optional<TensorFlowSetup> tensorflow;
  process::ProtectedFiles files;
};

/// A job that runs with its output hidden, and writes its times into `results`. It leaves nothing running, and every
/// file as it was. The job's versions replace those of the trial before, under `run_folder`.
class RunningJob {
 public:
  RunningJob(process::Launch job, const Window& window, const std::filesystem::path& results,
             const std::filesystem::path& run_folder);

  /// Until `ready`, which is asked once in each `interval`, or until the job fails or ends.
  process::Wake wait(const std::function<bool(const record::JobReport&)>& ready, Nanoseconds limit,
                     Nanoseconds interval);
  /// Ends the job, and says what became of it after that wait.
  TimedRun end(process::Wake wake, Nanoseconds limit);

 private:
  std::filesystem::path results_;
  TemporaryFolder logs_;
  record::Channel channel_;
  process::Child child_;
};

/// Polling takes time from the job on a small machine, so it is rare.
inline constexpr Nanoseconds kPollInterval = 100 * kMillisecond;

Nanoseconds steady_now();

/// What each rank has written into `results`, with the time of the slowest.
TimedRun read_results(const std::filesystem::path& results);
/// The ranks of the job whose processes have reported.
int world_size(const record::JobReport& report);

/// Runs the job until it has been timed or `limit` has passed.
TimedRun time_job(process::Launch job, const Window& window, Nanoseconds limit,
                  const std::filesystem::path& run_folder);

}  // namespace eaves::tune
