// A model's forward pass as operators on tensors. docs/reference/formats/eaves.graph.md describes the file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/tensor.h"

namespace eaves::model {

enum class Role : std::uint8_t {
  Input,
  Parameter,  ///< Tied weights are one.
  Buffer,     ///< Constants too.
  Activation,
};

struct Value {
  std::string name;  ///< Unique. A parameter's or a buffer's is its name in the module: "layers.0.mlp.up.weight".
  Role role = Role::Activation;
  DType dtype = DType::Unknown;
  Shape shape;
  /// A parameter that is not frozen, or an activation through which a gradient flows back to one.
  bool needs_gradient = false;
};

struct NodeArgument {
  Argument::Kind kind = Argument::Kind::Other;
  std::vector<int> values;  ///< Indices into Graph::values: one for a tensor, several for a list.
  std::string text;         ///< Anything else, as Python prints it.
};

struct Node {
  std::string name;                     ///< Unique.
  std::string op;                       ///< "aten::linear", with no overload.
  std::string module;                   ///< The innermost module's path, "layers.0.mlp.up"; empty at the top.
  std::string module_type;              ///< Its class: "Linear".
  std::vector<NodeArgument> arguments;  ///< All of them, in the schema's order, with defaults filled in.
  std::vector<int> outputs;             ///< New values, also where the operator works in place.
  bool copies = false;                  ///< A reshape that its input's layout forces to copy.
};

struct Graph {
  std::string name;
  std::vector<Value> values;
  std::vector<Node> nodes;   ///< Each after those that make its arguments.
  std::vector<int> outputs;  ///< A floating-point scalar among them is the loss.
  /// Exported from a module, so its plan can be run. A graph built from a config only stands for such a module.
  bool exported = false;

  struct Update {
    int buffer = 0;
    int value = 0;
  };
  /// What the forward pass leaves in buffers that it writes to, such as a count of batches. No node need use it.
  std::vector<Update> updates;
  std::vector<std::string> notes;  ///< What it leaves out of the model that the user named. They are not stored.
};

// A mixture of experts in a graph that is built from a config: tokens go to their experts, and come back.
inline constexpr std::string_view kDispatch = "eaves::dispatch";
inline constexpr std::string_view kExpertLinear = "eaves::expert_linear";
inline constexpr std::string_view kCombine = "eaves::combine";

/// Reads what `eaves.export` wrote. Throws Error, starting with `source`, for anything that `check_graph` refuses too.
Graph parse_graph(std::string_view text, std::string_view source);

/// Throws Error, starting with `source`, unless names are unique, indices are in range, every activation is made once
/// and before it is used, and no tensor has more than 2^56 elements.
void check_graph(const Graph& graph, std::string_view source);

/// Frozen ones included.
std::int64_t parameter_count(const Graph& graph);
/// The same without the experts that one token does not go to.
std::int64_t active_parameter_count(const Graph& graph);

}  // namespace eaves::model
