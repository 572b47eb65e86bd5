// Flags that the commands which run a job share.
#pragma once

#include <cmath>
#include <optional>

#include "command.h"
#include "eaves/base/error.h"
#include "eaves/base/quantity.h"
#include "eaves/record/record.h"

namespace eaves::cli {

inline Option step_on_option() {
  return {"--step-on", "EVENT", "what ends a step: optimizer or forward (default: detected)", {"optimizer", "forward"}};
}

inline std::optional<record::StepSource> parse_step_on(const Invocation& invocation) {
  const auto name = invocation.value("--step-on");
  if (!name) return std::nullopt;
  if (const auto source = record::parse_step_source(*name)) return source;
  throw UsageError("--step-on takes optimizer or forward, not '" + *name + "'");
}

inline std::optional<Bytes> parse_memory_limit(const Invocation& invocation) {
  const auto text = invocation.value("--memory");
  if (!text) return std::nullopt;
  const auto bytes = parse_bytes(*text);
  if (!bytes || *bytes < 1) throw UsageError("--memory takes a size, as in 40GB or 40GiB, not '" + *text + "'");
  return bytes;
}

inline Nanoseconds parse_budget(const Invocation& invocation, int usual_seconds) {
  constexpr double kLongest = 1e7;
  const std::string text = invocation.value("--budget").value_or(std::to_string(usual_seconds));
  const double seconds = parse_seconds(text).value_or(0);
  if (seconds < 1 || seconds > kLongest)
    throw UsageError("--budget takes a time of at least a second, such as 90, 90s or 5min; not '" + text + "'");
  return std::llround(seconds * kSecond);
}

}  // namespace eaves::cli
