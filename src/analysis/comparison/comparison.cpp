#include "eaves/analysis/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "eaves/analysis/cpu_wait.h"
#include "eaves/base/error.h"
#include "eaves/base/statistics.h"
#include "operator_changes.h"

namespace eaves::analysis {
namespace {

/// The ranks of one step wait for each other, so together they are one sample and not several.
std::vector<Budget> job_steps(const Profile& profile) {
  std::map<std::int64_t, std::vector<const Budget*>> by_number;
  for (const RankProfile& rank : profile.ranks) {
    for (const Step& step : rank.steps) {
      if (step.is_timed()) by_number[step.number].push_back(&step.budget);
    }
  }
  if (by_number.empty()) return {job_budget(profile)};
  std::vector<Budget> steps;
  steps.reserve(by_number.size());
  for (const auto& [number, budgets] : by_number) steps.push_back(mean_of(budgets));
  return steps;
}

std::optional<double> matrix_flops_of(const ComparedJob& job) {
  const Roofline& roofline = job.roofline;
  return roofline.complete && roofline.step ? std::optional(roofline.step->matrix_flops) : std::nullopt;
}

void add_counts(const Profile& profile, ComparedJob& job) {
  double kernels = 0;
  double waits = 0;
  for (const RankProfile& rank : profile.ranks) {
    kernels += rank.mean_step.launches;
    for (const SyncRow& row : rank.sources.synchronizations) waits += row.calls;
  }
  // An older saved result lacks these.
  const auto a_rank = [&](double sum) { return std::isnan(sum) ? std::nullopt : std::optional(sum / job.ranks); };
  job.counts = {{job.peak, matrix_flops_of(job), a_rank(kernels), a_rank(waits)}};
}

RunSteps steps_of_run(const Profile& profile) {
  RunSteps run{.unprofiled = profile.ranks.front().unprofiled_steps, .cpu_wait_share = longest_cpu_wait(profile)};
  for (const Budget& step : job_steps(profile)) run.profiled.push_back(total(step.lines()));
  const LineTimes lines = job_budget(profile).lines();
  if (profile.ranks.front().mean_step.on_gpu() && total(lines) > 0)
    run.device_share = static_cast<double>(lines[Line::Compute]) / static_cast<double>(total(lines));
  return run;
}

ComparedJob describe_job(const Profile& profile, const std::vector<Budget>& steps) {
  const RankProfile& first = profile.ranks.front();
  const std::filesystem::path file = first.file;
  ComparedJob job{
      .path = (profile.ranks.back().file != first.file && file.has_parent_path() ? file.parent_path() : file).string(),
      .device = processor_model(first),
      .on_gpu = first.mean_step.on_gpu(),
      .partial = profile.partial,
      .ranks = static_cast<int>(profile.ranks.size()),
      .step_source = first.step_source,
      .mean = total(job_budget(profile).lines()),
      .unprofiled_step = unprofiled_step(profile),
      .roofline = portable_roofline(profile),
      .cpu_wait_share = longest_cpu_wait(profile),
      .unprofiled_steps = static_cast<int>(first.unprofiled_steps.size()),
      .processor = processor_of(first)};
  for (const Budget& step : steps) job.steps.push_back(total(step.lines()));
  job.spread = spread_of(job.steps);
  if (job.spread.median <= 0)
    throw Error(fmt::format("{}: its step takes no time, so it cannot be compared", job.path));
  if (const DeviceMemory* memory = fullest_memory(profile)) {
    job.peak = memory->peak;
    job.peak_counts_older_blocks = memory->counts_older_blocks;
  }
  add_counts(profile, job);
  return job;
}

/// The change in one figure of the budget, and its noise.
class BudgetChanges {
 public:
  BudgetChanges(const Profile& a, const Profile& b)
      : mean_a(job_budget(a)), mean_b(job_budget(b)), steps_a(job_steps(a)), steps_b(job_steps(b)) {}

  [[nodiscard]] Change of(ChangeKind kind, std::string_view name, auto figure) const {
    const auto sample = [&](const std::vector<Budget>& steps) {
      std::vector<double> values;
      values.reserve(steps.size());
      for (const Budget& step : steps) values.push_back(static_cast<double>(figure(step)));
      return values;
    };
    Change change{.kind = kind, .name = std::string(name), .a = {figure(mean_a)}, .b = {figure(mean_b)}};
    if (const auto noise = welch_margin(sample(steps_a), sample(steps_b))) change.noise = std::llround(*noise);
    return change;
  }

  Budget mean_a;
  Budget mean_b;
  std::vector<Budget> steps_a;
  std::vector<Budget> steps_b;
};

std::vector<MemoryChange> memory_changes(const Profile& a, const Profile& b) {
  const DeviceMemory* of_a = fullest_memory(a);
  const DeviceMemory* of_b = fullest_memory(b);
  std::vector<MemoryChange> rows{
      {"peak", of_a != nullptr ? of_a->peak : std::nullopt, of_b != nullptr ? of_b->peak : std::nullopt}};
  if (of_a == nullptr || of_b == nullptr || of_a->by_role.empty() || of_b->by_role.empty()) return rows;
  std::map<std::string, std::pair<Bytes, Bytes>> roles;
  for (const MemoryOwner& owner : of_a->by_role) roles[owner.name].first += owner.bytes;
  for (const MemoryOwner& owner : of_b->by_role) roles[owner.name].second += owner.bytes;
  for (const auto& [name, bytes] : roles) rows.push_back({name, bytes.first, bytes.second});
  std::ranges::stable_sort(rows.begin() + 1, rows.end(), std::greater(),
                           [](const MemoryChange& row) { return std::abs(row.delta().value_or(0)); });
  return rows;
}

void take_largest_counts(std::span<const Profile> runs, std::string_view side, ComparedJob& job,
                         std::vector<Warning>& warnings) {
  constexpr double kAlike = 0.02;
  const std::optional<double> usual = job.counts[Count::Flops];
  bool alike = true;
  for (const Profile& run : runs.size() > 1 ? runs : std::span<const Profile>()) {
    const ComparedJob one = describe_job(run, job_steps(run));
    for (const Count count : kCounts) job.counts[count] = std::max(job.counts[count], one.counts[count]);
    alike = alike && std::abs(one.counts[Count::Flops].value_or(0) - usual.value_or(0)) <= kAlike * usual.value_or(0);
  }
  if (!alike)
    warnings.push_back(
        {"unlike_runs", fmt::format("{}'s runs differ in their matrix FLOPs, so they may not be the same job", side)});
}

/// What makes the two steps unlike, beyond their speed.
void warn_of_mismatches(Comparison& result) {
  const ComparedJob& a = result.a;
  const ComparedJob& b = result.b;
  if ((a.step_source == StepSource::None) != (b.step_source == StepSource::None)) {
    result.warnings.push_back({"no_steps", fmt::format("{} marks no steps, so its whole recording stands for one",
                                                       a.step_source == StepSource::None ? "A" : "B")});
  }
  constexpr double kSameWork = 0.02;
  const auto flops_a = matrix_flops_of(a);
  const auto flops_b = matrix_flops_of(b);
  if (flops_a && flops_b && std::abs(*flops_b - *flops_a) > kSameWork * std::max(*flops_a, *flops_b)) {
    result.warnings.push_back(
        {"different_work", fmt::format("the steps do different work: {} of matrix arithmetic a "
                                       "rank in A, and {} in B",
                                       format_si(*flops_a, "FLOP"), format_si(*flops_b, "FLOP"))});
  }
  if (a.peak && b.peak && a.peak_counts_older_blocks != b.peak_counts_older_blocks) {
    result.warnings.push_back(
        {"unlike_peaks", fmt::format("only {}'s peak memory counts blocks older than the recording",
                                     a.peak_counts_older_blocks ? "A" : "B")});
  }
}

}  // namespace

std::string_view to_string(ChangeKind kind) {
  constexpr EnumArray<ChangeKind, std::string_view, 6> kNames{
      {"line", "phase", "operator", "transfers", "no_operator", "overlap"}};
  return kNames[kind];
}

std::optional<double> Change::speedup() const {
  if (kind == ChangeKind::Overlap || a.time <= 0 || b.time <= 0) return std::nullopt;
  return static_cast<double>(a.time) / static_cast<double>(b.time);
}

std::optional<bool> Comparison::beyond_noise() const {
  return noise ? std::optional(std::abs(delta()) > *noise) : std::nullopt;
}

std::string_view to_string(Count count) {
  constexpr EnumArray<Count, std::string_view, kCounts.size()> kFlags{{"memory", "flops", "kernels", "syncs"}};
  return kFlags[count];
}

bool CountGate::tripped() const { return b > a * (1 + limit) * (1 + 1e-9); }

bool Comparison::gate_tripped() const {
  return (slower_limit && evidence.exceeds(*slower_limit) == true) || std::ranges::any_of(gates, &CountGate::tripped);
}

void Comparison::add_gate(Count count, double limit) {
  const std::optional<double> of_a = a.counts[count];
  const std::optional<double> of_b = b.counts[count];
  if (!of_a || !of_b) {
    throw Error(
        fmt::format("--fail-{}: {}'s figure is unknown; record the job with `eaves profile`, and see the warnings of "
                    "`eaves analyze`",
                    to_string(count), of_a ? "B" : "A"));
  }
  if (count == Count::Memory && a.peak_counts_older_blocks != b.peak_counts_older_blocks)
    throw Error(
        "--fail-memory: only one job's peak counts blocks older than its recording; record both in the same way");
  gates.push_back({count, limit, *of_a, *of_b});
}

Comparison compare(std::span<const Profile> a, std::span<const Profile> b) {
  std::array<std::vector<RunSteps>, 2> runs;
  std::array<std::vector<const Profile*>, 2> profiles;
  for (std::size_t side = 0; side < 2; ++side) {
    for (const Profile& profile : side == 0 ? a : b) {
      runs[side].push_back(steps_of_run(profile));
      profiles[side].push_back(&profile);
    }
  }
  const auto step = [](const Profile* profile) { return total(job_budget(*profile).lines()); };
  Comparison result = compare(*low_median(profiles[0], step), *low_median(profiles[1], step));
  if (a.size() + b.size() > 2) result.evidence = weigh_runs(runs[0], runs[1]);
  take_largest_counts(a, "A", result.a, result.warnings);
  take_largest_counts(b, "B", result.b, result.warnings);
  return result;
}

Comparison compare(const Profile& a, const Profile& b) {
  const BudgetChanges budgets(a, b);
  Comparison result{.a = describe_job(a, budgets.steps_a), .b = describe_job(b, budgets.steps_b)};
  result.step_ratio = static_cast<double>(result.b.spread.median) / static_cast<double>(result.a.spread.median);
  result.noise = budgets.of(ChangeKind::Line, {}, [](const Budget& budget) { return total(budget.lines()); }).noise;
  for (const Line line : kLines) {
    result.lines.push_back(
        budgets.of(ChangeKind::Line, to_string(line), [&](const Budget& budget) { return budget.lines()[line]; }));
  }
  for (const Phase phase : kPhases) {
    result.phases.push_back(budgets.of(ChangeKind::Phase, to_string(phase),
                                       [&](const Budget& budget) { return total(budget.phases[phase]); }));
  }
  for (const auto& [name, profile] : {std::pair("A", &a), std::pair("B", &b)}) {
    for (const Warning& warning : profile->warnings) {
      result.warnings.push_back({warning.code, fmt::format("{}: {}", name, warning.message), warning.count});
    }
  }
  const bool saved = a.is_saved || b.is_saved;
  if (!saved) add_operator_changes(a, b, result);
  for (Change& phase : saved ? result.phases : std::span<Change>()) phase.noise.reset();  // A saved step has no phases.
  const bool one_run = !saved && !a.ranks[0].file.empty() && a.ranks[0].file == b.ranks[0].file;
  result.evidence = weigh_runs(std::array{steps_of_run(a)}, std::array{steps_of_run(b)}, one_run);
  for (std::vector<Change>* list : {&result.lines, &result.phases, &result.operators, &result.shapes}) {
    std::ranges::stable_sort(*list, std::greater(), [](const Change& change) {
      return std::pair(std::abs(change.delta()), std::abs(change.a.time));
    });
  }
  result.memory = memory_changes(a, b);
  warn_of_mismatches(result);
  return result;
}

}  // namespace eaves::analysis
