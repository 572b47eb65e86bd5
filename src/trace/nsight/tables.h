// An export's events, packed and sorted into the processes that they are of.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "eaves/trace/parts.h"
#include "export.h"
#include "packed_rows.h"

namespace eaves::trace::nsight {

/// A call of CUDA's, or an NVTX range.
struct HostRow {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::int64_t link = kAbsent;
  std::int64_t name = 0;
  std::int64_t thread = 0;  ///< In its table's `threads`.
};

struct RangeRow : HostRow {
  std::int64_t sizes = 0;
  std::int64_t is_operator = 0;
  std::int64_t nccl_call = kAbsent;  ///< In Ranges::nccl_calls.
};

struct GpuRow {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::int64_t launched = 0;  ///< When its launch began, or its own start if it has none.
  std::int64_t has_launch = 0;
  std::int64_t correlation = kAbsent;
  std::int64_t bytes = kAbsent;
  std::int64_t name = 0;
  std::int64_t details = 0;
  std::int64_t stream = 0;
  std::int64_t device = 0;
  std::int64_t kind = 0;
};

/// A wait, or the record of an event.
struct SyncRow {
  std::int64_t correlation = kAbsent;
  std::int64_t event = kAbsent;
  std::int64_t stream = kAbsent;
  std::int64_t device = 0;
  std::int64_t type = 0;
};

/// What NCCL says of one call, in its own NVTX range.
struct NcclCall {
  std::optional<Bytes> bytes;
  std::string communicator;
  std::optional<int> rank;
  int ranks = 0;
};

/// Numbers a process's threads in the order in which they appear.
class Threads {
 public:
  ThreadId number_of(std::int64_t global_thread);
  [[nodiscard]] const std::vector<std::int64_t>& all() const { return all_; }

 private:
  IndexMap numbers_;
  std::vector<std::int64_t> all_;
};

/// One process's share of a table. Rows name their texts by ids in `texts`.
template <class Row>
struct Table {
  PackedRows<Row> rows;
  StringPool texts;
  Threads threads;
  Diagnostics diagnostics;
  IndexMap text_ids;  ///< From the export's ids to those of `texts`.

  /// `tidy` gives the name to use for a text of the export.
  StringId name_of(Export& tables, std::int64_t id, const auto& tidy) {
    const Index known = text_ids.find(static_cast<std::uint64_t>(id));
    return known != kNone ? known : text_ids[static_cast<std::uint64_t>(id)] = texts.intern(tidy(tables.text(id)));
  }
};

struct GpuTable : Table<GpuRow> {
  std::vector<bool> communicates;  ///< For each text, whether a kernel of that name does.
};

struct Ranges : Table<RangeRow> {
  StringPool payloads;
  std::vector<std::optional<NcclCall>> nccl_calls;  ///< One for each of those.
  std::map<std::string, int> communicator_sizes;
  std::optional<int> rank;  ///< In the largest communicator.
  std::optional<int> world_size;
};

/// Throws Error if either is past its limit.
void check_limits(std::int64_t events_left, std::size_t processes);

/// The processes' shares of one table, by `globalPid` without its thread's bits.
template <class Share>
class alignas(128) Shares {  // Each is written by its own thread, so they share no cache line.
 public:
  explicit Shares(std::int64_t max_events) : max_events_(max_events) {}

  /// Of a `globalPid` or a `globalTid`. Each call counts one event towards the limit.
  Share& of(std::int64_t id) {
    constexpr std::int64_t kThreadsOfAProcess = 1 << 24;
    if (++events_ > max_events_ || last_ == nullptr || last_->first != id / kThreadsOfAProcess) {
      last_ = &*all_.try_emplace(id / kThreadsOfAProcess).first;
      check_limits(max_events_ - events_, all_.size());
    }
    return last_->second;
  }
  std::map<std::int64_t, Share>& all() { return all_; }
  [[nodiscard]] std::int64_t events() const { return events_; }
  void flush() {
    for (auto& [id, share] : all_) share.rows.flush();
  }

 private:
  std::int64_t max_events_;
  std::int64_t events_ = 0;
  std::map<std::int64_t, Share> all_;
  std::pair<const std::int64_t, Share>* last_ = nullptr;
};

struct Process {
  GpuTable gpu;
  Table<HostRow> calls;
  Ranges ranges;
  Table<SyncRow> records;
  Table<SyncRow> waits;
  std::vector<ThreadId> range_threads;  ///< The number that `calls` has for each thread of `ranges`.
};

/// Valid UTF-8, as a trace's names must be.
std::string clean_name(std::string_view name);

/// A row's first two columns, if they are a start and an end.
inline std::optional<std::pair<Nanoseconds, Nanoseconds>> span_of(const Statement& row) {
  constexpr Nanoseconds kLatest = Nanoseconds{1} << 52;  // 52 days.
  const Nanoseconds start = row.integer(0).value_or(-kLatest);
  const Nanoseconds end = row.integer(1).value_or(kLatest);
  if (start <= -kLatest || end >= kLatest || end < start) return std::nullopt;
  return std::pair(start, end);
}

// cuda.cpp
void read_gpu_events(Export& tables, bool launch_configs, Shares<GpuTable>& shares);
void read_calls(Export& tables, Shares<Table<HostRow>>& shares);
void read_syncs(Export& tables, const std::string& kind, Shares<Table<SyncRow>>& shares);
/// Of each process, by its key in Shares.
std::vector<std::vector<GpuProperties>> read_gpus(Export& tables, const std::vector<std::int64_t>& processes);
/// Fills GpuRow::launched.
void find_launches(Process& process, int threads);
/// Those of the calls with these correlations, inclusive.
Column<SyncRecord> syncs_between(const Process& process, std::int64_t first, std::int64_t last);

// nvtx.cpp
inline constexpr std::string_view kEnginePrefix = "autograd::engine::evaluate_function: ";
void read_ranges(Export& tables, Shares<Ranges>& shares);
/// The details of an operator with these sizes.
std::string details_of_sizes(std::string_view sizes);
/// By the thread and the start of their ranges.
using NcclCalls = std::map<std::pair<ThreadId, Nanoseconds>, const NcclCall*>;
/// For a trace whose events are nested and linked.
void interpret_ranges(const Ranges& ranges, const NcclCalls& nccl_calls, Trace& trace);

// steps.cpp
void find_steps(const Process& process, Trace& outline);

// parts.cpp
std::shared_ptr<const Parts> parts_of(Process process);

}  // namespace eaves::trace::nsight
