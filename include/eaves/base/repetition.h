// Finds the steps of a job in a sequence of what it did.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace eaves {

struct Repetition {
  std::size_t first = 0;
  std::size_t period = 0;
  std::size_t count = 0;  ///< At least 3.
};

/// The longest stretch that is one pattern over and over, if it is two thirds of `items` or more. It ends with a whole
/// pattern. Takes linear time.
std::optional<Repetition> find_repetition(std::span<const std::uint32_t> items);

}  // namespace eaves
