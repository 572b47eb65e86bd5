#include "reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "builder.h"
#include "eaves/base/text.h"
#include "event_stream.h"
#include "gpu_events.h"
#include "header.h"
#include "protobuf.h"
#include "repair.h"
#include "source.h"

namespace eaves::trace {
namespace {

using Stop = RepairedMembers::Stop;

constexpr std::string_view kOneFileEach = "give each process its own file";

/// Valid JSON text by key.
using HeaderMembers = std::map<std::string, std::string>;

Json member_of(const HeaderMembers& members, const std::string& key) {
  const auto found = members.find(key);
  if (found == members.end() || found->second.empty()) return {};
  return Json::parse(found->second, key);
}

/// What a JSON object with these keys is, if it is something that users mistake for a trace; else empty.
std::string foreign_json_kind(const HeaderMembers& members) {
  if (members.contains("schema") && members.contains("nodes")) {
    return "an Execution Trace, which has no times; give the file that export_chrome_trace wrote beside it";
  }
  if (member_of(members, "format").text().value_or("").starts_with("eaves")) return "one of eaves's own result files";
  if (members.contains("segments") && members.contains("device_traces")) return "a CUDA memory snapshot";
  if (members.contains("cells") && members.contains("nbformat")) return "a Jupyter notebook";
  return {};
}

[[noreturn]] void refuse_without_events(const RepairedMembers& members, bool at_end) {
  if (const std::string kind = foreign_json_kind(members.values); !kind.empty()) {
    throw NotATrace(fmt::format("not a profiler trace: it has no traceEvents, and looks like {}", kind));
  }
  if (members.values.contains("schemaVersion") && members.stop == Stop::TextEnded && at_end) {
    throw Error("the file is truncated before its first event");
  }
  if (members.stop == Stop::ObjectClosed || at_end)
    throw NotATrace("not a profiler trace: it has no traceEvents array");
  throw NotATrace(fmt::format("not a profiler trace: no traceEvents in its first {} MiB", kMaxHeaderBytes >> 20U));
}

/// Reads from just inside the top-level object to just inside the event array.
RepairedMembers read_header(Source& source) {
  std::string text;
  for (std::size_t wanted = std::size_t{64} << 10U;; wanted *= 4) {
    const std::size_t known = text.size();
    text.resize(wanted);
    text.resize(known + source.read(&text[known], wanted - known));
    RepairedMembers members = repair_members(text);
    // A brace too many in a metadata value closes the object early, and the events still follow.
    while (members.stop == Stop::ObjectClosed && text.find("\"traceEvents\"", members.consumed) != kNowhere) {
      RepairedMembers more = repair_members(std::string_view(text).substr(members.consumed));
      members.values.merge(more.values);
      members.diagnostics.add(more.diagnostics);
      members.diagnostics.add(Fault::UnreadableValue);
      members.stop = more.stop;
      members.consumed += more.consumed;
      if (more.stop == Stop::ObjectClosed && members.diagnostics[Fault::UnreadableValue] > kMaxNesting) break;
    }
    if (members.stop == Stop::Events) {
      source.unread(std::string_view(text).substr(members.consumed));
      return members;
    }
    const bool at_end = text.size() < wanted;
    const bool foreign = members.values.contains("nodes") || members.values.contains("format");
    if (at_end || wanted >= kMaxHeaderBytes || (foreign && !foreign_json_kind(members.values).empty())) {
      refuse_without_events(members, at_end);
    }
  }
}

/// A crash can leave a file's last blocks filled with zeros.
std::string_view without_padding(std::string_view text) {
  using namespace std::string_view_literals;
  return text.substr(0, text.find_last_not_of(" \t\r\n\0"sv) + 1);
}

/// Reads what follows the events into `members`. Returns whether the document was whole.
bool read_footer(const StreamEnd& end, bool bare_array, HeaderMembers& members, Diagnostics& diagnostics) {
  std::string_view rest = without_padding(end.rest);
  std::size_t consumed = 0;
  if (!bare_array) {
    RepairedMembers footer = repair_members(rest);
    diagnostics.add(footer.diagnostics);
    members.merge(footer.values);
    if (footer.stop == Stop::TextEnded && next_event_start(rest, 0) == kNowhere) return false;
    consumed = footer.consumed;
  }
  if (!trim(rest.substr(consumed)).empty()) {
    throw Error(
        fmt::format("there is more data after the end of the trace, at byte {}: two processes wrote into this file; {}",
                    end.rest_offset + consumed, kOneFileEach));
  }
  return true;
}

bool has_broken_syntax(const Diagnostics& diagnostics) {
  return std::ranges::any_of(std::array{Fault::CorruptEvent, Fault::RepairedString, Fault::UnreadableValue,
                                        Fault::MissingValue, Fault::MisplacedComma, Fault::HostEventWithoutTime},
                             [&](Fault fault) { return diagnostics[fault] > 0; });
}

/// Writers that share a path overwrite each other's blocks. The seams break the syntax, and the pieces between them
/// disagree on the process or repeat each other. Processes in containers can have one number, so a seam alone is
/// enough.
void check_for_two_writers(Trace& trace, const Mixture& mixture, const StreamEnd& end, bool salvage) {
  const bool several = mixture.processes > 1;
  const bool certain = mixture.repeats && (several || has_broken_syntax(trace.diagnostics));
  if (certain || (!salvage && (several || end.first_corrupt))) {
    throw Error(fmt::format("{}{}; {}{}",
                            end.first_corrupt ? fmt::format("corrupt near byte {}: ", *end.first_corrupt) : "",
                            certain || several ? "the events of two processes are mixed in this file"
                                               : "two processes may have written into this file",
                            kOneFileEach, certain ? "" : " (--salvage reads what it can)"));
  }
  if (several) trace.diagnostics.add(Fault::SeveralProcesses, static_cast<std::int64_t>(mixture.processes));
}

void check_for_content(const Trace& trace, const StreamEnd& end, bool has_header) {
  if (!trace.host.empty() || !trace.gpu.empty() || !trace.memory.empty() || !trace.steps.empty()) return;
  if (!has_header && (end.events > 0 || (!end.array_closed && !trim(end.rest).starts_with('{')))) {
    throw NotATrace(
        "not a PyTorch profiler trace: it holds no operator, kernel or memory event; from TensorFlow or JAX, give the "
        ".xplane.pb file");
  }
  if (trace.diagnostics[Fault::HostEventWithoutTime] > 0) throw Error("no event in the trace has a readable time");
  if (!end.array_closed) throw Error("the file is truncated before its first operator or kernel");
  throw Error("the trace holds no operator, kernel or memory event; was the profiler active while the job ran?");
}

Trace read_kineto(Source& source, const ReadOptions& options) {
  std::uint64_t offset = 0;
  char opener = ' ';
  while (is_space(opener)) offset += source.read(&opener, 1);
  const bool bare_array = opener == '[';

  Builder builder;
  HeaderMembers members;
  if (!bare_array) {
    RepairedMembers header = read_header(source);
    offset += header.consumed;
    members = std::move(header.values);
    builder.diagnostics().add(header.diagnostics);
  }

  const StreamEnd end = read_events(source, offset, options, builder);
  const bool whole = end.array_closed && read_footer(end, bare_array, members, builder.diagnostics());
  if (!whole || source.cut_short()) builder.diagnostics().add(Fault::CutShort);

  Mixture mixture;
  Trace trace = std::move(builder).finish(mixture, options.threads);
  check_for_content(trace, end, members.contains("schemaVersion"));
  check_for_two_writers(trace, mixture, end, options.salvage);
  trace.header = decode_header([&](const std::string& key) { return member_of(members, key); });
  trace.header.captures = std::move(members["graphCaptures"]);
  reconcile_device_numbers(trace);
  return trace;
}

NameMatch match_kineto_name(std::string_view name) {
  if (name.ends_with(".json.gz")) return NameMatch::Likely;
  const bool possible = name.ends_with(".json") ||
                        (name.ends_with(".gz") && !name.ends_with(".sqlite.gz") && !name.ends_with(".pickle.gz")) ||
                        name.ends_with(".trace");
  return possible ? NameMatch::Possible : NameMatch::None;
}

bool starts_json(std::string_view start) {
  const std::string_view text = trim(start);
  if (!text.starts_with('{') && !text.starts_with('[')) return false;
  // A brace also comes first in UTF-16, before a NUL, and in a protobuf whose first field has that length.
  return !text.substr(1).starts_with('\0') && !(start.starts_with('\n') && is_protobuf(start));
}

bool has_kineto_keys(std::string_view start) {
  constexpr std::array kKeys{R"("traceEvents")", R"("ph")", R"("deviceProperties")", R"("schemaVersion")"};
  return std::ranges::any_of(kKeys, [&](const char* key) { return contains(start, key); });
}

}  // namespace

const Format kKinetoFormat{
    .file_patterns = "*.json, *.json.gz",
    .match_name = match_kineto_name,
    .accepts = starts_json,
    .is_trace = has_kineto_keys,
    .read = read_one_process<read_kineto>,
    .max_padding_bytes = std::size_t{16} << 20U,  // A crash leaves a few blocks of zeros.
};

}  // namespace eaves::trace
