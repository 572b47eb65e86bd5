#pragma once

#include <optional>

#include "eaves/ops/operators.h"

namespace eaves::ops {

/// One kernel's work on one device.
struct KernelWork {
  Family family = Family::Other;
  DType dtype = DType::Unknown;
  double matrix_flops = 0;
  double vector_flops = 0;
  double bytes = 0;
  double recomputed_flops = 0;  ///< Of `matrix_flops`: the scores that fused attention rebuilds.
  /// Whether fp32 operands may be rounded to TF32. Left empty, only cuDNN's operators do so, as in PyTorch.
  std::optional<bool> tf32;
};

}  // namespace eaves::ops
