// What a recorded job might do on another GPU. Every figure is an estimate; docs/methods/cost.md gives the model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"
#include "eaves/cost/estimate.h"

namespace eaves::analysis {

using cost::Estimate;

/// A share of the step, or one operator, as recorded and as projected.
struct ProjectedPart {
  std::string name;
  Nanoseconds recorded = 0;
  Estimate nanoseconds;
};

struct ProjectedStep {
  Estimate nanoseconds;
  Estimate speedup;         ///< The baseline over the step, at each of its ends.
  bool host_bound = false;  ///< The host would be busy for longer than the GPU.
  /// "operators", "unmodelled", "transfers", "device_gaps", "communication", "input", "host" and "overlap", which is
  /// negative. Each column sums to the step.
  std::vector<ProjectedPart> parts;
  std::vector<ProjectedPart> operators;  ///< Device time; the most projected time first.
};

enum class Fit : std::uint8_t { Unknown, Yes, Maybe, No };
std::string_view to_string(Fit fit);

struct ProjectedMemory {
  std::optional<Bytes> tensors;   ///< The recorded peak of the fullest rank.
  bool lower_bound = false;       ///< The recording saw only some of the tensors.
  std::optional<Estimate> bytes;  ///< With the allocator's slack and the runtime's context.
  Bytes capacity = 0;
  Fit fit = Fit::Unknown;
};

struct Projection {
  std::string device_id;
  std::string device_name;
  int rank = 0;              ///< The one that would be slowest.
  Nanoseconds baseline = 0;  ///< Its mean step, less the profiler's overhead where that is known.
  std::optional<ProjectedStep> step;
  std::string no_step_reason;  ///< Set when there is no step.
  ProjectedMemory memory;
  std::vector<std::string> assumptions;
};

}  // namespace eaves::analysis
