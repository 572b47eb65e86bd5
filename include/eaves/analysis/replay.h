// The recorded steps, played again from their tasks and dependencies. docs/methods/replay.md gives the method.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"

namespace eaves::analysis {

enum class PathKind : std::uint8_t {
  Input,
  Host,
  Compute,
  Communication,
  Copies,
  Latency,      ///< The microseconds between a task and the one that it releases.
  Unexplained,  ///< A wait for nothing that the trace shows.
  Profiler,
};
std::string_view to_string(PathKind kind);

/// What one operator, or one other kind of work, adds to the critical path of the mean step of the mean rank.
struct PathEntry {
  std::string name;
  PathKind kind = PathKind::Host;
  std::optional<int> rank;  ///< Nothing for an entry that gathers several.
  Nanoseconds time = 0;
  std::string source;  ///< The line with most of that time, if one is known.
};
/// Largest first. It sums to the step.
using CriticalPath = std::vector<PathEntry>;

/// The time of each kind on the path, largest first. The entries have no names.
CriticalPath by_kind(const CriticalPath& path);

/// Times are for the mean step of the mean rank.
struct Replay {
  Nanoseconds recorded = 0;
  Nanoseconds replayed = 0;
  Nanoseconds unexplained = 0;  ///< Of the critical path.
  Nanoseconds profiler = 0;     ///< What recording added, where that was measured. No change gets credit for it.
  CriticalPath critical_path;
};

}  // namespace eaves::analysis
