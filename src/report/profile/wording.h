// The sentences and labels that several of a profile's sections share.
#pragma once

#include <string>
#include <string_view>

#include "eaves/analysis/profile.h"
#include "eaves/render/palette.h"

namespace eaves::report::profiled {

/// "GPU idle: waiting for input".
std::string label_of(analysis::Line line, const analysis::RankProfile& rank);
render::Colour colour_of(analysis::Line line);

/// "per step", or "whole recording" if no steps are marked: for a table's title.
std::string_view period_of(const analysis::RankProfile& rank);

/// What was analysed: "trace.json: NVIDIA A100, 8 ranks, 3 steps".
std::string subject_of(const analysis::Profile& profile);

/// The answer: how long a step takes, and what most of it is.
std::string headline_of(const analysis::Profile& profile);
/// The same for another GPU, with the gain and what limits it.
std::string headline_of(const analysis::Projection& projection);

/// Empty unless some rank waited long enough for a CPU to spoil its times.
std::string cpu_wait_sentence(const analysis::Profile& profile);

/// Empty unless the steps were also timed without the profiler.
std::string overhead_sentence(const analysis::RankProfile& rank);
/// Empty unless the job trained under a plan.
std::string plan_sentence(const analysis::Profile& profile);

/// Without the start that many kernels or backward nodes share, which would fill a narrow column.
std::string brief_name(std::string_view name);

/// "GPU 2", "GPU 0 MIG-1a2b3c4d".
std::string name_of(const analysis::SampledGpu& gpu);

std::string format_cpus(double cpus);
std::string format_watts(double watts);
std::string format_celsius(double celsius);

}  // namespace eaves::report::profiled
