#include "launch_queue.h"

#include <algorithm>

#include "eaves/base/statistics.h"

namespace eaves::analysis {
namespace {

/// The most launches that were ever pending in public traces of NVIDIA GPUs is just under this.
constexpr std::size_t kUsualDepth = 1024;

struct QueueEntry {
  const DeviceCall* call = nullptr;  // Null if it was queued before the recording.
  Index last = kNone;                // Of its GPU events; a graph has many.
  std::size_t finished = 0;          // The entries that were done when the call returned.
};

std::vector<QueueEntry> entries_of(const Calls& calls, std::span<const Index> events, const HostTasks& host) {
  const Column<trace::GpuEvent>& gpu = calls.trace().gpu;
  std::vector<QueueEntry> entries;
  std::size_t finished = 0;
  for (const Index event : events) {
    const DeviceCall* call = host.launch_of(event);
    if (call != nullptr && !entries.empty() && entries.back().call == call) {
      entries.back().last = event;
      continue;
    }
    while (call != nullptr && finished < entries.size() && gpu[entries[finished].last].end <= call->queued.time)
      ++finished;
    entries.push_back({call, event, finished});
  }
  return entries;
}

void limit_queue(TaskBuilder& builder, const std::vector<QueueEntry>& entries, std::span<const Task> tasks) {
  const Calls& calls = builder.facts.calls;
  std::size_t deepest = 0;
  std::vector<Nanoseconds> durations;
  for (std::size_t at = 0; at < entries.size(); ++at) {
    if (entries[at].call == nullptr) continue;
    deepest = std::max(deepest, at - entries[at].finished);
    if (durations.size() < kUsualDepth) durations.push_back(calls.event(entries[at].call->event).duration());
  }
  if (durations.empty()) return;
  const Nanoseconds usual = low_median(durations);
  const std::size_t depth = std::max(deepest + 1, kUsualDepth);
  for (std::size_t at = 0; at < entries.size(); ++at) {
    const auto& [call, last, finished] = entries[at];
    if (call == nullptr || call->waiting != kNone || finished == 0) continue;
    const trace::HostEvent& launch = calls.event(call->event);
    const Task task = call->queued.task;
    const Nanoseconds room_made = calls.trace().gpu[entries[finished - 1].last].end;
    const bool nearly_full = 2 * deepest > kUsualDepth && 10 * (at - finished) >= 9 * deepest;
    if (nearly_full && launch.duration() > 3 * usual && room_made > launch.start) {
      const Nanoseconds waited = std::min(launch.duration() - usual, builder.tasks.graph.duration(task));
      builder.remove_wait(task, waited, builder.facts.steps.at(launch.start));
      builder.tasks.graph.wait(task, tasks[entries[finished - 1].last],
                               launch.end - room_made - builder.tasks.graph.duration(task));
    } else if (at >= depth) {
      builder.tasks.graph.wait(task, tasks[entries[at - depth].last], -builder.tasks.graph.duration(task));
    }
  }
}

}  // namespace

void limit_launch_queues(TaskBuilder& builder, const Streams& streams, const HostTasks& host,
                         std::span<const Task> tasks) {
  for (Index stream = 0; stream < streams.size(); ++stream) {
    if (2 * streams.events(stream).size() > kUsualDepth)
      limit_queue(builder, entries_of(builder.facts.calls, streams.events(stream), host), tasks);
  }
}

}  // namespace eaves::analysis
