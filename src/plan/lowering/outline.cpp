#include "outline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/base/units.h"

namespace eaves::plan {
namespace {

constexpr int kDeepestLayerList = 3;

/// A module's path up to its `depth`th number: "model.layers.3" or "encoder.layer_3". Empty if it has fewer.
std::string_view numbered_prefix(std::string_view path, int depth) {
  for (std::size_t start = 0; start < path.size();) {
    const std::size_t end = std::min(path.find('.', start), path.size());
    const std::string_view name = path.substr(start, end - start);
    if (parse_integer(name.substr(name.rfind('_') + 1)) && --depth == 0) return path.substr(0, end);
    start = end + 1;
  }
  return {};
}

class Outliner {
 public:
  explicit Outliner(const Graph& graph) : graph_(graph), out_{.graph = &graph} {}

  Outline build() && {
    out_.warnings = graph_.notes;
    read_sources();
    out_.nodes.reserve(graph_.nodes.size());
    for (const Node& node : graph_.nodes) read_node(node);
    for (std::size_t index = out_.nodes.size(); index-- > 0;) follow_batch_back(out_.nodes[index]);
    find_blocks();
    for (Block& block : out_.blocks) find_scores(block);
    find_homes();
    follow_sequence();
    find_sites();
    classify_blocks();
    count_work();
    return std::move(out_);
  }

 private:
  void read_sources() {
    out_.tensors.resize(graph_.values.size());
    bool trains = false;
    const Batch batch = batch_of(graph_);
    for (int index = 0; const Value& value : graph_.values) {
      TensorFacts& facts = out_.tensors[index];
      facts.storage = index++;
      trains = trains || (value.role == Role::Parameter && value.needs_gradient);
      if (value.role != Role::Input || value.shape.empty()) continue;
      if (out_.batch == 0) {
        out_.batch = batch.size;
        if (value.shape.size() == 2 && value.dtype < DType::Float8) out_.sequence = value.shape[1 - batch.dim];
      }
      facts.from_inputs = true;
      if (const auto dim = batch.dim_in(value)) facts.batch = Cut{*dim};
    }
    if (out_.batch == 0)
      throw Error(graph_.name + " has no input with a batch dimension, so there is nothing to split");
    if (!trains) throw Error(graph_.name + " has no parameter that needs a gradient, so there is nothing to train");
  }

  void read_node(const Node& node) {
    const int index = static_cast<int>(out_.nodes.size());
    NodeFacts& facts = out_.nodes.emplace_back(NodeFacts{operation_of(graph_, node)});
    const Operation& operation = facts.operation;
    const auto from_inputs =
        std::ranges::count_if(operation.inputs, [&](const Port& port) { return out_.tensors[port.value].from_inputs; });
    for (const Port& port : operation.outputs) {
      out_.tensors[port.value] = {
          .storage = operation.aliases ? out_.tensors[operation.inputs[0].value].storage : port.value,
          .maker = index,
          .from_inputs = from_inputs > 0};
    }
    follow_batch(facts, operation.inputs, operation.outputs);
    // With no rule, nothing ties the results to the inputs. One that starts with the batch's size is taken to hold it.
    for (const Port& port : operation.outputs) {
      const Shape& shape = out_.value(port.value).shape;
      if (!operation.known && from_inputs > 0 && !shape.empty() && shape[0] % out_.batch == 0) {
        out_.tensors[port.value].batch = Cut{};
      }
    }
    if (!operation.known) follow_batch(facts, operation.outputs, {});

    const auto is_matrix = [](const ops::Term& term) { return term.unit == ops::Unit::Matrix; };
    const auto is_weight = [&](const Port& port) { return out_.is_weight(port.value); };
    facts.matrix = std::ranges::any_of(operation.model.terms, is_matrix);
    facts.attention = operation.model.family == ops::Family::Attention ||
                      (operation.model.family == ops::Family::Contraction && from_inputs > 1 &&
                       std::ranges::none_of(operation.inputs, is_weight));
    facts.loss = node.op == "aten::cross_entropy_loss" && operation.known;
    for (int port = 0; const Port& input : operation.inputs) {
      TensorFacts& tensor = out_.tensors[input.value];
      if (tensor.readers++ == 0) tensor.first_reader = index;
      if (operation.model.family == ops::Family::Contraction && is_weight(input) && input.dims.size() >= 2 &&
          !input.addend)
        facts.weight = port;
      const bool has_maker = tensor.maker != TensorFacts::kNowhere;
      facts.routed =
          facts.routed || (has_maker && out_.nodes[tensor.maker].routed && graph_.nodes[tensor.maker].op != kCombine);
      ++port;
    }
    facts.routed = operation.known && (facts.routed || node.op == kDispatch);
    if (facts.routed && facts.weight) out_.experts = out_.value(operation.inputs[*facts.weight].value).shape[0];
  }

  /// From the tokens or, in a model that reads none, from what enters its first layer.
  void follow_sequence() {
    for (NodeFacts& facts : out_.nodes) {
      const Operation& operation = facts.operation;
      for (const Port& port : operation.inputs) {
        TensorFacts& tensor = out_.tensors[port.value];
        const bool starts = out_.sequence ? out_.value(port.value).role == Role::Input && port.dims.size() == 2
                                          : facts.block == 1 && port.dims.size() == 3;
        if (!tensor.sequence && starts && tensor.batch && tensor.batch->index < 2)
          tensor.sequence = Cut{1 - tensor.batch->index};
        const std::optional<Cut> factor =
            tensor.sequence ? factor_cut(operation, port, *tensor.sequence) : std::nullopt;
        if (!factor) continue;
        if (operation.model.factors[factor->index].kind == ops::FactorKind::Unsplittable && !facts.attention) break;
        facts.sequence_factor = factor->index;
        for (const Port& output : operation.outputs)
          out_.tensors[output.value].sequence = dimension_cut(operation, output, *factor);
        break;
      }
    }
  }

  void find_sites() {
    out_.program = program_of(graph_, false);
    for (int index = 0; const Site& site : out_.program.sites) {
      if (site.node >= 0) out_.nodes[site.node].site = index;
      ++index;
    }
    const auto is_elementwise = [](const NodeFacts& facts) {
      return facts.operation.model.family == ops::Family::Pointwise;
    };
    for (NodeFacts& facts : out_.nodes) {
      const TensorFacts& result = out_.tensors[facts.operation.outputs.front().value];
      facts.fusable = is_elementwise(facts) && result.readers == 1 && is_elementwise(out_.nodes[result.first_reader]) &&
                      out_.nodes[result.first_reader].block == facts.block;
    }
  }

  void follow_batch(NodeFacts& facts, const std::vector<Port>& from, const std::vector<Port>& to) {
    for (const Port& source : from) {
      const std::optional<Cut> dim = out_.tensors[source.value].batch;
      const std::optional<Cut> factor = dim ? factor_cut(facts.operation, source, *dim) : std::nullopt;
      if (!factor) continue;
      if (std::ranges::count(facts.batch_factors, factor->index) == 0) facts.batch_factors.push_back(factor->index);
      for (const Port& target : to) {
        std::optional<Cut>& cut = out_.tensors[target.value].batch;
        if (!cut && out_.value(target.value).role == Role::Activation) {
          cut = dimension_cut(facts.operation, target, *factor);
        }
      }
    }
  }

  /// A mask or a class token is made at the batch's size without reading any input.
  void follow_batch_back(NodeFacts& facts) { follow_batch(facts, facts.operation.outputs, facts.operation.inputs); }

  /// Of the nested lists of modules, the outermost in which several members attend.
  [[nodiscard]] int depth_of_layers() const {
    for (int depth = 1; depth <= kDeepestLayerList; ++depth) {
      std::set<std::string_view> members;
      for (std::size_t index = 0; index < out_.nodes.size(); ++index) {
        if (out_.nodes[index].attention) members.insert(numbered_prefix(graph_.nodes[index].module, depth));
      }
      members.erase("");
      if (members.size() > 1) return depth;
    }
    return 1;
  }

  void find_blocks() {
    const int depth = depth_of_layers();
    const int count = static_cast<int>(graph_.nodes.size());
    const auto path_of = [&](int node) { return numbered_prefix(graph_.nodes[node].module, depth); };
    // In a transformer, a numbered module before the first that attends, or after the last, is not a layer.
    int first = count;
    int last = -1;
    for (int node = 0; node < count; ++node) {
      if (!out_.nodes[node].attention || path_of(node).empty()) continue;
      first = std::min(first, node);
      last = node;
    }
    out_.transformer = last >= 0;

    std::vector<int> starts{0};
    std::string_view current;
    int end = count;
    for (int node = 0; node < count; ++node) {
      const std::string_view path = path_of(node);
      if (path.empty()) continue;
      if (out_.transformer && ((node < first && path != path_of(first)) || (node > last && path != path_of(last)))) {
        continue;
      }
      if (path != current) starts.push_back(node);
      current = path;
      end = node + 1;
    }
    starts.insert(starts.end(), {end, count});
    for (int block = 0; std::cmp_less(block + 1, starts.size()); ++block) {
      out_.blocks.push_back({starts[block], starts[block + 1]});
      if (block > 0 && std::cmp_less(block + 2, starts.size())) out_.blocks.back().path = path_of(starts[block]);
      for (int node = starts[block]; node < starts[block + 1]; ++node) out_.nodes[node].block = block;
    }
  }

  void find_scores(Block& block) {
    std::optional<int> opened;
    for (int node = block.first; node < block.end; ++node) {
      const NodeFacts& facts = out_.nodes[node];
      if (!facts.attention || facts.operation.model.family == ops::Family::Attention) continue;
      for (int inside = opened.value_or(node + 1); inside <= node; ++inside) {
        out_.nodes[inside].scores = block.has_scores = true;
      }
      opened = opened ? std::nullopt : std::optional(node);
    }
  }

  void read_in(int block, const Port& port) {
    const int storage = out_.tensors[port.value].storage;
    TensorFacts& facts = out_.tensors[storage];
    const int made_in = facts.maker == TensorFacts::kNowhere ? TensorFacts::kNowhere : out_.nodes[facts.maker].block;
    if (facts.home == TensorFacts::kNowhere || facts.home == made_in) facts.home = block;
    const bool ties_the_ends = facts.home == 0 && block == out_.layers() + 1;
    if (out_.is_weight(storage) && facts.home != block && !ties_the_ends) {
      out_.shared_parameter = out_.value(storage).name;
    }
    facts.last_block = block;
    facts.saved = facts.saved || port.saved;
  }

  void find_homes() {
    for (const NodeFacts& node : out_.nodes) {
      for (const Port& port : node.operation.inputs) read_in(node.block, port);
      for (const Port& port : node.operation.outputs) read_in(node.block, port);
    }
    for (std::size_t index = 0; index < out_.tensors.size(); ++index) {
      const TensorFacts& facts = out_.tensors[index];
      const Value& value = graph_.values[index];
      // What no gradient flows through, such as a mask, each stage can make for itself.
      if (facts.maker == TensorFacts::kNowhere || !facts.from_inputs) continue;
      if (!value.needs_gradient && facts.last_block != facts.home) continue;
      for (int block = out_.nodes[facts.maker].block; block < facts.last_block; ++block) {
        out_.blocks[block].crossing_bytes += whole_bytes(value);
      }
    }
  }

  void describe(const Block& block, int index, const Port& port, std::string& key) const {
    const Value& value = out_.value(port.value);
    const TensorFacts& storage = out_.storage_of(port.value);
    const int maker = out_.tensors[port.value].maker;
    fmt::format_to(std::back_inserter(key), "({} {} {} {} {:d}{:d}{:d}{:d}{:d})", fmt::join(value.shape, ","),
                   static_cast<int>(value.dtype), static_cast<int>(value.role), std::max(maker - block.first, -1),
                   value.needs_gradient, storage.saved, storage.home == index, storage.last_block > index,
                   out_.tensors[port.value].batch.has_value());
  }

  void classify_blocks() {
    std::unordered_map<std::string, int> kinds;
    for (int index = 0; Block & block : out_.blocks) {
      std::string key = index == 0 || index > out_.layers() ? std::to_string(index) : "";
      for (int node = block.first; node < block.end; ++node) {
        key += graph_.nodes[node].op;
        for (const NodeArgument& argument : graph_.nodes[node].arguments) key.append(argument.text) += ';';
        for (const Port& port : out_.nodes[node].operation.inputs) describe(block, index, port, key);
        for (const Port& port : out_.nodes[node].operation.outputs) describe(block, index, port, key);
      }
      const auto [found, added] = kinds.try_emplace(std::move(key), out_.kinds.size());
      if (added) out_.kinds.push_back(index);
      block.kind = found->second;
      ++index;
    }
  }

  void add_model_work(const KernelWork& work) {
    const auto alike = std::ranges::find_if(out_.model_work, [&](const KernelWork& each) {
      return each.family == work.family && each.dtype == work.dtype;
    });
    if (alike == out_.model_work.end()) {
      out_.model_work.push_back(work);
    } else {
      alike->matrix_flops += work.matrix_flops;
    }
  }

  void count_work() {
    std::map<DType, double> by_dtype;
    std::map<std::string_view, int> unknown;
    for (std::size_t index = 0; index < out_.nodes.size(); ++index) {
      const NodeFacts& node = out_.nodes[index];
      if (!node.operation.known) ++unknown[graph_.nodes[index].op];
      if (!node.matrix) continue;
      add_model_work(model_work(graph_, node.operation));
      const PassWork work = work_of(graph_, node.operation, {});
      for (const auto* pass : {&work.forward, &work.backward}) {
        for (const KernelWork& kernel : *pass) {
          by_dtype[kernel.dtype] += kernel.matrix_flops;
          out_.matrix_flops += kernel.matrix_flops;
        }
      }
    }
    const auto most = std::ranges::max_element(by_dtype, {}, [](const auto& entry) { return entry.second; });
    out_.dtype =
        most != by_dtype.end() ? most->first : std::ranges::find(graph_.values, Role::Parameter, &Value::role)->dtype;
    for (const auto& [op, calls] : unknown) {
      out_.warnings.push_back(fmt::format("{} has no cost model, so its {} estimated from memory traffic alone", op,
                                          counted(calls, "call is", "calls are")));
    }
  }

  const Graph& graph_;
  Outline out_;
};

}  // namespace

double elements_of(const Value& value) {
  double count = 1;
  for (const std::int64_t size : value.shape) count *= static_cast<double>(size);
  return count;
}

bool Outline::takes_fp8(int node) const {
  constexpr std::int64_t kNarrowestMatrix = 512;
  const NodeFacts& facts = nodes[node];
  if (!facts.weight || !is_layer(facts.block)) return false;
  const Shape& shape = value(facts.operation.inputs[*facts.weight].value).shape;
  return std::min(shape.end()[-1], shape.end()[-2]) >= kNarrowestMatrix;
}

Outline outline_of(const Graph& graph) { return Outliner(graph).build(); }

}  // namespace eaves::plan
