// torchtitan takes no layout on its command line, so these are statements for the function that makes its config.
#include <fmt/format.h>

#include "frameworks.h"
#include "wording.h"

namespace eaves::report::estimated {
namespace {

void assign(FrameworkSettings& out, std::string_view field, const auto& value) {
  out.flags.push_back(fmt::format("config.{} = {};", field, value));
}

std::string modules_by_stage(const std::vector<int>& counts) {
  std::vector<std::string> stages;
  for (int layer = 0; const int count : counts) {
    std::vector<std::string> modules;
    if (stages.empty()) modules.emplace_back("tok_embeddings");
    for (const int end = layer + count; layer < end; ++layer) modules.push_back(fmt::format("layers.{}", layer));
    if (stages.size() + 1 == counts.size()) modules.insert(modules.end(), {"norm", "lm_head"});
    stages.push_back(fmt::format(R"(["{}"])", fmt::join(modules, R"(", ")")));
  }
  return fmt::format("[{}]", fmt::join(stages, ", "));
}

void assign_pipeline(FrameworkSettings& out, const Estimation& estimation, const Prediction& prediction) {
  const plan::JobLayout& layout = prediction.layout;
  const char* schedule = layout.interleave > 1 ? "Interleaved1F1B" : "1F1B";
  if (layout.schedule == plan::Schedule::ZeroBubbleV) schedule = "ZBVZeroBubble";
  if (layout.schedule == plan::Schedule::DualPipe) schedule = "DualPipeV";
  assign(out, "parallelism.pipeline_parallel_degree", layout.pp);
  assign(out, "parallelism.pipeline_parallel_schedule", fmt::format(R"("{}")", schedule));
  assign(out, "parallelism.num_pp_microbatches", prediction.micro_batches);
  // It takes the size of a stage, and finds their number by rounding up.
  const int layers = estimation.layers + prediction.ends.embedding + prediction.ends.head;
  const int stages = layout.pp * layout.interleave;
  const int size = (layers + stages - 1) / stages;
  if (layout.interleave > 2 && (layers + size - 1) / size != stages) {
    assign(out, "parallelism.pipeline_parallel_module_fqns_per_model_part",
           modules_by_stage(stage_layers(estimation, prediction)));
    return;
  }
  assign(out, "parallelism.pipeline_parallel_first_stage_less_layers", prediction.ends.embedding);
  assign(out, "parallelism.pipeline_parallel_last_stage_less_layers", prediction.ends.head);
  if (layout.interleave > 2) assign(out, "parallelism.pipeline_parallel_layers_per_stage", size);
}

void assign_recomputation(FrameworkSettings& out, const Estimation& estimation, plan::Recompute recompute) {
  if (recompute == plan::Recompute::None) return assign(out, "activation_remat", "None");
  out.flags.emplace_back("from torchtitan.distributed import activation_remat;");
  const bool full = recompute == plan::Recompute::Full;
  assign(out, "activation_remat",
         full ? "activation_remat.FullActivationRematConfig()"
              : R"(activation_remat.ActivationRematConfig(save_regions=["*"]))");
  if (!full && estimation.trainer == plan::Trainer::TorchTitan) {
    out.notes.emplace_back(
        "The estimate also recomputes every second product, as earlier versions did; name some in recompute_regions to "
        "save as much.");
  }
}

/// What changes the model's config, which a recipe does with transforms of its own choice.
void note_transforms(FrameworkSettings& out, const Estimation& estimation, const plan::JobLayout& layout) {
  std::vector<std::string> needed;
  if (layout.cp > 1) needed.emplace_back("ContextParallelTransform");
  if (layout.tp_overlap) needed.emplace_back("AsyncTensorParallelTransform");
  if (estimation.options.lora_rank > 0)
    needed.push_back(fmt::format("LoRATransform(rank={})", estimation.options.lora_rank));
  if (estimation.fp8 == plan::Fp8::Mx) needed.emplace_back("MXFP8LinearConverter");
  if (estimation.options.multi_token_prediction) needed.emplace_back("its layer for multi-token prediction");
  if (!needed.empty())
    out.notes.push_back(fmt::format("The model's config also needs {}.", fmt::join(needed, " and ")));
  if (estimation.fp8 != plan::Fp8::Off && estimation.fp8 != plan::Fp8::Mx)
    out.notes.emplace_back("Its only FP8 recipe is mx.");
}

}  // namespace

FrameworkSettings torchtitan_settings(const Estimation& estimation, const Prediction& prediction) {
  const plan::JobLayout& layout = prediction.layout;
  FrameworkSettings out{.key = "torchtitan", .name = "torchtitan", .version = "0.4.0", .layout = &prediction};
  const std::int64_t sequence = estimation.sequence.value_or(1);
  assign(out, "training.num_tokens_per_train_step", estimation.batch * sequence);
  assign(out, "training.num_tokens_per_microbatch_per_dp_rank", layout.micro_batch * sequence);
  assign(out, "training.max_context_length", sequence);
  // Its FSDP always shards over the context-parallel ranks too.
  const int shards = std::max(1, layout.shards() / layout.cp);
  assign(out, "parallelism.data_parallel_shard_degree", shards);
  if (shards < layout.dp) assign(out, "parallelism.data_parallel_replicate_degree", layout.dp / shards);
  if (layout.shards() > 1)
    assign(out, "parallelism.fsdp_reshard_after_forward",
           layout.zero == 3 && layout.pp == 1 ? R"("always")" : R"("never")");
  if (layout.tp > 1) assign(out, "parallelism.tensor_parallel_degree", layout.tp);
  if (layout.tp > 1 && !layout.sequence_parallel) assign(out, "parallelism.enable_sequence_parallel", "False");
  if (layout.cp > 1) {
    assign(out, "parallelism.context_parallel_degree", layout.cp);
    out.flags.emplace_back("from torchtitan.distributed import context_parallel;");
    assign(out, "parallelism.context_parallel_load_balancer", "context_parallel.HeadTailCPLoadBalancer.Config()");
  }
  if (layout.ep > 1) assign(out, "parallelism.expert_parallel_degree", layout.ep);
  if (layout.pp > 1) assign_pipeline(out, estimation, prediction);
  assign_recomputation(out, estimation, layout.recompute);
  if (estimation.dtype == DType::Float32) assign(out, "training.mixed_precision_param", R"("float32")");
  if (estimation.gradient_dtype == DType::BFloat16) assign(out, "training.mixed_precision_reduce", R"("bfloat16")");
  if (estimation.dtype != DType::Float32 && estimation.dtype != DType::BFloat16)
    out.notes.emplace_back("It computes in bf16.");
  note_transforms(out, estimation, layout);
  return out;
}

}  // namespace eaves::report::estimated
