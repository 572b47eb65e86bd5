#include "warm_job.h"

#include "eaves/base/files.h"

namespace eaves::tune {
namespace {

/// The job is idle from its answer to the next request, so a late look costs more here.
constexpr Nanoseconds kWarmPollInterval = 40 * kMillisecond;

process::Launch with_switches(process::Launch job, const std::string& switches) {
  job.environment["EAVES_SWITCHES"] = switches;
  return job;
}

}  // namespace

WarmJob::WarmJob(process::Launch job, const std::string& switches, const Window& window,
                 const std::filesystem::path& run_folder)
    : job_(with_switches(std::move(job), switches), window, exchange_.path(), run_folder) {}

TimedRun WarmJob::time(const std::string& on, Nanoseconds limit) {
  const Nanoseconds start = steady_now();
  const std::filesystem::path folder = exchange_.path() / std::to_string(requests_++);
  write_file(folder / "on", on);
  const auto answered = [&](const record::JobReport& report) {
    const Trial trial = read_results(folder).trial;
    return trial.step && trial.ranks >= world_size(report);
  };
  const process::Wake wake = job_.wait(answered, limit, kWarmPollInterval);
  TimedRun run = wake == process::Wake::Ready ? read_results(folder) : job_.end(wake, limit);
  run.trial.wall = steady_now() - start;
  return run;
}

process::ProtectedFiles WarmJob::end() { return job_.end(process::Wake::Ready, 0).files; }

}  // namespace eaves::tune
