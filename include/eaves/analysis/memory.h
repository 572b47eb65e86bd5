// One device's memory over time, and who holds it at the peak.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/analysis/budget.h"
#include "eaves/base/units.h"

namespace eaves::analysis {

inline constexpr std::string_view kOlderThanRecording = "(older than the recording)";
inline constexpr std::string_view kNoOperator = "(no operator)";
inline constexpr std::string_view kNoModule = "(no module)";
inline constexpr std::string_view kNoSource = "(no source line)";

struct MemoryOwner {
  std::string name;
  Bytes bytes = 0;
  std::optional<std::int64_t> blocks;  ///< Unknown for what is older than the recording.
};

struct MemoryPoint {
  Nanoseconds time = 0;  ///< From the start of the recording.
  Bytes allocated = 0;
  std::optional<Bytes> reserved;
};

/// The usual ways to trade memory for time.
enum class Trade : std::uint8_t { CheckpointingOn, CheckpointingOff, HalfMicroBatch, ChunkedLoss };
std::string_view to_string(Trade trade);

/// An estimate, from replaying the recorded allocations with other sizes and lifetimes.
struct TradedPeak {
  Trade trade = Trade::CheckpointingOn;
  Bytes change = 0;  ///< Negative for a saving.
};

struct DeviceMemory {
  std::string device;
  /// Unknown in traces without the allocator's totals. Their curve counts from 0 at the start of the recording, and
  /// their owners are estimates, because releases are matched to allocations by size.
  std::optional<Bytes> peak;
  Bytes growth = 0;  ///< From the start to the peak.
  std::optional<Bytes> peak_reserved;
  std::optional<Bytes> capacity;
  bool counts_older_blocks = true;  ///< False for a CPU that `eaves profile` did not record.

  Nanoseconds peak_time = 0;
  std::optional<std::string> peak_step;
  Phase peak_phase = Phase::Other;
  std::string peak_operator;

  // Each list is largest first, and sums to the peak.
  std::vector<MemoryOwner> by_operator;
  std::vector<MemoryOwner> by_module;  ///< Empty when the trace names no modules.
  std::vector<MemoryOwner> by_role;    ///< Empty unless `eaves profile` recorded the trace.
  std::vector<MemoryOwner> by_source;  ///< Empty when the trace has no source lines.

  Bytes saved_for_backward = 0;    ///< The most that one forward pass left for its backward pass.
  std::vector<TradedPeak> trades;  ///< Those that apply to the job.

  std::vector<MemoryPoint> curve;  ///< Thinned to kCurvePoints, keeping each stretch's lowest and highest point.
};
inline constexpr std::size_t kCurvePoints = 2000;

}  // namespace eaves::analysis
