#include "refusals.h"

#include <fmt/format.h>

#include <limits>
#include <utility>

#include "eaves/base/units.h"
#include "step/orders.h"

namespace eaves::plan {
namespace {

std::string without_layers(const Outline& outline) {
  return outline.graph->name + " has no repeated layers with attention, so it can take only --dp and --zero";
}

std::string refuse_product(const Cluster& cluster, const LayoutChoices& choices) {
  double product = 1;
  std::vector<std::string> given;
  for (const auto& [flag, size] :
       {std::pair("--dp", choices.dp), {"--tp", choices.tp}, {"--pp", choices.pp}, {"--cp", choices.cp}}) {
    product *= size.value_or(1);
    if (size) given.push_back(fmt::format("{} {}", flag, *size));
  }
  const int devices = cluster.devices();
  const bool all = choices.dp && choices.tp && choices.pp;
  if (all ? product == devices : product <= devices && devices % static_cast<int>(product) == 0) return {};
  const bool fills_nodes = all && product <= kMostDevices && static_cast<int>(product) % cluster.per_node == 0;
  return fmt::format("{}{} {} the cluster's {} ({} x {}){}", fmt::join(given, " x "),
                     given.size() > 1 ? fmt::format(" is {:.0f}, which", product) : "",
                     all ? "is not" : "does not divide", counted(devices, "device"), counted(cluster.nodes, "node"),
                     cluster.per_node,
                     fills_nodes ? fmt::format("; it needs --nodes {:.0f}", product / cluster.per_node) : "");
}

std::string refuse_fp8(const TrainingJob& job, const Outline& outline, const Ceilings& device) {
  if (job.fp8 == Fp8::Off) return {};
  if (element_size(outline.dtype) != 2) return "--fp8 needs a model in bf16 or fp16";
  const std::optional<Peak> peak = find_peak(device, DType::Float8, ComputeUnit::Matrix);
  if (!peak || peak->dtype != DType::Float8) return fmt::format("--fp8: {} has no FP8 matrix units", device.name);
  const bool has_mx = device.architecture.starts_with("blackwell") || device.architecture == "cdna4";
  if (job.fp8 == Fp8::Mx && !has_mx && !device.architecture.empty())
    return fmt::format("--fp8 mx needs Blackwell or CDNA 4; {} takes tensor, rowwise or block", device.name);
  for (int node = 0; std::cmp_less(node, outline.nodes.size()); ++node) {
    if (outline.takes_fp8(node)) return {};
  }
  return fmt::format("--fp8: no layer of {} has a matrix that is large enough for it", job.graph.name);
}

}  // namespace

std::string refuse_choices(const TrainingJob& job, const Outline& outline, const Cluster& cluster,
                           const LayoutChoices& choices) {
  if (std::string reason = refuse_product(cluster, choices); !reason.empty()) return reason;
  if (!outline.transformer && choices.recompute.value_or(Recompute::None) != Recompute::None)
    return without_layers(outline);
  if (outline.batch > std::numeric_limits<int>::max()) return "the batch must be below 2^31";
  if (outline.experts == 0 && (choices.ep > 1 || choices.etp > 1))
    return fmt::format("--ep and --etp need a mixture of experts from a config, and {} is none", job.graph.name);
  if (choices.shard > 1 && choices.zero == 0) return "--shard needs --zero 1, 2 or 3";
  return refuse_fp8(job, outline, cluster.device);
}

std::string refuse_split(const TrainingJob& job, const Outline& outline, const JobLayout& layout) {
  if (layout.tp * layout.cp == 1) return {};
  if (!outline.transformer) return without_layers(outline);
  if (layout.cp > 1 && (!outline.sequence || *outline.sequence % (2 * std::int64_t{layout.cp}) != 0)) {
    return fmt::format("--cp {} needs a sequence of a multiple of {} tokens, since each rank takes two pieces of it",
                       layout.cp, 2 * std::int64_t{layout.cp});
  }
  std::vector<std::pair<std::int64_t, std::string_view>> counts;
  if (const auto& config = job.config) {
    counts = {{config->heads, "attention heads"}, {config->ffn, "MLP features"}};
    // Ranks may instead share all the keys, and split the query heads of each.
    if (config->heads / config->kv_heads % layout.tp != 0)
      counts.insert(counts.begin() + 1, {config->kv_heads, "key-value heads"});
  }
  if (outline.sequence && (layout.sequence_parallel || outline.experts > 0))
    counts.emplace_back(*outline.sequence / layout.cp, "tokens of a sequence, which sequence parallelism splits");
  for (const auto& [count, what] : counts) {
    if (count % layout.tp != 0) return fmt::format("--tp {} does not divide the {} {}", layout.tp, count, what);
  }
  return {};
}

std::string refuse_experts(const TrainingJob& job, const Outline& outline, const JobLayout& layout) {
  if (outline.experts % layout.ep != 0)
    return fmt::format("--ep {} does not divide the {} experts", layout.ep, outline.experts);
  if (job.config && job.config->experts && job.config->experts->ffn % layout.etp != 0)
    return fmt::format("--etp {} does not divide an expert's {} features", layout.etp, job.config->experts->ffn);
  if (layout.stage_devices() % (std::int64_t{layout.ep} * layout.etp) == 0) return {};
  return fmt::format("--ep {} x --etp {} does not divide a pipeline stage's {}", layout.ep, layout.etp,
                     counted(layout.stage_devices(), "device"));
}

std::string refuse_pipeline(const Outline& outline, const JobLayout& layout) {
  const int pp = layout.pp;
  const int interleave = layout.interleave;
  const bool usual = layout.schedule == Schedule::OneForwardOneBackward;
  const std::string_view schedule = to_string(layout.schedule);
  if (pp == 1 && !usual) return fmt::format("--schedule {} needs a pipeline: --pp 2 or more", schedule);
  if (pp == 1) return interleave > 1 ? fmt::format("--interleave {} needs a pipeline: --pp 2 or more", interleave) : "";
  if (!outline.transformer) return without_layers(outline);
  if (!outline.shared_parameter.empty())
    return fmt::format("layers share {}, so they cannot be put on different stages", outline.shared_parameter);
  if (layout.schedule == Schedule::DualPipe) {
    if (interleave > 2) return "--schedule dualpipe takes --interleave 1, or 2 for DualPipeV";
    if (interleave == 1 && pp % 2 != 0)
      return "--schedule dualpipe needs an even --pp, or --interleave 2 for DualPipeV";
  } else if (const int needed = layout.schedule == Schedule::ZeroBubbleV ? 2 : 1; !usual && interleave != needed) {
    return fmt::format("--schedule {} has --interleave {}", schedule, needed);
  }
  const std::int64_t stages = std::int64_t{pp} * interleave;
  if (stages <= outline.layers() + 2) return {};
  return fmt::format("--pp {}{} makes {} stages, too many for {}, the embedding and the head", pp,
                     interleave > 1 ? fmt::format(" with --interleave {}", interleave) : "", stages,
                     counted(outline.layers(), "layer"));
}

std::string refuse_batch(const Outline& outline, const JobLayout& layout) {
  const std::int64_t round = std::int64_t{layout.dp} * layout.micro_batch;
  if (outline.batch % round != 0) {
    return fmt::format("the batch, {}, is not a multiple of {} x a micro-batch of {}", outline.batch,
                       counted(layout.dp, "data-parallel replica"), layout.micro_batch);
  }
  const std::int64_t count = outline.batch / round;
  if (layout.schedule == Schedule::DualPipe &&
      (count < 2 * std::int64_t{layout.pp} || (layout.interleave == 1 && count % 2 != 0))) {
    return fmt::format("--schedule dualpipe needs at least {} micro-batches{}, and each replica has {}", 2 * layout.pp,
                       layout.interleave == 1 ? " and an even number" : "", count);
  }
  if (layout.schedule != Schedule::OneForwardOneBackward || layout.interleave == 1 || count % layout.pp == 0) return {};
  return fmt::format("--interleave {} needs a multiple of --pp {} micro-batches, and each replica has {}",
                     layout.interleave, layout.pp, count);
}

}  // namespace eaves::plan
