// Which of the user's own lines each event works for. A backward node works for the line of the call that created it.
#pragma once

#include <span>
#include <vector>

#include "eaves/analysis/sources.h"
#include "facts/calls.h"

namespace eaves::analysis {

/// A call stack is known by its innermost frame.
struct Frame {
  SourceLine line;
  Index caller = kNone;  ///< It precedes this frame.
};

class Sources {
 public:
  explicit Sources(const Calls& calls);

  [[nodiscard]] bool empty() const { return frames_.empty(); }
  [[nodiscard]] const std::vector<Frame>& frames() const { return frames_; }
  /// "train.py:12", or empty for kNone.
  [[nodiscard]] std::string place(Index frame) const { return frame == kNone ? "" : frames_[frame].line.place(); }
  /// kNone if it works for none.
  [[nodiscard]] Index of_event(Index event) const { return empty() ? kNone : of_event_[event]; }

  struct Running {
    Index frame = kNone;
    Nanoseconds until = 0;
  };
  /// The innermost frame on `thread` at `time`, and how long it stays so.
  [[nodiscard]] Running at(trace::ThreadId thread, Nanoseconds time) const;

 private:
  struct Switch {
    trace::ThreadId thread = 0;
    Index frame = kNone;
    Nanoseconds time = 0;
  };

  void nest_frames();
  void assign_events();

  const Calls& calls_;
  std::vector<Frame> frames_;
  std::vector<Switch> switches_;  // By thread, then by time.
  std::vector<Index> of_event_;
};

}  // namespace eaves::analysis
