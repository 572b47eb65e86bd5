#include "retimed_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "eaves/cost/retiming.h"

namespace eaves::analysis {
namespace {

using cost::KernelWork;

/// The catalogue's entry for the GPU whose roofs a rank has, or null.
const Device* recorded_device(const RankProfile& rank) {
  if (!rank.mean_step.on_gpu() || !rank.roofline.ceilings) return nullptr;
  const std::string& name = rank.roofline.ceilings->name;
  for (const Device& device : device_catalogue()) {
    if (name == device.name || name == device.name + " (inferred)") return &device;
  }
  return match_device({.name = name}).device;
}

bool is_nvidia(std::string_view name) { return name.starts_with("NVIDIA"); }

KernelWork one_call(const WorkRow& row) {
  const double calls = row.calls > 0 ? row.calls : 1;
  return {.family = row.family,
          .dtype = row.dtype == DType::Unknown ? DType::Float32 : row.dtype,
          .matrix_flops = row.matrix_flops / calls,
          .vector_flops = std::max(0.0, row.flops.value_or(0) - row.matrix_flops) / calls,
          .bytes = row.bytes.value_or(0) / calls,
          .tf32 = row.tf32};
}

class RowTimer {
 public:
  RowTimer(const RankProfile& rank, const Scenario& change) : rank_(rank), change_(change) {
    // A target's roofs are a datasheet's, and a ratio to measured ones would credit it with the difference.
    const Device* known = recorded_device(rank);
    const std::optional<Ceilings> own = known != nullptr ? ceilings_of(*known) : rank.roofline.ceilings;
    const bool alike = change.project == nullptr || rank.mean_step.on_gpu();
    if (own && alike && cost::DeviceSpeed::can_model(*own)) source_.emplace(*own);
    if (change.project == nullptr) return;
    const Device& target = *change.project;
    target_.emplace(ceilings_of(target));
    const bool same_kernels = known != nullptr && is_nvidia(known->name) == is_nvidia(target.name) &&
                              known->compute_major == target.compute_major &&
                              known->compute_minor == target.compute_minor;
    spread_ = same_kernels ? 1 : cost::kLibrarySpread;
  }

  std::optional<RetimedRows> retime(const std::vector<WorkRow>& rows) && {
    result_.scales.resize(rows.size(), Estimate::exactly(1));
    std::vector<std::size_t> unknown;
    double recorded = 0;
    double projected = 0;
    for (std::size_t at = 0; at < rows.size(); ++at) {
      const WorkRow& row = rows[at];
      if (row.kind == WorkKind::Transfer) continue;
      const std::optional<Estimate> scale = scale_of(row);
      if (!scale) unknown.push_back(at);
      result_.scales[at] = scale.value_or(Estimate());
      recorded += scale ? static_cast<double>(row.time) : 0;
      projected += static_cast<double>(row.time) * result_.scales[at].likely;
    }
    if (target_ && !source_ && recorded == 0) return std::nullopt;
    const double ratio = recorded > 0 ? projected / recorded : 1;
    for (const std::size_t at : unknown)
      result_.scales[at] = {std::min(ratio, 1.0) / spread_, std::sqrt(ratio), std::max(ratio, 1.0) * spread_};
    assume_for_unmodelled(rows);
    return std::move(result_);
  }

 private:
  void assume(std::string sentence) {
    if (std::ranges::count(result_.assumptions, sentence) == 0) result_.assumptions.push_back(std::move(sentence));
  }

  void assume_for_unmodelled(const std::vector<WorkRow>& rows) {
    double unmodelled = 0;
    double all = 0;
    for (const WorkRow& row : rows) {
      all += row.kind == WorkKind::Transfer ? 0 : static_cast<double>(row.time);
      unmodelled +=
          row.kind == WorkKind::Unmodelled || row.kind == WorkKind::NoOperator ? static_cast<double>(row.time) : 0;
    }
    if (unmodelled < 0.005 * all || all == 0) return;
    assume(fmt::format("{} of the work has no shapes or no cost model, so it {} and the range is wider.",
                       format_share(unmodelled / all), source_ || !target_ ? "goes by its kind" : "follows the rest"));
  }

  /// Nothing if neither the work nor the recorded device is known.
  std::optional<Estimate> scale_of(const WorkRow& row) {
    const bool converted = change_.precision && converts(row, *change_.precision);
    if (!target_ && !converted) return Estimate::exactly(1);
    const bool modelled = row.kind == WorkKind::Modelled && row.calls > 0 && row.time > 0;
    // A row that the mean step lacks has no time of its own to go by.
    const double seconds = row.calls > 0 && row.time > 0 ? static_cast<double>(row.time) / row.calls / kSecond : 1;
    KernelWork before = one_call(row);
    if (source_) before.tf32 = cost::roof_of(before, source_->ceilings, seconds).peak.value_or(Peak()).tf32 || row.tf32;
    const KernelWork after = converted ? in_new_precision(before) : on_target(before);
    const cost::Processor* runs_on = target_ ? &*target_ : source_ ? &*source_ : nullptr;
    const bool has_peak = runs_on != nullptr && find_peak(runs_on->ceilings, after.dtype, ComputeUnit::Matrix);
    if (!target_ && !has_peak) return usual_scale();
    if (!has_peak && row.multiplies_matrices()) {
      assume(fmt::format(
          "No {} matrix rate is known for the device, so that work runs at its fp32 rate, if it runs at all.",
          to_string(after.dtype)));
    }
    if (!source_ && !modelled) return std::nullopt;
    if (!source_) {
      assume(fmt::format(
          "Kernels take the time that the planner's model gives them{}.",
          rank_.mean_step.on_gpu() ? "; name the recorded GPU with --gpu to start from what they did reach" : ""));
      return cost::modelled({after, *runs_on}) * (1 / seconds);
    }
    assume("A kernel's time beyond what the cost model gives it either changes as the model does or stays the same.");
    const auto retimed = modelled ? cost::retimed : cost::retimed_by_kind;
    return retimed(seconds, {before, *source_}, {after, *runs_on},
                   converted && modelled ? cost::kLibrarySpread : spread_) *
           (1 / seconds);
  }

  /// Casting the operands moves about as many bytes as the narrower type saves.
  [[nodiscard]] KernelWork in_new_precision(const KernelWork& work) const {
    const Precision precision = change_.precision.value_or(Precision());
    KernelWork converted = cost::in_precision(work, precision.dtype, precision.tf32);
    converted.bytes = std::max(converted.bytes, work.bytes);
    return converted;
  }

  /// PyTorch lets cuDNN use TF32, and not cuBLAS. A job that had the choice keeps what it chose.
  KernelWork on_target(KernelWork work) {
    const bool had_choice =
        source_ && is_nvidia(source_->ceilings.name) && std::ranges::any_of(source_->ceilings.peaks, &Peak::tf32);
    if (had_choice || work.tf32 == true || !target_) return work;
    work.tf32.reset();
    if (cost::roof_of(work, target_->ceilings).peak.value_or(Peak()).tf32)
      assume("cuDNN runs fp32 work in TF32, as the framework lets it by default.");
    return work;
  }

  /// Assumed, for a device whose rate in the new type is unknown.
  Estimate usual_scale() {
    const Precision precision = change_.precision.value_or(Precision());
    const std::string_view name = precision_name(precision.dtype, precision.tf32);
    const bool native =
        rank_.mean_step.on_gpu() ? !source_ : precision.dtype == DType::BFloat16 && rank_.cpu_has_bf16 == true;
    if (precision.dtype == DType::Float32 && !precision.tf32) return {1, 2.5, 8};
    if (native) {
      assume(fmt::format("The device's {} rate is unknown, so a usual gain is assumed; --gpu or --machine gives it.",
                         name));
      return {0.2, 0.45, 0.9};
    }
    if (!rank_.mean_step.on_gpu() && precision.dtype == DType::BFloat16 && !rank_.cpu_has_bf16) {
      assume("Whether the CPU has bf16 instructions is unknown. Without them, bf16 is slower; --machine settles it.");
      return {0.2, 0.5, 4};
    }
    assume(
        fmt::format("The device has no known {} arithmetic, so that work would be emulated, if it runs at all.", name));
    return precision.tf32 ? Estimate::exactly(1) : Estimate{1, 3, 30};
  }

  const RankProfile& rank_;
  const Scenario& change_;
  std::optional<cost::Processor> source_;  // Only one that is like the device that will run the work.
  std::optional<cost::Processor> target_;
  double spread_ = 1;
  RetimedRows result_;
};

}  // namespace

bool converts(const WorkRow& row, const Precision& precision) {
  if (!row.multiplies_matrices()) return false;
  const DType dtype = row.dtype == DType::Unknown ? DType::Float32 : row.dtype;
  if (precision.dtype == DType::Float8)
    return row.family == ops::Family::Contraction && dtype > DType::Float8 && dtype <= DType::Float32;
  if (precision.dtype != DType::Float32 || precision.tf32)
    return dtype == DType::Float32 && !(precision.tf32 && row.tf32);
  return (dtype >= DType::Float8 && dtype < DType::Float32) || row.tf32;
}

std::optional<RetimedRows> retime_rows(const RankProfile& rank, const std::vector<WorkRow>& rows,
                                       const Scenario& change) {
  return RowTimer(rank, change).retime(rows);
}

}  // namespace eaves::analysis
