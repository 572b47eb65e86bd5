#include "tables.h"

#include <fmt/core.h>

#include "eaves/base/text.h"
#include "eaves/trace/reader.h"

namespace eaves::trace::nsight {

ThreadId Threads::number_of(std::int64_t global_thread) {
  Index known = numbers_.find(static_cast<std::uint64_t>(global_thread));
  if (known == kNone) {
    if (all_.size() == kMaxThreads) throw Error(fmt::format("more threads than the limit of {}", kMaxThreads));
    known = numbers_[static_cast<std::uint64_t>(global_thread)] = static_cast<Index>(all_.size());
    all_.push_back(global_thread);
  }
  return static_cast<ThreadId>(known);
}

void check_limits(std::int64_t events_left, std::size_t processes) {
  constexpr std::size_t kMostProcesses = 4096;
  if (events_left < 0) throw Error(fmt::format("more events than the limit of {}", kMaxEvents));
  if (processes > kMostProcesses) throw Error(fmt::format("more processes than the limit of {}", kMostProcesses));
}

std::string clean_name(std::string_view name) { return name.empty() ? "(unnamed)" : printable(name); }

}  // namespace eaves::trace::nsight
