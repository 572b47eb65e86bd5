// One side of a comparison: a recording, a folder of several, or a saved result.
#include <algorithm>
#include <cmath>
#include <fstream>

#include "eaves/analysis/comparison.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/json_field.h"
#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

namespace fs = std::filesystem;

constexpr double kLargestFigure = 1e15;

Nanoseconds time_in(const JsonField& field) { return std::llround(field.number(0, 1e12) * kMicrosecond); }

std::optional<double> figure_in(const JsonField& field) {
  return field.present() ? std::optional(field.number(0, 1e30)) : std::nullopt;
}

MeanStep saved_mean_step(const JsonField& budget) {
  MeanStep mean{.device = budget["device"].text(),
                .steps = static_cast<int>(budget["steps"].integer(1, 1'000'000'000))};
  for (const JsonField& row : budget["lines"].items()) {
    const auto* line = std::ranges::find(kLines, row["name"].text(), [](Line each) { return to_string(each); });
    if (line == kLines.end()) row["name"].must_be("a line of the budget");
    for (const Phase phase : kPhases)
      mean.budget.phases[phase][*line] = time_in(row[std::string(to_string(phase)) + "_us"]);
  }
  mean.launches = figure_in(budget["launches"]).value_or(NAN);
  return mean;
}

RankProfile saved_rank(const JsonField& json, const fs::path& file) {
  RankProfile rank{.file = file.string(), .mean_step = saved_mean_step(json["budget"].required())};
  for (const JsonField& row : json["steps"].items()) {
    Step& step = rank.steps.emplace_back(Step{.number = row["number"].json().integer().value_or(0),
                                              .status = row["status"].json().text() == to_string(StepStatus::Complete)
                                                            ? StepStatus::Complete
                                                            : StepStatus::Incomplete,
                                              .budgeted = row["in_mean"].flag(false)});
    for (const Line line : kLines)
      step.budget.phases[Phase::Other][line] = time_in(row[std::string(to_string(line)) + "_us"]);
  }
  rank.step_source = rank.steps.empty() ? StepSource::None : StepSource::Profiler;
  for (const JsonField& step : json["unprofiled_steps_us"].items()) rank.unprofiled_steps.push_back(time_in(step));
  if (const JsonField step = json["unprofiled_step_us"]; step.present()) {
    rank.overhead = Overhead{.unprofiled_step = time_in(step)};
    if (rank.unprofiled_steps.empty()) rank.unprofiled_steps.push_back(time_in(step));
  }
  rank.cpu_wait_share = figure_in(json["cpu_wait_share"]);
  for (const JsonField& memory : json["memory"].items()) {
    DeviceMemory& device = rank.memory.emplace_back(DeviceMemory{.device = memory["device"].text()});
    if (memory["peak_bytes"].present()) device.peak = std::llround(memory["peak_bytes"].number(0, kLargestFigure));
    device.counts_older_blocks = memory["counts_older_blocks"].flag(true);
  }
  rank.roofline.complete = !json["roofline"]["lower_bound"].flag(true);
  if (const auto flops = figure_in(json["roofline"]["step"]["matrix_flops"]))
    rank.roofline.step = RooflinePoint{.matrix_flops = *flops};
  for (const JsonField& row : json["synchronizations"].items())
    rank.sources.synchronizations.push_back({.calls = row["calls"].number(0, kLargestFigure)});
  if (!json["synchronizations"].present()) rank.sources.synchronizations.push_back({.calls = NAN});
  return rank;
}

Profile saved_profile(const fs::path& file) {
  const JsonField json(Json::parse(read_file(file), file.string()), file.string());
  json.check_format(kProfileFormat, "eaves analyze --json");
  Profile profile{.partial = json["partial"].flag(false), .is_saved = true};
  for (const JsonField& rank : json["ranks"].items()) profile.ranks.push_back(saved_rank(rank, file));
  if (profile.ranks.empty()) json["ranks"].must_be("a list of at least one rank");
  return profile;
}

/// A trace may be far too large to parse for this.
bool is_saved_result(const fs::path& path) {
  std::string start(4096, '\0');
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored)) std::ifstream(path).read(start.data(), std::ssize(start));
  const std::size_t key = start.find("\"format\"");
  // With its keys sorted, as by `jq -S`, a result begins with its collectives.
  return (key != std::string::npos && start.find("\"eaves.", key) < key + 16) || start.find("\"collectives\"") < 16;
}

/// Empty for anything but a folder of run folders.
std::vector<fs::path> runs_in(const fs::path& folder) {
  std::vector<fs::path> runs;
  std::error_code ignored;
  if (fs::exists(folder / kRunFile, ignored)) return runs;
  for (const fs::path& inner : fs::directory_iterator(folder, ignored)) {
    if (fs::exists(inner / kRunFile, ignored)) runs.push_back(inner);
  }
  std::ranges::sort(runs);
  // The nodes of one job may each have had a folder, and then only one has rank 0.
  const auto has_first_rank = [&](const fs::path& run) {
    return fs::exists(run / "rank0.pt.trace.json.gz", ignored) || fs::exists(run / "rank0.xplane.pb", ignored);
  };
  std::erase_if(runs, std::not_fn(has_first_rank));
  return runs.size() > 1 ? runs : std::vector<fs::path>();
}

}  // namespace

std::vector<Profile> read_runs(const fs::path& path, Options options) {
  std::vector<Profile> runs;
  if (is_saved_result(path)) {
    if (options.steps || options.ranks) throw UsageError("a saved result has no steps or ranks to choose from");
    runs.push_back(saved_profile(path));
    return runs;
  }
  options.step_work = true;
  for (const fs::path& run : runs_in(path)) runs.push_back(analyze({&run, 1}, options));
  if (runs.empty()) runs.push_back(analyze({&path, 1}, options));
  return runs;
}

}  // namespace eaves::analysis
