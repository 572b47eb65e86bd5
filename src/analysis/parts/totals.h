// What adds up over the parts of a long recording: its steps, and the totals of its GPUs, operators and kernels.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "rank.h"
#include "sample.h"

namespace eaves::analysis {

/// Of a part, only what RecordingTotals adds up.
struct PartTotals {
  RankProfile rank;
  std::vector<KernelMix> mixes;
  std::int64_t graph_kernels = 0;
  trace::Diagnostics diagnostics;
};
PartTotals total_up(const trace::Trace& part, const Options& options);

class RecordingTotals {
 public:
  /// Parts must come in order.
  void add(PartTotals part);

  [[nodiscard]] RankSteps steps() const { return {steps_, mixes_}; }

  /// Puts them in place of the totals of `sample`, which keeps all that it says of the mean step.
  void move_into(AnalyzedTrace& sample) &&;

 private:
  using OperatorRows = std::map<std::pair<std::string, std::string>, OperatorRow>;

  std::vector<Step> steps_;
  std::vector<KernelMix> mixes_;
  std::vector<GpuSummary> gpus_;
  OperatorRows operators_;
  OperatorRows shapes_;
  std::map<std::string, KernelRow> kernels_;
  std::int64_t matrix_flops_ = 0;
  bool matrix_flops_complete_ = true;
  std::int64_t graph_kernels_ = 0;
  trace::Diagnostics diagnostics_;
};

}  // namespace eaves::analysis
