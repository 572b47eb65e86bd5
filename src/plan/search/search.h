// Finds the best plan for one goal, on whichever mesh it is.
//
// Memory in flight is a maximum over operators, which tables cannot express. They charge for the operator that is
// usually the largest, which can only undercount. If the true maximum then breaks the limit, the search branches on it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formulation.h"
#include "lowering/evaluator.h"

namespace eaves::plan {

struct Search {
  Goal goal;
  double memory = solver::kInfinity;
  double effort = 1;
  std::vector<Mesh> meshes;
  std::vector<Formulation> formulations;  ///< Of the goal, on each mesh.
};

struct Found {
  Plan plan;  ///< If none fits, the one that needs the least memory.
  bool fits = false;
  double gap = 0;  ///< In cost if it fits, else in memory.
};

/// Joins neighbouring axes that every site uses alike, unless a node ends between them.
void join_alike_axes(const Setting& setting, Mesh& mesh, std::vector<Strategy>& strategies);

std::vector<solver::Problem> problems_of(const Search& search);
solver::Limits limits_of(const Setting& setting, const Search& search);

Found best_plan(const Setting& setting, const Search& search);
Plan random_plan(const Setting& setting, const Search& search, std::uint32_t seed);

double cost_of(const Goal& goal, const Plan& plan);

}  // namespace eaves::plan
