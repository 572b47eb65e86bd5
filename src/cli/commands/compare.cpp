#include <fmt/core.h>

#include <array>

#include "analysis_output.h"
#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/report/comparison_report.h"

namespace eaves::cli {
namespace {

std::optional<double> parse_limit(const Invocation& invocation) {
  const auto text = invocation.value("--fail-slower");
  if (!text) return std::nullopt;
  // A bare 0.5 could mean a half or half a percent.
  const auto percent = text->ends_with('%') ? parse_number(trim(text->substr(0, text->size() - 1))) : std::nullopt;
  if (!percent || !(*percent >= 0 && *percent < 1e9)) {
    throw UsageError(fmt::format("--fail-slower takes a percentage from 0 up, such as 5%; not '{}'", *text));
  }
  return *percent / 100;
}

analysis::Options options_for(const Invocation& invocation, std::string_view suffix) {
  analysis::Options options = parse_selection(invocation, suffix);
  options.step_work = true;
  options.salvage = invocation.has("--salvage");
  return options;
}

analysis::Profile analyze_side(std::string_view name, const std::filesystem::path& path,
                               const analysis::Options& options) {
  try {
    return analysis::analyze({&path, 1}, options);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", name, error.what()));
  }
}

int run_compare(const Invocation& invocation) {
  if (invocation.operands.size() != 2) {
    throw UsageError(fmt::format("compare takes two paths, A and B, not {}; give a job's ranks as their folder",
                                 invocation.operands.size()));
  }
  const std::optional<double> limit = parse_limit(invocation);
  const OutputRequest output = parse_output_request(invocation, report::comparison_detail_names());
  const std::array options{options_for(invocation, "-a"), options_for(invocation, "-b")};
  const analysis::Profile a = analyze_side("A", invocation.operands[0], options[0]);
  const analysis::Profile b = analyze_side("B", invocation.operands[1], options[1]);
  analysis::Comparison comparison = analysis::compare(a, b);
  comparison.slower_limit = limit;
  deliver_result(comparison, output);
  if (!comparison.gate_tripped()) return 0;
  // Only the summary says so by itself.
  if (output.json == "-" || !output.details.empty()) notify(report::gate_sentence(comparison));
  return kGateTripped;
}

}  // namespace

Command compare_command() {
  std::vector<Option> options{
      {"--fail-slower", "N%", "exit with status 3 if B's median step is over N% longer than A's"}};
  for (const Option& option : output_options(report::comparison_detail_names())) options.push_back(option);
  for (const Option& option : selection_options()) {
    options.push_back(option);
    options.push_back({option.names + "-a", option.value_name, "  the same, for A alone"});
    options.push_back({option.names + "-b", option.value_name, "  the same, for B alone"});
  }
  options.push_back(salvage_option());
  return {.name = "compare",
          .summary = "Explain why job B's step takes more or less time than job A's",
          .examples =
              "eaves compare before.json.gz after.json.gz\n"
              "eaves compare cpu-run/ gpu-run/ --html comparison.html\n"
              "eaves compare main/ branch/ --fail-slower 5%",
          .operand_name = "A B",
          .options = options,
          .run = &run_compare};
}

}  // namespace eaves::cli
