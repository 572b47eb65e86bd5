// The kinds of work that a change to a job would act on, and which events do them.
#pragma once

#include <cstdint>
#include <vector>

#include "facts/calls.h"
#include "facts/costs.h"
#include "facts/steps.h"

namespace eaves::analysis {

using MarkSet = std::uint32_t;

namespace mark {
inline constexpr MarkSet kRecomputed = 1U << 0U;  ///< Forward work that activation checkpointing ran again.
inline constexpr MarkSet kAttentionProduct = 1U << 1U;
inline constexpr MarkSet kAttentionScores = 1U << 2U;  ///< Unfused attention's scaling, masks, softmax and dropout.
inline constexpr MarkSet kBufferBroadcast = 1U << 3U;  ///< DDP's, with its packing and unpacking.
inline constexpr MarkSet kCompilation = 1U << 4U;
inline constexpr MarkSet kGraphBreak = 1U << 5U;  ///< What runs between the graphs of one compiled call.
inline constexpr MarkSet kLoss = 1U << 6U;        ///< A cross-entropy and the product that makes its logits.
inline constexpr MarkSet kOptimizerStep = 1U << 7U;
}  // namespace mark

/// Counts for the mean step.
struct MarkCounts {
  double attention_calls = 0;
  double attention_fallbacks = 0;  ///< Inside scaled_dot_product_attention, which found no fused kernel for them.
  double graph_breaks = 0;
  double compiling_steps = 0;  ///< The share of the steps in which something was compiled.
};

class Marks {
 public:
  Marks(const Calls& calls, const Steps& steps, const Costs& costs);

  MarkSet operator[](Index event) const { return event == kNone ? 0 : marks_[event]; }
  [[nodiscard]] const MarkCounts& counts() const { return counts_; }

 private:
  void add(Index event, MarkSet marks) { marks_[event] |= marks; }
  void add_beneath(Index root, MarkSet marks);
  void count(double& sum, Index event);
  void mark_attention();
  void mark_by_name();
  void mark_buffer_broadcast(Index forward);
  void mark_graph_breaks(Index region);
  void mark_loss(Index loss);

  const Calls& calls_;
  const Steps& steps_;
  std::vector<std::uint8_t> marks_;
  MarkCounts counts_;
};

}  // namespace eaves::analysis
