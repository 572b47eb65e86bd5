#include "trades.h"

#include <algorithm>
#include <map>

namespace eaves::analysis {
namespace {

constexpr Bytes kLossChunks = 8;
/// Without modules to go by, the forward pass is cut into this many checkpoints.
constexpr Bytes kUnnamedBlocks = 4;

/// An allocation. Its positions are in the ledger.
struct Allocation {
  Index from = 0;
  Index until = 0;
  Bytes bytes = 0;
  Phase phase = Phase::Other;
  Phase release_phase = Phase::Other;
  MarkSet marks = 0;
  Index module = kNone;

  [[nodiscard]] bool is_saved_for_backward() const {
    return phase == Phase::Forward && release_phase == Phase::Backward && (marks & mark::kLoss) == 0;
  }
  [[nodiscard]] bool is_gradient() const { return phase == Phase::Backward && release_phase != Phase::Backward; }
};

/// The ledger's totals with some blocks added or taken away.
class AlteredLedger {
 public:
  explicit AlteredLedger(const Ledger& ledger) : ledger_(ledger), steps_(ledger.events.size() + 1) {}

  void add(Index from, Index until, Bytes bytes) {
    if (from >= until) return;
    steps_[from] += bytes;
    steps_[until] -= bytes;
  }

  [[nodiscard]] Bytes change_of_peak(std::span<const Index> selected) const {
    Bytes before = ledger_.totals[selected.front()];
    std::optional<Bytes> after;
    Bytes added = 0;
    Index next = 0;
    for (const Index at : selected) {
      while (next <= at) added += steps_[next++];
      before = std::max(before, ledger_.totals[at]);
      after = std::max(after, std::optional(ledger_.totals[at] + added));
    }
    return after.value_or(before) - before;
  }

 private:
  const Ledger& ledger_;
  std::vector<Bytes> steps_;
};

/// The allocations of one forward pass and of the backward pass after it.
using Pass = std::vector<Allocation>;

std::vector<Pass> passes_of(const Attribution& facts, const Ledger& ledger) {
  const auto count = static_cast<Index>(ledger.events.size());
  std::vector<Pass> passes;
  for (Index at = 0; at < count; ++at) {
    const trace::MemoryEvent& event = *ledger.events[at];
    const Phase phase = facts.phases.at(event.time);
    if (event.bytes <= 0 || (phase != Phase::Forward && phase != Phase::Backward)) continue;
    if (passes.empty() || (phase == Phase::Forward && passes.back().back().phase == Phase::Backward))
      passes.emplace_back();
    const Index until = std::min(ledger.released[at], count);
    const Index call = facts.calls.event_at(event.thread, event.time);
    passes.back().push_back({at, until, event.bytes, phase,
                             until == count ? Phase::Other : facts.phases.at(ledger.events[until]->time),
                             facts.marks[call], facts.modules.at(event.thread, event.time)});
  }
  std::erase_if(passes, [](const Pass& pass) { return pass.back().phase != Phase::Backward; });
  return passes;
}

/// "Block" for "blocks.0 (Block)" and for "Block_0".
std::string_view class_of_module(std::string_view name) {
  const std::size_t open = name.rfind(" (");
  return open != std::string_view::npos ? name.substr(open) : name.substr(0, name.rfind('_'));
}

/// For each module, the repeated block that it lies in. The blocks are the siblings of one class that save the most.
std::vector<Index> find_blocks(const Modules& modules, const Pass& pass) {
  std::vector<Bytes> saved(modules.size());
  std::vector<bool> has_children(modules.size());
  for (const Allocation& each : pass) {
    if (each.module != kNone && each.is_saved_for_backward()) saved[each.module] += each.bytes;
  }
  struct Family {
    Bytes saved = 0;
    int members = 0;
  };
  std::map<std::pair<Index, std::string_view>, Family> families;
  for (Index module = modules.size(); module-- > 0;) {
    const Index parent = modules.parent(module);
    if (parent == kNone) continue;
    saved[parent] += saved[module];
    has_children[parent] = true;
    Family& family = families[{parent, class_of_module(modules.name(module))}];
    family = {family.saved + (has_children[module] ? saved[module] : 0), family.members + 1};
  }
  const auto worth = [](const auto& family) { return family.second.members > 1 ? family.second.saved : 0; };
  const auto best = std::ranges::max_element(families, {}, worth);
  if (best == families.end() || worth(*best) == 0) return {};
  std::vector<Index> blocks(modules.size(), kNone);
  for (Index module = 0; module < modules.size(); ++module) {
    const Index parent = modules.parent(module);
    if (parent == kNone) continue;
    blocks[module] = best->first == std::pair(parent, class_of_module(modules.name(module))) ? module : blocks[parent];
  }
  return blocks;
}

/// A checkpoint keeps only its block's output, from the block's end until its backward pass begins.
void checkpoint_blocks(const Modules& modules, const Pass& pass, AlteredLedger& altered) {
  const std::vector<Index> blocks = find_blocks(modules, pass);
  Bytes all = 0;
  for (const Allocation& each : pass) all += each.is_saved_for_backward() ? each.bytes : 0;
  std::map<Bytes, std::vector<const Allocation*>> by_block;
  Bytes so_far = 0;
  for (const Allocation& each : pass) {
    if (!each.is_saved_for_backward()) continue;
    if (blocks.empty()) {
      by_block[std::exchange(so_far, so_far + each.bytes) / (all / kUnnamedBlocks + 1)].push_back(&each);
    } else if (each.module != kNone && blocks[each.module] != kNone) {
      by_block[blocks[each.module]].push_back(&each);
    }
  }
  for (auto& [block, saved] : by_block) {
    const Index end = saved.back()->from;
    saved.pop_back();
    Index needed = kNone;
    for (const Allocation* each : saved) needed = std::min(needed, each->until);
    // The gradients that the block makes before its first release come after the recomputation.
    for (const Allocation* each : saved) altered.add(end, needed - 1, -each->bytes);
  }
}

/// What a recomputation leaves for the gradients would instead be held since the forward pass.
void keep_recomputed(const Pass& pass, AlteredLedger& altered) {
  Index run_end = 0;
  for (auto each = pass.rbegin(); each != pass.rend() && each->phase == Phase::Backward; ++each) {
    if ((each->marks & mark::kRecomputed) == 0) {
      run_end = each->from;
    } else if (run_end != 0 && each->until > run_end && !each->is_gradient()) {
      altered.add(pass.front().from, each->from, each->bytes);
    }
  }
}

/// Activations halve, and the second micro-batch runs with the first one's gradients in memory.
void halve_micro_batch(const Pass& pass, Index& gradients_freed, AlteredLedger& altered) {
  const Index from = std::max(pass.front().from, gradients_freed);
  for (const Allocation& each : pass) {
    if (each.is_gradient()) {
      altered.add(from, each.from, each.bytes);
      gradients_freed = std::max(gradients_freed, each.until);
    } else {
      altered.add(each.from, each.until, -each.bytes / 2);
    }
  }
}

void chunk_loss(const Pass& pass, AlteredLedger& altered) {
  Bytes logits = 0;
  for (const Allocation& each : pass) {
    if ((each.marks & mark::kLoss) != 0 && each.phase == Phase::Forward) logits = std::max(logits, each.bytes);
  }
  for (const Allocation& each : pass) {
    // The logits may also exist in 16 bits.
    const bool like_logits = each.bytes <= logits && 5 * each.bytes >= 2 * logits && !each.is_gradient();
    if ((each.marks & mark::kLoss) != 0 && like_logits)
      altered.add(each.from, each.until, each.bytes / kLossChunks - each.bytes);
  }
}

}  // namespace

std::string_view to_string(Trade trade) {
  constexpr EnumArray<Trade, std::string_view, 4> kNames{
      {"checkpointing_on", "checkpointing_off", "half_micro_batch", "chunked_loss"}};
  return kNames[trade];
}

void trade_memory(const Attribution& facts, const Ledger& ledger, std::span<const Index> selected,
                  DeviceMemory& memory) {
  const std::vector<Pass> passes = passes_of(facts, ledger);
  if (passes.empty()) return;
  for (const Pass& pass : passes) {
    Bytes saved = 0;
    for (const Allocation& each : pass) saved += each.is_saved_for_backward() ? each.bytes : 0;
    memory.saved_for_backward = std::max(memory.saved_for_backward, saved);
  }
  const auto any_has = [&](MarkSet marks) {
    return std::ranges::any_of(passes.back(), [&](const Allocation& each) { return (each.marks & marks) != 0; });
  };
  // A step that has no whole pass would keep its peak under every trade.
  std::vector<Index> covered;
  for (const Pass& pass : passes) {
    const Index step = facts.steps.at(ledger.events[pass.back().from]->time);
    auto at = std::ranges::lower_bound(
        selected, covered.empty() ? pass.front().from : std::max(pass.front().from, covered.back() + 1));
    for (; at != selected.end() && (*at <= pass.back().from || facts.steps.at(ledger.events[*at]->time) == step); ++at)
      covered.push_back(*at);
  }
  if (covered.empty()) return;
  const auto price = [&](Trade trade, auto alter) {
    AlteredLedger altered(ledger);
    for (const Pass& pass : passes) alter(pass, altered);
    memory.trades.push_back({trade, altered.change_of_peak(covered)});
  };
  if (any_has(mark::kRecomputed)) {
    price(Trade::CheckpointingOff, keep_recomputed);
  } else {
    price(Trade::CheckpointingOn,
          [&](const Pass& pass, AlteredLedger& altered) { checkpoint_blocks(facts.modules, pass, altered); });
  }
  Index gradients_freed = 0;
  price(Trade::HalfMicroBatch,
        [&](const Pass& pass, AlteredLedger& altered) { halve_micro_batch(pass, gradients_freed, altered); });
  if (any_has(mark::kLoss)) price(Trade::ChunkedLoss, chunk_loss);
}

}  // namespace eaves::analysis
