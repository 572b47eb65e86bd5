// The lines of the user's own code, and what each costs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "eaves/analysis/budget.h"
#include "eaves/base/units.h"

namespace eaves::analysis {

struct SourceLine {
  std::string file;
  std::int64_t line = 0;  ///< The function's first, unless the lines are exact.
  std::string function;

  /// "train.py:12".
  [[nodiscard]] std::string place() const;
  auto operator<=>(const SourceLine&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Times are for the mean step, forward and backward together. Only `total` includes the user's lines that it calls.
struct SourceRow {
  SourceLine source;
  Nanoseconds step = 0;  ///< On the rank's critical path.
  Nanoseconds total = 0;
  Nanoseconds backward = 0;  ///< Of `step`.
  Nanoseconds host = 0;      ///< On the critical path or not.
  Nanoseconds device = 0;
  std::optional<Bytes> peak;  ///< What it allocated of the memory peak.
  std::string main_work;      ///< The operator that takes most of `step`.
};

/// The calls in which the host waits for a device, from one operator and line. Values are for the mean step.
struct SyncRow {
  std::string name;
  std::string source;
  double calls = 0;
  Nanoseconds time = 0;
};

/// A box of the flame graph: a frame, or the work at the end of a call stack.
struct FlameBox {
  std::string name;
  Nanoseconds start = 0;
  Nanoseconds duration = 0;
  int depth = 0;
  std::optional<Line> line;  ///< Nothing for a frame.
};

struct SourceTables {
  bool exact = false;           ///< Lines, and not just functions.
  std::vector<SourceRow> rows;  ///< Largest `step` first.
  std::vector<SyncRow> synchronizations;
  std::vector<FlameBox> flame;  ///< Only on the first rank.
};

}  // namespace eaves::analysis
