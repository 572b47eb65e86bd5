#include "collective_calls.h"

#include <algorithm>
#include <limits>

namespace eaves::analysis {
namespace {

std::optional<Bytes> times(std::optional<std::int64_t> a, std::optional<std::int64_t> b) {
  constexpr Bytes kLargest = Bytes{1} << 48;
  Bytes product = 0;
  if (!a || !b || *a < 0 || *b < 0 || __builtin_mul_overflow(*a, *b, &product) || product > kLargest)
    return std::nullopt;
  return product;
}

const TensorSpec* leading_tensor(const trace::Details& details) {
  if (!details.arguments || details.arguments->empty()) return nullptr;
  const Argument& first = details.arguments->front();
  return first.kind == Argument::Kind::Tensor ? first.tensors.data() : nullptr;
}

std::optional<Bytes> bytes_of(const TensorSpec& tensor) {
  std::optional<Bytes> bytes = element_size(tensor.dtype);
  for (const std::int64_t size : tensor.dims) bytes = times(bytes, size);
  return bytes;
}

/// Newer traces describe a collective on its kernel or on an operator around the launch. Older ones have only the
/// backend's range, with the input's shape; the group is then taken to be the whole job.
CollectiveCall describe(const Calls& calls, Index event, StringId details, std::string_view kernel_name) {
  constexpr int kFarthest = 5;
  const trace::CollectiveDetails* known =
      calls.details(details).collective ? &*calls.details(details).collective : nullptr;
  Index label = kNone;
  for (int level = 0; level < kFarthest && event != kNone; ++level, event = calls.event(event).parent) {
    const auto& own = calls.details(calls.event(event).details).collective;
    if (known == nullptr && own) known = &*own;
    if (label == kNone && calls[event].role == Role::CollectiveLabel) label = event;
  }

  std::string_view kind = known != nullptr ? collective_kind(known->name) : "";
  if (kind.empty() && label != kNone) kind = collective_kind(calls.name(label));
  if (kind.empty()) kind = collective_kind(kernel_name);
  CollectiveCall call{.kind = std::string(kind.empty() ? "unknown" : kind),
                      .group_size = calls.trace().header.world_size};
  if (known != nullptr) {
    call.group = known->group;
    call.dtype = known->dtype;
    if (known->group_size) call.group_size = known->group_size;
    call.bytes = times(std::max(known->input_elements, known->output_elements), element_size(known->dtype));
  }
  const TensorSpec* input = label == kNone ? nullptr : leading_tensor(calls.details(calls.event(label).details));
  if (!call.bytes && input != nullptr) {
    call.bytes = bytes_of(*input);
    call.dtype = input->dtype;
    if (kind == "all_gather") call.bytes = times(call.bytes, call.group_size);
  }
  return call;
}

struct Found {
  Nanoseconds launched;
  Nanoseconds start;
  Nanoseconds end;
  Index step;
  CollectiveCall call;
  CollectiveEvent event;
};

std::vector<Found> find_all(const Calls& calls, const Steps& steps) {
  const trace::Trace& trace = calls.trace();
  std::vector<Found> found;
  for (Index index = 0; index < trace.gpu.size(); ++index) {
    const trace::GpuEvent& event = trace.gpu[index];
    if (event.kind != trace::GpuKind::Communication) continue;
    CollectiveCall call = describe(calls, event.launch, event.details, trace.names[event.name]);
    call.launch_recorded = event.launch != kNone;
    const Nanoseconds launched =
        call.launch_recorded ? calls.event(event.launch).start : std::numeric_limits<Nanoseconds>::min();
    found.push_back({launched, event.start, event.end, steps.of_gpu_event(index), std::move(call), {index, true}});
  }
  for (Index index = 0; index < calls.size(); ++index) {
    const trace::HostEvent& event = calls.event(index);
    if (!is_host_collective(calls, index)) continue;
    found.push_back({event.start,
                     event.start,
                     event.end,
                     steps.at(event.start),
                     describe(calls, index, 0, calls.name(index)),
                     {index, false}});
  }
  return found;
}

}  // namespace

RankCollectives collective_calls(const Calls& calls, const Steps& steps) {
  std::vector<Found> found = find_all(calls, steps);
  std::ranges::stable_sort(found, {}, [](const Found& one) { return std::pair(one.launched, one.start); });
  RankCollectives result;
  for (Found& one : found) {
    if (!steps.selected(one.step)) {
      result.unselected.push_back({one.start, one.end});
      continue;
    }
    one.call.start = one.start - calls.start();
    one.call.duration = one.end - one.start;
    one.call.budgeted = steps.budgeted(one.step);
    if (one.step != kNone && steps.source() != StepSource::None) one.call.step = steps.windows()[one.step].number;
    result.calls.push_back(std::move(one.call));
    result.events.push_back(one.event);
  }
  return result;
}

std::vector<CollectiveCall> place_in_budget(const Calls& calls, const Steps& steps, RankCollectives collectives,
                                            const Segments& timeline) {
  Segments spans = std::move(collectives.unselected);
  for (Index at = 0; at < collectives.calls.size(); ++at) {
    const Nanoseconds start = calls.start() + collectives.calls[at].start;
    spans.push_back({start, start + collectives.calls[at].duration, at});
  }
  std::ranges::stable_sort(spans, {}, &Segment::start);
  Nanoseconds previous_end = steps.windows().front().wall_start;
  for (const Segment& span : spans) {
    if (span.event != kNone) {
      CollectiveCall& call = collectives.calls[span.event];
      call.lead_up = budget_within(timeline, previous_end, span.start).lines();
      call.exposed = budget_within(timeline, std::max(span.start, previous_end), span.end).lines()[Line::Communication];
    }
    previous_end = std::max(previous_end, span.end);
  }
  return std::move(collectives.calls);
}

}  // namespace eaves::analysis
