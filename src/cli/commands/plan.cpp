#include <fmt/core.h>

#include <algorithm>

#include "cluster_flags.h"
#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/parallel.h"
#include "eaves/base/text.h"
#include "eaves/report/plan_report.h"
#include "job_flags.h"
#include "model_flags.h"
#include "output.h"
#include "progress.h"

namespace eaves::cli {
namespace {

plan::PlanRequest plan_request(const Invocation& invocation) {
  plan::PlanRequest request{
      .objective = choice(invocation, "--objective", {"time", "comm", "volume"}, plan::Objective::Time),
      .memory = memory_from(invocation),
      .optimizer = optimizer_from(invocation),
      .collectives = choice(invocation, "--collectives", {"best", "flat", "hierarchical"}, CollectiveMethod::Best),
      .most_axes = invocation.integer("--axes", plan::PlanRequest::kDefaultAxes, 1),
      .exhaustive = invocation.has("--exhaustive"),
      .slowest_tie = choice(invocation, "--ties", {"cheapest", "dearest"}, false),
      .effort = static_cast<double>(invocation.integer("--effort", 1, 0)),
      .threads = usable_cpus()};
  constexpr int kMostUsefulAxes = 4;
  if (request.most_axes > kMostUsefulAxes) {
    throw UsageError(
        fmt::format("--axes takes at most {}: each one more takes about 100 times the work", kMostUsefulAxes));
  }
  if (invocation.has("--ties") && request.objective != plan::Objective::Volume) {
    throw UsageError("--ties needs --objective volume");
  }
  if (invocation.has("--random")) request.random_seed = invocation.integer("--random", 0, 0);
  if (const auto path = invocation.value("--problems")) {
    request.inspect = [path](std::span<const solver::Problem> problems, double limit, const solver::Outcome& outcome) {
      write_file(*path, report::to_json(problems, limit, outcome));
    };
  }
  return request;
}

/// The first of the flags that only a whole job has.
std::optional<std::string> job_flag_in(const Invocation& invocation) {
  for (const std::vector<Option>& options : {layout_options(), training_options()}) {
    const auto given =
        std::ranges::find_if(options, [&](const Option& option) { return invocation.has(option.names); });
    if (given != options.end()) return given->names;
  }
  return std::nullopt;
}

plan::Planning planning_from(const Invocation& invocation, const plan::PlanRequest& request) {
  const std::optional<std::string> job_flag = job_flag_in(invocation);
  const bool one_pass = invocation.has("--one-pass") || request.objective != plan::Objective::Time ||
                        request.exhaustive || request.random_seed || request.inspect;
  if (one_pass && job_flag) {
    throw UsageError(
        fmt::format("{} is for a whole job, and --one-pass, --exhaustive, --random, --problems and the objectives comm "
                    "and volume plan one pass",
                    *job_flag));
  }
  const plan::LayoutChoices choices = choices_from(invocation);
  const std::optional<Recording> recording = recording_from(invocation);
  if (one_pass && recording)
    throw UsageError("a recording has no operators to split; plan its model as FILE.py:FUNCTION");
  Cluster cluster = named_cluster(invocation, recording);
  apply_cluster_flags(invocation, cluster);
  const plan::TrainingJob job = job_from(invocation, cluster, recording);
  const Progress progress("planning");
  if (one_pass) return plan::find_plan(job.graph, cluster, request);
  try {
    return plan::plan_job(job, cluster, choices, request);
  } catch (const UsageError&) {
    if (job_flag || recording || job.graph.exported) throw;
  } catch (const Error& error) {
    if (job.graph.exported && !job_flag)
      throw Error(std::string(error.what()) + "\n--one-pass can split operators in more ways");
    if (job_flag || recording || job.config) throw;
  }
  // Operators can be split in more ways than any layout, and so may suit a batch or a memory that none does.
  return plan::find_plan(job.graph, cluster, request);
}

int run_plan(const Invocation& invocation) {
  if (invocation.operands.size() > 1)
    throw UsageError(fmt::format("plan takes one MODEL; what is '{}'?", invocation.operands[1]));
  OutputRequest output = parse_output_request(invocation, report::plan_detail_names());
  auto plan_file = invocation.value("--output");
  if (plan_file == "-") std::swap(plan_file, output.json);
  const plan::PlanRequest request = plan_request(invocation);

  const plan::Planning planning = planning_from(invocation, request);

  if (plan_file) write_file(*plan_file, report::to_json(planning));
  deliver_result(planning, output);
  if (plan_file) print_path("Plan", *plan_file, output);
  return 0;
}

}  // namespace

Command plan_command() {
  std::vector<Option> options = model_options();
  const std::vector<Option> own{
      {"--memory", "SIZE", "the memory limit for tensors, per device (default: usable memory less overheads)"},
      {"--objective",
       "AIM",
       "minimise time (the default), comm (communication time) or volume (bytes sent)",
       {"time", "comm", "volume"}},
      {"--optimizer",
       "NAME",
       "the optimizer to model: adam (the default), momentum or sgd",
       {"adam", "momentum", "sgd"}},
      {"--collectives",
       "HOW",
       "the algorithm across nodes: best (the default), flat or hierarchical",
       {"best", "flat", "hierarchical"}},
      {"--one-pass", "",
       "split each operator of one pass freely, with no pipeline or overlap; it runs as a traced graph"},
      {"--axes", "N", "the maximum number of device mesh dimensions (default 3)"},
      {"--effort", "N", "do N times the default search work, to get closer to the optimum"},
      {"--exhaustive", "", "also search the sharding of each view and cheap operator separately; much slower"},
      {"--ties",
       "WHICH",
       "among plans of equal volume: cheapest (the fastest; the default) or dearest (the slowest)",
       {"cheapest", "dearest"}},
      {"--random", "SEED", "draw a plan at random, to test a runtime"},
      {"--problems", "FILE", "write the optimization problems, for another solver"},
      {"-o,--output", "FILE", "write the plan"},
  };
  for (const std::vector<Option>& more :
       {cluster_options(), layout_options(), training_options(), own, output_options(report::plan_detail_names())}) {
    options.insert(options.end(), more.begin(), more.end());
  }
  return {.name = "plan",
          .summary = "Find the fastest way to split a model over a cluster",
          .examples =
              "eaves plan llama3-8b --cluster dgx-h100 --nodes 4 --batch 32 --seq 4096\n"
              "eaves plan model.py:build --cluster my-cluster.json -o plan.json",
          .operand_name = "MODEL",
          .options = std::move(options),
          .run = run_plan};
}

}  // namespace eaves::cli
