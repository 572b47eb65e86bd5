#include "marks.h"

#include <set>

#include "attention.h"
#include "eaves/base/text.h"
#include "recomputation.h"

namespace eaves::analysis {
namespace {

/// The names that begin a marked stretch.
enum class Landmark : std::uint8_t { Unseen, None, DdpForward, Compilation, CompiledRegion, Loss };

bool is_compiled_region(std::string_view name) { return name.starts_with("Torch-Compiled Region"); }

Landmark landmark_of(std::string_view name) {
  if (name == "DistributedDataParallel.forward") return Landmark::DdpForward;
  if (name == "aten::cross_entropy_loss") return Landmark::Loss;
  if (is_compiled_region(name)) return Landmark::CompiledRegion;
  const bool compiles = contains(name, "compile_inner") || name.starts_with("entire_frame_compile") ||
                        contains(name, "backward._backward_impl (dynamo_timed)") || contains(name, "backend_compile");
  return compiles ? Landmark::Compilation : Landmark::None;
}

bool is_in_sdpa(const Calls& calls, Index event) {
  constexpr int kDeepest = 16;
  for (int level = 0; level < kDeepest && event != kNone; ++level, event = calls.event(event).parent) {
    if (contains(calls.name(event), "scaled_dot_product")) return true;
  }
  return false;
}

bool holds_backward_pass(const Calls& calls, const trace::HostEvent& step) {
  return std::ranges::any_of(calls.backward_links(), [&](const BackwardLink& link) {
    const Nanoseconds start = calls.event(link.node).start;
    return step.start <= start && start < step.end;
  });
}

}  // namespace

Marks::Marks(const Calls& calls, const Steps& steps, const Costs& costs)
    : calls_(calls), steps_(steps), marks_(calls.size()) {
  const std::vector<bool> again = find_recomputation(calls, costs);
  bool has_closure = false;
  for (Index index = 0; index < calls.size(); ++index) {
    const Index parent = calls.event(index).parent;
    if (calls[index].role == Role::OptimizerStep) has_closure = holds_backward_pass(calls, calls.event(index));
    if (again[index] || ((*this)[parent] & mark::kRecomputed) != 0) add(index, mark::kRecomputed);
    // A closure's passes run inside the step, and have sequence numbers. Under emit_nvtx, so has every call.
    const bool updates = ((*this)[parent] & mark::kOptimizerStep) != 0 && !calls[index].in_backward &&
                         (!has_closure || calls.event(index).link == trace::kAbsent ||
                          calls.event(index).kind == trace::HostKind::Runtime);
    if (updates || calls[index].role == Role::OptimizerStep) add(index, mark::kOptimizerStep);
  }
  if (!calls.runs_graphs()) mark_attention();
  mark_by_name();
  // The compiler traces both passes, between the graphs that it has.
  for (auto& marks : marks_) {
    if ((marks & mark::kCompilation) != 0) marks &= static_cast<std::uint8_t>(~(mark::kRecomputed | mark::kGraphBreak));
  }
  for (const BackwardLink& link : calls.backward_links()) {
    if ((marks_[link.forward] & mark::kLoss) != 0) add_beneath(link.node, mark::kLoss);
  }
}

void Marks::add_beneath(Index root, MarkSet marks) {
  for (Index index = root, end = calls_.end_of(root); index < end; ++index) add(index, marks);
}

void Marks::count(double& sum, Index event) {
  if (steps_.budgeted(steps_.at(calls_.event(event).start))) sum += 1.0 / steps_.budgeted_count();
}

void Marks::mark_attention() {
  const std::vector<AttentionPart> parts = find_unfused_attention(calls_);
  for (Index index = 0; index < parts.size(); ++index) {
    if (parts[index] == AttentionPart::None) continue;
    add(index, parts[index] == AttentionPart::Product ? mark::kAttentionProduct : mark::kAttentionScores);
    if (parts[index] != AttentionPart::Softmax) continue;
    count(counts_.attention_calls, index);
    if (is_in_sdpa(calls_, index)) count(counts_.attention_fallbacks, index);
  }
}

void Marks::mark_by_name() {
  std::vector<Landmark> landmarks(calls_.trace().names.size(), Landmark::Unseen);
  std::set<Index> compiling_steps;
  Index region_end = 0;
  for (Index index = 0; index < calls_.size(); ++index) {
    Landmark& landmark = landmarks[calls_.event(index).name];
    if (landmark == Landmark::Unseen) landmark = landmark_of(calls_.name(index));
    if (landmark == Landmark::DdpForward) mark_buffer_broadcast(index);
    if (landmark == Landmark::Loss && !calls_[index].in_backward) mark_loss(index);
    if (landmark == Landmark::CompiledRegion && index >= region_end) {
      region_end = calls_.end_of(index);
      mark_graph_breaks(index);
    }
    if (landmark == Landmark::Compilation) {
      add_beneath(index, mark::kCompilation);
      if (const Index step = steps_.at(calls_.event(index).start); steps_.budgeted(step)) compiling_steps.insert(step);
      index = calls_.end_of(index) - 1;
    }
  }
  counts_.compiling_steps = static_cast<double>(compiling_steps.size()) / steps_.budgeted_count();
}

/// Before the model runs, DDP packs the buffers of each type, broadcasts them, and copies each one back.
void Marks::mark_buffer_broadcast(Index forward) {
  Index first = kNone;
  Index end = kNone;
  for (Index child = forward + 1; child < calls_.size() && calls_.event(child).parent == forward;) {
    const std::string_view name = calls_.name(child);
    const bool packs = contains(name, "flatten_dense_tensors");
    const bool sends = collective_kind(name) == "broadcast" || (first != kNone && name == "record_param_comms");
    const bool unpacks = name == "aten::copy_" || calls_.event(child).kind == trace::HostKind::Runtime;
    const bool communicates = calls_.info(child).op.nesting == ops::Nesting::Communication;
    if (first != kNone && !packs && !sends && !unpacks) break;
    if (first == kNone && (packs || (sends && communicates))) first = child;
    child = calls_.end_of(child);
    if ((sends && communicates) || end != kNone) end = child;
  }
  for (Index index = first; end != kNone && index < end; ++index) add(index, mark::kBufferBroadcast);
}

/// After a break, the rest of the function runs as a region inside the first.
void Marks::mark_graph_breaks(Index region) {
  const Index end = calls_.end_of(region);
  bool broken = false;
  for (Index index = region + 1; index < end; ++index) {
    if (calls_[index].role != Role::Compiled || !is_compiled_region(calls_.name(index))) continue;
    broken = true;
    count(counts_.graph_breaks, index);
  }
  for (Index index = region; broken && index < end;) {
    if (calls_[index].role == Role::Compiled && !is_compiled_region(calls_.name(index))) {
      index = calls_.end_of(index);
    } else {
      add(index++, mark::kGraphBreak);
    }
  }
}

void Marks::mark_loss(Index loss) {
  constexpr Index kLongestLoss = 96;
  const auto is_aten = [&](Index event) { return event != kNone && calls_.name(event).starts_with("aten::"); };
  Index first = loss;
  for (Index index = loss; index > 0 && loss - index < kLongestLoss && first == loss;) {
    --index;
    if (calls_.event(index).thread != calls_.event(loss).thread) break;
    if (calls_.info(index).op.family == ops::Family::Contraction) first = index;
  }
  while (is_aten(calls_.event(first).parent) && loss - first <= kLongestLoss) first = calls_.event(first).parent;
  for (Index index = first, end = calls_.end_of(loss); index < end; ++index) {
    if (!is_label(calls_[index].role)) add(index, mark::kLoss);
  }
}

}  // namespace eaves::analysis
