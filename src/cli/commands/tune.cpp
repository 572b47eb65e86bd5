#include "eaves/tune/tune.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/quantity.h"
#include "eaves/base/text.h"
#include "eaves/record/nodes.h"
#include "eaves/report/tune_report.h"
#include "output.h"
#include "run_flags.h"

namespace eaves::cli {
namespace {

constexpr int kDefaultBudget = 240;

std::set<std::string> parse_names(const Invocation& invocation, const std::string& flag,
                                  std::span<const std::string_view> known) {
  std::set<std::string> names;
  for (const std::string& list : invocation.values(flag)) {
    for (const std::string& name : record::parse_values(list, flag)) {
      if (std::ranges::find(known, name) == known.end()) {
        throw UsageError(fmt::format("{} takes {}; not '{}'", flag, joined(known), name));
      }
      names.insert(name);
    }
  }
  return names;
}

tune::TuneRequest tune_request(const Invocation& invocation) {
  tune::TuneRequest request{.command = invocation.child,
                            .parameters = record::parse_parameters(invocation.values("--param")),
                            .filter = {.allowed = parse_names(invocation, "--allow", tune::opt_in_setting_names()),
                                       .only = parse_names(invocation, "--only", tune::setting_names()),
                                       .without = parse_names(invocation, "--without", tune::setting_names())},
                            .budget = parse_budget(invocation, kDefaultBudget),
                            .folder = invocation.value("--output"),
                            .notify = notify};
  if (invocation.has("--skip")) request.skip = invocation.integer("--skip", 0, 1);
  request.step_source = parse_step_on(invocation);
  request.memory = parse_memory_limit(invocation);
  if (invocation.has("--nodes")) {
    const std::string nodes = std::to_string(invocation.integer("--nodes", 1, 1));
    request.launcher = record::launcher_line(invocation.value("--launcher"), nodes);
    request.command = record::substitute(request.command, {{"nodes", nodes}});
  } else if (invocation.has("--launcher")) {
    throw UsageError("--launcher needs --nodes");
  }
  return request;
}

int run_tune(const Invocation& invocation) {
  if (const auto folder = invocation.value("--node-trial")) {
    tune::time_on_this_node(invocation.child, *folder);
    return 0;
  }
  OutputRequest output = parse_output_request(invocation, {});
  const tune::TuneResult result = tune::tune(tune_request(invocation));
  output.kept_json = result.folder / record::kTuningFile;
  output.html = output.html.value_or(result.folder / record::kTuningReportFile);
  deliver_result(result.tuning, result.masked, output);
  return 0;
}

}  // namespace

Command tune_command() {
  const auto all = tune::setting_names();
  const auto opt_in = tune::opt_in_setting_names();
  return {
      .name = "tune",
      .summary = "Find the settings under which a job runs fastest",
      .examples =
          "eaves tune -- python train.py\n"
          "eaves tune --budget 10min --allow bf16 --param batch=32,64 -- python train.py --batch {batch}",
      .takes_child = true,
      .options =
          {
              {"--budget", "SECONDS", fmt::format("the total time limit (default {})", kDefaultBudget)},
              {"--param", "NAME=V1,V2", "also try these values for {NAME}; the first is the default", {}, true},
              {"--allow",
               "NAMES",
               "also try settings that change the numerics or carry a risk: " + joined(opt_in),
               {opt_in.begin(), opt_in.end()},
               true},
              {"--only", "NAMES", "try only these settings: " + joined(all), {all.begin(), all.end()}, true},
              {"--without", "NAMES", "never try these settings", {all.begin(), all.end()}, true},
              {"--memory", "SIZE", "drop settings under which a rank takes more of its GPU or, with none, of the host"},
              {"--nodes", "N", "run the command once on each of N nodes, through srun"},
              {"--launcher", "LINE", "runs the words after it on each of {nodes} nodes, in place of srun"},
              {"--node-trial", "DIR", "what --nodes runs on each node; not for direct use"},
              {"--skip", "N", "steps to run before timing (default 3 to 10, as the budget allows)"},
              step_on_option(),
              {"-o,--output", "DIR", "keep the results in DIR (default: a new folder under eaves-runs)"},
              {"--json", "FILE", "write the whole result; - prints it instead of the text"},
              {"--csv", "DIR", "write the tables of settings and runs"},
              {"--html", "FILE", "write the report as one HTML file that works offline"},
          },
      .run = run_tune};
}

}  // namespace eaves::cli
