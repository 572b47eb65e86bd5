#include "analysis_output.h"
#include "commands.h"

namespace eaves::cli {
namespace {

int run_analyze(const Invocation& invocation) {
  const std::vector<std::filesystem::path> paths(invocation.operands.begin(), invocation.operands.end());
  AnalysisRequest request = parse_analysis_request(invocation);
  request.options.salvage = invocation.has("--salvage");
  analyze_and_deliver(paths, request);
  return 0;
}

}  // namespace

Command analyze_command() {
  std::vector<Option> options = analysis_options();
  options.push_back(salvage_option());
  return {
      .name = "analyze",
      .summary = "Show where the time and memory of a PyTorch, TensorFlow, JAX or Nsight Systems trace go",
      .examples =
          "eaves analyze trace.json.gz\neaves analyze traces/ --html report.html\neaves analyze trace.json --step 3-5 "
          "--show modules,memory\neaves analyze run/ --project a100-sxm-80gb",
      .operand_name = "PATH...",
      .options = options,
      .run = &run_analyze,
  };
}

}  // namespace eaves::cli
