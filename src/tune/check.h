// Whether two seeded runs computed the same thing. The fingerprints come from
// python/eaves/recorder/tuning/fingerprint.py.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eaves/tune/tuning.h"

namespace eaves::tune {

/// The L2 distance over the larger norm, from 0 to 2. Infinite if the lengths, or the places of the NaNs, differ.
double relative_distance(std::span<const double> a, std::span<const double> b);

/// Says which part of `other` is not finite although the reference's is; nothing if none.
std::optional<std::string> divergence(const Fingerprint& reference, const Fingerprint& other);

/// Each part's limit is what rounding in the job's own precision explains, or a multiple of what the default's own runs
/// differ by if that is more.
class ResultCheck {
 public:
  void add_default(const Fingerprint& fingerprint);
  [[nodiscard]] std::size_t defaults() const { return defaults_.size(); }

  /// Says what differs beyond its limit; nothing if all agrees.
  [[nodiscard]] std::optional<std::string> difference(const Fingerprint& reference, const Fingerprint& other,
                                                      bool lossy) const;

  /// The parts that the job has and repeats well enough to compare, and those that it does not repeat.
  [[nodiscard]] std::vector<std::string> checkable() const { return parts(false); }
  [[nodiscard]] std::vector<std::string> too_random() const { return parts(true); }

 private:
  [[nodiscard]] double own_spread(const std::string& part) const;
  [[nodiscard]] std::vector<std::string> parts(bool random) const;

  std::vector<Fingerprint> defaults_;
};

}  // namespace eaves::tune
