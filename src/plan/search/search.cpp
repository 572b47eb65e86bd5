#include "search.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <stdexcept>
#include <utility>

#include "eaves/base/parallel.h"

namespace eaves::plan {
namespace {

constexpr double kRounding = 1e-9;

/// How far the solver's cost may be from the evaluator's: it also breaks ties, and leaves out the loss's own bytes.
double leeway(const Setting& setting, const Goal& goal, double cost) {
  constexpr double kMostOddity = 32;
  constexpr double kMostScalarBytes = 256;
  const auto is_scalar = [](const Value& value) { return value.shape.empty(); };
  return (kMostOddity * goal.per_oddity * static_cast<double>(setting.program.groups.size())) +
         (kMostScalarBytes * goal.per_byte *
          static_cast<double>(std::ranges::count_if(setting.program.graph->values, is_scalar))) +
         (kRounding * std::abs(cost));
}

Evaluation write_out(const Setting& setting, const Goal& goal, Mesh mesh, const Formulation& formulation,
                     const solver::Solution& solution) {
  std::vector<Strategy> strategies = formulation.strategies(setting.program, solution.choice);
  join_alike_axes(setting, mesh, strategies);
  Evaluation result = evaluate_plan(setting, mesh, strategies);

  const double cost = cost_of(goal, result.plan);
  double memory = result.plan.memory.total() - result.plan.memory.working - setting.program.buffer_bytes;
  for (std::size_t i = 0; i < result.marked.size(); ++i) memory += std::max(result.marked[i], goal.least_in_flight[i]);
  if (std::abs(cost - solution.cost) > leeway(setting, goal, cost) ||
      std::abs(memory - solution.memory) > kRounding * memory) {
    throw std::logic_error(fmt::format("the search priced its plan at {} and {} bytes, but the evaluator at {} and {}",
                                       solution.cost, solution.memory, cost, memory));
  }
  return result;
}

/// The plans on one mesh whose memory in flight is within the goal's range.
struct Range {
  std::size_t mesh = 0;
  Goal goal;
};

/// The kind of memory in flight for which the tables charged a plan the most too little.
struct Shortfall {
  std::size_t kind = 0;
  double charged = 0;
  double missed = 0;
};

Shortfall shortfall_of(const Evaluation& found, const Goal& goal) {
  Shortfall worst{.missed = -solver::kInfinity};
  for (std::size_t kind = 0; kind < found.largest.size(); ++kind) {
    const double charged = std::max(found.marked[kind], goal.least_in_flight[kind]);
    if (found.largest[kind] - charged > worst.missed) worst = {kind, charged, found.largest[kind] - charged};
  }
  return worst;
}

/// The state of a branch and bound over ranges, whatever value it minimises.
class Branching {
 public:
  std::optional<Plan> best;
  double value = solver::kInfinity;

  void keep_if_best(double own, Plan plan) {
    if (own >= value) return;
    value = own;
    best = std::move(plan);
  }

  /// Opens a range for each mesh, but for that of the outcome's own solution, which it returns.
  Range open_meshes(const solver::Outcome& outcome, const Goal& goal) {
    for (std::size_t mesh = 0; mesh < outcome.bounds.size(); ++mesh) {
      if (std::cmp_not_equal(mesh, outcome.problem)) open_.emplace(outcome.bounds[mesh], Range{mesh, goal});
    }
    return {static_cast<std::size_t>(outcome.problem), goal};
  }

  /// The most promising range and its bound, unless none could beat the best plan or `steps` have been taken.
  std::optional<std::pair<double, Range>> next(double steps) {
    if (open_.empty() || open_.begin()->first >= enough() || steps_++ >= steps) return std::nullopt;
    auto first = open_.extract(open_.begin());
    return std::pair(first.key(), std::move(first.mapped()));
  }

  void close(double bound) { closed_ = std::min(closed_, bound); }

  /// Opens the parts of `range` with under `bytes` of one kind in flight, and with at least that.
  void divide(const Range& range, double bound, const InFlight& marked, std::size_t kind, double bytes) {
    // Often another plan is just as good and has no more in flight than was charged.
    if (!std::exchange(dived_, true)) {
      Range as_charged = range;
      as_charged.goal.most_in_flight = marked;
      open_.emplace(std::nextafter(bound, -solver::kInfinity), as_charged);
    }
    open_.emplace(bound, range)->second.goal.least_in_flight[kind] = bytes;
    open_.emplace(bound, range)->second.goal.most_in_flight[kind] = bytes - 1;
  }

  /// The least that the value of a plan could be.
  [[nodiscard]] double bound() const {
    return std::min(closed_, open_.empty() ? solver::kInfinity : open_.begin()->first);
  }

  [[nodiscard]] double gap() const {
    const double least = bound();
    return least >= enough() ? 0 : (value - least) / std::max(std::abs(value), value - least);
  }

 private:
  [[nodiscard]] double enough() const { return best ? value - (kRounding * std::abs(value)) : solver::kInfinity; }

  std::multimap<double, Range> open_;
  double closed_ = solver::kInfinity;
  int steps_ = 0;
  bool dived_ = false;
};

/// The steps that `effort` buys. Until there is a plan, a low effort does not cut them.
double steps_for(const Branching& tree, double usual, double effort) {
  return usual * (tree.best ? effort : std::max(effort, 1.0));
}

/// Minimises the goal within the memory limit, from a first outcome that fits by the tables' count.
Branching least_cost(const Setting& setting, const Search& search, const solver::Outcome& first) {
  constexpr double kSteps = 16;
  constexpr double kStepEffort = 0.5;
  Branching tree;
  // Returns whether the range is settled.
  const auto consider = [&](const Range& range, const Formulation& formulation, const solver::Solution& solution,
                            double bound) {
    Evaluation found = write_out(setting, range.goal, search.meshes[range.mesh], formulation, solution);
    const Shortfall shortfall = shortfall_of(found, range.goal);
    const bool fits = found.plan.memory.total() <= search.memory;
    if (fits) tree.keep_if_best(solution.cost, std::move(found.plan));
    if (fits || shortfall.missed <= 0) {
      tree.close(bound);
      return true;
    }
    tree.divide(range, bound, found.marked, shortfall.kind, found.largest[shortfall.kind]);
    return false;
  };
  const Range whole = tree.open_meshes(first, search.goal);
  if (consider(whole, search.formulations[whole.mesh], first.best.value(), first.bounds[whole.mesh])) return tree;

  while (const auto next = tree.next(steps_for(tree, kSteps, search.effort))) {
    const auto& [parent_bound, range] = *next;
    const Formulation formulation = Formulator(setting, search.meshes[range.mesh]).formulate(range.goal);
    solver::Limits limits = limits_of(setting, search);
    limits.work *= kStepEffort;
    limits.patience = 1;
    limits.cutoff = tree.value;
    const solver::Outcome own = solver::solve({&formulation.problem, 1}, limits);
    const double bound = std::max(own.cost_bound, parent_bound);
    if (own.fits) {
      consider(range, formulation, own.best.value(), bound);
    } else {
      tree.close(bound);
    }
  }
  return tree;
}

/// The tables are blind to most of what is in flight, so their leanest plan may have a great deal. This charges every
/// operator `share` of its own, and gives a plan for each mesh.
std::vector<Plan> guess_leanest(const Setting& setting, const Search& search, double share) {
  Goal goal = search.goal;
  goal.in_flight_share = share;
  std::vector<Plan> plans(search.meshes.size());
  parallel_for(plans.size(), setting.request.threads, [&](std::size_t i) {
    Mesh mesh = search.meshes[i];
    const Formulation formulation = Formulator(setting, search.meshes[i]).formulate(goal);
    const solver::Outcome outcome = solver::solve_for_memory({&formulation.problem, 1}, {.work = 0});
    std::vector<Strategy> strategies = formulation.strategies(setting.program, outcome.best.value().choice);
    join_alike_axes(setting, mesh, strategies);
    plans[i] = evaluate_plan(setting, mesh, strategies).plan;
  });
  return plans;
}

/// Minimises the memory, without the buffers, from the outcome that is leanest by the tables' count.
Branching least_memory(const Setting& setting, const Search& search, const solver::Outcome& first) {
  constexpr double kSteps = 128;  // They are cheap: there is no price to search for.
  Branching tree;
  const auto keep = [&](Plan plan) {
    const double memory = plan.memory.total() - setting.program.buffer_bytes;
    tree.keep_if_best(memory, std::move(plan));
  };
  // Returns whether the range is settled.
  const auto consider = [&](const Range& range, const Formulation& formulation, const solver::Solution& solution,
                            double bound) {
    Evaluation found = write_out(setting, range.goal, search.meshes[range.mesh], formulation, solution);
    const Shortfall shortfall = shortfall_of(found, range.goal);
    keep(std::move(found.plan));
    if (shortfall.missed <= 0) {
      tree.close(bound);
      return true;
    }
    // More in flight than the gap to the best plan is unlikely to beat it.
    const double excess = std::clamp(std::ceil(tree.value - bound), 1.0, shortfall.missed);
    tree.divide(range, bound, found.marked, shortfall.kind, shortfall.charged + excess);
    return false;
  };
  // The smaller share suits what every layer has in flight, and the larger what only one operator has.
  for (const double share : {0.02, 0.3}) {
    for (Plan& plan : guess_leanest(setting, search, share)) keep(std::move(plan));
  }
  const Range whole = tree.open_meshes(first, search.goal);
  if (consider(whole, search.formulations[whole.mesh], first.best.value(), first.bounds[whole.mesh])) return tree;

  while (const auto next = tree.next(steps_for(tree, kSteps, search.effort))) {
    const auto& [parent_bound, range] = *next;
    const Formulation formulation = Formulator(setting, search.meshes[range.mesh]).formulate(range.goal);
    const solver::Outcome own =
        solver::solve_for_memory({&formulation.problem, 1}, {.work = 0, .threads = setting.request.threads});
    const double bound = std::max(own.bounds[0], parent_bound);
    if (own.best) {
      consider(range, formulation, *own.best, bound);
    } else {
      tree.close(bound);
    }
  }
  return tree;
}

}  // namespace

void join_alike_axes(const Setting& setting, Mesh& mesh, std::vector<Strategy>& strategies) {
  const int per_node = setting.cluster.per_node;
  for (int axis = mesh.rank() - 1; axis > 0; --axis) {
    if (mesh.size_of(mesh.all() & ~((1U << axis) - 1)) == per_node) continue;
    Mesh joined = mesh;
    joined.sizes[axis - 1] *= joined.sizes[axis];
    joined.sizes.erase(joined.sizes.begin() + axis);
    std::vector<Strategy> shorter;
    for (Strategy strategy : strategies) {
      auto& factors = strategy.factors.axes;
      if (factors[axis] != factors[axis - 1]) break;
      std::shift_left(factors.begin() + axis, factors.end(), 1);
      factors.back() = kReplicated;
      if (!is_valid(setting.program.pattern_of(setting.program.sites[shorter.size()]), joined, strategy)) break;
      shorter.push_back(strategy);
    }
    if (shorter.size() < strategies.size()) continue;
    mesh = std::move(joined);
    strategies = std::move(shorter);
  }
}

std::vector<solver::Problem> problems_of(const Search& search) {
  std::vector<solver::Problem> problems;
  problems.reserve(search.formulations.size());
  for (const Formulation& formulation : search.formulations) problems.push_back(formulation.problem);
  return problems;
}

solver::Limits limits_of(const Setting& setting, const Search& search) {
  return {.memory = search.memory - setting.program.buffer_bytes,
          .work = solver::Limits::kDefaultWork * search.effort,
          .threads = setting.request.threads};
}

double cost_of(const Goal& goal, const Plan& plan) {
  return goal.cost(plan.time.compute(), plan.time.communication(), plan.traffic.sent_bytes);
}

Found best_plan(const Setting& setting, const Search& search) {
  const std::vector<solver::Problem> problems = problems_of(search);
  solver::Limits limits = limits_of(setting, search);
  solver::Outcome outcome = solver::solve(problems, limits);
  double cost_bound = outcome.cost_bound;
  if (outcome.fits) {
    Branching cheapest = least_cost(setting, search, outcome);
    const double gap = cheapest.gap();
    if (cheapest.best) return {*std::move(cheapest.best), true, gap};
    cost_bound = cheapest.bound();
    limits.patience = 1;
    outcome = solver::solve_for_memory(problems, limits);
  }

  Branching leanest = least_memory(setting, search, outcome);
  const double gap = leanest.gap();
  Plan plan = std::move(leanest.best).value();
  if (plan.memory.total() > search.memory) return {std::move(plan), false, gap};
  // The first search gave up before it met a plan that fits.
  const double cost = cost_of(search.goal, plan);
  return {std::move(plan), true, cost_bound < cost ? std::min(1.0, 1 - (cost_bound / cost)) : 1};
}

Plan random_plan(const Setting& setting, const Search& search, std::uint32_t seed) {
  std::mt19937 random(seed);
  const std::size_t mesh = random() % search.meshes.size();
  const Formulation& formulation = search.formulations[mesh];
  std::vector<int> choice;
  choice.reserve(formulation.problem.choices.size());
  for (const int count : formulation.problem.choices) choice.push_back(static_cast<int>(random() % count));
  const solver::Solution solution = solver::score(formulation.problem, std::move(choice));
  return write_out(setting, search.goal, search.meshes[mesh], formulation, solution).plan;
}

}  // namespace eaves::plan
