#include "table.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "facts/sums.h"

namespace eaves::analysis {
namespace {

using trace::HostEvent;
using trace::HostKind;

/// The rows of one grouping.
class Grouping {
 public:
  /// Returns the row for `key`, and whether it is new.
  std::pair<Index, bool> find(std::uint64_t key) {
    Index& row = index_[key];
    if (row != kNone) return {row, false};
    row = static_cast<Index>(rows_.size());
    rows_.emplace_back();
    open_.push_back(0);
    credited_.push_back(kNone);
    return {row, true};
  }
  OperatorRow& operator[](Index row) { return rows_[row]; }

  void open(Index row, int calls, CpuGpu in_mean_step) {
    ++open_[row];
    rows_[row].calls += calls;
    rows_[row].step_self += in_mean_step;
  }
  void close(Index row, CpuGpu self, CpuGpu total, const Work& work) {
    rows_[row].self += self;
    if (--open_[row] > 0) return;
    rows_[row].total += total;
    rows_[row].work += work;
  }
  void credit(std::uint64_t key, Index node, CpuGpu time) {
    const Index row = index_.find(key);
    if (row != kNone && std::exchange(credited_[row], node) != node) rows_[row].backward += time;
  }

  void locate(Index row, Index frame, Nanoseconds time) {
    if (row != kNone && frame != kNone) by_frame_[{row, frame}] += time;
  }

  std::vector<OperatorRow> finish(int steps, bool on_gpu, const Sources& sources) && {
    std::map<std::pair<Index, std::string>, Nanoseconds> by_line;
    for (const auto& [key, time] : by_frame_) by_line[{key.first, sources.place(key.second)}] += time;
    std::vector<Nanoseconds> most(rows_.size(), -1);
    for (const auto& [key, time] : by_line) {
      if (time > most[key.first]) std::tie(most[key.first], rows_[key.first].source) = std::pair(time, key.second);
    }
    for (OperatorRow& row : rows_) row.step_self = {row.step_self.cpu / steps, row.step_self.gpu / steps};
    std::ranges::stable_sort(rows_, std::greater(),
                             [&](const OperatorRow& row) { return std::pair(row.self.on(on_gpu), row.self.cpu); });
    return std::move(rows_);
  }

 private:
  IndexMap index_;
  std::vector<OperatorRow> rows_;
  std::vector<Index> open_;      // How many of the row's calls are on the stack.
  std::vector<Index> credited_;  // The last backward node that the row was credited with.
  std::map<std::pair<Index, Index>, Nanoseconds> by_frame_;
};

class TableMaker {
 public:
  TableMaker(const Calls& calls, const Steps& steps, const Sources& sources, const Costs& costs,
             const ShapeTexts& shapes)
      : calls_(calls),
        steps_(steps),
        sources_(sources),
        costs_(costs),
        shapes_(shapes),
        own_(calls.trace().own),
        on_gpu_(!calls_.trace().gpu.empty()) {
    for (const trace::GpuEvent& event : calls_.trace().gpu) {
      if (event.launch == kNone) continue;
      if (!calls_.trace().owns(event)) {
        in_other_parts_.resize(calls_.size());
        in_other_parts_[calls_.owner(event)] += event.duration();
      }
      if (event.device == steps_.device()) continue;
      on_other_gpus_.resize(calls_.size());
      on_other_gpus_[calls_.owner(event)] += event.duration();
    }
  }

  void make(RankProfile& rank) && {
    for (Index index = 0; index < calls_.size(); ++index) {
      close_until(calls_.event(index).parent);
      open(index);
    }
    close_until(kNone);
    credit_backward();
    rank.operators = std::move(by_name_).finish(steps_.budgeted_count(), on_gpu_, sources_);
    rank.shapes = std::move(by_shape_).finish(steps_.budgeted_count(), on_gpu_, sources_);
  }

 private:
  struct Frame {
    Index event = kNone;
    Index name_row = kNone;
    Index shape_row = kNone;
    Work beneath;
    // In a part of a recording, a call may reach into another. These leave out what counts there.
    CpuGpu own_time_beneath;
    Work own_work_beneath;
  };

  [[nodiscard]] std::uint64_t shape_key(const HostEvent& event) const {
    return pair_key(event.name, shapes_.id_of(event.details));
  }

  Index row_in(Grouping& grouping, std::uint64_t key, Index event, std::string_view shapes) {
    const auto [row, added] = grouping.find(key);
    if (added) {
      const HostKind kind = calls_.event(event).kind;
      const std::string_view host_kind = calls_.is_range(event) ? "annotation" : "operator";
      grouping[row] = {std::string(calls_.name(event)), std::string(shapes),
                       kind == HostKind::Runtime ? "runtime" : host_kind};
      if (const auto& fused = calls_.details(calls_.event(event).details).fused_operators) grouping[row].fused = *fused;
    }
    return row;
  }

  void open(Index index) {
    const HostEvent& event = calls_.event(index);
    Frame& frame = stack_.emplace_back(Frame{index});
    const Index step = steps_.at(event.start);
    const int calls = own_.holds(event.start) ? 1 : 0;
    if (!steps_.selected(step) || (calls == 0 && own_.overlap(event.start, event.end) == 0)) return;
    CpuGpu in_mean_step = steps_.budgeted(step) ? calls_.self(index) : CpuGpu{};
    if (in_mean_step.gpu > 0 && !on_other_gpus_.empty()) in_mean_step.gpu -= on_other_gpus_[index];
    if (calls_[index].role == Role::Loading) in_mean_step = {};
    frame.name_row = row_in(by_name_, event.name, index, {});
    by_name_.open(frame.name_row, calls, in_mean_step);
    if (event.kind == HostKind::Runtime || !calls_.has_shapes()) return;
    frame.shape_row = row_in(by_shape_, shape_key(event), index, shapes_[shapes_.id_of(event.details)]);
    by_shape_.open(frame.shape_row, calls, in_mean_step);
  }

  void close_until(Index parent) {
    while (!stack_.empty() && stack_.back().event != parent) {
      const Frame frame = stack_.back();
      stack_.pop_back();
      const HostEvent& event = calls_.event(frame.event);
      const Nanoseconds launched =
          calls_.self(frame.event).gpu - (in_other_parts_.empty() ? 0 : in_other_parts_[frame.event]);
      const CpuGpu total{own_.overlap(event.start, event.end), launched + frame.own_time_beneath.gpu};
      const CpuGpu self{total.cpu - frame.own_time_beneath.cpu, launched};
      const bool communicates = calls_.info(frame.event).op.nesting == ops::Nesting::Communication;
      const Work work = communicates ? Work{0, std::nullopt, std::nullopt}
                                     : work_of(frame.event, frame.beneath, calls_.self(frame.event));
      Work own_work = own_.holds(event.start) ? work : Work();
      // A range shares out its work among the parts of a recording, and an operator's counts where it starts.
      if (const Work& own = frame.own_work_beneath; total.cpu < event.duration() && calls_.is_range(frame.event))
        own_work = own.bytes == 0 && launched == 0 ? own : work_of(frame.event, own, self);
      if (!stack_.empty() && !communicates) {
        stack_.back().beneath += work;
        stack_.back().own_work_beneath += own_work;
      }
      // A range around no operator may still have computed, in NumPy for instance.
      if (is_label(calls_[frame.event].role) && work.bytes == 0) own_work = Work::unknown();
      const Nanoseconds weight = total.gpu > 0 ? total.gpu : total.cpu;
      by_name_.locate(frame.name_row, sources_.of_event(frame.event), weight);
      by_shape_.locate(frame.shape_row, sources_.of_event(frame.event), weight);
      if (frame.name_row != kNone) by_name_.close(frame.name_row, self, total, own_work);
      if (frame.shape_row != kNone) by_shape_.close(frame.shape_row, self, total, own_work);
      if (!stack_.empty()) stack_.back().own_time_beneath += total;
    }
  }

  [[nodiscard]] Work work_of(Index event, const Work& beneath, CpuGpu self) const {
    if (const Index id = costs_.id_of(event); id != kNone) {
      return {costs_[id].matrix_flops, costs_[id].flops, costs_[id].bytes};
    }
    const Call& call = calls_[event];
    const ops::OpInfo& op = calls_.info(event).op;
    Work work = beneath;
    if (op.nesting == ops::Nesting::NoWork || costs_.delegates(event)) {
      const bool runs_own_kernels = self.gpu > 0 || (call.hides_kernels() && !on_gpu_);
      return runs_own_kernels ? Work::unknown() : work;
    }
    // Its own cost is unknown, so the sum beneath it stands only if that is where the work was done.
    const bool passed_on =
        work.bytes != 0 && (call.has_gpu_work ? self.gpu == 0 : 2 * self.cpu <= calls_.total(event).cpu);
    if (!passed_on) work.flops = work.bytes = std::nullopt;
    if (work.matrix_flops == 0 && (op.matrix || (op.nesting == ops::Nesting::Unknown && !passed_on)))
      work.matrix_flops.reset();
    return work;
  }

  void credit_backward() {
    constexpr int kDeepest = 64;
    for (const BackwardLink& link : calls_.backward_links()) {
      if (!steps_.counts(calls_.event(link.node).start)) continue;
      Index index = link.forward;
      // A recomputed call lies inside a backward node, which is no cause of it.
      for (int level = 0; level < kDeepest && index != kNone && !is_backward_node(calls_.event(index)); ++level) {
        const HostEvent& event = calls_.event(index);
        by_name_.credit(event.name, link.node, link.time);
        by_shape_.credit(shape_key(event), link.node, link.time);
        index = event.parent;
      }
    }
  }

  const Calls& calls_;
  const Steps& steps_;
  const Sources& sources_;
  const Costs& costs_;
  const ShapeTexts& shapes_;
  trace::TimeSpan own_;
  bool on_gpu_;
  std::vector<Nanoseconds> in_other_parts_;  // Of each event's self time on the GPU.
  std::vector<Nanoseconds> on_other_gpus_;   // Each event's self time there; empty with one GPU.
  Grouping by_name_;
  Grouping by_shape_;
  std::vector<Frame> stack_;
};

}  // namespace

Work& Work::operator+=(const Work& other) {
  add_part(matrix_flops, other.matrix_flops);
  add_part(flops, other.flops);
  add_part(bytes, other.bytes);
  return *this;
}

void add_operator_tables(const Calls& calls, const Steps& steps, const Sources& sources, const Costs& costs,
                         const ShapeTexts& shapes, RankProfile& rank) {
  TableMaker(calls, steps, sources, costs, shapes).make(rank);
}

std::vector<KernelRow> kernel_table(const Calls& calls, const Steps& steps) {
  constexpr std::array<std::string_view, 4> kKinds{"compute", "communication", "copy", "memset"};
  struct Launched {
    Index row;
    StringId launcher;
    Nanoseconds time;
  };
  const trace::Trace& trace = calls.trace();
  std::vector<KernelRow> rows;
  std::vector<Index> row_of_name(trace.names.size(), kNone);
  std::vector<Launched> pairs;
  IndexMap pair_index;
  for (Index index = 0; index < trace.gpu.size(); ++index) {
    const trace::GpuEvent& event = trace.gpu[index];
    const Index step = steps.of_gpu_event(index);
    if (!steps.counts_gpu_event(index)) continue;
    Index& at = row_of_name[event.name];
    if (at == kNone) {
      at = static_cast<Index>(rows.size());
      rows.push_back({.name = std::string(trace.names[event.name]),
                      .kind = kKinds[static_cast<std::size_t>(event.kind)],
                      .shortest = event.duration()});
    }
    KernelRow& row = rows[at];
    ++row.calls;
    row.time += event.duration();
    row.shortest = std::min(row.shortest, event.duration());
    row.longest = std::max(row.longest, event.duration());
    if (steps.budgeted(step) && event.device == steps.device()) row.step_time += event.duration();
    if (event.launch == kNone) continue;
    if (calls[event.launch].role == Role::GraphLaunch) ++row.graph_calls;
    const StringId launcher = calls.event(calls.owner(event)).name;
    Index& pair = pair_index[pair_key(at, launcher)];
    if (pair == kNone) {
      pair = static_cast<Index>(pairs.size());
      pairs.push_back({at, launcher, 0});
    }
    pairs[pair].time += event.duration();
  }
  std::ranges::stable_sort(pairs, {}, &Launched::time);
  for (const Launched& pair : pairs) rows[pair.row].launcher = trace.names[pair.launcher];
  for (KernelRow& row : rows) row.step_time /= steps.budgeted_count();
  std::ranges::stable_sort(rows, std::greater(), &KernelRow::time);
  return rows;
}

}  // namespace eaves::analysis
