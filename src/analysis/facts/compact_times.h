// A duration for each of millions of events, in half the memory: nearly all are under four seconds.
#pragma once

#include <cstdint>
#include <limits>
#include <unordered_map>
#include <vector>

#include "eaves/base/index_map.h"
#include "eaves/base/units.h"

namespace eaves::analysis {

class CompactTimes {
 public:
  /// All are 0 at first.
  explicit CompactTimes(std::size_t size) : short_(size) {}

  Nanoseconds operator[](Index at) const { return short_[at] != kLong ? short_[at] : long_.at(at); }

  void add(Index at, Nanoseconds time) {
    time += (*this)[at];
    const bool fits = time >= 0 && time < kLong;
    short_[at] = fits ? static_cast<std::uint32_t>(time) : kLong;
    if (!fits) long_[at] = time;
  }

 private:
  static constexpr std::uint32_t kLong = std::numeric_limits<std::uint32_t>::max();

  std::vector<std::uint32_t> short_;
  std::unordered_map<Index, Nanoseconds> long_;
};

}  // namespace eaves::analysis
