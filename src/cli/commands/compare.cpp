#include <fmt/core.h>

#include <array>
#include <map>

#include "analysis_output.h"
#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/text.h"
#include "eaves/report/comparison_report.h"
#include "eaves/tune/race.h"
#include "run_flags.h"

namespace eaves::cli {
namespace {

constexpr int kRaceSeconds = 900;

std::optional<double> parse_limit(const Invocation& invocation, std::string_view what) {
  const auto text = invocation.value(fmt::format("--fail-{}", what));
  if (!text) return std::nullopt;
  // A bare 0.5 could mean a half or half a percent.
  const auto percent = text->ends_with('%') ? parse_number(trim(text->substr(0, text->size() - 1))) : std::nullopt;
  if (!percent || !(*percent >= 0 && *percent < 1e9)) {
    throw UsageError(fmt::format("--fail-{} takes a percentage from 0 up, such as 5%; not '{}'", what, *text));
  }
  return *percent / 100;
}

analysis::Options options_for(const Invocation& invocation, std::string_view suffix) {
  analysis::Options options = parse_selection(invocation, suffix);
  options.salvage = invocation.has("--salvage");
  return options;
}

std::vector<analysis::Profile> read_side(std::string_view name, const std::filesystem::path& path,
                                         const analysis::Options& options) {
  try {
    return analysis::read_runs(path, options);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", name, error.what()));
  }
}

analysis::Comparison compare_sides(const Invocation& invocation, std::optional<double> limit) {
  const std::array options{options_for(invocation, "-a"), options_for(invocation, "-b")};
  if (invocation.has("--run")) {
    return tune::race({.commands = {invocation.operands[0], invocation.operands[1]},
                       .limit = limit,
                       .budget = parse_budget(invocation, kRaceSeconds),
                       .folder = invocation.value("--output"),
                       .analysis = options,
                       .notify = notify});
  }
  if (invocation.has("--budget") || invocation.has("--output")) throw UsageError("--budget and --output need --run");
  const std::vector<analysis::Profile> a = read_side("A", invocation.operands[0], options[0]);
  return analysis::compare(a, read_side("B", invocation.operands[1], options[1]));
}

int run_compare(const Invocation& invocation) {
  if (invocation.operands.size() != 2) {
    throw UsageError(fmt::format("compare takes two paths, A and B, not {}; give a job's ranks as their folder",
                                 invocation.operands.size()));
  }
  const std::optional<double> limit = parse_limit(invocation, "slower");
  std::map<analysis::Count, std::optional<double>> limits;
  for (const analysis::Count count : analysis::kCounts) limits[count] = parse_limit(invocation, to_string(count));
  const OutputRequest output = parse_output_request(invocation, report::comparison_detail_names());
  analysis::Comparison comparison = compare_sides(invocation, limit);
  comparison.slower_limit = limit;
  for (const auto& [count, most] : limits) {
    if (most) comparison.add_gate(count, *most);
  }
  if (const auto file = invocation.value("--markdown")) {
    render::Document summary = report::document_of(comparison);
    if (comparison.gate_tripped()) summary.headline = "A gate failed. " + summary.headline;
    write_file(*file, render::as_markdown(summary));
  }
  deliver_result(comparison, output);
  if (!comparison.gate_tripped()) return 0;
  // Only the summary says so by itself.
  if (output.json == "-" || !output.details.empty()) notify(report::gate_sentence(comparison));
  return kGateTripped;
}

}  // namespace

Command compare_command() {
  std::vector<Option> options{
      {"--fail-slower", "N%", "exit with status 3 if B's step is clearly over N% longer than A's"},
      {"--fail-memory", "N%", "  the same for its peak memory"},
      {"--fail-flops", "N%", "  the same for its matrix FLOPs"},
      {"--fail-kernels", "N%", "  the same for its number of kernels or, with no GPU, of operators"},
      {"--fail-syncs", "N%", "  the same for its number of waits for the GPU"},
      {"--run", "", "A and B are shell commands: run them in turn until the answer is clear"},
      {"--budget", "SECONDS", fmt::format("with --run, the total time limit (default {})", kRaceSeconds)},
      {"-o,--output", "DIR", "with --run, record into DIR (default: a new folder under eaves-runs)"},
      {"--markdown", "FILE", "write the summary for a pull request"}};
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
              "eaves compare baseline.json run/ --fail-memory 5%\n"
              "eaves compare --run 'python old.py' 'python new.py' --fail-slower 5%",
          .operand_name = "A B",
          .options = options,
          .run = &run_compare};
}

}  // namespace eaves::cli
