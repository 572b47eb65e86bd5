#include "inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <set>

#include "eaves/analysis/analyze.h"
#include "eaves/analysis/samples.h"
#include "eaves/base/error.h"
#include "eaves/base/stored.h"
#include "eaves/base/text.h"
#include "eaves/trace/formats.h"
#include "log_folders.h"

namespace eaves::analysis {
namespace {

namespace fs = std::filesystem;

/// As in logs/fit/RUN/train.
constexpr int kDeepestLogFolder = 3;

/// The JSON and the archives beside a log folder's runs are mostly settings and data.
bool is_meant_as_trace(const fs::path& path) {
  const std::string name = to_lower(path.filename().string());
  return contains(name, "trace") || contains(name, "rank") || contains(name, "prof") || trace::is_likely_trace(path);
}

bool may_be_trace(const fs::path& path) {
  const std::string name = to_lower(path.filename().string());
  if (name.starts_with('.') || name == kStoredMachineFile || name == kRunFile || is_samples_file(path)) return false;
  return trace::format_by_name(path) != nullptr;
}

/// One folder's files of several formats are copies of one recording, or else settings and data beside it.
void keep_first_format(std::vector<fs::path>& files) {
  for (const bool surely : {true, false}) {
    for (const trace::Format* format : trace::formats()) {
      const auto is_own = [&](const fs::path& file) { return trace::format_by_name(file) == format; };
      const auto speaks_for_it = [&](const fs::path& file) {
        return is_own(file) && (!surely || trace::is_likely_trace(file));
      };
      if (std::ranges::any_of(files, speaks_for_it)) std::erase_if(files, std::not_fn(is_own));
    }
  }
}

/// The folder's own traces or, if it has none, those of the folders in it: some tools write a folder for each rank.
std::vector<fs::path> traces_in(const fs::path& folder, int levels) {
  read_if_sound(folder / kRunFile, kRunFormat);  // A newer run may keep its traces in another way.
  std::vector<fs::path> files;
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->is_directory(ignored)) {
      if (!entry->path().filename().string().starts_with('.')) folders.push_back(entry->path());
    } else if (may_be_trace(entry->path()) && !entry->is_other(ignored)) {
      files.push_back(entry->path());
    }
  }
  if (error) throw Error(fmt::format("{}: cannot list: {}", folder.string(), error.message()));
  keep_first_format(files);
  if (!files.empty() || levels == 0) return files;
  for (const fs::path& inner : folders) std::ranges::move(traces_in(inner, levels - 1), std::back_inserter(files));
  return files;
}

}  // namespace

std::vector<Input> list_inputs(std::span<const fs::path> paths) {
  std::vector<Input> inputs;
  std::set<fs::path> seen;
  const auto add = [&](const fs::path& path, bool named, int older_sessions = 0) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    if (error || seen.insert(real).second) inputs.push_back({path, named, older_sessions});
  };
  for (const fs::path& path : paths) {
    std::error_code ignored;
    if (!fs::is_directory(path, ignored)) {
      add(path, true);
      continue;
    }
    auto [files, older_sessions] = newest_recording(path, 0);
    if (files.empty()) {
      files = traces_in(path, 2);
      std::ranges::sort(files, in_natural_order);
      // A log folder further down stands in only for a folder with no traces of its own.
      if (std::ranges::none_of(files, is_meant_as_trace)) {
        if (NewestRecording deeper = newest_recording(path, kDeepestLogFolder); !deeper.files.empty()) {
          files = std::move(deeper.files);
          older_sessions = deeper.older_sessions;
        }
      }
    }
    if (files.empty()) {
      throw Error(fmt::format("{}: the folder holds no trace ({})", path.string(),
                              joined(trace::formats(), ", ", &trace::Format::file_patterns)));
    }
    const std::set<fs::path> all(files.begin(), files.end());
    for (const fs::path& file : files) {
      const bool unpacked_too = file.extension() == ".gz" && all.contains(file.parent_path() / file.stem());
      if (!unpacked_too) add(file, false, older_sessions);
    }
  }
  return inputs;
}

std::optional<int> rank_in_name(const fs::path& path) {
  for (const fs::path& part : {path.filename(), path.parent_path().filename()}) {
    const std::string name = to_lower(part.string());
    const std::size_t word = name.rfind("rank");
    if (word == std::string::npos) continue;
    const std::size_t digits = name.find_first_not_of("-_.=", word + 4);
    int rank = 0;
    if (digits != std::string::npos &&
        std::from_chars(&name[digits], name.data() + name.size(), rank).ec == std::errc())
      return rank;
  }
  return std::nullopt;
}

}  // namespace eaves::analysis
