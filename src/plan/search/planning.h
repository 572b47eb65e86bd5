// What the search for one pass and the search for a whole job share.
#pragma once

#include <utility>
#include <vector>

#include "search.h"

namespace eaves::plan {

/// With the model's counts and the memory limit. Throws Error if there is nothing to train.
Planning empty_planning(const Graph& graph, const Cluster& cluster, const PlanRequest& request);

/// And whether there were so many that only those which line up with the nodes are left.
std::pair<std::vector<Mesh>, bool> meshes_to_search(const Cluster& cluster, int most_axes);

SearchSpace space_of(const Setting& setting, const Search& search, bool lined_up_only);

}  // namespace eaves::plan
