// An export's events, sorted into the processes that they are of.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "eaves/trace/trace.h"
#include "export.h"
#include "nesting.h"

namespace eaves::trace::nsight {

/// What NCCL says of one call, in its own NVTX range.
struct NcclCall {
  Bytes bytes = 0;
  std::string communicator;
};

struct Process {
  Trace trace;
  std::vector<ThreadEvents> threads;
  std::map<std::pair<ThreadId, Nanoseconds>, NcclCall> nccl_calls;  ///< By the range's thread and start.
  std::map<std::string, int> communicator_sizes;

  IndexMap thread_ids;
  IndexMap name_ids;  ///< From the export's ids to those of `trace.names`.
};

class Processes {
 public:
  Processes(Export& tables, std::int64_t max_events) : tables_(tables), events_left_(max_events) {}

  [[nodiscard]] Export& tables() const { return tables_; }
  /// By `globalPid` without its thread's bits.
  std::map<std::int64_t, Process>& all() { return all_; }

  /// Of a `globalPid` or a `globalTid`. Each call counts one event towards the limit.
  Process& of(std::optional<std::int64_t> id);
  static ThreadId thread_of(Process& process, std::optional<std::int64_t> global_thread);

  /// `tidy` gives the name to use for a text of the export.
  StringId name_of(Process& process, std::optional<std::int64_t> id, const auto& tidy) {
    Index& known = process.name_ids[static_cast<std::uint64_t>(id.value_or(-1))];
    if (known == kNone) known = process.trace.names.intern(clean(tidy(tables_.text(id))));
    return known;
  }
  /// Valid UTF-8, as a trace's names must be.
  static std::string clean(std::string_view name);

 private:
  Export& tables_;
  std::int64_t events_left_;
  std::map<std::int64_t, Process> all_;
};

/// A row's first two columns, if they are a start and an end.
std::optional<std::pair<Nanoseconds, Nanoseconds>> span_of(const Statement& row);

// Each is in the file of its subject.
void read_cuda(Processes& processes, bool launch_configs);
void read_nvtx(Processes& processes);
/// These need a trace whose events are nested and linked.
void interpret_nvtx(Process& process);
void find_steps(Trace& trace);

}  // namespace eaves::trace::nsight
