#include "reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <limits>
#include <set>

#include "eaves/base/files.h"
#include "eaves/base/parallel.h"
#include "source.h"
#include "tables.h"

namespace eaves::trace {
namespace nsight {
namespace {

constexpr std::string_view kSqliteMagic = "SQLite format 3";
constexpr std::size_t kApplicationIdOffset = 68;

/// SQLite reads a file out of order, so one that is gzipped or piped is written out first.
std::filesystem::path spooled(Source& source, const TemporaryFolder& folder) {
  constexpr std::size_t kMostGiB = 64;
  std::filesystem::path path = folder.path() / "export.sqlite";
  std::ofstream file(path, std::ios::binary);
  std::vector<char> piece(std::size_t{1} << 20U);
  for (std::size_t pieces = 0; const std::size_t size = source.read(piece.data(), piece.size()); ++pieces) {
    if (pieces >> 10U == kMostGiB)
      throw Error(fmt::format("larger than the limit of {} GiB; unpack it first", kMostGiB));
    if (!file.write(piece.data(), static_cast<std::streamsize>(size)).flush())
      throw Error(fmt::format("cannot unpack it into {}; set TMPDIR to a folder with room", folder.path().string()));
  }
  if (source.cut_short()) throw Error("the gzip archive is truncated, and SQLite cannot read a part of a database");
  return path;
}

/// Those that ran something on a GPU. Launchers and a DataLoader's workers are processes too, but no ranks.
std::map<std::int64_t, Process> read_processes(const std::filesystem::path& path, const ReadOptions& options) {
  Shares<GpuTable> gpu(options.max_events);
  Shares<Table<HostRow>> calls(options.max_events);
  Shares<Ranges> ranges(options.max_events);
  Shares<Table<SyncRow>> records(options.max_events);
  Shares<Table<SyncRow>> waits(options.max_events);
  const std::vector<std::function<void(Export&)>> readers{
      [&](Export& tables) { read_ranges(tables, ranges); },
      [&](Export& tables) { read_gpu_events(tables, options.launch_configs, gpu); },
      [&](Export& tables) { read_calls(tables, calls); },
      [&](Export& tables) { read_syncs(tables, "CUDA_EVENT", records); },
      [&](Export& tables) { read_syncs(tables, "SYNCHRONIZATION", waits); }};
  parallel_for(readers.size(), options.threads, [&](std::size_t at) {
    Export tables(path);
    readers[at](tables);
  });
  check_limits(options.max_events - gpu.events() - calls.events() - ranges.events() - records.events() - waits.events(),
               0);
  std::map<std::int64_t, Process> processes;
  for (auto& [id, own] : gpu.all()) {
    if (own.rows.blocks().empty()) continue;
    Process& process = processes[id] = {std::move(own), std::move(calls.all()[id]), std::move(ranges.all()[id]),
                                        std::move(records.all()[id]), std::move(waits.all()[id])};
    for (const std::int64_t thread : process.ranges.threads.all())
      process.range_threads.push_back(process.calls.threads.number_of(thread));
    find_launches(process, options.threads);
  }
  return processes;
}

Trace outline_of(Process process, Header header) {
  Trace outline{.header = std::move(header)};
  outline.header.capabilities.omits_dtypes = true;
  outline.header.rank = process.ranges.rank;
  outline.header.world_size = process.ranges.world_size;
  Nanoseconds start = std::numeric_limits<Nanoseconds>::max();
  const auto note = [&](const auto& table) {
    outline.diagnostics.add(table.diagnostics);
    for (const auto& block : table.rows.blocks()) start = std::min(start, block.lowest().start);
  };
  note(process.gpu);
  note(process.calls);
  note(process.ranges);
  outline.recording_start = start;
  find_steps(process, outline);
  outline.parts = parts_of(std::move(process));
  return outline;
}

std::int64_t last_device_of(const Process& process) {
  std::int64_t device = 0;
  for (const auto& block : process.gpu.rows.blocks()) device = std::max(device, block.highest().device);
  return device;
}

/// NCCL numbers ranks within a communicator, so they are the job's only if no two are the same.
void keep_ranks_if_distinct(std::vector<Trace>& traces) {
  std::set<std::optional<int>> ranks;
  for (const Trace& trace : traces) ranks.insert(trace.header.rank);
  if (ranks.size() == traces.size() && !ranks.contains(std::nullopt)) return;
  for (Trace& trace : traces) trace.header.rank = trace.header.world_size = std::nullopt;
}

std::vector<Trace> read_export(Source& source, const ReadOptions& options) {
  constexpr Nanoseconds kLatest = Nanoseconds{1} << 61;
  if (source.peek(kApplicationIdOffset + kOwnDatabaseId.size()).ends_with(kOwnDatabaseId))
    throw NotATrace("not a profiler trace: it is eaves's own table of events");
  std::optional<TemporaryFolder> folder;
  const std::filesystem::path path = source.file().empty() ? spooled(source, folder.emplace()) : source.file();
  Export tables(path);
  std::map<std::int64_t, Process> processes = read_processes(path, options);
  if (processes.empty()) throw Error("the export holds no GPU work; record with `nsys profile --trace=cuda,nvtx`");
  Statement session = tables.rows("TARGET_INFO_SESSION_START_TIME", {"utcEpochNs"});
  const Nanoseconds base_time =
      std::clamp<Nanoseconds>(session.next() ? session.integer(0).value_or(0) : 0, 0, kLatest);

  std::vector<std::int64_t> ids;
  ids.reserve(processes.size());
  for (const auto& [id, process] : processes) ids.push_back(id);
  std::ranges::stable_sort(ids, {}, [&](std::int64_t id) { return last_device_of(processes[id]); });
  const std::vector<std::vector<GpuProperties>> gpus = read_gpus(tables, ids);
  std::vector<Trace> traces(ids.size());
  parallel_for(ids.size(), options.threads, [&](std::size_t at) {
    traces[at] = outline_of(std::move(processes.at(ids[at])), {.base_time = base_time, .gpus = gpus[at]});
    if (!options.in_parts) traces[at] = unpack(std::move(traces[at]));
  });
  keep_ranks_if_distinct(traces);
  return traces;
}

NameMatch match_export_name(std::string_view name) {
  return name.ends_with(".sqlite") || name.ends_with(".sqlite.gz") ? NameMatch::Possible : NameMatch::None;
}

bool starts_database(std::string_view start) { return start.starts_with(kSqliteMagic); }

bool starts_export(std::string_view start) {
  return starts_database(start) &&
         !start.substr(std::min(start.size(), kApplicationIdOffset)).starts_with(kOwnDatabaseId);
}

NameMatch match_report_name(std::string_view name) {
  return name.ends_with(".nsys-rep") || name.ends_with(".qdrep") ? NameMatch::Likely : NameMatch::None;
}

bool starts_report(std::string_view start) { return start.starts_with("NVIDIA Tegra Profiler"); }

std::vector<Trace> refuse_report(Source& /*source*/, const ReadOptions& /*options*/) {
  throw Error("only nsys can read its own reports; export it with `nsys export --type sqlite FILE`");
}

}  // namespace
}  // namespace nsight

const Format kNsightFormat{
    .file_patterns = "*.sqlite",
    .match_name = nsight::match_export_name,
    .accepts = nsight::starts_database,
    .is_trace = nsight::starts_export,
    .read = nsight::read_export,
    .max_padding_bytes = std::size_t{256} << 20U,  // A table that was emptied leaves zeros.
};

const Format kNsightReportFormat{
    .file_patterns = "*.nsys-rep",
    .match_name = nsight::match_report_name,
    .accepts = nsight::starts_report,
    .is_trace = nsight::starts_report,
    .read = nsight::refuse_report,
    .max_padding_bytes = std::size_t{1} << 20U,
};

}  // namespace eaves::trace
