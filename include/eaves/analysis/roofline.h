// Operators against the limits of the device that ran them. All values are for the mean step.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"
#include "eaves/hardware/ceilings.h"

namespace eaves::analysis {

enum class Limit : std::uint8_t {
  Unknown,
  Compute,
  Memory,
  Overhead,  ///< The work is too small to outlast the fixed cost of a call.
};
std::string_view to_string(Limit limit);

/// An operator at one shape, or the whole step.
struct RooflinePoint {
  std::string name;
  std::string shapes;
  std::string_view family;
  std::string_view precision;  ///< Of the roof: "bf16", "tf32".
  double calls = 0;
  Nanoseconds time = 0;  ///< With what runs beneath it.
  double matrix_flops = 0;
  std::optional<double> flops;
  std::optional<double> bytes;  ///< Compulsory traffic; the real traffic is at least this.

  std::optional<double> peak_flops_per_second;  ///< The flat roof for its data type.
  std::optional<Nanoseconds> bound;             ///< The least time that the roofs allow.
  Limit limit = Limit::Unknown;
  std::string note;            ///< Why it sits above the roof, or what was assumed.
  bool channels_last = false;  ///< Its first tensor is a batch of images in that layout.

  [[nodiscard]] std::optional<double> intensity() const;
  [[nodiscard]] std::optional<double> flops_per_second() const;
  [[nodiscard]] std::optional<double> bytes_per_second() const;
  /// The roof at this point's intensity.
  [[nodiscard]] std::optional<double> roof_flops_per_second() const;
  [[nodiscard]] std::optional<Nanoseconds> above_bound() const;
};

struct Roofline {
  std::optional<Ceilings> ceilings;
  std::string no_roof_reason;         ///< Set when there are no ceilings.
  std::vector<RooflinePoint> points;  ///< Most time first.
  std::optional<RooflinePoint> step;  ///< All modelled work over the step's whole time.
  /// Matrix FLOPs, less recomputation, as a share of what the device could do in the step.
  std::optional<double> model_flop_utilization;
  bool complete = true;  ///< If not, some matrix work is unknown, and the step's figures are lower bounds.
};

}  // namespace eaves::analysis
