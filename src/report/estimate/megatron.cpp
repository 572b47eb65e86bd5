#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "frameworks.h"
#include "wording.h"

namespace eaves::report::estimated {
namespace {

void add(FrameworkSettings& out, std::string_view flag, const auto& value) {
  out.flags.push_back(fmt::format("{} {}", flag, value));
}

void add_if(FrameworkSettings& out, bool wanted, std::initializer_list<const char*> flags) {
  if (wanted) out.flags.insert(out.flags.end(), flags.begin(), flags.end());
}

/// "Et*3|t*4|t*2L": the embedding, each stage's layers, any layer for multi-token prediction, and the loss.
std::string stage_layout(const std::vector<int>& counts, bool predicts_more) {
  const auto layers = [](int count) { return count > 1 ? fmt::format("t*{}", count) : std::string(count, 't'); };
  std::vector<std::string> stages;
  stages.reserve(counts.size());
  for (const int count : counts) stages.push_back(layers(count));
  return fmt::format("'E{}{}L'", fmt::join(stages, "|"), predicts_more ? "m" : "");
}

void add_replicas(FrameworkSettings& out, const plan::JobLayout& layout) {
  const int replicas = layout.dp * layout.cp;
  const bool fsdp = layout.shards() > 1 && layout.zero >= 2;
  add_if(out, layout.shards() > 1, {"--use-distributed-optimizer"});
  add_if(out, replicas > 1 && !fsdp, {"--overlap-grad-reduce"});
  add_if(out, layout.shards() > 1 && !fsdp, {"--overlap-param-gather"});
  add_if(out, fsdp, {"--use-megatron-fsdp", "--ckpt-format fsdp_dtensor", "--no-gradient-accumulation-fusion"});
  if (fsdp) add(out, "--data-parallel-sharding-strategy", layout.zero == 2 ? "optim_grads" : "optim_grads_params");
  if (layout.shards() > 1 && layout.shards() < replicas)
    add(out, "--num-distributed-optimizer-instances", replicas / layout.shards());
  if (fsdp) {
    out.notes.emplace_back("CUDA_DEVICE_MAX_CONNECTIONS must not be 1.");
  } else if (layout.tp * layout.cp > 1 && !layout.ep_overlap) {
    out.notes.emplace_back("Before Blackwell it needs CUDA_DEVICE_MAX_CONNECTIONS=1.");
  }
}

void add_experts(FrameworkSettings& out, const Estimation& estimation, const plan::JobLayout& layout) {
  const bool drops = estimation.routing == plan::Routing::Drop;
  add(out, "--expert-model-parallel-size", layout.ep);
  add(out, "--expert-tensor-parallel-size", layout.etp);
  add(out, "--moe-token-dispatcher-type", drops || layout.ep * layout.etp == 1 ? "alltoall" : "flex");
  out.flags.emplace_back("--moe-grouped-gemm");
  add_if(out, drops, {"--moe-expert-capacity-factor 1", "--moe-pad-expert-input-to-capacity"});
  add_if(out, estimation.routing == plan::Routing::Balanced, {"--moe-router-force-load-balancing"});
  add_if(out, layout.ep_overlap, {"--overlap-moe-expert-parallel-comm"});
}

void add_recomputation(FrameworkSettings& out, const Estimation& estimation, plan::Recompute recompute) {
  if (recompute == plan::Recompute::None) return;
  add(out, "--recompute-granularity", to_string(recompute));
  add_if(out, recompute == plan::Recompute::Full, {"--recompute-method uniform", "--recompute-num-layers 1"});
  if (recompute == plan::Recompute::Full || estimation.plain_attention) return;
  add(out, "--recompute-modules",
      fmt::format("layernorm{}{}", estimation.experts > 0 ? " moe_act" : "",
                  estimation.latent_attention ? " mla_up_proj" : ""));
  if (estimation.experts == 0)
    out.notes.emplace_back("It cannot recompute a dense MLP's activation alone, so it needs more memory.");
}

void add_precision(FrameworkSettings& out, const Estimation& estimation) {
  if (element_size(estimation.dtype) != 2) return;
  out.flags.push_back(fmt::format("--{}", to_string(estimation.dtype)));
  add_if(out, estimation.gradient_dtype == DType::Float32, {"--accumulate-allreduce-grads-in-fp32"});
  add_if(out, estimation.gradient_dtype == DType::BFloat16, {"--grad-reduce-in-bf16"});
  add_if(out, estimation.from_config && !estimation.options.fp32_logits, {"--cross-entropy-loss-fusion"});
  if (estimation.fp8 == plan::Fp8::Off) return;
  constexpr std::array kRecipes{"", "tensorwise", "blockwise", "blockwise", "mxfp8"};
  add(out, "--fp8-format", estimation.fp8 == plan::Fp8::Tensor ? "hybrid" : "e4m3");
  add(out, "--fp8-recipe", kRecipes.at(static_cast<std::size_t>(estimation.fp8)));
  if (estimation.fp8 == plan::Fp8::Rowwise) out.notes.emplace_back("It has no rowwise FP8; blockwise is the nearest.");
}

}  // namespace

FrameworkSettings megatron_settings(const Estimation& estimation, const Prediction& prediction) {
  const plan::JobLayout& layout = prediction.layout;
  FrameworkSettings out{.key = "megatron_lm", .name = "Megatron-LM", .version = "0.21.0", .layout = &prediction};
  add(out, "--global-batch-size", estimation.batch);
  add(out, "--micro-batch-size", layout.micro_batch);
  if (estimation.sequence) add(out, "--seq-length", *estimation.sequence);
  add(out, "--tensor-model-parallel-size", layout.tp);
  add_if(out, layout.sequence_parallel && layout.tp > 1, {"--sequence-parallel"});
  add_if(out, layout.tp_overlap, {"--tp-comm-overlap"});
  if (layout.cp > 1) add(out, "--context-parallel-size", layout.cp);
  add(out, "--pipeline-model-parallel-size", layout.pp);
  const bool predicts_more = estimation.options.multi_token_prediction;
  if (const std::vector<int> counts = stage_layers(estimation, prediction);
      std::ranges::count(counts, counts.front()) != std::ssize(counts)) {
    add(out, "--pipeline-model-parallel-layout", stage_layout(counts, predicts_more));
  } else if (layout.interleave > 1) {
    add(out, "--num-layers-per-virtual-pipeline-stage", counts.front());
  }
  add_if(out, predicts_more, {"--mtp-num-layers 1"});
  add_if(out, estimation.optimizer != plan::Optimizer::Adam, {"--optimizer sgd"});
  add_if(out, estimation.optimizer == plan::Optimizer::Sgd, {"--sgd-momentum 0"});
  add_replicas(out, layout);
  if (estimation.experts > 0) add_experts(out, estimation, layout);
  add_recomputation(out, estimation, layout.recompute);
  add_if(out, estimation.plain_attention, {"--attention-backend unfused"});
  add_precision(out, estimation);
  if (estimation.options.lora_rank > 0) out.notes.emplace_back("It has no LoRA of its own; Megatron-Bridge adds one.");
  return out;
}

}  // namespace eaves::report::estimated
