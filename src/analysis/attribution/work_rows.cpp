#include "work_rows.h"

#include "facts/sums.h"

namespace eaves::analysis {
namespace {

using trace::HostEvent;
using trace::HostKind;

class Splitter {
 public:
  Splitter(const Calls& calls, const Steps& steps, const Costs& costs, const ShapeTexts& shapes)
      : calls_(calls), steps_(steps), costs_(costs), shapes_(shapes), counted_(calls.size()) {
    find_holders();
  }

  WorkRows split() && {
    if (calls_.trace().gpu.empty()) {
      add_host_events();
    } else {
      add_gpu_events();
    }
    const int steps = steps_.budgeted_count();
    for (WorkRow& row : result_.rows) {
      row.calls /= steps;
      row.time /= steps;
      row.matrix_flops /= steps;
      if (row.flops) *row.flops /= steps;
      if (row.bytes) *row.bytes /= steps;
    }
    return std::move(result_);
  }

 private:
  /// An event's holder is the outermost call around it that has a cost; failing that, the outermost that does work.
  void find_holders() {
    holders_.reserve(calls_.size());
    for (Index index = 0; index < calls_.size(); ++index) {
      const Index parent = calls_.event(index).parent;
      const Index outer = parent == kNone ? kNone : holders_[parent];
      const bool takes_over = calls_.info(index).op.nesting == ops::Nesting::Work &&
                              (outer == kNone || (!has_cost(outer) && (has_cost(index) || costs_.delegates(outer))));
      if (takes_over && outer != kNone) counted_[outer] = true;  // The inner call stands for it.
      holders_.push_back(takes_over ? index : outer);
    }
  }

  [[nodiscard]] bool has_cost(Index event) const { return costs_.id_of(event) != kNone; }

  void add_gpu_events() {
    const trace::Trace& trace = calls_.trace();
    result_.of_event.resize(trace.gpu.size(), kNone);
    for (Index index = 0; index < trace.gpu.size(); ++index) {
      const trace::GpuEvent& event = trace.gpu[index];
      if (event.kind == trace::GpuKind::Communication) continue;
      const KernelInfo& kernel = calls_.kernel(event.name);
      const Index call = kernel.crosses_to_host ? kNone : operator_of(event);
      const Index at = result_.of_event[index] = call != kNone ? row_of_call(call) : row_of_kernel(event);
      WorkRow& row = result_.rows[at];
      if (row.kind != WorkKind::Modelled) guess_kind(row, kernel);
      if (event.device != steps_.device() || !steps_.budgeted(steps_.of_gpu_event(index))) continue;
      row.time += event.duration();
      if (call == kNone) ++row.calls;
      if (call != kNone) count_call(row, call);
    }
  }

  /// Of an operator's kernels, the one that multiplies matrices says most.
  static void guess_kind(WorkRow& row, const KernelInfo& kernel) {
    const bool multiplies = WorkRow{.kind = row.kind, .family = kernel.family}.multiplies_matrices();
    if (row.family == ops::Family::Other || (multiplies && !row.multiplies_matrices())) row.family = kernel.family;
    if (row.dtype == DType::Unknown && multiplies == row.multiplies_matrices()) row.dtype = kernel.dtype;
    row.tf32 = row.tf32 || kernel.tf32;
  }

  [[nodiscard]] Index operator_of(const trace::GpuEvent& event) const {
    if (event.launch == kNone || calls_[event.caller()].role == Role::GraphLaunch) return kNone;
    if (holders_[event.caller()] != kNone) return holders_[event.caller()];
    const Index owner = calls_.owner(event);
    return calls_.event(owner).kind == HostKind::Runtime || is_label(calls_[owner].role) ? kNone : owner;
  }

  void add_host_events() {
    std::vector<bool> on_other_line(calls_.size());
    for (Index index = 0; index < calls_.size(); ++index) {
      const HostEvent& event = calls_.event(index);
      const Call& call = calls_[index];
      const ops::Nesting nesting = calls_.info(index).op.nesting;
      on_other_line[index] = (event.parent != kNone && on_other_line[event.parent]) ||
                             (call.role == Role::Input && event.thread == calls_.main_thread()) ||
                             (nesting == ops::Nesting::Communication && holders_[index] == kNone);
      const bool computes = call.hides_kernels() || (call.role == Role::Operator && nesting == ops::Nesting::Unknown);
      const Index holder = holders_[index] == kNone && computes ? index : holders_[index];
      result_.of_event.push_back(on_other_line[index] || holder == kNone ? kNone : row_of_call(holder));
      if (result_.of_event.back() == kNone || !steps_.budgeted(steps_.at(event.start))) continue;
      WorkRow& row = result_.rows[result_.of_event.back()];
      row.time += calls_.self(index).cpu;
      count_call(row, holder);
    }
  }

  /// Returns the row's position, which is past the end if it is new.
  Index find_row(WorkKind kind, StringId name, StringId shapes, DType dtype, bool tf32) {
    Index& operation = operations_[pair_key(name, shapes)];
    if (operation == kNone) operation = static_cast<Index>(result_.rows.size());
    const auto variant = (static_cast<Index>(dtype) * 4 + static_cast<Index>(kind)) * 2 + (tf32 ? 1 : 0);
    Index& row = rows_[pair_key(operation, variant)];
    if (row == kNone) row = static_cast<Index>(result_.rows.size());
    return row;
  }

  Index row_of_kernel(const trace::GpuEvent& event) {
    const WorkKind kind = calls_.kernel(event.name).crosses_to_host ? WorkKind::Transfer : WorkKind::NoOperator;
    const Index at = find_row(kind, event.name, 0, DType::Unknown, false);
    if (at == result_.rows.size())
      result_.rows.push_back({.kind = kind, .name = std::string(calls_.trace().names[event.name])});
    return at;
  }

  Index row_of_call(Index index) {
    const HostEvent& event = calls_.event(index);
    const WorkKind kind = has_cost(index) ? WorkKind::Modelled : WorkKind::Unmodelled;
    const DType dtype = has_cost(index) ? costs_[costs_.id_of(index)].dtype : DType::Unknown;
    const StringId shapes = shapes_.id_of(event.details);
    const Index at = find_row(kind, event.name, shapes, dtype, calls_[index].tf32);
    if (at < result_.rows.size()) return at;
    WorkRow& row =
        result_.rows.emplace_back(WorkRow{kind, std::string(calls_.name(index)), std::string(shapes_[shapes])});
    row.family = has_cost(index) ? costs_[costs_.id_of(index)].family : calls_.info(index).op.family;
    row.dtype = dtype;
    row.tf32 = calls_[index].tf32;
    if (has_cost(index)) row.flops = row.bytes = 0;
    return at;
  }

  void count_call(WorkRow& row, Index index) {
    if (counted_[index]) return;
    counted_[index] = true;
    ++row.calls;
    if (!has_cost(index)) return;
    const ops::Cost& cost = costs_[costs_.id_of(index)];
    row.matrix_flops += static_cast<double>(cost.matrix_flops.value_or(0));
    add_part(row.flops, cost.flops);
    add_part(row.bytes, cost.bytes);
  }

  const Calls& calls_;
  const Steps& steps_;
  const Costs& costs_;
  const ShapeTexts& shapes_;
  std::vector<Index> holders_;
  std::vector<bool> counted_;
  IndexMap operations_;
  IndexMap rows_;
  WorkRows result_;
};

}  // namespace

WorkRows split_into_rows(const Calls& calls, const Steps& steps, const Costs& costs, const ShapeTexts& shapes) {
  return Splitter(calls, steps, costs, shapes).split();
}

}  // namespace eaves::analysis
