// A CUDA or HIP graph runs its operators once, while it is captured. Each replay then shows only kernels.
#pragma once

#include <span>

#include "eaves/trace/trace.h"

namespace eaves::trace {

/// Whether the trace holds the capture of a graph, and replays none.
bool only_captures(const Trace& trace);

/// Copies a capture's operators, modules and frames into each launch of its graph, with a nanosecond each, and ties
/// the replayed kernels to them. Captures come from the trace itself and from `others`. A launch is left as it is
/// unless exactly one of them fits its kernels.
void add_captured_operators(Trace& trace, std::span<const Trace* const> others);

}  // namespace eaves::trace
