#include "layers.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace eaves::plan {
namespace {

std::vector<std::string> layer_paths(const Outline& outline) {
  std::vector<std::string> paths;
  for (int layer = 1; layer <= outline.layers(); ++layer) paths.push_back(outline.blocks[layer].path);
  if (std::set(paths.begin(), paths.end()).size() < paths.size()) return {};
  for (std::size_t index = 0; index < outline.nodes.size(); ++index) {
    for (const Port& port : outline.nodes[index].operation.inputs) {
      const Value& value = outline.value(port.value);
      if (value.role != Role::Parameter) continue;
      const std::string& reader = outline.graph->nodes[index].module;
      const int block = outline.nodes[index].block;
      const auto owns = [&](const std::string& path) { return is_within(value.name, path); };
      const bool in_layer = outline.is_layer(block) && is_within(reader, paths[block - 1]);
      if (in_layer ? !owns(paths[block - 1]) : std::ranges::any_of(paths, owns)) return {};
    }
  }
  return paths;
}

/// The tensors that depend on a weight, and that `block` takes from earlier ones.
std::set<int> entering(const Outline& outline, int block) {
  std::set<int> values;
  for (int node = outline.blocks[block].first; node < outline.blocks[block].end; ++node) {
    for (const Port& port : outline.nodes[node].operation.inputs) {
      const int maker = outline.tensors[port.value].maker;
      if (maker >= 0 && outline.nodes[maker].block < block && outline.nodes[maker].site != TensorFacts::kNowhere)
        values.insert(port.value);
    }
  }
  return values;
}

}  // namespace

bool is_within(std::string_view path, std::string_view parent) {
  return path.starts_with(parent) && (path.size() == parent.size() || path[parent.size()] == '.');
}

LayerFacts layer_facts_of(const Outline& outline) {
  LayerFacts facts{.paths = layer_paths(outline)};
  if (facts.paths.empty()) return {.unchained = "its layers are not modules that alone read their weights"};
  const Shape* passed = nullptr;
  for (int block = 1; block <= outline.layers() + 1; ++block) {
    const std::set<int> values = entering(outline, block);
    const Block& own = outline.blocks[block];
    const auto is_inside = [&](const Node& node) {
      return !outline.is_layer(block) || is_within(node.module, own.path);
    };
    const Shape* shape = values.size() == 1 ? &outline.value(*values.begin()).shape : nullptr;
    if (shape == nullptr || shape->size() != 3 || (passed != nullptr && *passed != *shape) ||
        outline.nodes[outline.tensors[*values.begin()].maker].block != block - 1 ||
        !std::ranges::all_of(std::span(outline.graph->nodes).subspan(own.first, own.end - own.first), is_inside)) {
      facts.unchained = fmt::format("{} takes more than the result of the layer before it",
                                    outline.is_layer(block) ? own.path : "the head");
      return facts;
    }
    passed = shape;
    facts.width = shape->back();
  }
  return facts;
}

}  // namespace eaves::plan
