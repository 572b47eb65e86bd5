// A trace's GPU events by stream, and what was queued or finished on each at a given time.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "facts/calls.h"

namespace eaves::analysis {

/// The clocks of streams and of the host agree to about this.
inline constexpr Nanoseconds kStreamClockSlack = 2 * kMicrosecond;
/// Work that starts this soon after other work ends, and for no other reason, waited for it.
inline constexpr Nanoseconds kLongestHandOff = 50 * kMicrosecond;

class Streams {
 public:
  explicit Streams(const Calls& calls);

  [[nodiscard]] Index size() const { return static_cast<Index>(streams_.size()); }
  /// In the order in which they ran.
  [[nodiscard]] std::span<const Index> events(Index stream) const { return streams_[stream]; }
  [[nodiscard]] Index of(Index event) const { return places_[event].stream; }
  [[nodiscard]] Index position(Index event) const { return places_[event].position; }
  /// The one before it on its stream, or kNone.
  [[nodiscard]] Index before(Index event, Index distance = 1) const {
    return position(event) < distance ? kNone : streams_[of(event)][position(event) - distance];
  }
  /// kNone if no event ran on it.
  [[nodiscard]] Index find(trace::DeviceId device, std::int64_t number) const;

  /// When its launch began or, without one, when the launch before it on its stream did.
  [[nodiscard]] Nanoseconds launched(Index event) const { return launched_[event]; }
  /// Every event, in that order.
  [[nodiscard]] std::span<const Index> by_launch() const { return by_launch_; }

  // Each gives kNone if there is none.
  [[nodiscard]] Index last_launched(Index stream, Nanoseconds before) const;
  /// The last of the stream's events, up to `last`, that had ended by `time`.
  [[nodiscard]] Index last_finished(Index last, Nanoseconds time) const;
  /// On any stream but `skipped`: what ended last in the `kLongestHandOff` up to `time`, and was launched by `queued`.
  [[nodiscard]] Index just_finished(Nanoseconds time, Nanoseconds queued, Index skipped) const;

 private:
  struct Place {
    Index stream = 0;
    Index position = 0;
  };

  const Column<trace::GpuEvent>& gpu_;
  IndexMap numbers_;
  std::vector<std::vector<Index>> streams_;
  std::vector<Place> places_;
  std::vector<Nanoseconds> launched_;
  std::vector<Index> by_launch_;
  std::vector<Index> by_end_;
};

}  // namespace eaves::analysis
