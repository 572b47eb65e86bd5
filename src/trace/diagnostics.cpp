#include "eaves/trace/diagnostics.h"

#include "eaves/base/units.h"

namespace eaves::trace {
namespace {

struct Wording {
  std::string_view code;
  std::string_view one;
  std::string_view many;
  std::string_view rest;
};

// In the order of Fault.
constexpr std::array<Wording, kFaultCount> kWordings{{
    {"cut_short", "file is", "files are", "truncated; all complete events were used, and the result is partial"},
    {"corrupt_event", "corrupt event was", "corrupt events were", "left out; the result is partial"},
    {"repaired_string", "string was", "strings were",
     "repaired (an unescaped quote, backslash or control character, or invalid UTF-8)"},
    {"unreadable_value", "unreadable value, such as inf or N/A, was", "unreadable values, such as inf or N/A, were",
     "treated as unknown"},
    {"missing_value", "missing value was", "missing values were", "treated as unknown"},
    {"locale_number", "number was", "numbers were", "repaired (a decimal comma or a thousands separator)"},
    {"misplaced_comma", "stray or missing comma was", "stray or missing commas were", "repaired"},
    {"empty_event", "empty event was", "empty events were", "skipped"},
    {"host_event_without_time", "CPU event was", "CPU events were",
     "left out for lack of a valid timestamp or duration"},
    {"gpu_event_without_time", "GPU event was", "GPU events were",
     "left out for lack of a valid timestamp or duration"},
    {"impossible_duration", "event had", "events had", "an impossible duration, which was clipped"},
    {"overhanging_child", "CPU event was", "CPU events were",
     "clipped for partly overlapping another on the same thread"},
    {"kernel_without_launch", "GPU event has", "GPU events have",
     "no launch in the trace (queued before recording began, or lost); the time is counted, but not attributed to an "
     "operator"},
    {"launch_without_kernel", "launch has", "launches have",
     "no kernel in the trace (still queued when recording ended, or lost); GPU time may be too low"},
    {"unreadable_memory_event", "memory event was", "memory events were",
     "left out for lack of a valid timestamp or size"},
    {"several_processes", "process was", "processes were", "recorded into one file, and analysed as one rank"},
    {"legacy_gpu_range", "GPU range was", "GPU ranges were",
     "left out: the legacy autograd profiler records ranges, not kernels"},
    {"whole_graph", "CUDA graph was", "CUDA graphs were",
     "traced as a whole, and each counts as one kernel; `nsys profile --cuda-graph-trace=node` records the kernels "
     "inside"},
    {"out_of_memory", "allocation", "allocations", "failed for lack of memory during the recording"},
}};

}  // namespace

std::string_view code_of(Fault fault) { return kWordings[static_cast<std::size_t>(fault)].code; }

std::string describe(Fault fault, std::int64_t count) {
  const Wording& wording = kWordings[static_cast<std::size_t>(fault)];
  return counted(count, wording.one, wording.many) + ' ' + std::string(wording.rest);
}

}  // namespace eaves::trace
