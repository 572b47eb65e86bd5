// Follows one split, such as that of the batch, from tensors to an operator's factors and on to its results.
#pragma once

#include <cstdint>
#include <optional>

#include "eaves/plan/model.h"

namespace eaves::plan {

/// A dimension of a tensor or a factor of an operator. A reshape can bury what is split behind `outer` other pieces.
struct Cut {
  int index = 0;
  std::int64_t outer = 1;
};

inline std::optional<Cut> factor_cut(const Operation& operation, const Port& port, Cut dim) {
  for (const int factor : port.dims[dim.index]) {
    const std::int64_t size = operation.model.factors[factor].size;
    if (size > dim.outer) return Cut{factor, dim.outer};
    if (size == 0) break;
    dim.outer /= size;
  }
  return std::nullopt;
}

inline std::optional<Cut> dimension_cut(const Operation& operation, const Port& port, Cut factor) {
  for (int dim = 0; const ops::Product& product : port.dims) {
    std::int64_t outer = factor.outer;
    for (const int each : product) {
      if (each == factor.index) return Cut{dim, outer};
      outer *= operation.model.factors[each].size;
    }
    ++dim;
  }
  return std::nullopt;
}

}  // namespace eaves::plan
