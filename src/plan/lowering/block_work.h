// What one device does and holds for one block and one micro-batch, before any of it is given a time.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "eaves/plan/job.h"
#include "layouts/usual_sharding.h"

namespace eaves::plan {

using DeviceGroup = std::vector<GroupAxis>;

/// A collective inside a layer.
struct Exchange {
  enum class Purpose : std::uint8_t {
    Tensor,
    BesideGradient,  ///< Tensor parallelism's too, but frameworks run it beside one of a product's gradient kernels.
    Context,
    Expert,
  };
  CollectiveKind kind = CollectiveKind::AllReduce;
  double bytes = 0;
  DeviceGroup group;
  Purpose purpose = Purpose::Tensor;
  int copies = 1;  ///< In an all-to-all between experts: how many times each token is in it.
};

struct Kernel {
  KernelWork work;
  bool routed = false;           ///< Its size depends on how many tokens the router sends to this device.
  bool weight_gradient = false;  ///< Nothing else in the backward pass waits for it.
  bool hides_exchange = false;
};

struct PassLoad {
  std::vector<Kernel> kernels;
  std::vector<Exchange> exchanges;
  int routings = 0;  ///< Times that tokens are sorted by expert.

  void add(const PassLoad& more);
};

struct Recomputation {
  PassLoad again;
  double kept_bytes = 0;
  double routed_bytes = 0;  ///< The part of them that the experts keep.
};

/// Before any sharding over the replicas.
struct ParameterSizes {
  double weights = 0;
  double trained_weights = 0;  ///< Also the size of their gradients as the backward pass makes them.
  double gradients = 0;
  double optimizer = 0;
  double update_traffic = 0;

  ParameterSizes& operator+=(const ParameterSizes& more);
};

/// Weights that have the same replicas.
struct WeightGroup {
  ParameterSizes sizes;
  bool experts = false;
  bool borrowed = false;                ///< From an earlier block.
  std::optional<DeviceGroup> replicas;  ///< Unless they are the layout's.
};

struct BlockWork {
  PassLoad forward;
  PassLoad backward;
  std::array<Recomputation, 3> recomputation;  ///< By Recompute.
  std::vector<WeightGroup> weights;
  double largest_bytes = 0;     ///< Of any activation.
  double regathered_bytes = 0;  ///< Inputs that are gathered in both passes, and not kept whole between them.
  bool is_layer = false;
};

/// What a block's work depends on, besides its sharding.
struct WorkSize {
  std::int64_t batch_parts = 1;  ///< The graph's batch is cut into this many before the sharding applies.
  int ep = 1;
  int etp = 1;
};

BlockWork block_work(const TrainingJob& job, const Outline& outline, int block, const Sharding& sharding,
                     const WorkSize& size);

}  // namespace eaves::plan
