// The format eaves.estimate.
#include "../data.h"

#include <algorithm>

#include "eaves/base/text.h"
#include "eaves/report/estimate_report.h"
#include "frameworks.h"
#include "wording.h"

namespace eaves::report {
namespace {

using namespace estimated;

/// To the nanosecond. A double, because an absurd job's step is too long for a count of nanoseconds.
double rounded_microseconds(double seconds) { return std::round(seconds * 1e6 * 1000) / 1000; }

void step_budget_keys(KeyVisitor& out, const estimate::StepBudget& time) {
  out.key("forward_us", rounded_microseconds(time.forward), "The part of the step in forward kernels");
  out.key("backward_us", rounded_microseconds(time.backward), "The part in backward kernels");
  out.key("recompute_us", rounded_microseconds(time.recompute), "The part that recomputes activations");
  out.key("optimizer_us", rounded_microseconds(time.optimizer),
          "The part in the optimizer, with the accumulation of gradients");
  out.key("tp_comm_us", rounded_microseconds(time.tensor),
          "The part in tensor parallelism's collectives that compute does not hide");
  out.key("dp_comm_us", rounded_microseconds(time.data),
          "The same for collectives between replicas, with the copies in and out of their buffers");
  out.key("pp_comm_us", rounded_microseconds(time.sends), "The part in sends between pipeline stages");
  out.key("bubble_us", rounded_microseconds(time.bubble), "The part spent waiting for other stages");
  out.key("host_us", rounded_microseconds(time.host), "The part spent waiting for the host to launch kernels");
  out.key("straggler_us", rounded_microseconds(time.stragglers),
          "A fitted allowance for the slowest replica and for the time between steps");
  out.added_later([&] {
    out.key("cp_comm_us", rounded_microseconds(time.context),
            "The part in context parallelism's collectives that compute does not hide");
    out.key("input_us", rounded_microseconds(time.input),
            "The part spent waiting for batches, which only a recording shows");
    out.key("ep_comm_us", rounded_microseconds(time.expert), "The same for sending tokens to their experts and back");
  });
}

void memory_by_role_keys(KeyVisitor& out, const estimate::MemoryByRole& memory) {
  out.key("weight_bytes", Rounded{memory.weights}, "The part of the peak that holds weights");
  out.key("gradient_bytes", Rounded{memory.gradients}, "The part that holds gradients");
  out.key("optimizer_bytes", Rounded{memory.optimizer}, "The part that holds the optimizer's state");
  out.key("activation_bytes", Rounded{memory.activations},
          "The part saved for the backward pass, for all the micro-batches in flight");
  out.key("gathered_bytes", Rounded{memory.gathered},
          "The part that holds whole copies of sharded weights and gradients, for the layers in use");
  out.key("working_bytes", Rounded{memory.working},
          "The part that holds what one layer recomputes, and the gradients that flow through it");
  out.key("reserve_bytes", Rounded{memory.reserve},
          "The allocator's idle blocks and workspaces, which it gives up when it runs short");
}

void nodes_key(KeyVisitor& out, const Ranking& ranking) {
  out.key("nodes", ranking.cluster.nodes, "The number of nodes");
}

void scaling_point_keys(KeyVisitor& out, const Estimation& estimation, const ScalingPoint& point) {
  const Ranking& ranking = *point.ranking;
  const Prediction winner = point.winner != nullptr ? *point.winner : Prediction();
  out.record("estimate.ScalingPoint",
             "The best layout on some number of nodes. Its figures are null if there is no layout there");
  nodes_key(out, ranking);
  out.key("devices", ranking.cluster.devices(), "The number of devices");
  out.key("refusal", unless_empty(ranking.refusal), "Why there is no layout");
  out.key("efficiency", point.efficiency, "Throughput a device, over that of the first count of nodes that fits");
  out.known_if(point.winner != nullptr, [&] {
    out.key("gflops", estimation.matrix_flops / winner.time.total() / 1e9,
            "The matrix FLOPs over the step time, in GFLOP/s");
    out.key("intensity", estimation.matrix_flops / winner.traffic_bytes,
            "Arithmetic intensity: the matrix FLOPs over the memory traffic, computed from shapes");
    prediction_keys(out, estimation, ranking, winner);
  });
}

void expected_error_keys(KeyVisitor& out, const Estimation& estimation) {
  const estimate::ExpectedError time = estimate::expected_time_error(estimation.experts > 0);
  const estimate::ExpectedError memory = estimate::expected_memory_error();
  out.record("estimate.ExpectedError");
  out.key("time_median", time.median, "The median error of the step time");
  out.key("time_p90", time.ninth_decile, "The error of the step time that nine in ten runs stay within");
  out.key("memory_median", memory.median, "The median error of the peak memory");
  out.key("memory_p90", memory.ninth_decile, "The error of the peak memory that nine in ten runs stay within");
}

void framework_keys(KeyVisitor& out, const Ranking& ranking, const FrameworkSettings& settings) {
  out.record("estimate.FrameworkSettings", "A layout as one framework takes it");
  out.key("flags", joined(settings.flags, " "),
          "Megatron-LM's flags, quoted for a shell, or Python statements that change torchtitan's `config`. They cover "
          "neither the model nor the data, and are empty if it can run no layout");
  out.added_later([&] {
    out.key("version", settings.version, "The release that they are for: of torchtitan, or of megatron-core");
    out.key(
        "layout_index",
        if_known(settings.layout != nullptr, settings.layout != nullptr ? settings.layout - ranking.layouts.data() : 0),
        "Their layout's place in `layouts`");
  });
  out.key("notes", settings.notes, "Where the framework can only come near the layout");
}

void winner_settings_keys(KeyVisitor& out, const Estimation& estimation) {
  const Prediction& winner = estimation.principal().winner();
  const std::vector<FrameworkSettings> frameworks = framework_settings(estimation);
  const auto framework_key = [&](std::string_view name, std::string_view meaning) {
    const auto found = std::ranges::find(frameworks, name, &FrameworkSettings::key);
    out.only_if(found != frameworks.end() ? std::optional(*found) : std::nullopt,
                [&](const FrameworkSettings& settings) {
                  out.object(name, meaning, [&] { framework_keys(out, estimation.principal(), settings); });
                });
  };
  out.record("estimate.Settings");
  out.key("stage_layers", stage_layers(estimation, winner), "The number of layers in each pipeline stage");
  framework_key(
      "torchtitan",
      "The settings for torchtitan, if the model has transformer layers and the job is not for the other framework");
  framework_key(
      "megatron_lm",
      "The settings for Megatron-LM, if the model has transformer layers and the job is not for the other framework");
}

}  // namespace

void prediction_keys(KeyVisitor& out, const Estimation& estimation, const Ranking& ranking,
                     const Prediction& prediction) {
  const estimate::JobLayout& layout = prediction.layout;
  const double seconds = prediction.time.total();
  out.record("estimate.Layout", "One way to spread the job over the cluster, and its estimated cost");
  out.key("dp", layout.dp, "The degree of data parallelism: the number of replicas");
  out.key("tp", layout.tp, "The degree of tensor parallelism: the devices that share a layer");
  out.key("pp", layout.pp, "The degree of pipeline parallelism: the devices in a pipeline");
  out.key("micro_batch", layout.micro_batch, "The samples in one pass of one replica");
  out.key("interleave", layout.interleave, "The pipeline stages on each device");
  out.key("zero", layout.zero,
          "The ZeRO stage: 1 shards the optimizer's state, 2 the gradients too, and 3 the weights too");
  out.key("recompute", layout.recompute, "Activation recomputation: `none`, `selective` or `full`");
  out.key("sequence_parallel", layout.sequence_parallel, "Whether sequence parallelism is on");
  out.added_later([&] {
    out.key("cp", layout.cp, "The degree of context parallelism: the devices that share a sequence");
    out.key("ep", layout.ep, "The degree of expert parallelism: the devices among which a layer's experts are dealt");
    out.key("etp", layout.etp, "The devices that share one expert's matrices");
    out.key("shard", layout.shards(), "The ranks that share ZeRO's state; fewer than `dp` x `cp` is hybrid sharding");
    out.key("schedule", layout.schedule, "The pipeline's schedule: `1f1b`, `zb-1p`, `zb-2p`, `zb-v` or `dualpipe`");
    out.key("tp_overlap", layout.tp_overlap, "Whether tensor parallelism's collectives run beside its products");
    out.key("ep_overlap", layout.ep_overlap, "Whether the experts' all-to-all runs beside another micro-batch");
    const auto [low, high] = step_range(estimation, prediction);
    out.key("step_low_us", rounded_microseconds(low),
            "The lower end of the range that holds nine in ten published runs");
    out.key("step_high_us", rounded_microseconds(high), "Its upper end");
    out.key("tensor_bytes", Rounded{prediction.memory.tensors()},
            "The peak without `reserve_bytes`, which is what must fit");
  });
  out.key("step_us", rounded_microseconds(seconds), "The step on the busiest device. Its parts below sum to it");
  out.key("peak_bytes", Rounded{prediction.memory.total()},
          "What PyTorch's allocator holds on the fullest device. Its parts below sum to it");
  out.key("mfu", prediction.mfu, "Model FLOP utilisation, without any recomputation");
  out.key("fits", prediction.fits, "Whether its tensors are within the memory limit");
  out.key("reason", unless_empty(why_too_large(ranking, prediction)), "Why it does not fit");
  out.key("tokens_per_second", if_known(estimation.sequence.has_value(), throughput_of(estimation, prediction)),
          "The throughput in tokens; null for a model that reads none");
  out.key("samples_per_second", static_cast<double>(estimation.batch) / seconds, "The throughput in samples");
  out.key("days", days_of(estimation, prediction), "The time to train on `--tokens`, without checkpoints and restarts");
  out.key("micro_batches", prediction.micro_batches, "The micro-batches in a step, on each replica");
  out.key("fullest_stage", prediction.fullest_stage, "The fullest device's place in the pipeline, from 0");
  step_budget_keys(out, prediction.time);
  memory_by_role_keys(out, prediction.memory);
}

void estimate_keys(KeyVisitor& out, const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  const std::vector<ScalingPoint> points = scaling_of(estimation);
  const auto layout_keys = [&](const Prediction& each) { prediction_keys(out, estimation, ranking, each); };
  out.record(
      "estimate.Estimate",
      "A job's estimated time and memory under each usual layout. `eaves estimate` writes it, and `--cluster` reads "
      "its cluster. With a list of node counts, all but `scaling` is for the largest count that has a layout");
  out.format(kEstimateFormat);
  out.key("model", estimation.model, "The model's name");
  out.key("parameter_count", estimation.parameter_count, "The number of its parameters");
  out.key("dtype", estimation.dtype, "The data type of most of the matrix work");
  out.key("grad_dtype", estimation.gradient_dtype, "The type in which gradients are accumulated and reduced");
  out.added_later(
      [&] { out.key("loss_dtype", estimation.loss_dtype, "The type of the logits in the loss, if it was given"); });
  out.added_later([&] {
    out.key("active_parameter_count", estimation.active_parameter_count, "The parameters that one token goes through");
    out.key("framework", estimation.trainer, "What the job is priced for: `pytorch`, `megatron` or `torchtitan`");
    out.key("compile", estimation.compiled, "Whether it runs under torch.compile");
    out.key("fp8", estimation.fp8, "The FP8 recipe: `off`, `tensor`, `rowwise`, `block` or `mx`");
    out.key("routing", if_known(estimation.experts > 0, estimation.routing),
            "`balanced`, `drop` or `dropless`; null without experts");
    out.key("mtp", estimation.options.multi_token_prediction, "Whether it trains with multi-token prediction");
    out.key("lora_rank", if_known(estimation.options.lora_rank > 0, estimation.options.lora_rank),
            "The rank of its adapters");
    out.key("candidates", ranking.candidates,
            "The number of layouts that were sifted. The lists below hold those that were then simulated");
  });
  out.key("batch", estimation.batch, "The samples in a step, over all devices");
  out.key("seq", estimation.sequence, "The sequence length; null for a model that reads no tokens");
  out.key("tokens", estimation.tokens, "The tokens to train on, from `--tokens`");
  out.key("matrix_flops", estimation.matrix_flops,
          "The matrix FLOPs of a step, with fused attention's backward pass at 2.5 times its forward pass");
  out.known_if(ranking.memory_limit,
               [&](double limit) { out.key("memory_limit_bytes", Rounded{limit}, "What a device may hold"); });
  out.object("cluster", ranking.cluster, "The cluster", cluster_keys);
  out.key("warnings", estimation.warnings, "The warnings that were printed");
  out.object("expected_error", "The errors of such estimates on published runs, as fractions",
             [&] { expected_error_keys(out, estimation); });
  out.key("caveats", caveats_of(estimation),
          "The error to expect, and what makes it larger for this job, as sentences");
  out.object("settings", estimation, "The fastest layout as frameworks take it or, if none fits, the smallest",
             winner_settings_keys);
  out.key("scaling_verdict", unless_empty(scaling_verdict(points)),
          "How the job scales, in words; null unless it fits on two counts of nodes");
  out.table("scaling", points, "One row for each count of nodes",
            [&](const ScalingPoint& point) { scaling_point_keys(out, estimation, point); });
  out.table("layouts", ranking.layouts,
            "The layouts that fit with room for the memory's error, the fastest first. If there are none, those that "
            "fit; if none fits, all of them",
            layout_keys);
  out.table("too_large", ranking.too_large, "Other layouts that do not fit, the fastest first", layout_keys);
  out.added_later([&] {
    out.table("tight", ranking.tight, "Other layouts that fit, but with less room", layout_keys);
    out.table("remedies", estimation.remedies, "If nothing fits, changes with which something would",
              [&](const std::pair<std::string, Prediction>& remedy) {
                out.record("estimate.Remedy");
                out.key("change", remedy.first, "The change, as a flag or in words");
                out.key("layout", name_of(remedy.second.layout), "The best layout then, in words");
                out.key("step_us", rounded_microseconds(remedy.second.time.total()), "Its step");
                out.key("peak_bytes", Rounded{remedy.second.memory.total()}, "Its peak memory");
              });
  });
}

void estimate_tables(KeyVisitor& out, const Estimation& estimation) {
  out.csv("scaling", scaling_of(estimation),
          [&](const ScalingPoint& point) { scaling_point_keys(out, estimation, point); });
  out.each(estimation.rankings, [&](const Ranking& ranking) {
    const auto layout_keys = [&](const Prediction& each) { prediction_keys(out, estimation, ranking, each); };
    nodes_key(out, ranking);
    out.csv("layouts", ranking.layouts, layout_keys);
    out.csv("layouts", ranking.tight, layout_keys);
    out.csv("layouts", ranking.too_large, layout_keys);
  });
}

std::string to_json(const Estimation& estimation) { return json_of(estimate_keys, estimation); }
std::vector<CsvFile> to_csv(const Estimation& estimation) { return csv_of(estimate_tables, estimation); }

}  // namespace eaves::report
