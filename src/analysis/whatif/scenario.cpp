#include "eaves/analysis/scenario.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/hardware/ceilings.h"
#include "selection.h"

namespace eaves::analysis {
namespace {

constexpr std::string_view kTo = "..";
constexpr double kSmallestFactor = 1e-6;

double parse_factor(std::string_view text) {
  std::string word = to_lower(trim(text));
  if (word == "inf" || word == "infinity") return std::numeric_limits<double>::infinity();
  if (word.ends_with('x')) word.pop_back();
  if (const double factor = parse_number(word).value_or(0); factor >= kSmallestFactor) return factor;
  throw UsageError(fmt::format(
      "--faster: the factor must be a number from {:f} up, or inf, not '{}'; 2 halves the time, and 0.5 doubles it",
      kSmallestFactor, text));
}

}  // namespace

Speedup Speedup::parse(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string_view::npos)
    throw UsageError(fmt::format("--faster takes WHAT=FACTOR, as in input=inf or op:aten::mm=2, not '{}'", text));
  Speedup speedup{std::string(trim(text.substr(0, equals)))};
  check_what(speedup.what);
  std::vector<double> factors;
  for (std::size_t from = equals + 1; from != std::string_view::npos;) {
    const std::size_t to = text.find(kTo, from);
    factors.push_back(parse_factor(text.substr(0, to).substr(from)));
    from = to == std::string_view::npos ? to : to + kTo.size();
  }
  if (factors.size() > 3 || !std::ranges::is_sorted(factors))
    throw UsageError(fmt::format("--faster: a range of factors is LOW..HIGH or LOW..LIKELY..HIGH, not '{}'",
                                 text.substr(equals + 1)));
  // The middle of two factors is that of the times that they give.
  const double likely = factors.size() == 2 ? 2 / (1 / factors[0] + 1 / factors[1]) : factors[factors.size() / 2];
  speedup.factor = {factors.front(), likely, factors.back()};
  return speedup;
}

std::string Speedup::text() const {
  if (factor.low == factor.high) return fmt::format("{}={:g}", what, factor.likely);
  return fmt::format("{0}={1:g}{4}{2:g}{4}{3:g}", what, factor.low, factor.likely, factor.high, kTo);
}

Precision Precision::parse(std::string_view text) {
  const std::string word = to_lower(trim(text));
  const Precision precision{word == "tf32" ? DType::Float32 : parse_dtype(word), word == "tf32"};
  if (precision.dtype >= DType::Float8 && precision.dtype <= DType::Float32) return precision;
  throw UsageError(fmt::format("--precision takes bf16, fp16, fp8, tf32 or fp32, not '{}'", text));
}

std::vector<std::string> Scenario::arguments() const {
  std::vector<std::string> words;
  for (const Speedup& speedup : faster) words.insert(words.end(), {"--faster", speedup.text()});
  if (precision)
    words.insert(words.end(), {"--precision", std::string(precision_name(precision->dtype, precision->tf32))});
  if (project != nullptr) words.insert(words.end(), {"--project", project->id});
  return words;
}

}  // namespace eaves::analysis
