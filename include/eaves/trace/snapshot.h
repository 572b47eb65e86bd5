// A snapshot of PyTorch's CUDA allocator: its segments at the end, and the history that led there.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/column.h"
#include "eaves/base/index_map.h"
#include "eaves/base/units.h"

namespace eaves::trace {

inline constexpr std::int64_t kMaxSnapshotBytes = std::int64_t{4} << 30;
inline constexpr std::int64_t kMaxSnapshotValues = 500'000'000;

/// Where memory was asked for: the innermost frame of the user's own, or else of any Python code.
struct Site {
  std::string file;  ///< Empty if no Python ran, as in the backward pass.
  std::int64_t line = 0;
  std::string function;

  auto operator<=>(const Site&) const = default;  // NOLINT(modernize-use-nullptr)
};

enum class BlockState : std::uint8_t { Live, AwaitingStream, Free };

struct Block {
  std::int64_t address = 0;
  Bytes size = 0;
  Bytes requested = 0;
  Index site = kNone;
  BlockState state = BlockState::Free;
};

struct AllocatorSegment {
  std::int64_t address = 0;
  Bytes size = 0;
  std::int64_t stream = 0;
  bool expandable = false;
  bool in_private_pool = false;  ///< A CUDA graph's, for one.
  std::vector<Block> blocks;
};

enum class Action : std::uint8_t { Allocate, Free, Reserve, Release, Fail };

struct AllocatorEntry {
  std::int64_t address = 0;  ///< Of a failure, the bytes that were free on the device, or -1.
  Bytes size = 0;            ///< As requested, and so not rounded.
  std::int64_t time_us = 0;  ///< 0 if it was not recorded.
  Index site = kNone;
  Action action = Action::Allocate;
};

struct DeviceSnapshot {
  int device = 0;
  std::vector<AllocatorSegment> segments;
  Column<AllocatorEntry> history;
  std::vector<std::int64_t> step_ends_us;  ///< When the optimizer's steps ended, if the snapshot says.
};

struct Snapshot {
  std::vector<Site> sites;
  std::vector<DeviceSnapshot> devices;  ///< Those that were used, in order.
};

/// Reads a pickle, plain or gzipped, as data: one that would import or call anything is refused. Throws Error.
Snapshot read_snapshot(const std::filesystem::path& path);
Snapshot parse_snapshot(std::string_view content);

}  // namespace eaves::trace
