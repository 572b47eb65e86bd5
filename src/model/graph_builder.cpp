#include "eaves/model/graph_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "eaves/base/text.h"

namespace eaves::model {

NodeArgument literal(std::string text) {
  using enum Argument::Kind;
  const bool scalar = text == "True" || text == "False" || parse_number(text);
  const Argument::Kind kind = text.starts_with('[') ? ScalarList : Other;
  return {scalar ? Scalar : kind, {}, std::move(text)};
}

NodeArgument literal(const Shape& integers) {
  std::string text;
  for (const std::int64_t each : integers) text += (text.empty() ? "" : ", ") + std::to_string(each);
  return literal("[" + text + "]");
}

GraphBuilder::GraphBuilder(std::string name, DType dtype) : graph_{.name = std::move(name)}, dtype_(dtype) {}

int GraphBuilder::source(Role role, std::string name, Shape shape, DType dtype) {
  graph_.values.push_back({std::move(name), role, dtype, std::move(shape), role == Role::Parameter && trainable_});
  return static_cast<int>(graph_.values.size()) - 1;
}

void GraphBuilder::enter(std::string path, std::string_view type) {
  module_ = std::move(path);
  module_type_ = type;
}

int GraphBuilder::call(std::string_view op, std::vector<NodeArgument> arguments, Shape shape, DType dtype) {
  const bool qualified = contains(op, "::");
  std::string name(qualified ? op.substr(op.rfind(':') + 1) : op);
  if (const int earlier = counts_[name]++; earlier > 0) name += fmt::format("_{}", earlier);
  if (dtype == DType::Unknown) dtype = graph_.values[arguments.at(0).values.at(0)].dtype;
  const int output = source(Role::Activation, name, std::move(shape), dtype);
  graph_.values[output].needs_gradient = std::ranges::any_of(arguments, [this](const NodeArgument& argument) {
    return !argument.values.empty() && graph_.values[argument.values[0]].needs_gradient;
  });
  graph_.nodes.push_back({std::move(name),
                          fmt::format("{}{}", qualified ? "" : "aten::", op),
                          module_,
                          module_type_,
                          std::move(arguments),
                          {output}});
  return output;
}

int GraphBuilder::map(std::string_view op, int x, std::vector<NodeArgument> rest) {
  rest.insert(rest.begin(), tensor(x));
  return call(op, std::move(rest), shape(x));
}

int GraphBuilder::reshape(int x, const Shape& to, bool copies) {
  const int output = call("reshape", {tensor(x), literal(to)}, to);
  graph_.nodes.back().copies = copies;
  return output;
}

int GraphBuilder::transpose(int x, int first, int second) {
  Shape to = shape(x);
  std::swap(to.at(first), to.at(second));
  return call("transpose", {tensor(x), literal(std::to_string(first)), literal(std::to_string(second))}, to);
}

int GraphBuilder::dropout(int x, double rate) {
  return rate > 0 ? map("dropout", x, {literal(fmt::format("{}", rate)), literal("True")}) : x;
}

int GraphBuilder::linear(const std::string& path, int x, std::int64_t features, bool bias) {
  const int weight = parameter(path + ".weight", {features, shape(x).back()});
  return linear_with(path, x, weight, bias ? tensor(parameter(path + ".bias", {features})) : literal("None"));
}

int GraphBuilder::linear_with(const std::string& path, int x, int weight, NodeArgument bias) {
  Shape to = shape(x);
  to.back() = shape(weight).front();
  enter(path, "Linear");
  return call("linear", {tensor(x), tensor(weight), std::move(bias)}, to);
}

int GraphBuilder::cross_entropy(int scores, int labels) {
  enter("", "");
  return call("cross_entropy_loss",
              {tensor(scores), tensor(labels), literal("None"), literal("1"), literal("-100"), literal("0.0")}, {});
}

Graph GraphBuilder::finish(int loss) && {
  graph_.outputs = {loss};
  check_graph(graph_, graph_.name);
  return std::move(graph_);
}

}  // namespace eaves::model
