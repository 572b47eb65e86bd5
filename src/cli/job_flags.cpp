#include "job_flags.h"

#include <fmt/core.h>

#include <algorithm>

#include "eaves/base/error.h"
#include "model_flags.h"

namespace eaves::cli {
namespace {

/// The names of an enumeration's values, up to `last`.
template <class Enum>
std::vector<std::string> words_to(Enum last) {
  std::vector<std::string> words;
  for (int value = 0; value <= static_cast<int>(last); ++value) words.emplace_back(to_string(static_cast<Enum>(value)));
  return words;
}

template <class Enum>
std::optional<Enum> word_from(const Invocation& invocation, const std::string& flag, Enum last) {
  const auto index = word_index(invocation, flag, words_to(last));
  return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
}

std::optional<bool> switch_from(const Invocation& invocation, const std::string& flag) {
  const auto index = word_index(invocation, flag, {"off", "on"});
  return index ? std::optional(*index == 1) : std::nullopt;
}

Option switch_option(const char* flag, const char* help) { return {flag, "on|off", help, {"on", "off"}}; }

model::TransformerOptions transformer_options_from(const Invocation& invocation, DType dtype, bool fused_loss) {
  const DType wide = std::max(dtype, DType::Float32);
  const DType loss = dtype_from(invocation, "--loss-dtype").value_or(fused_loss ? dtype : wide);
  if (loss != wide && loss != dtype) {
    throw UsageError(fmt::format("a model in {} cannot take --loss-dtype {}", to_string(dtype), to_string(loss)));
  }
  return {.plain_attention = choice(invocation, "--attention", {"flash", "plain"}, false),
          .fp32_logits = loss == wide,
          .multi_token_prediction = switch_from(invocation, "--mtp").value_or(false),
          .lora_rank = invocation.has("--lora-rank") ? invocation.integer("--lora-rank", 1, 1) : 0};
}

void load_graph(const Invocation& invocation, int devices, plan::TrainingJob& job) {
  const model::ModelRequest request = model_from(invocation, devices);
  const DType dtype = request.dtype.value_or(DType::BFloat16);
  job.options = transformer_options_from(invocation, dtype, job.fuses());
  job.config = model::load_transformer_config(request.model);
  if (job.config) {
    job.graph = transformer_graph(*job.config, request.batch.value_or(devices),
                                  request.sequence.value_or(default_sequence(*job.config)), dtype, job.options);
    return;
  }
  if (job.options.lora_rank > 0 || job.options.multi_token_prediction) {
    throw UsageError(
        "--lora-rank and --mtp need a config of a built-in family; any other model must add those modules itself");
  }
  job.graph = model::load_model(request);
  for (const char* flag : {"--attention", "--loss-dtype"}) {
    if (invocation.has(flag))
      job.graph.notes.push_back(
          fmt::format("{} is ignored: this model is a traced graph, which has made the choice", flag));
  }
}

}  // namespace

std::vector<Option> layout_options() {
  return {
      {"--dp", "N",
       "data-parallel size; this and the other layout options, down to --ep-overlap, are searched if left out"},
      {"--tp", "N", "tensor-parallel size"},
      {"--pp", "N", "pipeline-parallel size"},
      {"--cp", "N", "context-parallel size; the devices are dp x tp x pp x cp"},
      {"--ep", "N", "expert-parallel size, among a pipeline stage's devices"},
      {"--etp", "N", "the devices that share one expert's matrices"},
      {"--micro-batch", "N", "samples in one forward pass of one replica"},
      {"--interleave", "N", "virtual pipeline stages on each device"},
      {"--schedule", "NAME", "the pipeline's schedule: 1f1b, zb-1p, zb-2p, zb-v or dualpipe",
       words_to(plan::Schedule::DualPipe)},
      {"--zero",
       "STAGE",
       "shard nothing (0), the optimizer's state (1), gradients too (2) or weights too (3)",
       {"0", "1", "2", "3"}},
      {"--shard", "N",
       "the ranks that share ZeRO's state; fewer than dp x cp is hybrid sharding (default with --zero: all)"},
      {"--recompute", "WHAT", "activation recomputation: none, selective or full", words_to(plan::Recompute::Full)},
      switch_option("--sequence-parallel", "with --tp, also split normalization and dropout along the sequence"),
      switch_option("--tp-overlap", "hide tensor parallelism's collectives behind its matrix multiplications"),
      switch_option("--ep-overlap", "hide the experts' all-to-all behind another micro-batch"),
  };
}

std::vector<Option> training_options() {
  return {
      {"--framework", "NAME", "what runs the job: pytorch (the default), megatron or torchtitan",
       words_to(plan::Trainer::TorchTitan)},
      switch_option("--compile", "whether the model runs under torch.compile (default off)"),
      {"--fp8", "RECIPE", "run the layers' matrix multiplications in FP8: tensor, rowwise, block or mx",
       words_to(plan::Fp8::Mx)},
      {"--routing", "KIND", "how tokens reach experts: dropless (the default), drop or balanced",
       words_to(plan::Routing::Dropless)},
      switch_option("--mtp", "train a config with multi-token prediction (default off)"),
      {"--lora-rank", "N", "train only LoRA adapters of this rank, on a config's linear layers"},
      {"--calibrate", "RUN", "take kernel, host and input times from this run of `eaves profile`"},
      {"--attention", "KIND", "a config's attention: flash (the default) or plain", {"flash", "plain"}},
      {"--loss-dtype",
       "TYPE",
       "the dtype of a config's logits in the loss (default: fp32; --dtype if compiled or in Megatron-LM)",
       {"bf16", "fp16", "fp32"}},
      {"--grad-dtype",
       "TYPE",
       "the dtype in which gradients are reduced (default: --dtype; fp32 in Megatron-LM and torchtitan)",
       {"bf16", "fp16", "fp32", "fp64"}},
  };
}

plan::LayoutChoices choices_from(const Invocation& invocation) {
  const auto count = [&](const std::string& flag) {
    return invocation.has(flag) ? std::optional(invocation.integer(flag, 1, 1)) : std::nullopt;
  };
  return {.dp = count("--dp"),
          .tp = count("--tp"),
          .pp = count("--pp"),
          .micro_batch = count("--micro-batch"),
          .interleave = count("--interleave"),
          .zero = word_index(invocation, "--zero", {"0", "1", "2", "3"}),
          .recompute = word_from(invocation, "--recompute", plan::Recompute::Full),
          .sequence_parallel = switch_from(invocation, "--sequence-parallel"),
          .cp = count("--cp"),
          .ep = count("--ep"),
          .etp = count("--etp"),
          .shard = count("--shard"),
          .schedule = word_from(invocation, "--schedule", plan::Schedule::DualPipe),
          .tp_overlap = switch_from(invocation, "--tp-overlap"),
          .ep_overlap = switch_from(invocation, "--ep-overlap")};
}

plan::TrainingJob job_from(const Invocation& invocation, const Cluster& cluster,
                           const std::optional<Recording>& recording) {
  plan::TrainingJob job{
      .gradient_dtype = dtype_from(invocation, "--grad-dtype"),
      .optimizer = optimizer_from(invocation),
      .memory = memory_from(invocation),
      .trainer = word_from(invocation, "--framework", plan::Trainer::TorchTitan).value_or(plan::Trainer::PyTorch),
      .fp8 = word_from(invocation, "--fp8", plan::Fp8::Mx).value_or(plan::Fp8::Off),
      .routing = word_from(invocation, "--routing", plan::Routing::Dropless).value_or(plan::Routing::Dropless),
      .compiled = switch_from(invocation, "--compile").value_or(false)};
  if (!recording || !recording->is_the_model) load_graph(invocation, cluster.devices(), job);
  if (recording) apply_recording(*recording, cluster, job);
  return job;
}

}  // namespace eaves::cli
