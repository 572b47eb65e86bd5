// A graph's node as the operator table sees it: factors, the tensors that hold them, and what training adds.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "eaves/model/graph.h"
#include "eaves/ops/kernel_work.h"
#include "eaves/ops/training.h"

namespace eaves::model {

/// One tensor that a node takes or makes.
struct Port {
  int value = 0;
  std::vector<ops::Product> dims;  ///< The factors of each dimension, outermost first.
  bool saved = false;              ///< The backward pass needs it, given which values need gradients.
  bool addend = false;             ///< Added to a sum, as a bias is: under partial results only one device adds it.
};

/// Batch normalisation may split `factor` if the parts add up `count` numbers for each channel, in both passes.
struct Statistics {
  int factor = 0;
  ops::Product channels;
  int count = 2;
};

struct Operation {
  /// False for an operator with no rule: its factors are all unsplittable, and its cost is that of its bytes.
  bool known = false;
  /// A factor that may be split gives the right result when the operator just runs on each part: the part of the
  /// output for a parallel factor, a partial sum for a reduction (a mean is scaled by its part's share). The factor
  /// of `statistics` counts as parallel.
  ops::OpModel model;
  std::vector<Port> inputs;   ///< Every tensor among the arguments, in order, a list's members one by one.
  std::vector<Port> outputs;  ///< As Node::outputs.
  bool aliases = false;       ///< The outputs share the first input's storage.
  /// What else the backward pass keeps, such as a dropout mask or a pooling's indices. `value` is unused.
  struct Kept {
    DType dtype = DType::Unknown;
    ops::Product elements;
  };
  std::vector<Kept> kept;
  std::optional<Statistics> statistics;
  std::vector<ops::KernelModel> forward;  ///< What `work_of` evaluates.
  std::vector<ops::KernelModel> backward;
};

Operation operation_of(const Graph& graph, const Node& node);

using ops::KernelWork;

struct PassWork {
  std::vector<KernelWork> forward;   ///< Empty for a view.
  std::vector<KernelWork> backward;  ///< A product has one kernel for each operand that needs a gradient.
};

/// With factor i cut into `parts[i]` pieces, on the device with the largest piece. Factors past the end of `parts`
/// stay whole. Any factor may be cut, so that a kernel which exchanges data itself can be priced too.
PassWork work_of(const Graph& graph, const Operation& operation, std::span<const std::int64_t> parts);

/// The operation's matrix work in a training step as model FLOP utilisation counts it: without recomputation.
KernelWork model_work(const Graph& graph, const Operation& operation);

}  // namespace eaves::model
