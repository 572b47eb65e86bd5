#include "eaves/sweep/point.h"

#include <algorithm>
#include <array>

namespace eaves::sweep {
namespace {

constexpr std::array<std::string_view, 8> kStatusNames{"ok",       "failed",       "timed_out",  "out_of_memory",
                                                       "no_steps", "wrong_device", "unreadable", "not_run"};

}  // namespace

std::string to_string(const Settings& settings) {
  std::string text;
  for (const auto& [axis, value] : settings)
    text.append(text.empty() ? "" : " ").append(axis).append("=").append(value);
  return text;
}

std::optional<std::string> value_on(const Settings& settings, std::string_view axis) {
  const auto found = std::ranges::find(settings, axis, &AxisValue::axis);
  return found == settings.end() ? std::nullopt : std::optional(found->value);
}

std::optional<double> OperatorWork::intensity() const {
  return bytes > 0 ? std::optional(flops / bytes) : std::nullopt;
}

std::optional<double> StepFigures::a_second(std::optional<double> a_step) const {
  return a_step ? std::optional(*a_step * kSecond / static_cast<double>(step)) : std::nullopt;
}

std::optional<double> StepFigures::flops_per_second() const { return a_second(flops); }

std::optional<double> StepFigures::intensity() const {
  return flops && bytes() > 0 ? std::optional(*flops / *bytes()) : std::nullopt;
}

std::optional<double> StepFigures::share_of_roof() const {
  if (!roofs || !(intensity() > 0)) return std::nullopt;
  return *flops_per_second() / std::min(roofs->flops_per_second, *intensity() * roofs->bytes_per_second);
}

std::string_view to_string(PointStatus status) { return kStatusNames.at(static_cast<std::size_t>(status)); }

std::optional<PointStatus> parse_point_status(std::string_view name) {
  const auto index = static_cast<std::size_t>(std::ranges::find(kStatusNames, name) - kStatusNames.begin());
  return index < kStatusNames.size() ? std::optional(static_cast<PointStatus>(index)) : std::nullopt;
}

}  // namespace eaves::sweep
