// One way to train a model on a mesh, with every collective that it takes, and what it is estimated to cost.
#pragma once

#include <string>
#include <vector>

#include "eaves/plan/model.h"
#include "eaves/plan/reshard.h"

namespace eaves::plan {

struct Transfer {
  Move move;
  double bytes = 0;  ///< The collective's size; 0 for a move that each device makes alone.
  CollectiveCost cost;
};

struct PlacedTensor {
  std::string name;
  Shape shape;
  DType dtype = DType::Unknown;
  Layout layout;
};

struct PlacedParameter {
  PlacedTensor tensor;  ///< Its gradient and optimizer state lie the same way.
  bool trainable = false;
};

/// A tensor as an operator takes it.
struct PlacedInput {
  PlacedTensor tensor;
  bool parameter = false;
  std::vector<Transfer> forward;   ///< From where its producer left it.
  std::vector<Transfer> backward;  ///< Of its gradient.
  bool regather = false;           ///< The copy is dropped after use, and `forward` repeated in the backward pass.
};

/// What an operator does along one axis.
enum class Split : std::uint8_t {
  None,
  Batch,
  Sequence,
  Heads,
  Space,
  Features,  ///< Of an operator without a weight matrix.
  OutputFeatures,
  InputFeatures,
  Vocabulary,
};
/// "replicated", "batch", "output features", ...
std::string_view to_string(Split split);

/// The operator that brings a tensor into one layout for several consumers, and adds up their gradients.
inline constexpr std::string_view kShareOperator = "eaves::share";

struct PlacedOperator {
  std::string name;
  std::string op;
  std::string module;
  bool whole = false;  ///< It depends on no parameter, as a mask does: every device computes all of it.
  bool major = false;  ///< A matrix product, a convolution, attention or an embedding.
  bool attention = false;
  std::vector<Split> splits;
  std::vector<PlacedInput> inputs;  ///< One for each tensor argument, in order.
  std::vector<PlacedTensor> outputs;
  /// Batch normalisation's all-reduces, forward and then backward, and the gathering of its running statistics.
  std::vector<Transfer> statistics;
  std::vector<std::string> arguments;  ///< As NodeArgument::text, so that a runtime can tell one call from another.
  double forward_seconds = 0;
  double backward_seconds = 0;
};

/// Seconds a step. In a plan of one pass nothing overlaps. Under a layout, communication is what compute does not hide.
struct TimeByCause {
  double forward = 0;
  double backward = 0;
  double optimizer = 0;
  double activations = 0;  ///< Resharding them and their gradients.
  double weights = 0;      ///< Gathering them.
  double gradients = 0;    ///< Reducing them and, under a layout, gathering weights too.
  double recompute = 0;
  double waiting = 0;  ///< For other stages, the host and the slowest replica.

  [[nodiscard]] double compute() const { return forward + backward + recompute + optimizer; }
  [[nodiscard]] double communication() const { return activations + weights + gradients; }
  [[nodiscard]] double total() const { return compute() + communication() + waiting; }
  /// The least that a runtime which prefetches weights and reduces gradients behind the compute could take.
  [[nodiscard]] double overlapped() const;
};

/// Bytes on the fullest device, as the backward pass starts.
struct MemoryByCause {
  double weights = 0;  ///< Buffers too.
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;
  double gathered = 0;  ///< Copies of sharded weights, kept for the backward pass.
  double working = 0;   ///< The largest activation and the largest weight that pass through, with their gradients.
  double reserve = 0;   ///< Under a layout, the allocator's idle blocks.

  [[nodiscard]] double total() const {
    return weights + gradients + optimizer + activations + gathered + working + reserve;
  }
};

/// A step's bytes, counted as CollectiveCost counts them.
struct Traffic {
  double sent_bytes = 0;
  double intra_bytes = 0;
  double inter_bytes = 0;
  int collectives = 0;
};

struct Plan {
  Mesh mesh;
  std::vector<PlacedTensor> inputs;
  std::vector<PlacedTensor> buffers;
  std::vector<PlacedParameter> parameters;
  std::vector<PlacedOperator> operators;
  std::vector<PlacedInput> outputs;
  double bucket_bytes = 0;  ///< Smaller weights and gradients are taken to travel together, in messages of this size.

  TimeByCause time;
  MemoryByCause memory;
  Traffic traffic;
  double matrix_flops = 0;     ///< Of one step of the whole model.
  double seconds_at_peak = 0;  ///< What one device would need for that at its peak, without recomputation.
};

}  // namespace eaves::plan
