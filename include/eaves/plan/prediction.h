// What a layout is predicted to cost.
#pragma once

#include <array>

#include "eaves/plan/job.h"
#include "eaves/plan/plan.h"

namespace eaves::plan {

/// Seconds of a step on the busiest device. Communication counts as far as compute does not hide it.
struct StepBudget {
  double forward = 0;
  double backward = 0;
  double recompute = 0;
  double optimizer = 0;   ///< With the accumulation of gradients.
  double tensor = 0;      ///< Collectives inside layers, but for the next two.
  double context = 0;     ///< Keys and values.
  double expert = 0;      ///< Tokens on their way to the experts and back.
  double data = 0;        ///< Collectives between replicas, and the copies in and out of their buffers.
  double sends = 0;       ///< Between stages.
  double bubble = 0;      ///< Waiting for other stages.
  double host = 0;        ///< Waiting for the host to launch kernels.
  double input = 0;       ///< Waiting for batches, if a recording shows it.
  double stragglers = 0;  ///< A fitted allowance for the slowest replica and for the time between steps.

  static constexpr std::array kParts{
      &StepBudget::forward, &StepBudget::backward, &StepBudget::recompute, &StepBudget::optimizer, &StepBudget::tensor,
      &StepBudget::context, &StepBudget::expert,   &StepBudget::data,      &StepBudget::sends,     &StepBudget::bubble,
      &StepBudget::host,    &StepBudget::input,    &StepBudget::stragglers};

  [[nodiscard]] double communication() const { return tensor + context + expert + data + sends; }
  [[nodiscard]] double total() const {
    return forward + backward + recompute + optimizer + communication() + bubble + host + input + stragglers;
  }
  void add(const StepBudget& more, double times = 1) {
    for (const auto part : kParts) this->*part += more.*part * times;
  }
};

/// Bytes that the allocator holds on the fullest device, at its peak.
struct MemoryByRole {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;  ///< Kept for the backward pass, of all the micro-batches in flight.
  double gathered = 0;     ///< Whole copies of sharded weights and gradients, for the layers in use.
  double working = 0;      ///< What one layer recomputes, and the gradients that flow through it.
  double reserve = 0;      ///< Idle blocks, which the allocator gives up when it runs short.

  [[nodiscard]] double tensors() const { return weights + gradients + optimizer + activations + gathered + working; }
  [[nodiscard]] double total() const { return tensors() + reserve; }
};

struct Prediction {
  JobLayout layout;
  int micro_batches = 1;  ///< In a step, on each replica.
  EndWeights ends;
  StepBudget time;
  MemoryByRole memory;
  int fullest_stage = 0;  ///< Its place in the pipeline, below `pp`.
  int in_flight = 1;      ///< How many forward passes of its stages then wait for their backward pass.
  bool fits = true;
  double mfu = 0;            ///< The model's matrix FLOPs, without recomputation, over what the devices could do.
  double traffic_bytes = 0;  ///< Compulsory memory traffic of a step, on all the devices together.
  bool has_room = true;      ///< It would still fit, with the allocator's cache, if it were larger by `memory_margin`.
  Traffic sent;              ///< By the busiest device.
};

/// Of the published runs, with each one's source left out of the fit: the errors that half of them, and nine in ten,
/// stayed within.
struct ExpectedError {
  double median = 0;
  double ninth_decile = 0;
};
ExpectedError expected_time_error(bool has_experts = false);
ExpectedError expected_memory_error();
/// Of those runs that report their tensors alone, nine in ten needed at most this share more than predicted.
double memory_margin();

}  // namespace eaves::plan
