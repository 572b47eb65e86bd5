#include "messages.h"

#include <algorithm>
#include <map>

namespace eaves::trace {

void add_message_waits(const Column<HostEvent>& messages, std::vector<ThreadEvents>& threads, Trace& trace) {
  std::map<ThreadId, std::vector<Nanoseconds>> edges;
  for (const HostEvent& message : messages)
    edges[message.thread].insert(edges[message.thread].end(), {message.start, message.end});
  for (auto& [thread, times] : edges) {
    for (const Column<HostEvent>* events : {&threads[thread].operators, &threads[thread].runtime}) {
      for (const HostEvent& event : *events) times.insert(times.end(), {event.start, event.end});
    }
    std::ranges::sort(times);
  }
  for (HostEvent message : messages) {
    trace.messages.push_back({message.start, message.end, message.name, message.thread});
    if (message.end > message.start) message.start = std::ranges::lower_bound(edges[message.thread], message.end)[-1];
    threads[message.thread].operators.push_back(message);
  }
  std::ranges::sort(trace.messages, {}, [](const Range& each) { return std::pair(each.thread, each.end); });
}

}  // namespace eaves::trace
