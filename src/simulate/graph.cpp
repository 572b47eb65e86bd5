#include "eaves/simulate/graph.h"

#include <algorithm>

namespace eaves::simulate {

Task Graph::add(Index kind, Nanoseconds duration) {
  Resource none;
  return add(none, kind, duration);
}

Task Graph::add(Resource& resource, Index kind, Nanoseconds duration, Nanoseconds gap) {
  tasks_.push_back({kind, resource.last, static_cast<std::int32_t>(std::clamp(gap, -2 * kSecond, 2 * kSecond))});
  resource.last = size();
  durations_.push_back(duration);
  return resource.last;
}

Task Graph::append(Graph other, Index first_kind) {
  const Task first = size();
  if (first == 0 && first_kind == 0) {
    *this = std::move(other);
    return first;
  }
  for (const Row& row : other.tasks_)
    tasks_.push_back({first_kind + row.kind, row.previous == kNone ? kNone : first + row.previous, row.gap});
  for (const Nanoseconds duration : other.durations_) durations_.push_back(duration);
  for (const Wait& each : other.waits_) waits_.push_back({first + each.task, first + each.on, each.lag});
  return first;
}

}  // namespace eaves::simulate
