#include "eaves/tune/tune.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "eaves/analysis/analyze.h"
#include "eaves/analysis/cpu_wait.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/process/interruption.h"
#include "eaves/process/python.h"
#include "eaves/record/nodes.h"
#include "eaves/record/run_folder.h"
#include "node_trial.h"
#include "runner.h"
#include "search.h"
#include "settings.h"
#include "warm_job.h"

namespace eaves::tune {
namespace fs = std::filesystem;
namespace {

/// Steps are timed for this share of the budget in each run, within these limits.
constexpr int kWindowsInBudget = 120;
constexpr Nanoseconds kShortestWindow = 300 * kMillisecond;
constexpr Nanoseconds kLongestWindow = 20 * kSecond;
constexpr int kFewestTimedSteps = 4;
/// The default's heap takes some steps to settle, and timing them would flatter any setting that spares it page faults.
/// So warm-up gets this share of the budget in each run, within these limits.
constexpr int kWarmUpsInBudget = 40;
constexpr int kFewestWarmUpSteps = 3;
constexpr int kMostWarmUpSteps = 10;
/// A warm trial times at least one step, and as many as fit in this.
constexpr Nanoseconds kWarmWindow = 250 * kMillisecond;
/// For ending the last run and writing the reports.
constexpr Nanoseconds kClosingTime = 300 * kMillisecond;

/// A parameter's value is part of its setting's name, and a problem quotes the job's output.
Tuning masked_remarks(Tuning tuning, const Secrets& secrets) {
  const auto mask = [&](std::string& text) { text = secrets.masked(text); };
  for (SettingResult& result : tuning.settings) {
    for (std::string* text : {&result.setting.name, &result.setting.summary, &result.problem}) mask(*text);
  }
  for (Trial& trial : tuning.trials) mask(trial.problem);
  std::ranges::for_each(tuning.warnings, mask);
  return tuning;
}

class Tuner {
 public:
  explicit Tuner(const TuneRequest& request) : request_(&request), plain_(tuned_job(request, {}, {})) {}

  TuneResult run() {
    JobTraits traits = profile();
    Trial first = calibrate(traits);
    Candidates found = candidates(traits, first, inspect_host(), *request_);
    warm_steps_ = static_cast<int>(std::clamp<Nanoseconds>(kWarmWindow / first.step.value_or(1), 1, window_.steps));
    Bench bench{.run =
                    [&](const Choice& choice, Nanoseconds limit) {
                      return within_memory(time(tuned_job(*request_, found.settings, choice), limit).trial);
                    },
                .time_left = [this] { return time_left(); },
                .notify = [this](const std::string& message) { say(message); }};
    if (!request_->launcher)
      bench.run_warm = [&](const Choice& choice, Nanoseconds limit) {
        return time_warm(found.settings, choice, limit);
      };
    Tuning tuning = search(found.settings, std::move(first), bench);
    end_warm_job();
    tuning.excluded = std::move(found.excluded);
    tuning.warnings.insert(tuning.warnings.begin(), warnings_.begin(), warnings_.end());
    tuning.budget = request_->budget;
    tuning.elapsed = elapsed();
    Tuning masked = masked_remarks(tuning, secrets_);
    const TunedJob winner = tuned_job(*request_, found.settings, tuning.won ? tuning.candidate : Choice());
    const auto site = winner.injected.empty() ? std::nullopt : std::optional(keep_injection());
    write_commands(plain_, winner, site, tuning);
    write_commands(masked_job(plain_), masked_job(winner), site, masked);
    return {folder_, lock_, std::move(tuning), std::move(masked)};
  }

 private:
  [[nodiscard]] Nanoseconds elapsed() const { return steady_now() - start_; }
  [[nodiscard]] Nanoseconds time_left() const { return request_->budget - kClosingTime - elapsed(); }

  void say(const std::string& message) const {
    if (request_->notify) {
      request_->notify(fmt::format("[{}/{} s] {}", elapsed() / kSecond, request_->budget / kSecond, message));
    }
  }

  [[noreturn]] void fail_for_time() const {
    throw Error(fmt::format("the budget of {} ran out before the job had been timed once; raise --budget",
                            format_time(request_->budget)));
  }

  JobTraits profile() {
    say("profiling the job");
    // The job's own output shows once, here, so that a job that cannot run says why.
    const record::RecordRequest wanted{.job = {.argv = plain_.argv, .output = process::Output::ToStderr},
                                       .folder = request_->folder,
                                       .skip = request_->skip.value_or(2),
                                       .steps = 1,
                                       .step_source = request_->step_source,
                                       .timeout = std::max<Nanoseconds>(1, time_left()),
                                       .notify = [this](const std::string& message) { say(message); },
                                       .store_ceilings = false,
                                       .secrets = secrets_};
    const record::Recording recording =
        request_->launcher ? record::record_on_nodes(*request_->launcher, wanted) : record::record(wanted);
    folder_ = recording.folder;
    lock_ = recording.lock;
    const record::Outcome outcome = recording.verdict.outcome;
    if (time_left() <= 0) fail_for_time();
    if (outcome == record::Outcome::RecorderFailed || outcome == record::Outcome::TooFewSteps) {
      warnings_.push_back("the search had no profile to guide it: " + recording.verdict.message);
      return {};
    }
    if (recording.verdict.failed()) throw Error(recording.verdict.message);
    const analysis::Profile profile = analysis::analyze(recording.traces);
    const Nanoseconds step = std::max<Nanoseconds>(1, profile.ranks.front().mean_step.duration());
    warm_up_steps_ = static_cast<int>(
        std::clamp<Nanoseconds>(request_->budget / kWarmUpsInBudget / step, kFewestWarmUpSteps, kMostWarmUpSteps));
    JobTraits traits = traits_of(profile);
    if (traits.cpu_wait >= analysis::kNotableCpuWait) {
      warnings_.push_back(
          fmt::format("the job waited for a free CPU {} of the time; if other programs were running, tune again when "
                      "the machine is idle",
                      format_share(traits.cpu_wait)));
    }
    return traits;
  }

  TimedRun time(const TunedJob& job, Nanoseconds limit) {
    if (process::InterruptionWatch::take() != 0) {
      return {.trial = {.status = Trial::Status::Interrupted, .problem = "interrupted"}};
    }
    end_warm_job();
    TimedRun run = request_->launcher ? time_on_nodes(*request_->launcher, job.launch(), window_, limit, folder_)
                                      : time_job(job.launch(), window_, limit, folder_);
    tell_of(run.files);
    return run;
  }

  void tell_of(const process::ProtectedFiles& files) {
    // Trials write much the same, so the first speaks for the rest.
    for (const std::string& sentence : described_files_ ? files.problems : describe(files)) say(sentence);
    described_files_ = described_files_ || !files.versions.empty() || !files.restored.empty();
  }

  [[nodiscard]] Trial within_memory(Trial trial) const {
    const Bytes peak = trial.peak_reserved.value_or(trial.peak_resident);
    if (trial.status != Trial::Status::Ok || !request_->memory || peak <= *request_->memory) return trial;
    trial.status = Trial::Status::Failed;
    trial.problem =
        fmt::format("it took {}, and --memory allows {}", format_bytes(peak), format_bytes(*request_->memory));
    return trial;
  }

  void end_warm_job() {
    if (warm_job_) tell_of(warm_job_->end());
    warm_job_.reset();
  }

  Trial time_warm(std::span<const Setting> settings, Choice choice, Nanoseconds limit) {
    if (process::InterruptionWatch::take() != 0) return {.status = Trial::Status::Interrupted};
    std::vector<std::string> switches;
    std::vector<std::string> on;
    for (std::size_t index = 0; index < settings.size(); ++index) {
      if (!settings[index].switchable) continue;
      switches.push_back(settings[index].name);
      if (choice.erase(index) > 0) on.push_back(settings[index].name);
    }
    for (;;) {
      const bool fresh = !warm_job_;
      // Both sides meet whatever is still settling, and a short job has few steps to spare.
      const Window window{
          .step_source = window_.step_source, .skip = std::min(window_.skip, kFewestWarmUpSteps), .steps = warm_steps_};
      if (fresh)
        warm_job_ = std::make_unique<WarmJob>(tuned_job(*request_, settings, choice).launch(), joined(switches, ","),
                                              window, folder_);
      const TimedRun run = warm_job_->time(joined(on, ","), std::min(limit, time_left()));
      if (run.trial.status == Trial::Status::Ok) return run.trial;
      tell_of(run.files);
      warm_job_.reset();
      if (fresh || !run.ended_early) return run.trial;  // A job that has run to its end starts again.
    }
  }

  /// The default's first run fixes which steps every run times, so that all meet the same epochs' ends and logging.
  Trial calibrate(JobTraits& traits) {
    const record::StepSource source = traits.trains ? record::StepSource::Optimizer : record::StepSource::Forward;
    // Workers load two batches each ahead during start-up, and those would be free.
    const int ahead = traits.input_bound ? 2 * std::min(inspect_host().cpus, 8) : 0;
    window_ = {.step_source = request_->step_source.value_or(source),
               .skip = request_->skip.value_or(std::max(warm_up_steps_, ahead + 1)),
               .steps = std::max(kFewestTimedSteps, 2 * ahead),
               .at_least = std::clamp(request_->budget / kWindowsInBudget, kShortestWindow, kLongestWindow)};
    TimedRun run = time(plain_, time_left());
    if (run.ended_early && run.steps_seen >= 2 && !request_->skip) {
      window_.skip = run.steps_seen / 2;
      run = time(plain_, time_left());
    }
    if (run.trial.status == Trial::Status::TimedOut) fail_for_time();
    if (run.trial.status != Trial::Status::Ok) throw Error("the job could not be timed: " + run.trial.problem);
    if (const Trial checked = within_memory(run.trial); checked.status != Trial::Status::Ok)
      throw Error("the job as it was given must fit, but " + checked.problem);
    traits.tensorflow = run.tensorflow;
    window_.steps = run.trial.steps;
    window_.at_least = 0;
    say(fmt::format("each run times {}, after skipping {}", counted(window_.steps, "step"), window_.skip));
    return std::move(run.trial);
  }

  /// Copies the injected code into the run's folder, where it outlives this program and its upgrades.
  [[nodiscard]] fs::path keep_injection() const {
    const process::PythonPackage package;
    const fs::path kept = fs::absolute(folder_).lexically_normal() / "settings";
    const fs::path source = package.root() / "eaves/recorder";
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(source)) {
      if (file.is_regular_file()) write_file(kept / file.path().lexically_relative(source), read_file(file.path()));
    }
    return kept / "site";
  }

  [[nodiscard]] TunedJob masked_job(TunedJob job) const {
    job.argv = secrets_.masked(job.argv);
    return job;
  }

  void write_commands(const TunedJob& plain, const TunedJob& winner, const std::optional<fs::path>& site,
                      Tuning& tuning) const {
    const std::string launcher = request_->launcher ? *request_->launcher + ' ' : "";
    tuning.default_command = launcher + plain.line(std::nullopt);
    tuning.command = launcher + winner.line(site);
    tuning.script_command = launcher + winner.line(std::nullopt);
    for (const SettingResult& result : tuning.settings) {
      if (result.fate != Fate::Kept) continue;
      tuning.script.insert(tuning.script.end(), result.setting.script.begin(), result.setting.script.end());
    }
  }

  const TuneRequest* request_;
  TunedJob plain_;
  Secrets secrets_ = record::secrets_of(request_->command, request_->parameters);
  Nanoseconds start_ = steady_now();
  fs::path folder_;
  std::shared_ptr<const record::FolderLock> lock_;
  Window window_;
  std::unique_ptr<WarmJob> warm_job_;
  int warm_steps_ = 1;
  bool described_files_ = false;
  int warm_up_steps_ = kFewestWarmUpSteps;
  std::vector<std::string> warnings_;
};

}  // namespace

TuneResult tune(const TuneRequest& request) {
  record::require_mentioned(request.parameters, request.command);
  if (const fs::path folder = fs::absolute(request.folder.value_or("eaves-runs"));
      folder.string().find(':') != std::string::npos) {
    throw UsageError(
        fmt::format("{}: PYTHONPATH cannot hold a path with a colon; name another folder with -o", folder.string()));
  }
  const process::InterruptionWatch watch;
  return Tuner(request).run();
}

}  // namespace eaves::tune
