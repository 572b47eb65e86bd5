#include "costs.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "sums.h"

namespace eaves::analysis {
namespace {

using trace::HostEvent;

const TensorSpec* first_tensor(const trace::Details& details) {
  if (!details.arguments || details.arguments->empty()) return nullptr;
  const Argument& first = details.arguments->front();
  return first.kind == Argument::Kind::Tensor ? first.tensors.data() : nullptr;
}

bool is_floating(DType dtype) { return dtype >= DType::Float8 && dtype <= DType::Float64; }

/// Works out what a call's own arguments leave unsaid.
class HintFinder {
 public:
  HintFinder(const Calls& calls, const Steps& steps) : calls_(calls) {
    for (const BackwardLink& link : calls.backward_links()) {
      // The engine's wrapper has no arguments; the node inside it has the gradient.
      const Index inner = link.node + 1;
      const bool wraps =
          inner < calls.size() && calls.event(inner).parent == link.node && is_backward_node(calls.event(inner));
      const Index node = wraps ? inner : link.node;
      outputs_[link.forward] = calls.event(node).details;
      if (calls.info(node).op.nesting == ops::Nesting::Work) creators_[node] = calls.event(link.forward).details;
    }
    for (StringId id = 0; id < calls.trace().details.size(); ++id) {
      const TensorSpec* tensor = first_tensor(calls.details(id));
      if (tensor == nullptr || tensor->dtype == DType::Unknown) continue;
      const auto [known, added] = types_by_shape_.try_emplace(tensor->dims, tensor->dtype);
      if (!added && known->second != tensor->dtype) known->second = DType::Unknown;
    }
    find_parameters(steps);
  }

  /// The details of the node whose gradient has the shape of this call's output, or 0. A call such as
  /// `aten::convolution` shares its output with the backend's operator beneath it.
  [[nodiscard]] StringId output_of(Index event) const {
    constexpr int kFarthest = 4;
    const ops::Family family = calls_.info(event).op.family;
    for (int level = 0; level < kFarthest && event != kNone && calls_.info(event).op.family == family; ++level) {
      if (const Index details = outputs_.find(event); details != kNone) return details;
      if (family != ops::Family::Convolution) break;
      event = calls_.event(event).parent;
    }
    return 0;
  }

  [[nodiscard]] ops::Hints hints(Index event, StringId output, DType latest) const {
    ops::Hints hints{.output = first_tensor(calls_.details(output)), .list_dtype = latest};
    if (const auto& above = calls_.details(related(event)).arguments)
      (creators_.find(event) != kNone ? hints.forward : hints.enclosing) = *above;
    if (in_optimizer(event) && !parameters_.empty()) {
      hints.parameters = parameters_;
      hints.list_dtype = parameters_.front().dtype;
    } else if (const auto& arguments = calls_.details(calls_.event(event).details).arguments) {
      const auto list = std::ranges::find(*arguments, Argument::Kind::TensorList, &Argument::kind);
      if (list == arguments->end() || list->tensors.empty()) return hints;
      const auto known = types_by_shape_.find(list->tensors.front().dims);
      if (known != types_by_shape_.end() && known->second != DType::Unknown) hints.list_dtype = known->second;
    }
    return hints;
  }

  /// The details of the call that created this node, or of the convolution that this call is one half of, or 0.
  [[nodiscard]] StringId related(Index event) const {
    if (const Index creator = creators_.find(event); creator != kNone) return creator;
    const Index parent = calls_.event(event).parent;
    return parent != kNone && calls_.info(parent).op.family == ops::Family::Convolution ? calls_.event(parent).details
                                                                                        : 0;
  }

  [[nodiscard]] bool in_optimizer(Index event) const {
    const Index parent = calls_.event(event).parent;
    return parent != kNone && calls_[parent].role == Role::OptimizerStep;
  }

 private:
  /// The gradients of one backward pass stand for the parameters, provided that each foreach call of the optimizer
  /// covers all of them. Several parameter groups, or several passes a step, break that.
  void find_parameters(const Steps& steps) {
    const auto windows = steps.windows();
    const auto step = static_cast<Index>(std::ranges::find_if(windows, &StepWindow::budgeted) - windows.begin());
    std::map<StringId, int> foreach_calls;
    int passes = 0;
    for (Index index = 0; index < calls_.size(); ++index) {
      const HostEvent& event = calls_.event(index);
      const NameInfo& info = calls_.info(index);
      const bool foreach = info.op.family == ops::Family::Foreach;
      const bool seeds_pass =
          info.op.family != ops::Family::Other && event.parent == kNone && calls_.name(index) == "aten::ones_like";
      if ((!info.accumulates_gradient && !foreach && !seeds_pass) || steps.at(event.start) != step) continue;
      passes += seeds_pass ? 1 : 0;
      if (foreach && in_optimizer(index)) ++foreach_calls[event.name];
      const TensorSpec* gradient = first_tensor(calls_.details(event.details));
      if (info.accumulates_gradient && gradient != nullptr) parameters_.push_back({gradient->dtype, gradient->dims});
    }
    // An optimizer calls some operator once for each group, so with one group some operator is called once. Weight
    // decay's addition says nothing: it is called once when only one of the groups decays.
    const bool one_group = std::ranges::any_of(foreach_calls, [this](const auto& calls) {
      return calls.second == 1 && calls_.trace().names[calls.first] != "aten::_foreach_add";
    });
    // A capturable optimizer's lists also hold step counts, which it raises to powers.
    const bool capturable = std::ranges::any_of(
        foreach_calls, [this](const auto& calls) { return calls_.trace().names[calls.first] == "aten::_foreach_pow"; });
    if (!one_group || capturable || passes > 1) parameters_.clear();
  }

  const Calls& calls_;
  IndexMap outputs_;
  IndexMap creators_;
  std::map<Shape, DType> types_by_shape_;
  std::vector<TensorSpec> parameters_;
};

/// A fusion's arithmetic is that of its instructions. Where the device's compiler gave its own counts, those stand.
ops::Cost graph_cost(const trace::Details& details, std::span<const Argument> arguments) {
  ops::Cost cost = ops::cost_of({details.operation, arguments});
  for (const trace::FusedCall& call : details.fused) {
    const ops::Cost part = ops::cost_of({call.operation, call.arguments});
    add_part(cost.flops, part.flops);
    if (!ops::classify(call.operation).matrix) {
      if (cost.family == ops::Family::Pointwise && part.family == ops::Family::Reduction) cost.family = part.family;
      continue;
    }
    add_part(cost.matrix_flops, part.matrix_flops);
    cost.family = part.family;
    cost.dtype = part.dtype;
  }
  if (!details.counted_flops) return cost;
  const bool multiplies = cost.family == ops::Family::Contraction || cost.family == ops::Family::Convolution;
  cost.matrix_flops =
      multiplies ? std::min(cost.matrix_flops.value_or(*details.counted_flops), *details.counted_flops) : 0;
  cost.recomputed_flops = 0;
  cost.flops = details.counted_flops;
  cost.bytes = details.counted_bytes;
  cost.rule = "as the device's compiler counts them";
  if (cost.dtype == DType::Unknown && arguments.size() > 1 && !arguments[1].tensors.empty())
    cost.dtype = arguments[1].tensors[0].dtype;
  return cost;
}

/// Inductor's counts of a generated kernel stand in for what its arguments suggest.
ops::Cost with_compilers_counts(ops::Cost cost, const trace::Details& details) {
  if (details.fused_operators) {
    cost.matrix_flops = details.counted_matrix_flops;
    cost.recomputed_flops = std::min(details.recomputed_flops, cost.matrix_flops.value_or(0));
    cost.flops = details.counted_flops;
    cost.bytes = details.counted_bytes;
    cost.rule = "the operations in the kernel's loops, and each element that enters or leaves it once";
    const bool attends = std::ranges::any_of(
        *details.fused_operators, [](const std::string& name) { return name.starts_with("flex_attention"); });
    cost.assumption = attends ? "half of each partly masked block is taken to be visible" : "";
    if (cost.matrix_flops != 0) cost.family = attends ? ops::Family::Attention : ops::Family::Contraction;
    return cost;
  }
  if (details.counted_bytes) std::tie(cost.bytes, cost.assumption) = std::pair(details.counted_bytes, "");
  // For flex attention, Inductor counts as if there were no mask.
  if (details.counted_matrix_flops && cost.family == ops::Family::Contraction)
    cost.flops = cost.matrix_flops = details.counted_matrix_flops;
  return cost;
}

bool needs_no_hints(const ops::Cost& cost) {
  return cost.matrix_flops && cost.flops && cost.bytes && cost.assumption.empty();
}

/// For a trace without types: that of the first kernel beneath each call whose name tells one.
std::vector<DType> kernels_dtypes(const Calls& calls) {
  std::vector<DType> dtypes(calls.trace().header.capabilities.omits_dtypes ? calls.size() : 0);
  if (dtypes.empty()) return dtypes;
  for (const trace::GpuEvent& kernel : calls.trace().gpu) {
    const DType dtype = calls.kernel(kernel.name).dtype;
    for (Index at = kernel.launch; dtype != DType::Unknown && at != kNone && dtypes[at] == DType::Unknown;
         at = calls.event(at).parent)
      dtypes[at] = dtype;
  }
  return dtypes;
}

ops::Cost cost_in(DType dtype, std::string_view name, std::vector<Argument> arguments, const ops::Hints& hints) {
  for (Argument& argument : arguments) {
    for (TensorSpec& tensor : argument.tensors) tensor.dtype = dtype;
  }
  ops::Cost cost = ops::cost_of({name, arguments, hints});
  if (cost.assumption.empty()) cost.assumption = "every tensor has the type in the kernel's name";
  return cost;
}

/// Takes the cost away from calls that only pass their work on.
void drop_delegating_calls(const Calls& calls, std::vector<Index>& ids, std::vector<bool>& delegating) {
  IndexMap verdicts;
  std::vector<Index> working;  // The calls that do work around the current one.
  for (Index index = 0; index < calls.size(); ++index) {
    const HostEvent& event = calls.event(index);
    while (!working.empty() && (event.parent == kNone || event.parent < working.back())) working.pop_back();
    if (calls.info(index).op.nesting != ops::Nesting::Work) continue;
    if (!working.empty()) {
      const Index outer = working.back();
      Index& verdict = verdicts[pair_key(calls.event(outer).name, event.name)];
      if (verdict == kNone) verdict = ops::delegates(calls.name(outer), calls.name(index)) ? 1 : 0;
      if (verdict == 1) {
        ids[outer] = kNone;
        delegating[outer] = true;
      }
    }
    working.push_back(index);
  }
}

/// A checkpoint's recomputation ends as soon as the last operator has saved its inputs, before that operator runs.
bool was_cut_short(const Calls& calls, Index index) {
  const auto builds_graph = [&](Index at) {
    return calls[at].in_backward && calls.event(at).link != trace::kAbsent && !is_backward_node(calls.event(at));
  };
  if (!calls.info(index).op.matrix || !builds_graph(index)) return false;
  const Index end = calls.end_of(index);
  for (Index inner = index + 1; inner < end; ++inner) {
    if (!calls.name(inner).ends_with("detach")) return false;
  }
  return end > index + 1 && (end == calls.size() || !builds_graph(end));
}

}  // namespace

Costs::Costs(const Calls& calls, const Steps& steps) : ids_(calls.size(), kNone), delegating_(calls.size()) {
  if (!calls.has_shapes()) return;
  const HintFinder finder(calls, steps);
  const std::vector<DType> dtypes = kernels_dtypes(calls);
  std::map<DType, IndexMap> plain;
  std::map<std::tuple<Index, StringId, StringId, DType, bool, bool>, Index> hinted;
  DType latest = DType::Unknown;
  for (Index index = 0; index < calls.size(); ++index) {
    const HostEvent& event = calls.event(index);
    const ops::OpInfo& op = calls.info(index).op;
    if (op.nesting != ops::Nesting::Work) continue;
    const auto& arguments = calls.details(event.details).arguments;
    if (!arguments) continue;
    const DType dtype = dtypes.empty() ? DType::Unknown : dtypes[index];
    const auto add = [&](const ops::Hints& hints) {
      const trace::Details& details = calls.details(event.details);
      costs_.push_back(calls.runs_graphs() ? graph_cost(details, *arguments)
                       : dtype != DType::Unknown
                           ? cost_in(dtype, calls.name(index), *arguments, hints)
                           : with_compilers_counts(ops::cost_of({calls.name(index), *arguments, hints}), details));
      return static_cast<Index>(costs_.size() - 1);
    };

    Index& known = plain[dtype][pair_key(event.name, event.details)];
    if (known == kNone) known = add({});
    Index id = known;
    if (!calls.runs_graphs() && !needs_no_hints(costs_[id])) {
      const StringId output = finder.output_of(index);
      const auto [entry, added] = hinted.try_emplace(
          {id, output, finder.related(index), latest, finder.in_optimizer(index), calls[index].fp8}, kNone);
      if (added) entry->second = add(finder.hints(index, output, latest));
      id = entry->second;
      // Transformer Engine casts inside its layers, so only their kernels tell.
      if (calls[index].fp8) costs_[id].dtype = DType::Float8;
    } else if (is_floating(costs_[id].dtype)) {
      latest = costs_[id].dtype;
    }
    if (costs_[id].known() && (costs_[id].matrix_flops || !op.matrix)) ids_[index] = id;
  }
  drop_delegating_calls(calls, ids_, delegating_);
  for (Index index = 0; index < calls.size(); ++index) {
    if (ids_[index] == kNone || !was_cut_short(calls, index)) continue;
    ids_[index] = kNone;
    delegating_[index] = true;
    cut_short_.insert(index);
  }
}

}  // namespace eaves::analysis
