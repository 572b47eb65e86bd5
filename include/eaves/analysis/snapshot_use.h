// What a snapshot of PyTorch's allocator says: who holds the peak, what grows, and why a request failed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/analysis/memory.h"
#include "eaves/analysis/profile.h"
#include "eaves/trace/snapshot.h"

namespace eaves::analysis {

/// Sizes are as requested. A site with no file and no function stands for the blocks that have no stack.
struct SiteUse {
  trace::Site site;
  Bytes at_peak = 0;
  Bytes at_end = 0;
  Bytes growth = 0;      ///< For each step; 0 unless it grew in both halves of the history.
  Bytes at_failure = 0;  ///< At the last one.
  bool before_history = false;
};

enum class Shortage : std::uint8_t { Full, Fragmented, Unknown };
std::string_view to_string(Shortage shortage);

struct FailedRequest {
  Bytes size = 0;
  trace::Site site;
  Bytes requested = 0;  ///< By the tensors that were alive.
  Bytes reserved = 0;
  std::optional<Bytes> device_free;

  /// What it would lack even if all unused memory were in one piece.
  [[nodiscard]] Bytes shortfall() const { return size - (reserved - requested) - device_free.value_or(0); }
  [[nodiscard]] Shortage shortage() const;
};

struct SnapshotDevice {
  std::string device;
  Bytes peak_requested = 0;
  Bytes peak_reserved = 0;
  // At the end:
  Bytes allocated = 0;
  Bytes reserved = 0;
  Bytes largest_free = 0;
  std::vector<trace::AllocatorSegment> segments;

  std::int64_t entries = 0;        ///< Of the history.
  bool timed = false;              ///< If not, a time counts entries.
  std::vector<MemoryPoint> curve;  ///< Of requested bytes, thinned with its highs and lows kept.
  Nanoseconds peak_time = 0;
  std::vector<Nanoseconds> step_ends;
  std::vector<SiteUse> sites;  ///< The largest at the peak first. They sum to it.
  std::vector<FailedRequest> failures;
};

struct SiteChange {
  std::string device;
  trace::Site site;
  Bytes at_peak = 0;
  Bytes at_end = 0;
};

struct SnapshotUse {
  std::string file;
  std::vector<SnapshotDevice> devices;  ///< The fullest first; never empty.
  std::vector<Warning> warnings;

  // If two snapshots were given, the above is the second.
  std::optional<std::string> first_file;
  std::vector<SnapshotDevice> first_devices;
  std::vector<SiteChange> changes;  ///< The second less the first, the largest first.
};

SnapshotUse analyze_snapshot(trace::Snapshot snapshot, std::string file);
/// Of one file, or of two with their difference. Throws Error.
SnapshotUse analyze_snapshots(std::span<const std::filesystem::path> paths);

}  // namespace eaves::analysis
