// What a block costs under a layout: its work with the overlaps applied, and its weights spread over their replicas.
#pragma once

#include "eaves/plan/prediction.h"
#include "pricing.h"

namespace eaves::plan {

/// What blocks add to one pass of one micro-batch.
struct PassCost {
  StepBudget busy;
  double data = 0;  ///< Collectives between replicas, which other blocks' compute may hide.
  double host = 0;
};

/// Times are seconds. Those before `working_bytes` add up over a stage's blocks.
struct BlockCost {
  PassCost forward;
  PassCost backward;
  double weight_gradients = 0;
  double reduce = 0;   ///< Once a step: the gradients,
  double update = 0;   ///< the optimizer,
  double refresh = 0;  ///< and the weights after it.
  MemoryByRole state;  ///< What stays from step to step.
  double kept_bytes = 0;
  double cached_bytes = 0;   ///< Idle in the allocator, for each micro-batch in flight,
  double settled_bytes = 0;  ///< and once.
  double traffic_bytes = 0;  ///< In a step, as is `sent`.
  Sending sent;

  double working_bytes = 0;
  double borrowed_gradients = 0;
  double gathered_weights = 0;   ///< Under FSDP, whole only while the block runs: its weights,
  double made_gradients = 0;     ///< their gradients,
  double reduced_gradients = 0;  ///< and the copy of those that is being reduced.

  void add(const BlockCost& more, double times = 1);
  /// For a micro-batch, if nothing else hides anything.
  [[nodiscard]] double seconds() const {
    return std::max(
        {forward.busy.total() + backward.busy.total(), forward.host + backward.host, forward.data + backward.data});
  }
};

/// What `collectives` add to the `compute` that they run beside, if the hidden part still costs this share of its time.
double exposed(double collectives, double compute, double cost);

/// One for each kind of block.
std::vector<BlockCost> block_costs(const Pricing& pricing, Links& links, const PricedWork& work,
                                   const JobLayout& layout, int micro_batches);

}  // namespace eaves::plan
