#include "work.h"

#include <map>

namespace eaves::analysis {
namespace {

using trace::HostEvent;

/// For each event, the outermost call at or above it that has a cost, or kNone.
std::vector<Index> find_bearers(const Calls& calls, const Costs& costs) {
  std::vector<Index> bearers(calls.size(), kNone);
  for (Index index = 0; index < calls.size(); ++index) {
    const Index parent = calls.event(index).parent;
    if (parent != kNone && bearers[parent] != kNone) {
      bearers[index] = bearers[parent];
    } else if (costs.id_of(index) != kNone) {
      bearers[index] = index;
    }
  }
  return bearers;
}

bool is_operator(const Calls& calls, Index index) {
  const Role role = calls[index].role;
  return calls.event(index).kind != trace::HostKind::Runtime && role != Role::Runtime && !is_label(role);
}

class Counter {
 public:
  Counter(const Calls& calls, const Steps& steps, const Costs& costs, const Marks& marks)
      : calls_(calls),
        steps_(steps),
        costs_(costs),
        marks_(marks),
        bearers_(find_bearers(calls, costs)),
        devices_(calls.size(), trace::kCpu) {}

  CountedWork count() && {
    count_gpu_events();
    count_calls();
    if (calls_.runs_graphs() && !calls_.has_shapes()) work_.matrix_flops_complete = false;
    if (owned_ > 0) work_.modelled_share = static_cast<double>(modelled_) / static_cast<double>(owned_);
    return std::move(work_);
  }

 private:
  void count_gpu_events() {
    const trace::Trace& trace = calls_.trace();
    for (Index index = 0; index < trace.gpu.size(); ++index) {
      const trace::GpuEvent& event = trace.gpu[index];
      if (event.launch == kNone) continue;
      const Index bearer = bearers_[event.caller()];
      if (event.kind == trace::GpuKind::Communication) {
        if (bearer != kNone) communication_[bearer] += event.duration();
        continue;
      }
      if (bearer != kNone) devices_[bearer] = event.device;
      if (!steps_.counts_gpu_event(index)) continue;
      if (bearer != kNone || is_operator(calls_, calls_.owner(event))) owned_ += event.duration();
      if (bearer != kNone) {
        modelled_ += event.duration();
        continue;
      }
      const bool replayed = calls_[event.caller()].role == Role::GraphLaunch && event.is_kernel();
      work_.graph_kernels += replayed ? 1 : 0;
      if (replayed || calls_.kernel(event.name).looks_like_matrix_work) work_.matrix_flops_complete = false;
    }
  }

  void count_calls() {
    const bool on_gpu = !calls_.trace().gpu.empty();
    Index awaiting = kNone;  // A matrix operator with no cost, for which the calls beneath it must answer.
    for (Index index = 0; index < calls_.size(); ++index) {
      const HostEvent& event = calls_.event(index);
      if (awaiting != kNone && (event.parent == kNone || event.parent < awaiting)) work_.matrix_flops_complete = false;
      const Index step = steps_.at(event.start);
      // A compiler calls operators on fake tensors, to learn their shapes.
      if (!steps_.counts(event.start) || (marks_[index] & mark::kCompilation) != 0) continue;
      const ops::OpInfo& op = calls_.info(index).op;
      const Index bearer = bearers_[index];
      if (!on_gpu) count_cpu_time(index, bearer != kNone);
      if (op.matrix && op.nesting == ops::Nesting::Work && bearer == kNone && calls_[index].role != Role::Loading)
        awaiting = costs_.is_cut_short(index) ? kNone : index;
      if (bearer != index) continue;

      if (op.matrix) awaiting = kNone;
      const std::int64_t matrix_flops = costs_[costs_.id_of(index)].matrix_flops.value_or(0);
      if (std::int64_t sum = 0; __builtin_add_overflow(work_.matrix_flops, matrix_flops, &sum)) {
        work_.matrix_flops_complete = false;
      } else {
        work_.matrix_flops = sum;
      }
      const Call& call = calls_[index];
      // A copy to or from the host runs at the link's speed, and a call that lost a kernel would look too fast.
      const bool timed = !on_gpu || (devices_[index] != trace::kCpu && !call.lost_gpu_work && !call.crosses_to_host);
      if (timed && steps_.budgeted(step) && (on_gpu || !in_input(index))) add_to_group(index, on_gpu);
    }
    if (awaiting != kNone) work_.matrix_flops_complete = false;
  }

  void count_cpu_time(Index index, bool has_cost) {
    const ops::OpInfo& op = calls_.info(index).op;
    if (!is_operator(calls_, index) || op.nesting == ops::Nesting::Communication) return;
    const Call& call = calls_[index];
    owned_ += calls_.self(index).cpu;
    const bool no_work = op.nesting == ops::Nesting::NoWork || call.role == Role::Backward || costs_.delegates(index);
    if (has_cost || (no_work && !call.hides_kernels())) modelled_ += calls_.self(index).cpu;
  }

  /// The time of the operators that load data is the input pipeline's.
  [[nodiscard]] bool in_input(Index index) const {
    constexpr int kFarthest = 8;
    for (int level = 0; level < kFarthest && index != kNone; ++level, index = calls_.event(index).parent) {
      if (calls_[index].role == Role::Input) return true;
    }
    return false;
  }

  void add_to_group(Index index, bool on_gpu) {
    const Index cost = costs_.id_of(index);
    const bool tf32 = calls_[index].tf32;
    Index& at = group_index_[pair_key(cost, static_cast<std::uint32_t>(2 * (devices_[index] + 1) + (tf32 ? 1 : 0)))];
    if (at == kNone) {
      at = static_cast<Index>(work_.groups.size());
      work_.groups.push_back({.example = index, .cost = cost, .device = devices_[index], .tf32 = tf32});
    }
    WorkGroup& group = work_.groups[at];
    ++group.calls;
    group.recomputed_calls += (marks_[index] & mark::kRecomputed) != 0 ? 1 : 0;
    group.time += calls_.total(index).on(on_gpu);
    if (const auto inside = communication_.find(index); inside != communication_.end()) group.time -= inside->second;
  }

  const Calls& calls_;
  const Steps& steps_;
  const Costs& costs_;
  const Marks& marks_;
  std::vector<Index> bearers_;
  std::vector<trace::DeviceId> devices_;        // Where each bearer's kernels ran.
  std::map<Index, Nanoseconds> communication_;  // Beneath a bearer, as in a tensor-parallel layer.
  IndexMap group_index_;
  Nanoseconds owned_ = 0;
  Nanoseconds modelled_ = 0;
  CountedWork work_;
};

}  // namespace

CountedWork count_work(const Calls& calls, const Steps& steps, const Costs& costs, const Marks& marks) {
  return Counter(calls, steps, costs, marks).count();
}

}  // namespace eaves::analysis
