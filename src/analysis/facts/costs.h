// Gives each operator call its cost from the operator model, with hints from the rest of the trace.
#pragma once

#include <set>
#include <vector>

#include "calls.h"
#include "eaves/ops/operators.h"
#include "steps.h"

namespace eaves::analysis {

class Costs {
 public:
  Costs(const Calls& calls, const Steps& steps);

  /// Equal for calls with the same name, arguments and hints. kNone unless the call does work whose cost is known and
  /// does not just pass it on.
  [[nodiscard]] Index id_of(Index event) const { return ids_[event]; }
  /// The call only passes its work on, so it counts as a wrapper.
  [[nodiscard]] bool delegates(Index event) const { return delegating_[event]; }
  /// A product that began and never ran.
  [[nodiscard]] bool is_cut_short(Index event) const { return cut_short_.contains(event); }
  const ops::Cost& operator[](Index id) const { return costs_[id]; }
  [[nodiscard]] std::size_t size() const { return costs_.size(); }

 private:
  std::vector<ops::Cost> costs_;
  std::vector<Index> ids_;
  std::vector<bool> delegating_;
  std::set<Index> cut_short_;
};

}  // namespace eaves::analysis
