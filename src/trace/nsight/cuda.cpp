// CUPTI's tables: what ran on the GPUs, the calls that launched it, and the GPUs themselves.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <span>
#include <tuple>

#include "detail_keys.h"
#include "eaves/base/text.h"
#include "processes.h"

namespace eaves::trace::nsight {
namespace {

std::int64_t count_in(const Statement& row, int column, std::int64_t most = std::int64_t{1} << 47) {
  const std::int64_t value = row.integer(column).value_or(kAbsent);
  return value >= 0 && value <= most ? value : kAbsent;
}

DeviceId device_in(const Statement& row, int column) {
  return static_cast<DeviceId>(std::max<std::int64_t>(0, count_in(row, column, std::numeric_limits<DeviceId>::max())));
}

/// An unsigned -1 means none.
std::int64_t stream_in(const Statement& row, int column) {
  return count_in(row, column, std::numeric_limits<std::int32_t>::max());
}

/// `describe` fills in the event from the row's columns from 6 on, which are `own`.
void read_gpu_table(Processes& processes, const std::string& kind, const std::array<std::string_view, 8>& own,
                    const auto& describe) {
  Statement row = processes.tables().rows("CUPTI_ACTIVITY_KIND_" + kind,
                                          {"start", "end", "globalPid", "deviceId", "streamId", "correlationId", own[0],
                                           own[1], own[2], own[3], own[4], own[5], own[6], own[7]});
  while (row.next()) {
    Process& process = processes.of(row.integer(2));
    const auto span = span_of(row);
    if (!span) {
      process.trace.diagnostics.add(Fault::GpuEventWithoutTime);
      continue;
    }
    GpuEvent event{.start = span->first,
                   .end = span->second,
                   .correlation = count_in(row, 5),
                   .stream = static_cast<std::uint32_t>(std::max<std::int64_t>(0, stream_in(row, 4))),
                   .device = device_in(row, 3)};
    describe(row, process, event);
    process.trace.gpu.push_back(event);
  }
}

std::string_view word_for(std::span<const std::string_view> words, std::optional<std::int64_t> index) {
  return index >= 0 && index < std::ssize(words) ? words[static_cast<std::size_t>(index.value_or(0))] : "Unknown";
}

/// As PyTorch's profiler names it, which is what the analysis knows.
std::string copy_name(const Statement& row) {
  constexpr auto kWays = std::to_array<std::string_view>({"Unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD",
                                                          "DtoA", "DtoD", "HtoH", "PtoP", "HtoD", "DtoH", "DtoD"});
  constexpr auto kPlaces =
      std::to_array<std::string_view>({"Pageable", "Pinned", "Device", "Array", "Managed", "Device", "Managed"});
  return fmt::format("Memcpy {} ({} -> {})", word_for(kWays, row.integer(7)), word_for(kPlaces, row.integer(8)),
                     word_for(kPlaces, row.integer(9)));
}

std::string launch_config(const Statement& row) {
  using namespace detail_key;
  const auto at = [&](int column) { return row.integer(column).value_or(0); };
  return fmt::format(R"({{"{}":[{},{},{}],"{}":[{},{},{}],"{}":{}}})", kGrid, at(7), at(8), at(9), kBlock, at(10),
                     at(11), at(12), kRegisters, at(13));
}

void read_gpu_events(Processes& processes, bool launch_configs) {
  std::array<std::string_view, 8> columns{"demangledName"};
  if (launch_configs)
    columns = {columns[0], "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ", "registersPerThread"};
  read_gpu_table(processes, "KERNEL", columns, [&](const Statement& row, Process& process, GpuEvent& event) {
    event.name = processes.name_of(process, row.integer(6), std::identity());
    if (launch_configs && row.integer(7)) event.details = process.trace.details.intern(launch_config(row));
  });
  read_gpu_table(processes, "MEMCPY", {"bytes", "copyKind", "srcKind", "dstKind"},
                 [](const Statement& row, Process& process, GpuEvent& event) {
                   event.kind = GpuKind::Copy;
                   event.bytes = count_in(row, 6);
                   event.name = process.trace.names.intern(copy_name(row));
                 });
  read_gpu_table(processes, "MEMSET", {"bytes"}, [](const Statement& row, Process& process, GpuEvent& event) {
    event.kind = GpuKind::Memset;
    event.bytes = count_in(row, 6);
    event.name = process.trace.names.intern("Memset (Device)");
  });
  read_gpu_table(processes, "GRAPH_TRACE", {"graphId"}, [](const Statement& row, Process& process, GpuEvent& event) {
    event.name = process.trace.names.intern(fmt::format("CUDA graph {}", row.integer(6).value_or(0)));
    process.trace.diagnostics.add(Fault::WholeGraph);
  });
}

/// "cudaLaunchKernel" for "cudaLaunchKernel_ptsz_v7000".
std::string_view without_version(std::string_view name) {
  if (const std::size_t at = name.rfind("_v"); at != std::string_view::npos && parse_integer(name.substr(at + 2)))
    name = name.substr(0, at);
  return name.ends_with("_ptsz") || name.ends_with("_ptds") ? name.substr(0, name.rfind('_')) : name;
}

void read_calls(Processes& processes) {
  Statement row =
      processes.tables().rows("CUPTI_ACTIVITY_KIND_RUNTIME", {"start", "end", "globalTid", "correlationId", "nameId"});
  while (row.next()) {
    const std::optional<std::int64_t> global_thread = row.integer(2);
    Process& process = processes.of(global_thread);
    const auto span = span_of(row);
    if (!span) {
      process.trace.diagnostics.add(Fault::HostEventWithoutTime);
      continue;
    }
    const ThreadId thread = Processes::thread_of(process, global_thread);
    process.threads[thread].runtime.push_back({.start = span->first,
                                               .end = span->second,
                                               .link = count_in(row, 3),
                                               .name = processes.name_of(process, row.integer(4), without_version),
                                               .thread = thread,
                                               .kind = HostKind::Runtime});
  }
}

/// A wait for an event is for its latest record. Correlations count up, so they give the order.
void read_waits(Processes& processes) {
  constexpr std::int64_t kForAnEvent = 1;
  constexpr std::int64_t kOfAStreamForAnEvent = 2;
  std::map<std::tuple<const Process*, std::int64_t, std::int64_t>, std::int64_t> streams;  // By event and correlation.
  Export& tables = processes.tables();
  for (Statement row =
           tables.rows("CUPTI_ACTIVITY_KIND_CUDA_EVENT", {"globalPid", "eventId", "correlationId", "streamId"});
       row.next();)
    streams[{&processes.of(row.integer(0)), count_in(row, 1), count_in(row, 2)}] = stream_in(row, 3);
  Statement row = tables.rows("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION",
                              {"globalPid", "eventId", "correlationId", "streamId", "deviceId", "syncType"});
  while (row.next()) {
    Process& process = processes.of(row.integer(0));
    SyncRecord wait{.correlation = count_in(row, 2), .stream = stream_in(row, 3), .device = device_in(row, 4)};
    if (row.integer(5) == kForAnEvent || row.integer(5) == kOfAStreamForAnEvent) {
      const auto after = streams.lower_bound({&process, count_in(row, 1), wait.correlation});
      if (after == streams.begin()) continue;
      const auto& [key, stream] = *std::prev(after);
      if (std::get<0>(key) != &process || std::get<1>(key) != count_in(row, 1)) continue;
      wait.on_stream = stream;
      wait.recorded_by = std::get<2>(key);
    }
    process.trace.syncs.push_back(wait);
  }
}

/// Events name a GPU by CUDA's number for it in their process, and the table of GPUs by another.
void read_gpus(Processes& processes) {
  constexpr std::int64_t kPids = 1 << 24;
  constexpr std::size_t kMostGpus = 1024;
  const auto known = [](std::int64_t count) { return count > 0 ? std::optional(count) : std::nullopt; };
  std::map<std::int64_t, GpuProperties> gpus;
  Statement row = processes.tables().rows("TARGET_INFO_GPU",
                                          {"id", "name", "totalMemory", "smCount", "computeMajor", "computeMinor"});
  while (gpus.size() < kMostGpus && row.next()) {
    gpus[count_in(row, 0)] = {device_in(row, 0),
                              Processes::clean(row.text(1)),
                              known(count_in(row, 2)),
                              known(count_in(row, 3, kPids)),
                              known(count_in(row, 4, kPids)),
                              std::max<std::int64_t>(0, count_in(row, 5, kPids))};
  }
  std::map<std::int64_t, std::map<DeviceId, std::int64_t>> by_pid;
  for (row = processes.tables().rows("TARGET_INFO_CUDA_DEVICE", {"pid", "cudaId", "gpuId"}); row.next();)
    by_pid[count_in(row, 0)][device_in(row, 1)] = count_in(row, 2);
  for (auto& [id, process] : processes.all()) {
    std::vector<GpuProperties>& own = process.trace.header.gpus;
    for (const auto& [device, gpu] : by_pid[id % kPids]) {
      if (gpus.contains(gpu)) own.emplace_back(gpus[gpu]).id = device;
    }
    // With no map, only GPUs that are all alike can be told.
    const auto differs = [&](const auto& gpu) { return gpu.second.name != gpus.begin()->second.name; };
    if (own.empty() && !gpus.empty() && std::ranges::none_of(gpus, differs)) own.push_back(gpus.begin()->second);
  }
}

}  // namespace

void read_cuda(Processes& processes, bool launch_configs) {
  read_gpu_events(processes, launch_configs);
  read_calls(processes);
  read_waits(processes);
  read_gpus(processes);
}

}  // namespace eaves::trace::nsight
