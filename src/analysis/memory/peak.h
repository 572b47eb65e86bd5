// Each device's memory over time, and who holds its peak.
#pragma once

#include <vector>

#include "attribution/attribution.h"
#include "eaves/analysis/memory.h"

namespace eaves::analysis {

/// One entry for each device with a memory event in the selected steps; the CPU comes first.
std::vector<DeviceMemory> memory_use(const Attribution& facts);

}  // namespace eaves::analysis
