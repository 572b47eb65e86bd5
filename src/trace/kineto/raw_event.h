// What a Kineto event means, whichever era's words it uses.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batch_parser.h"

namespace eaves::trace {

/// The fields that eaves uses, as text. An absent or unreadable one is empty.
struct RawEvent {
  std::string_view phase, category, name, pid, tid, time, duration;
  std::string_view correlation, sequence, forward_thread, device, stream, bytes, task_type;
  std::string_view device_type, address, allocated, reserved, on_stream, recorded_by;
  StringId details = 0;
};

/// Appends the row, if any, that an event stands for.
class RowMaker {
 public:
  RowMaker(Batch& batch, Vocabulary& vocabulary) : batch_(batch), vocabulary_(vocabulary) {}

  void add(const RawEvent& event);

 private:
  void add_host(const RawEvent& event, HostKind kind);
  void add_gpu(const RawEvent& event, GpuKind kind);
  void add_frame(const RawEvent& event, bool exact);
  void add_sync(const RawEvent& event);
  void add_memory(const RawEvent& event);
  void add_other_accelerator(const RawEvent& event);
  void add_uncategorised(const RawEvent& event);
  void add_ascend(RawEvent event);
  ThreadId thread_of(const RawEvent& event);

  Batch& batch_;
  Vocabulary& vocabulary_;
  std::vector<std::optional<bool>> is_users_frame_;  // By name.
  std::string last_pid_;
  std::string last_tid_;
  std::optional<ThreadId> last_thread_;
};

}  // namespace eaves::trace
