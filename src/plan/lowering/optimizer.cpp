#include "eaves/plan/optimizer.h"

#include <algorithm>

namespace eaves::plan {

ParameterBytes parameter_bytes(DType dtype, bool trainable, Optimizer optimizer) {
  constexpr int kFloat = 4;
  const int size = element_size(dtype).value_or(kFloat);
  if (!trainable) return {.weight = size};
  const int moments = static_cast<int>(optimizer);
  return {size, size, (moments * std::max(size, kFloat)) + (size < kFloat ? kFloat : 0)};
}

KernelWork update_work(double elements, const ParameterBytes& bytes) {
  // Weights and state are read and written, gradients only read.
  return {.family = ops::Family::Foreach,
          .dtype = DType::Float32,
          .bytes = elements * ((2 * (bytes.weight + bytes.optimizer)) + bytes.gradient)};
}

}  // namespace eaves::plan
