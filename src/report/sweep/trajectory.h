// How a sweep's job changes along one axis.
#pragma once

#include <string>

#include "eaves/render/document.h"
#include "eaves/sweep/sweep.h"

namespace eaves::report::swept {

/// "threads", "threads, at batch=16".
std::string title_of(const sweep::Trajectory& trajectory);

/// For a page: its verdicts and its charts, of as many points as the writer's limit allows.
void trajectory_section(render::Writer& out, const sweep::Sweep& sweep, const sweep::Trajectory& trajectory);

/// Where efficiency is lost along ranks or nodes, and the forecast. Empty if there is neither.
std::string scaling_sentences(const sweep::Trajectory& trajectory);

}  // namespace eaves::report::swept
