// Finds the captures of graphs in a trace, and tells which call stands behind each kernel of a replay.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "eaves/trace/trace.h"

namespace eaves::trace {

/// A launch that was captured instead of run.
struct CapturedLaunch {
  Index caller = kNone;  ///< The operator around it, in the capture's trace.
  GpuKind kind = GpuKind::Compute;
  std::string kernel;  ///< ROCm names it, and CUDA does not.
};

struct Capture {
  const Trace* trace = nullptr;
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::string label;  ///< Of the range that `eaves profile` also puts around the graph's replays.
  std::vector<CapturedLaunch> launches;
};

bool is_graph_launch(const Trace& trace, const HostEvent& event);
/// Empty if the event is in no such range.
std::string_view graph_label(const Trace& trace, Index event);

std::vector<Capture> find_captures(const Trace& trace);

/// For each of a replay's GPU events, which come by their start, its caller. Empty if the capture does not fit.
std::vector<Index> match_replay(const Capture& capture, const Trace& trace, std::span<const Index> replay);

}  // namespace eaves::trace
