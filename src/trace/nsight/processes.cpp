#include "processes.h"

#include <fmt/core.h>

#include "eaves/base/text.h"
#include "eaves/trace/reader.h"

namespace eaves::trace::nsight {
namespace {

constexpr std::int64_t kThreadsOfAProcess = 1 << 24;
constexpr std::size_t kMostProcesses = 4096;

}  // namespace

Process& Processes::of(std::optional<std::int64_t> id) {
  if (--events_left_ < 0) throw Error(fmt::format("more events than the limit of {}", kMaxEvents));
  if (all_.size() > kMostProcesses) throw Error(fmt::format("more processes than the limit of {}", kMostProcesses));
  return all_[id.value_or(0) / kThreadsOfAProcess];
}

ThreadId Processes::thread_of(Process& process, std::optional<std::int64_t> global_thread) {
  Index& known = process.thread_ids[static_cast<std::uint64_t>(global_thread.value_or(0))];
  if (known == kNone) {
    if (process.threads.size() == kMaxThreads)
      throw Error(fmt::format("more threads than the limit of {}", kMaxThreads));
    known = static_cast<Index>(process.threads.size());
    process.threads.emplace_back();
  }
  return static_cast<ThreadId>(known);
}

std::string Processes::clean(std::string_view name) { return name.empty() ? "(unnamed)" : printable(name); }

std::optional<std::pair<Nanoseconds, Nanoseconds>> span_of(const Statement& row) {
  constexpr Nanoseconds kLatest = Nanoseconds{1} << 52;  // 52 days.
  const Nanoseconds start = row.integer(0).value_or(-kLatest);
  const Nanoseconds end = row.integer(1).value_or(kLatest);
  if (start <= -kLatest || end >= kLatest || end < start) return std::nullopt;
  return std::pair(start, end);
}

}  // namespace eaves::trace::nsight
