// Reads a profiler file of any supported kind.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "eaves/base/error.h"
#include "eaves/trace/trace.h"

namespace eaves::trace {

/// Far above any real file; past them a file is refused.
inline constexpr int kMaxNesting = 100;
inline constexpr std::size_t kMaxStringBytes = std::size_t{16} << 20U;
inline constexpr std::size_t kMaxEventBytes = std::size_t{32} << 20U;
inline constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 20U;
inline constexpr std::size_t kMaxThreads = 65'535;
inline constexpr std::int64_t kMaxEvents = 500'000'000;

struct ReadOptions {
  int threads = 1;
  std::size_t batch_bytes = std::size_t{512} << 10U;  ///< With its index, a batch fits a core's own cache.
  std::int64_t max_events = kMaxEvents;
  /// Read on past events that are beyond repair, or of several processes. Both are the marks of two writers.
  bool salvage = false;
  bool launch_configs = false;  ///< Keep each kernel's grid, block, registers and occupancy.
  bool in_parts = false;        ///< See Trace::parts.
};

/// The file is of another kind altogether, rather than a damaged trace.
class NotATrace : public Error {
 public:
  using Error::Error;
};

/// Streams `path`, plain or gzipped. Damage is repaired where it can be, and counted in Trace::diagnostics; the rest
/// throws Error, naming the file and the cause. The result does not depend on `threads` or `batch_bytes`.
Trace read_trace(const std::filesystem::path& path, const ReadOptions& options = {});

/// The same for a file that may hold several processes, as an export of Nsight Systems does.
std::vector<Trace> read_traces(const std::filesystem::path& path, const ReadOptions& options = {});

/// As read_trace, for a file's content that is already in memory.
Trace parse_trace(std::string_view content, const ReadOptions& options = {});

}  // namespace eaves::trace
