#include "eaves/solver/solver.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "frontier.h"

namespace eaves::solver {
namespace {

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}
  int below(int count) { return static_cast<int>(engine_() % count); }

  std::shared_ptr<const Table> table(int entries, int forbidden_in = 0) {
    Table table;
    for (int i = 0; i < entries; ++i) {
      table.cost.push_back(forbidden_in > 0 && below(forbidden_in) == 0 ? kInfinity : below(1000) / 7.0);
      table.memory.push_back(below(50));
    }
    return std::make_shared<const Table>(std::move(table));
  }

  Problem problem() {
    Problem problem;
    const int variables = 1 + below(7);
    for (int i = 0; i < variables; ++i) {
      problem.choices.push_back(1 + below(3));
      if (below(5) > 0) problem.terms.push_back({table(problem.choices[i]), i});
    }
    for (int count = below(3 * variables); count > 0; --count) {
      const int first = below(variables);
      const int second = below(variables);
      if (first == second) continue;
      problem.terms.push_back({table(problem.choices[first] * problem.choices[second], 25), first, second});
    }
    return problem;
  }

 private:
  std::mt19937 engine_;
};

/// Layers that share their tables: each has two branches between one residual variable and the next.
Problem layers(unsigned seed, int count, int choices) {
  Random random(seed);
  std::vector<std::shared_ptr<const Table>> own;
  std::vector<std::shared_ptr<const Table>> links;
  own.reserve(3);
  links.reserve(4);
  for (int i = 0; i < 3; ++i) own.push_back(random.table(choices));
  for (int i = 0; i < 4; ++i) links.push_back(random.table(choices * choices));
  Problem problem{std::vector<int>((3 * count) + 1, choices)};
  for (int at = 0; at < 3 * count; at += 3) {
    for (int i = 0; i < 3; ++i) problem.terms.push_back({own[i], at + i});
    for (int i = 0; i < 2; ++i) {
      problem.terms.push_back({links[i], at, at + 1 + i});
      problem.terms.push_back({links[2 + i], at + 1 + i, at + 3});
    }
  }
  return problem;
}

struct Truth {
  double cost = kInfinity;
  double least_memory = kInfinity;
};

Truth brute_force(const std::vector<Problem>& problems, double limit) {
  Truth truth;
  for (const Problem& problem : problems) {
    std::vector<int> choice(problem.choices.size());
    for (std::size_t carry = 0; carry < choice.size();) {
      double cost = 0;
      double memory = 0;
      for (const Term& term : problem.terms) {
        const int at = term.second < 0 ? choice[term.first]
                                       : (choice[term.first] * problem.choices[term.second]) + choice[term.second];
        cost += term.table->cost[at];
        memory += term.table->memory[at];
      }
      if (cost != kInfinity) truth.least_memory = std::min(truth.least_memory, memory);
      if (memory <= limit) truth.cost = std::min(truth.cost, cost);
      for (carry = 0; carry < choice.size() && ++choice[carry] == problem.choices[carry]; ++carry) choice[carry] = 0;
    }
  }
  return truth;
}

/// A limit from just under the least memory to the memory of the cheapest solution.
double binding_limit(const std::vector<Problem>& problems, Random& random) {
  const Outcome cheapest = solve(problems, {});
  const Outcome leanest = solve_for_memory(problems, {});
  if (!cheapest.best) return 100;
  return leanest.best->memory - 5 + random.below(static_cast<int>(cheapest.best->memory - leanest.best->memory) + 10);
}

void expect_exact(const std::vector<Problem>& problems, const Limits& limits) {
  const Truth truth = brute_force(problems, limits.memory);
  const Outcome outcome = solve(problems, limits);
  ASSERT_EQ(outcome.best.has_value(), truth.least_memory != kInfinity);
  ASSERT_EQ(outcome.fits, truth.cost != kInfinity);
  EXPECT_EQ(outcome.gap, 0);
  if (outcome.fits) {
    EXPECT_NEAR(outcome.best->cost, truth.cost, 1e-7);
    EXPECT_LE(outcome.best->memory, limits.memory);
    EXPECT_EQ(score(problems[outcome.problem], outcome.best->choice).cost, outcome.best->cost);
  } else if (outcome.best) {
    EXPECT_EQ(outcome.best->memory, truth.least_memory);
  }
}

TEST(Solver, MatchesBruteForceOnRandomGraphs) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    std::vector<Problem> problems{random.problem()};
    if (seed % 3 == 0) problems.push_back(random.problem());
    expect_exact(problems, {});
    expect_exact(problems, {.memory = binding_limit(problems, random)});
  }
}

TEST(Solver, MatchesBruteForceWhenHubsMustBeCut) {
  int with_hubs = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const std::vector<Problem> problems{random.problem()};
    if (schedule_of(problems[0], 1).hubs.empty()) continue;
    ++with_hubs;
    expect_exact(problems, {.elimination = 1});
    expect_exact(problems, {.memory = binding_limit(problems, random), .elimination = 1});
  }
  EXPECT_GT(with_hubs, 30);
}

TEST(Solver, MatchesBruteForceOnLayersThatShareTables) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const std::vector<Problem> problems{layers(seed, 4, 2)};
    expect_exact(problems, {.memory = binding_limit(problems, random)});
  }
}

TEST(Solver, TheGapHoldsTheOptimumWhenWorkRunsOut) {
  int unproven = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const std::vector<Problem> problems{random.problem()};
    const double limit = binding_limit(problems, random);
    const Outcome outcome = solve(problems, {.memory = limit, .work = 0, .elimination = 1});
    if (!outcome.fits) continue;
    const double optimum = brute_force(problems, limit).cost;
    EXPECT_GE(outcome.best->cost, optimum - 1e-7);
    EXPECT_LE(outcome.best->cost * (1 - outcome.gap), optimum + 1e-7);
    unproven += outcome.gap > 0 ? 1 : 0;
  }
  EXPECT_GT(unproven, 30);
}

TEST(Solver, TheCostBoundHoldsWhenWorkRunsOutBeforeAnythingFits) {
  int missed = 0;
  for (unsigned seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const std::vector<Problem> problems{random.problem()};
    const double least = brute_force(problems, 0).least_memory;
    if (least == kInfinity) continue;
    const Outcome outcome = solve(problems, {.memory = least, .work = 0, .elimination = 1});
    EXPECT_LE(outcome.cost_bound, brute_force(problems, least).cost + 1e-7);
    missed += outcome.fits ? 0 : 1;
    EXPECT_EQ(solve(problems, {.memory = least - 1, .elimination = 1}).cost_bound, kInfinity);
  }
  EXPECT_GT(missed, 10);
}

TEST(Solver, AThinnedPassBracketsTheOptimumOfAKnapsack) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Problem problem{std::vector<int>(10, 2)};
    for (int item = 0; item < 10; ++item) {
      const double size = 100 + random.below(900);
      problem.terms.push_back({std::make_shared<const Table>(Table{{size + random.below(30), 0}, {0, size}}), item});
    }
    const double optimum = brute_force({problem}, 2500).cost;
    const FrontierResult result = search_frontier(schedule_of(problem, 1e6), {2500, 1, 1e4, 20, true, 1e9});
    const Solution found = score(problem, result.choice.value());
    EXPECT_TRUE(result.thinned);
    EXPECT_LE(result.bound, optimum);
    EXPECT_GT(result.bound, 0);
    EXPECT_GE(found.cost, optimum);
    EXPECT_LE(found.memory, 2500);
    expect_exact({problem}, {.memory = 2500});
  }
}

TEST(Solver, RepeatedLayersAddFewMessages) {
  const auto functions = [](int count) { return schedule_of(layers(1, count, 5), 1e6).functions.size(); };
  // One small message a layer passes along the chain; the work inside the layers is shared.
  EXPECT_LE(functions(200) - functions(100), 100U);
}

TEST(Solver, GivesTheSameAnswerOnAnyNumberOfThreads) {
  Random random(3);
  const std::vector<Problem> problems{layers(1, 12, 4), layers(2, 12, 4), layers(3, 12, 4)};
  const double limit = binding_limit(problems, random);
  const Outcome one = solve(problems, {.memory = limit, .threads = 1});
  const Outcome three = solve(problems, {.memory = limit, .threads = 3});
  EXPECT_EQ(one.problem, three.problem);
  EXPECT_EQ(one.best->choice, three.best->choice);
}

TEST(Solver, AProblemWithNoVariablesCostsNothing) {
  const Outcome outcome = solve(std::vector<Problem>(1), {});
  EXPECT_TRUE(outcome.fits);
  EXPECT_EQ(outcome.best->cost, 0);
}

}  // namespace
}  // namespace eaves::solver
