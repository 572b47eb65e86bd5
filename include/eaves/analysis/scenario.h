// A change to a recorded job. docs/guides/whatif.md says how people write one.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/tensor.h"
#include "eaves/cost/estimate.h"
#include "eaves/hardware/catalogue.h"

namespace eaves::analysis {

using cost::Estimate;

/// Some of the work runs `factor` times as fast. Infinity removes it.
struct Speedup {
  std::string what;  ///< "input", "op:aten::mm".
  Estimate factor;

  /// From "WHAT=FACTOR", where FACTOR is a number, LOW..HIGH or LOW..LIKELY..HIGH. Throws UsageError.
  static Speedup parse(std::string_view text);
  [[nodiscard]] std::string text() const;
};

struct Precision {
  DType dtype = DType::BFloat16;
  bool tf32 = false;

  /// Throws UsageError.
  static Precision parse(std::string_view text);
};

struct Scenario {
  std::vector<Speedup> faster;
  std::optional<Precision> precision;
  const Device* project = nullptr;

  [[nodiscard]] bool empty() const { return faster.empty() && !precision && project == nullptr; }
  /// As `eaves whatif` takes them.
  [[nodiscard]] std::vector<std::string> arguments() const;
};

/// The kinds of work that a Speedup can name without a pattern.
std::vector<std::string> named_work();

}  // namespace eaves::analysis
