// Detects work that one known change would remove or shrink. The factors are assumed; `bench/fixes.py` holds them to
// what really happens.
#include "eaves/base/text.h"
#include "evidence.h"

namespace eaves::analysis {
namespace {

/// Of the processor that computes.
double working_time(const JobStep& step, MarkSet marks) {
  const bool on_gpu = step.first().mean_step.on_gpu();
  return step.time_in(
      [&](const Activity& activity) { return activity.has(marks) && activity.has(mark::kOnDevice) == on_gpu; });
}

double host_time(const JobStep& step, MarkSet marks) {
  return step.time_in([&](const Activity& activity) { return activity.has(marks) && !activity.has(mark::kOnDevice); });
}

void add_recomputation(const JobStep& step, std::vector<Problem>& problems) {
  Recomputation found{.time = working_time(step, mark::kRecomputed), .memory = working_memory(step.first())};
  if (found.time == 0) return;
  for (std::size_t at = 0; found.memory != nullptr && at < found.memory->trades.size(); ++at) {
    // A compiled graph's allocations do not say which are recomputed.
    const TradedPeak& traded = found.memory->trades[at];
    if (traded.trade == Trade::CheckpointingOff && traded.change > 0) found.more_memory = traded.change;
  }
  const bool overflows = found.more_memory && found.memory->capacity > 0 &&
                         found.memory->peak.value_or(0) + *found.more_memory > found.memory->capacity;
  if (!overflows) problems.push_back({FindingKind::Recomputation, found, without_recomputation()});
}

/// A fused kernel multiplies once more for the gradient, and no longer writes the scores to memory. On a CPU it also
/// spends real time in its softmax.
void add_unfused_attention(const JobStep& step, std::vector<Problem>& problems) {
  const UnfusedAttention found{working_time(step, mark::kAttentionProduct), working_time(step, mark::kAttentionScores)};
  const Estimate factor = step.first().mean_step.on_gpu() ? Estimate{3, kGone, kGone} : Estimate{2, 10, kGone};
  if (found.over_scores > 0)
    problems.push_back({FindingKind::UnfusedAttention, found,
                        together(faster("attention_scores", factor), faster("attention_products", {0.85, 1, 1.5}))});
}

/// Unfused Adam makes about seven passes over its state, and the fused kernel one.
void add_unfused_optimizer(const JobStep& step, std::vector<Problem>& problems) {
  const RankTasks& tasks = step.first_tasks();
  std::string name;
  for (const NameNode& call : tasks.calls) {
    const std::string_view text = tasks.names[call.name];
    if (contains(text, "_fused_adam") || contains(text, "multi_tensor")) return;
    for (const std::string_view known : {"Adam", "AdamW"}) {
      if (text == "Optimizer.step#" + std::string(known) + ".step") name = known;
    }
  }
  const double time = working_time(step, mark::kOptimizerStep);
  if (name.empty() || time == 0) return;
  problems.push_back({FindingKind::UnfusedOptimizer, UnfusedOptimizer{name, time}, faster("optimizer", {1.8, 3.5, 8})});
}

/// The 16-bit type in which this rank's device multiplies much faster.
std::optional<DType> faster_type(const RankProfile& rank) {
  if (const std::optional<Ceilings>& device = rank.roofline.ceilings) {
    const auto rate = [&](DType dtype) {
      return find_peak(*device, dtype, ComputeUnit::Matrix, true).value_or(Peak());
    };
    for (const DType dtype : {DType::BFloat16, DType::Float16}) {
      if (rate(dtype).flops_per_second > 1.5 * rate(DType::Float32).flops_per_second) return dtype;
    }
    if (rate(DType::BFloat16).flops_per_second > 0) return std::nullopt;
  }
  return !rank.mean_step.on_gpu() && rank.cpu_has_bf16 == true ? std::optional(DType::BFloat16) : std::nullopt;
}

void add_full_precision(const JobStep& step, std::vector<Problem>& problems) {
  double full = 0;
  double all = 0;
  for (const WorkRow& row : step.first_tasks().rows) {
    if (!row.multiplies_matrices() || row.dtype == DType::Unknown) continue;
    all += static_cast<double>(row.time);
    full += row.dtype == DType::Float32 ? static_cast<double>(row.time) : 0;
  }
  const std::optional<DType> dtype = faster_type(step.first());
  if (dtype && full > 0.9 * all)
    problems.push_back({FindingKind::Precision, FullPrecision{full, *dtype}, {.precision = Precision{*dtype}}});
}

}  // namespace

void detect_avoidable_work(const JobStep& step, std::vector<Problem>& problems) {
  if (const double time = host_time(step, mark::kCompilation); time > 0)
    problems.push_back(
        {FindingKind::Recompilation, Recompilation{time}, faster("compilation", Estimate::exactly(kGone))});
  if (step.first_tasks().counts.graph_breaks > 0)
    problems.push_back(
        {FindingKind::GraphBreak, GraphBreaks{host_time(step, mark::kGraphBreak)}, faster("graph_breaks", {1, 2, 5})});
  add_recomputation(step, problems);
  add_unfused_attention(step, problems);
  add_unfused_optimizer(step, problems);
  add_full_precision(step, problems);
}

}  // namespace eaves::analysis
