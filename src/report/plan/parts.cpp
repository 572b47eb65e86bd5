// Folds a plan's operators into the few parts and kinds of layer that people speak of.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <tuple>

#include "eaves/base/number_set.h"
#include "eaves/base/text.h"
#include "wording.h"

namespace eaves::report::planned {
namespace {

using namespace plan;

std::string listed(const std::vector<std::string>& items) {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += i + 1 == items.size() ? " and " : ", ";
    text += items[i];
  }
  return text;
}

/// Inner axes first; then the batch, which takes what is left; then what is replicated.
std::string split_text(const Planning& planning, const std::vector<Split>& splits) {
  if (std::ranges::count(splits, Split::None) == std::ssize(splits)) return "replicated";
  std::vector<std::pair<int, std::string>> clauses;
  AxisSet told = 0;
  for (int axis = static_cast<int>(splits.size()) - 1; axis >= 0; --axis) {
    if (holds(told, axis)) continue;
    AxisSet axes = 0;
    for (int other = 0; other <= axis; ++other) axes |= splits[other] == splits[axis] ? 1U << other : 0;
    told |= axes;
    const bool split = splits[axis] != Split::None;
    clauses.emplace_back(split ? int{splits[axis] == Split::Batch} : 2,
                         fmt::format("{}{} {}", split ? "by " : "", to_string(splits[axis]), place_of(planning, axes)));
  }
  std::ranges::stable_sort(clauses, {}, &std::pair<int, std::string>::first);
  std::vector<std::string> texts;
  texts.reserve(clauses.size());
  for (auto& [place, text] : clauses) texts.push_back(std::move(text));
  return listed(texts);
}

/// Follows the operators in order, to know how each weight reaches the operator that uses it.
class Weights {
 public:
  explicit Weights(const Planning& planning) : planning_(planning) {
    for (const PlacedParameter& parameter : planning.plan.parameters) stored_[parameter.tensor.name] = &parameter;
  }

  void pass(const PlacedOperator& each) {
    if (each.inputs.size() != 1 || each.outputs.size() != 1) return;
    if (const auto found = stored_.find(each.inputs[0].tensor.name); found != stored_.end()) {
      stored_.emplace(each.outputs[0].name, found->second);
    }
  }

  /// The weight with the most dimensions, or null.
  [[nodiscard]] const PlacedInput* main_of(const PlacedOperator& each) const {
    const PlacedInput* main = nullptr;
    for (const PlacedInput& input : each.inputs) {
      if (!stored_.contains(input.tensor.name)) continue;
      if (main == nullptr || input.tensor.shape.size() > main->tensor.shape.size()) main = &input;
    }
    return main;
  }

  [[nodiscard]] std::string text(const PlacedOperator& each) const {
    const PlacedInput* input = main_of(each);
    if (input == nullptr) return "";
    const PlacedParameter& parameter = *stored_.at(input->tensor.name);
    const AxisSet all = planning_.plan.mesh.all();
    const AxisSet copies = all & parameter.tensor.layout.where(kReplicated);
    const AxisSet gathered = all & ~copies & input->tensor.layout.of_value().where(kReplicated);
    std::vector<std::string> clauses;
    if (!parameter.trainable) clauses.emplace_back("frozen");
    if (gathered != 0) {
      clauses.push_back(fmt::format("sharded {}, gathered {}", place_of(planning_, gathered),
                                    input->regather ? "for each pass" : "once a step"));
    }
    if (copies != 0) clauses.push_back(copies == all ? "replicated" : "replicated " + place_of(planning_, copies));
    if ((gathered | copies) == 0) clauses.emplace_back(all == 0 ? "whole" : "split with the work");
    return joined(clauses, ", ");
  }

  [[nodiscard]] std::string storage(const PlacedOperator& each) const {
    const PlacedInput* input = main_of(each);
    if (input == nullptr) return "";
    const Mesh& mesh = planning_.plan.mesh;
    const AxisSet shards = mesh.all() & ~stored_.at(input->tensor.name)->tensor.layout.where(kReplicated);
    if (shards == 0) return "whole";
    std::string text = fmt::format("1/{}", mesh.size_of(shards));
    if ((shards & input->tensor.layout.of_value().where(kReplicated)) == 0) return text;
    return text + (input->regather ? " regathered" : " gathered");
  }

 private:
  const Planning& planning_;
  std::map<std::string_view, const PlacedParameter*> stored_;
};

/// "model.layers.3.mlp.up" as "model.layers.", 3, ".mlp" and "up".
struct Path {
  std::string before;
  std::optional<std::int64_t> layer;
  std::string after;
  std::string leaf;
};

Path path_of(const PlacedOperator& each, bool has_weight) {
  Path path;
  std::vector<std::string_view> words;
  for (std::string_view rest = each.module; !rest.empty();) {
    words.push_back(rest.substr(0, rest.find('.')));
    rest.remove_prefix(std::min(words.back().size() + 1, rest.size()));
  }
  if (has_weight && !words.empty() && !parse_integer(words.back())) {
    path.leaf = words.back();
    words.pop_back();
  } else {
    path.leaf = each.attention ? "attention" : each.op.substr(each.op.rfind(':') + 1);
  }
  // The first word that is a number, else the last that ends in one, as "layer_3" and "denselayer3" do.
  const auto digits_at = [](std::string_view word) { return word.find_last_not_of("0123456789") + 1; };
  std::size_t numbered = words.size();
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (digits_at(words[i]) < words[i].size()) numbered = i;
    if (digits_at(words[i]) == 0 || (numbered == i && words[i][digits_at(words[i]) - 1] == '_')) break;
  }
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i == numbered) path.layer = parse_integer(words[i].substr(digits_at(words[i])));
    if (!path.layer) {
      path.before += fmt::format("{}.", words[i]);
    } else if (i == numbered) {
      path.before += words[i].substr(0, digits_at(words[i]));
    } else {
      path.after += fmt::format(".{}", words[i]);
    }
  }
  if (!path.layer && !path.before.empty()) path.before.pop_back();
  return path;
}

struct Draft {
  Path path;
  std::set<std::int64_t> layers;
  Part part;

  void absorb(const Part& other) {
    part.operators += other.operators;
    part.compute_seconds += other.compute_seconds;
    part.activation_seconds += other.activation_seconds;
    part.weight_seconds += other.weight_seconds;
  }
  [[nodiscard]] auto place() const { return std::tie(path.before, path.after, part.splits, part.weights); }

  [[nodiscard]] std::string name() const {
    constexpr std::size_t kLongestList = 12;

    std::string numbers = format_ranges(std::vector(layers.begin(), layers.end()));
    std::erase(numbers, ' ');
    if (numbers.size() > kLongestList)
      numbers = fmt::format("({} of {}-{})", layers.size(), *layers.begin(), *layers.rbegin());
    const std::string module = path.before + numbers + path.after;
    return module.empty() ? path.leaf : fmt::format("{}: {}", module, path.leaf);
  }
};

/// Drops the wrappers that every repeated layer lies in, such as "network.model.", from all the names.
void drop_wrappers(std::vector<Draft>& drafts) {
  for (;;) {
    std::set<std::string> wrappers;
    for (const Draft& draft : drafts) {
      const std::string& name = draft.path.before;
      // The last word before the number stays.
      if (draft.path.layer) wrappers.insert(name.find('.') + 1 < name.size() ? name.substr(0, name.find('.') + 1) : "");
    }
    if (wrappers.size() != 1 || wrappers.begin()->empty()) return;
    const std::string& wrapper = *wrappers.begin();
    for (Draft& draft : drafts) {
      if ((draft.path.before + '.').starts_with(wrapper)) draft.path.before.erase(0, wrapper.size());
    }
  }
}

void charge(const PlacedInput& input, Part& part) {
  double& seconds = input.parameter ? part.weight_seconds : part.activation_seconds;
  for (const Transfer& transfer : input.forward) seconds += transfer.cost.seconds * (input.regather ? 2 : 1);
  for (const Transfer& transfer : input.backward) seconds += transfer.cost.seconds;
}

void charge(const PlacedOperator& each, Part& part) {
  part.compute_seconds += each.forward_seconds + each.backward_seconds;
  for (const PlacedInput& input : each.inputs) charge(input, part);
  for (const Transfer& transfer : each.statistics) part.activation_seconds += transfer.cost.seconds;
}

constexpr std::string_view kEmbeddings = "Embeddings are";

std::string_view kind_of(const PlacedOperator& each, bool has_weight) {
  if (each.attention || (!has_weight && std::ranges::count(each.splits, Split::Heads) > 0)) return "Attention is";
  if (!has_weight) return "Products of activations are";
  if (contains(each.op, "lstm") || contains(each.op, "gru") || contains(each.op, "rnn")) return "Recurrent layers are";
  if (contains(each.op, "embedding") || contains(each.op, "index_select")) return kEmbeddings;
  return contains(each.op, "conv") ? "Convolutions are" : "Linear layers are";
}

}  // namespace

std::string place_of(const Planning& planning, AxisSet axes) {
  const Cluster& cluster = planning.cluster;
  const int size = planning.plan.mesh.size_of(axes);
  if (size == cluster.devices())
    return fmt::format("over {} devices", size == 2 ? "both" : fmt::format("all {}", size));
  switch (planning.plan.mesh.reach(axes, cluster.per_node)) {
    case Reach::InsideNode:
      if (cluster.nodes == 1) return fmt::format("{} ways", size);
      return size == cluster.per_node ? "inside the node" : fmt::format("{} ways inside the node", size);
    case Reach::AcrossNodes: return size == cluster.nodes ? "across nodes" : fmt::format("across {} nodes", size);
    case Reach::Both: break;
  }
  std::set<int> nodes;
  std::vector<int> members{0};
  for (const GroupAxis axis : planning.plan.mesh.group(axes)) {
    for (std::size_t i = 0, more = members.size() * (axis.size - 1); i < more; ++i)
      members.push_back(members[i] + axis.stride);
  }
  for (const int member : members) nodes.insert(member / cluster.per_node);
  // Groups that do not line up with the nodes may straddle them even where the first does not.
  return nodes.size() > 1 ? fmt::format("{} ways across {} nodes", size, nodes.size()) : fmt::format("{} ways", size);
}

std::vector<Part> parts_of(const Planning& planning) {
  Weights weights(planning);
  std::vector<Draft> drafts;
  Part lead_in;
  std::size_t current = 0;
  for (const PlacedOperator& each : planning.plan.operators) {
    weights.pass(each);
    if (each.major) {
      Draft draft{path_of(each, weights.main_of(each) != nullptr),
                  {},
                  {.splits = each.splits,
                   .split = split_text(planning, each.splits),
                   .weights = planning.laid_out ? "" : weights.text(each),
                   .storage = planning.laid_out ? "" : weights.storage(each)}};
      const auto same = [&](const Draft& other) {
        return other.place() == draft.place() && other.path.leaf == draft.path.leaf;
      };
      current = std::ranges::find_if(drafts, same) - drafts.begin();
      if (current == drafts.size()) drafts.push_back(draft);
      if (draft.path.layer) drafts[current].layers.insert(*draft.path.layer);
      ++drafts[current].part.operators;
    }
    charge(each, drafts.empty() ? lead_in : drafts[current].part);
  }
  if (drafts.empty()) return {};
  drafts.front().absorb(lead_in);
  for (const PlacedInput& output : planning.plan.outputs) charge(output, drafts[current].part);

  std::vector<Draft> folded;
  for (const Draft& draft : drafts) {
    const auto same = [&](const Draft& other) {
      return other.place() == draft.place() && other.layers == draft.layers;
    };
    if (const auto sibling = std::ranges::find_if(folded, same); sibling != folded.end()) {
      sibling->path.leaf += ", " + draft.path.leaf;
      sibling->absorb(draft.part);
    } else {
      folded.push_back(draft);
    }
  }
  drop_wrappers(folded);
  std::vector<Part> parts;
  for (Draft& draft : folded) {
    draft.part.name = draft.name();
    parts.push_back(std::move(draft.part));
  }
  return parts;
}

std::vector<std::string> strategy_sentences(const Planning& planning) {
  std::vector<std::string> sentences = layout_sentences(planning);
  if (planning.laid_out && !planning.laid_out->per_operator) return sentences;
  if (planning.plan.mesh.rank() == 0) return {"There is one device, so nothing is split."};
  using Tally = std::map<std::string, double>;
  struct Kind {
    std::string_view subject;
    Tally splits;
    Tally weights;
  };
  std::vector<Kind> kinds;
  AxisSet repeating = planning.plan.mesh.all();
  Weights weights(planning);
  for (const PlacedOperator& each : planning.plan.operators) {
    weights.pass(each);
    if (!each.major) continue;
    for (int axis = 0; axis < planning.plan.mesh.rank(); ++axis) {
      if (each.splits[axis] != Split::None) repeating &= ~(1U << axis);
    }
    const PlacedInput* weight = weights.main_of(each);
    const std::string_view subject = kind_of(each, weight != nullptr);
    auto kind = std::ranges::find(kinds, subject, &Kind::subject);
    if (kind == kinds.end()) kind = kinds.insert(kind, {subject});
    // Megatron's pairs of layers alternate the two.
    std::vector<Split> splits = each.splits;
    for (const Split side : {Split::InputFeatures, Split::OutputFeatures})
      std::ranges::replace(splits, side, Split::Features);
    const double size =
        static_cast<double>(local_elements((weight != nullptr ? weight->tensor : each.outputs[0]).shape, {}, {}));
    kind->splits[split_text(planning, splits)] += size;
    if (weight != nullptr) kind->weights[weights.text(each)] += size;
  }

  const auto usual = [](const Tally& tally) {
    return std::ranges::max_element(tally, {}, &Tally::value_type::second)->first;
  };
  std::ranges::sort(kinds, {}, [](const Kind& kind) { return std::pair(kind.subject == kEmbeddings, kind.subject); });
  for (const Kind& kind : kinds) {
    const std::string split = usual(kind.splits);
    std::string sentence = fmt::format("{} {}{}{}", kind.subject, kind.splits.size() > 1 ? "mostly " : "",
                                       split.starts_with("by") ? "split " : "", split);
    if (!kind.weights.empty() && !planning.laid_out) {
      sentence += fmt::format("; weights {}{}", kind.weights.size() > 1 ? "mostly " : "", usual(kind.weights));
    }
    sentences.push_back(sentence + '.');
  }
  if (const int idle = planning.plan.mesh.size_of(repeating); idle > 1 && !kinds.empty()) {
    const int devices = planning.cluster.devices();
    sentences.push_back(fmt::format(
        "{} of the {} devices would be as fast: the others only repeat their work. A larger batch may use them all.",
        devices / idle, devices));
  }
  return sentences;
}

}  // namespace eaves::report::planned
