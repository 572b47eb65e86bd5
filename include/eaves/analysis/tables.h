// Time by operator, kernel and module. Values are totals over the selected part of the trace, unless marked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/analysis/budget.h"
#include "eaves/base/units.h"

namespace eaves::analysis {

/// Arithmetic and compulsory traffic, including what runs beneath. A count is absent if any part of it is unknown.
struct Work {
  std::optional<std::int64_t> matrix_flops = 0;
  std::optional<std::int64_t> flops = 0;
  std::optional<Bytes> bytes = 0;

  static Work unknown() { return {std::nullopt, std::nullopt, std::nullopt}; }
  Work& operator+=(const Work& other);
};

/// One quantity on both processors.
struct CpuGpu {
  Nanoseconds cpu = 0;
  Nanoseconds gpu = 0;

  CpuGpu& operator+=(const CpuGpu& other) {
    cpu += other.cpu;
    gpu += other.gpu;
    return *this;
  }
  [[nodiscard]] Nanoseconds on(bool the_gpu) const { return the_gpu ? gpu : cpu; }
};

struct OperatorRow {
  std::string name;
  std::string shapes;     ///< Empty when grouped by name.
  std::string_view kind;  ///< "operator", "annotation" or "runtime".
  std::int64_t calls = 0;
  CpuGpu self;
  CpuGpu total;      ///< A call inside another of its row counts once.
  CpuGpu backward;   ///< Of the backward nodes that these calls, and those beneath them, created.
  CpuGpu step_self;  ///< In the mean step, which is the busiest GPU's.
  Work work;
  std::string source;              ///< The line whose calls take most of its time, if one is known.
  std::vector<std::string> fused;  ///< The operators that went into a generated kernel, if `eaves profile` saw it made.
};

struct KernelRow {
  std::string name;
  std::string_view kind;  ///< "compute", "communication", "copy" or "memset".
  std::string launcher;   ///< The operator that launched most of its time; empty if no launch was recorded.
  std::int64_t calls = 0;
  std::int64_t graph_calls = 0;  ///< Replayed from a CUDA or HIP graph.
  Nanoseconds time = 0;
  Nanoseconds shortest = 0;
  Nanoseconds longest = 0;
  Nanoseconds step_time = 0;  ///< In the mean step.
};

/// Rows come in tree order. Totals include submodules; self times do not.
struct ModuleRow {
  std::string name;
  std::string parent;
  int depth = 0;
  std::int64_t calls = 0;
  CpuGpu self;
  CpuGpu total;
  CpuGpu self_backward;
  CpuGpu backward;
};

struct GpuSummary {
  std::string device;
  std::optional<std::string> name;
  Nanoseconds start = 0;  ///< Of its first work, from the start of the recording.
  Nanoseconds span = 0;
  Nanoseconds busy = 0;
  Nanoseconds exposed_communication = 0;
  std::int64_t kernel_count = 0;
  Nanoseconds kernel_time = 0;
  Nanoseconds copy_time = 0;        ///< Copies and memsets; a sum.
  Nanoseconds graph_time = 0;       ///< Replayed from graphs; a sum.
  Nanoseconds unlaunched_time = 0;  ///< With no launch in the trace, and so under no operator; a sum.
  Budget budget;                    ///< The mean step, as this GPU spent it.
};

}  // namespace eaves::analysis
