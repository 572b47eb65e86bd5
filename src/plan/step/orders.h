// The order in which each device of a pipeline runs its passes.
#pragma once

#include <cstdint>
#include <vector>

#include "eaves/plan/job.h"

namespace eaves::plan {

struct PipelineShape {
  Schedule schedule = Schedule::OneForwardOneBackward;
  int devices = 1;
  int chunks = 1;  ///< Stages on each device.
  int micro_batches = 1;

  [[nodiscard]] int stages() const { return devices * chunks; }
  /// Whether weight gradients are passes of their own.
  [[nodiscard]] bool splits_backward() const { return schedule != Schedule::OneForwardOneBackward; }
  [[nodiscard]] int device_of(int stage) const {
    return splits_backward() && stage >= devices ? stages() - 1 - stage : stage % devices;
  }
  auto operator<=>(const PipelineShape&) const = default;
};

/// DualPipe is two mirrored DualPipeV pipelines, each on half of the devices with half of the micro-batches. This is
/// one.
PipelineShape shape_of(const JobLayout& layout, int micro_batches);

struct Pass {
  enum class Kind : std::uint8_t { Forward, Backward, Weights };
  Kind kind = Kind::Forward;
  int stage = 0;
  int micro_batch = 0;
};

/// One list for each device. Interleaved 1F1B needs a multiple of `devices` micro-batches, and DualPipe twice as many.
std::vector<std::vector<Pass>> orders_of(const PipelineShape& shape);

}  // namespace eaves::plan
