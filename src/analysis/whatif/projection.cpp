#include "projection.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "critical_path.h"
#include "eaves/analysis/portable_names.h"
#include "eaves/analysis/recording_advice.h"
#include "eaves/cost/allocator.h"

namespace eaves::analysis {
namespace {

/// One rank's step, in nanoseconds. Device work and host work count in full, and the rest where it is on the critical
/// path. `overlap` takes back what ran at the same time.
struct StepParts {
  double operators = 0;
  double unmodelled = 0;
  double transfers = 0;
  double device_gaps = 0;
  double communication = 0;
  double input = 0;
  double host = 0;
  double overlap = 0;
  std::map<std::string, double> by_operator;

  [[nodiscard]] double device() const { return operators + unmodelled + transfers + device_gaps + communication; }
  double& of(WorkKind kind) {
    if (kind == WorkKind::Modelled) return operators;
    return kind == WorkKind::Transfer ? transfers : unmodelled;
  }
};

constexpr std::array<std::pair<std::string_view, double StepParts::*>, 8> kParts{{
    {"operators", &StepParts::operators},
    {"unmodelled", &StepParts::unmodelled},
    {"transfers", &StepParts::transfers},
    {"device_gaps", &StepParts::device_gaps},
    {"communication", &StepParts::communication},
    {"input", &StepParts::input},
    {"host", &StepParts::host},
    {"overlap", &StepParts::overlap},
}};

StepParts parts_of(const Job& job, const Effects& effects, std::size_t at) {
  const JobRank& rank = job.ranks()[at];
  StepParts parts;
  for (Index id = 0; id < rank.tasks.activities.size(); ++id) {
    const Activity& activity = rank.tasks.activities[id];
    const double time =
        rank.a_step(static_cast<double>(rank.tasks.usage[id].time)) * effects[rank.first_activity + id].scale;
    if (activity.line >= Line::Synchronization) parts.host += time;
    if (activity.row == kNone || activity.line >= Line::Synchronization || time == 0) continue;
    parts.of(rank.tasks.rows[activity.row].kind) += time;
    parts.by_operator[portable_name(rank.tasks.rows[activity.row])] += time;
  }
  double beside_path = parts.device();
  const Playback playback = job.play(effects);
  job.follow(playback, at, [&](const PathPart& part) {
    const Line line = label_of(part).line;
    if (part.rank != &rank || line == Line::Communication) {
      parts.communication += part.time;
    } else if (line == Line::Input || line == Line::DeviceGaps) {
      (line == Line::Input ? parts.input : parts.device_gaps) += part.time;
    } else if (line <= Line::Copies) {
      beside_path -= part.time;
    }
  });
  parts.communication = std::max(0.0, parts.communication - std::max(0.0, beside_path));
  parts.overlap = playback.rank_steps[at] - parts.device() - parts.input - parts.host;
  return parts;
}

ProjectedStep step_of(const Predictor& recorded, const Predictor& moved, const Shifts& shifts, std::size_t rank) {
  ProjectedStep step;
  std::map<std::string, ProjectedPart> operators;
  const StepParts before = parts_of(recorded.job(), recorded.job().no_change(), rank);
  for (const auto& [name, part] : kParts) step.parts.push_back({std::string(name), std::llround(before.*part)});
  for (const auto& [name, time] : before.by_operator) operators[name].recorded = std::llround(time);
  for (const cost::End end : cost::kEnds) {
    const StepParts parts = parts_of(moved.job(), moved.effects(shifts, end), rank);
    step.nanoseconds.*end = parts.device() + parts.input + parts.host + parts.overlap;
    for (std::size_t at = 0; at < kParts.size(); ++at) step.parts[at].nanoseconds.*end = parts.*kParts[at].second;
    for (const auto& [name, time] : parts.by_operator) operators[name].nanoseconds.*end = time;
    if (end == &Estimate::likely) step.host_bound = parts.input + parts.host > parts.device();
  }
  Estimate& time = step.nanoseconds;
  time = {std::min(time.low, time.likely), time.likely, std::max(time.high, time.likely)};
  for (const auto& [name, part] : operators) step.operators.push_back({name, part.recorded, part.nanoseconds});
  std::ranges::stable_sort(step.operators, std::greater(),
                           [](const ProjectedPart& part) { return part.nanoseconds.likely; });
  const auto gain = [&](double after) { return after > 0 ? recorded.baseline_of(rank) / after : 1; };
  step.speedup = {gain(time.high), gain(time.likely), gain(time.low)};
  return step;
}

ProjectedMemory project_memory(const Profile& profile, const Device& target) {
  ProjectedMemory result{.capacity = target.usable_bytes};
  for (const RankProfile& rank : profile.ranks) {
    const DeviceMemory* memory = working_memory(rank);
    if (memory == nullptr) {
      result.lower_bound = true;
      continue;
    }
    result.tensors = std::max(result.tensors.value_or(0), memory->peak.value_or(memory->growth));
    const bool misses_small_blocks = rank.capabilities.omits_small_cpu_blocks && !rank.mean_step.on_gpu();
    result.lower_bound = result.lower_bound || !memory->peak || !memory->counts_older_blocks || misses_small_blocks;
  }
  if (!result.tensors) return {.capacity = result.capacity};
  const Estimate bytes = cost::footprint_of(static_cast<double>(*result.tensors));
  result.bytes = bytes;
  if (const auto capacity = static_cast<double>(result.capacity); bytes.low > capacity) {
    result.fit = Fit::No;
  } else if (!result.lower_bound) {
    result.fit = bytes.high <= capacity ? Fit::Yes : Fit::Maybe;
  }
  return result;
}

}  // namespace

std::string_view to_string(Fit fit) {
  constexpr EnumArray<Fit, std::string_view, 4> kNames{{"unknown", "yes", "maybe", "no"}};
  return kNames[fit];
}

std::string why_unmovable(const RankProfile& rank) {
  return fmt::format("no operator's work is known; {}{}", how_to_record_shapes(rank.framework),
                     rank.mean_step.on_gpu() ? ", or name the recorded GPU with --gpu" : "");
}

Projection project(const Profile& profile, const Predictor& recorded, const Predictor& moved, const Device& target) {
  Projection result{.device_id = target.id, .device_name = target.name, .memory = project_memory(profile, target)};
  const Shifts shifts = shifts_of(moved.job(), {.project = &target});
  std::size_t slowest = 0;
  if (shifts.unmovable != nullptr) {
    slowest = static_cast<std::size_t>(shifts.unmovable - profile.ranks.data());
    result.no_step_reason = why_unmovable(*shifts.unmovable);
  } else {
    const std::vector<double> steps = moved.job().play(moved.effects(shifts, &Estimate::likely)).rank_steps;
    slowest = static_cast<std::size_t>(std::ranges::max_element(steps) - steps.begin());
    result.step = step_of(recorded, moved, shifts, slowest);
    result.assumptions = shifts.assumptions;
    if (!profile.ranks[slowest].overhead) {
      result.assumptions.emplace_back(
          "The profiler's overhead is unknown, so both steps include it; `eaves profile` measures it.");
    } else if (profile.replay.profiler > 0) {
      result.assumptions.push_back(
          fmt::format("{} of the step is the profiler's, and is left out.", format_time(profile.replay.profiler)));
    }
  }
  result.rank = profile.ranks[slowest].rank;
  result.baseline = std::llround(recorded.baseline_of(slowest));
  if (result.memory.tensors && !profile.ranks.front().mean_step.on_gpu())
    result.assumptions.emplace_back(
        "Every tensor at the CPU's peak moves to the GPU; cuDNN's workspaces are not counted.");
  return result;
}

}  // namespace eaves::analysis
