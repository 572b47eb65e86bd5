// Reading the path that a job takes across the roofline as one setting varies, after Javed, Ibrahim and Lu (2019).
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/record/parameters.h"
#include "eaves/sweep/point.h"

namespace eaves::sweep {

enum class Shape : std::uint8_t {
  TooFewPoints,
  // Along threads, ranks or nodes:
  Ideal,
  Sublinear,
  BandwidthSaturated,
  ComputeSaturated,
  OutOfCores,  ///< It flattens where the roofs stop rising.
  FlatUnderRoofs,
  // Along any other number:
  Rises,
  LevelsOff,
  // Along values that have no order:
  Ranked,
  // Beside one of the above:
  BendsLeft,
  BendsRight,
  FarUnderRoof,
};
/// "ideal", "bends_left".
std::string_view to_string(Shape shape);

/// An estimate, from the line through the peaks at the two largest values.
struct LargestFit {
  double fixed_bytes = 0;
  double bytes_per_unit = 0;
  bool checked = false;  ///< A third point lies on the line.
  std::optional<Bytes> capacity;
  std::optional<std::int64_t> largest;  ///< Unknown without a capacity; 0 if nothing fits.
};

/// Whether the ranks divide a fixed batch, or each brings its own.
enum class Scaling : std::uint8_t { Strong, Weak };
inline std::string_view to_string(Scaling scaling) { return scaling == Scaling::Strong ? "strong" : "weak"; }

/// The planner's estimate for more nodes than were measured.
struct Forecast {
  int nodes = 1;
  Nanoseconds step = 0;
  double speedup = 1;
};

struct Trajectory {
  std::string axis;
  Settings fixed;                   ///< The other axes.
  std::vector<std::size_t> points;  ///< Those that ran, by index in the sweep; by rising value, if values are numbers.
  std::vector<double> speedups;     ///< Each one's throughput over the first's.
  std::vector<Shape> shapes;        ///< The main one first.
  std::optional<std::string> stops_at;  ///< The value beyond which little is gained.
  std::vector<TimeUse> responsible;     ///< With the time that each loses in a profiled step; largest first.
  std::optional<LargestFit> fit;

  std::string verdict;      ///< A few sentences.
  std::string summary;      ///< The first of them.
  std::string blame;        ///< `responsible` as a sentence; empty if there are none.
  std::string fit_verdict;  ///< `fit` as sentences; empty if there is none.

  // Along ranks or nodes:
  std::optional<Scaling> scaling;
  std::vector<TimeUse> losses;  ///< What each of StepFigures::causes adds to the last point, beyond ideal scaling.
  std::vector<Forecast> forecast;
};

/// One for each axis that has several values, at each setting of the others. `memory` overrides a point's capacity.
std::vector<Trajectory> find_trajectories(std::span<const record::Parameter> axes, std::span<const SweepPoint> points,
                                          std::optional<Bytes> memory = std::nullopt);

/// The operators that take most time along the trajectory and have a place on the roofline.
std::vector<std::string> main_operators(const Trajectory& trajectory, std::span<const SweepPoint> points);

}  // namespace eaves::sweep
