#include "eaves/analysis/whatif.h"

#include "analysis_output.h"
#include "commands.h"
#include "eaves/base/text.h"
#include "eaves/report/whatif_report.h"

namespace eaves::cli {
namespace {

int run_whatif(const Invocation& invocation) {
  const OutputRequest output = parse_output_request(invocation, report::whatif_detail_names());
  analysis::Scenario change;
  for (const std::string& text : invocation.values("--faster")) change.faster.push_back(analysis::Speedup::parse(text));
  if (const auto precision = invocation.value("--precision")) change.precision = analysis::Precision::parse(*precision);
  change.project = gpu_from(invocation, "--project");
  analysis::Options options = parse_selection(invocation);
  options.salvage = invocation.has("--salvage");
  const std::vector<std::filesystem::path> paths(invocation.operands.begin(), invocation.operands.end());
  deliver_result(analysis::what_if(paths, change, options), output);
  return 0;
}

}  // namespace

Command whatif_command() {
  std::vector<Option> options{
      {"--faster",
       "WHAT=FACTOR",
       "run some work FACTOR times as fast: 2 halves its time, 0.5 doubles it, inf removes it, 2..4 is a range. WHAT "
       "is " +
           joined(analysis::named_work()) +
           ", rank:N, rank:N:WHAT, or a pattern after op:, kernel:, module:, range:, source: or collective:",
       {},
       true},
      {"--precision",
       "TYPE",
       "run matrix work in this type, as autocast would",
       {"bf16", "fp16", "fp8", "tf32", "fp32"}},
      {"--project", "GPU", "run the job on this GPU from the catalogue"},
  };
  for (Option& option : output_options(report::whatif_detail_names())) options.push_back(std::move(option));
  for (Option& option : selection_options()) options.push_back(std::move(option));
  options.push_back(salvage_option());
  return {.name = "whatif",
          .summary = "Estimate what a change would gain, by replaying a recorded step",
          .examples =
              "eaves whatif run/ --faster input=inf\n"
              "eaves whatif run/ --faster op:aten::mm=2 --faster source:train.py:42=inf\n"
              "eaves whatif traces/ --precision bf16 --project h100-sxm-80gb",
          .operand_name = "PATH...",
          .options = options,
          .run = &run_whatif};
}

}  // namespace eaves::cli
