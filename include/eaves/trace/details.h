// Decodes an event's details. They are interned as text, so a million calls with one shape are decoded once.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/tensor.h"

namespace eaves::trace {

struct CollectiveDetails {
  std::string name;  ///< As PyTorch spells it: "allreduce", "_allgather_base".
  std::optional<std::int64_t> input_elements;
  std::optional<std::int64_t> output_elements;
  DType dtype = DType::Unknown;
  std::optional<int> group_size;
  std::string group;  ///< The group's name and ranks, equal on all its members; empty when not recorded.
};

/// The part of a training step that a graph's node belongs to, going by its name or its thread.
enum class NodeStage : std::uint8_t { Unknown, Loading, Forward, Backward, Optimizer };

struct FusedCall {
  std::string operation;
  std::vector<Argument> arguments;
};

struct Details {
  std::optional<std::vector<Argument>> arguments;  ///< Nothing when shapes were not recorded.
  std::optional<CollectiveDetails> collective;

  // Only TensorFlow's and XLA's operators have these. Their arguments are a list of inputs, a list of outputs, and
  // then any values.
  std::string operation;  ///< Its name in the operator table: "tf::MatMul", "hlo::dot".
  NodeStage stage = NodeStage::Unknown;
  bool recomputed = false;  ///< Forward work that `jax.checkpoint` runs again.
  std::vector<FusedCall> fused;

  // As the compiler counts a kernel that it generated.
  std::optional<std::int64_t> counted_flops;
  std::optional<std::int64_t> counted_bytes;
  std::optional<std::int64_t> counted_matrix_flops;
  std::int64_t recomputed_flops = 0;
  std::optional<std::vector<std::string>> fused_operators;  ///< Only where `eaves profile` described the kernel.

  std::string kernel;         ///< What a launch launches, where the runtime says.
  std::string launch_config;  ///< Like "grid: 4 × 1 × 1; block: 128 × 1 × 1"; see ReadOptions::launch_configs.
};

/// `text` is an entry of Trace::details.
Details decode_details(std::string_view text);

/// The reverse, for an operator of TensorFlow or XLA.
std::string encode_details(const Details& details);

}  // namespace eaves::trace
