#include "eaves/estimate/estimate.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "eaves/base/error.h"
#include "ranking.h"

namespace eaves::estimate {
namespace {

double state_bytes(LayoutSearch& search) {
  search.space().prepare(std::array{JobLayout{}}, 1);
  double bytes = 0;
  for (const Block& block : search.outline().blocks) {
    for (const WeightGroup& group : search.space().work_of({})[block.kind].weights)
      bytes += group.borrowed ? 0 : group.sizes.weights + group.sizes.gradients + group.sizes.optimizer;
  }
  return bytes;
}

std::optional<Prediction> best_that_fits(LayoutSearch& search, const Cluster& cluster, const LayoutChoices& choices) {
  try {
    const Prediction best = search.rank(cluster, choices).winner();
    return best.fits ? std::optional(best) : std::nullopt;
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

/// Tries without the user's layout flags, on more nodes, and with LoRA.
void find_remedies(const TrainingJob& job, LayoutSearch& search, const LayoutChoices& choices, Estimation& estimation) {
  constexpr int kMostDoublings = 3;
  constexpr std::int64_t kUsualRank = 16;
  const Ranking& ranking = estimation.principal();
  const auto add = [&](std::string change, const std::optional<Prediction>& found) {
    if (found) estimation.remedies.emplace_back(std::move(change), *found);
    return found.has_value();
  };
  if (choices != LayoutChoices{} && add("no layout flags", best_that_fits(search, ranking.cluster, {}))) return;
  Cluster larger = ranking.cluster;
  const double fewest = estimation.state_bytes / ranking.memory_limit.value_or(HUGE_VAL);
  for (int tried = 0; tried < kMostDoublings && larger.devices() <= kMostDevices / 2;) {
    larger.nodes *= 2;
    if (larger.devices() < fewest) continue;
    ++tried;
    if (add(fmt::format("--nodes {}", larger.nodes), best_that_fits(search, larger, {}))) break;
  }
  if (!job.config || job.options.lora_rank > 0 || !estimation.sequence) return;
  TrainingJob adapted = job;
  adapted.options.lora_rank = kUsualRank;
  adapted.graph =
      transformer_graph(*job.config, estimation.batch, *estimation.sequence, estimation.dtype, adapted.options);
  LayoutSearch with_adapters(adapted, search.threads());
  add(fmt::format("--lora-rank {}", kUsualRank), best_that_fits(with_adapters, ranking.cluster, {}));
}

/// What the user may not have meant, and the figures alone would not show.
void add_warnings(Estimation& estimation, const LayoutChoices& choices) {
  std::vector<std::string>& warnings = estimation.warnings;
  const Ranking& ranking = estimation.principal();
  if (!ranking.memory_limit) {
    warnings.emplace_back("the device's memory is unknown, so every layout is assumed to fit; give --memory");
  }
  const Ceilings& device = ranking.cluster.device;
  if (!find_peak(device, estimation.dtype, ComputeUnit::Matrix)) {
    const bool has_fp16 =
        estimation.dtype == DType::BFloat16 && find_peak(device, DType::Float16, ComputeUnit::Matrix).has_value();
    warnings.push_back(fmt::format("{} has no {} peak, so matrix multiplications are estimated at its fp32 peak{}",
                                   device.name, to_string(estimation.dtype), has_fp16 ? "; try --dtype fp16" : ""));
  }
  const std::int64_t devices = ranking.cluster.devices();
  const std::int64_t below = estimation.batch / devices * devices;
  if (below > 0 && below != estimation.batch && !choices.dp && !choices.tp && !choices.pp && !choices.cp) {
    warnings.push_back(fmt::format("a batch of {} rules out data parallelism over all {} devices; {} or {} allows it",
                                   estimation.batch, devices, below, below + devices));
  }
}

}  // namespace

const Prediction& Ranking::winner() const {
  if (layouts.front().fits) return layouts.front();
  return *std::ranges::min_element(layouts, {}, [](const Prediction& each) { return each.memory.total(); });
}

const Ranking& Estimation::principal() const {
  return *std::find_if(rankings.rbegin(), rankings.rend(), [](const Ranking& each) { return !each.layouts.empty(); });
}

Estimation estimate_job(const TrainingJob& job, std::span<const Cluster> clusters, const LayoutChoices& choices,
                        int threads) {
  return as_attached_if_possible(job, [&](const TrainingJob& own) {
    LayoutSearch search(own, threads);
    return estimate_job(own, search, clusters, choices);
  });
}

Estimation describe_job(const TrainingJob& job, const LayoutSearch& search) {
  const Outline& outline = search.outline();
  if (job.tokens && !outline.sequence) {
    throw UsageError("--tokens does not apply to " + job.graph.name + ", whose first input is not a batch of tokens");
  }
  Estimation estimation{.model = job.graph.name,
                        .from_config = job.config.has_value(),
                        .parameter_count = parameter_count(job.graph),
                        .layers = outline.transformer ? outline.layers() : 0,
                        .dtype = outline.dtype,
                        .gradient_dtype = job.reduced_dtype().value_or(outline.dtype),
                        .plain_attention = std::ranges::any_of(outline.blocks, &Block::has_scores),
                        .batch = outline.batch,
                        .sequence = outline.sequence,
                        .tokens = job.tokens,
                        .matrix_flops = outline.matrix_flops,
                        .warnings = outline.warnings,
                        .active_parameter_count = active_parameter_count(job.graph),
                        .experts = outline.experts,
                        .latent_attention = job.config && job.config->latent,
                        .trainer = job.trainer,
                        .fp8 = job.fp8,
                        .routing = job.routing,
                        .compiled = job.compiled,
                        .options = job.options,
                        .optimizer = job.optimizer};
  if (!outline.model_work.empty()) {
    estimation.family = std::ranges::max(outline.model_work, {}, &model::KernelWork::matrix_flops).family;
  }
  return estimation;
}

Estimation estimate_job(const TrainingJob& job, LayoutSearch& search, std::span<const Cluster> clusters,
                        const LayoutChoices& choices) {
  Estimation estimation = describe_job(job, search);
  for (const Cluster& cluster : clusters) {
    try {
      estimation.rankings.push_back(search.rank(cluster, choices));
    } catch (const UsageError& error) {
      estimation.rankings.push_back({.cluster = cluster, .refusal = error.what()});
    }
  }
  if (std::ranges::all_of(estimation.rankings, [](const Ranking& each) { return each.layouts.empty(); })) {
    throw UsageError(estimation.rankings.front().refusal);
  }
  estimation.state_bytes = state_bytes(search);
  if (!estimation.principal().winner().fits) find_remedies(job, search, choices, estimation);
  add_warnings(estimation, choices);
  return estimation;
}

}  // namespace eaves::estimate
