#include "nsight_reports.h"

#include <fmt/core.h>

#include <string>
#include <vector>

#include "eaves/base/environment.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/text.h"
#include "eaves/process/child.h"
#include "eaves/process/path_search.h"

namespace eaves::analysis {

void export_nsight_report(const std::filesystem::path& report, const std::filesystem::path& into) {
  const std::filesystem::path whole = std::filesystem::absolute(report);
  const auto command = [&](const std::filesystem::path& output) {
    return std::vector<std::string>{"nsys", "export", "--type", "sqlite", "--output", output.string(), whole.string()};
  };
  if (!process::find_program("nsys", environment_variable("PATH"))) {
    throw Error(fmt::format(
        "{}: only nsys can read its own reports, and it is not on the PATH. Where it is, run this, "
        "and give eaves the result:\n  {}",
        report.string(), process::shell_line(command(std::filesystem::path(whole).replace_extension(".sqlite")))));
  }
  const std::string log = into.string() + ".log";
  if (const process::Result result = process::run({.argv = command(into), .log = log}); !result.success()) {
    const std::string output = read_file(log);
    throw Error(fmt::format("{}: `nsys export` {}: {}", report.string(), process::describe(result),
                            split_list(trim(output), '\n').back()));
  }
}

}  // namespace eaves::analysis
