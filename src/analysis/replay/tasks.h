// One rank's recording as tasks for the simulator. It outlives the trace, and is all that a what-if needs of it.
#pragma once

#include <vector>

#include "attribution/marks.h"
#include "attribution/sources.h"
#include "eaves/analysis/budget.h"
#include "eaves/analysis/step_work.h"
#include "eaves/simulate/graph.h"

namespace eaves::analysis {

using simulate::Task;

// The marks that belong to tasks and not to events.
namespace mark {
inline constexpr MarkSet kOnDevice = 1U << 8U;
inline constexpr MarkSet kLaunches = 1U << 9U;    ///< Host work of a call that has device work.
inline constexpr MarkSet kBrief = 1U << 10U;      ///< Python that only leads from one operator to the next.
inline constexpr MarkSet kTransfer = 1U << 11U;   ///< A copy between host and device.
inline constexpr MarkSet kPageable = 1U << 12U;   ///< Such a copy, with memory that is not pinned.
inline constexpr MarkSet kFromGraph = 1U << 13U;  ///< Replayed from a CUDA or HIP graph.
inline constexpr MarkSet kMarker = 1U << 14U;     ///< A point in time, which no change acts on.
inline constexpr MarkSet kMessage = 1U << 15U;    ///< A send or a receive.
inline constexpr MarkSet kSmall = 1U << 16U;      ///< A CPU operator whose time is mostly the fixed cost of a call.
}  // namespace mark

/// Longer Python than this between two operators does something of its own.
inline constexpr Nanoseconds kLongestBrief = 300 * kMicrosecond;

/// What a task does. The tasks of one activity are one kind to the simulator, so a change treats them alike.
struct Activity {
  Line line = Line::Python;  ///< DeviceGaps stands for time that no dependency explains.
  Phase phase = Phase::Other;
  MarkSet marks = 0;
  StringId name = 0;  ///< For people: its operator, its kind of collective, or the range around Python.
  StringId kernel = 0;
  Index call = kNone;  ///< The rest are positions in RankTasks' lists.
  Index module = kNone;
  Index frame = kNone;
  Index row = kNone;

  [[nodiscard]] bool has(MarkSet any) const { return (marks & any) != 0; }
  bool operator==(const Activity&) const = default;
};

/// An activity's sums over the steps that make the mean.
struct Usage {
  Nanoseconds time = 0;
  Nanoseconds waiting = 0;  ///< For a device or for other ranks; no part of `time`.
  std::int64_t tasks = 0;
  bool matched = false;  ///< A collective whose other ranks are known, so that `time` is transfer alone.
};

/// A task, and when it ended in the recording.
struct Moment {
  Nanoseconds time = 0;
  Task task = kNone;
};

/// A node of a tree of names. Its parent precedes it.
struct NameNode {
  StringId name = 0;
  Index parent = kNone;
  bool is_range = false;
};

/// One way to time the steps that make the mean. A job goes at its slowest pace: a device or a loader that starts the
/// recording ahead can get through a few steps faster than the host would feed it in the long run.
struct Pace {
  struct Lap {
    Task from = kNone;  ///< The lap runs from the end of one task to the end of the other.
    Task to = kNone;
  };
  std::vector<Lap> laps;
  double steps = 0;          ///< That the laps cover.
  Nanoseconds recorded = 0;  ///< Their sum.

  void add(Moment from, Moment to, double steps_covered = 1) {
    laps.push_back({from.task, to.task});
    steps += steps_covered;
    recorded += to.time - from.time;
  }
};

/// A rank's part in a collective. The first task ends when the rank joins, and the second when it is done.
struct Meeting {
  Task arrival = kNone;
  Task transfer = kNone;
  Nanoseconds began = 0;  ///< The second, from the start of the recording.
};

struct RankTasks {
  static constexpr Task kOrigin = 0;  ///< Ends when the recording starts.
  static constexpr Index kMarkerActivity = 0;

  simulate::Graph graph;
  std::vector<Activity> activities;
  std::vector<Usage> usage;        ///< One for each activity.
  std::vector<Nanoseconds> steps;  ///< When each that counts in the mean began, from the start of the recording.
  Pace wall;                       ///< As StepWindow has it, with a lap for each of those.
  Pace host;
  Pace loader;
  std::vector<Meeting> meetings;  ///< One for each of RankProfile::collectives.

  StringPool names;
  std::vector<NameNode> calls;
  std::vector<NameNode> modules;
  std::vector<Frame> frames;
  std::vector<WorkRow> rows;
  MarkCounts counts;
  bool loader_hidden = false;  ///< Workers load the data, and seldom kept the job waiting.

  [[nodiscard]] std::string place_of(const Activity& activity) const {
    return activity.frame == kNone ? "" : frames[activity.frame].line.place();
  }
};

}  // namespace eaves::analysis
