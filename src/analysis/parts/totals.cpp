#include "totals.h"

#include <algorithm>
#include <ranges>

#include "budget/time_budget.h"
#include "facts/work.h"
#include "operators/table.h"

namespace eaves::analysis {
namespace {

void add_to(OperatorRow& sum, const OperatorRow& part) {
  sum.calls += part.calls;
  sum.self += part.self;
  sum.total += part.total;
  sum.backward += part.backward;
  sum.work += part.work;
}

void add_to(KernelRow& sum, const KernelRow& part) {
  sum.calls += part.calls;
  sum.graph_calls += part.graph_calls;
  if (!part.launcher.empty() && (sum.launcher.empty() || part.time > sum.time)) sum.launcher = part.launcher;
  sum.time += part.time;
  sum.shortest = std::min(sum.shortest, part.shortest);
  sum.longest = std::max(sum.longest, part.longest);
}

void add_to(GpuSummary& sum, const GpuSummary& part) {
  const Nanoseconds end = std::max(sum.start + sum.span, part.start + part.span);
  sum.start = std::min(sum.start, part.start);
  sum.span = end - sum.start;
  sum.busy += part.busy;
  sum.exposed_communication += part.exposed_communication;
  sum.kernel_count += part.kernel_count;
  sum.kernel_time += part.kernel_time;
  sum.copy_time += part.copy_time;
  sum.graph_time += part.graph_time;
  sum.unlaunched_time += part.unlaunched_time;
}

auto key_of(const OperatorRow& row) { return std::pair(row.name, row.shapes); }
std::string key_of(const KernelRow& row) { return row.name; }

void copy_mean_step(OperatorRow& to, const OperatorRow& from) { to.step_self = from.step_self; }
void copy_mean_step(KernelRow& to, const KernelRow& from) { to.step_time = from.step_time; }

template <class Key, class Row>
void add_rows(std::map<Key, Row>& sums, const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    const auto [sum, added] = sums.try_emplace(key_of(row), row);
    added ? copy_mean_step(sum->second, {}) : add_to(sum->second, row);
  }
}

template <class Key, class Row>
void replace_totals(std::vector<Row>& rows, std::map<Key, Row>& sums, auto size_of) {
  for (const Row& row : rows) {
    if (const auto sum = sums.find(key_of(row)); sum != sums.end()) copy_mean_step(sum->second, row);
  }
  rows.clear();
  for (auto& [key, sum] : sums) rows.push_back(std::move(sum));
  std::ranges::stable_sort(rows, std::greater(), size_of);
}

}  // namespace

void RecordingTotals::add(PartTotals part) {
  RankProfile& rank = part.rank;
  mixes_.insert(mixes_.end(), part.mixes.begin(), part.mixes.end());
  std::ranges::move(rank.steps, std::back_inserter(steps_));
  for (const GpuSummary& gpu : rank.gpus) {
    const auto sum = std::ranges::find(gpus_, gpu.device, &GpuSummary::device);
    sum == gpus_.end() ? gpus_.push_back(gpu) : add_to(*sum, gpu);
  }
  add_rows(operators_, rank.operators);
  add_rows(shapes_, rank.shapes);
  add_rows(kernels_, rank.kernels);
  std::int64_t sum = 0;
  const bool overflows = __builtin_add_overflow(matrix_flops_, rank.known_matrix_flops, &sum);
  if (!overflows) matrix_flops_ = sum;
  matrix_flops_complete_ = matrix_flops_complete_ && rank.matrix_flops_complete && !overflows;
  graph_kernels_ += part.graph_kernels;
  diagnostics_.add(part.diagnostics);
}

void RecordingTotals::move_into(AnalyzedTrace& sample) && {
  RankProfile& rank = sample.profile;
  for (Step& step : steps_) {
    const auto same = std::ranges::lower_bound(rank.steps, step.number, {}, &Step::number);
    step.budgeted = same != rank.steps.end() && same->number == step.number && same->budgeted;
  }
  rank.steps = std::move(steps_);
  set_spreads(rank.steps, rank.mean_step);
  for (GpuSummary& gpu : gpus_) {
    const auto same = std::ranges::find(rank.gpus, gpu.device, &GpuSummary::device);
    if (same != rank.gpus.end()) gpu.budget = same->budget;
  }
  std::ranges::sort(gpus_, {}, [](const GpuSummary& gpu) { return trace::parse_device(gpu.device); });
  rank.gpus = std::move(gpus_);
  const auto self_time = [](const OperatorRow& row) { return std::pair(row.self.gpu, row.self.cpu); };
  replace_totals(rank.operators, operators_, self_time);
  replace_totals(rank.shapes, shapes_, self_time);
  replace_totals(rank.kernels, kernels_, &KernelRow::time);
  rank.known_matrix_flops = matrix_flops_;
  rank.matrix_flops_complete = matrix_flops_complete_;
  sample.gaps.graph_kernels = graph_kernels_;
  sample.diagnostics = diagnostics_;
}

PartTotals total_up(const trace::Trace& part, const Options& options) {
  const Calls calls(part);
  const Steps steps(calls, options.steps);
  const Costs costs(calls, steps);
  const Phases phases(calls, steps);
  const Marks marks(calls, steps, costs);
  const CountedWork work = count_work(calls, steps, costs, marks);
  RankProfile rank{.kernels = kernel_table(calls, steps),
                   .known_matrix_flops = work.matrix_flops,
                   .matrix_flops_complete = work.matrix_flops_complete};
  add_time_budget(calls, steps, phases, rank);
  add_operator_tables(calls, steps, Sources(calls), costs, ShapeTexts(calls), rank);
  std::vector<KernelMix> mixes = kernel_mixes(part, steps, rank.steps);
  return {std::move(rank), std::move(mixes), work.graph_kernels, part.diagnostics};
}

}  // namespace eaves::analysis
