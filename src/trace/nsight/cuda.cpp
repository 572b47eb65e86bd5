// CUPTI's tables: what ran on the GPUs, the calls that launched it, and the GPUs themselves.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <span>
#include <tuple>

#include "communication_kernels.h"
#include "detail_keys.h"
#include "eaves/base/parallel.h"
#include "eaves/base/text.h"
#include "first_events.h"
#include "tables.h"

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
void read_gpu_table(Export& tables, Shares<GpuTable>& shares, const std::string& kind,
                    const std::array<std::string_view, 8>& own, const auto& describe) {
  Statement row =
      tables.rows("CUPTI_ACTIVITY_KIND_" + kind, {"start", "end", "globalPid", "deviceId", "streamId", "correlationId",
                                                  own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]});
  while (row.next()) {
    GpuTable& table = shares.of(row.integer(2).value_or(0));
    const auto span = span_of(row);
    // CUPTI writes 0 for a time that it could not collect.
    if (!span || span->first == 0) {
      table.diagnostics.add(Fault::GpuEventWithoutTime);
      continue;
    }
    GpuRow event{.start = span->first,
                 .end = span->second,
                 .correlation = count_in(row, 5),
                 .stream = std::max<std::int64_t>(0, stream_in(row, 4)),
                 .device = device_in(row, 3)};
    describe(row, table, event);
    table.rows.push_back(event);
  }
  shares.flush();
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

/// Makes a text once for each combination of values in a row's columns from 7 on.
template <std::size_t Columns>
class TextsByColumns {
 public:
  StringId of(const Statement& row, GpuTable& table, std::string (*make)(const Statement&)) {
    std::array<std::int64_t, Columns> values{};
    for (int column = 7; std::int64_t& value : values) value = row.integer(column++).value_or(kAbsent);
    const auto [known, added] = ids_.try_emplace({&table, values});
    if (added) known->second = table.texts.intern(make(row));
    return known->second;
  }

 private:
  std::map<std::pair<const GpuTable*, std::array<std::int64_t, Columns>>, StringId> ids_;
};

/// "cudaLaunchKernel" for "cudaLaunchKernel_ptsz_v7000".
std::string_view without_version(std::string_view name) {
  if (const std::size_t at = name.rfind("_v"); at != std::string_view::npos && parse_integer(name.substr(at + 2)))
    name = name.substr(0, at);
  return name.ends_with("_ptsz") || name.ends_with("_ptds") ? name.substr(0, name.rfind('_')) : name;
}

/// `blocks` are neighbours, so their launches are too.
void find_launches_of(std::span<PackedRows<GpuRow>::Block> blocks, const Process& process) {
  constexpr Nanoseconds kNever = std::numeric_limits<Nanoseconds>::max();
  std::vector<GpuRow> events;
  events.reserve(blocks.size() * PackedRows<GpuRow>::kRowsInABlock);
  for (const auto& block : blocks) block.each([&](const GpuRow& row) { events.push_back(row); });
  const FirstEvents firsts(events);
  std::vector<Nanoseconds> launched(events.size(), kNever);
  process.calls.rows.each([&](const HostRow& low, const HostRow& high) { return firsts.meets(low.link, high.link); },
                          [&](const HostRow& call) {
                            if (const Index slot = firsts.find(call.link); slot != kNone)
                              launched[slot] = std::min(launched[slot], call.start);
                          });
  for (GpuRow& event : events) {
    const Index slot = firsts.find(event.correlation);
    event.has_launch = slot != kNone && launched[slot] != kNever ? 1 : 0;
    event.launched = event.has_launch != 0 ? launched[slot] : event.start;
  }
  for (std::span<const GpuRow> rest = events; auto& block : blocks) {
    block = PackedRows<GpuRow>::Block(rest.first(block.size()));
    rest = rest.subspan(block.size());
  }
}

}  // namespace

void read_gpu_events(Export& tables, bool launch_configs, Shares<GpuTable>& shares) {
  const auto code = [](GpuKind kind) { return static_cast<std::int64_t>(kind); };
  std::array<std::string_view, 8> columns{"demangledName"};
  if (launch_configs)
    columns = {columns[0], "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ", "registersPerThread"};
  TextsByColumns<7> configs;
  read_gpu_table(tables, shares, "KERNEL", columns, [&](const Statement& row, GpuTable& table, GpuRow& event) {
    const std::int64_t name = row.integer(6).value_or(kAbsent);
    event.name = table.name_of(tables, name, std::identity());
    for (auto next = static_cast<StringId>(table.communicates.size()); next < table.texts.size(); ++next)
      table.communicates.push_back(is_communication_kernel(table.texts[next]));
    event.kind =
        code(table.communicates[static_cast<std::size_t>(event.name)] ? GpuKind::Communication : GpuKind::Compute);
    if (launch_configs && row.integer(7)) event.details = configs.of(row, table, launch_config);
  });
  TextsByColumns<3> copies;
  read_gpu_table(tables, shares, "MEMCPY", {"bytes", "copyKind", "srcKind", "dstKind"},
                 [&](const Statement& row, GpuTable& table, GpuRow& event) {
                   event.kind = code(GpuKind::Copy);
                   event.bytes = count_in(row, 6);
                   event.name = copies.of(row, table, copy_name);
                 });
  read_gpu_table(tables, shares, "MEMSET", {"bytes"}, [&](const Statement& row, GpuTable& table, GpuRow& event) {
    event.kind = code(GpuKind::Memset);
    event.bytes = count_in(row, 6);
    event.name = table.texts.intern("Memset (Device)");
  });
  read_gpu_table(tables, shares, "GRAPH_TRACE", {"graphId"}, [](const Statement& row, GpuTable& table, GpuRow& event) {
    event.name = table.texts.intern(fmt::format("CUDA graph {}", row.integer(6).value_or(0)));
    table.diagnostics.add(Fault::WholeGraph);
  });
}

void read_calls(Export& tables, Shares<Table<HostRow>>& shares) {
  Statement row = tables.rows("CUPTI_ACTIVITY_KIND_RUNTIME", {"start", "end", "globalTid", "correlationId", "nameId"});
  while (row.next()) {
    const std::int64_t global_thread = row.integer(2).value_or(0);
    Table<HostRow>& table = shares.of(global_thread);
    if (const auto span = span_of(row)) {
      table.rows.push_back({.start = span->first,
                            .end = span->second,
                            .link = count_in(row, 3),
                            .name = table.name_of(tables, row.integer(4).value_or(kAbsent), without_version),
                            .thread = table.threads.number_of(global_thread)});
    } else {
      table.diagnostics.add(Fault::HostEventWithoutTime);
    }
  }
  shares.flush();
}

void read_syncs(Export& tables, const std::string& kind, Shares<Table<SyncRow>>& shares) {
  Statement row = tables.rows("CUPTI_ACTIVITY_KIND_" + kind,
                              {"globalPid", "correlationId", "eventId", "streamId", "deviceId", "syncType"});
  while (row.next()) {
    shares.of(row.integer(0).value_or(0))
        .rows.push_back({count_in(row, 1), count_in(row, 2), stream_in(row, 3), device_in(row, 4), count_in(row, 5)});
  }
  shares.flush();
}

void find_launches(Process& process, int threads) {
  constexpr std::size_t kBlocksAtOnce = 32;
  const std::span blocks = process.gpu.rows.blocks();
  parallel_for((blocks.size() + kBlocksAtOnce - 1) / kBlocksAtOnce, threads, [&](std::size_t batch) {
    const std::span rest = blocks.subspan(batch * kBlocksAtOnce);
    find_launches_of(rest.first(std::min(rest.size(), kBlocksAtOnce)), process);
  });
}

/// A wait for an event is for its latest record. Correlations count up, so they give the order.
Column<SyncRecord> syncs_between(const Process& process, std::int64_t first, std::int64_t last) {
  constexpr std::int64_t kForAnEvent = 1;
  constexpr std::int64_t kOfAStreamForAnEvent = 2;
  const auto wanted = [&](const SyncRow& low, const SyncRow& high) {
    return low.correlation <= last && high.correlation >= first;
  };
  std::vector<SyncRow> records;
  process.records.rows.each(wanted, [&](const SyncRow& row) { records.push_back(row); });
  const auto order = [](const SyncRow& row) { return std::pair(row.event, row.correlation); };
  std::ranges::stable_sort(records, {}, order);
  Column<SyncRecord> syncs;
  process.waits.rows.each(wanted, [&](const SyncRow& row) {
    if (!wanted(row, row)) return;
    SyncRecord wait{.correlation = row.correlation, .stream = row.stream, .device = static_cast<DeviceId>(row.device)};
    if (row.type == kForAnEvent || row.type == kOfAStreamForAnEvent) {
      const auto after = std::ranges::lower_bound(records, order(row), {}, order);
      if (after == records.begin() || after[-1].event != row.event) return;
      wait.on_stream = after[-1].stream;
      wait.recorded_by = after[-1].correlation;
    }
    syncs.push_back(wait);
  });
  return syncs;
}

/// Events name a GPU by CUDA's number for it in their process, and the table of GPUs by another.
std::vector<std::vector<GpuProperties>> read_gpus(Export& tables, const std::vector<std::int64_t>& processes) {
  constexpr std::int64_t kPids = 1 << 24;
  constexpr std::size_t kMostGpus = 1024;
  const auto known = [](std::int64_t count) { return count > 0 ? std::optional(count) : std::nullopt; };
  std::map<std::int64_t, GpuProperties> gpus;
  Statement row =
      tables.rows("TARGET_INFO_GPU", {"id", "name", "totalMemory", "smCount", "computeMajor", "computeMinor"});
  while (gpus.size() < kMostGpus && row.next()) {
    gpus[count_in(row, 0)] = {device_in(row, 0),
                              clean_name(row.text(1)),
                              known(count_in(row, 2)),
                              known(count_in(row, 3, kPids)),
                              known(count_in(row, 4, kPids)),
                              std::max<std::int64_t>(0, count_in(row, 5, kPids))};
  }
  std::map<std::int64_t, std::map<DeviceId, std::int64_t>> by_pid;
  for (row = tables.rows("TARGET_INFO_CUDA_DEVICE", {"pid", "cudaId", "gpuId"}); row.next();)
    by_pid[count_in(row, 0)][device_in(row, 1)] = count_in(row, 2);
  std::vector<std::vector<GpuProperties>> all;
  for (const std::int64_t id : processes) {
    std::vector<GpuProperties>& own = all.emplace_back();
    for (const auto& [device, gpu] : by_pid[id % kPids]) {
      if (gpus.contains(gpu)) own.emplace_back(gpus[gpu]).id = device;
    }
    // With no map, only GPUs that are all alike can be told.
    const auto differs = [&](const auto& gpu) { return gpu.second.name != gpus.begin()->second.name; };
    if (own.empty() && !gpus.empty() && std::ranges::none_of(gpus, differs)) own.push_back(gpus.begin()->second);
  }
  return all;
}

}  // namespace eaves::trace::nsight
