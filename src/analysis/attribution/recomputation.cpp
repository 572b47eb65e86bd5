#include "recomputation.h"

#include <algorithm>
#include <compare>
#include <map>
#include <string_view>

#include "eaves/ops/model.h"

namespace eaves::analysis {
namespace {

/// The calls that compute gradients under `create_graph=True`: a later backward pass differentiates them. A reentrant
/// checkpoint's calls are differentiated too, but inside the node that ran them.
std::vector<bool> find_differentiated_gradients(const Calls& calls) {
  std::vector<bool> found(calls.size());
  const auto made_in_backward = [&](const BackwardLink& link) { return calls[link.forward].in_backward; };
  if (std::ranges::none_of(calls.backward_links(), made_in_backward)) return found;
  std::vector<Index> outermost(calls.size(), kNone);
  for (Index index = 0; index < calls.size(); ++index) {
    const Index parent = calls.event(index).parent;
    if (parent != kNone) outermost[index] = outermost[parent];
    if (outermost[index] == kNone && is_backward_node(calls.event(index))) outermost[index] = index;
  }
  for (const BackwardLink& link : calls.backward_links()) {
    if (outermost[link.forward] != outermost[link.node]) found[link.forward] = true;
  }
  return found;
}

/// The backward pass of `torch.cond`, `scan` and the like traces and runs its branch again, which no setting turns off.
std::vector<bool> find_control_flow(const Calls& calls) {
  std::vector<bool> inside(calls.size());
  for (Index index = 0; index < calls.size(); ++index) {
    const trace::HostEvent& event = calls.event(index);
    inside[index] = (event.parent != kNone && inside[event.parent]) ||
                    (is_backward_node(event) && calls.name(index).ends_with("AutogradOpBackward"));
  }
  return inside;
}

/// Within a backward pass, only a call that builds a graph has a sequence number. The calls beneath it, as in a custom
/// autograd function or a compiled block, have none. JAX says which of its operators are recomputed.
std::vector<bool> find_marked_recomputation(const Calls& calls) {
  const std::vector<bool> gradients = find_differentiated_gradients(calls);
  const std::vector<bool> control_flow = find_control_flow(calls);
  std::vector<bool> again(calls.size());
  for (Index index = 0; index < calls.size(); ++index) {
    const trace::HostEvent& event = calls.event(index);
    again[index] = calls.details(event.details).recomputed;
    if (again[index] || !calls[index].in_backward || is_backward_node(event) || gradients[index] || control_flow[index])
      continue;
    const bool numbered = event.kind != trace::HostKind::Runtime && event.link != trace::kAbsent;
    again[index] = numbered || (event.parent != kNone && again[event.parent]);
  }
  return again;
}

/// What a matrix operator and its recomputation have in common. The compiler may fuse a bias into only one of two
/// products, so a product goes by its operands, and any other operator by its name.
struct Signature {
  std::int64_t flops = 0;
  std::string_view name;
  std::int64_t rows = 0;
  std::int64_t inner = 0;
  std::int64_t columns = 0;
  // 1 for a row-major operand, -1 for a column-major one, and 0 if the trace has no strides.
  int left_order = 0;
  int right_order = 0;

  auto operator<=>(const Signature&) const = default;  // NOLINT(modernize-use-nullptr)

  [[nodiscard]] Signature transposed() const { return {flops, name, columns, inner, rows, -right_order, -left_order}; }
};

struct MatrixCall {
  Index event = kNone;
  Signature signature;
  bool forward_only = false;  ///< No gradient is computed this way: attention, a convolution, a product with a bias.
};

int order_of(const TensorSpec& matrix) {
  if (matrix.strides.size() != matrix.dims.size()) return 0;
  return matrix.strides.back() == 1 ? 1 : -1;
}

MatrixCall describe(const Calls& calls, Index index, const ops::Cost& cost) {
  const std::int64_t flops = cost.matrix_flops.value_or(0);
  const MatrixCall by_name{index, {flops, calls.name(index)}, cost.family != ops::Family::Contraction};
  const auto& arguments = calls.details(calls.event(index).details).arguments;
  if (by_name.forward_only || !arguments) return by_name;
  const auto model = ops::model_of({calls.name(index), *arguments});
  if (!model || model->operands.size() < 2) return by_name;
  const auto tensor = [&](std::size_t operand) -> const TensorSpec* {
    const auto position = static_cast<std::size_t>(model->operands[operand].argument);
    if (position >= arguments->size() || (*arguments)[position].kind != Argument::Kind::Tensor) return nullptr;
    return (*arguments)[position].tensors.data();
  };
  const TensorSpec* left = tensor(0);
  const TensorSpec* right = tensor(1);
  if (left == nullptr || right == nullptr || left->dims.size() < 2 || right->dims.size() < 2) return by_name;
  const std::vector<TensorSpec>& first = arguments->front().tensors;
  return {index,
          {flops, {}, left->dims.end()[-2], left->dims.back(), right->dims.back(), order_of(*left), order_of(*right)},
          first.size() == 1 && first[0].dims.size() == 1};
}

/// The products that may compute a product's two gradients. Autograd runs either each of them or its transpose.
std::vector<Signature> gradients_of(const Signature& product) {
  std::vector<Signature> all;
  if (!product.name.empty()) return all;
  const auto& [flops, name, rows, inner, columns, left_order, right_order] = product;
  const int row_major = left_order * left_order;
  for (const Signature& gradient : {Signature{flops, name, rows, columns, inner, row_major, -right_order},
                                    Signature{flops, name, inner, rows, columns, -left_order, row_major}}) {
    all.push_back(gradient);
    if (gradient.transposed() != gradient) all.push_back(gradient.transposed());
  }
  return all;
}

/// A compiled backward graph does not mark what it recomputes. A call there is recomputation if it repeats one of the
/// forward graph's, and the gradients of the forward calls cannot account for it, by its layout or by its size.
void mark_repeats(const std::vector<MatrixCall>& forward, const std::vector<MatrixCall>& backward,
                  std::vector<bool>& again) {
  std::map<Signature, int> unrepeated;
  std::map<Signature, int> surplus;
  std::map<std::int64_t, int> surplus_by_flops;
  for (const MatrixCall& call : backward) {
    ++surplus[call.signature];
    ++surplus_by_flops[call.signature.flops];
  }
  for (const MatrixCall& call : forward) {
    ++unrepeated[call.signature];
    surplus_by_flops[call.signature.flops] -= 2;
    for (const Signature& gradient : gradients_of(call.signature)) --surplus[gradient];
  }
  const auto mark_if = [&](const auto& unexplained) {
    for (const MatrixCall& call : backward) {
      if (again[call.event] || unrepeated[call.signature] == 0 || !unexplained(call)) continue;
      again[call.event] = true;
      --unrepeated[call.signature];
      --surplus[call.signature];
      --surplus_by_flops[call.signature.flops];
    }
  };
  mark_if([](const MatrixCall& call) { return call.forward_only; });
  mark_if([&](const MatrixCall& call) { return call.signature.name.empty() && surplus[call.signature] > 0; });
  mark_if([&](const MatrixCall& call) { return surplus_by_flops[call.signature.flops] > 0; });
}

}  // namespace

std::vector<bool> find_recomputation(const Calls& calls, const Costs& costs) {
  std::vector<bool> again = find_marked_recomputation(calls);
  std::map<Index, MatrixCall> by_cost;
  const auto matrix_calls_in = [&](Index root) {
    std::vector<MatrixCall> found;
    for (Index index = root, end = calls.end_of(root), next = 0; index < end; index = next) {
      const Index cost = costs.id_of(index);
      next = cost == kNone ? index + 1 : calls.end_of(index);
      if (cost == kNone || again[index] != again[root] || costs[cost].matrix_flops.value_or(0) == 0) continue;
      const auto [known, added] = by_cost.try_emplace(cost);
      if (added) known->second = describe(calls, index, costs[cost]);
      found.emplace_back(known->second).event = index;
    }
    return found;
  };
  for (const BackwardLink& link : calls.backward_links()) {
    if (calls[link.forward].role != Role::Compiled) continue;
    mark_repeats(matrix_calls_in(link.forward), matrix_calls_in(link.node), again);
  }
  return again;
}

}  // namespace eaves::analysis
