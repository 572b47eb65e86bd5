#include "reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <tuple>

#include "eaves/base/files.h"
#include "gpu_events.h"
#include "processes.h"
#include "sorting.h"
#include "source.h"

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

Trace finish(Process& process, Nanoseconds base_time, int threads) {
  Trace& trace = process.trace;
  trace.header.base_time = base_time;
  trace.header.capabilities.omits_dtypes = true;
  trace.thread_count = process.threads.size();
  trace.host = nest(std::move(process.threads), trace.diagnostics, threads);
  sort_nearly_sorted(trace.gpu.begin(), trace.gpu.end(), [](const GpuEvent& a, const GpuEvent& b) {
    return std::tie(a.device, a.start) < std::tie(b.device, b.start);
  });
  mark_communication(trace);
  link_launches(trace);
  interpret_nvtx(process);
  find_steps(trace);
  return std::move(trace);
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
  Export tables(source.file().empty() ? spooled(source, folder.emplace()) : source.file());
  Processes processes(tables, options.max_events);
  read_cuda(processes, options.launch_configs);
  read_nvtx(processes);
  Statement session = tables.rows("TARGET_INFO_SESSION_START_TIME", {"utcEpochNs"});
  const Nanoseconds base_time =
      std::clamp<Nanoseconds>(session.next() ? session.integer(0).value_or(0) : 0, 0, kLatest);

  // Launchers and a DataLoader's workers are processes too, but no ranks.
  std::vector<Trace> traces;
  for (auto& [id, process] : processes.all()) {
    if (!process.trace.gpu.empty()) traces.push_back(finish(process, base_time, options.threads));
  }
  if (traces.empty()) throw Error("the export holds no GPU work; record with `nsys profile --trace=cuda,nvtx`");
  std::ranges::stable_sort(traces, {}, [](const Trace& trace) { return trace.gpu[trace.gpu.size() - 1].device; });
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
