#include "eaves/plan/verification.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "eaves/model/python_model.h"

namespace eaves::plan {
namespace {

/// A plan does not count what brings a buffer's new value to every rank.
constexpr double kFewBytes = 1024;

/// Sums in another order differ by rounding, and in a narrow type that can also flip a ReLU or a maximum.
double usual_tolerance(DType precision) {
  if (precision == DType::Float64 || precision == DType::Complex128) return 1e-9;
  return precision == DType::Float32 || precision == DType::Complex64 ? 1e-3 : 0.1;
}

void add_rank(const Json& rank, Verification& result) {
  const auto raise = [&](double& most, std::string_view key) { most = std::max(most, rank[key].number().value_or(0)); };
  if (rank["gradient_error"].number() > result.gradient_error) result.worst_gradient = rank["worst_gradient"].text();
  raise(result.loss_error, "loss_error");
  raise(result.gradient_error, "gradient_error");
  raise(result.buffer_error, "buffer_error");
  raise(result.measured_bytes, "sent_bytes");
  result.socket_bytes = std::max(result.socket_bytes, rank["socket_bytes"].number());
  result.loss = rank["loss"].number().value_or(0);
  ++result.ranks;
}

}  // namespace

bool Verification::numbers_agree() const { return std::max({loss_error, gradient_error, buffer_error}) <= tolerance; }

bool Verification::bytes_agree() const {
  return std::abs(measured_bytes - predicted_bytes) <= std::max(kByteTolerance * predicted_bytes, kFewBytes);
}

Verification verify(const VerifyRequest& request) {
  const Json found = run_on_model(
      request.model, "eaves.verification",
      {"--plan=" + request.plan_file, fmt::format("--steps={}", request.steps),
       fmt::format("--timeout={}", request.timeout_seconds), request.on_gpus ? "--device=cuda" : "--device=cpu"});
  Verification result{.steps = request.steps,
                      .precision = parse_dtype(found["precision"].text().value_or("")),
                      .predicted_bytes = found["predicted_bytes"].number().value_or(0)};
  result.tolerance = request.tolerance.value_or(usual_tolerance(result.precision));
  for (const Json& rank : found["ranks"].items()) add_rank(rank, result);
  return result;
}

}  // namespace eaves::plan
