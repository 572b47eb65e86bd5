#include "raw_event.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "eaves/base/text.h"
#include "eaves/trace/reader.h"
#include "json_tokens.h"
#include "library_frames.h"

namespace eaves::trace {
namespace {

// Bounds that no real value nears (three days, 256 TiB), and that keep sums within 64 bits.
constexpr Nanoseconds kLongest = Nanoseconds{1} << 48;
constexpr Bytes kLargest = Bytes{1} << 48;

struct Interval {
  Nanoseconds start;
  Nanoseconds end;
};

std::optional<Nanoseconds> time_of(const RawEvent& event) {
  const auto time = parse_microseconds(event.time);
  return time && *time > -kLongest ? time : std::nullopt;
}

std::optional<Interval> interval_of(const RawEvent& event) {
  const auto start = time_of(event);
  const auto duration = parse_microseconds(event.duration);
  if (!start || !duration || *duration < 0 || *duration > kLongest) return std::nullopt;
  return Interval{*start, *start + *duration};
}

/// A value from 0 to `limit`, or kAbsent.
std::int64_t count_of(std::string_view text, std::int64_t limit = std::numeric_limits<std::int64_t>::max()) {
  if (text.empty()) return kAbsent;
  const auto value = parse_whole_number(text);
  return value && *value >= 0 && *value <= limit ? *value : kAbsent;
}

std::int64_t correlation_of(const RawEvent& event) {
  const std::int64_t id = count_of(event.correlation);
  return id == 0 ? kAbsent : id;
}

/// The number in a field such as `"stream 7"`, from the first of the two that has one.
std::int64_t number_in(std::string_view first, std::string_view second, std::int64_t limit) {
  const std::int64_t value = count_of(first, limit);
  return value != kAbsent ? value : std::max<std::int64_t>(0, count_of(second.substr(second.rfind(' ') + 1), limit));
}

}  // namespace

void RowMaker::add(const RawEvent& event) {
  if (event.phase == "i" || event.phase == "I") {
    if (event.name == "[memory]") add_memory(event);
    if (event.name == "[OutOfMemory]") batch_.diagnostics.add(Fault::OutOfMemory);
  }
  if (event.phase != "X") return;

  const std::string_view category = event.category;
  if (category == "cpu_op" || category == "Operator") {
    add_host(event, HostKind::Operator);
  } else if (category.ends_with("_runtime") || category.ends_with("_driver") || category == "Runtime") {
    add_host(event, HostKind::Runtime);
  } else if (category == "kernel" || category == "Kernel") {
    add_gpu(event, GpuKind::Compute);
  } else if (category == "gpu_memcpy" || category == "Memcpy") {
    add_gpu(event, GpuKind::Copy);
  } else if (category == "gpu_memset" || category == "Memset") {
    add_gpu(event, GpuKind::Memset);
  } else if (category == "user_annotation" ||
             (category == "python_function" && event.name.starts_with(kModulePrefix))) {
    add_host(event, HostKind::Annotation);
  } else if (category == "python_function" || category == "source_line") {
    add_frame(event, category == "source_line");
  } else if (category == "cuda_sync") {
    add_sync(event);
  } else if (category == "Trace") {
    if (const auto span = interval_of(event)) batch_.recording_end = std::max(batch_.recording_end, span->end);
  } else if (category.empty()) {
    add_uncategorised(event);
  } else {
    add_other_accelerator(event);
  }
}

/// XPU and PrivateUse1 backends use CUDA's categories, and vendors' forks of Kineto put their own prefix on them.
void RowMaker::add_other_accelerator(const RawEvent& event) {
  const std::string category = to_lower(event.category);
  const bool on_device = !event.stream.empty() || !event.device.empty();
  if (category == "mtia_ccp_events") {
    // Markers and waits share the category with work, and Cambricon's backend borrows it for its notifiers.
    if (event.name.starts_with("event_") || contains(to_lower(event.name), "notifier")) return;
    add_gpu(event, event.name.starts_with("dma_") ? GpuKind::Copy : GpuKind::Compute);
  } else if (category.ends_with("_kernel") || (category == "hpu_op" && on_device)) {
    add_gpu(event, GpuKind::Compute);
  } else if (category.ends_with("_memcpy")) {
    add_gpu(event, GpuKind::Copy);
  } else if (category.ends_with("_memset")) {
    add_gpu(event, GpuKind::Memset);
  } else if (category == "hpu_op") {
    add_host(event, HostKind::Runtime);
  }
}

/// torch_npu writes a file for each device. Its tasks have a type in place of a category, and those that only wait or
/// signal are no work.
void RowMaker::add_ascend(RawEvent event) {
  const std::string_view type = event.task_type;
  event.device = "0";
  if (event.name.starts_with("hcom_")) {
    add_gpu(event, GpuKind::Communication);
  } else if (type.starts_with("AI_") || type.starts_with("MIX_") || type.starts_with("KERNEL_")) {
    add_gpu(event, GpuKind::Compute);
  } else if (contains(type, "DMA") || contains(type, "MEMCPY")) {
    add_gpu(event, GpuKind::Copy);
  }
}

/// Before Kineto, the process's name stood in for a category. Other tools' Chrome traces number their processes.
void RowMaker::add_uncategorised(const RawEvent& event) {
  if (event.pid == "CUDA functions") {
    batch_.diagnostics.add(Fault::LegacyGpuRange);
  } else if (!event.pid.empty() && !parse_number(event.pid)) {
    add_host(event, HostKind::Operator);
  } else if (event.name == "Node@launch") {
    add_host(event, HostKind::Runtime);
  } else {
    add_ascend(event);
  }
}

void RowMaker::add_host(const RawEvent& event, HostKind kind) {
  const auto interval = interval_of(event);
  if (!interval) {
    batch_.diagnostics.add(Fault::HostEventWithoutTime);
    return;
  }
  batch_.host.push_back({
      .start = interval->start,
      .end = interval->end,
      .link = kind == HostKind::Runtime ? correlation_of(event) : count_of(event.sequence, kLargest - 1),
      .name = vocabulary_.names.intern(event.name),
      .details = event.details,
      .thread = thread_of(event),
      .kind = kind,
      .forward_thread = static_cast<std::uint8_t>(std::clamp<std::int64_t>(count_of(event.forward_thread), 0, 255)),
  });
}

void RowMaker::add_gpu(const RawEvent& event, GpuKind kind) {
  const auto interval = interval_of(event);
  if (!interval || interval->start <= 0) {
    batch_.diagnostics.add(Fault::GpuEventWithoutTime);
    return;
  }
  batch_.gpu.push_back({
      .start = interval->start,
      .end = interval->end,
      .correlation = correlation_of(event),
      .bytes = count_of(event.bytes, kLargest),
      .name = vocabulary_.names.intern(event.name),
      .details = event.details,
      .stream =
          static_cast<std::uint32_t>(number_in(event.stream, event.tid, std::numeric_limits<std::int64_t>::max())),
      .device = static_cast<DeviceId>(number_in(event.device, event.pid, std::numeric_limits<DeviceId>::max())),
      .kind = kind,
  });
}

/// `eaves profile` writes exact lines, and only the user's.
void RowMaker::add_frame(const RawEvent& event, bool exact) {
  if (!exact && event.name.starts_with('<')) return;  // A built-in, whose name holds an address and so is never alike.
  const StringId name = vocabulary_.names.intern(event.name);
  if (name >= is_users_frame_.size()) is_users_frame_.resize(name + 1);
  if (!is_users_frame_[name]) is_users_frame_[name] = is_users_frame(event.name);
  if (!exact && is_users_frame_[name] == false) return;
  if (const auto interval = interval_of(event)) {
    batch_.frames.push_back({interval->start, interval->end, name, thread_of(event)});
    batch_.exact_lines = batch_.exact_lines || exact;
  }
}

void RowMaker::add_sync(const RawEvent& event) {
  constexpr std::int64_t kLastStream = std::numeric_limits<std::int32_t>::max();  // An unsigned -1 means none.
  batch_.syncs.push_back({
      .correlation = correlation_of(event),
      .stream = count_of(event.stream, kLastStream),
      .on_stream = count_of(event.on_stream, kLastStream),
      .recorded_by = count_of(event.recorded_by),
      .device = static_cast<DeviceId>(number_in(event.device, event.pid, std::numeric_limits<DeviceId>::max())),
  });
}

void RowMaker::add_memory(const RawEvent& event) {
  const auto time = time_of(event);
  auto bytes = parse_whole_number(event.bytes);
  if (bytes > kLargest || bytes < -kLargest) bytes.reset();
  const Bytes allocated = count_of(event.allocated, kLargest);
  const std::int64_t type = count_of(event.device_type);
  const auto device = parse_whole_number(event.device);
  // The total alone still gives the curve, and the device's number alone tells a GPU from the CPU.
  if (!time || (!bytes && allocated == kAbsent) || (type == kAbsent && !device)) {
    batch_.diagnostics.add(Fault::UnreadableMemoryEvent);
    return;
  }
  const bool on_host =
      type == kAbsent ? device < 0 : type == 0 || type == 2 || type == 5;  // c10::DeviceType: CPU, MKLDNN, IDEEP.
  batch_.memory.push_back({
      .time = *time,
      .bytes = bytes.value_or(0),
      .allocated = allocated,
      .reserved = count_of(event.reserved, kLargest),
      .address = static_cast<std::uint64_t>(parse_whole_number(event.address).value_or(0)),
      .thread = thread_of(event),
      .device =
          on_host ? kCpu : static_cast<DeviceId>(number_in(event.device, {}, std::numeric_limits<DeviceId>::max())),
  });
}

ThreadId RowMaker::thread_of(const RawEvent& event) {
  if (!last_thread_ || event.tid != last_tid_ || event.pid != last_pid_) {
    last_thread_.reset();
    last_pid_ = event.pid;
    last_tid_ = event.tid;
    const StringId id = vocabulary_.threads.intern(last_pid_ + kThreadKeySeparator + last_tid_);
    if (id > kMaxThreads) throw Error(fmt::format("more threads than the limit of {}", kMaxThreads));
    last_thread_ = static_cast<ThreadId>(id);
  }
  return *last_thread_;
}

}  // namespace eaves::trace
