// What a parameter costs a device under each optimizer.
#pragma once

#include <cstdint>

#include "eaves/cost/kernel_time.h"
#include "eaves/plan/model.h"

namespace eaves::plan {

using cost::DeviceSpeed;
using cost::KernelConstants;

enum class Optimizer : std::uint8_t { Sgd, Momentum, Adam };

/// Bytes for each element of a parameter.
struct ParameterBytes {
  int weight = 0;
  int gradient = 0;
  int optimizer = 0;  ///< Its moments and, for a weight narrower than fp32, an fp32 master copy.
};

ParameterBytes parameter_bytes(DType dtype, bool trainable, Optimizer optimizer);

/// A fused optimizer's step over `elements` of a trainable parameter.
KernelWork update_work(double elements, const ParameterBytes& bytes);

}  // namespace eaves::plan
