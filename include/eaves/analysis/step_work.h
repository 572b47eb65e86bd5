// The mean step's device time, split by the outermost operator that does the work. That level is the same on every
// backend, and each piece of work is in exactly one row, so comparisons and projections start from here.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "eaves/base/tensor.h"
#include "eaves/base/units.h"
#include "eaves/ops/operators.h"

namespace eaves::analysis {

enum class WorkKind : std::uint8_t {
  Modelled,
  Unmodelled,  ///< An operator with no cost model, or with no recorded shapes.
  NoOperator,  ///< A kernel from a graph, from outside any operator or with no launch. The row bears its name.
  Transfer,    ///< Between the host and the GPU.
};

/// The calls of one operator, shape and precision in the mean step.
struct WorkRow {
  WorkKind kind = WorkKind::Modelled;
  std::string name;
  std::string shapes;
  double calls = 0;
  Nanoseconds time = 0;  ///< A sum, so work that ran side by side counts twice.

  // For work that is not modelled, these go by the names of the operator and its kernels.
  ops::Family family = ops::Family::Other;
  DType dtype = DType::Unknown;
  bool tf32 = false;

  // Only for modelled work:
  double matrix_flops = 0;
  std::optional<double> flops;
  std::optional<double> bytes;

  [[nodiscard]] bool multiplies_matrices() const {
    return kind == WorkKind::Modelled ? matrix_flops > 0
                                      : family >= ops::Family::Contraction && family <= ops::Family::Recurrent;
  }
};

struct StepWork {
  std::vector<WorkRow> rows;  ///< Without communication, and without what loads the input on the host.
};

}  // namespace eaves::analysis
