// The sections of a profile's document, which document.cpp lists in order.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "../selection.h"
#include "../wording.h"
#include "wording.h"

namespace eaves::report::profiled {

using namespace analysis;
using namespace render;
using render::Cell, render::Column, render::Row, render::Table;

void projection_section(Writer& out, const Profile& profile);
void findings_section(Writer& out, const Profile& profile);
void path_section(Writer& out, const Profile& profile);
void sources_section(Writer& out, const Profile& profile);
void budget_section(Writer& out, const Profile& profile);
void steps_section(Writer& out, const Profile& profile);
void idle_section(Writer& out, const Profile& profile);
void roofline_section(Writer& out, const Profile& profile);
void operators_section(Writer& out, const Profile& profile);
void shapes_section(Writer& out, const Profile& profile);
void modules_section(Writer& out, const Profile& profile);
void kernels_section(Writer& out, const Profile& profile);
void memory_section(Writer& out, const Profile& profile);
void resources_section(Writer& out, const Profile& profile);
void timeline_section(Writer& out, const Profile& profile);
void ranks_section(Writer& out, const Profile& profile);
void collectives_section(Writer& out, const Profile& profile);

/// The table of what the usual ways to save memory would save and cost.
void memory_trades(Writer& out, const Profile& profile);

/// For a chart.
inline double real(std::int64_t value) { return static_cast<double>(value); }

/// Says which rank a section shows, if there are several.
void rank_note(Writer& out, const Profile& profile, const RankProfile& rank);

/// Null if no memory was recorded.
const DeviceMemory* fullest_device(const RankProfile& rank);
/// The rank with the fullest device, or else the first.
const RankProfile& fullest_rank(const Profile& profile);

/// What was sampled on a node, over time.
void resource_charts(Writer& out, const NodeResources& node);

}  // namespace eaves::report::profiled
