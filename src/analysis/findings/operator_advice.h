// What may bring an operator closer to its roof.
#pragma once

#include <string_view>

#include "evidence.h"

namespace eaves::analysis {

std::string_view advice_for(const SlowOperator& slow, const JobStep& step);

}  // namespace eaves::analysis
