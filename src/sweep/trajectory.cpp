#include "eaves/sweep/trajectory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "eaves/base/statistics.h"
#include "eaves/base/text.h"
#include "trajectory_fit.h"
#include "trajectory_verdict.h"

namespace eaves::sweep {
namespace {

AxisKind kind_of(const record::Parameter& axis) {
  if (is_concurrency(axis.name)) return AxisKind::Concurrency;
  const auto is_number = [](const std::string& value) { return std::isfinite(parse_number(value).value_or(NAN)); };
  return axis.name != kDeviceAxis && std::ranges::all_of(axis.values, is_number) ? AxisKind::Number : AxisKind::Label;
}

Settings without(Settings settings, const std::string& axis) {
  std::erase_if(settings, [&](const AxisValue& setting) { return setting.axis == axis; });
  return settings;
}

Trajectory follow(const record::Parameter& axis, Settings fixed, std::span<const SweepPoint> points,
                  std::optional<Bytes> memory) {
  Trajectory trajectory{.axis = axis.name, .fixed = std::move(fixed)};
  std::vector<const SweepPoint*> out_of_memory;
  for (std::size_t index = 0; index < points.size(); ++index) {
    const SweepPoint& point = points[index];
    if (without(point.settings, axis.name) != trajectory.fixed) continue;
    if (point.figures) trajectory.points.push_back(index);
    if (point.status == PointStatus::OutOfMemory) out_of_memory.push_back(&point);
  }
  const AxisKind kind = kind_of(axis);
  if (kind != AxisKind::Label) {
    std::ranges::stable_sort(trajectory.points, {}, [&](std::size_t index) {
      return parse_number(value_on(points[index].settings, axis.name).value_or(""));
    });
  }
  give_verdict(trajectory, kind, points);
  if (kind == AxisKind::Number) predict_largest(trajectory, points, memory, out_of_memory);
  return trajectory;
}

}  // namespace

std::string_view to_string(Shape shape) {
  constexpr std::array kNames{"too_few_points",    "ideal",        "sublinear",        "bandwidth_saturated",
                              "compute_saturated", "out_of_cores", "flat_under_roofs", "rises",
                              "levels_off",        "ranked",       "bends_left",       "bends_right",
                              "far_under_roof"};
  return kNames.at(static_cast<std::size_t>(shape));
}

std::vector<Trajectory> find_trajectories(std::span<const record::Parameter> axes, std::span<const SweepPoint> points,
                                          std::optional<Bytes> memory) {
  std::vector<Trajectory> trajectories;
  for (const record::Parameter& axis : axes) {
    if (axis.values.size() < 2) continue;
    for (const SweepPoint& point : points) {
      if (value_on(point.settings, axis.name) != axis.values.front()) continue;
      trajectories.push_back(follow(axis, without(point.settings, axis.name), points, memory));
    }
  }
  return trajectories;
}

std::vector<std::string> main_operators(const Trajectory& trajectory, std::span<const SweepPoint> points) {
  constexpr std::size_t kMost = 5;
  constexpr double kLeastShare = 0.01;
  std::map<std::string, std::vector<double>> shares;
  for (const std::size_t index : trajectory.points) {
    const std::optional<StepFigures>& figures = points[index].figures;
    if (!figures) continue;
    double total = 0;
    for (const OperatorWork& work : figures->operators) total += static_cast<double>(work.time);
    for (const OperatorWork& work : figures->operators) {
      if (work.intensity() > 0) shares[work.name].push_back(static_cast<double>(work.time) / total);
    }
  }
  // The median, so that neither a slow point nor one pre-empted call outvotes the rest.
  const auto typical = [&](const std::string& name) { return high_median(shares.at(name)); };
  std::vector<std::string> names;
  for (const auto& [name, at_each] : shares) {
    if (typical(name) >= kLeastShare) names.push_back(name);
  }
  std::ranges::stable_sort(names, std::greater(), typical);
  names.resize(std::min(names.size(), kMost));
  return names;
}

}  // namespace eaves::sweep
