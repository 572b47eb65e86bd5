#include "eaves/trace/reader.h"

#include <fmt/core.h>

#include "eaves/trace/formats.h"
#include "foreign_files.h"
#include "source.h"

namespace eaves::trace {
namespace {

std::vector<Trace> read_source(std::unique_ptr<Source> raw, const ReadOptions& options) {
  constexpr std::size_t kSniffBytes = 4096;
  std::unique_ptr<Source> source = unpack(std::move(raw));
  const std::string_view start = source->peek(kSniffBytes);
  for (const Format* format : formats()) {
    if (format->accepts(start))
      return format->read(*limit_padding(std::move(source), format->max_padding_bytes), options);
  }
  refuse_foreign_file(start);
}

Trace only_one(std::vector<Trace> traces, std::string_view name) {
  if (traces.size() > 1) throw Error(fmt::format("{}: it holds {} processes; use read_traces", name, traces.size()));
  return std::move(traces.front());
}

}  // namespace

std::vector<Trace> read_traces(const std::filesystem::path& path, const ReadOptions& options) {
  try {
    return read_source(open_file(path), options);
  } catch (const NotATrace& error) {
    throw NotATrace(fmt::format("{}: {}", path.string(), error.what()));
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
}

Trace read_trace(const std::filesystem::path& path, const ReadOptions& options) {
  return only_one(read_traces(path, options), path.string());
}

Trace parse_trace(std::string_view content, const ReadOptions& options) {
  return only_one(read_source(open_memory(content), options), "the trace");
}

}  // namespace eaves::trace
