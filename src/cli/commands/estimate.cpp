#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "cluster_flags.h"
#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/parallel.h"
#include "eaves/base/text.h"
#include "eaves/report/estimate_report.h"
#include "job_flags.h"
#include "model_flags.h"
#include "output.h"
#include "progress.h"

namespace eaves::cli {
namespace {

constexpr std::size_t kMostNodeCounts = 32;

std::vector<Cluster> clusters_from(const Invocation& invocation, const Cluster& named) {
  const auto with_nodes = [&](std::optional<int> nodes) {
    Cluster cluster = named;
    apply_cluster_flags(invocation, cluster, nodes);
    return cluster;
  };
  const auto list = invocation.value("--nodes");
  if (!list || !contains(*list, ",")) return {with_nodes(std::nullopt)};
  std::set<int> counts;
  for (const std::string_view word : split_list(*list)) {
    const auto count = parse_integer(word);
    if (!count || *count < 1 || *count > kMostDevices) {
      throw UsageError(fmt::format("--nodes takes a count, or a list as in 1,2,4; not '{}'", *list));
    }
    counts.insert(static_cast<int>(*count));
  }
  if (counts.size() > kMostNodeCounts)
    throw UsageError(fmt::format("--nodes takes at most {} counts", kMostNodeCounts));
  std::vector<Cluster> clusters;
  clusters.reserve(counts.size());
  for (const int nodes : counts) clusters.push_back(with_nodes(nodes));
  return clusters;
}

std::optional<double> tokens_from(const Invocation& invocation) {
  const auto text = invocation.value("--tokens");
  if (!text) return std::nullopt;
  std::string number = to_lower(trim(*text));
  std::erase(number, '_');
  constexpr std::string_view kSuffixes = "kmbt";
  const std::size_t suffix = number.empty() ? std::string_view::npos : kSuffixes.find(number.back());
  const double scale = suffix == std::string_view::npos ? 1 : std::pow(1000.0, static_cast<double>(suffix + 1));
  if (scale > 1) number.pop_back();
  const double tokens = parse_number(trim(number)).value_or(0) * scale;
  if (tokens >= 1 && std::isfinite(tokens)) return tokens;
  throw UsageError(fmt::format("--tokens takes a count, as in 300B, 1.4T or 15e12; not '{}'", *text));
}

int run_estimate(const Invocation& invocation) {
  const OutputRequest output = parse_output_request(invocation, report::estimate_detail_names());
  const estimate::LayoutChoices choices = choices_from(invocation);
  const std::optional<Recording> recording = recording_from(invocation);
  const std::vector<Cluster> clusters = clusters_from(invocation, named_cluster(invocation, recording));
  const std::optional<double> tokens = tokens_from(invocation);
  estimate::TrainingJob job = job_from(invocation, clusters.back(), recording);
  job.tokens = tokens;
  estimate::Estimation estimation = [&] {
    const Progress progress("ranking layouts");
    return estimate::estimate_job(job, clusters, choices, usable_cpus());
  }();
  if (job.config) estimation.loss_dtype = dtype_from(invocation, "--loss-dtype");
  if (job.config && !invocation.has("--batch")) {
    estimation.warnings.emplace_back(
        "with no --batch, a step has one sequence for each device; a larger batch usually gives more tokens a second");
  }
  deliver_result(estimation, output);
  return 0;
}

}  // namespace

Command estimate_command() {
  std::vector<Option> options = model_options();
  const std::vector<Option> own{
      {"--optimizer",
       "NAME",
       "the optimizer to model: adam (the default), momentum or sgd",
       {"adam", "momentum", "sgd"}},
      {"--memory", "SIZE", "the memory limit for tensors, per device (default: usable memory less overheads)"},
      {"--tokens", "N", "also estimate the days needed to train on N tokens, as in 300B or 15T"},
  };
  for (const std::vector<Option>& more : {layout_options(), training_options(), own, cluster_options(),
                                          output_options(report::estimate_detail_names())}) {
    options.insert(options.end(), more.begin(), more.end());
  }
  std::ranges::find(options, "--nodes", &Option::names)->help += "; a list, as in 8,16,32, shows how the job scales";
  return {
      .name = "estimate",
      .summary = "Predict a large job's time and memory under each layout that frameworks offer",
      .examples =
          "eaves estimate llama3-70b --cluster dgx-h100 --nodes 64 --batch 1024 --seq 8192 --tokens 15T\n"
          "eaves estimate deepseek-v3 --cluster gb200-nvl72 --nodes 64 --batch 4096 --seq 4096 --framework megatron\n"
          "eaves estimate config.json --nodes 1,2,4,8 --batch 256 --seq 4096 --html scaling.html",
      .operand_name = "MODEL",
      .options = std::move(options),
      .run = run_estimate};
}

}  // namespace eaves::cli
