// Operators that make each output element from the inputs at the same place, and copies and fills.
#include <algorithm>
#include <array>
#include <cmath>

#include "builder.h"
#include "eaves/base/text.h"
#include "pointwise.h"

namespace eaves::ops {
namespace {

constexpr std::array<std::string_view, 4> kInputs{"x", "y", "z", "w"};

DType promote(DType a, DType b) {
  using enum DType;
  const auto [low, high] = std::minmax(a, b);  // The enumeration is in order of width.
  if (low == Unknown) return Unknown;
  if (low == Float16 && high == BFloat16) return Float32;
  if (low == Int8 && high == UInt8) return Int16;
  return low == Float64 && high == Complex64 ? Complex128 : high;
}

// As in PyTorch, a tensor with no dimensions counts only where it is of a higher class than all the others. A Python
// number reaches the profiler as such a tensor, of type double, and then means the default type.
DType common_dtype(const Builder& op) {
  std::optional<DType> sized;
  std::optional<DType> lone;
  bool only_first = true;
  for (const std::string_view role : kInputs) {
    const TensorSpec* spec = op.find_tensor(role);
    if (spec == nullptr) {
      if (op.number(role) && !op.integer(role) && !is_floating(lone.value_or(DType::Bool))) lone = DType::Float32;
      continue;
    }
    const bool number = spec->dims.empty() && spec->dtype == DType::Float64 && !only_first;
    const DType dtype = number && lone != DType::Float64 ? DType::Float32 : spec->dtype;
    std::optional<DType>& slot = spec->dims.empty() ? lone : sized;
    slot = slot ? promote(*slot, dtype) : dtype;
    only_first = false;
  }
  if (!sized || !lone) return required(sized ? sized : lone);
  const bool higher = *sized == DType::Bool || (is_floating(*lone) && !is_floating(*sized));
  return higher ? promote(*sized, *lone) : *sized;
}

void add_map(Builder& op, DType arithmetic, DType result) {
  const Dims dims = read_broadcast_inputs(op);
  if (!op.in_place()) op.result(dims, result);
  if (op.option("pair")) op.result(dims, result);
  if (const auto second = op.dtype("second_dtype")) op.result(dims, *second);
  op.runs_in(arithmetic);
  op.vector(op.flops_per_element(), flatten(dims));
}

void same_type(Builder& op) {
  const DType dtype = common_dtype(op);
  add_map(op, dtype, dtype);
}

void floating(Builder& op) {
  DType dtype = common_dtype(op);
  // Only the overload of `div` that rounds has a third argument which is not a tensor.
  const bool rounds = op.argument("rounding_mode") != nullptr && op.find_tensor("rounding_mode") == nullptr;
  if (dtype != DType::Unknown && !is_floating(dtype) && !rounds) dtype = DType::Float32;
  add_map(op, dtype, dtype);
}

void predicate(Builder& op) { add_map(op, common_dtype(op), DType::Bool); }

// The result has the input's shape but its elements are moved or masked by position.
void rearrange(Builder& op) {
  const TensorSpec& input = op.tensor("x");
  const Dims dims = op.factors(input.dims);
  const auto moved = op.integers("dims");
  if (!moved || moved->empty()) op.forbid_splitting(flatten(dims));
  for (const std::int64_t dim : moved.value_or(Shape{})) op.forbid_splitting(dims[axis_of(dim, dims.size())]);
  op.use("x", dims, op.in_place() ? Access::Updated : Access::Read);
  if (!op.in_place()) op.result(dims, input.dtype);
  op.runs_in(input.dtype);
}

void overwrite(Builder& op) {
  const TensorSpec& target = op.tensor("x");
  const Dims dims = op.factors(target.dims);
  op.use("x", dims, op.in_place() ? Access::Written : Access::Aliased);
  op.use_broadcast("y", dims);
  if (!op.in_place()) op.result(dims, target.dtype);
  op.runs_in(target.dtype);
  op.vector(op.flops_per_element(), flatten(dims));
}

void read_only(Builder& op) {
  op.runs_in(common_dtype(op));
  const Dims dims = read_broadcast_inputs(op);
  op.forbid_splitting(flatten(dims));
  op.vector(op.flops_per_element(), flatten(dims));
}

void dropout(Builder& op) {
  same_type(op);
  op.keep(DType::Bool, op.model().operands.back().touched);
}

// One slope, or one for each channel.
void leaky_by_channel(Builder& op) {
  const TensorSpec& input = op.tensor("input");
  const Shape& slopes = op.tensor("weight").dims;
  const Dims dims = op.factors(input.dims);
  op.use("input", dims);
  op.use("weight", element_count(slopes) == 1 ? Dims(slopes.size()) : slice(dims, 1, 2));
  op.result(dims, input.dtype);
  op.runs_in(input.dtype);
  op.vector(op.flops_per_element(), flatten(dims));
}

void outer(Builder& op) {
  const Dims dims = op.factors(join(op.tensor("x").dims, op.tensor("y").dims));
  op.use("x", slice(dims, 0, 1));
  op.use("y", slice(dims, 1));
  op.result(dims, common_dtype(op));
  op.runs_in(common_dtype(op));
  op.vector(1, flatten(dims));
}

// Its parts would draw the same numbers as each other.
void random(Builder& op) {
  same_type(op);
  op.forbid_all_splitting();
}

// A trace records the overload that fills a tensor; the others allocate one and call it.
void range(Builder& op) {
  if (op.in_graph()) {
    make_whole_output(op);
    return;
  }
  const double step = required(op.number("step"));
  require(step != 0);
  const double count = std::ceil((required(op.number("end")) - required(op.number("start"))) / step);
  require(count >= 0 && count < 0x1p62);
  const Dims dims = op.whole(Shape{static_cast<std::int64_t>(count)});
  op.runs_in(op.tensor("out").dtype);
  op.result(dims, op.tensor("out").dtype);
  op.vector(2, flatten(dims));
}

// The first half of one dimension times the sigmoid of the second.
void gated(Builder& op) {
  const TensorSpec& input = op.tensor("input", 1);
  const std::size_t axis = axis_of(required(op.integer("dim")), input.dims.size());
  Shape shape = input.dims;
  shape[axis] = exact_divide(shape[axis], 2);
  const Dims half = op.factors(shape);
  Dims both = half;
  both[axis].insert(both[axis].begin(), op.whole(2));
  op.use("input", both);
  op.use("grad", half);
  op.result(op.declares("grad") ? both : half, input.dtype);
  op.runs_in(input.dtype);
  op.vector(op.flops_per_element(), flatten(half));
}

// Inductor lists a kernel's outputs among its arguments, without saying which they are.
void compiled(Builder& op) {
  std::int64_t largest = -1;
  for (int position = 0; const Argument& argument : op.call().arguments) {
    for (const TensorSpec& spec : argument.tensors) {
      op.add(position, spec, op.whole(spec.dims), Access::Read);
      if (element_count(spec.dims) <= largest) continue;
      largest = element_count(spec.dims);
      op.runs_in(spec.dtype);
    }
    ++position;
  }
  require(largest >= 0);
  op.vector_flops_unknown();
  if (op.option("template")) op.matrix_flops_unknown();
  op.assume("a compiled kernel's body is not recorded: each tensor is taken to move once, whole");
}

constexpr std::string_view kMapText = "reads each input and writes each output once; a fixed count for each element";
constexpr Rule kSameType{Family::Pointwise, kMapText, same_type};
constexpr Rule kFloating{Family::Pointwise, kMapText, floating};
constexpr Rule kPredicate{Family::Pointwise, kMapText, predicate};
constexpr Rule kGated{Family::Pointwise, kMapText, gated};
constexpr Rule kRearrange{Family::Pointwise, "reads and writes each element once", rearrange};
constexpr Rule kCopy{Family::Pointwise, "reads the source and writes the destination", overwrite};
constexpr Rule kFill{Family::Pointwise, "writes each element once", overwrite};
constexpr Rule kRange{Family::Pointwise, "writes each element once", range};
constexpr Rule kMake{Family::Pointwise, "writes each element once", make_whole_output};
constexpr Rule kDropout{Family::Pointwise, kMapText, dropout};
constexpr Rule kLeakyByChannel{Family::Pointwise, kMapText, leaky_by_channel};
constexpr Rule kOuter{Family::Pointwise, kMapText, outer};
constexpr Rule kRandom{Family::Pointwise, kMapText, random};
constexpr Rule kReadOnly{Family::Pointwise, "reads each element once", read_only};
constexpr std::string_view kCompiledText = "moves each of its tensors once; its arithmetic is unknown";
constexpr Rule kCompiled{Family::Pointwise, kCompiledText, compiled};
constexpr Rule kCompiledAttention{Family::Attention, kCompiledText, compiled, true};
constexpr Rule kCompiledTemplate{Family::Contraction, kCompiledText, compiled, true};

// A count is the operations in the textbook formula, where a comparison or an elementary function is one.
constexpr auto kPointwiseRows = std::to_array<Row>({
    {"abs neg sign sgn ceil floor round trunc frac bitwise_not relu nan_to_num threshold conj_physical", &kSameType,
     "x", 1},
    {"add sub rsub mul pow remainder fmod floor_divide maximum minimum fmax fmin clamp_min clamp_max bitwise_and "
     "bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ heaviside threshold_backward "
     "masked_fill",
     &kSameType, "x y", 1},
    {"where", &kSameType, "z x y", 1},
    {"hardtanh leaky_relu hardshrink", &kSameType, "x", 2},
    {"clamp", &kSameType, "x y z", 2},
    {"hardtanh_backward leaky_relu_backward hardshrink_backward softshrink_backward _prelu_kernel _add_relu "
     "native_dropout_backward _masked_scale",
     &kSameType, "x y", 2},
    {"_prelu_kernel_backward", &kSameType, "x y z pair=True", 4},
    {"addcmul addcdiv lerp", &kSameType, "x y z", 3},
    {"sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh "
     "atanh erf erfc erfinv lgamma digamma sinc i0 rad2deg deg2rad",
     &kFloating, "x", 1},
    {"div", &kFloating, "x y rounding_mode", 1},
    {"atan2 copysign hypot", &kFloating, "x y", 1},
    {"xlogy", &kFloating, "x y", 2},
    {"logit softshrink", &kFloating, "x", 3},
    {"tanh_backward sigmoid_backward logit_backward hardsigmoid_backward", &kFloating, "x y", 3},
    {"sigmoid silu hardsigmoid elu celu softplus", &kFloating, "x", 4},
    {"logaddexp logaddexp2 hardswish_backward softplus_backward", &kFloating, "x y", 5},
    {"elu_backward", &kFloating, "x _ _ _ _ y", 4},
    {"gelu hardswish mish log_sigmoid_forward", &kFloating, "x", 5},
    {"log_sigmoid_backward", &kFloating, "x y", 6},
    {"silu_backward", &kFloating, "x y", 9},
    {"gelu_backward mish_backward", &kFloating, "x y", 11},
    {"mse_loss_backward", &kFloating, "z x y", 3},
    {"smooth_l1_loss_backward huber_loss_backward soft_margin_loss_backward", &kFloating, "z x y", 5},
    {"binary_cross_entropy_backward", &kFloating, "z x y w", 5},
    {"native_dropout _fused_dropout", &kFloating, "x second_dtype=11", 3},
    {"glu", &kGated, "input dim", 5},
    {"glu_backward", &kGated, "grad input dim", 9},
    {"isnan isinf isposinf isneginf signbit logical_not", &kPredicate, "x", 1},
    {"eq ne lt le gt ge logical_and logical_or logical_xor", &kPredicate, "x y", 1},
    {"tril triu", &kRearrange, "x dims=[-2,-1]"},
    {"flip", &kRearrange, "x dims"},
    {"roll", &kRearrange, "x _ dims"},
    {"copy", &kCopy, "x y"},
    {"fill zero", &kFill, "x"},
    {"normal_ uniform_ random_ exponential_ log_normal_ cauchy_ geometric_", &kFill, "x", 1},
    {"bernoulli_", &kFill, "x y", 2},
    {"arange", &kRange, "start end step out"},
    {"_local_scalar_dense", &kReadOnly, "x"},
    {"equal", &kReadOnly, "x y", 1},
    // A graph holds these whole; in a trace their children do the work.
    {"square", &kSameType, "x", 1, Nesting::NoWork},
    {"relu6", &kSameType, "x", 2, Nesting::NoWork},
    {"clone to _to_copy type_as lift_fresh_copy", &kSameType, "x", 0, Nesting::NoWork},
    {"absolute negative fix", &kSameType, "x", 1, Nesting::NoWork},
    {"subtract multiply __and__ __or__ __xor__", &kSameType, "x y", 1, Nesting::NoWork},
    {"divide true_divide arctan2", &kFloating, "x y", 1, Nesting::NoWork},
    {"arccos arcsin arctan", &kFloating, "x", 1, Nesting::NoWork},
    {"selu log_sigmoid special_expit", &kFloating, "x", 4, Nesting::NoWork},
    {"clip", &kSameType, "x y z", 2, Nesting::NoWork},
    {"greater greater_equal less less_equal not_equal", &kPredicate, "x y", 1, Nesting::NoWork},
    {"prelu", &kLeakyByChannel, "input weight", 2, Nesting::NoWork},
    {"outer ger", &kOuter, "x y", 0, Nesting::NoWork},
    {"isfinite", &kPredicate, "x", 1, Nesting::NoWork},
    {"dropout", &kDropout, "x", 3, Nesting::NoWork},
    {"feature_dropout alpha_dropout feature_alpha_dropout bernoulli rand_like randn_like randint_like", &kRandom, "x",
     3, Nesting::NoWork},
    {"zeros_like ones_like full_like", &kFill, "x", 0, Nesting::NoWork},
    {"zeros new_zeros ones new_ones full new_full scalar_tensor eye rand randn randint", &kMake, "", 0,
     Nesting::NoWork},
});

constexpr Row kCompiledRow{"", &kCompiled, ""};
constexpr Row kCompiledAttentionRow{"", &kCompiledAttention, "template=True"};
constexpr Row kCompiledTemplateRow{"", &kCompiledTemplate, "template=True"};

}  // namespace

Dims read_broadcast_inputs(Builder& op) {
  Shape shape;
  for (const std::string_view role : kInputs) {
    if (const TensorSpec* spec = op.find_tensor(role)) shape = broadcast(shape, spec->dims);
  }
  const Dims dims = op.factors(shape);
  for (const std::string_view role : kInputs) {
    const TensorSpec* spec = op.find_tensor(role);
    if (spec == nullptr) continue;
    if (op.in_place() && role == kInputs[0]) {
      op.use(role, dims, Access::Updated);
    } else {
      // A number beside a tensor travels with the launch, not through memory.
      op.use_broadcast(role, dims, spec->dims.empty() && !shape.empty() ? Access::Aliased : Access::Read);
    }
  }
  return dims;
}

void make_whole_output(Builder& op) {
  op.result(op.whole(op.graph_output().dims), op.graph_output().dtype);
  op.runs_in(op.graph_output().dtype);
}

const Row* compiled_kernel_row(std::string_view name) {
  if (!name.starts_with("triton_") && !name.starts_with("cpp_fused")) return nullptr;
  const bool is_template = name.starts_with("triton_tem_");
  if (name.starts_with("triton_flex_") || (is_template && contains(name, "flex_attention")))
    return &kCompiledAttentionRow;
  return is_template ? &kCompiledTemplateRow : &kCompiledRow;
}

std::span<const Row> pointwise_rows() { return kPointwiseRows; }

}  // namespace eaves::ops
