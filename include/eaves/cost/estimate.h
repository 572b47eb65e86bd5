#pragma once

#include <array>

namespace eaves::cost {

/// The ends come from the ends of every assumption at once. They are not a confidence interval.
struct Estimate {
  double low = 0;
  double likely = 0;
  double high = 0;

  static constexpr Estimate exactly(double value) { return {value, value, value}; }
  constexpr Estimate operator*(double factor) const { return {low * factor, likely * factor, high * factor}; }
  bool operator==(const Estimate&) const = default;
};

using End = double Estimate::*;
inline constexpr std::array<End, 3> kEnds{&Estimate::low, &Estimate::likely, &Estimate::high};

}  // namespace eaves::cost
