// The registry of trace formats. To add one, define its Format in a folder under src/trace, and list it in formats.cpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "eaves/trace/reader.h"

namespace eaves::trace {

class Source;

/// How much a file's name says: "x.json" may be a trace, and "x.xplane.pb" is one.
enum class NameMatch : std::uint8_t { None, Possible, Likely };

struct Format {
  std::string_view file_patterns;  ///< For messages: "*.xplane.pb".
  /// Chooses among the files of a folder. `name` is in lower case. A file that the user names is read under any name.
  NameMatch (*match_name)(std::string_view name);
  /// Its profiler writes TensorBoard log folders, with each recording in plugins/profile/SESSION.
  bool in_log_folders = false;

  // `start` is a file's first bytes, after gzip is undone.

  /// Whether `read` should take the file.
  bool (*accepts)(std::string_view start);
  /// Whether it is a trace, however damaged, rather than another file of the same syntax.
  bool (*is_trace)(std::string_view start);

  /// One trace for each process, and at least one. Throws NotATrace or Error, without the file's name. Sets
  /// Header::framework and Header::capabilities.
  std::vector<Trace> (*read)(Source& source, const ReadOptions& options);
  std::size_t max_padding_bytes = 0;  ///< A longer run of zeros or blanks is refused.
};

/// A Format::read for a format whose files are of one process.
template <Trace (*Read)(Source&, const ReadOptions&)>
std::vector<Trace> read_one_process(Source& source, const ReadOptions& options) {
  std::vector<Trace> traces;
  traces.push_back(Read(source, options));
  return traces;
}

/// In order of precedence, both for one file's content and among the files of one folder.
std::span<const Format* const> formats();

/// The first format whose files may have this name, or null.
const Format* format_by_name(const std::filesystem::path& path);

/// Whether the file's name or its first bytes are those of a trace in one of the formats.
bool is_likely_trace(const std::filesystem::path& path);

/// Whether it is a report of Nsight Systems, which must be exported before it can be read.
bool is_nsight_report(const std::filesystem::path& path);

/// Whether overwriting the file would destroy a profile, going by its first bytes. A damaged trace counts, and so does
/// a profile in a format that cannot be read.
bool looks_like_trace(const std::filesystem::path& path);

}  // namespace eaves::trace
