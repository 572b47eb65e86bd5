#include "capture.h"

#include <algorithm>
#include <deque>
#include <map>

#include "eaves/base/text.h"
#include "eaves/trace/details.h"

namespace eaves::trace {
namespace {

constexpr std::string_view kGraphLabel = "CUDA graph ";
constexpr int kFarthestCaller = 6;

/// From the ranges of `eaves profile` or, if there are none, from the runtime's calls.
std::vector<Capture> capture_windows(const Trace& trace) {
  std::vector<Capture> labelled;
  std::vector<Capture> called;
  bool open = false;
  for (const HostEvent& event : trace.host) {
    if (event.kind == HostKind::Operator) continue;
    const std::string_view name = trace.names[event.name];
    if (name.starts_with(kGraphLabel)) {
      labelled.push_back({&trace, event.start, event.end, std::string(name)});
    } else if (!open && contains(name, "StreamBeginCapture")) {
      called.push_back({&trace, event.start, event.start});
      open = true;
    } else if (open && contains(name, "StreamEndCapture")) {
      called.back().end = event.start;
      open = false;
    }
  }
  std::vector<Capture>& windows = labelled.empty() ? called : labelled;
  std::ranges::sort(windows, {}, &Capture::start);
  return std::move(windows);
}

std::optional<GpuKind> kind_of_launch(const Trace& trace, const HostEvent& call) {
  const std::string_view name = trace.names[call.name];
  if (contains(name, "Memcpy")) return GpuKind::Copy;
  if (contains(name, "Memset")) return GpuKind::Memset;
  if (!contains(name, "Launch") || !contains(name, "Kernel")) return std::nullopt;
  Index above = call.parent;
  for (int level = 0; level < kFarthestCaller && above != kNone; ++level, above = trace.host[above].parent) {
    const std::string_view caller = trace.names[trace.host[above].name];
    if (caller == "record_param_comms" || caller.starts_with("nccl:")) return GpuKind::Communication;
  }
  return GpuKind::Compute;
}

}  // namespace

bool is_graph_launch(const Trace& trace, const HostEvent& event) {
  return event.kind == HostKind::Runtime && contains(trace.names[event.name], "GraphLaunch");
}

std::string_view graph_label(const Trace& trace, Index event) {
  for (int level = 0; level < kFarthestCaller && event != kNone; ++level, event = trace.host[event].parent) {
    if (const std::string_view name = trace.names[trace.host[event].name]; name.starts_with(kGraphLabel)) return name;
  }
  return {};
}

std::vector<Capture> find_captures(const Trace& trace) {
  std::vector<Capture> captures = capture_windows(trace);
  if (captures.empty()) return captures;
  std::vector<bool> ran(trace.host.size());
  for (const GpuEvent& event : trace.gpu) {
    if (event.launch != kNone) ran[event.launch] = true;
  }
  std::vector<Index> calls;
  for (Index index = 0; index < trace.host.size(); ++index) {
    const Index parent = trace.host[index].parent;
    const bool inner = parent != kNone && trace.host[parent].kind == HostKind::Runtime;
    if (trace.host[index].kind == HostKind::Runtime && !inner && !ran[index]) calls.push_back(index);
  }
  std::ranges::stable_sort(calls, {}, [&](Index call) { return trace.host[call].start; });
  for (const Index index : calls) {
    const HostEvent& call = trace.host[index];
    const auto after = std::ranges::upper_bound(captures, call.start, {}, &Capture::start);
    if (after == captures.begin() || after[-1].end < call.end) continue;
    if (const auto kind = kind_of_launch(trace, call))
      after[-1].launches.push_back({call.parent, *kind, decode_details(trace.details[call.details]).kernel});
  }
  std::erase_if(captures, [](const Capture& capture) { return capture.launches.empty(); });
  return captures;
}

std::vector<Index> match_replay(const Capture& capture, const Trace& trace, std::span<const Index> replay) {
  if (replay.size() != capture.launches.size()) return {};
  std::map<std::string_view, std::deque<Index>> by_name;
  std::map<GpuKind, std::deque<Index>> by_kind;
  for (const CapturedLaunch& launch : capture.launches)
    (launch.kernel.empty() ? by_kind[launch.kind] : by_name[launch.kernel]).push_back(launch.caller);
  std::vector<Index> callers;
  std::optional<std::uint32_t> stream;
  for (const Index index : replay) {
    const GpuEvent& event = trace.gpu[index];
    const std::string_view name = trace.names[event.name];
    // ROCm copies and fills with kernels.
    const GpuKind kind = name.starts_with("__amd_rocclr_copy")   ? GpuKind::Copy
                         : name.starts_with("__amd_rocclr_fill") ? GpuKind::Memset
                                                                 : event.kind;
    const auto named = by_name.find(name);
    std::deque<Index>& waiting = named != by_name.end() ? named->second : by_kind[kind];
    if (waiting.empty()) return {};
    const Index caller = callers.emplace_back(waiting.front());
    waiting.pop_front();
    if (named != by_name.end() || kind != GpuKind::Compute) continue;
    // Kernels without names are known by their order, which only one stream keeps. Inductor's confirm it.
    const Trace& own = *capture.trace;
    const bool generated = caller != kNone && own.names[own.host[caller].name].starts_with("triton_");
    if (stream.value_or(event.stream) != event.stream || (generated && !name.starts_with("triton_"))) return {};
    stream = event.stream;
  }
  return callers;
}

}  // namespace eaves::trace
