// A plan in the words that practitioners use, with identical layers folded.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "eaves/plan/planner.h"

namespace eaves::report::planned {

/// Major operators of the same name and strategy. Each also carries the costs of the light operators after it.
struct Part {
  std::string name;  ///< "layers.0-31.mlp: gate_proj, up_proj".
  int operators = 0;
  std::vector<plan::Split> splits;
  std::string split;    ///< "by heads inside the node and by batch across nodes".
  std::string weights;  ///< "sharded across nodes, gathered for each pass"; empty without any.
  std::string storage;  ///< The same in a word or two: "1/32 regathered".
  double compute_seconds = 0;
  double activation_seconds = 0;
  double weight_seconds = 0;  ///< Gathering weights and reducing their gradients.
};
std::vector<Part> parts_of(const plan::Planning& planning);

/// All the collectives of one kind, over the same axes, for the same reason.
struct CollectiveTotal {
  std::string_view kind;
  plan::AxisSet axes = 0;
  std::string_view cause;  ///< "activations", "weights" or "gradients".
  int count = 0;
  CollectiveCost cost;
};
/// Slowest first.
std::vector<CollectiveTotal> collective_totals(const plan::Plan& plan);

struct Collective {
  std::string_view owner;  ///< The operator.
  std::string_view tensor;
  std::string_view cause;
  bool backward = false;
  const plan::Transfer* transfer = nullptr;
};
/// Every one of a step, by operator. They point into the plan.
std::vector<Collective> collectives_of(const plan::Plan& plan);

/// "inside the node", "across 2 nodes", "over all 32 devices".
std::string place_of(const plan::Planning& planning, plan::AxisSet axes);

/// "4 nodes", "8 in a node".
std::string axis_title(const plan::Planning& planning, int axis);
/// One word, for a table.
std::string_view brief_name(plan::Split split);
/// "S0 R".
std::string layout_text(const plan::Mesh& mesh, const plan::Layout& layout);

/// "llama3-8b, 8.03 B parameters in bf16, input_ids 32 x 2048".
std::string subject_of(const plan::Planning& planning);
std::string headline_of(const plan::Planning& planning);
/// Empty for a plan of one pass.
std::vector<std::string> layout_sentences(const plan::Planning& planning);
/// Those, and then the strategy of each kind of layer, a sentence each.
std::vector<std::string> strategy_sentences(const plan::Planning& planning);
/// How good the plan is proven to be, and among what.
std::string proof_of(const plan::Planning& planning);
/// What kind of figure these are, and whether the plan can be run.
std::string caveat_of(const plan::Planning& planning);

struct Cause {
  std::string_view label;
  double amount = 0;
};
std::vector<Cause> causes_of(const plan::TimeByCause& time);
std::vector<Cause> causes_of(const plan::MemoryByCause& memory);

/// The plan as the first of its baselines.
std::vector<plan::Baseline> contenders_of(const plan::Planning& planning);

/// Model FLOPs utilization.
double utilisation_of(const plan::Planning& planning);

}  // namespace eaves::report::planned
