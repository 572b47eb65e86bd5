#include "findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "eaves/base/parallel.h"
#include "evidence.h"
#include "focus.h"
#include "wording.h"

namespace eaves::analysis {
namespace {

Gain gain_of(const Predictor& predictor, const Scenario& change, const Shifts& shifts, const Playback& likely) {
  const Estimate step = predictor.step(change, shifts, likely);
  const auto saved = [&](double after) { return std::llround(predictor.baseline() - after); };
  return {saved(step.high), saved(step.likely), saved(step.low), change.arguments()};
}

Gain gain_of(const Predictor& predictor, const Scenario& change) {
  const Shifts shifts = shifts_of(predictor.job(), change);
  return gain_of(predictor, change, shifts, predictor.job().play(predictor.effects(shifts, &Estimate::likely)));
}

std::string line_with_most_to_gain(const Job& job, const Shifts& shifts) {
  std::map<std::string, double> gains;
  for (const JobRank& rank : job.ranks()) {
    std::map<Index, double> by_frame;
    for (Index at = 0; at < rank.tasks.activities.size() && !rank.tasks.frames.empty(); ++at) {
      const Shift& shift = shifts.of_activities[rank.first_activity + at];
      const Usage& usage = rank.tasks.usage[at];
      const double gain = static_cast<double>(usage.time) * (1 - shift.scale.likely) +
                          (shift.waits ? 0 : static_cast<double>(usage.waiting));
      if (gain > 0 && rank.tasks.activities[at].frame != kNone) by_frame[rank.tasks.activities[at].frame] += gain;
    }
    for (const auto& [frame, gain] : by_frame) gains[rank.tasks.frames[frame].line.place()] += gain;
  }
  return gains.empty() ? "" : std::ranges::max_element(gains, {}, [](const auto& each) { return each.second; })->first;
}

Finding finding_of(const JobStep& step, const Problem& problem) {
  auto [message, advice] = explain(problem, step);
  Finding finding{problem.kind, std::move(message), std::move(advice)};
  finding.rank = step.profile.ranks.size() == 1 ? step.first().rank : problem.rank;
  finding.source = problem.source;
  if (const auto* slow = std::get_if<SlowOperator>(&problem.evidence)) {
    finding.headroom = std::llround(slow->time - slow->bound);
    finding.focus = focus_on_name(step.first(), slow->worst->name);
  }
  return finding;
}

struct Priced {
  std::optional<Finding> finding;
  bool is_hidden = false;  // Its work is large, and something else limits the step.
};

Priced price(const Predictor& predictor, const JobStep& step, Problem& problem) {
  constexpr double kLargeWork = 0.05;
  if (problem.change.empty()) return {finding_of(step, problem)};
  const Shifts shifts = shifts_of(step.job, problem.change);
  const double at_most = predictor.most_gain(shifts);
  if (!step.is_worth(at_most)) return {};
  if (problem.source.empty()) problem.source = line_with_most_to_gain(step.job, shifts);
  const Playback likely = step.job.play(predictor.effects(shifts, &Estimate::likely));
  if (!step.is_worth(predictor.baseline() - likely.step))
    return {.is_hidden = step.share(at_most / static_cast<double>(step.profile.ranks.size())) >= kLargeWork};
  Finding finding = finding_of(step, problem);
  finding.gain = gain_of(predictor, problem.change, shifts, likely);
  finding.recoverable = finding.gain->likely;
  return {std::move(finding)};
}

double likely_step(const Predictor& predictor, const Scenario& change) {
  return predictor.job().play(predictor.effects(shifts_of(predictor.job(), change), &Estimate::likely)).step;
}

Scenario without_speedup(Scenario scenario, std::string_view what) {
  std::erase_if(scenario.faster, [&](const Speedup& speedup) { return speedup.what == what; });
  return scenario;
}

/// Only what has a backward pass runs again, and that pass takes once or twice as long as it.
Scenario with_checkpoints(const JobStep& step) {
  const bool on_gpu = step.first().mean_step.on_gpu();
  const auto time_of = [&](Phase phase) {
    return step.time_in([&](const Activity& activity) {
      return activity.phase == phase && activity.line == Line::Compute && activity.has(mark::kOnDevice) == on_gpu;
    });
  };
  const double ratio = time_of(Phase::Backward) / std::max(time_of(Phase::Forward), 1.0);
  const auto factor = [&](double again, double of_backward) {
    return 1 / (1 + again * std::min(1.0, of_backward * ratio));
  };
  return faster("forward", {factor(1.08, 1), factor(0.89, 0.8), factor(0.61, 0.5)});
}

/// Assumed. Smaller kernels are less efficient, and each chunk of a loss is computed again for its gradient.
Scenario change_for(Trade trade, const JobStep& step) {
  switch (trade) {
    case Trade::CheckpointingOn: return with_checkpoints(step);
    case Trade::CheckpointingOff: return without_recomputation();
    case Trade::HalfMicroBatch:
      return together(faster("dispatch", Estimate::exactly(0.5)), faster("compute", {0.8, 0.95, 1.05}));
    case Trade::ChunkedLoss: return faster("loss", {0.6, 0.75, 1.1});
  }
  return {};
}

std::vector<MemoryTrade> list_trades(const Profile& profile) {
  const DeviceMemory* fullest = nullptr;
  for (const RankProfile& rank : profile.ranks) {
    const DeviceMemory* memory = working_memory(rank);
    if (memory != nullptr && (fullest == nullptr || memory->peak > fullest->peak)) fullest = memory;
  }
  std::vector<MemoryTrade> trades;
  for (std::size_t at = 0; fullest != nullptr && at < fullest->trades.size(); ++at) {
    const TradedPeak& peak = fullest->trades[at];
    trades.push_back({peak, fullest->peak ? std::optional(*fullest->peak + peak.change) : std::nullopt});
  }
  return trades;
}

}  // namespace

Scenario faster(std::string_view what, const Estimate& factor) {
  return {{Speedup::parse(fmt::format("{}={:.3g}..{:.3g}..{:.3g}", what, factor.low, factor.likely, factor.high))}};
}

Scenario together(Scenario all, const Scenario& more) {
  all.faster.insert(all.faster.end(), more.faster.begin(), more.faster.end());
  if (more.precision) all.precision = more.precision;
  return all;
}

std::string_view to_string(FindingKind kind) {
  switch (kind) {
    case FindingKind::InputPipeline: return "input_pipeline";
    case FindingKind::LaunchBound: return "launch_bound";
    case FindingKind::HostSync: return "host_sync";
    case FindingKind::HostTransfer: return "host_transfer";
    case FindingKind::Straggler: return "straggler";
    case FindingKind::ExposedCommunication: return "exposed_communication";
    case FindingKind::BelowRoof: return "below_roof";
    case FindingKind::UnfusedAttention: return "unfused_attention";
    case FindingKind::Precision: return "precision";
    case FindingKind::MemoryPressure: return "memory_pressure";
    case FindingKind::Recompilation: return "recompilation";
    case FindingKind::GraphBreak: return "graph_break";
    case FindingKind::Recomputation: return "recomputation";
    case FindingKind::BufferBroadcast: return "buffer_broadcast";
    case FindingKind::SlowLink: return "slow_link";
    case FindingKind::PipelineBubble: return "pipeline_bubble";
    case FindingKind::DeviceGaps: return "device_gaps";
    case FindingKind::SideWork: return "side_work";
    case FindingKind::UnfusedOptimizer: return "unfused_optimizer";
  }
  return {};
}

void add_findings(const Predictor& predictor, int threads, Profile& profile) {
  const JobStep step{profile, predictor.job()};
  std::vector<Problem> problems;
  for (const auto detect : {detect_waits, detect_slow_code, detect_communication, detect_avoidable_work})
    detect(step, problems);
  detect_full_memory(profile, problems);
  detect_headroom(step, problems);

  // Each playback holds a time for every task.
  constexpr int kMostAtOnce = 4;
  std::vector<Priced> priced(problems.size());
  std::vector<MemoryTrade> trades = list_trades(profile);
  parallel_for(problems.size() + trades.size(), std::min(threads, kMostAtOnce), [&](std::size_t at) {
    if (at < problems.size()) {
      priced[at] = price(predictor, step, problems[at]);
    } else {
      MemoryTrade& trade = trades[at - problems.size()];
      trade.gain = gain_of(predictor, change_for(trade.peak.trade, step));
    }
  });
  profile.memory_trades = std::move(trades);

  Scenario all;
  for (std::size_t at = 0; at < problems.size(); ++at) {
    if (priced[at].finding) all = together(all, problems[at].change);
  }
  // A change that gains nothing today may gain much once the others are made.
  std::optional<double> after;
  std::optional<Playback> recorded;
  for (std::size_t at = 0; at < problems.size(); ++at) {
    if (priced[at].is_hidden && !all.empty()) {
      if (!after) after = likely_step(predictor, all);
      const double with_this = likely_step(predictor, together(all, problems[at].change));
      if (!step.is_worth(*after - with_this)) continue;
      priced[at].finding.emplace(finding_of(step, problems[at])).later_gain = std::llround(*after - with_this);
      all = together(all, problems[at].change);
      after = with_this;
    }
    std::optional<Finding>& finding = priced[at].finding;
    if (!finding) continue;
    if (step.first().timeline && !problems[at].change.empty()) {
      if (!recorded) recorded = step.job.play(step.job.no_change());
      finding->focus = focus_on_change(step.job, *recorded, shifts_of(step.job, problems[at].change));
    }
    profile.findings.push_back(std::move(*finding));
  }
  std::ranges::stable_sort(profile.findings, std::greater(),
                           [](const Finding& finding) { return std::pair(finding.recoverable, finding.later_gain); });
  if (all.empty()) return;
  profile.total_gain = gain_of(predictor, all);
  // Halving a recorded wait is a loss once another change has removed that wait.
  if (profile.total_gain->likely < profile.findings.front().recoverable)
    profile.total_gain = gain_of(predictor, without_speedup(all, "bubble"));
}

}  // namespace eaves::analysis
