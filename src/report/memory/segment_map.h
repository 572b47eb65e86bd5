// The allocator's segments, drawn block by block.
#pragma once

#include <span>

#include "eaves/render/markup.h"
#include "eaves/trace/snapshot.h"

namespace eaves::report::snapshots {

/// The segments lie end to end, wrapped into rows like text.
render::Markup draw_segments(std::span<const trace::AllocatorSegment> segments);

}  // namespace eaves::report::snapshots
