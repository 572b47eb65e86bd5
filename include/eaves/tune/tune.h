// Searching for the settings under which an unmodified job runs fastest.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/record/parameters.h"
#include "eaves/record/record.h"
#include "eaves/tune/tuning.h"

namespace eaves::tune {

/// Which settings may be tried, by their names without a value.
struct SettingFilter {
  std::set<std::string> allowed;  ///< Of those that change the numerics or carry another risk.
  std::set<std::string> only;     ///< If not empty, these alone, whatever the profile says.
  std::set<std::string> without;
};

std::span<const std::string_view> setting_names();
/// Those that are tried only when allowed.
std::span<const std::string_view> opt_in_setting_names();

struct TuneRequest {
  std::vector<std::string> command;
  std::vector<record::Parameter> parameters;  ///< The first value of each is the default.
  SettingFilter filter;
  Nanoseconds budget = 0;                         ///< For everything, the first profile included.
  std::optional<int> skip;                        ///< Steps before the timed ones.
  std::optional<record::StepSource> step_source;  ///< By default found from the profile.
  std::optional<std::filesystem::path> folder;    ///< By default a new one under ./eaves-runs.
  std::function<void(const std::string&)> notify;
  std::optional<Bytes> memory;          ///< The most that a rank may take: of its GPU, or else of the host.
  std::optional<std::string> launcher;  ///< From record::launcher_line, for a job on several nodes.
};

struct TuneResult {
  std::filesystem::path folder;  ///< Holds the first profile, and the code that the winning command injects.
  std::shared_ptr<const record::FolderLock> lock;
  Tuning tuning;  ///< For the terminal: its commands can be run as they are.
  Tuning masked;  ///< For files: the same without the command's secrets.
};

/// Leaves nothing running. An interruption ends the search, and what is known is returned. Throws Error if the job
/// cannot be timed as it was given.
TuneResult tune(const TuneRequest& request);

/// One node's part in a trial on several nodes, which `tune` has prepared in `folder`. Throws Error if the job fails.
void time_on_this_node(const std::vector<std::string>& command, const std::filesystem::path& folder);

}  // namespace eaves::tune
