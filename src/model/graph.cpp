#include "eaves/model/graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "eaves/base/error.h"

namespace eaves::model {
namespace {

constexpr std::size_t kLargestRank = 64;
// Leaves room to multiply by an element's bytes and its optimizer state.
constexpr std::int64_t kMostElements = std::int64_t{1} << 56;

// Past the limit if the tensor is too large, even when another of its sizes is 0.
std::int64_t bounded_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size > kMostElements / count) return kMostElements + 1;
    count *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::find(shape, 0) != shape.end() ? 0 : count;
}

class Checker {
 public:
  Checker(const Graph& graph, std::string_view source) : graph_(graph), source_(source) {}

  void run() {
    check_values();
    std::unordered_set<std::string_view> names;
    for (const Node& node : graph_.nodes) {
      if (!names.insert(node.name).second) fail(fmt::format("two nodes are named '{}'", node.name));
      check(node);
    }
    for (std::size_t i = 0; i < made_.size(); ++i) {
      if (!made_[i]) fail(fmt::format("no node outputs the activation '{}'", graph_.values[i].name));
    }
    if (graph_.outputs.empty()) fail("the graph has no outputs");
    for (const int output : graph_.outputs) check_index(output, "outputs");
    for (const Graph::Update& update : graph_.updates) {
      const Value& buffer = check_index(update.buffer, "updates");
      if (buffer.role != Role::Buffer || buffer.shape != check_index(update.value, "updates").shape) {
        fail(fmt::format("updates: '{}' is not a buffer with the shape of its new value", buffer.name));
      }
    }
  }

 private:
  [[noreturn]] void fail(const std::string& problem) const { throw Error(fmt::format("{}: {}", source_, problem)); }

  const Value& check_index(int index, std::string_view where) const {  // NOLINT(modernize-use-nodiscard)
    if (index < 0 || std::cmp_greater_equal(index, graph_.values.size())) {
      fail(fmt::format("'{}' refers to value {}, and there are {}", where, index, graph_.values.size()));
    }
    return graph_.values[index];
  }

  void check_values() {
    std::unordered_set<std::string_view> names;
    std::int64_t parameters = 0;
    for (const Value& value : graph_.values) {
      const auto refuse = [&](std::string_view problem) { fail(fmt::format("value '{}' {}", value.name, problem)); };
      if (!names.insert(value.name).second) refuse("is listed twice");
      if (value.dtype == DType::Unknown) refuse("has no known type");
      if (value.shape.size() > kLargestRank) refuse("has more than 64 dimensions");
      if (std::ranges::any_of(value.shape, [](std::int64_t size) { return size < 0; })) refuse("has a negative size");
      if (bounded_count(value.shape) > kMostElements) refuse("has more than 2^56 elements");
      if (value.role == Role::Parameter) parameters += bounded_count(value.shape);
      if (parameters > kMostElements) fail("the parameters have more than 2^56 elements");
      const bool trainable = value.role == Role::Parameter || value.role == Role::Activation;
      if (value.needs_gradient && (!trainable || value.dtype < DType::Float8)) refuse("cannot have a gradient");
      made_.push_back(value.role != Role::Activation);
    }
  }

  void check(const Node& node) {
    for (const NodeArgument& argument : node.arguments) {
      for (const int index : argument.values) {
        const Value& value = check_index(index, node.name);
        if (!made_[index]) fail(fmt::format("node '{}' uses '{}' before any node outputs it", node.name, value.name));
      }
    }
    if (node.outputs.empty()) fail(fmt::format("node '{}' has no outputs", node.name));
    const bool takes_none = std::ranges::all_of(node.arguments, [](const auto& each) { return each.values.empty(); });
    for (const int index : node.outputs) {
      const Value& value = check_index(index, node.name);
      if (takes_none && value.needs_gradient) {
        fail(
            fmt::format("node '{}' has a gradient but takes no tensor; an index in quotes is read as text", node.name));
      }
      if (made_[index]) fail(fmt::format("node '{}' outputs '{}', which is already defined", node.name, value.name));
      made_[index] = true;
    }
  }

  const Graph& graph_;
  std::string_view source_;
  std::vector<bool> made_;
};

}  // namespace

void check_graph(const Graph& graph, std::string_view source) { Checker(graph, source).run(); }

std::int64_t parameter_count(const Graph& graph) {
  std::int64_t count = 0;
  for (const Value& value : graph.values) count += value.role == Role::Parameter ? bounded_count(value.shape) : 0;
  return count;
}

std::int64_t active_parameter_count(const Graph& graph) {
  std::int64_t count = parameter_count(graph);
  for (const Node& node : graph.nodes) {
    const Shape& copies = graph.values[node.outputs.front()].shape;
    if (node.op != kExpertLinear || copies.size() < 2) continue;
    for (const NodeArgument& argument : node.arguments) {
      for (const int index : argument.values) {
        const Value& stack = graph.values[index];
        if (stack.role != Role::Parameter || stack.shape.empty() || stack.shape[0] <= copies.end()[-2]) continue;
        count -= bounded_count(stack.shape) / stack.shape[0] * (stack.shape[0] - copies.end()[-2]);
      }
    }
  }
  return count;
}

}  // namespace eaves::model
