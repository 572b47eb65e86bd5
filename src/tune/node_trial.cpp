#include "node_trial.h"

#include <fmt/core.h>

#include <algorithm>

#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/json.h"
#include "eaves/base/json_writer.h"
#include "eaves/process/interruption.h"
#include "eaves/record/job_output.h"
#include "eaves/record/nodes.h"

namespace eaves::tune {
namespace {

constexpr const char* kOrderFile = "order";

std::string order_for(const Window& window, Nanoseconds limit) {
  JsonWriter json;
  json.begin_object();
  json.field("step_source", to_string(window.step_source));
  json.field("skip", window.skip);
  json.field("steps", window.steps);
  json.field("at_least_ns", window.at_least);
  json.field("limit_ns", limit);
  json.end_object();
  return json.take();
}

std::filesystem::path node_claim(const std::filesystem::path& folder, int node) {
  return folder / fmt::format("node{}", node);
}

}  // namespace

TimedRun time_on_nodes(const std::string& launcher, const process::Launch& job, const Window& window, Nanoseconds limit,
                       const std::filesystem::path& run_folder) {
  const Nanoseconds start = steady_now();
  const std::filesystem::path folder = std::filesystem::absolute(run_folder) / "trial";
  std::filesystem::remove_all(folder);
  write_file(folder / kOrderFile, order_for(window, limit));
  const TemporaryFolder logs;
  process::Launch launch = record::on_each_node(launcher, {"tune", "--node-trial", folder.string()}, job);
  launch.log = (logs.path() / "output").string();
  const process::Result result = process::run(launch, limit);

  TimedRun run = read_results(folder);
  while (std::filesystem::exists(node_claim(folder, run.trial.nodes))) ++run.trial.nodes;
  if (result.wake == process::Wake::Interrupted) {
    run.trial = {.status = Trial::Status::Interrupted, .problem = "interrupted"};
  } else if (result.wake == process::Wake::TimedOut) {
    run.trial = {.status = Trial::Status::TimedOut,
                 .problem = fmt::format("it had not finished its steps after {}", format_time(limit))};
  } else if (!result.success() || !run.trial.step) {
    run.ended_early = run.steps_seen > 0 && !run.trial.step;
    run.trial = {.status = Trial::Status::Failed,
                 .problem = record::describe_crash(result.exit, record::cause_in(record::tail_of(launch.log)))};
  }
  std::filesystem::remove_all(folder);
  run.trial.wall = steady_now() - start;
  return run;
}

void time_on_this_node(const std::vector<std::string>& command, const std::filesystem::path& folder) {
  const process::InterruptionWatch watch;
  const Json order = Json::parse(read_file(folder / kOrderFile), (folder / kOrderFile).string());
  const Window window{
      .step_source =
          record::parse_step_source(order["step_source"].text().value_or("")).value_or(record::StepSource::Optimizer),
      .skip = static_cast<int>(order["skip"].integer().value_or(1)),
      .steps = static_cast<int>(order["steps"].integer().value_or(1)),
      .at_least = order["at_least_ns"].integer().value_or(0)};
  const Nanoseconds limit = order["limit_ns"].integer().value_or(0);
  int node = 0;
  while (!std::filesystem::create_directory(node_claim(folder, node))) ++node;

  RunningJob job({.argv = command}, window, folder, node_claim(folder.parent_path(), node));
  // The other nodes' ranks need this one's until they too have been timed.
  int ranks = 1;
  const auto all_timed = [&](const record::JobReport& report) {
    ranks = std::max(ranks, world_size(report));
    const Trial trial = read_results(folder).trial;
    return !report.processes.empty() && trial.step && trial.ranks >= ranks;
  };
  const TimedRun run = job.end(job.wait(all_timed, limit, kPollInterval), limit);
  if (!run.files.problems.empty()) throw Error(run.files.problems.front());
  // A job may crash because another node, which saw the results first, has ended its part.
  const Trial all = read_results(folder).trial;
  if (run.trial.status != Trial::Status::Ok && !(all.step && all.ranks >= ranks)) throw Error(run.trial.problem);
}

}  // namespace eaves::tune
