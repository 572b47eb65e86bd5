#include "usual_sharding.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace eaves::plan {
namespace {

using ops::FactorKind;

/// Gives each site that only holds or passes on a tensor the layout that its readers want.
void place_holders(const Program& program, Sharding& sharding) {
  std::vector<std::optional<Layout>> wanted(program.sites.size());
  for (std::size_t index = program.sites.size(); index-- > 0;) {
    const Site& site = program.sites[index];
    const SiteKind kind = program.pattern_of(site).kind;
    if (kind != SiteKind::Operator) {
      const Layout layout = wanted[index].value_or(Layout{});
      sharding.strategies[index].factors = kind == SiteKind::Parameter ? layout.of_value() : layout;
    }
    for (int port = 0; const Link& link : site.inputs) {
      Layout layout = input_layout(program, site, port++, sharding.strategies[index]);
      if (link.site == Link::kWhole) continue;
      layout.set(layout.where(kPartial), kReplicated);
      std::optional<Layout>& common = wanted[link.site];
      for (int axis = 0; common && axis < kMostAxes; ++axis) {
        const Placement other = common->axes[axis];
        if (other != layout.axes[axis]) layout.axes[axis] = std::min({other, layout.axes[axis], kReplicated});
      }
      common = layout;
    }
  }
}

class Splitter {
 public:
  Splitter(const Outline& outline, int cp, int tp, bool sequence_parallel, bool by_modules)
      : outline_(outline),
        ways_(tp),
        by_sequence_(sequence_parallel),
        by_modules_(by_modules),
        sharding_{.mesh = {{cp, tp}}, .strategies = std::vector<Strategy>(outline.program.sites.size())},
        feature_dims_(outline.tensors.size(), kUnsplit) {}

  Sharding run(const std::vector<bool>& skipped = {}) && {
    for (std::size_t index = 0; index < outline_.program.sites.size(); ++index) {
      const int node = outline_.program.sites[index].node;
      if (node < 0 || (!skipped.empty() && skipped[node])) continue;
      auto& axes = sharding_.strategies[index].factors.axes;
      if (sharding_.mesh.sizes[kContextAxis] > 1) axes[kContextAxis] = tokens_of(outline_.nodes[node]);
      if (ways_ > 1) axes[kTensorAxis] = tensor_factor(node);
    }
    place_holders(outline_.program, sharding_);
    return std::move(sharding_);
  }

 private:
  static constexpr int kUnsplit = -1;

  static Placement tokens_of(const NodeFacts& facts) {
    return facts.sequence_factor ? static_cast<Placement>(*facts.sequence_factor) : kReplicated;
  }

  Placement tensor_factor(int node) {
    const NodeFacts& facts = outline_.nodes[node];
    if (facts.routed) return tokens_of(facts);
    std::optional<int> factor = factor_to_follow(node);
    // All of it is one function of PyTorch's, which takes no split weights.
    if (by_modules_ && outline_.graph->nodes[node].module_type == "MultiheadAttention") {
      if (by_sequence_) sharding_.refusal = "nn.MultiheadAttention cannot take a split sequence";
      return kReplicated;
    }
    if (facts.operation.model.family == ops::Family::Attention) factor = heads_of(facts.operation);
    if (facts.attention && !factor && !(by_modules_ && facts.scores && !by_sequence_) && sharding_.refusal.empty()) {
      sharding_.refusal = fmt::format("the attention in {} cannot be split {} ways by heads",
                                      outline_.graph->nodes[node].module, ways_);
    }
    if (!factor && (!by_modules_ || takes_style(outline_, node))) factor = factor_of_weight(node);
    if (!factor) return by_sequence_ ? tokens_of(facts) : kReplicated;
    for (const Port& port : facts.operation.outputs) {
      if (const std::optional<Cut> dim = dimension_cut(facts.operation, port, {*factor}))
        feature_dims_[port.value] = dim->index;
    }
    return static_cast<Placement>(*factor);
  }

  /// A fused projection's features are also queries, keys and values, and frameworks order them so that an inner factor
  /// can be split.
  [[nodiscard]] std::optional<int> splittable_in(const Operation& operation, const ops::Product& dim) const {
    for (const int index : dim) {
      const ops::Factor& factor = operation.model.factors[index];
      if (factor.kind != FactorKind::Unsplittable &&
          (factor.size % ways_ == 0 || (dim.size() == 1 && factor.size > ways_)))
        return index;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<int> heads_of(const Operation& attention) const {
    const std::vector<ops::Product>& dims = attention.inputs[0].dims;
    return dims.size() < 3 ? std::nullopt : splittable_in(attention, dims.end()[-3]);
  }

  [[nodiscard]] bool is_whole_activation(int value) const {
    return outline_.tensors[value].from_inputs && outline_.value(value).needs_gradient &&
           feature_dims_[value] == kUnsplit;
  }

  [[nodiscard]] std::optional<int> factor_to_follow(int node) const {
    const Operation& operation = outline_.nodes[node].operation;
    std::optional<int> found;
    for (const Port& port : operation.inputs) {
      if (feature_dims_[port.value] == kUnsplit) continue;
      const ops::Product& dim = port.dims[feature_dims_[port.value]];
      if (outline_.nodes[node].loss) return dim.front();
      const std::optional<int> factor = splittable_in(operation, dim);
      if (!factor || (by_modules_ && factor != dim.front()) || (found && found != factor)) return std::nullopt;
      found = factor;
    }
    // The residual stream stays whole.
    const bool meets_whole = found && std::ranges::any_of(operation.inputs, [&](const Port& port) {
                               return is_whole_activation(port.value) && dimension_cut(operation, port, {*found});
                             });
    return meets_whole ? std::nullopt : found;
  }

  /// Not if the result is normalised, routed or added to the residual stream, nor for the first of two low-rank
  /// products.
  [[nodiscard]] bool stays_split(int node, int value) const {
    const int reader = outline_.tensors[value].first_reader;
    if (reader == TensorFacts::kNowhere || outline_.nodes[reader].loss) return true;
    const Operation& operation = outline_.nodes[reader].operation;
    return !outline_.nodes[reader].weight && std::ranges::all_of(operation.inputs, [&](const Port& port) {
      if (port.value == value) return !port.dims.empty() && splittable_in(operation, port.dims.back());
      return outline_.tensors[port.value].maker > node || !is_whole_activation(port.value);
    });
  }

  /// A product's output features, or the rows of an embedding.
  [[nodiscard]] std::optional<int> factor_of_weight(int node) const {
    const Operation& operation = outline_.nodes[node].operation;
    const bool looks_up = operation.model.family == ops::Family::Gather;
    const Port& output = operation.outputs.front();
    if (!outline_.tensors[output.value].from_inputs) return std::nullopt;
    if (!looks_up && !(outline_.nodes[node].weight && stays_split(node, output.value))) return std::nullopt;
    for (const Port& port : operation.inputs) {
      if (!outline_.is_weight(port.value) || port.dims.size() != 2 || port.addend) continue;
      for (const ops::Product& dim : port.dims) {
        if (dim.size() != 1 || operation.model.factors[dim[0]].size < ways_) continue;
        if (dimension_cut(operation, output, {dim[0]}).has_value() != looks_up) return dim[0];
      }
    }
    return std::nullopt;
  }

  const Outline& outline_;
  int ways_;
  bool by_sequence_;
  bool by_modules_;
  Sharding sharding_;
  std::vector<int> feature_dims_;  // For each value, the dimension that tensor parallelism splits.
};

}  // namespace

Sharding usual_sharding(const Outline& outline, int cp, int tp, bool sequence_parallel, bool by_modules) {
  return Splitter(outline, cp, tp, sequence_parallel, by_modules).run();
}

bool takes_style(const Outline& outline, int node) {
  const std::string& type = outline.graph->nodes[node].module_type;
  const NodeFacts& facts = outline.nodes[node];
  return facts.weight ? type == "Linear" || type == "Conv1D"
                      : type == "Embedding" && facts.operation.model.family == ops::Family::Gather;
}

Sharding on_one_mesh_axis(const Outline& outline, const std::vector<bool>& by_batch, int devices, bool by_features) {
  Sharding sharding = Splitter(outline, 1, by_features ? devices : 1, false, true).run(by_batch);
  sharding.usual = false;
  sharding.mesh.sizes = {devices};
  for (std::size_t index = 0; index < sharding.strategies.size(); ++index) {
    const int node = outline.program.sites[index].node;
    Layout& factors = sharding.strategies[index].factors;
    const Placement features = std::exchange(factors, {}).axes[kTensorAxis];
    const bool batched = node >= 0 && by_batch[node] && !outline.nodes[node].batch_factors.empty();
    factors.axes[0] = batched ? static_cast<Placement>(outline.nodes[node].batch_factors.front()) : features;
  }
  place_holders(outline.program, sharding);
  return sharding;
}

Sharding with_replicas(const Outline& outline, Sharding usual, int dp) {
  const std::vector sizes{dp, usual.mesh.sizes[kContextAxis], usual.mesh.sizes[kTensorAxis]};
  usual.usual = false;
  usual.mesh.sizes = sizes;
  std::erase(usual.mesh.sizes, 1);

  for (std::size_t index = 0; index < usual.strategies.size(); ++index) {
    const int node = outline.program.sites[index].node;
    const bool batched = node >= 0 && !outline.nodes[node].batch_factors.empty();
    const Layout before = std::exchange(usual.strategies[index].factors, {});
    const std::array placements{
        batched ? static_cast<Placement>(outline.nodes[node].batch_factors.front()) : kReplicated,
        before.axes[kContextAxis], before.axes[kTensorAxis]};
    for (std::size_t from = 0, to = 0; from < sizes.size(); ++from) {
      if (sizes[from] > 1) usual.strategies[index].factors.axes.at(to++) = placements.at(from);
    }
  }
  place_holders(outline.program, usual);
  return usual;
}

}  // namespace eaves::plan
