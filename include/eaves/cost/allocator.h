// What a GPU's allocator and runtime hold beyond a job's tensors.
#pragma once

#include "eaves/cost/estimate.h"
#include "eaves/hardware/device_memory.h"

namespace eaves::cost {

/// The device memory in use while `tensor_bytes` are live, with the caching allocator's reserve and the context.
constexpr Estimate footprint_of(double tensor_bytes) {
  return {tensor_bytes + kLeastRuntimeBytes, 1.15 * tensor_bytes + kLikelyRuntimeBytes,
          1.35 * tensor_bytes + kMostRuntimeBytes};
}

}  // namespace eaves::cost
