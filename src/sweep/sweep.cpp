#include "eaves/sweep/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "eaves/base/environment.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/parallel.h"
#include "eaves/base/text.h"
#include "eaves/process/interruption.h"
#include "eaves/record/job_output.h"
#include "eaves/record/nodes.h"
#include "eaves/record/run_folder.h"
#include "failure.h"
#include "figures.h"
#include "folder.h"
#include "load.h"
#include "names.h"
#include "plan.h"

namespace eaves::sweep {
namespace fs = std::filesystem;
namespace {

constexpr const char* kLogFile = "output.log";

std::optional<int> count_in(std::string_view text) {
  constexpr int kMost = 1 << 20;
  const auto count = parse_integer(text);
  return count >= 1 && count <= kMost ? std::optional<int>(count) : std::nullopt;
}

std::optional<int> inherited_threads() { return count_in(environment_variable("OMP_NUM_THREADS").value_or("")); }

/// Puts counts in their plain form, so that "02" and "2" cannot be two points.
void check_counts(record::Parameter& axis) {
  std::set<int> seen;
  for (std::string& value : axis.values) {
    const auto count = count_in(value);
    if (!count)
      throw UsageError(fmt::format("--{} takes whole numbers from 1 up, as in 1,2,4, not '{}'", axis.name, value));
    if (!seen.insert(*count).second) throw UsageError(fmt::format("--{} lists {} twice", axis.name, *count));
    value = std::to_string(*count);
  }
}

void settle_axes(SweepRequest& request) {
  std::vector<record::Parameter>& axes = request.axes;
  if (axes.empty())
    axes = {request.traces.empty() ? doubling_threads(usable_cpus()) : record::Parameter{"trace", request.traces}};
  for (record::Parameter& axis : axes) {
    if (std::ranges::count(axes, axis.name, &record::Parameter::name) > 1) {
      throw UsageError(fmt::format("--{0} and --param {0} name the same axis; give one of them", axis.name));
    }
    if (is_concurrency(axis.name)) check_counts(axis);
  }
}

std::optional<Machine> stored_machine(const fs::path& trace) {
  const fs::path path = trace.parent_path() / analysis::kStoredMachineFile;
  try {
    return read_machine(path);
  } catch (const Error&) {
    return std::nullopt;  // The profile says why it has no roofs.
  }
}

bool used_tensorflow(const SweepPoint& point) {
  const auto traces = record::traces_in(point.path);
  return !traces.empty() && record::is_tensorflow_trace(traces.begin()->second);
}

/// Values that were masked alike are numbered, so that they stay distinct.
std::vector<record::Parameter> masked_axes(std::vector<record::Parameter> axes, const Secrets& secrets) {
  for (record::Parameter& axis : axes) {
    for (std::size_t index = 0; index < axis.values.size(); ++index) {
      std::string& value = axis.values[index];
      if (const std::string masked = secrets.masked(value); masked != value) {
        value = fmt::format("{} #{}", masked, index + 1);
      }
    }
  }
  return axes;
}

class Runner {
 public:
  explicit Runner(SweepRequest request)
      : request_(std::move(request)),
        secrets_(record::secrets_of(request_.command, request_.axes)),
        skip_(request_.skip),
        steps_(request_.steps) {
    sweep_.axes = masked_axes(request_.axes, secrets_);
    sweep_.subject = process::shell_line(request_.traces.empty() ? secrets_.masked(request_.command) : request_.traces);
    for (Settings& settings : cross_product(sweep_.axes)) sweep_.points.push_back({.settings = std::move(settings)});
  }

  Sweep run() && {
    if (request_.traces.empty()) {
      run_jobs();
    } else {
      read_traces();
    }
    keep_one_kind_of_bytes();
    share_operator_names(sweep_.points);
    sweep_.trajectories = find_trajectories(sweep_.axes, sweep_.points, request_.memory);
    return std::move(sweep_);
  }

 private:
  void note(const std::string& message) const {
    if (request_.listener.note) request_.listener.note(message);
  }
  void starting(std::size_t index) const {
    if (request_.listener.starting) request_.listener.starting(index, sweep_.points.size(), sweep_.points[index]);
  }
  void done(std::size_t index, const fs::path& log) const {
    if (request_.listener.done) request_.listener.done(index, sweep_.points.size(), sweep_.points[index], log);
  }

  [[nodiscard]] std::string masked_line(process::Launch launch) const {
    launch.argv = secrets_.masked(launch.argv);
    return record::command_line(launch);
  }

  /// Scripts print their arguments, and errors quote them.
  void mask_log(const fs::path& log) const {
    const std::string text = read_file(log);
    if (const std::string masked = secrets_.masked(text); masked != text) write_file(log, masked);
  }

  /// The first point with a warning speaks for the rest.
  void warn(const std::string& code, const SweepPoint& point, std::string_view message) {
    const auto found = std::ranges::find(sweep_.warnings, code, &analysis::Warning::code);
    if (found == sweep_.warnings.end()) {
      sweep_.warnings.push_back({code, fmt::format("{}: {}", to_string(point.settings), message)});
    } else {
      ++found->count;
    }
  }

  void read_traces() {
    const std::vector<std::string> paths = plan_traces(request_.axes, request_.traces);
    sweep_.folder = request_.folder;
    if (sweep_.folder) set_results_aside(*sweep_.folder);
    for (std::size_t index = 0; index < paths.size(); ++index) {
      starting(index);
      sweep_.points[index].path = paths[index];
      measure(sweep_.points[index]);
      done(index, {});
    }
  }

  void run_jobs() {
    const std::vector<process::Launch> launches =
        plan_launches(request_.axes, request_.command, usable_cpus(), inherited_threads());
    if (value_on(sweep_.points.front().settings, kNodesAxis))
      launcher_ = record::launcher_line(request_.launcher, "{nodes}");
    if (request_.launcher && launcher_.empty()) throw UsageError("--launcher is for a sweep over --nodes");
    std::vector<std::string> jobs;
    std::string identity;
    for (process::Launch launch : launches) {
      if (const auto nodes = value_on(sweep_.points[jobs.size()].settings, kNodesAxis))
        launch.argv.push_back(launcher_ + *nodes);
      identity += jobs.emplace_back(job_identity(launch, request_));
    }
    const SweepFolder folder(request_.folder, identity);
    sweep_.folder = folder.path();
    note(fmt::format("recording {} in {}", counted(std::ssize(launches), "point"), folder.path().string()));

    const process::InterruptionWatch watch;
    for (std::size_t index = 0; index < launches.size(); ++index) {
      SweepPoint& point = sweep_.points[index];
      point.command = masked_line(launches[index]);
      point.path = (folder.path() / folder_name(point.settings)).string();
      sweep_.interrupted = sweep_.interrupted || process::InterruptionWatch::take() != 0;
      if (sweep_.interrupted) continue;
      starting(index);
      point.resumed = resume(point, jobs[index]);
      // Only a run shows which framework the job uses, and PyTorch ignores the other's variables.
      const process::Launch launch = with_tensorflow_threads(launches[index]);
      if (!point.resumed) run_job(point, launch, jobs[index]);
      if (used_tensorflow(point)) point.command = masked_line(launch);
      done(index, point.resumed ? fs::path() : fs::path(point.path) / kLogFile);
    }
    if (!sweep_.interrupted) folder.finish();
  }

  /// Fills the point from its folder, if that holds the end of the same job.
  bool resume(SweepPoint& point, const std::string& job) {
    const std::optional<StoredPoint> stored = load_point(point.path);
    if (!stored) return false;
    if (stored->job != job) {
      note(to_string(point.settings) + " was recorded with another command or script, so it runs again");
      return false;
    }
    if (stored->status == PointStatus::Ok) {
      measure(point);
      check_load(point, stored->spare_cpus);
      return point.status == PointStatus::Ok || (point.status != PointStatus::Unreadable && !request_.retry);
    }
    const bool more_time =
        stored->status == PointStatus::TimedOut && (!request_.timeout || request_.timeout > stored->timeout);
    if (request_.retry || more_time) return false;
    point.status = stored->status;
    point.message = secrets_.masked(stored->message);
    return true;
  }

  void run_job(SweepPoint& point, process::Launch launch, const std::string& job) {
    forget_point(point.path);
    launch.log = (fs::path(point.path) / kLogFile).string();
    write_file(launch.log, "");
    const auto kills_before = kernel_memory_kills();
    const LoadWatch load;
    Diagnosis diagnosis;
    try {
      const record::Recording recording = record_within_job(launch, point);
      mask_log(launch.log);
      diagnosis = diagnose(recording, record::tail_of(launch.log), kernel_memory_kills() > kills_before);
    } catch (const Error& error) {
      diagnosis = {PointStatus::Failed, error.what()};
    }
    point.status = diagnosis.status;
    point.message = secrets_.masked(diagnosis.message);
    sweep_.interrupted = point.status == PointStatus::NotRun;
    if (sweep_.interrupted) return;
    const std::optional<double> spare_cpus = load.spare_cpus();
    save_point(point.path, {job, point.status, point.message, request_.timeout, spare_cpus});
    if (point.status == PointStatus::Ok) measure(point);
    check_load(point, spare_cpus);
  }

  /// Threads that wait for a core look just like a job that does not scale.
  void check_load(SweepPoint& point, std::optional<double> spare_cpus) {
    constexpr double kEnough = 0.75;
    if (!point.figures || !spare_cpus || !launcher_.empty()) return;
    const int needed = std::min(
        usable_cpus(), (point.figures->on_gpu ? 1 : point.figures->threads.value_or(1)) * point.figures->ranks);
    if (*spare_cpus >= kEnough * needed) return;
    point.figures->busy_machine = true;
    warn("busy_machine", point,
         fmt::format("other programs left free only {:.1f} of the {} that the job needs, so its times are too long; "
                     "run the sweep again, into a new folder, when the machine is idle",
                     *spare_cpus, counted(needed, "CPU")));
  }

  /// A job that ends before its steps are recorded is run again for fewer, and so are the points after it.
  record::Recording record_within_job(const process::Launch& launch, const SweepPoint& point) {
    const fs::path folder = point.path;
    const auto attempt = [&] {
      const record::RecordRequest request{.job = launch,
                                          .folder = folder,
                                          .skip = skip_,
                                          .steps = steps_,
                                          .step_source = request_.step_source,
                                          .timeout = request_.timeout,
                                          .notify = request_.listener.note,
                                          .secrets = secrets_,
                                          .job_files = folder.parent_path() / record::kJobFilesFolder};
      const std::optional<std::string> nodes = value_on(point.settings, kNodesAxis);
      return nodes ? record::record_on_nodes(record::launcher_line(request_.launcher, *nodes), request)
                   : record::record(request);
    };
    record::Recording recording = attempt();
    if (recording.verdict.outcome != record::Outcome::TooFewSteps || recording.steps_seen > skip_) return recording;
    skip_ = recording.steps_seen - 1;
    steps_ = 1;
    recording.lock.reset();
    note(fmt::format("the job ends after {}, so it is run again to record the last one",
                     counted(recording.steps_seen, "step")));
    return attempt();
  }

  void measure(SweepPoint& point) {
    const std::optional<int> threads = count_in(value_on(point.settings, kThreadsAxis).value_or(""));
    try {
      const fs::path path = point.path;
      const analysis::Profile profile = analysis::analyze({&path, 1}, request_.analysis);
      const analysis::RankProfile& first = profile.ranks.front();
      const auto machine = request_.analysis.machine ? request_.analysis.machine : stored_machine(first.file);
      point.figures = figures_of(profile, machine, threads,
                                 count_in(value_on(point.settings, kNodesAxis).value_or("")).value_or(1));
      for (const analysis::Warning& warning : profile.warnings) warn(warning.code, point, warning.message);
      if (!point.figures->roofs && !first.roofline.no_roof_reason.empty())
        warn("no_roofs", point, first.roofline.no_roof_reason);
    } catch (const Error& error) {
      point.status = PointStatus::Unreadable;
      point.message = error.what();
      return;
    }
    point.status = PointStatus::Ok;
    point.message.clear();
    check_settings(point, threads);
  }

  /// A job is free to ignore what it is told.
  void check_settings(SweepPoint& point, std::optional<int> threads) {
    if (!point.figures) return;
    const StepFigures& figures = *point.figures;
    const std::string device = value_on(point.settings, kDeviceAxis).value_or("");
    if (names_gpu(device) == !figures.on_gpu) {
      point.status = PointStatus::WrongDevice;
      point.message = fmt::format("the job ran on {}, not on {}", figures.on_gpu ? "a GPU" : "the CPU", device);
      point.figures.reset();
      return;
    }
    if (threads && figures.threads != threads) {
      const bool tensorflow = used_tensorflow(point);
      warn("other_thread_count", point,
           fmt::format(
               "{0} used {2}. {1} overrides --threads: pass {{threads}} to a script that calls it",
               tensorflow ? "TensorFlow" : "PyTorch",
               tensorflow ? "tf.config.threading" : "It uses at most one thread per core, and torch.set_num_threads",
               counted(figures.threads.value_or(0), "thread")));
    }
    if (const auto ranks = count_in(value_on(point.settings, kRanksAxis).value_or(""));
        ranks && *ranks * std::int64_t{figures.nodes} != figures.ranks) {
      warn("other_rank_count", point, fmt::format("the job had {}", counted(figures.ranks, "rank")));
    } else if (figures.ranks % figures.nodes != 0) {
      warn("other_rank_count", point,
           fmt::format("the job had {} in all; pass {{nodes}} to its own launcher, as in torchrun --nnodes {{nodes}}",
                       counted(figures.ranks, "rank")));
    }
  }

  /// A leg from modelled bytes to counted ones would bend for no reason.
  void keep_one_kind_of_bytes() {
    const auto modelled = [](const SweepPoint& point) {
      return point.figures && !point.figures->on_gpu && !point.figures->dram_bytes;
    };
    if (std::ranges::none_of(sweep_.points, modelled)) return;
    for (SweepPoint& point : sweep_.points) {
      if (point.figures) point.figures->dram_bytes.reset();
    }
  }

  SweepRequest request_;
  Secrets secrets_;
  std::string launcher_;  // Empty unless the job runs on nodes.
  int skip_;
  int steps_;
  Sweep sweep_;
};

}  // namespace

Sweep run_sweep(SweepRequest request) {
  settle_axes(request);
  return Runner(std::move(request)).run();
}

}  // namespace eaves::sweep
