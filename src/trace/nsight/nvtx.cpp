// NVTX ranges: the user's, those of PyTorch's `emit_nvtx`, and NCCL's.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "detail_keys.h"
#include "eaves/base/json.h"
#include "eaves/base/text.h"
#include "eaves/trace/reader.h"
#include "processes.h"

namespace eaves::trace::nsight {
namespace {

constexpr std::string_view kEngine = "autograd::engine::evaluate_function: ";

/// "aten::bmm, seq = 1, op_id = 2, sizes = [[4], []], input_op_ids = [..]". Any part may be missing.
class RangeText {
 public:
  explicit RangeText(std::string_view text) : text_(text) {
    for (const std::string_view key : {", seq = ", ", op_id = ", ", sizes = ", ", stashed seq = "})
      name_ = std::min(name_, text.find(key));
  }

  [[nodiscard]] std::string_view name() const { return text_.substr(0, name_); }

  [[nodiscard]] std::int64_t sequence() const {
    const std::string_view rest = after(", seq = ");
    const std::int64_t number = parse_integer(rest.substr(0, rest.find(','))).value_or(kAbsent);
    return number >= 0 && number < (std::int64_t{1} << 47) ? number : kAbsent;
  }

  [[nodiscard]] std::string details() const {
    std::string_view sizes = after(", sizes = ");
    sizes = sizes.substr(0, sizes.find_first_not_of("[]0123456789, "));
    sizes = sizes.substr(0, sizes.rfind(']') + 1);
    return sizes.empty() ? "" : fmt::format(R"({{"{}":{}}})", detail_key::kDims, sizes);
  }

  /// `emit_nvtx` numbers the user's `record_function` ranges too.
  [[nodiscard]] bool is_operator() const {
    if (name().starts_with("aten::") || name().starts_with(kEngine) || sequence() != kAbsent) return true;
    return name_ != std::string_view::npos && name().find_first_of(" #(") == std::string_view::npos;
  }

 private:
  [[nodiscard]] std::string_view after(std::string_view key) const {
    const std::size_t at = text_.find(key, name_);
    return at == std::string_view::npos ? "" : text_.substr(at + key.size());
  }

  std::string_view text_;
  std::size_t name_ = std::string_view::npos;
};

void note_nccl(std::string_view payload, const HostEvent& event, Process& process) {
  constexpr std::string_view kId = R"("NCCL communicator ID":)";
  constexpr std::int64_t kMostRanks = 1 << 20;
  constexpr Bytes kLargest = Bytes{1} << 40;
  if (!contains(payload, kId)) return;
  Json fields;
  try {
    fields = Json::parse(payload, "");
  } catch (const Error&) {
    process.trace.diagnostics.add(Fault::UnreadableValue);
    return;
  }
  // It has 64 bits, and so is kept as it is written.
  const std::string_view rest = trim(payload.substr(payload.find(kId) + kId.size()));
  const std::string id(rest.substr(0, rest.find_first_not_of("0123456789")));
  if (const Bytes bytes = fields["Message size [bytes]"].integer().value_or(-1); bytes >= 0 && bytes < kLargest)
    process.nccl_calls[{event.thread, event.start}] = {bytes, id};
  const std::int64_t ranks = fields["No. of ranks"].integer().value_or(0);
  const std::int64_t rank = fields["Rank"].integer().value_or(-1);
  if (ranks > kMostRanks || rank < 0 || rank >= ranks) return;
  process.communicator_sizes[id] = static_cast<int>(ranks);
  if (Header& header = process.trace.header; ranks > header.world_size.value_or(0)) {
    header.world_size = static_cast<int>(ranks);
    header.rank = static_cast<int>(rank);
  }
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

void describe_collective(Process& process, GpuEvent& kernel) {
  using namespace detail_key;
  Trace& trace = process.trace;
  const Index range = kernel.launch == kNone ? kNone : trace.host[kernel.launch].parent;
  if (range == kNone) return;
  const auto call = process.nccl_calls.find({trace.host[range].thread, trace.host[range].start});
  const std::string_view name = trace.names[trace.host[range].name];
  if (call == process.nccl_calls.end() || name.find_first_of("\"\\") != std::string_view::npos) return;
  const int ranks = process.communicator_sizes[call->second.communicator];
  // For these, the size is that of one rank's part.
  const bool of_a_part = contains(name, "AllGather") || contains(name, "ReduceScatter");
  const auto [dtype, size] = element_of(trace.names[kernel.name]);
  const Bytes bytes = call->second.bytes * (of_a_part ? ranks : 1);
  kernel.details = trace.details.intern(
      fmt::format(R"({{"{}":"{}","{}":{},"{}":"{}","{}":{},"{}":"{}"}})", kCollective, name, kInputElements,
                  of_a_part && ranks == 0 ? "null" : std::to_string(bytes / size), kDType, dtype, kGroupSize, ranks,
                  kGroupName, "NCCL " + call->second.communicator));
}

}  // namespace

void read_nvtx(Processes& processes) {
  constexpr std::int64_t kPushAndPop = 59;
  constexpr std::int64_t kStartAndEnd = 60;
  Export& tables = processes.tables();
  Statement row = tables.rows("NVTX_EVENTS", {"start", "end", "globalTid", "eventType", "text", "textId", "jsonText"});
  while (row.next()) {
    // A range that was still open when the recording ended has no end.
    const auto span = span_of(row);
    if (!span || (row.integer(3) != kPushAndPop && row.integer(3) != kStartAndEnd)) continue;
    Process& process = processes.of(row.integer(2));
    const RangeText text(row.text(4).empty() ? tables.text(row.integer(5)) : row.text(4));
    const HostEvent event{.start = span->first,
                          .end = span->second,
                          .link = text.sequence(),
                          .name = process.trace.names.intern(Processes::clean(text.name())),
                          .details = process.trace.details.intern(text.details()),
                          .thread = Processes::thread_of(process, row.integer(2)),
                          .kind = text.is_operator() ? HostKind::Operator : HostKind::Annotation};
    process.threads[event.thread].operators.push_back(event);
    note_nccl(row.text(6), event, process);
  }
}

void interpret_nvtx(Process& process) {
  Trace& trace = process.trace;
  // A backward node has the number of the call that made it, and is known by the engine's range around it.
  for (HostEvent& event : trace.host) {
    if (event.kind != HostKind::Operator || event.link == kAbsent || event.parent == kNone) continue;
    HostEvent& wrapper = trace.host[event.parent];
    const std::string_view name = trace.names[wrapper.name];
    if (!name.starts_with(kEngine) || name.substr(kEngine.size()) != trace.names[event.name]) continue;
    wrapper.link = event.link;
    wrapper.forward_thread = event.forward_thread = 1;
  }
  for (GpuEvent& event : trace.gpu) {
    if (event.kind == GpuKind::Communication) describe_collective(process, event);
  }
}

}  // namespace eaves::trace::nsight
