#include "eaves/record/nodes.h"

#include <fmt/core.h>

#include <filesystem>

#include "eaves/base/environment.h"
#include "eaves/base/error.h"
#include "eaves/process/path_search.h"
#include "eaves/record/parameters.h"
#include "eaves/record/run_folder.h"

namespace eaves::record {

std::string launcher_line(const std::optional<std::string>& launcher, const std::string& nodes) {
  if (!launcher) {
    if (process::find_program("srun", environment_variable("PATH")))
      return fmt::format("srun --nodes {} --ntasks-per-node 1", nodes);
    throw UsageError(
        "--nodes needs Slurm's srun, or a --launcher that runs the words after it once on each of {nodes} nodes");
  }
  if (!mentions({&*launcher, 1}, "nodes")) throw UsageError("--launcher must hold {nodes}, as in 'srun -N {nodes}'");
  return substitute({&*launcher, 1}, {{"nodes", nodes}}).front();
}

process::Launch on_each_node(const std::string& launcher_line, const std::vector<std::string>& arguments,
                             const process::Launch& job) {
  // A launcher need not pass the environment on.
  process::Launch launch{
      .argv = {"sh", "-c", launcher_line + R"( "$@")", "sh", "env"}, .output = job.output, .log = job.log};
  std::vector<std::string>& words = launch.argv;
  for (const auto& [name, value] : job.environment) words.push_back(fmt::format("{}={}", name, value));
  words.push_back(std::filesystem::read_symlink("/proc/self/exe").string());
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.emplace_back("--");
  words.insert(words.end(), job.argv.begin(), job.argv.end());
  return launch;
}

Recording record_on_nodes(const std::string& launcher_line, const RecordRequest& request) {
  const std::filesystem::path folder =
      std::filesystem::absolute(request.folder ? *request.folder : make_new_folder("eaves-runs"));
  std::vector<std::string> words{"profile", "-o", folder.string(), "--steps", std::to_string(request.steps)};
  if (request.skip) words.insert(words.end(), {"--skip", std::to_string(*request.skip)});
  if (request.step_source) words.insert(words.end(), {"--step-on", std::string(to_string(*request.step_source))});

  prepare_folder(folder, std::nullopt);  // So that no earlier trace can pass for this run's.
  const process::Result result = process::run(on_each_node(launcher_line, words, request.job), request.timeout);
  Recording recording{.folder = folder, .exit = result.exit};
  for (const auto& [rank, trace] : traces_in(folder)) recording.traces.push_back(trace);
  using enum Outcome;
  if (result.wake != process::Wake::Exited) {
    recording.verdict = {result.wake == process::Wake::TimedOut ? TimedOut : Interrupted,
                         "the launcher " + describe(result)};
  } else if (!result.success()) {
    recording.verdict = {Crashed, "the launcher " + describe(result)};
  } else if (recording.traces.empty()) {
    recording.verdict = {NoSteps,
                         fmt::format("no trace reached {}; the nodes must share that folder", folder.string())};
  }
  return recording;
}

}  // namespace eaves::record
