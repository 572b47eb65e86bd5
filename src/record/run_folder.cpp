#include "eaves/record/run_folder.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <vector>

#include "eaves/analysis/analyze.h"
#include "eaves/analysis/samples.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/text.h"
#include "eaves/record/record.h"

namespace eaves::record {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kPyTorchSuffix = ".pt.trace.json.gz";
constexpr std::string_view kTensorFlowSuffix = ".xplane.pb";

std::string stamp(std::time_t time) {
  std::tm parts{};
  localtime_r(&time, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", &parts)};
}

std::string numbered(const std::string& name, int number) {
  return number == 1 ? name : fmt::format("{}-{}", name, number);
}

void check(const std::error_code& error, const fs::path& folder) {
  if (error) throw Error(fmt::format("{}: cannot record into this folder: {}", folder.string(), error.message()));
}

}  // namespace

fs::path make_new_folder(const fs::path& parent) {
  std::error_code error;
  fs::create_directories(parent, error);
  const std::string name = stamp(std::time(nullptr));
  for (int number = 1;; ++number) {
    check(error, parent);
    if (fs::path folder = parent / numbered(name, number); fs::create_directory(folder, error)) return folder;
  }
}

std::optional<fs::path> prepare_folder(const fs::path& folder, std::optional<int> own_rank) {
  // A node cannot finish before its peers have started, so what is here now is from an earlier run.
  const auto traces = traces_in(folder);
  if (own_rank && !traces.empty() && !traces.contains(*own_rank)) return std::nullopt;
  std::vector<fs::path> old = analysis::samples_files_in(folder);
  for (const auto& [rank, path] : traces) old.push_back(path);
  for (const fs::path& path : snapshots_in(folder)) old.push_back(path);
  for (const char* name : {kJobFilesFolder, kTuningFile, kTuningReportFile, kSweepFile, kReportFile, kRunFile}) {
    old.push_back(folder / name);
  }
  old.insert(old.begin(), folder / analysis::kStoredMachineFile);
  return set_aside(folder, std::move(old));
}

std::optional<fs::path> set_aside(const fs::path& folder, std::vector<fs::path> old) {
  std::error_code error;
  std::erase_if(old, [&](const fs::path& file) { return !fs::exists(file, error); });
  // Nodes that start together agree on the subfolder, because it is named for the file that is moved last.
  struct stat last{};
  if (old.empty() || stat(old.back().c_str(), &last) != 0) return std::nullopt;
  const std::string name = "earlier-" + stamp(last.st_mtime);
  fs::path aside = folder / name;
  for (int number = 2; fs::exists(aside / old.back().filename(), error); ++number) {
    aside = folder / numbered(name, number);
  }
  for (const fs::path& file : old) {
    if (!fs::exists(file, error)) continue;
    fs::create_directory(aside, error);
    if (!error) fs::rename(file, aside / file.filename(), error);
    if (error != std::errc::no_such_file_or_directory) check(error, folder);
  }
  return aside;
}

bool is_tensorflow_trace(const fs::path& trace) { return trace.string().ends_with(kTensorFlowSuffix); }

std::optional<std::int64_t> rank_of_trace(const fs::path& file) {
  constexpr std::string_view kPrefix = "rank";
  const std::string name = file.filename().string();
  const std::string_view suffix = is_tensorflow_trace(file) ? kTensorFlowSuffix : kPyTorchSuffix;
  if (!name.starts_with(kPrefix) || !name.ends_with(suffix)) return std::nullopt;
  return parse_integer(name.substr(kPrefix.size(), name.size() - kPrefix.size() - suffix.size()));
}

bool is_snapshot(const fs::path& file) {
  const std::string name = file.filename().string();
  return name.starts_with("rank") && name.ends_with(".oom.pickle");
}

std::vector<fs::path> snapshots_in(const fs::path& folder) {
  std::vector<fs::path> snapshots;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder, error)) {
    if (is_snapshot(path)) snapshots.push_back(path);
  }
  std::ranges::sort(snapshots);
  return snapshots;
}

std::map<int, fs::path> traces_in(const fs::path& folder) {
  std::map<int, fs::path> traces;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder, error)) {
    if (const auto rank = rank_of_trace(path)) traces.emplace(*rank, path);
  }
  return traces;
}

}  // namespace eaves::record
