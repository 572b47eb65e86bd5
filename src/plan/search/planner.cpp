#include "eaves/plan/planner.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "eaves/base/error.h"
#include "eaves/base/parallel.h"
#include "eaves/hardware/device_memory.h"
#include "goals.h"
#include "planning.h"

namespace eaves::plan {
namespace {

constexpr std::size_t kMostMeshes = 32;
constexpr double kBaselineEffort = 0.1;

struct NamedSearch {
  std::string name;
  Search search;
};

std::vector<Mesh> lined_up(std::vector<Mesh> meshes, int width) {
  std::erase_if(meshes, [&](const Mesh& mesh) { return !mesh.lines_up(width); });
  return meshes;
}

/// The plan's own search, and then the baselines'.
std::vector<NamedSearch> searches_of(const Setting& setting, const std::vector<Mesh>& meshes, double memory) {
  const PlanRequest& request = setting.request;
  const Cluster& cluster = setting.cluster;
  // With one device a node, or no axis to spare, tensor parallelism spans them all.
  const int width =
      cluster.per_node > 1 && !lined_up(meshes, cluster.per_node).empty() ? cluster.per_node : cluster.devices();
  const Goal time = goal_of(Objective::Time, request);
  const double effort = request.effort * kBaselineEffort;
  // The familiar schemes are priced whether they fit or not.
  std::vector<NamedSearch> searches{
      {"", {goal_of(request.objective, request), memory, request.effort, meshes}},
      {"data-parallel", {data_parallel(time), solver::kInfinity, effort, meshes}},
      {"fsdp", {fully_sharded(time), solver::kInfinity, effort, meshes}},
      {"tensor-parallel", {tensor_parallel(time, width), solver::kInfinity, effort, lined_up(meshes, width)}}};
  if (request.objective != Objective::Volume || request.slowest_tie) {
    PlanRequest cheapest = request;
    cheapest.slowest_tie = false;
    searches.push_back({"volume-optimal", {goal_of(Objective::Volume, cheapest), memory, effort, meshes}});
  }

  for (auto& [name, search] : searches) search.formulations.resize(search.meshes.size());
  parallel_for(meshes.size(), request.threads, [&](std::size_t i) {
    Formulator formulator(setting, meshes[i]);
    for (auto& [name, search] : searches) {
      const auto own = std::ranges::find(search.meshes, meshes[i].sizes, &Mesh::sizes);
      if (own != search.meshes.end())
        search.formulations[own - search.meshes.begin()] = formulator.formulate(search.goal);
    }
  });
  return searches;
}

[[noreturn]] void refuse(const Found& leanest, double limit) {
  const MemoryByCause& memory = leanest.plan.memory;
  const bool activations = memory.activations + memory.working > memory.total() / 2;
  const double bound = memory.total() * (1 - leanest.gap);
  throw Error(fmt::format(
      "{} in {} per device. The {} needs {} ({} bytes): {} of weights, gradients and optimizer state, and {} of "
      "activations.{}\nUse more devices, or {}",
      bound > limit ? "no plan fits" : "no plan was found that fits", format_size(limit),
      leanest.gap > 0 ? "smallest plan found" : "smallest plan", format_size(memory.total()),
      std::llround(memory.total()), format_size(memory.weights + memory.gradients + memory.optimizer + memory.gathered),
      format_size(memory.activations + memory.working),
      leanest.gap > 0 ? fmt::format(" That is within {} of the minimum.", format_share(std::max(leanest.gap, 0.001)))
                      : "",
      activations ? "a smaller --batch: this search plans one pass, with no accumulation, recomputation or pipeline"
                  : "a smaller --dtype or an --optimizer with less state"));
}

void search_all(const Setting& setting, Planning& planning) {
  const PlanRequest& request = setting.request;
  const double memory = planning.memory_limit.value_or(solver::kInfinity);
  const auto [meshes, lined_up_only] = meshes_to_search(setting.cluster, request.most_axes);
  const std::vector<NamedSearch> searches = searches_of(setting, meshes, memory);
  const Search& own = searches.front().search;
  if (request.inspect) {
    const std::vector<solver::Problem> problems = problems_of(own);
    const solver::Limits limits = limits_of(setting, own);
    request.inspect(problems, limits.memory, solver::solve(problems, limits));
  }

  Found best =
      request.random_seed ? Found{random_plan(setting, own, *request.random_seed), true} : best_plan(setting, own);
  if (!best.fits) refuse(best, memory);
  const double bound = cost_of(own.goal, best.plan) * (1 - best.gap);
  const auto add_baseline = [&](const std::string& name, const Plan& plan) {
    planning.baselines.push_back({name, plan.time, plan.memory, plan.traffic, plan.memory.total() <= memory});
  };
  for (const auto& [name, search] : std::span(searches).subspan(1)) {
    Plan plan = best_plan(setting, search).plan;
    add_baseline(name, plan);
    // A search that stopped short of proof must still not lose to a plan that it knows.
    const double cost = cost_of(own.goal, plan);
    if (best.gap > 0 && planning.baselines.back().fits && !own.goal.preference && cost < cost_of(own.goal, best.plan)) {
      best = {std::move(plan), true, std::max(0.0, 1 - (bound / cost))};
    }
  }
  if (searches.back().name != "volume-optimal") add_baseline("volume-optimal", best.plan);
  if (!request.random_seed) planning.gap = best.gap;
  planning.plan = std::move(best.plan);
  planning.space = space_of(setting, own, lined_up_only);
}

void warn_of_misfits(const Program& program, Planning& planning) {
  const Cluster& cluster = planning.cluster;
  const std::int64_t devices = cluster.devices();
  const std::int64_t batch = program.batch_size;
  const std::int64_t each = (batch + devices - 1) / devices;
  if (batch > devices && each * (devices - 1) >= batch) {
    planning.warnings.push_back(
        fmt::format("a batch of {} does not split evenly over {} devices: shards of {} leave the last device with no "
                    "samples. A batch of "
                    "{} or {} may give a much faster plan",
                    batch, devices, each, (each - 1) * devices, each * devices));
  }
  const DeviceSpeed speed(cluster.device);
  if (planning.dtype == DType::BFloat16 &&
      speed.matrix_flops_per_second(DType::BFloat16) < speed.matrix_flops_per_second(DType::Float16) / 2) {
    planning.warnings.push_back(cluster.device.name + " has no matrix units for bf16; try --dtype fp16");
  }
  if (planning.request.memory && cluster.device.memory_bytes &&
      *planning.request.memory > *cluster.device.memory_bytes) {
    planning.warnings.push_back(
        fmt::format("--memory is more than the {} that a device has", format_bytes(*cluster.device.memory_bytes)));
  }
}

void count_parameters(const Graph& graph, Planning& planning) {
  std::map<DType, std::int64_t> by_type;
  for (const Value& value : graph.values) {
    if (value.role != Role::Parameter) continue;
    const std::int64_t elements = local_elements(value.shape, {}, {});
    by_type[value.dtype] += elements;
    planning.parameter_count += elements;
    if (value.needs_gradient) planning.trainable_count += elements;
  }
  if (planning.trainable_count == 0)
    throw Error(graph.name + " has no trainable parameter, so it has no training to plan");
  planning.dtype = std::ranges::max_element(by_type, {}, &std::pair<const DType, std::int64_t>::second)->first;
}

}  // namespace

SearchSpace space_of(const Setting& setting, const Search& search, bool lined_up_only) {
  const int axes = search.meshes.front().rank();
  SearchSpace space{.meshes = static_cast<int>(search.meshes.size()),
                    .axes = axes,
                    .every_mesh = !lined_up_only && meshes_of(setting.cluster.devices(), 1, axes + 1)[0].rank() == axes,
                    .lined_up_only = lined_up_only,
                    .exhaustive = setting.request.exhaustive,
                    .operators = static_cast<int>(setting.program.graph->nodes.size()),
                    .decisions = static_cast<int>(setting.program.groups.size())};
  for (const Formulation& formulation : search.formulations) {
    space.most_strategies = std::max(space.most_strategies, std::ranges::max(formulation.problem.choices));
  }
  return space;
}

std::pair<std::vector<Mesh>, bool> meshes_to_search(const Cluster& cluster, int most_axes) {
  std::vector<Mesh> meshes = meshes_of(cluster.devices(), cluster.per_node, most_axes);
  std::vector<Mesh> fewer = lined_up(meshes, cluster.per_node);
  const bool lined_up_only = meshes.size() > kMostMeshes && !fewer.empty() && fewer.size() < meshes.size();
  return {lined_up_only ? std::move(fewer) : std::move(meshes), lined_up_only};
}

std::string_view to_string(Objective objective) {
  constexpr std::array<std::string_view, 3> kNames{"time", "comm", "volume"};
  return kNames[static_cast<int>(objective)];
}

Planning empty_planning(const Graph& graph, const Cluster& cluster, const PlanRequest& request) {
  Planning planning{.model = graph.name, .runnable = graph.exported, .cluster = cluster, .request = request};
  count_parameters(graph, planning);

  if (request.memory) {
    planning.memory_limit = *request.memory;
  } else if (const auto limit = tensor_memory_limit(cluster.device)) {
    planning.memory_limit = static_cast<double>(*limit);
  } else {
    planning.warnings.emplace_back("the device's memory is unknown, so there is no limit; give one with --memory");
  }
  planning.cluster.enqueue_seconds = 0;  // Training has a process for each device.
  return planning;
}

Planning find_plan(const Graph& graph, const Cluster& cluster, const PlanRequest& request) {
  Planning planning = empty_planning(graph, cluster, request);
  const Program program = program_of(graph, request.exhaustive);
  planning.warnings.insert(planning.warnings.begin(), program.warnings.begin(), program.warnings.end());
  const Setting setting{program, planning.cluster, request};
  search_all(setting, planning);
  warn_of_misfits(program, planning);
  return planning;
}

}  // namespace eaves::plan
