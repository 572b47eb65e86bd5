// Detects the fullest device, if it is close to running out of memory.
#include "evidence.h"

namespace eaves::analysis {

void detect_full_memory(const Profile& profile, std::vector<Problem>& problems) {
  constexpr double kNearlyFull = 0.9;
  FullMemory fullest{.share = kNearlyFull};
  for (const RankProfile& rank : profile.ranks) {
    for (const DeviceMemory& memory : rank.memory) {
      if (!memory.peak || memory.capacity <= 0) continue;
      const auto allocated = static_cast<double>(*memory.peak);
      const auto reserved = static_cast<double>(memory.peak_reserved.value_or(0));
      const double share = std::max(allocated, reserved) / static_cast<double>(*memory.capacity);
      if (share <= fullest.share) continue;
      fullest = {.rank = &rank, .device = &memory, .share = share, .fragmented = allocated < 0.75 * reserved};
    }
  }
  if (fullest.rank == nullptr) return;
  const auto& holders = fullest.device->by_source;
  const auto holder = std::ranges::find_if(
      holders, [](const MemoryOwner& owner) { return owner.name != kNoSource && owner.name != kOlderThanRecording; });
  problems.push_back({.kind = FindingKind::MemoryPressure,
                      .evidence = fullest,
                      .rank = fullest.rank->rank,
                      .source = holder == holders.end() ? "" : holder->name});
}

}  // namespace eaves::analysis
