#include "peak.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "ledger.h"
#include "trades.h"

namespace eaves::analysis {
namespace {

using trace::KnownBlock;
using trace::MemoryEvent;

class Tally {
 public:
  void add(std::string_view name, Bytes bytes) {
    MemoryOwner& owner = owners_.try_emplace(std::string(name), MemoryOwner{std::string(name), 0, 0}).first->second;
    owner.bytes += bytes;
    owner.blocks = owner.blocks.value_or(0) + 1;
    sum_ += bytes;
  }

  /// What the blocks do not explain of `total` goes under `rest`.
  std::vector<MemoryOwner> finish(Bytes total, std::string_view rest) && {
    std::vector<MemoryOwner> owners;
    owners.reserve(owners_.size() + 1);
    for (auto& [name, owner] : owners_) owners.push_back(std::move(owner));
    if (total > sum_) owners.push_back({std::string(rest), total - sum_, std::nullopt});
    std::ranges::stable_sort(owners, std::greater(), &MemoryOwner::bytes);
    return owners;
  }

 private:
  std::map<std::string, MemoryOwner> owners_;
  Bytes sum_ = 0;
};

class PeakOwners {
 public:
  PeakOwners(const Attribution& facts, const Ledger& ledger, Index peak)
      : calls_(facts.calls),
        phases_(facts.phases),
        modules_(facts.modules),
        sources_(facts.sources),
        ledger_(ledger),
        peak_(peak) {}

  void fill(DeviceMemory& memory) && {
    const bool recorded = calls_.trace().header.recorder.has_value();
    if (recorded) read_censuses();
    for (Index at = 0; at <= peak_; ++at) {
      if (ledger_.events[at]->bytes > 0 && ledger_.released[at] > peak_) add_allocation(at);
    }
    for (const auto& [address, block] : older_) {
      by_role_.add(block->role, block->bytes);
      by_module_.add(block->module.empty() ? kNoModule : block->module, block->bytes);
    }
    const Bytes total = memory.peak.value_or(0);
    memory.peak_operator = operator_of(*ledger_.events[peak_]);
    memory.by_operator = std::move(by_operator_).finish(total, kOlderThanRecording);
    if (!modules_.empty()) memory.by_module = std::move(by_module_).finish(total, kOlderThanRecording);
    if (!sources_.empty()) memory.by_source = std::move(by_source_).finish(total, kOlderThanRecording);
    if (recorded) memory.by_role = std::move(by_role_).finish(total, "other");
  }

 private:
  /// Ties each block of a census to the allocation that made it or, failing that, keeps it as an older block.
  void read_censuses() {
    const trace::Trace& trace = calls_.trace();
    const auto& censuses = trace.header.recorder->censuses;
    IndexMap live;
    Index at = 0;
    for (std::size_t census = 0; census < std::min(censuses.size(), trace.censuses.size()); ++census) {
      for (; at < ledger_.events.size() && ledger_.events[at]->time <= trace.censuses[census].start; ++at) {
        live[ledger_.events[at]->address] = ledger_.events[at]->bytes > 0 ? at : kNone;
      }
      for (const KnownBlock& block : censuses[census]) {
        if (block.device != ledger_.device) continue;
        if (const Index allocation = live.find(block.address); allocation != kNone) {
          known_[allocation] = &block;
        } else if (census == 0) {
          older_[block.address] = &block;
        }
      }
    }
    // Any later event at an older block's address means that the block is gone.
    for (Index event = 0; event <= peak_ && !trace.censuses.empty(); ++event) {
      if (ledger_.events[event]->time > trace.censuses[0].start) older_.erase(ledger_.events[event]->address);
    }
  }

  void add_allocation(Index at) {
    const MemoryEvent& event = *ledger_.events[at];
    const auto known = known_.find(at);
    const KnownBlock* block = known == known_.end() ? nullptr : known->second;
    const bool lead_in = event.time < calls_.start() && calls_.trace().header.recorder;
    if (!lead_in) by_operator_.add(operator_of(event), event.bytes);
    if (lead_in && block == nullptr) return;

    by_role_.add(block != nullptr ? block->role : role_by_phase(event.time), event.bytes);
    const Index call = calls_.event_at(event.thread, event.time);
    const bool in_operator = call != kNone && !is_label(calls_[call].role);
    const Index frame = in_operator ? sources_.of_event(call) : sources_.at(event.thread, event.time).frame;
    if (!lead_in && !sources_.empty())
      by_source_.add(frame == kNone ? std::string(kNoSource) : sources_.place(frame), event.bytes);
    const Index module = in_operator ? modules_.of_event(call) : modules_.at(event.thread, event.time);
    const std::string_view running = module == kNone ? kNoModule : modules_.name(module);
    by_module_.add(block != nullptr && !block->module.empty() ? block->module : running, event.bytes);
  }

  [[nodiscard]] std::string_view role_by_phase(Nanoseconds time) const {
    constexpr EnumArray<Phase, std::string_view, kPhases.size()> kRoles{
        {"input", "activations", "temporaries", "temporaries", "temporaries"}};
    return kRoles[phases_.at(time)];
  }

  [[nodiscard]] std::string_view operator_of(const MemoryEvent& event) const {
    const Index call = calls_.event_at(event.thread, event.time);
    return call == kNone ? kNoOperator : calls_.name(calls_.outermost_operator(call));
  }

  const Calls& calls_;
  const Phases& phases_;
  const Modules& modules_;
  const Sources& sources_;
  const Ledger& ledger_;
  Index peak_;
  std::unordered_map<Index, const KnownBlock*> known_;
  std::map<std::uint64_t, const KnownBlock*> older_;
  Tally by_operator_;
  Tally by_module_;
  Tally by_role_;
  Tally by_source_;
};

std::vector<MemoryPoint> thin_curve(const Ledger& ledger, const std::vector<Index>& selected, Nanoseconds origin) {
  const std::size_t stretch = selected.size() <= kCurvePoints ? 1 : (selected.size() - 1) / (kCurvePoints / 2) + 1;
  std::vector<MemoryPoint> curve;
  const auto add = [&](Index at) {
    curve.push_back({ledger.events[at]->time - origin, ledger.totals[at], ledger.reserved(at)});
  };
  for (std::size_t first = 0; first < selected.size(); first += stretch) {
    const auto part = std::span(selected).subspan(first, std::min(stretch, selected.size() - first));
    const auto [low, high] = std::ranges::minmax(part, {}, [&](Index at) { return ledger.totals[at]; });
    add(std::min(low, high));
    if (low != high) add(std::max(low, high));
  }
  return curve;
}

}  // namespace

std::vector<DeviceMemory> memory_use(const Attribution& facts) {
  const Calls& calls = facts.calls;
  const Steps& steps = facts.steps;
  const trace::Trace& trace = calls.trace();
  const auto& recorder = trace.header.recorder;
  std::vector<DeviceMemory> devices;
  for (const Ledger& ledger : ledgers_of(trace)) {
    const trace::DeviceId device = ledger.device;
    std::vector<Index> selected;
    for (Index at = 0; at < ledger.events.size(); ++at) {
      // `eaves profile` starts following allocations before its first step, only to learn of their release.
      const Nanoseconds time = ledger.events[at]->time;
      if (steps.selected(steps.at(time)) && !(recorder && time < calls.start())) selected.push_back(at);
    }
    if (selected.empty()) continue;

    const auto& totals = ledger.totals;
    const Index peak = *std::ranges::max_element(selected, {}, [&totals](Index at) { return totals[at]; });
    DeviceMemory& memory = devices.emplace_back(DeviceMemory{.device = trace::device_name(device)});
    if (ledger.absolute) memory.peak = totals[peak];
    memory.growth = totals[peak] - (totals[selected.front()] - ledger.events[selected.front()]->bytes);
    for (const Index at : selected) memory.peak_reserved = std::max(memory.peak_reserved, ledger.reserved(at));
    if (const trace::GpuProperties* properties = trace.header.find_gpu(device)) memory.capacity = properties->memory;
    memory.counts_older_blocks = ledger.absolute && ledger.whole;

    const Nanoseconds peak_time = ledger.events[peak]->time;
    memory.peak_time = peak_time - calls.start();
    memory.peak_phase = facts.phases.at(peak_time);
    if (const Index step = steps.at(peak_time); step != kNone && steps.source() != StepSource::None) {
      memory.peak_step = steps.windows()[step].name;
    }
    PeakOwners(facts, ledger, peak).fill(memory);
    if ((device == trace::kCpu) == trace.gpu.empty()) trade_memory(facts, ledger, selected, memory);
    memory.curve = thin_curve(ledger, selected, calls.start());
  }
  return devices;
}

}  // namespace eaves::analysis
