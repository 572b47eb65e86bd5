#include "eaves/record/record.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <set>

#include "eaves/analysis/analyze.h"
#include "eaves/base/environment.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/hardware/measure.h"
#include "eaves/record/channel.h"
#include "eaves/record/folder_lock.h"
#include "eaves/record/job_files.h"
#include "eaves/record/run_folder.h"
#include "run_keys.h"
#include "sampling/sampler.h"
#include "verdict.h"

namespace eaves::record {
namespace fs = std::filesystem;
namespace {

using Clock = std::chrono::steady_clock;

constexpr Nanoseconds kPollInterval = 100 * kMillisecond;
/// For an interrupted job to save its trace, and perhaps a checkpoint.
constexpr Nanoseconds kInterruptGrace = 30 * kSecond;
constexpr Nanoseconds kLongSilence = 60 * kSecond;

/// The rank that this program was itself started as, by torchrun or by Slurm.
std::optional<int> own_rank() {
  for (const char* name : {"RANK", "SLURM_PROCID"}) {
    if (const auto value = environment_variable(name)) return parse_integer(*value);
  }
  return std::nullopt;
}

/// Passes each message on once, however many ranks send it and however often it is read.
class Narrator {
 public:
  explicit Narrator(const RecordRequest& request) : request_(&request) {}

  void say(const std::string& message) {
    if (request_->notify && said_.insert(message).second) request_->notify(message);
  }

  void follow(const JobReport& report, Nanoseconds quiet) {
    bool stepped = false;
    for (const ProcessReport& process : report.processes) {
      stepped = stepped || process.steps_seen > 0;
      for (const std::string& note : process.notes) say(note);
      if (process.state == ProcessReport::State::Provisional && !request_->finish) {
        say("recorded forward calls, and waiting in case training follows; `--step-on forward` does not wait");
      }
    }
    if (!stepped && quiet >= kLongSilence) say("still waiting for the job's first step");
  }

 private:
  const RecordRequest* request_;
  std::set<std::string> said_;
};

process::Wake supervise(process::Child& child, const Channel& channel, const fs::path& folder,
                        const RecordRequest& request, Narrator& narrator, std::optional<Sampler>& sampler) {
  std::pair<JobReport, int> last;
  const Clock::time_point started = Clock::now();
  Clock::time_point changed = started;
  for (;;) {
    if (const auto wake = child.wait(kPollInterval); wake != process::Wake::TimedOut) return wake;
    std::pair now(channel.read(), static_cast<int>(traces_in(folder).size()));
    if (now != last) changed = Clock::now();
    last = std::move(now);
    const Nanoseconds quiet = std::chrono::nanoseconds(Clock::now() - changed).count();
    narrator.follow(last.first, quiet);
    if (sampler) sampler->follow(last.first);
    if (!request.finish && can_stop(last.first, last.second, quiet)) return process::Wake::Ready;
    if (request.timeout && Clock::now() - started >= std::chrono::nanoseconds(*request.timeout))
      return process::Wake::TimedOut;
  }
}

/// Removes a default folder in which nothing was recorded.
void discard_if_empty(const RecordRequest& request, const fs::path& folder) {
  std::error_code ignored;
  if (!request.folder && fs::remove(folder, ignored)) fs::remove(folder.parent_path(), ignored);
}

/// Several programs may share a machine, and would spoil each other's figures, so only the one with rank 0 measures.
void store_ceilings(const JobReport& report, const fs::path& folder, Narrator& narrator) {
  const auto saved_first = [](const ProcessReport& process) { return process.rank == 0 && process.steps_saved; };
  if (std::ranges::none_of(report.processes, saved_first)) return;
  try {
    const Machine machine =
        machine_for_recording([&](std::string_view) { narrator.say("measuring this machine's ceilings"); });
    write_file(folder / analysis::kStoredMachineFile, to_json(machine));
  } catch (const Error& error) {
    narrator.say(fmt::format("the run has no ceilings: {}", error.what()));
  }
}

/// A job that is killed cannot end its progress bar's line, or show again the cursor that it hid.
void tidy_after_kill(const process::Launch& job) {
  if (!job.log.empty() || job.output == process::Output::Capture) return;
  fmt::print(stderr, "{}\n", isatty(STDERR_FILENO) != 0 ? "\x1b[0m\x1b[?25h" : "");
}

process::Launch launch_for(const RecordRequest& request, const Channel& channel, const fs::path& folder) {
  process::Launch job = channel.inject(request.job, folder);
  if (request.finish) return job;
  const auto began = [](const ProcessReport& process) { return process.step_source || process.steps_seen > 0; };
  return with_protection(std::move(job), request.job_files.value_or(folder / kJobFilesFolder),
                         [&channel, began, keep = request.keep_prepared] {
                           return keep && std::ranges::none_of(channel.read().processes, began);
                         });
}

JobReport run_job(const RecordRequest& request, Recording& recording, Narrator& narrator) {
  const fs::path& folder = recording.folder;
  const Channel channel(request);
  std::optional<Sampler> sampler;
  if (request.sample) sampler.emplace(folder);
  process::Child child(launch_for(request, channel, folder));
  if (sampler) sampler->start();
  const process::Wake wake = supervise(child, channel, folder, request, narrator, sampler);
  if (sampler && wake == process::Wake::Ready) sampler->stop();
  const bool interrupted = wake == process::Wake::Interrupted;
  if (interrupted) narrator.say("stopping the job; interrupt again to kill it");
  recording.exit = wake == process::Wake::Ready || wake == process::Wake::TimedOut
                       ? child.kill()
                       : child.stop(interrupted ? child.interruption() : SIGTERM, kInterruptGrace);
  if (recording.exit.signal == SIGKILL) tidy_after_kill(request.job);
  for (const std::string& sentence : describe(child.files())) narrator.say(sentence);
  JobReport report = channel.read();
  if (sampler) {
    sampler->stop();
    if (const auto failure = sampler->store(report)) narrator.say("the run has no samples: " + *failure);
    await_other_samples(folder, report);
  }
  for (const ProcessReport& process : report.processes) {
    for (const std::string& note : process.notes) narrator.say(note);
    recording.steps_seen = std::max(recording.steps_seen, process.steps_seen);
  }
  recording.verdict = judge(report, request, wake, recording.exit);
  return report;
}

}  // namespace

Recording record(const RecordRequest& request) {
  Narrator narrator(request);
  Recording recording{.folder = request.folder ? *request.folder : make_new_folder("eaves-runs")};
  recording.lock = std::make_shared<FolderLock>(recording.folder, FolderLock::Use::WithOtherNodes);
  if (const auto aside = recording.lock->has_claims() ? std::nullopt : prepare_folder(recording.folder, own_rank())) {
    narrator.say(fmt::format("moved an earlier run to {}", aside->string()));
  }
  JobReport report;
  try {
    report = run_job(request, recording, narrator);
  } catch (const Error&) {
    discard_if_empty(request, recording.folder);
    throw;
  }
  if (report.folder_taken) refuse_busy_folder(recording.folder);
  for (const auto& [rank, path] : traces_in(recording.folder)) recording.traces.push_back(path);
  if (recording.traces.empty() && !request.folder) {
    discard_if_empty(request, recording.folder);
  } else {
    write_file(recording.folder / kRunFile, json_of(run_keys, request, recording));
    if (request.store_ceilings) store_ceilings(report, recording.folder, narrator);
  }
  return recording;
}

}  // namespace eaves::record
