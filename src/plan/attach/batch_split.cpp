#include "batch_split.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "eaves/base/text.h"
#include "layers.h"

namespace eaves::plan {
namespace {

enum class Total : std::uint8_t { None, Mean, Sum };

/// Whether the node is one of the reductions to a scalar that the runtime completes over the ranks.
Total total_of(const Outline& outline, int index) {
  constexpr std::array<std::string_view, 11> kLosses{"aten::cross_entropy_loss",
                                                     "aten::nll_loss",
                                                     "aten::nll_loss_nd",
                                                     "aten::mse_loss",
                                                     "aten::l1_loss",
                                                     "aten::smooth_l1_loss",
                                                     "aten::huber_loss",
                                                     "aten::soft_margin_loss",
                                                     "aten::kl_div",
                                                     "aten::binary_cross_entropy",
                                                     "aten::binary_cross_entropy_with_logits"};
  const Node& node = outline.graph->nodes[index];
  if (!outline.value(node.outputs.front()).shape.empty()) return Total::None;
  if (node.op == "aten::sum") return Total::Sum;
  if (node.op == "aten::mean") return Total::Mean;
  if (std::ranges::count(kLosses, node.op) == 0) return Total::None;
  // The reduction is a loss's first whole number, and at::Reduction::Sum is 2.
  const auto reduction = std::ranges::find_if(
      node.arguments, [](const NodeArgument& each) { return parse_integer(each.text).has_value(); });
  return reduction != node.arguments.end() && reduction->text == "2" ? Total::Sum : Total::Mean;
}

bool reads_batch(const Outline& outline, int index) {
  return std::ranges::any_of(outline.nodes[index].operation.inputs,
                             [&](const Port& port) { return outline.tensors[port.value].batch.has_value(); });
}

bool keeps_samples_apart(const Outline& outline, int index) {
  const NodeFacts& facts = outline.nodes[index];
  const Operation& operation = facts.operation;
  const std::string& op = outline.graph->nodes[index].op;
  if (!reads_batch(outline, index)) return true;
  // An attention mask looks up each sample's padding.
  if (op == "aten::index" && facts.site == TensorFacts::kNowhere &&
      outline.value(operation.outputs[0].value).dtype == DType::Bool)
    return true;
  if (!operation.known || facts.batch_factors.size() != 1) return false;
  const int batch = facts.batch_factors.front();
  const auto holds_state = [&](const Port& port) {
    return !outline.tensors[port.value].batch &&
           outline.value(outline.tensors[port.value].storage).role != Role::Activation &&
           dimension_cut(operation, port, {batch});
  };
  return operation.model.factors[batch].kind != ops::FactorKind::Unsplittable &&
         std::ranges::none_of(operation.inputs, holds_state) &&
         std::ranges::all_of(operation.outputs,
                             [&](const Port& port) { return outline.tensors[port.value].batch.has_value(); });
}

/// For each node, whether a sample's results depend on that sample alone. Batch normalisation is synchronised.
std::vector<bool> separable_nodes(const Outline& outline) {
  const std::vector<Node>& nodes = outline.graph->nodes;
  // Hugging Face's experts sort the tokens and put them back, which no rule can follow.
  std::set<std::string_view> experts;
  for (const Node& node : nodes) {
    if (node.module_type.ends_with("Experts")) experts.insert(node.module);
  }
  std::vector<bool> separable(nodes.size());
  for (int index = 0; std::cmp_less(index, nodes.size()); ++index) {
    const auto holds = [&](std::string_view path) { return is_within(nodes[index].module, path); };
    separable[index] =
        keeps_samples_apart(outline, index) || outline.nodes[index].routed || std::ranges::any_of(experts, holds);
  }
  return separable;
}

/// A graph holds `x.shape[0]` as a plain number, which on a part of the batch would be another.
bool may_scale_by_batch(const Outline& outline, int index, bool sums) {
  const Node& node = outline.graph->nodes[index];
  if ((node.op != "aten::mul" && node.op != "aten::div") || outline.value(node.outputs[0]).shape.size() > 1)
    return false;
  const double number = std::abs(parse_number(node.arguments.at(1).text).value_or(0));
  const auto batch = static_cast<double>(outline.batch);
  if (number == 0 || !outline.tensors[node.outputs[0]].from_inputs) return false;
  if (!sums) return node.op == "aten::mul" && number == batch;
  const double times = std::max(number, 1 / number) / batch;
  return std::abs(times - std::round(times)) < 1e-6;
}

std::string place_of(const Node& node) { return node.module.empty() ? node.op : node.op + " in " + node.module; }

std::string scaling_by_batch(const Outline& outline) {
  bool sums = false;
  for (int index = 0; std::cmp_less(index, outline.nodes.size()); ++index)
    sums = sums || (outline.graph->nodes[index].op == "aten::sum" || total_of(outline, index) == Total::Sum);
  for (int index = 0; std::cmp_less(index, outline.nodes.size()); ++index) {
    if (may_scale_by_batch(outline, index, sums))
      return fmt::format("{} may use the batch's size; take a mean instead", place_of(outline.graph->nodes[index]));
  }
  return {};
}

std::string why_one_pass(const Outline& outline, const std::vector<int>& totals) {
  const Graph& graph = *outline.graph;
  const auto is_statistic = [](const Node& node) { return node.op == "aten::batch_norm"; };
  if (!graph.updates.empty() || std::ranges::any_of(graph.nodes, is_statistic))
    return "it has batch normalisation, or writes to a buffer";
  const auto is_scalar = [&](int value) { return outline.value(value).shape.empty(); };
  if (std::ranges::count_if(graph.outputs, is_scalar) != 1) return "it does not return one loss";
  const int maker = outline.storage_of(*std::ranges::find_if(graph.outputs, is_scalar)).maker;
  return totals == std::vector{maker} ? "" : "its loss is not one mean or sum over the batch";
}

class Cutter {
 public:
  Cutter(const Outline& outline, int end)
      : outline_(outline),
        nodes_(outline.graph->nodes),
        cut_{separable_nodes(outline), std::vector<bool>(outline.tensors.size())} {
    const bool usable = scaling_by_batch(outline).empty();
    for (int index = 0; std::cmp_less(index, nodes_.size()); ++index)
      cut_.split[index] = usable && cut_.split[index] && index < end;
  }

  BatchCut run() && {
    for (bool changed = true; std::exchange(changed, false);) {
      for (int index = 0; std::cmp_less(index, nodes_.size()); ++index) changed = spread(index) || changed;
    }
    std::set<std::string> gathered;
    for (int index = 0; std::cmp_less(index, nodes_.size()); ++index) {
      for (const Port& port : outline_.nodes[index].operation.inputs) {
        const int maker = outline_.tensors[port.value].maker;
        if (!cut_.split[index] && matters(port.value) && maker >= 0 && cut_.split[maker])
          gathered.insert(nodes_[maker].module);
      }
    }
    cut_.gathered_after.assign(gathered.begin(), gathered.end());
    return std::move(cut_);
  }

 private:
  /// Constants are the same on both sides.
  [[nodiscard]] bool matters(int value) const {
    const TensorFacts& facts = outline_.tensors[value];
    return facts.from_inputs || facts.batch || outline_.is_weight(value) ||
           (facts.maker >= 0 && outline_.nodes[facts.maker].site != TensorFacts::kNowhere);
  }

  /// It is the one result of a module that has one operator, so a hook can gather it.
  [[nodiscard]] bool can_gather(int value) const {
    const TensorFacts& facts = outline_.tensors[value];
    if (facts.maker < 0 || !facts.batch || facts.batch->index != 0 || outline_.value(value).shape[0] != outline_.batch)
      return false;
    const Node& maker = nodes_[facts.maker];
    return !maker.module.empty() && maker.outputs.size() == 1 &&
           std::ranges::count_if(nodes_, [&](const Node& each) { return is_within(each.module, maker.module); }) == 1;
  }

  /// Whatever meets the whole batch must have it too. Returns whether anything changed.
  bool spread(int index) {
    const Operation& operation = outline_.nodes[index].operation;
    const auto is_whole = [&](const Port& port) { return cut_.whole[port.value] && matters(port.value); };
    bool changed = cut_.split[index] && std::ranges::any_of(operation.inputs, is_whole);
    if (changed) cut_.split[index] = false;
    if (cut_.split[index]) return false;
    for (const auto* ports : {&operation.inputs, &operation.outputs}) {
      for (const Port& port : *ports) {
        if (cut_.whole[port.value]) continue;
        cut_.whole[port.value] = changed = true;
        const int maker = outline_.tensors[port.value].maker;
        if (maker >= 0 && matters(port.value) && !can_gather(port.value)) cut_.split[maker] = false;
      }
    }
    return changed;
  }

  const Outline& outline_;
  const std::vector<Node>& nodes_;
  BatchCut cut_;
};

}  // namespace

BatchFacts batch_facts_of(const Outline& outline) {
  BatchFacts facts{.obstacle = scaling_by_batch(outline)};
  const std::vector<bool> separable = separable_nodes(outline);
  std::vector<int> totals;
  std::optional<int> other_sum;
  for (int index = 0; const Node& node : outline.graph->nodes) {
    const int at = index++;
    const Total total = total_of(outline, at);
    if (total != Total::None) totals.push_back(at);
    const bool batched = reads_batch(outline, at);
    if (total == Total::Sum && !batched && (!other_sum || node.op != "aten::sum")) other_sum = at;
    facts.sums = facts.sums || (batched && total == Total::Sum && node.op == "aten::sum");
    const bool completed = total != Total::None && outline.nodes[at].batch_factors.size() <= 1;
    if (!separable[at] && !completed && facts.obstacle.empty())
      facts.obstacle = fmt::format("{} may mix the samples", place_of(node));
  }
  // The runtime cannot tell a sum over the batch from one over weights.
  if (other_sum && facts.obstacle.empty() && (facts.sums || outline.graph->nodes[*other_sum].op != "aten::sum"))
    facts.obstacle = fmt::format("{} is a sum, but not over the batch", place_of(outline.graph->nodes[*other_sum]));
  facts.one_pass = facts.obstacle.empty() ? why_one_pass(outline, totals) : facts.obstacle;
  return facts;
}

BatchCut cut_batch(const Outline& outline, int end) { return Cutter(outline, end).run(); }

}  // namespace eaves::plan
