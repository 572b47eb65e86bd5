// The search for the best plan. docs/methods/planner.md describes the space, the costs and the method.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eaves/estimate/estimate.h"
#include "eaves/hardware/cluster.h"
#include "eaves/plan/attachment.h"
#include "eaves/plan/optimizer.h"
#include "eaves/plan/plan.h"
#include "eaves/solver/solver.h"

namespace eaves::plan {

enum class Objective : std::uint8_t { Time, Communication, Volume };
/// "time", "comm" or "volume".
std::string_view to_string(Objective objective);

struct PlanRequest {
  static constexpr int kDefaultAxes = 3;

  Objective objective = Objective::Time;
  std::optional<Bytes> memory;  ///< For each device; by default its tensor_memory_limit.
  Optimizer optimizer = Optimizer::Adam;
  CollectiveMethod collectives = CollectiveMethod::Best;
  int most_axes = kDefaultAxes;
  bool exhaustive = false;   ///< Views and light operators choose for themselves, and follow no neighbour.
  bool slowest_tie = false;  ///< Of the plans that tie on volume, take the slowest.
  double effort = 1;         ///< Scales the work spent on closing the gap.
  /// In place of searching, draws every operator's strategy at random. For testing a runtime.
  std::optional<std::uint32_t> random_seed;
  int threads = 1;
  /// Called with the numeric problems, one for each mesh, their memory limit and their solution: for checking with
  /// another solver.
  std::function<void(std::span<const solver::Problem>, double, const solver::Outcome&)> inspect;
};

struct Baseline {
  std::string name;
  TimeByCause time;
  MemoryByCause memory;
  Traffic traffic;
  bool fits = false;
};

/// What the gap refers to.
struct SearchSpace {
  int meshes = 0;
  int axes = 0;
  bool every_mesh = false;     ///< The cap on axes excluded nothing.
  bool lined_up_only = false;  ///< There were so many meshes that only those on node boundaries were tried.
  bool exhaustive = false;
  int operators = 0;
  int decisions = 0;  ///< Groups of operators, and parameters, that each choose a strategy.
  int most_strategies = 0;
};

/// The outer level of a plan for a whole job.
struct LaidOut {
  estimate::Estimation usual;  ///< The layouts that frameworks offer.
  Prediction step;
  bool per_operator = false;  ///< The plan's operators are not split as its layout's tp would split them.
  int inner_searches = 0;     ///< The layouts inside which the solver looked for better strategies.
};

struct Planning {
  std::string model;
  bool runnable = false;
  DType dtype = DType::Unknown;  ///< Of most parameters.
  std::int64_t parameter_count = 0;
  std::int64_t trainable_count = 0;
  Cluster cluster;
  PlanRequest request;
  std::optional<double> memory_limit;

  Plan plan;
  std::optional<double> gap;  ///< Zero when proven optimal; absent for a random plan.
  SearchSpace space;
  std::vector<Baseline> baselines;
  std::vector<std::string> warnings;
  /// If set, the plan's operators are those of one micro-batch of every replica, on one pipeline stage's devices.
  std::optional<LaidOut> laid_out;
  /// What `eaves.parallelize` runs of a whole job. For a module it is the plan itself, and for a config the fastest
  /// layout that can be run.
  std::optional<Attachment> attachment;
};

/// The fastest layout for a job, with each operator's strategy chosen freely where that is faster. It is never slower
/// than the winner of `estimate_job`, and is priced as that is. Of `request`, the objective is ignored, and the job's
/// memory and optimizer count. Throws UsageError if `choices` leave no layout, and Error if none fits.
Planning plan_job(const TrainingJob& job, const Cluster& cluster, const LayoutChoices& choices, PlanRequest request);

/// The best strategies for one pass over the whole batch, with no overlap. `eaves.parallelize` runs them as a graph.
/// Throws Error, with the least memory that would do, when no plan fits.
Planning find_plan(const Graph& graph, const Cluster& cluster, const PlanRequest& request);

}  // namespace eaves::plan
