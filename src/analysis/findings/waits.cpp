// Detects the time in which the device waits for the host or for nothing that the trace shows.
#include <cmath>

#include "eaves/base/text.h"
#include "evidence.h"

namespace eaves::analysis {
namespace {

Nanoseconds mean_over_ranks(const Profile& profile, auto measure) {
  Nanoseconds sum = 0;
  for (const RankProfile& rank : profile.ranks) sum += measure(rank) / std::ssize(profile.ranks);
  return sum;
}

const IdleCause* main_cause(const Profile& profile, Line line) {
  const auto& causes = profile.ranks.front().mean_step.idle_causes;
  const auto cause = std::ranges::find(causes, line, &IdleCause::line);
  return cause == causes.end() ? nullptr : &*cause;
}

/// A runtime call that neither launches, copies nor waits on purpose.
bool is_setup_call(const IdleCause* cause) {
  if (cause == nullptr) return false;
  const std::string_view name = cause->name;
  return (name.starts_with("cu") || name.starts_with("hip")) && !contains(name, "::") && !contains(name, "Launch") &&
         !contains(name, "Synchronize") && !contains(name, "Memcpy");
}

Problem input_wait(const JobStep& step) {
  constexpr double kFewestWorkers = 4;
  constexpr double kMostWorkers = 32;
  const IdleCause* loader = main_cause(step.profile, Line::Input);
  InputWait wait{.in_process = loader != nullptr && contains(loader->name, "SingleProcess")};
  // A wait in one step may be an epoch's end. Workers that cannot keep up make every few steps wait.
  const auto spread = [&](Nanoseconds Spread::* part) {
    return mean_over_ranks(step.profile,
                           [&](const RankProfile& rank) { return rank.mean_step.line_spreads[Line::Input].*part; });
  };
  const Nanoseconds all = step.lines[Line::Input] * std::ssize(step.first_tasks().steps);
  if (4 * spread(&Spread::median) < step.lines[Line::Input] && 4 * spread(&Spread::maximum) > 3 * all)
    wait.usual = spread(&Spread::median);
  const double loading = step.time_in([](const Activity& activity) { return activity.line == Line::Input; });
  const auto rest = static_cast<double>(total(step.lines) - step.lines[Line::Input]);
  wait.workers =
      static_cast<int>(std::clamp(std::ceil(loading / std::max(rest, 1.0)) + 1, kFewestWorkers, kMostWorkers));
  // Workers may lack cores, and in a CPU job they take theirs from the model.
  Estimate factor{step.first().mean_step.on_gpu() ? 4.0 : 2.0, kGone, kGone};
  if (!wait.in_process) factor = wait.usual ? Estimate{1, 2, kGone} : Estimate{1.3, 2, 4};
  return {FindingKind::InputPipeline, wait, faster("input", factor)};
}

/// Kernels that a cut took from the end of a trace look like idle time.
bool may_lack_kernels(const RankProfile& rank) {
  const auto is_whole = [](const Step& step) { return step.budgeted && step.status == StepStatus::Complete; };
  return rank.mean_step.on_gpu() && rank.partial && std::ranges::none_of(rank.steps, is_whole);
}

/// No dispatch takes this long. Making a context or loading a library does.
bool is_starting_up(const JobStep& step) {
  constexpr double kLongestLaunch = 0.05 * kSecond;
  const MeanStep& mean = step.first().mean_step;
  return mean.on_gpu() &&
         static_cast<double>(step.lines[Line::Launching]) > kLongestLaunch * std::max(mean.launches, 10.0);
}

bool is_compiled(const RankTasks& tasks) {
  return std::ranges::any_of(tasks.calls, [&](const NameNode& call) {
    return tasks.names[call.name].starts_with("Torch-Compiled Region") ||
           contains(tasks.names[call.name], "CompiledFxGraph");
  });
}

/// The factors are assumed. A graph leaves only the work outside it, and a compiler that fuses small operators much of
/// their dispatch and their fixed cost.
void add_launch_wait(const JobStep& step, std::vector<Problem>& problems) {
  const bool on_gpu = step.first().mean_step.on_gpu();
  const IdleCause* cause = main_cause(step.profile, Line::Launching);
  if (cause != nullptr && 2 * cause->time <= step.lines[Line::Launching] + step.lines[Line::Python]) cause = nullptr;
  const LaunchWait wait{.cause = cause,
                        .in_setup = is_setup_call(cause) || is_starting_up(step),
                        .compiled = is_compiled(step.first_tasks()),
                        .dispatch = step.time_in(is_dispatch),
                        .has_graphs = step.time_marked(mark::kFromGraph) > 0};
  const auto is_cause = [&](const RankTasks& tasks, const Activity& activity) {
    return activity.call != kNone && tasks.names[tasks.calls[activity.call].name] == cause->name;
  };
  if (is_setup_call(cause) && step.job.time_in(is_cause) > 0) {
    problems.push_back({FindingKind::LaunchBound, wait, faster("op:" + cause->name, Estimate::exactly(kGone))});
  } else if (is_starting_up(step)) {
    problems.push_back({FindingKind::LaunchBound, wait});
  } else if (on_gpu) {
    problems.push_back({FindingKind::LaunchBound, wait, faster("dispatch", {2, 6, 30})});
  } else if (!wait.compiled && !step.recompiles()) {
    problems.push_back(
        {FindingKind::LaunchBound, wait, together(faster("dispatch", {1.2, 3, 20}), faster("small_ops", {1, 1.5, 4}))});
  }
}

Problem sync_wait(const JobStep& step) {
  const std::vector<SyncRow>& calls = step.first().sources.synchronizations;
  const std::string_view longest = calls.empty() ? "" : std::string_view(calls.front().name);
  const SyncWait wait{
      .in_setup = is_setup_call(main_cause(step.profile, Line::Synchronization)) || is_starting_up(step),
      .on_purpose = contains(longest, "Synchronize"),
      .uploads = longest == "aten::to" && step.first().mean_step.host_transfers > 0};
  return {FindingKind::HostSync, wait, faster("sync", Estimate::exactly(kGone))};
}

/// Pinned memory copies two to three times as fast, and a side stream hides the copy.
Problem transfer_wait(const Profile& profile) {
  const auto time = mean_over_ranks(profile, [](const RankProfile& rank) { return rank.mean_step.host_transfers; });
  const auto pageable =
      mean_over_ranks(profile, [](const RankProfile& rank) { return rank.mean_step.pageable_transfers; });
  const TransferWait wait{.exposed = time, .pageable = 2 * pageable > time};
  return {FindingKind::HostTransfer, wait,
          faster("transfers", wait.pageable ? Estimate{1.2, 2, 4} : Estimate{2, kGone, kGone})};
}

/// Whether the gaps can be closed at all is unknown, so the range runs from nothing to all of them.
Problem device_gaps(const JobStep& step) {
  const auto gaps = [&](MarkSet marks) {
    return step.time_in(
        [&](const Activity& activity) { return activity.line == Line::DeviceGaps && activity.has(marks); });
  };
  const DeviceGaps found{static_cast<double>(step.lines[Line::DeviceGaps]),
                         2 * gaps(mark::kFromGraph) > gaps(mark::kOnDevice)};
  return {FindingKind::DeviceGaps, found, faster("gaps", {1, 2, kGone})};
}

}  // namespace

void detect_waits(const JobStep& step, std::vector<Problem>& problems) {
  constexpr double kNotableGaps = 0.05;
  problems.push_back(input_wait(step));
  if (may_lack_kernels(step.first())) return;
  add_launch_wait(step, problems);
  if (!step.first().mean_step.on_gpu()) return;
  problems.push_back(sync_wait(step));
  problems.push_back(transfer_wait(step.profile));
  if (step.share(step.profile.replay.unexplained) >= kNotableGaps) problems.push_back(device_gaps(step));
}

}  // namespace eaves::analysis
