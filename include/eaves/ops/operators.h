// What an operator is, and what one call of it costs. docs/methods/operators.md gives the rules.
//
// Everything here is thread-safe and accepts any input: a call that makes no sense has an unknown cost.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "eaves/base/tensor.h"

namespace eaves::ops {

enum class Family : std::uint8_t {
  Other,  ///< Unknown operators, and wrappers of no one family.
  Contraction,
  Convolution,
  Attention,
  Recurrent,
  Pointwise,  ///< Copies, fills and compiled kernels too.
  Reduction,  ///< Pooling and losses too.
  Normalization,
  View,  ///< Allocation and metadata too.
  Gather,
  Foreach,  ///< Fused optimizers too.
  Collective,
};

/// In lower case: "contraction".
std::string_view to_string(Family family);

/// How a call stands to the calls beneath it. To count work once, walk down from the top and stop at the first `Work`
/// call whose cost is known, unless it `delegates` to a call beneath it.
enum class Nesting : std::uint8_t {
  Unknown,  ///< Not in the table; the calls beneath it may be.
  /// A view, an allocation, or a wrapper whose children do the work. A kernel that such a call launches itself, as a
  /// custom autograd function may, has no model.
  NoWork,
  Work,
  Communication,
};

struct OpInfo {
  Family family = Family::Other;
  Nesting nesting = Nesting::Unknown;
  /// The operator may do matrix arithmetic, so a total that lacks its cost is incomplete.
  bool matrix = false;
};

/// By name alone, as a trace spells it: "aten::mm".
OpInfo classify(std::string_view name);

/// True if `outer`, a `Work` call, only passed its work on to `inner`, whose arguments are the true ones; `outer` then
/// counts as `NoWork`. Autocast and tensor subclasses call the same operator again with other types or local shapes,
/// and a foreach operator may loop over the plain one. Ask for each call beneath `outer`, without looking inside those
/// that are `Work`.
bool delegates(std::string_view outer, std::string_view inner);

/// What the rest of a trace says about a call. A hint is used only where the arguments leave a gap.
struct Hints {
  /// The call's first output. Its gradient has the same shape and is the first argument of the autograd node
  /// ("ConvolutionBackward0") with the call's sequence number. Several calls may bear one number; the last to start
  /// made the node, so give the hint to that call alone. Without `Concrete Inputs`, forward convolution, pooling and
  /// reductions need it; so do `aten::index`, and `aten::cat` of a list that was not recorded. Backward operators need
  /// nothing from their forward call.
  const TensorSpec* output = nullptr;
  /// The likely type of a list's members: that of the latest tensor with the first member's dimensions, or else of the
  /// latest floating-point tensor on the thread. Left Unknown, fp32 is assumed.
  DType list_dtype = DType::Unknown;
  /// The profiler leaves out lists of more than 30 tensors. For a foreach call inside an optimizer step that has one
  /// parameter group, pass the arguments of the step's `AccumulateGrad` calls; they stand in for the missing lists.
  /// Not for a capturable optimizer (its step calls `_foreach_pow`), where many lists hold step counts.
  std::span<const TensorSpec> parameters;
  /// The arguments of the nearest `Work` call above, whose cost was unknown. In files from 2021 the two halves of a
  /// convolution's backward pass each lack a shape that it has.
  std::span<const Argument> enclosing;
  /// For an autograd node that does its own work, the arguments of the call that created it.
  std::span<const Argument> forward;
};

struct OpCall {
  std::string_view name;
  std::span<const Argument> arguments;  ///< Positional, as the profiler records them.
  Hints hints;
};

/// Each count is exact under the operator's rule, or absent.
struct Cost {
  std::optional<std::int64_t> matrix_flops;  ///< 0 for an operator that does none, even with no shapes.
  std::optional<std::int64_t> flops;         ///< All arithmetic, `matrix_flops` included.
  std::optional<std::int64_t> bytes;         ///< Compulsory traffic: each element read or written counts once.
  std::int64_t recomputed_flops = 0;         ///< Of `matrix_flops`: the scores that fused attention rebuilds.
  DType dtype = DType::Unknown;              ///< What the arithmetic runs in.
  Family family = Family::Other;
  std::string_view rule;        ///< One line; static text. Empty for an operator with no rule.
  std::string_view assumption;  ///< What was assumed rather than recorded; static text, usually empty.

  [[nodiscard]] bool known() const { return flops.has_value() || bytes.has_value(); }
};

/// A view costs zero. Wrappers that stand for one computation (linear, matmul, conv2d, scaled_dot_product_attention)
/// have its cost although they are `NoWork`: a graph holds only them, but a trace holds what really ran beneath.
Cost cost_of(const OpCall& call);

}  // namespace eaves::ops
