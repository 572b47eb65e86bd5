// One process's recording, as tables that no longer depend on the file's format or age.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "eaves/base/column.h"
#include "eaves/base/framework.h"
#include "eaves/base/index_map.h"
#include "eaves/base/string_pool.h"
#include "eaves/base/units.h"
#include "eaves/trace/capabilities.h"
#include "eaves/trace/diagnostics.h"
#include "eaves/trace/planned_step.h"

namespace eaves::trace {

using ThreadId = std::uint16_t;

/// A GPU's or a TPU's number, or kCpu.
using DeviceId = std::int16_t;
inline constexpr DeviceId kCpu = -1;
/// "cpu" or "gpu:0".
std::string device_name(DeviceId device);
std::optional<DeviceId> parse_device(std::string_view name);

/// Stands for a correlation, a sequence number or a size that the file does not give.
inline constexpr std::int64_t kAbsent = -1;

enum class HostKind : std::uint8_t { Operator, Annotation, Runtime };

struct HostEvent {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::int64_t link = kAbsent;  ///< A runtime call's correlation, or an operator's autograd sequence number.
  StringId name = 0;
  StringId details = 0;  ///< In Trace::details; see details.h.
  Index parent = kNone;
  ThreadId thread = 0;
  HostKind kind = HostKind::Operator;
  std::uint8_t forward_thread = 0;  ///< For a backward node, autograd's own number for the forward thread; else 0.

  [[nodiscard]] Nanoseconds duration() const { return end - start; }
};

enum class GpuKind : std::uint8_t { Compute, Communication, Copy, Memset };

struct GpuEvent {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::int64_t correlation = kAbsent;
  Bytes bytes = kAbsent;  ///< Of a copy or a memset.
  StringId name = 0;
  StringId details = 0;
  Index launch = kNone;       ///< The runtime call in Trace::host.
  Index captured_in = kNone;  ///< If that replays a graph, the operator beneath it that made this work.
  std::uint32_t stream = 0;
  DeviceId device = 0;
  GpuKind kind = GpuKind::Compute;

  [[nodiscard]] Nanoseconds duration() const { return end - start; }
  /// The innermost host event that asked for this work, or kNone.
  [[nodiscard]] Index caller() const { return captured_in != kNone ? captured_in : launch; }
  [[nodiscard]] bool is_kernel() const { return kind == GpuKind::Compute || kind == GpuKind::Communication; }
};

struct MemoryEvent {
  Nanoseconds time = 0;
  Bytes bytes = 0;  ///< Negative for a release.
  Bytes allocated = kAbsent;
  Bytes reserved = kAbsent;
  std::uint64_t address = 0;  ///< 0 when not recorded.
  ThreadId thread = 0;
  DeviceId device = kCpu;
};

/// A stretch of a thread's time that labels the operators inside it without being their parent.
struct Range {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  StringId name = 0;
  ThreadId thread = 0;
};

/// What a runtime call waited for, or made a stream wait for. PyTorch records these only on request.
struct SyncRecord {
  std::int64_t correlation = kAbsent;  ///< Of the call.
  std::int64_t stream = kAbsent;       ///< The stream that was synchronized, or that was made to wait.
  std::int64_t on_stream = kAbsent;    ///< Where the event that it waited for was recorded.
  std::int64_t recorded_by = kAbsent;  ///< The correlation of the call that recorded that event.
  DeviceId device = 0;
};

struct GpuProperties {
  DeviceId id = 0;
  std::string name;
  std::optional<Bytes> memory;
  std::optional<int> multiprocessors;
  std::optional<int> compute_major;
  std::optional<int> compute_minor;
  // A TPU states its own limits.
  std::optional<double> matrix_flops_per_second;
  std::optional<double> bytes_per_second;
};

/// A live tensor whose purpose `eaves profile` knew.
struct KnownBlock {
  DeviceId device = kCpu;
  std::uint64_t address = 0;
  Bytes bytes = 0;
  std::string role;
  std::string module;
};

/// What `eaves profile` adds to a trace.
struct RecorderNotes {
  std::optional<int> threads;
  std::vector<Nanoseconds> unprofiled_steps;
  Bytes untracked_cpu_bytes = 0;                  ///< Live blocks that the CPU allocator's total leaves out.
  std::vector<std::vector<KnownBlock>> censuses;  ///< One for each of Trace::censuses.
  std::optional<double> cpu_wait_share;
  std::optional<bool> cpu_has_bf16;  ///< In its instruction set.
  std::optional<PlannedStep> planned;
  std::optional<double> samples;  ///< That go into the first model in a step.
  std::optional<double> tokens;
};

/// The keys of the header that eaves understands. The rest may hold secrets, and is never kept.
struct Header {
  Framework framework = Framework::PyTorch;
  Capabilities capabilities;
  std::optional<int> rank;
  std::optional<int> world_size;
  Nanoseconds base_time = 0;  ///< Add it to an event's time to compare with another process.
  std::vector<GpuProperties> gpus;
  std::vector<std::vector<int>> groups;  ///< The ranks of each process group that this process is in.
  std::optional<RecorderNotes> recorder;
  std::string captures;  ///< A trace of the captures of the graphs that are replayed, if `eaves profile` made one.

  /// Null if the header does not describe the GPU.
  [[nodiscard]] const GpuProperties* find_gpu(DeviceId device) const;
};

/// Where Trace::steps come from: ranges that were put around them, a compiled function's calls, or the kernels' order.
enum class StepOrigin : std::uint8_t { Marks, Function, Repetition };

/// All of time, unless it is narrowed. It does not hold `to`.
struct TimeSpan {
  Nanoseconds from = std::numeric_limits<Nanoseconds>::min();
  Nanoseconds to = std::numeric_limits<Nanoseconds>::max();

  [[nodiscard]] bool holds(Nanoseconds time) const { return from <= time && time < to; }
  [[nodiscard]] Nanoseconds overlap(Nanoseconds start, Nanoseconds end) const {
    return std::clamp(end, from, to) - std::clamp(start, from, to);
  }
  bool operator==(const TimeSpan&) const = default;
};

class Parts;

struct Trace {
  Header header;
  StringPool names;
  StringPool details;
  std::size_t thread_count = 0;
  StepOrigin step_origin = StepOrigin::Marks;
  bool exact_lines = false;  ///< A frame names the line that is running, and not the first line of its function.

  Column<HostEvent> host;      ///< By thread, then by start; a parent precedes and encloses its children.
  Column<GpuEvent> gpu;        ///< By device, then by start.
  Column<MemoryEvent> memory;  ///< By time.
  Column<Range> steps;         ///< By start.
  Column<Range> modules;       ///< By thread, then by start, outer first. Names lack the "nn.Module: " prefix.
  Column<Range> censuses;      ///< By start.
  Column<Range> frames;        ///< The user's own Python frames, named "train.py(12): main", in the order of `modules`.
  /// A send or a receive on the host, from its call to its end, by thread and then by end. `host` has only the wait.
  Column<Range> messages;
  Column<SyncRecord> syncs;

  Diagnostics diagnostics;

  /// With ReadOptions::in_parts, a format may leave its events here. Of the tables, only `steps` is then filled.
  std::shared_ptr<const Parts> parts;
  /// In a part of a recording, what starts outside this is context, and counts in another part.
  TimeSpan own;
  TimeSpan own_gpu_time;                       ///< Likewise for the time in which a GPU is busy.
  std::optional<Nanoseconds> recording_start;  ///< If the trace may lack the first event.

  /// GPU work goes with its launch.
  [[nodiscard]] bool owns(const GpuEvent& event) const {
    return own == TimeSpan() || own.holds(event.launch == kNone ? event.start : host[event.launch].start);
  }
};

}  // namespace eaves::trace
