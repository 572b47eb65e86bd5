#include "calls.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "backward.h"

namespace eaves::analysis {

using trace::GpuEvent;
using trace::HostEvent;
using trace::HostKind;

Calls::Calls(const trace::Trace& trace)
    : trace_(trace),
      names_(trace.names.size()),
      kernels_(trace.names.size()),
      calls_(trace.host.size()),
      self_cpu_(size()),
      self_gpu_(trace.gpu.empty() ? 0 : size()),
      total_gpu_(trace.gpu.empty() ? 0 : size()) {
  details_.reserve(trace.details.size());
  for (StringId id = 0; id < trace.details.size(); ++id) {
    details_.push_back(trace::decode_details(trace.details[id]));
    has_shapes_ = has_shapes_ || details_.back().arguments;
    has_instructions_ = has_instructions_ || details_.back().operation.starts_with("hlo::");
  }
  classify_events();
  credit_gpu_events();
  find_main_thread();
  measure_extent();
  links_ = link_backward(trace, main_thread_);
  mark_data_parallel_work();
  time_backward_nodes();
}

NameInfo Calls::classify(Index event) const {
  const HostKind kind = trace_.host[event].kind;
  if (kind == HostKind::Runtime) return classify_runtime_name(name(event));
  if (!runs_graphs()) return classify_host_name(name(event), kind == HostKind::Annotation);
  const trace::Details& details = details_[trace_.host[event].details];
  NameInfo info = classify_graph_name(name(event), details.operation);
  if (details.counted_flops) info.op.nesting = ops::Nesting::Work;
  // TensorFlow's call of a compiled program stands for its work only where the instructions were not recorded.
  if (has_instructions_ && details.operation.starts_with("tf::Xla")) info.op = {.nesting = ops::Nesting::NoWork};
  return info;
}

void Calls::classify_events() {
  std::vector<std::uint8_t> known(names_.size());
  for (Index index = 0; index < size(); ++index) {
    const HostEvent& event = trace_.host[index];
    // A graph's operator may share its name with a mere range, and then it settles what the name means.
    const std::uint8_t weight = runs_graphs() && !details_[event.details].operation.empty() ? 2 : 1;
    if (known[event.name] < weight) {
      known[event.name] = weight;
      names_[event.name] = classify(index);
    }
    Call& call = calls_[index];
    call.role = names_[event.name].role;
    if (stage(index) == trace::NodeStage::Loading && call.role != Role::Input) call.role = Role::Loading;
    self_cpu_.add(index, event.duration());
    call.in_backward = call.role == Role::Backward || is_backward_node(event);
    call.blocks = call.role == Role::Wait;
    call.described = details_[event.details].fused_operators.has_value();
    if (event.parent != kNone) {
      self_cpu_.add(event.parent, -event.duration());
      call.in_backward = call.in_backward || calls_[event.parent].in_backward;
    }
  }
}

void Calls::credit_gpu_events() {
  std::vector<std::uint8_t> known(kernels_.size());
  for (const GpuEvent& gpu : trace_.gpu) {
    if (known[gpu.name] == 0) {
      known[gpu.name] = 1;
      kernels_[gpu.name] = classify_kernel_name(trace_.names[gpu.name]);
    }
    if (gpu.launch == kNone) continue;
    const KernelInfo& kernel = kernels_[gpu.name];
    Call& caller = calls_[gpu.caller()];
    caller.has_gpu_work = true;
    caller.tf32 = caller.tf32 || kernel.tf32;
    caller.fp8 = caller.fp8 || (kernel.family == ops::Family::Contraction && kernel.dtype == DType::Float8);
    caller.crosses_to_host = caller.crosses_to_host || kernel.crosses_to_host;
    Call& launch = calls_[gpu.launch];
    // A copy with pageable memory is called asynchronous, yet the call waits for the stream.
    launch.blocks = launch.blocks || (kernel.pageable && gpu.start <= trace_.host[gpu.launch].end);
    self_gpu_.add(owner(gpu), gpu.duration());
    total_gpu_.add(owner(gpu), gpu.duration());
  }
  for (Index index = size(); index-- > 0;) {
    Call& call = calls_[index];
    const Index above = trace_.host[index].parent;
    const bool inner = above != kNone && trace_.host[above].kind == HostKind::Runtime;
    if ((call.role == Role::KernelLaunch || call.role == Role::GraphLaunch) && !call.has_gpu_work && !inner) {
      call.lost_gpu_work = true;
    }
    if (above == kNone) continue;
    Call& parent = calls_[above];
    if (call.has_gpu_work) total_gpu_.add(above, total_gpu_[index]);
    parent.has_gpu_work = parent.has_gpu_work || call.has_gpu_work;
    parent.lost_gpu_work = parent.lost_gpu_work || call.lost_gpu_work;
    parent.crosses_to_host = parent.crosses_to_host || call.crosses_to_host;
    parent.tf32 = parent.tf32 || call.tf32;
    parent.fp8 = parent.fp8 || call.fp8;
    parent.described = parent.described || call.described;
  }
}

/// DDP and FSDP name most of their work. Other libraries, and DDP's communication hooks, are known by their place: the
/// engine's wrapper runs a node's hooks beside the node, so a collective there is not the node's own, and neither is
/// anything that follows a gradient's accumulation.
void Calls::mark_data_parallel_work() {
  std::vector<bool> in_hook(size());
  Nanoseconds accumulated = 0;
  auto link = links_.begin();
  for (Index index = 0; index < size(); ++index) {
    const Index parent = event(index).parent;
    bool marked = info(index).data_parallel;
    if (link != links_.end() && link->node == index) marked = calls_[(link++)->forward].data_parallel || marked;
    if (parent != kNone && calls_[parent].in_backward) {
      const bool in_wrapper = calls_[parent].role == Role::Backward && name(parent).starts_with("autograd::engine::");
      in_hook[index] =
          info(index).accumulates_gradient || (!is_backward_node(event(index)) && (in_wrapper || in_hook[parent]));
      const bool after_accumulation =
          info(parent).accumulates_gradient && accumulated > event(parent).start && accumulated <= event(index).start;
      const bool communicates = info(index).op.nesting == ops::Nesting::Communication;
      marked = marked || after_accumulation || (communicates && (in_hook[index] || info(parent).accumulates_gradient));
      if (in_wrapper && info(index).accumulates_gradient) accumulated = event(index).end;
    }
    calls_[index].data_parallel = marked || (parent != kNone && calls_[parent].data_parallel);
  }
}

void Calls::time_backward_nodes() {
  constexpr int kDeepest = 64;
  for (BackwardLink& link : links_) link.time = total(link.node);
  for (Index index = 0; index < size(); ++index) {
    const Index parent = event(index).parent;
    if (!calls_[index].data_parallel || (parent != kNone && calls_[parent].data_parallel)) continue;
    Index above = index;
    for (int level = 0; level < kDeepest && above != kNone; ++level, above = event(above).parent) {
      const auto link = std::ranges::lower_bound(links_, above, {}, &BackwardLink::node);
      if (link != links_.end() && link->node == above) link->time += {-total(index).cpu, -total(index).gpu};
    }
  }
}

Index Calls::owner(const GpuEvent& gpu) const {
  Index index = gpu.caller();
  // Two levels are enough for a driver call inside a runtime call.
  for (int level = 0; level < 2 && index != kNone; ++level) {
    const HostEvent& at = trace_.host[index];
    if (at.kind != HostKind::Runtime || at.parent == kNone) break;
    index = at.parent;
  }
  return index;
}

Index Calls::event_at(trace::ThreadId thread, Nanoseconds time) const {
  const auto* after = std::ranges::partition_point(trace_.host, [&](const HostEvent& event) {
    return std::tie(event.thread, event.start) <= std::tie(thread, time);
  });
  if (after == trace_.host.begin() || after[-1].thread != thread) return kNone;
  auto index = static_cast<Index>(after - trace_.host.begin() - 1);
  while (index != kNone && trace_.host[index].end < time) index = trace_.host[index].parent;
  return index;
}

Index Calls::first_from(trace::ThreadId thread, Nanoseconds time) const {
  const auto* first = std::ranges::partition_point(trace_.host, [&](const HostEvent& event) {
    return std::tie(event.thread, event.start) < std::tie(thread, time);
  });
  return first == trace_.host.end() || first->thread != thread ? kNone
                                                               : static_cast<Index>(first - trace_.host.begin());
}

Index Calls::end_of(Index root) const {
  Index end = root + 1;
  while (end < size() && event(end).parent != kNone && event(end).parent >= root) ++end;
  return end;
}

Index Calls::end_of_thread(Index event) const {
  const auto* end = std::ranges::upper_bound(trace_.host, trace_.host[event].thread, {}, &HostEvent::thread);
  return static_cast<Index>(end - trace_.host.begin());
}

Index Calls::outermost_operator(Index event) const {
  constexpr int kDeepest = 16;
  for (int level = 0; level < kDeepest; ++level) {
    const Index parent = trace_.host[event].parent;
    if (parent == kNone || !name(parent).starts_with("aten::")) break;
    event = parent;
  }
  return event;
}

Index Calls::outermost_call(Index event) const {
  constexpr int kDeepest = 64;
  Index found = event;
  for (int level = 0; level < kDeepest && event != kNone; ++level, event = trace_.host[event].parent) {
    if (!is_range(event)) found = event;
  }
  return found;
}

void Calls::find_main_thread() {
  if (!trace_.steps.empty()) {
    main_thread_ = trace_.steps[0].thread;
    return;
  }
  std::vector<std::int64_t> forward_calls(std::max<std::size_t>(1, trace_.thread_count));
  for (Index index = 0; index < size(); ++index) {
    const HostEvent& event = trace_.host[index];
    const bool counts =
        event.kind == HostKind::Runtime ? calls_[index].has_gpu_work : calls_[index].role != Role::CollectiveLabel;
    if (counts && !calls_[index].in_backward) ++forward_calls[event.thread];
  }
  main_thread_ = static_cast<trace::ThreadId>(std::ranges::max_element(forward_calls) - forward_calls.begin());
}

void Calls::measure_extent() {
  start_ = trace_.recording_start.value_or(std::numeric_limits<Nanoseconds>::max());
  end_ = std::numeric_limits<Nanoseconds>::min();
  const auto cover = [this](const auto& events) {
    for (const auto& event : events) {
      start_ = std::min(start_, event.start);
      end_ = std::max(end_, event.end);
    }
  };
  cover(trace_.host);
  cover(trace_.gpu);
  cover(trace_.steps);
  cover(trace_.modules);
  if (start_ > end_) {
    start_ = trace_.memory.empty() ? 0 : trace_.memory[0].time;
    end_ = trace_.memory.empty() ? 0 : trace_.memory[trace_.memory.size() - 1].time;
  }
}

}  // namespace eaves::analysis
