// Collects batches, in file order, into one Trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "batch_parser.h"
#include "eaves/trace/trace.h"
#include "nesting.h"

namespace eaves::trace {

/// From one parser's ids to the trace's; kNone where an id has not been met yet.
struct Translation {
  std::vector<Index> names;
  std::vector<Index> details;
  std::vector<Index> threads;
};

/// Signs that a file holds more than one recording.
struct Mixture {
  std::size_t processes = 0;  ///< That ran operators.
  bool repeats = false;       ///< A step's name or a launch's correlation occurs twice.
};

class Builder {
 public:
  void add(const Batch& batch, const Vocabulary& vocabulary, Translation& translation);
  Diagnostics& diagnostics() { return trace_.diagnostics; }

  /// Sorts, nests and links the events.
  Trace finish(Mixture& mixture, int cores) &&;

 private:
  enum class Use : std::uint8_t { Event, Step, Module, Census, Message };
  struct NameUse {
    Use use = Use::Event;
    StringId label = 0;
  };

  StringId name_of(StringId local, const Vocabulary& vocabulary, Translation& translation);
  ThreadId thread_of(ThreadId local, const Vocabulary& vocabulary, Translation& translation);
  void add_host(const HostEvent& event);
  void each_host_table(auto visit);
  void drop_events_without_time();
  void clip_to_recording();
  [[nodiscard]] std::size_t count_processes() const;

  Trace trace_;
  StringPool thread_keys_;
  Column<HostEvent> messages_;
  std::vector<ThreadEvents> threads_;
  std::vector<NameUse> uses_;
  Nanoseconds recording_end_ = 0;
  Nanoseconds earliest_ = std::numeric_limits<Nanoseconds>::max();
  Nanoseconds latest_host_end_ = 0;
};

}  // namespace eaves::trace
