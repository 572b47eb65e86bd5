#include "eaves/trace/formats.h"

#include <algorithm>
#include <array>

#include "eaves/base/text.h"
#include "foreign_files.h"
#include "kineto/reader.h"
#include "nsight/reader.h"
#include "source.h"
#include "xplane/reader.h"

namespace eaves::trace {
namespace {

namespace fs = std::filesystem;

// An XPlane file's first bytes can read as a blank line and a brace, and the JSON beside it is a viewer's copy of it.
constexpr std::array kFormats{&kXPlaneFormat, &kKinetoFormat, &kNsightFormat, &kNsightReportFormat};

enum class Gzip : std::uint8_t { Keep, Undo };

/// Empty for a pipe, which looking would drain, and for a file that cannot be read.
std::string first_bytes(const fs::path& path, Gzip gzip) {
  constexpr std::size_t kBytes = std::size_t{64} << 10U;
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return {};
  try {
    const std::unique_ptr<Source> source = gzip == Gzip::Undo ? unpack(open_file(path)) : open_file(path);
    return std::string(source->peek(kBytes));
  } catch (const Error&) {
    return {};
  }
}

bool starts_trace(std::string_view start) {
  const bool own_result = contains(start, R"("format": "eaves.)") || start.starts_with('<');
  return !own_result && std::ranges::any_of(kFormats, [&](const Format* format) { return format->is_trace(start); });
}

NameMatch match_of(const Format& format, const fs::path& path) {
  return format.match_name(to_lower(path.filename().string()));
}

}  // namespace

std::span<const Format* const> formats() { return kFormats; }

const Format* format_by_name(const fs::path& path) {
  for (const Format* format : kFormats) {
    if (match_of(*format, path) != NameMatch::None) return format;
  }
  return nullptr;
}

bool is_likely_trace(const fs::path& path) {
  const Format* format = format_by_name(path);
  return (format != nullptr && match_of(*format, path) == NameMatch::Likely) ||
         starts_trace(first_bytes(path, Gzip::Undo));
}

bool is_nsight_report(const fs::path& path) { return kNsightReportFormat.accepts(first_bytes(path, Gzip::Keep)); }

bool looks_like_trace(const fs::path& path) {
  const std::string start = first_bytes(path, Gzip::Keep);
  return may_be_foreign_profile(start) || starts_trace(start);
}

}  // namespace eaves::trace
