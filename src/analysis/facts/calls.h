// What follows from a trace's call tree: each event's own time, its GPU work, and the forward call behind it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compact_times.h"
#include "eaves/analysis/tables.h"
#include "eaves/trace/details.h"
#include "eaves/trace/trace.h"
#include "names.h"

namespace eaves::analysis {

/// Facts about one host event.
struct Call {
  Role role = Role::Operator;
  bool in_backward : 1 = false;
  bool blocks : 1 = false;  ///< A runtime call that waits for the GPU.
  /// It exchanges gradients or weights between replicas, or packs them for that. No one layer is its cause.
  bool data_parallel : 1 = false;
  // These hold for the event or for something beneath it:
  bool has_gpu_work : 1 = false;
  bool lost_gpu_work : 1 = false;  ///< A launch whose kernel is not in the trace.
  bool crosses_to_host : 1 = false;
  bool tf32 : 1 = false;
  bool fp8 : 1 = false;        ///< A product in that type.
  bool described : 1 = false;  ///< A generated kernel whose work `eaves profile` recorded.

  /// Its own time may be that of generated CPU kernels.
  [[nodiscard]] bool hides_kernels() const { return role == Role::Compiled && !described; }
};

/// An autograd node that ran, and the operator call that created it.
struct BackwardLink {
  Index node = kNone;
  Index forward = kNone;
  CpuGpu time;  ///< The node's total, less the data-parallel work that hooks ran in it.
};

/// A trace with its names and details decoded. It refers to the trace, which must outlive it.
class Calls {
 public:
  explicit Calls(const trace::Trace& trace);

  [[nodiscard]] const trace::Trace& trace() const { return trace_; }
  [[nodiscard]] Index size() const { return static_cast<Index>(calls_.size()); }
  const Call& operator[](Index event) const { return calls_[event]; }
  [[nodiscard]] const trace::HostEvent& event(Index event) const { return trace_.host[event]; }
  [[nodiscard]] std::string_view name(Index event) const { return trace_.names[trace_.host[event].name]; }
  [[nodiscard]] const NameInfo& info(Index event) const { return names_[trace_.host[event].name]; }
  [[nodiscard]] const KernelInfo& kernel(StringId name) const { return kernels_[name]; }
  [[nodiscard]] const trace::Details& details(StringId id) const { return details_[id]; }
  [[nodiscard]] CpuGpu self(Index event) const { return {self_cpu_[event], trace_.gpu.empty() ? 0 : self_gpu_[event]}; }
  [[nodiscard]] CpuGpu total(Index event) const {
    return {trace_.host[event].duration(), trace_.gpu.empty() ? 0 : total_gpu_[event]};
  }

  /// In order of `node`.
  [[nodiscard]] std::span<const BackwardLink> backward_links() const { return links_; }
  /// The event that is credited with a GPU event: the innermost one around its launch. kNone without a launch.
  [[nodiscard]] Index owner(const trace::GpuEvent& gpu) const;
  /// The innermost event on `thread` at `time`, or kNone.
  [[nodiscard]] Index event_at(trace::ThreadId thread, Nanoseconds time) const;

  /// The first event that starts on `thread` at `time` or later, or kNone.
  [[nodiscard]] Index first_from(trace::ThreadId thread, Nanoseconds time) const;
  /// The first event after those beneath `root`, and after those of its thread.
  [[nodiscard]] Index end_of(Index root) const;
  [[nodiscard]] Index end_of_thread(Index event) const;
  /// A stretch of time that was given a name, and is no call of an operator or of the runtime.
  [[nodiscard]] bool is_range(Index event) const {
    return trace_.host[event].kind == trace::HostKind::Annotation || is_label(calls_[event].role);
  }
  /// The outermost ATen call at or above `event`: `aten::linear` says more than the `aten::empty` inside it.
  [[nodiscard]] Index outermost_operator(Index event) const;
  /// The outermost event at or above `event` that is no range.
  [[nodiscard]] Index outermost_call(Index event) const;

  /// The thread that runs the training loop.
  [[nodiscard]] trace::ThreadId main_thread() const { return main_thread_; }
  [[nodiscard]] Nanoseconds start() const { return start_; }
  [[nodiscard]] Nanoseconds end() const { return end_; }
  [[nodiscard]] bool runs_graphs() const { return trace_.header.capabilities.runs_graphs; }
  [[nodiscard]] trace::NodeStage stage(Index event) const { return details_[trace_.host[event].details].stage; }
  [[nodiscard]] bool has_shapes() const { return has_shapes_; }

 private:
  [[nodiscard]] NameInfo classify(Index event) const;
  void classify_events();
  void credit_gpu_events();
  void mark_data_parallel_work();
  void time_backward_nodes();
  void find_main_thread();
  void measure_extent();

  const trace::Trace& trace_;
  std::vector<NameInfo> names_;
  std::vector<KernelInfo> kernels_;
  std::vector<trace::Details> details_;
  std::vector<Call> calls_;
  CompactTimes self_cpu_;
  CompactTimes self_gpu_;
  CompactTimes total_gpu_;
  std::vector<BackwardLink> links_;
  trace::ThreadId main_thread_ = 0;
  Nanoseconds start_ = 0;
  Nanoseconds end_ = 0;
  bool has_shapes_ = false;
  bool has_instructions_ = false;
};

/// Whether the event is an autograd node, or the engine's wrapper around one.
inline bool is_backward_node(const trace::HostEvent& event) {
  return event.kind != trace::HostKind::Runtime && event.forward_thread != 0 && event.link != trace::kAbsent;
}

}  // namespace eaves::analysis
