// NVTX ranges: the user's, those of PyTorch's `emit_nvtx`, and NCCL's.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "detail_keys.h"
#include "eaves/base/json.h"
#include "eaves/base/text.h"
#include "eaves/trace/reader.h"
#include "tables.h"

namespace eaves::trace::nsight {
namespace {

/// "aten::bmm, seq = 1, op_id = 2, sizes = [[4], []], input_op_ids = [..]". Any part may be missing.
class RangeText {
 public:
  explicit RangeText(std::string_view text) : text_(text), name_(text.find(',')) {
    const auto starts_here = [&](std::string_view key) { return text.substr(name_).starts_with(key); };
    constexpr auto kKeys =
        std::to_array<std::string_view>({", seq = ", ", op_id = ", ", sizes = ", ", stashed seq = "});
    while (name_ != std::string_view::npos && std::ranges::none_of(kKeys, starts_here))
      name_ = text.find(',', name_ + 1);
  }

  [[nodiscard]] std::string_view name() const { return text_.substr(0, name_); }

  [[nodiscard]] std::int64_t sequence() const {
    const std::string_view rest = after(", seq = ");
    const std::int64_t number = parse_integer(rest.substr(0, rest.find(','))).value_or(kAbsent);
    return number >= 0 && number < (std::int64_t{1} << 47) ? number : kAbsent;
  }

  [[nodiscard]] std::string_view sizes() const {
    const std::string_view rest = after(", sizes = ");
    const auto belongs = [](char c) { return (c >= '0' && c <= '9') || c == '[' || c == ']' || c == ',' || c == ' '; };
    const std::string_view sizes(rest.begin(), std::ranges::find_if_not(rest, belongs));
    return sizes.substr(0, sizes.rfind(']') + 1);
  }

  /// `emit_nvtx` numbers the user's `record_function` ranges too.
  [[nodiscard]] bool is_operator() const {
    if (name().starts_with("aten::") || name().starts_with(kEnginePrefix) || sequence() != kAbsent) return true;
    return name_ != std::string_view::npos && name().find_first_of(" #(") == std::string_view::npos;
  }

 private:
  [[nodiscard]] std::string_view after(std::string_view key) const {
    const std::size_t at = text_.find(key, name_);
    return at == std::string_view::npos ? "" : text_.substr(at + key.size());
  }

  std::string_view text_;
  std::size_t name_;  // Its length, or npos if there is nothing else.
};

constexpr std::string_view kCommunicatorKey = R"("NCCL communicator ID":)";

/// Nothing if it is no JSON.
std::optional<NcclCall> parse_nccl_call(std::string_view payload) {
  constexpr std::int64_t kMostRanks = 1 << 20;
  constexpr Bytes kLargest = Bytes{1} << 40;
  Json fields;
  try {
    fields = Json::parse(payload, "");
  } catch (const Error&) {
    return std::nullopt;
  }
  // It has 64 bits, and so is kept as it is written.
  const std::string_view rest = trim(payload.substr(payload.find(kCommunicatorKey) + kCommunicatorKey.size()));
  NcclCall call{.communicator = std::string(rest.substr(0, rest.find_first_not_of("0123456789")))};
  if (const Bytes bytes = fields["Message size [bytes]"].integer().value_or(-1); bytes >= 0 && bytes < kLargest)
    call.bytes = bytes;
  const std::int64_t ranks = fields["No. of ranks"].integer().value_or(0);
  if (const std::int64_t rank = fields["Rank"].integer().value_or(-1);
      ranks <= kMostRanks && rank >= 0 && rank < ranks) {
    call.rank = static_cast<int>(rank);
    call.ranks = static_cast<int>(ranks);
  }
  return call;
}

/// Returns its place in Ranges::nccl_calls.
std::int64_t note_nccl(std::string_view payload, Ranges& ranges) {
  if (!contains(payload, kCommunicatorKey)) return kAbsent;
  const std::size_t at = ranges.payloads.intern(payload) - 1;
  if (at == ranges.nccl_calls.size()) ranges.nccl_calls.push_back(parse_nccl_call(payload));
  const std::optional<NcclCall>& call = ranges.nccl_calls[at];
  if (!call) ranges.diagnostics.add(Fault::UnreadableValue);
  if (call && call->rank) {
    ranges.communicator_sizes[call->communicator] = call->ranks;
    if (call->ranks > ranges.world_size.value_or(0))
      std::tie(ranges.rank, ranges.world_size) = std::pair(call->rank, call->ranks);
  }
  return static_cast<std::int64_t>(at);
}

RangeRow range_named(std::string_view whole, Ranges& ranges) {
  const RangeText text(whole);
  return {{.link = text.sequence(), .name = ranges.texts.intern(text.name())},
          ranges.texts.intern(text.sizes()),
          text.is_operator() ? 1 : 0};
}

/// NCCL's kernels for what does not reduce take bytes.
std::pair<std::string_view, int> element_of(std::string_view kernel) {
  constexpr auto kTypes = std::to_array<std::tuple<std::string_view, std::string_view, int>>({
      {"_bf16", "bf16", 2},
      {"_f16", "fp16", 2},
      {"_f32", "fp32", 4},
      {"_f64", "fp64", 8},
      {"_u32", "int32", 4},
      {"_u64", "int64", 8},
  });
  for (const auto& [mark, name, size] : kTypes) {
    if (contains(kernel, mark)) return {name, size};
  }
  return {"uint8", 1};
}

void describe_collective(const Ranges& ranges, const NcclCalls& nccl_calls, Trace& trace, GpuEvent& kernel) {
  using namespace detail_key;
  const Index range = kernel.launch == kNone ? kNone : trace.host[kernel.launch].parent;
  if (range == kNone) return;
  const auto call = nccl_calls.find({trace.host[range].thread, trace.host[range].start});
  const std::string_view name = trace.names[trace.host[range].name];
  if (call == nccl_calls.end() || name.find_first_of("\"\\") != std::string_view::npos) return;
  const auto& [message_bytes, communicator, rank, stated_ranks] = *call->second;
  if (!message_bytes) return;
  const auto known = ranges.communicator_sizes.find(communicator);
  const int ranks = known == ranges.communicator_sizes.end() ? 0 : known->second;
  // For these, the size is that of one rank's part.
  const bool of_a_part = contains(name, "AllGather") || contains(name, "ReduceScatter");
  const auto [dtype, size] = element_of(trace.names[kernel.name]);
  const Bytes bytes = *message_bytes * (of_a_part ? ranks : 1);
  kernel.details =
      trace.details.intern(fmt::format(R"({{"{}":"{}","{}":{},"{}":"{}","{}":{},"{}":"{}"}})", kCollective, name,
                                       kInputElements, of_a_part && ranks == 0 ? "null" : std::to_string(bytes / size),
                                       kDType, dtype, kGroupSize, ranks, kGroupName, "NCCL " + communicator));
}

}  // namespace

void read_ranges(Export& tables, Shares<Ranges>& shares) {
  constexpr std::int64_t kPushAndPop = 59;
  constexpr std::int64_t kStartAndEnd = 60;
  // Registered texts are few, unless the export has made every text one.
  constexpr std::size_t kMostRemembered = 1 << 14;
  std::map<std::pair<const Ranges*, std::optional<std::int64_t>>, RangeRow> registered;
  Statement row = tables.rows("NVTX_EVENTS", {"start", "end", "globalTid", "eventType", "text", "textId", "jsonText"});
  while (row.next()) {
    // A range that was still open when the recording ended has no end.
    const auto span = span_of(row);
    if (const auto type = row.integer(3); !span || (type != kPushAndPop && type != kStartAndEnd)) continue;
    const std::int64_t global_thread = row.integer(2).value_or(0);
    Ranges& ranges = shares.of(global_thread);
    RangeRow range;
    if (const std::string_view text = row.text(4); !text.empty()) {
      range = range_named(text, ranges);
    } else {
      if (registered.size() == kMostRemembered) registered.clear();
      const auto [known, added] = registered.try_emplace({&ranges, row.integer(5)});
      if (added) known->second = range_named(tables.text(row.integer(5)), ranges);
      range = known->second;
    }
    std::tie(range.start, range.end) = *span;
    range.thread = ranges.threads.number_of(global_thread);
    range.nccl_call = note_nccl(row.text(6), ranges);
    ranges.rows.push_back(range);
  }
  shares.flush();
}

std::string details_of_sizes(std::string_view sizes) {
  return sizes.empty() ? "" : fmt::format(R"({{"{}":{}}})", detail_key::kDims, sizes);
}

void interpret_ranges(const Ranges& ranges, const NcclCalls& nccl_calls, Trace& trace) {
  // A backward node has the number of the call that made it, and is known by the engine's range around it.
  for (HostEvent& event : trace.host) {
    if (event.kind != HostKind::Operator || event.link == kAbsent || event.parent == kNone) continue;
    HostEvent& wrapper = trace.host[event.parent];
    const std::string_view name = trace.names[wrapper.name];
    if (!name.starts_with(kEnginePrefix) || name.substr(kEnginePrefix.size()) != trace.names[event.name]) continue;
    wrapper.link = event.link;
    wrapper.forward_thread = event.forward_thread = 1;
  }
  for (GpuEvent& event : trace.gpu) {
    if (event.kind == GpuKind::Communication) describe_collective(ranges, nccl_calls, trace, event);
  }
}

}  // namespace eaves::trace::nsight
