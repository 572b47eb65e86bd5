// What was wrong with a trace, as named counters.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace eaves::trace {

enum class Fault : std::uint8_t {
  CutShort,
  CorruptEvent,
  RepairedString,
  UnreadableValue,
  MissingValue,
  LocaleNumber,
  MisplacedComma,
  EmptyEvent,
  HostEventWithoutTime,
  GpuEventWithoutTime,
  ImpossibleDuration,
  OverhangingChild,
  KernelWithoutLaunch,
  LaunchWithoutKernel,
  UnreadableMemoryEvent,
  SeveralProcesses,
  LegacyGpuRange,
  WholeGraph,
  OutOfMemory,
};
inline constexpr std::size_t kFaultCount = static_cast<std::size_t>(Fault::OutOfMemory) + 1;

/// The stable name that scripts see: "cut_short".
std::string_view code_of(Fault fault);
/// One sentence on what happened `count` times and what was done about it.
std::string describe(Fault fault, std::int64_t count);

class Diagnostics {
 public:
  void add(Fault fault, std::int64_t count = 1) { counts_[static_cast<std::size_t>(fault)] += count; }
  void add(const Diagnostics& other) {
    for (std::size_t at = 0; at < kFaultCount; ++at) counts_[at] += other.counts_[at];
  }
  std::int64_t operator[](Fault fault) const { return counts_[static_cast<std::size_t>(fault)]; }

  /// Whether events that were written are missing from the tables.
  [[nodiscard]] bool partial() const { return (*this)[Fault::CutShort] + (*this)[Fault::CorruptEvent] > 0; }

 private:
  std::array<std::int64_t, kFaultCount> counts_{};
};

}  // namespace eaves::trace
