#include "figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "eaves/analysis/cpu_wait.h"
#include "eaves/base/error.h"
#include "eaves/base/statistics.h"

namespace eaves::sweep {
namespace {

using analysis::Line;
using analysis::RankProfile;

/// Keeps the times of the slowest rank.
void add_step_time(const RankProfile& rank, StepFigures& figures) {
  std::vector<Nanoseconds> times = rank.unprofiled_steps;
  if (rank.threads) figures.threads = rank.threads;
  const bool under_profiler = times.empty();
  for (const analysis::Step& step : rank.steps) {
    if (under_profiler && step.is_timed()) times.push_back(total(step.budget.lines()));
  }
  if (times.empty()) times.push_back(rank.mean_step.duration());
  const auto time_at = [&](double fraction) { return std::llround(quantile({times.begin(), times.end()}, fraction)); };
  if (time_at(0.5) <= figures.step) return;
  figures.step = time_at(0.5);
  figures.step_low = time_at(0.25);
  figures.step_high = time_at(0.75);
  figures.timed_steps = static_cast<int>(times.size());
  figures.under_profiler = under_profiler;
}

void add_memory(const RankProfile& rank, StepFigures& figures) {
  for (const analysis::DeviceMemory& memory : rank.memory) {
    if ((memory.device != "cpu") != figures.on_gpu || memory.peak <= figures.peak_bytes) continue;
    figures.peak_bytes = memory.peak;
    figures.peak_counts_older_blocks = memory.counts_older_blocks;
    figures.allocator_slack = std::max<Bytes>(0, memory.peak_reserved.value_or(0) - memory.peak.value_or(0));
    figures.capacity = memory.capacity;
    if (figures.capacity && !figures.on_gpu) *figures.capacity /= std::max(1, figures.ranks / figures.nodes);
  }
}

void add_work(std::span<const RankProfile> ranks, StepFigures& figures) {
  const auto traced = std::ssize(ranks);
  const double scale = figures.ranks / static_cast<double>(traced);
  std::map<std::string, OperatorWork> by_name;
  for (const RankProfile& rank : ranks) {
    figures.flops_complete = figures.flops_complete && rank.roofline.complete;
    if (const auto& step = rank.roofline.step; step && step->flops > 0) {
      figures.flops = figures.flops.value_or(0) + scale * step->flops.value_or(0);
      figures.modelled_bytes = figures.modelled_bytes.value_or(0) + scale * step->bytes.value_or(0);
    }
    for (const analysis::RooflinePoint& point : rank.roofline.points) {
      OperatorWork& work = by_name[point.name];
      work.time += point.time;
      work.flops += scale * point.flops.value_or(point.matrix_flops);
      work.bytes += scale * point.bytes.value_or(0);
      work.above_bound += point.above_bound().value_or(0);
    }
  }
  for (const auto& [name, work] : by_name) {
    figures.operators.push_back(
        {name, std::max<Nanoseconds>(1, work.time / traced), work.flops, work.bytes, work.above_bound / traced});
  }
  std::ranges::stable_sort(figures.operators, std::greater(), &OperatorWork::time);
}

void add_uses(std::span<const RankProfile> ranks, StepFigures& figures) {
  std::map<std::string, Nanoseconds> by_name;
  for (const RankProfile& rank : ranks) {
    const analysis::LineTimes lines = rank.mean_step.budget.lines();
    by_name["exposed communication"] += lines[Line::Communication];
    by_name["waiting for input"] += lines[Line::Input];
    by_name["synchronisation"] += lines[Line::Synchronization];
    by_name["Python"] += lines[Line::Python];
    // On a CPU, dispatch is the self time of operators.
    if (figures.on_gpu) by_name["launching kernels"] += lines[Line::Launching] + lines[Line::DeviceGaps];
    for (const analysis::OperatorRow& row : rank.operators) {
      if (row.kind == "operator") by_name[row.name] += row.step_self.on(figures.on_gpu);
    }
  }
  for (const auto& [name, time] : by_name) {
    if (time > 0) figures.uses.push_back({name, time / std::ssize(ranks)});
  }
}

/// The critical path runs through the latest rank, so what the others wait for it is taken out of that rank's work.
void add_causes(const analysis::Profile& profile, StepFigures& figures) {
  using analysis::PathKind;
  std::map<PathKind, Nanoseconds> path;
  Nanoseconds whole = 0;
  for (const analysis::PathEntry& entry : profile.replay.critical_path) {
    path[entry.kind] += entry.time;
    whole += entry.time;
  }
  const Nanoseconds communication = path[PathKind::Communication];
  const Nanoseconds input = path[PathKind::Input];
  Nanoseconds kernels = path[PathKind::Compute] + path[PathKind::Copies];
  Nanoseconds host = whole - communication - input - kernels;
  Nanoseconds waiting = 0;
  for (const analysis::Straggler& late : profile.stragglers) {
    if (late.lateness.line == Line::Input || late.lateness.line == Line::Communication) continue;
    Nanoseconds& cause = late.lateness.line.value_or(Line::Compute) <= Line::Copies ? kernels : host;
    waiting += std::min(cause, late.exposed);
    cause -= std::min(cause, late.exposed);
  }
  figures.causes = {{"communication", communication},
                    {"stragglers", waiting},
                    {"input", input},
                    {"kernels", kernels},
                    {"host work", host}};
}

void add_batch(std::span<const RankProfile> ranks, StepFigures& figures) {
  const auto of_all_ranks = [&](std::optional<double> RankProfile::* count) -> std::optional<double> {
    double sum = 0;
    for (const RankProfile& rank : ranks) {
      // The stages of a pipeline take the same samples in turn.
      if (!(rank.*count) || !rank.stages.empty()) return std::nullopt;
      sum += (rank.*count).value_or(0);
    }
    return sum * figures.ranks / static_cast<double>(ranks.size());
  };
  figures.samples = of_all_ranks(&RankProfile::samples);
  figures.tokens = of_all_ranks(&RankProfile::tokens);
  figures.gathers_weights = std::ranges::any_of(
      ranks.front().collectives, [](const analysis::CollectiveCall& call) { return call.prefetched.has_value(); });
}

/// The fastest unit for the precision that does most of the arithmetic.
std::optional<double> flat_roof(const Ceilings& ceilings, std::string_view precision) {
  for (const Peak& peak : ceilings.peaks) {
    if (precision_name(peak.dtype, peak.tf32) != precision) continue;
    if (const auto best = find_peak(ceilings, peak.dtype, ComputeUnit::Matrix, peak.tf32))
      return best->flops_per_second;
  }
  return std::nullopt;
}

std::optional<JobRoofs> roofs_of(const RankProfile& rank, const std::optional<Machine>& machine,
                                 const StepFigures& figures) {
  std::optional<Ceilings> ceilings = rank.roofline.ceilings;
  if (!figures.on_gpu && machine && figures.threads) {
    const auto threads =
        std::min<std::int64_t>(std::int64_t{*figures.threads} * std::max(1, figures.ranks / figures.nodes), 1 << 20);
    ceilings = ceilings_of(*machine, "cpu", static_cast<int>(threads));
  }
  if (!ceilings || !rank.roofline.step) return std::nullopt;
  const std::optional<double> flat = flat_roof(*ceilings, rank.roofline.step->precision);
  if (!(flat > 0 && ceilings->bytes_per_second > 0)) return std::nullopt;
  const int devices = figures.on_gpu ? figures.ranks : figures.nodes;
  std::string hardware = ceilings->threads ? counted(*ceilings->threads, "thread") : ceilings->name;
  if (devices > 1) hardware = fmt::format("{} x {}", devices, hardware);
  return JobRoofs{hardware, devices * flat.value_or(0), devices * ceilings->bytes_per_second.value_or(0),
                  ceilings->maybe_low};
}

}  // namespace

StepFigures figures_of(const analysis::Profile& profile, const std::optional<Machine>& machine,
                       std::optional<int> threads, int nodes) {
  const RankProfile& first = profile.ranks.front();
  StepFigures figures{.on_gpu = first.mean_step.on_gpu(),
                      .ranks = std::max(static_cast<int>(profile.ranks.size()), first.world_size.value_or(1)),
                      .threads = threads,
                      .nodes = nodes,
                      .cpu_wait_share = analysis::longest_cpu_wait(profile)};
  for (const RankProfile& rank : profile.ranks) {
    add_step_time(rank, figures);
    add_memory(rank, figures);
  }
  if (const auto& ceilings = first.roofline.ceilings; !figures.threads && ceilings) figures.threads = ceilings->threads;
  if (figures.step <= 0) throw Error(first.file + ": its steps take no time");
  add_work(profile.ranks, figures);
  add_uses(profile.ranks, figures);
  add_causes(profile, figures);
  add_batch(profile.ranks, figures);
  const analysis::Resources& resources = profile.resources;
  if (!figures.on_gpu && resources.complete && resources.step.dram_bytes > 0) {
    figures.dram_bytes = resources.step.dram_bytes;
    figures.dram_rough = resources.step.rough;
  }
  figures.roofs = roofs_of(first, machine, figures);
  return figures;
}

}  // namespace eaves::sweep
