#include "forecast.h"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "cluster_flags.h"
#include "eaves/base/error.h"
#include "eaves/base/parallel.h"
#include "eaves/base/text.h"
#include "eaves/estimate/estimate.h"
#include "job_flags.h"

namespace eaves::cli {
namespace {

/// As `eaves estimate FIRST_POINT` would price it.
double estimated_step(Invocation estimate, const std::optional<Recording>& recording, int nodes) {
  estimate.options["--nodes"] = std::to_string(nodes);
  Cluster cluster = named_cluster(estimate, recording);
  apply_cluster_flags(estimate, cluster, nodes);
  const plan::TrainingJob job = job_from(estimate, cluster, recording);
  return estimate::estimate_job(job, {&cluster, 1}, choices_from(estimate), usable_cpus())
      .principal()
      .winner()
      .time.total();
}

void continue_trajectory(const Invocation& invocation, const std::vector<int>& nodes, const sweep::Sweep& sweep,
                         sweep::Trajectory& trajectory) {
  if (trajectory.scaling == sweep::Scaling::Strong)
    throw Error("the planner keeps each rank's batch as it was recorded, and this job divides its batch");
  const sweep::SweepPoint& first = sweep.points[trajectory.points.front()];
  const sweep::StepFigures last = sweep.points[trajectory.points.back()].figures.value_or(sweep::StepFigures());
  Invocation estimate{.options = {{"--pp", "1"},
                                  {"--zero", last.gathers_weights ? "3" : "0"},
                                  {"--per-node", std::to_string(std::max(1, last.ranks / last.nodes))}},
                      .operands = {first.path}};
  if (const auto cluster = invocation.value("--cluster")) estimate.options["--cluster"] = *cluster;
  const std::optional<Recording> recording = recording_from(estimate);
  // The estimates are scaled to pass through the last point that was measured.
  const double scale = static_cast<double>(last.step) / estimated_step(estimate, recording, last.nodes);
  for (const int count : nodes) {
    if (count <= last.nodes) continue;
    const double step = scale * estimated_step(estimate, recording, count);
    const double gain = static_cast<double>(count) / last.nodes * static_cast<double>(last.step) / step;
    trajectory.forecast.push_back({count, std::llround(step), gain * trajectory.speedups.back()});
  }
}

}  // namespace

std::vector<int> forecast_nodes(const Invocation& invocation) {
  const std::optional<std::string> list = invocation.value("--forecast");
  if (!list && invocation.has("--cluster")) throw UsageError("--cluster is for --forecast");
  if (!list) return {};
  if (!invocation.has("--nodes")) throw UsageError("--forecast continues a sweep over --nodes");
  std::set<int> counts;
  for (const std::string_view word : split_list(*list)) {
    const auto count = parse_integer(word);
    if (!count || *count < 1 || *count > kMostDevices)
      throw UsageError(fmt::format("--forecast takes node counts, as in 8,16; not '{}'", *list));
    counts.insert(static_cast<int>(*count));
  }
  return {counts.begin(), counts.end()};
}

void add_forecasts(const Invocation& invocation, const std::vector<int>& nodes, sweep::Sweep& sweep) {
  for (sweep::Trajectory& trajectory : sweep.trajectories) {
    if (nodes.empty() || trajectory.axis != sweep::kNodesAxis || trajectory.points.empty()) continue;
    try {
      continue_trajectory(invocation, nodes, sweep, trajectory);
    } catch (const Error& error) {
      sweep.warnings.push_back({"no_forecast", fmt::format("there is no forecast: {}", error.what())});
    }
  }
}

}  // namespace eaves::cli
