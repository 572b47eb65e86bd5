#include "destinations.h"

#include <fmt/core.h>

#include <map>

#include "eaves/analysis/analyze.h"
#include "eaves/analysis/samples.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/stored.h"
#include "eaves/trace/formats.h"

namespace eaves::cli {
namespace {

namespace fs = std::filesystem;

bool names_destination(std::string_view flag) {
  return flag == "--json" || flag == "--html" || flag == "--csv" || flag == "--output" || flag == "--problems" ||
         flag == "--events" || flag == "--perfetto" || flag == "--markdown";
}

/// The files that `profile` keeps beside its traces. Only `machine` may renew the ceilings.
bool belongs_to_recording(const fs::path& file, const Command& command) {
  std::error_code ignored;
  const fs::path real = fs::canonical(file, ignored);
  const bool ceilings = real.filename() == analysis::kStoredMachineFile && command.name != "machine";
  return (real.filename() == kRunFile || ceilings || analysis::is_samples_file(real)) &&
         read_if_sound(real.parent_path() / kRunFile, kRunFormat)["format"].text() == kRunFormat.name;
}

void check_replaceable(const fs::path& file, std::string_view flag, const Command& command,
                       const Invocation& invocation) {
  for (const fs::path& input : named_inputs(invocation)) refuse_to_overwrite(input, file);
  const bool trace = trace::looks_like_trace(file);
  if (!trace && !belongs_to_recording(file, command)) return;
  throw UsageError(fmt::format("{} is {}, and writing the result there would destroy it; {} takes the result's name",
                               file.string(), trace ? "a trace" : "part of a recording", flag));
}

}  // namespace

void check_destinations(const Command& command, const Invocation& invocation) {
  std::map<fs::path, std::string> flag_of_file;
  const auto claim = [&](const fs::path& file, const std::string& flag) {
    const auto [first, added] = flag_of_file.emplace(file, flag);
    if (!added) throw UsageError(fmt::format("{} and {} name the same place", first->second, flag));
  };
  for (const Option& option : command.options) {
    const std::string flag = option.names.substr(option.names.rfind(',') + 1);
    const auto path = invocation.value(flag);
    const bool folder = option.value_name == "DIR";
    if (!names_destination(flag) || !path) continue;
    if (path == "-" && !folder && flag != "--html" && flag != "--events" && flag != "--perfetto" &&
        flag != "--markdown") {
      claim("-", flag);
      continue;
    }
    if (path->empty() || path == "-" || path->starts_with("--")) throw UsageError(fmt::format("{} needs a path", flag));
    if (folder) {
      check_folder_writable(*path);
      continue;
    }
    check_replaceable(*path, flag, command, invocation);
    check_file_writable(*path);
    std::error_code ignored;
    if (!fs::is_other(*path, ignored)) claim(fs::weakly_canonical(fs::absolute(*path), ignored), flag);
  }
}

std::vector<fs::path> named_inputs(const Invocation& invocation) {
  std::vector<fs::path> inputs;
  for (const std::string& word : invocation.operands) {
    inputs.insert(inputs.end(), {word, word + "/config.json", word.substr(0, word.rfind(':'))});
  }
  for (const std::string& word : invocation.child) inputs.emplace_back(word.substr(word.find('=') + 1));
  for (const auto& [flag, value] : invocation.options) {
    if (!names_destination(flag)) inputs.emplace_back(value == "-" ? "/dev/stdin" : value);
  }
  for (const auto& [flag, values] : invocation.repeated) inputs.insert(inputs.end(), values.begin(), values.end());
  return inputs;
}

void refuse_to_overwrite(const fs::path& input, const fs::path& output) {
  if (std::error_code ignored; fs::is_regular_file(output, ignored) && fs::equivalent(input, output, ignored)) {
    throw UsageError(fmt::format("{} is an input, and writing the result there would destroy it", output.string()));
  }
}

}  // namespace eaves::cli
