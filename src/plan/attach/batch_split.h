// How far a module's own Python can run on a part of the batch, and still give what it gives on all of it.
#pragma once

#include <string>
#include <vector>

#include "lowering/outline.h"

namespace eaves::plan {

struct BatchFacts {
  std::string obstacle;  ///< Why the module cannot run whole on a part of the batch; empty if it can.
  bool sums = false;
  std::string one_pass;  ///< Why its batch cannot be cut into micro-batches.
};

BatchFacts batch_facts_of(const Outline& outline);

/// The part of a module that runs on a part of the batch, when the rest runs on all of it.
struct BatchCut {
  std::vector<bool> split;  ///< For each node.
  std::vector<bool> whole;  ///< For each value: whether a node that sees the whole batch makes or reads it.
  std::vector<std::string> gathered_after;
};

/// The most that can be split of the nodes before `end`.
BatchCut cut_batch(const Outline& outline, int end);

}  // namespace eaves::plan
