#include "shifts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "eaves/base/text.h"
#include "eaves/cost/retiming.h"
#include "retimed_rows.h"
#include "selection.h"

namespace eaves::analysis {
namespace {

void multiply(Estimate& estimate, const Estimate& by) {
  for (const cost::End end : cost::kEnds) estimate.*end *= by.*end;
}

void add_assumption(Shifts& shifts, std::string sentence) {
  if (std::ranges::count(shifts.assumptions, sentence) == 0) shifts.assumptions.push_back(std::move(sentence));
}

void apply(const Job& job, const Speedup& speedup, Shifts& shifts) {
  const bool removes = std::isinf(speedup.factor.likely);
  const Selection selection = select(job, speedup.what, removes);
  const Estimate scale{1 / speedup.factor.high, 1 / speedup.factor.likely, 1 / speedup.factor.low};
  const JobRank* rank = job.ranks().data();
  bool takes_time = false;
  for (const Index at : selection.activities) {
    while (at - rank->first_activity >= rank->tasks.activities.size()) ++rank;
    const Line line = rank->tasks.activities[at - rank->first_activity].line;
    const Usage& usage = rank->tasks.usage[at - rank->first_activity];
    Shift& shift = shifts.of_activities[at];
    takes_time = takes_time || usage.time + usage.waiting > 0;
    if (selection.waits == WaitRule::Shrink && usage.matched) {
      shift.waits = false;
      shift.extra =
          scale * (static_cast<double>(usage.waiting) / static_cast<double>(std::max<std::int64_t>(1, usage.tasks)));
      continue;
    }
    const bool has_waits = line == Line::Synchronization || line == Line::Communication;
    const bool drops_waits = removes && has_waits && selection.waits == WaitRule::GoWithTheWork;
    shift.waits = shift.waits && !drops_waits;
    Estimate own = scale;
    if (line == Line::Communication && !usage.matched && !drops_waits && usage.time > 0 &&
        selection.waits != WaitRule::Shrink) {
      own = {std::min(scale.low, (1 + scale.low) / 2), scale.likely, std::max(scale.high, (1 + scale.high) / 2)};
      add_assumption(shifts,
                     "Without the other ranks' traces, a collective's wait cannot be told from its transfer. The range "
                     "allows for half of it being a wait.");
    }
    multiply(shift.scale, own);
  }
  if (to_lower(speedup.what) == "input" && scale.high > 1 && job.ranks().front().tasks.loader_hidden)
    shifts.hidden_loader_scale = scale.high;
  if (!takes_time) add_assumption(shifts, fmt::format("The recorded steps spend no time in '{}'.", speedup.what));
}

/// Assumed. Under autocast, most other operators of the passes get 16-bit tensors, and every product gets casts.
Estimate scale_beside_products(const Activity& activity, const WorkRow* row, bool on_gpu, const Precision& precision) {
  const bool in_passes = activity.phase == Phase::Forward || activity.phase == Phase::Backward;
  const bool to_half = element_size(precision.dtype) == 2;
  if (!in_passes || precision.tf32) return Estimate::exactly(1);
  if (row == nullptr) return to_half && is_dispatch(activity) ? Estimate{1, 1.15, 1.3} : Estimate::exactly(1);
  if (row->multiplies_matrices() || row->kind == WorkKind::Transfer) return Estimate::exactly(1);
  if (precision.dtype == DType::Float32)
    return element_size(row->dtype) == 2 ? Estimate{1.2, 1.7, 2} : Estimate::exactly(1);
  if (!to_half || (row->dtype != DType::Float32 && row->dtype != DType::Unknown)) return Estimate::exactly(1);
  return on_gpu ? Estimate{0.5, 0.7, 1.05} : Estimate{0.6, 0.9, 1.3};
}

/// The tasks of a CPU job that is moved to a GPU hold their row's recorded time, however that was spread over threads.
Estimate offloaded_scale(const Activity& activity, const WorkRow& row, const Estimate& scale, double held) {
  if (held == 0) return Estimate::exactly(0);
  if (activity.has(mark::kOnDevice)) return scale * (static_cast<double>(row.time) / held);
  return cost::launch_seconds(row.family) * (row.calls * kSecond / held);
}

void retime(const JobRank& rank, const Scenario& change, Shifts& shifts) {
  const RankTasks& tasks = rank.tasks;
  const std::optional<RetimedRows> retimed = retime_rows(*rank.profile, tasks.rows, change);
  if (!retimed) {
    shifts.unmovable = rank.profile;
    return;
  }
  for (const std::string& sentence : retimed->assumptions) add_assumption(shifts, sentence);
  const bool offloaded = change.project != nullptr && !rank.profile->mean_step.on_gpu();
  const bool converts_any = change.precision && std::ranges::any_of(tasks.rows, [&](const WorkRow& row) {
                              return row.time > 0 && converts(row, *change.precision) && row.dtype != DType::Unknown;
                            });
  const bool types_known = std::ranges::any_of(
      tasks.rows, [](const WorkRow& row) { return row.multiplies_matrices() && row.dtype != DType::Unknown; });
  const bool changes_precision = change.precision && (converts_any || !types_known);
  if (change.precision && !changes_precision)
    add_assumption(shifts, "No matrix work is of a type that this precision would replace.");
  std::vector<double> held(tasks.rows.size());
  for (Index at = 0; at < tasks.activities.size(); ++at) {
    const Activity& activity = tasks.activities[at];
    if (activity.row != kNone && activity.has(mark::kOnDevice))
      held[activity.row] += rank.a_step(static_cast<double>(tasks.usage[at].time));
  }
  for (Index at = 0; at < tasks.activities.size(); ++at) {
    const Activity& activity = tasks.activities[at];
    Estimate& scale = shifts.of_activities[rank.first_activity + at].scale;
    const WorkRow* row = activity.row == kNone ? nullptr : &tasks.rows[activity.row];
    if (row != nullptr) {
      const Estimate& own = retimed->scales[activity.row];
      multiply(scale, offloaded ? offloaded_scale(activity, *row, own, held[activity.row]) : own);
    } else if (offloaded && activity.line == Line::Communication) {
      scale.low = 0;  // A GPU's links are faster, by how much is unknown.
    }
    const bool launches = offloaded && !activity.has(mark::kOnDevice);
    if (changes_precision) {
      multiply(scale, scale_beside_products(activity, launches ? nullptr : row,
                                            offloaded || rank.profile->mean_step.on_gpu(), *change.precision));
    }
  }
}

void assume_for_another_gpu(const Job& job, Shifts& shifts) {
  const auto spends_time = [&](auto test) {
    return job.time_in([&](const RankTasks& /*tasks*/, const Activity& activity) { return test(activity); }) > 0;
  };
  shifts.assumptions.insert(shifts.assumptions.begin(), "The operators, shapes and host stay the same.");
  if (!job.ranks().front().profile->mean_step.on_gpu())
    add_assumption(shifts, "Each operator is launched on its own; copying the batch to the GPU is not counted.");
  if (spends_time([](const Activity& activity) { return activity.has(mark::kTransfer); }))
    add_assumption(shifts, "Copies between host and GPU take as long as they did.");
  if (spends_time([](const Activity& activity) { return activity.line == Line::Communication; }))
    add_assumption(shifts, "The links are unknown, so collectives transfer for as long as they did.");
}

}  // namespace

Shifts shifts_of(const Job& job, const Scenario& change) {
  Shifts shifts{std::vector<Shift>(job.no_change().size())};
  if (change.precision || change.project != nullptr) {
    for (const JobRank& rank : job.ranks()) retime(rank, change, shifts);
  }
  if (change.project != nullptr) assume_for_another_gpu(job, shifts);
  for (const Speedup& speedup : change.faster) apply(job, speedup, shifts);
  if (change.empty()) return shifts;
  const JobRank& first = job.ranks().front();
  if (first.tasks.loader_hidden)
    add_assumption(shifts, shifts.hidden_loader_scale > 0
                               ? "The loader's workers kept up, so their pace is unknown. The range allows for their "
                                 "having had no time to spare."
                               : "The loader's workers keep up, as they did in most recorded steps.");
  if (first.profile->world_size > std::ssize(job.ranks()))
    add_assumption(shifts, "The ranks that have no trace change as these do.");
  return shifts;
}

}  // namespace eaves::analysis
