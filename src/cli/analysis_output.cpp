#include "analysis_output.h"

#include "eaves/base/error.h"
#include "eaves/base/files.h"

namespace eaves::cli {

/// The catalogue's errors call every flag --gpu.
const Device* gpu_from(const Invocation& invocation, const std::string& flag) {
  constexpr std::string_view kPlain = "--gpu";
  const auto name = invocation.value(flag);
  try {
    return name ? &find_device(*name) : nullptr;
  } catch (const UsageError& error) {
    const std::string message = error.what();
    if (!message.starts_with(kPlain)) throw;
    throw UsageError(flag + message.substr(kPlain.size()));
  }
}

Option salvage_option() { return {"--salvage", "", "read the valid parts of a corrupt trace instead of refusing it"}; }

std::vector<Option> selection_options() {
  return {
      {"--step", "RANGE", "only these steps, by the N of ProfilerStep#N: 3 or 2-5,8"},
      {"--rank", "RANGE", "only these ranks"},
      {"--gpu", "NAME", "the GPU whose peaks the roofline uses; see `eaves machine --list-gpus`"},
      {"--machine", "FILE", "measured peaks, from `eaves machine --json FILE` on the trace's machine"},
  };
}

std::vector<Option> analysis_options() {
  std::vector<Option> options = output_options(report::detail_names());
  for (const Option& option : selection_options()) options.push_back(option);
  options.push_back({"--project", "GPU", "estimate the step's time and memory on this GPU from the catalogue"});
  options.push_back(
      {"--events", "FILE", "write every event, with its step, module, line and cost, as an SQLite database"});
  options.push_back({"--perfetto", "FILE", "write all ranks' events on one clock, as JSON that Perfetto opens"});
  return options;
}

analysis::Options parse_selection(const Invocation& invocation, std::string_view suffix) {
  const auto flag_for = [&](const std::string& plain) {
    const std::string own = plain + std::string(suffix);
    return invocation.has(own) ? own : plain;
  };
  const auto numbers = [&](const std::string& flag) {
    const auto text = invocation.value(flag);
    return text ? std::optional(NumberSet::parse(*text, flag)) : std::nullopt;
  };
  analysis::Options options{.steps = numbers(flag_for("--step")), .ranks = numbers(flag_for("--rank"))};
  options.gpu = gpu_from(invocation, flag_for("--gpu"));
  if (const auto file = invocation.value(flag_for("--machine"))) options.machine = read_machine(*file);
  return options;
}

AnalysisRequest parse_analysis_request(const Invocation& invocation) {
  AnalysisRequest request{parse_output_request(invocation, report::detail_names()), parse_selection(invocation)};
  request.options.project = gpu_from(invocation, "--project");
  request.options.events = invocation.value("--events");
  request.options.perfetto = invocation.value("--perfetto");
  return request;
}

void analyze_and_deliver(std::span<const std::filesystem::path> paths, const AnalysisRequest& request) {
  analysis::Options options = request.options;
  options.timeline = request.html.has_value();
  deliver_result(analysis::analyze(paths, options), request);
}

}  // namespace eaves::cli
