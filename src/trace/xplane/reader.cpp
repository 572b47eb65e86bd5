#include "reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "eaves/base/text.h"
#include "header.h"
#include "rows.h"
#include "source.h"

namespace eaves::trace {
namespace {

/// Where `eaves profile` keeps what a PyTorch trace has in its header.
constexpr std::string_view kRecorderPlane = "/host:eaves";
/// Twice what protobuf can write.
constexpr std::size_t kLargestFile = std::size_t{4} << 30U;

/// A plane's names follow its events, so the file cannot be streamed.
std::string read_whole(Source& source) {
  constexpr std::size_t kPiece = std::size_t{64} << 10U;
  std::string content;
  for (std::size_t known = 0; known == content.size(); known += kPiece) {
    if (known > kLargestFile)
      throw Error(fmt::format("larger than the limit of {} GiB for a protobuf", kLargestFile >> 30U));
    content.resize(known + kPiece);
    content.resize(known + source.read(&content[known], kPiece));
  }
  return content;
}

void check_size(const XSpace& space, std::int64_t max_events) {
  std::int64_t events = 0;
  for (const XPlane& plane : space.planes()) {
    for (const XLine& line : plane.lines) events += std::ssize(line.events);
  }
  if (events > max_events) throw Error(fmt::format("more events than the limit of {}", max_events));
}

/// Returns whether JAX compiled one of the programs.
bool add_programs(XSpace& space, const XPlane& plane, HloPrograms& programs) {
  bool jax = false;
  for (const auto& [id, type] : plane.types) {
    const std::string_view proto = space.stats_of(plane, type.stats).text(Stat::HloProto);
    if (proto.empty()) continue;
    programs.add(type.name, proto);
    jax = jax || is_jax_program(type.name);
  }
  return jax;
}

Json parse_recorder_header(std::string_view text, Diagnostics& diagnostics) {
  try {
    return Json::parse(text, kRecorderPlane);
  } catch (const Error&) {
    diagnostics.add(Fault::UnreadableValue);
    return {};
  }
}

void read_header(XSpace& space, Trace& trace) {
  constexpr Nanoseconds kLatest = Nanoseconds{1} << 61;
  for (const XPlane& plane : space.planes()) {
    const std::string_view text =
        plane.name == kRecorderPlane ? space.stats_of(plane, plane.stats).text(Stat::RecorderHeader) : "";
    if (!text.starts_with('{')) continue;
    const Json members = parse_recorder_header(text, trace.diagnostics);
    trace.header = decode_header([&](const std::string& key) { return members[key]; });
  }
  for (const XPlane& plane : space.planes()) {
    // Files with this plane count their times from its start, and older ones from the epoch.
    if (plane.name == kEnvironmentPlane)
      trace.header.base_time = space.stats_of(plane, plane.stats).count(Stat::StartTime, kLatest).value_or(0);
  }
}

void check_damage(const XSpace& space, bool salvage, Trace& trace) {
  if (space.repeats()) throw Error("two processes wrote into this file; give each process its own file");
  const bool empty = trace.host.empty() && trace.gpu.empty() && trace.memory.empty() && trace.steps.empty();
  if (space.corrupt_count() > 0 && (empty || !salvage)) {
    throw Error(fmt::format("the protobuf is corrupt near byte {}{}", space.first_corrupt_byte(),
                            empty ? "" : " (--salvage reads what it can)"));
  }
  trace.diagnostics.add(Fault::CorruptEvent, space.corrupt_count());
  if (!empty) return;
  if (trace.diagnostics[Fault::CutShort] > 0)
    throw Error("the file is truncated before the names of its operators and kernels");
  if (!space.error().empty())
    throw Error(fmt::format("the profiler recorded nothing but an error: {}", printable(space.error().substr(0, 300))));
  throw Error("the trace holds no operator, kernel or memory event; was the profiler active while the job ran?");
}

Trace read_xplane(Source& source, const ReadOptions& options) {
  const std::string content = read_whole(source);
  XSpace space(content);
  check_size(space, options.max_events);

  XPlaneRows rows;
  Trace& trace = rows.trace;
  if (space.cut_short() || source.cut_short()) trace.diagnostics.add(Fault::CutShort);
  read_header(space, trace);
  for (const XPlane& plane : space.planes()) {
    if (plane.name == "/host:metadata" && add_programs(space, plane, rows.operators.programs())) rows.calls_jax = true;
  }
  for (const XPlane& plane : space.planes()) read_device_plane(space, plane, rows);
  for (const XPlane& plane : space.planes()) {
    if (plane.name == kHostPlane) read_host_plane(space, plane, rows);
  }
  std::ranges::stable_sort(trace.memory, {}, &MemoryEvent::time);
  join_host_and_devices(rows);
  rows.operators.finish();
  choose_steps(rows);
  trace.header.framework = rows.calls_jax ? Framework::Jax : Framework::TensorFlow;
  trace.header.capabilities = {.runs_graphs = true,
                               .has_cpu_allocator_totals = true,
                               .omits_small_cpu_blocks = true,
                               .covers_all_local_devices = rows.calls_jax};
  check_damage(space, options.salvage, trace);
  return std::move(trace);
}

NameMatch match_xplane_name(std::string_view name) {
  const bool likely = contains(name, "xplane") && (name.ends_with(".pb") || name.ends_with(".gz"));
  return likely ? NameMatch::Likely : NameMatch::None;
}

}  // namespace

const Format kXPlaneFormat{
    .file_patterns = "*.xplane.pb",
    .match_name = match_xplane_name,
    .in_log_folders = true,
    .accepts = is_xspace,
    .is_trace = is_xspace,
    .read = read_one_process<read_xplane>,
    .max_padding_bytes = std::size_t{64} << 20U,  // A compiled program's constants may be all zeros.
};

}  // namespace eaves::trace
