// Transformer Engine's layers, which the profiler shows as autograd functions with no operator beneath them.
//
// Their arguments change from release to release, and the profiler leaves out those that are text. So these rules go
// by the order of the tensors, which is the same in releases 1.13, 2.3, 2.9 and 2.21.
#include <algorithm>
#include <array>
#include <vector>

#include "builder.h"

namespace eaves::ops {
namespace {

/// The floating-point tensors of the forward call, in order.
std::vector<TensorSpec> forward_tensors(const Builder& op) {
  std::vector<TensorSpec> tensors;
  for (const Argument& argument : op.declares("grad") ? op.call().hints.forward : op.call().arguments) {
    if (argument.kind == Argument::Kind::Tensor && is_floating(argument.tensors.at(0).dtype) &&
        !argument.tensors[0].dims.empty())
      tensors.push_back(argument.tensors[0]);
  }
  return tensors;
}

std::int64_t rows_of(const TensorSpec& tensor) {
  require(!tensor.dims.empty());
  return element_count(slice(tensor.dims, 0, tensor.dims.size() - 1));
}

void moves(Builder& op, const Shape& shape, DType dtype, int times) {
  op.result(op.whole(join(shape, {times})), dtype, Access::Read);
}

void linear_layers(Builder& op) {
  const bool backward = op.declares("grad");
  const std::vector<TensorSpec> tensors = forward_tensors(op);
  require(tensors.size() >= 2);
  const auto is_matrix = [](const TensorSpec& each) { return each.dims.size() == 2; };
  // Release 1 may pass a weight again in FP8, right after it. Only a plain linear layer has its weight first.
  const bool weight_first = op.option("weight_first");
  const bool has_copy =
      weight_first && tensors.size() > 2 && tensors[1].dims == tensors[0].dims && tensors[2].dims.size() > 1;
  const TensorSpec& input = tensors[!weight_first ? 0 : has_copy ? 2 : 1];
  std::vector<TensorSpec> weights;
  std::ranges::copy_if(weight_first ? slice(tensors, 0, 1) : slice(tensors, 1), std::back_inserter(weights), is_matrix);
  require(!weights.empty() && weights[0].dims[1] == input.dims.back());
  const int groups = op.option("grouped") ? static_cast<int>(weights.size()) : 1;
  weights = op.option("mlp") ? std::vector{weights.front(), weights.back()} : slice(weights, 0, 1);

  // With sequence parallelism, the layer gathers its input or scatters its output.
  const TensorSpec* output = backward ? op.find_tensor("grad") : op.output();
  const std::int64_t rows = std::max(rows_of(input), output != nullptr ? rows_of(*output) : 0);
  const DType dtype = output != nullptr ? output->dtype : input.dtype;
  for (const TensorSpec& weight : weights) {
    op.matrix(backward ? 4 : 2, flatten(op.whole(join(weight.dims, {rows}))));
    moves(op, join(weight.dims, {groups}), dtype, backward ? 2 : 1);
    moves(op, {rows, weight.dims[1]}, dtype, backward ? 2 : 1);
    moves(op, {rows, weight.dims[0]}, dtype, 1);
  }
  op.vector(op.flops_per_element(), flatten(op.whole(input.dims)));
  op.runs_in(dtype);
  op.assume(backward ? "the gradients of both the input and the weights are taken to be computed"
                     : "the rows of the product are those of the input or the output, whichever has more");
}

/// The first list of integers holds where each sequence starts, in the releases that pass it.
std::optional<std::int64_t> sequence_count(std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    if (argument.kind != Argument::Kind::Tensor) continue;
    const TensorSpec& tensor = argument.tensors.at(0);
    if (tensor.dtype == DType::Int32 && tensor.dims.size() == 1) return tensor.dims[0] - 1;
  }
  return std::nullopt;
}

void fused_attention(Builder& op) {
  const bool backward = op.declares("grad");
  const std::span<const Argument> arguments = backward ? op.call().hints.forward : op.call().arguments;
  const std::vector<TensorSpec> tensors = forward_tensors(op);
  require(tensors.size() >= 3 && tensors[0].dims.size() >= 3 && tensors[1].dims.size() == tensors[0].dims.size());
  const Shape& query = tensors[0].dims;
  const Shape out = join(slice(query, 0, query.size() - 1), {tensors[2].dims.back()});
  for (const Shape& shape : {query, tensors[1].dims, tensors[2].dims, out})
    moves(op, shape, tensors[0].dtype, backward ? 2 : 1);
  op.runs_in(tensors[0].dtype);

  // [positions, batch, heads, width] or [batch, positions, heads, width], or [tokens, heads, width] when packed.
  const std::int64_t tokens = element_count(slice(query, 0, query.size() - 2));
  const bool packed = query.size() == 3;
  const std::int64_t batch = sequence_count(arguments).value_or(packed ? 0 : std::min(query[0], query[1]));
  const bool to_itself = tokens == element_count(slice(tensors[1].dims, 0, query.size() - 2));
  const bool even =
      batch > 0 && tokens % batch == 0 && (!packed || arguments[1].value == std::to_string(tokens / batch));
  if (!even || !to_itself) return op.matrix_flops_unknown();
  const Product scores = flatten(op.whole(Shape{tokens, tokens / batch, query.end()[-2]}));
  const Product products = join(scores, {op.whole(checked_add(query.back(), out.back()))});
  op.matrix(backward ? 4 : 2, products, 2);
  if (backward) op.matrix_again(1, products, 2);
  op.vector(backward ? kSoftmaxBackwardFlops : kSoftmaxFlops, scores, 2);
  op.assume("the mask is not recorded: taken to be causal, with no window and no padding");
}

constexpr Rule kLayers{Family::Contraction, "2 m n k for each weight, and twice that backward", linear_layers, true};
constexpr Rule kFusedAttention{Family::Attention,
                               "two products for each pair that the mask lets through, and 2.5 times that backward",
                               fused_attention, true};

constexpr auto kEngineRows = std::to_array<Row>({
    {"te::_Linear", &kLayers, "weight_first=True"},
    {"te::_LinearBackward", &kLayers, "grad weight_first=True"},
    {"te::_LayerNormLinear", &kLayers, "", 7},
    {"te::_LayerNormLinearBackward", &kLayers, "grad", 14},
    {"te::_LayerNormMLP", &kLayers, "mlp=True", 7},
    {"te::_LayerNormMLPBackward", &kLayers, "grad mlp=True", 14},
    {"te::_GroupedLinear", &kLayers, "grouped=True"},
    {"te::_GroupedLinearBackward", &kLayers, "grad grouped=True"},
    {"te::FusedAttnFunc", &kFusedAttention, ""},
    {"te::FusedAttnFuncBackward", &kFusedAttention, "grad"},
});

}  // namespace

const Row* transformer_engine_row(std::string_view name) {
  constexpr std::size_t kNamespace = std::string_view("te::").size();
  const auto* row = std::ranges::find(kEngineRows, name, [](const Row& each) { return each.names.substr(kNamespace); });
  return row != kEngineRows.end() ? row : nullptr;
}

}  // namespace eaves::ops
