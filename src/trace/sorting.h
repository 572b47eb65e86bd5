#pragma once

#include <algorithm>
#include <cstddef>

namespace eaves::trace {

/// A stable sort for rows that lie near their places, as a profiler's buffers leave them. It merges only where
/// neighbouring stretches overlap, so it is fast and needs little memory for those, and is a merge sort for the rest.
template <class Row>
void sort_nearly_sorted(Row* first, Row* last, auto before) {
  constexpr std::ptrdiff_t kShort = 32;
  if (last - first <= kShort) {
    for (Row* next = first; next != last; ++next) {
      if (next != first && before(*next, next[-1]))
        std::rotate(std::upper_bound(first, next, *next, before), next, next + 1);
    }
    return;
  }
  Row* middle = first + (last - first) / 2;
  sort_nearly_sorted(first, middle, before);
  sort_nearly_sorted(middle, last, before);
  if (!before(*middle, middle[-1])) return;
  std::inplace_merge(std::upper_bound(first, middle, *middle, before), middle,
                     std::lower_bound(middle, last, middle[-1], before), before);
}

}  // namespace eaves::trace
