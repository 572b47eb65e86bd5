#include "ledger.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

namespace eaves::analysis {
namespace {

using trace::MemoryEvent;

/// PyTorch reports mapped blocks, such as a DataLoader worker's batches, among its CPU allocator's. They are not in
/// the allocator's total and give a total of 0, as if all memory had been freed.
void drop_mapped_blocks(Ledger& ledger) {
  std::vector<const MemoryEvent*> kept;
  IndexMap live;
  for (const MemoryEvent* event : ledger.events) {
    const bool allocates = event->bytes > 0;
    const bool own = event->allocated != 0 || (!allocates && live.find(event->address) != kNone);
    live[event->address] = own && allocates ? static_cast<Index>(kept.size()) : kNone;
    if (own) kept.push_back(event);
  }
  if (!kept.empty()) ledger.events = std::move(kept);
}

void add_totals(Ledger& ledger, Bytes untracked) {
  const auto has_total = [](const MemoryEvent* event) { return event->allocated != trace::kAbsent; };
  const auto first_known = std::ranges::find_if(ledger.events, has_total);
  ledger.absolute = first_known != ledger.events.end();
  Bytes total = 0;
  if (ledger.absolute) {
    total = (*first_known)->allocated + untracked;
    for (auto event = ledger.events.begin(); event <= first_known; ++event) total -= (*event)->bytes;
  }
  for (const MemoryEvent* event : ledger.events) {
    total = has_total(event) ? event->allocated + untracked : total + event->bytes;
    ledger.totals.push_back(total);
  }
}

std::vector<Index> match_releases(const Ledger& ledger) {
  std::vector<Index> released(ledger.events.size(), kNone);
  IndexMap by_address;
  std::unordered_map<Bytes, std::vector<Index>> by_size;
  for (Index at = 0; at < ledger.events.size(); ++at) {
    const MemoryEvent& event = *ledger.events[at];
    if (event.address != 0) {
      // An address that is handed out again was released in between, whether or not the trace says so.
      const Index previous = std::exchange(by_address[event.address], event.bytes > 0 ? at : kNone);
      if (previous != kNone) released[previous] = at;
    } else if (event.bytes > 0) {
      by_size[event.bytes].push_back(at);
    } else if (std::vector<Index>& live = by_size[-event.bytes]; !live.empty()) {
      released[live.back()] = at;
      live.pop_back();
    }
  }
  return released;
}

}  // namespace

std::vector<Ledger> ledgers_of(const trace::Trace& trace) {
  const auto& recorder = trace.header.recorder;
  std::map<trace::DeviceId, Ledger> by_device;
  for (const MemoryEvent& event : trace.memory) by_device[event.device].events.push_back(&event);
  std::vector<Ledger> ledgers;
  for (auto& [device, ledger] : by_device) {
    ledger.device = device;
    ledger.reserves = device != trace::kCpu || trace.header.capabilities.has_cpu_allocator_totals;
    // PyTorch's CPU totals leave out mapped and older blocks, until `eaves profile` rewrites them.
    ledger.whole = ledger.reserves || recorder;
    if (!ledger.whole) drop_mapped_blocks(ledger);
    add_totals(ledger, device == trace::kCpu && recorder ? recorder->untracked_cpu_bytes : 0);
    ledger.released = match_releases(ledger);
    ledgers.push_back(std::move(ledger));
  }
  return ledgers;
}

}  // namespace eaves::analysis
