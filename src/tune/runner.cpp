#include "runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>

#include "eaves/base/json.h"
#include "eaves/record/job_files.h"
#include "eaves/record/job_output.h"

namespace eaves::tune {
namespace fs = std::filesystem;
namespace {

using State = record::ProcessReport::State;

/// Whether every rank has been timed. A helper process that merely ran a model is not waited for.
bool finished(const record::JobReport& report) {
  bool timed = false;
  bool waiting = false;
  for (const record::ProcessReport& process : report.processes) {
    const bool done = process.state == State::Held || process.state == State::Done;
    timed = timed || done;
    waiting = waiting || (!done && process.world_size > 1);
  }
  return timed && !waiting;
}

void add_rank(const Json& json, TimedRun& run) {
  Trial& trial = run.trial;
  run.steps_seen = std::max(run.steps_seen, static_cast<int>(json["steps_seen"].integer().value_or(0)));
  const auto steps = static_cast<int>(json["steps"].integer().value_or(0));
  if (steps < 1) return;
  const bool first_rank = !trial.step;
  trial.step = std::max({trial.step.value_or(1), json["elapsed_ns"].integer().value_or(0) / steps});
  trial.peak_resident = std::max(trial.peak_resident, json["peak_resident_bytes"].integer().value_or(0));
  if (const auto reserved = json["peak_reserved_bytes"].integer())
    trial.peak_reserved = std::max(trial.peak_reserved.value_or(0), *reserved);
  if (!first_rank) return;
  trial.steps = steps;
  trial.page_faults = json["page_faults"].number().value_or(0) / steps;
  trial.threads = static_cast<int>(json["threads"].integer().value_or(1));
  if (json["tensorflow"].present()) {
    run.tensorflow = {.inter_op_threads = static_cast<int>(json["inter_op_threads"].integer().value_or(1)),
                      .onednn = json["onednn"].boolean().value_or(false),
                      .script_sets_threads = json["script_sets_threads"].boolean().value_or(false),
                      .script_sets_inter_op_threads = json["script_sets_inter_op_threads"].boolean().value_or(false)};
  }
  trial.model_calls = json["model_calls"].integer().value_or(0);
  for (const Json& size : json["input_shape"].items()) trial.input_shape.push_back(size.integer().value_or(0));
  for (const Json& name : json["applied"].items()) trial.applied.insert(name.text().value_or(""));
  for (const auto& [part, values] : json["fingerprint"].members()) {
    for (const Json& value : values.items()) {
      trial.fingerprint[part].push_back(value.number().value_or(std::numeric_limits<double>::quiet_NaN()));
    }
  }
}

process::Launch timed_launch(process::Launch job, const Window& window, const fs::path& log,
                             const fs::path& run_folder) {
  job.log = log.string();
  job.environment["EAVES_TIME_SECONDS"] = fmt::format("{}", static_cast<double>(window.at_least) / kSecond);
  job.environment["PYTHONHASHSEED"] = "0";  // A vocabulary built from a set would differ from run to run.
  const fs::path versions = run_folder / record::kJobFilesFolder / "last-trial";
  std::error_code ignored;
  fs::remove_all(versions, ignored);
  // The run that was profiled has left whatever the job downloads or prepares.
  return record::with_protection(std::move(job), versions, [] { return false; });
}

}  // namespace

Nanoseconds steady_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int world_size(const record::JobReport& report) {
  int size = 1;
  for (const record::ProcessReport& process : report.processes) size = std::max(size, process.world_size);
  return size;
}

TimedRun read_results(const fs::path& results) {
  std::set<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(results)) {
    if (file.extension() == ".json" && file.filename().string().starts_with("rank")) files.insert(file);
  }
  TimedRun run;
  for (const fs::path& file : files) add_rank(Json::parse(read_file(file), file.string()), run);
  run.trial.ranks = std::max(1, static_cast<int>(files.size()));
  return run;
}

RunningJob::RunningJob(process::Launch job, const Window& window, const fs::path& results, const fs::path& run_folder)
    : results_(results),
      channel_(record::RecordRequest{.skip = window.skip, .steps = window.steps, .step_source = window.step_source}),
      child_(timed_launch(channel_.inject(std::move(job), results), window, logs_.path() / "output", run_folder)) {}

process::Wake RunningJob::wait(const std::function<bool(const record::JobReport&)>& ready, Nanoseconds limit,
                               Nanoseconds interval) {
  const Nanoseconds deadline = steady_now() + limit;
  while (steady_now() < deadline) {
    const process::Wake wake = child_.wait(std::clamp<Nanoseconds>(deadline - steady_now(), 1, interval));
    if (wake != process::Wake::TimedOut) return wake;
    const record::JobReport report = channel_.read();
    if (std::ranges::count(report.processes, State::Failed, &record::ProcessReport::state) > 0)
      return process::Wake::Exited;
    if (ready(report)) return process::Wake::Ready;
  }
  return process::Wake::TimedOut;
}

TimedRun RunningJob::end(process::Wake wake, Nanoseconds limit) {
  const process::Exit exit = child_.kill();
  TimedRun run = read_results(results_);
  run.files = child_.files();
  const record::JobReport report = channel_.read();
  const auto fail = [&](Trial::Status status, std::string problem) {
    run.trial = {.status = status, .problem = std::move(problem)};
  };
  if (const auto failed = std::ranges::find(report.processes, State::Failed, &record::ProcessReport::state);
      wake == process::Wake::Interrupted) {
    fail(Trial::Status::Interrupted, "interrupted");
  } else if (failed != report.processes.end()) {
    fail(Trial::Status::Failed, failed->failure);
  } else if (wake == process::Wake::TimedOut) {
    fail(Trial::Status::TimedOut, fmt::format("it had not finished its steps after {}", format_time(limit)));
  } else if (wake == process::Wake::Exited && !exit.success()) {
    fail(Trial::Status::Failed,
         record::describe_crash(exit, record::cause_in(record::tail_of(logs_.path() / "output"))));
  } else if (!run.trial.step) {
    run.ended_early = true;
    fail(Trial::Status::Failed,
         fmt::format("the job ended after {}, too few to time", counted(run.steps_seen, "step")));
  }
  return run;
}

TimedRun time_job(process::Launch job, const Window& window, Nanoseconds limit, const fs::path& run_folder) {
  const Nanoseconds start = steady_now();
  const TemporaryFolder results;
  RunningJob running(std::move(job), window, results.path(), run_folder);
  TimedRun run = running.end(running.wait(finished, limit, kPollInterval), limit);
  run.trial.wall = steady_now() - start;
  return run;
}

}  // namespace eaves::tune
