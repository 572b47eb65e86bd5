#include "runtime.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "eaves/model/batch.h"

namespace eaves::plan {
namespace {

std::vector<StyledModule> styles_of(const Outline& outline, const Sharding& sharding, int axis, const BatchCut* cut) {
  std::map<std::string, Style> styles;
  for (int index = 0; const NodeFacts& facts : outline.nodes) {
    const int at = index++;
    if (facts.site == TensorFacts::kNowhere || !takes_style(outline, at) || (cut != nullptr && cut->split[at]))
      continue;
    const Placement factor = sharding.strategies[facts.site].factors.axes.at(axis);
    const Operation& operation = facts.operation;
    const auto holds = [&](const Port& port) { return factor >= 0 && dimension_cut(operation, port, {factor}); };
    if (std::ranges::none_of(operation.inputs,
                             [&](const Port& port) { return outline.is_weight(port.value) && holds(port); }))
      continue;
    styles.emplace(outline.graph->nodes[at].module, !facts.weight                      ? Style::Vocabulary
                                                    : holds(operation.outputs.front()) ? Style::Column
                                                                                       : Style::Row);
  }
  std::vector<StyledModule> listed;
  listed.reserve(styles.size());
  for (const auto& [path, style] : styles) listed.push_back({path, style});
  return listed;
}

/// The first linear layer after which there is no other kind of matrix operator, as in a CNN's classifier.
int start_of_classifier(const Outline& outline) {
  int start = static_cast<int>(outline.nodes.size());
  for (int index = start; index-- > 0;) {
    if (!outline.nodes[index].matrix) continue;
    if (!takes_style(outline, index)) break;
    start = index;
  }
  return start;
}

}  // namespace

std::string_view to_string(Style style) {
  constexpr std::array<std::string_view, 3> kNames{"column", "row", "vocabulary"};
  return kNames.at(static_cast<std::size_t>(style));
}

Runtime::Runtime(const TrainingJob& job, const Outline& outline)
    : job_(job),
      outline_(outline),
      batch_(job.config ? BatchFacts{} : batch_facts_of(outline)),
      layers_(layer_facts_of(outline)),
      has_scalar_weight_(std::ranges::any_of(
          job.graph.values, [](const Value& value) { return value.role == Role::Parameter && value.shape.empty(); })) {}

std::string Runtime::why_not(const JobLayout& layout, const LayoutChoices& choices) const {
  const bool in_parts = std::int64_t{layout.dp} * layout.micro_batch < outline_.batch || layout.pp > 1;
  const bool by_tokens = layout.cp > 1 || layout.sequence_parallel;
  if (layout.dp > 1 && !batch_.obstacle.empty()) return batch_.obstacle;
  if (in_parts && !batch_.one_pass.empty()) return "the batch cannot be cut into micro-batches: " + batch_.one_pass;
  if (in_parts && job_.graph.outputs.size() > 1 && !choices.pp && !choices.micro_batch)
    return "with micro-batches, only the loss is returned; ask for them with --micro-batch or --pp";
  if ((layout.pp > 1 || by_tokens) && !layers_.unchained.empty()) return layers_.unchained;
  if ((layout.zero == 3 || layout.recompute != Recompute::None) && layers_.paths.empty()) return layers_.unchained;
  if (by_tokens && model::batch_of(job_.graph).dim != 0) return "the sequence must be the second dimension";
  if (layout.schedule != Schedule::OneForwardOneBackward) return "its only schedules are 1F1B and interleaved 1F1B";
  if (layout.tp_overlap || layout.ep_overlap) return "it does not overlap collectives inside a layer";
  if (layout.zero > 0 && has_scalar_weight_) return "FSDP cannot shard a parameter that is a scalar";
  if (outline_.experts > 0 && layout.tp * layout.cp * layout.etp > 1)
    return "it does not split the tokens or the matrices of experts";
  if (layout.ep > 1 && layout.zero > 0 && layout.shards() < layout.dp)
    return "it has no hybrid sharding beside experts";
  return {};
}

Attachment Runtime::with_inputs(const BatchCut* cut) const {
  const Graph& graph = job_.graph;
  Attachment out{.batch_dim = model::batch_of(graph).dim, .sums = batch_.sums};
  const auto is_split = [&](int value) {
    return outline_.tensors[value].batch && (cut == nullptr || !cut->whole[value]);
  };
  for (int index = 0; const Value& value : graph.values) {
    const int at = index++;
    if (value.role == Role::Input && !is_split(at)) out.whole_inputs.push_back(value.name);
    if (value.role == Role::Parameter && cut != nullptr && cut->whole[at])
      out.whole_batch_parameters.push_back(value.name);
  }
  for (const int value : graph.outputs) {
    out.output_dims.push_back(is_split(value) ? outline_.tensors[value].batch.value_or(Cut{}).index : -1);
    out.output_ranks.push_back(static_cast<int>(graph.values[value].shape.size()));
  }
  if (cut != nullptr) out.gathered_after = cut->gathered_after;
  return out;
}

Attachment Runtime::attach(const Prediction& step, const Sharding& sharding) const {
  Attachment out = with_inputs(nullptr);
  out.step = step;
  out.layers = layers_.paths;
  out.stage_layers = layers_by_stage(outline_.layers(), step.layout.pp * step.layout.interleave, step.ends);
  out.width = layers_.width;
  out.styles = styles_of(outline_, sharding, kTensorAxis, nullptr);
  for (int index = 0; const Value& value : job_.graph.values) {
    const TensorFacts& facts = outline_.tensors[index++];
    if (value.role != Role::Parameter || step.layout.pp == 1) continue;
    if (facts.last_block == 0) out.first_parameters.push_back(value.name);
    if (facts.home > outline_.layers()) out.last_parameters.push_back(value.name);
  }
  return out;
}

Runtime::OneAxis Runtime::with_cut(const BatchCut* cut, int devices, bool by_features) const {
  const std::vector<bool> all(outline_.nodes.size(), true);
  Sharding sharding = on_one_mesh_axis(outline_, cut != nullptr ? cut->split : all, devices, by_features);
  Attachment attachment = with_inputs(cut);
  attachment.styles = styles_of(outline_, sharding, 0, cut);
  return {std::move(sharding), std::move(attachment)};
}

std::vector<Runtime::OneAxis> Runtime::on_one_axis(int devices) const {
  std::vector<OneAxis> found;
  if (batch_.obstacle.empty() && outline_.batch % devices != 0) found.push_back(with_cut(nullptr, devices, false));
  const int count = static_cast<int>(outline_.nodes.size());
  std::vector<int> ends;
  if (!batch_.obstacle.empty()) ends.push_back(count);
  if (const int start = start_of_classifier(outline_); !outline_.transformer && start < count) ends.push_back(start);
  for (const int end : ends) {
    const BatchCut cut = cut_batch(outline_, end);
    found.push_back(with_cut(&cut, devices, false));
    if (OneAxis split = with_cut(&cut, devices, true);
        split.sharding.refusal.empty() && !split.attachment.styles.empty())
      found.push_back(std::move(split));
  }
  return found;
}

}  // namespace eaves::plan
