// Fused kernels that PyTorch has no name for, in graphs built from a config.
#include <array>

#include "builder.h"

namespace eaves::ops {
namespace {

// Turns pairs of each head's features by an angle that a table gives for the position.
void rotary(Builder& op) {
  const TensorSpec& input = op.tensor("input", 2);
  const Dims dims = op.factors(input.dims);
  op.forbid_splitting(dims.back());
  op.use("input", dims);
  op.use_broadcast("table", dims);
  op.result(dims, input.dtype);
  op.runs_in(input.dtype);
  op.vector(op.flops_per_element(), flatten(dims));
}

// Latent attention's keys: [batch, heads, positions, width], each followed by [batch, positions, width] that all share.
void append_shared(Builder& op) {
  const TensorSpec& input = op.tensor("input", 4);
  const Dims outer = op.factors(slice(input.dims, 0, 3));
  op.use("input", join(outer, op.whole(slice(input.dims, 3))));
  op.use("shared", join(Dims{outer[0], outer[2]}, op.whole(slice(op.tensor("shared", 3).dims, 2))));
  op.result(join(outer, op.whole(slice(op.graph_output().dims, 3))), input.dtype);
  op.runs_in(input.dtype);
}

// From each token's score for every expert to the weights of those that it goes to.
void route(Builder& op) {
  const TensorSpec& scores = op.tensor("input", 2);
  const Dims dims = op.factors(scores.dims);
  const Dims tokens = slice(dims, 0, dims.size() - 1);
  op.forbid_splitting(dims.back());
  op.use("input", dims);
  op.result(join(tokens, op.whole(slice(op.graph_output().dims, tokens.size()))), scores.dtype);
  op.runs_in(scores.dtype);
  op.vector(op.flops_per_element(), flatten(dims));
}

// Copies each token once for every expert that it goes to: [tokens..., width] to [tokens..., copies, width].
void dispatch(Builder& op) {
  const TensorSpec& input = op.tensor("input", 2);
  const Dims dims = op.factors(input.dims);
  const Dims tokens = slice(dims, 0, dims.size() - 1);
  op.use("input", dims);
  const Dims copies = op.whole(slice(op.graph_output().dims, tokens.size(), dims.size()));
  op.result(join(join(tokens, copies), {dims.back()}), input.dtype);
  op.runs_in(input.dtype);
}

// The weighted sum of a token's copies.
void combine(Builder& op) {
  const TensorSpec& input = op.tensor("input", 3);
  const Dims dims = op.factors(input.dims);
  op.forbid_splitting(dims.end()[-2]);
  op.use("input", dims);
  op.use("weight", slice(dims, 0, dims.size() - 1));
  op.result(join(slice(dims, 0, dims.size() - 2), {dims.back()}), input.dtype);
  op.runs_in(input.dtype);
  op.vector(2, flatten(dims));
}

// A linear layer for which each row has one of the weights [experts, outputs, inputs].
void expert_linear(Builder& op) {
  const TensorSpec& input = op.tensor("left", 2);
  const TensorSpec& weight = op.tensor("right", 3);
  const Dims dims = op.factors(input.dims);
  const Dims stacked{{op.whole(weight.dims[0])}, {op.factor(weight.dims[1])}};
  op.use("left", dims);
  op.use("right", join(stacked, {dims.back()}));
  op.use("bias", stacked);
  op.result(join(slice(dims, 0, dims.size() - 1), {stacked[1]}), input.dtype);
  op.notes().addend = op.position("bias");
  op.runs_in(input.dtype);
  op.matrix(2, join(flatten(dims), stacked[1]));
}

constexpr Rule kRotary{Family::Pointwise, "two products and a sum for each element", rotary};
constexpr Rule kAppendShared{Family::Pointwise, "a copy", append_shared};
constexpr Rule kRoute{Family::Reduction, "a softmax and a choice among each token's scores", route};
constexpr Rule kDispatch{Family::Gather, "writes each token once for each of its experts", dispatch};
constexpr Rule kCombine{Family::Gather, "a product and a sum for each element that an expert returns", combine};
constexpr Rule kExpertLinear{Family::Contraction, "2 m n k over all the experts", expert_linear, true};

constexpr auto kFusedRows = std::to_array<Row>({
    {"eaves::rotary_embedding", &kRotary, "input table", 3},
    {"eaves::append_shared", &kAppendShared, "input shared"},
    {"eaves::route", &kRoute, "input", 6},
    {"eaves::dispatch", &kDispatch, "input"},
    {"eaves::combine", &kCombine, "input weight"},
    {"eaves::expert_linear", &kExpertLinear, "left right bias"},
});

}  // namespace

std::span<const Row> fused_rows() { return kFusedRows; }

}  // namespace eaves::ops
