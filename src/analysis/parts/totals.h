// What adds up over the parts of a long recording: its steps, and the totals of its GPUs, operators and kernels.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "rank.h"

namespace eaves::analysis {

class RecordingTotals {
 public:
  /// Parts must come in order.
  void add(AnalyzedTrace part);

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

  /// Puts them in place of the totals of `sample`, which keeps all that it says of the mean step.
  void move_into(AnalyzedTrace& sample) &&;

 private:
  using OperatorRows = std::map<std::pair<std::string, std::string>, OperatorRow>;

  std::vector<Step> steps_;
  std::vector<GpuSummary> gpus_;
  OperatorRows operators_;
  OperatorRows shapes_;
  std::map<std::string, KernelRow> kernels_;
  std::int64_t matrix_flops_ = 0;
  bool matrix_flops_complete_ = true;
  std::int64_t graph_kernels_ = 0;
  trace::Diagnostics diagnostics_;
};

/// Of a part, only what RecordingTotals adds up.
AnalyzedTrace total_up(const trace::Trace& part, const Options& options);

}  // namespace eaves::analysis
