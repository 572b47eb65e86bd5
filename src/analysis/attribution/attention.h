// Finds attention that runs as separate operators: a product, a softmax of its result, and a product with that.
#pragma once

#include <cstdint>
#include <vector>

#include "facts/calls.h"

namespace eaves::analysis {

/// What an operator is to attention.
enum class AttentionPart : std::uint8_t { None, Product, Softmax, Pass, Selection };

/// For each event: Product or Pass if it works for unfused attention, forward or backward, and Softmax for one event of
/// each forward call. Empty if there is no softmax.
std::vector<AttentionPart> find_unfused_attention(const Calls& calls);

}  // namespace eaves::analysis
