// Writes a graph layer by layer, for models that are known without PyTorch.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/model/graph.h"

namespace eaves::model {

/// An argument that is no tensor, from its text as Python prints it.
NodeArgument literal(std::string text);
NodeArgument literal(const Shape& integers);
inline NodeArgument tensor(int value) { return {Argument::Kind::Tensor, {value}}; }

/// Tensors are indices into Graph::values. A layer's `path` is its module's, and starts its parameters' names.
class GraphBuilder {
 public:
  GraphBuilder(std::string name, DType dtype);

  [[nodiscard]] Shape shape(int value) const { return graph_.values[value].shape; }
  int source(Role role, std::string name, Shape shape, DType dtype);
  int parameter(std::string name, Shape shape) {
    return source(Role::Parameter, std::move(name), std::move(shape), dtype_);
  }

  /// Whether the next parameters are trained.
  void set_trainable(bool trainable) { trainable_ = trainable; }
  /// The module that the next nodes belong to.
  void enter(std::string path, std::string_view type);
  /// An ATen operator unless `op` has a namespace. Its output has the type of its first argument, unless one is given.
  int call(std::string_view op, std::vector<NodeArgument> arguments, Shape shape, DType dtype = DType::Unknown);
  /// The same for an output with the shape of `x`, which is the first argument.
  int map(std::string_view op, int x, std::vector<NodeArgument> rest = {});

  int add(int x, int y) { return map("add", x, {tensor(y), literal("1")}); }
  int reshape(int x, const Shape& to, bool copies = false);
  int transpose(int x, int first, int second);
  /// Nothing is added for a rate of 0.
  int dropout(int x, double rate);
  int linear(const std::string& path, int x, std::int64_t features, bool bias);
  int linear_with(const std::string& path, int x, int weight, NodeArgument bias);

  /// The mean loss of `scores`, whose classes are dimension 1.
  int cross_entropy(int scores, int labels);
  Graph finish(int loss) &&;

 private:
  Graph graph_;
  DType dtype_;
  bool trainable_ = true;
  std::string module_;
  std::string module_type_;
  std::map<std::string, int, std::less<>> counts_;
};

}  // namespace eaves::model
