// Varying a user's command: `{NAME}` parameters, and the settings that travel in the environment.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/secrets.h"
#include "eaves/process/child.h"

namespace eaves::record {

struct Parameter {
  std::string name;
  std::vector<std::string> values;  ///< At least one; distinct, not empty, in the order given.

  bool operator==(const Parameter&) const = default;
};

/// One value for each of some parameters, by name.
using Assignment = std::map<std::string, std::string>;

/// Splits "V1,V2", in which `\,` is a comma. Throws UsageError, naming `flag`, on an empty or repeated value.
std::vector<std::string> parse_values(std::string_view list, std::string_view flag);

/// Parses each `NAME=V1,V2`. A name is a letter or `_`, then letters, digits, `_` and `-`. Throws UsageError on
/// anything else and on a name that is given twice. `A:B=1:4,2:2` is one parameter that sets two names together.
std::vector<Parameter> parse_parameters(std::span<const std::string> texts);

/// Whether some word holds `{name}`.
bool mentions(std::span<const std::string> argv, std::string_view name);

/// Throws UsageError unless the command mentions every parameter: one that it ignores would vary nothing.
void require_mentioned(std::span<const Parameter> parameters, std::span<const std::string> argv);

/// Replaces each `{NAME}` inside its word. A value is never split or searched again, and braces that name no
/// parameter, as in JSON or Python code, stay.
std::vector<std::string> substitute(std::span<const std::string> argv, const Assignment& values);

/// The secrets of the command under any of the parameters' values.
Secrets secrets_of(std::span<const std::string> command, std::span<const Parameter> parameters);

/// The variables that give a job's OpenMP, MKL and OpenBLAS pools `threads` threads each.
std::map<std::string, std::string> thread_environment(int threads);

/// `A=1 B='x y' python train.py`: one line that runs the launch in a POSIX shell.
std::string command_line(const process::Launch& launch);

}  // namespace eaves::record
