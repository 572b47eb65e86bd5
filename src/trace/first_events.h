#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "eaves/trace/trace.h"

namespace eaves::trace {

/// The first GPU event of each correlation. Correlations count up, so they nearly always index a plain array.
class FirstEvents {
 public:
  explicit FirstEvents(const auto& events) {
    constexpr std::int64_t kMostForEach = 16;
    for (const auto& event : events) {
      if (event.correlation < 0) continue;
      lowest_ = std::min(lowest_, event.correlation);
      highest_ = std::max(highest_, event.correlation);
    }
    if (highest_ >= lowest_) dense_.assign(std::min(highest_ - lowest_, kMostForEach * std::ssize(events)) + 1, kNone);
    for (auto index = static_cast<Index>(events.size()); index-- > 0;) {
      const std::int64_t id = events[index].correlation;
      if (id != kAbsent) (is_dense(id) ? dense_[id - lowest_] : sparse_[id]) = index;
    }
  }

  [[nodiscard]] Index find(std::int64_t id) const { return is_dense(id) ? dense_[id - lowest_] : sparse_.find(id); }

  /// Whether some event's correlation may lie in this range.
  [[nodiscard]] bool meets(std::int64_t low, std::int64_t high) const { return low <= highest_ && high >= lowest_; }

 private:
  [[nodiscard]] bool is_dense(std::int64_t id) const { return id >= lowest_ && id - lowest_ < std::ssize(dense_); }

  std::int64_t lowest_ = std::numeric_limits<std::int64_t>::max();
  std::int64_t highest_ = 0;
  std::vector<Index> dense_;
  IndexMap sparse_;
};

}  // namespace eaves::trace
