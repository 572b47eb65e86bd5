#include "collective_calls.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <tuple>

#include "eaves/base/text.h"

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

/// FSDP2 names its ranges like "FSDP::all_gather (layers.3)" and "FSDP::backward_prefetch for layers.3".
void add_fsdp_context(const Calls& calls, Index caller, CollectiveCall& call) {
  constexpr int kFarthestRange = 12;
  for (int level = 0; level < kFarthestRange && caller != kNone; ++level, caller = calls.event(caller).parent) {
    const std::string_view name = calls.name(caller);
    if (!name.starts_with("FSDP::")) continue;
    if (name.starts_with("FSDP::all_gather")) call.prefetched = false;
    if (call.prefetched.has_value() && contains(name, "_prefetch")) call.prefetched = true;
    const bool moves = name.starts_with("FSDP::all_gather") || name.starts_with("FSDP::post_backward_reduce");
    if (const std::size_t open = name.find(" ("); moves && open != std::string_view::npos && name.ends_with(')'))
      call.module = name.substr(open + 2, name.size() - open - 3);
  }
}

/// When the message that `wait` waits for was asked for.
std::optional<Nanoseconds> posting_time(const trace::Trace& trace, const trace::HostEvent& wait) {
  const auto key = [](const auto& each) { return std::pair(each.thread, each.end); };
  const auto* found = std::ranges::lower_bound(trace.messages, key(wait), {}, key);
  return found != trace.messages.end() && key(*found) == key(wait) && found->name == wait.name
             ? std::optional(found->start)
             : std::nullopt;
}

/// The peer is the third argument of `c10d::send` and of `c10d::recv_`.
void add_peer(const Calls& calls, Index caller, CollectiveCall& call) {
  if (caller == kNone || (calls.name(caller) != "c10d::send" && calls.name(caller) != "c10d::recv_")) return;
  call.sends = calls.name(caller) == "c10d::send";
  const auto& arguments = calls.details(calls.event(caller).details).arguments;
  const auto peer = arguments && arguments->size() > 2 ? parse_integer((*arguments)[2].value) : std::nullopt;
  if (peer && *peer >= 0 && *peer <= std::numeric_limits<int>::max()) call.peer_in_group = static_cast<int>(*peer);
}

/// A backend takes up collectives in the order of the calls. It may run one kind as another.
IndexMap find_callers(const Calls& calls) {
  std::vector<Index> queued;
  std::vector<Index> callers;
  for (Index index = 0; !calls.runs_graphs() && index < calls.size(); ++index) {
    const Role role = calls[index].role;
    if (role == Role::Collective && calls.name(index).starts_with("c10d::")) callers.push_back(index);
    if (is_host_collective(calls, index) && !posting_time(calls.trace(), calls.event(index))) queued.push_back(index);
  }
  const auto start_of = [&](Index event) { return calls.event(event).start; };
  std::ranges::sort(callers, {}, start_of);
  std::ranges::sort(queued, {}, start_of);
  IndexMap found;
  std::map<std::string_view, std::deque<Index>> unmatched;
  auto next = callers.begin();
  for (const Index each : queued) {
    for (; next != callers.end() && start_of(*next) <= start_of(each); ++next)
      unmatched[collective_kind(calls.name(*next))].push_back(*next);
    std::deque<Index>& alike = unmatched[collective_kind(calls.name(each))];
    if (next != callers.begin()) found[each] = alike.empty() ? next[-1] : alike.front();
    if (!alike.empty()) alike.pop_front();
  }
  return found;
}

struct Found {
  Nanoseconds launched;
  Nanoseconds start;
  Nanoseconds end;
  Index step;
  CollectiveCall call;
  CollectiveEvent event;
};

std::vector<Found> find_all(const Calls& calls, const Steps& steps, const IndexMap& callers) {
  const trace::Trace& trace = calls.trace();
  std::vector<Found> found;
  for (Index index = 0; index < trace.gpu.size(); ++index) {
    const trace::GpuEvent& event = trace.gpu[index];
    if (event.kind != trace::GpuKind::Communication) continue;
    CollectiveCall call = describe(calls, event.caller(), event.details, trace.names[event.name]);
    add_fsdp_context(calls, event.caller(), call);
    call.launch_recorded = event.launch != kNone;
    const Nanoseconds launched =
        call.launch_recorded ? calls.event(event.launch).start : std::numeric_limits<Nanoseconds>::min();
    found.push_back({launched, event.start, event.end, steps.of_gpu_event(index), std::move(call), {index, true}});
  }
  for (Index index = 0; index < calls.size(); ++index) {
    const trace::HostEvent& event = calls.event(index);
    if (!is_host_collective(calls, index)) continue;
    CollectiveCall call = describe(calls, index, 0, calls.name(index));
    add_fsdp_context(calls, callers.find(index), call);
    const std::optional<Nanoseconds> posted = posting_time(trace, event);
    if (posted) add_peer(calls, calls.event_at(event.thread, *posted), call);
    const Nanoseconds launched = posted.value_or(event.start);
    call.head_start = event.start - launched;
    found.push_back({launched, event.start, event.end, steps.at(event.start), std::move(call), {index, false}});
  }
  return found;
}

}  // namespace

RankCollectives collective_calls(const Calls& calls, const Steps& steps) {
  RankCollectives result{.callers = find_callers(calls)};
  std::vector<Found> found = find_all(calls, steps, result.callers);
  const auto order = [&](const Found& one) { return std::tuple(!steps.selected(one.step), one.launched, one.start); };
  std::ranges::stable_sort(found, {}, order);
  const trace::Trace& trace = calls.trace();
  for (Found& one : found) {
    if (one.event.on_device ? !trace.owns(trace.gpu[one.event.index]) : !trace.own.holds(one.start)) {
      result.context.push_back({one.start, one.end});
      continue;
    }
    one.call.selected = steps.selected(one.step);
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
  Segments spans = std::move(collectives.context);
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
