#include "wording.h"

#include <fmt/core.h>

#include <cmath>

#include "eaves/base/text.h"
#include "operator_advice.h"

namespace eaves::analysis {
namespace {

constexpr Wordings kSetupAdvice{
    "That call belongs to start-up or memory allocation. Record after warm-up, and avoid empty_cache() and changing "
    "shapes.",
    "That call belongs to start-up or memory allocation. Record after warm-up, and avoid changing shapes."};
constexpr Wordings kGpuLaunchAdvice{
    "Replay the step from CUDA graphs: torch.compile(mode=\"reduce-overhead\"), or torch.cuda.graph.",
    "Compile the step into fewer launches with jit_compile=True.",
    "Put one jax.jit around the whole step, or lax.scan over several steps."};
constexpr Wordings kCpuLaunchAdvice{
    "Compile the model with torch.compile, which dispatches once for many operators.",
    "Run more in each call: tf.function, or Keras's steps_per_execution.",
    "Put one jax.jit around the whole step if it has none, and read no value back in each step."};

Wordings communication_advice(const CommunicationWait& wait) {
  using enum CommunicationWait::Remedy;
  switch (wait.remedy) {
    case Bucket:
      return {"Send fewer, larger messages: flatten the tensors into buckets, as DDP does.",
              "Send fewer, larger messages: set bytes_per_pack in CommunicationOptions.",
              "Send fewer, larger messages: raise XLA's thresholds for combining collectives."};
    case Compress:
      return {"Send the gradients in 16 bits: DDP's bf16_compress_hook, or FSDP's reduce_dtype.",
              "Send the gradients in 16 bits: cast them before they are reduced."};
    case Accumulate:
      return {"Reduce half as often, at twice the global batch: accumulate every other step under no_sync().",
              "Reduce half as often, at twice the global batch: accumulate gradients over two steps."};
    case KeepGathered:
      return {"Gather the weights once a step, at a cost in memory: reshard_after_forward=False in FSDP.",
              "Gather the weights once a step, at a cost in memory: keep them for the backward pass."};
    case Prefetch:
      return {
          "Gather each block's weights during the one before it: call set_modules_to_forward_prefetch on the blocks.",
          "Gather each block's weights during the one before it."};
    case Overlap: break;
  }
  return {"Start it earlier with async_op=True, and run work that does not need it before you wait.",
          "Run work that does not need its result beside it.", "Overlap it with XLA's latency-hiding scheduler."};
}

std::string_view straggler_advice(const Lateness& lateness, Framework framework) {
  if (!lateness.line) return "Look at what delays that rank between steps, such as logging or saving checkpoints.";
  switch (*lateness.line) {
    case Line::Compute: return "Balance the work across ranks; if it is equal, check that device for throttling.";
    case Line::Input:
      return in_terms_of(framework,
                         {"Check that rank's share of the data and its storage, and give its DataLoader more workers.",
                          "Check that rank's share of the data and its storage, and prefetch more."});
    case Line::Communication:
      return "It is delayed by a collective of another process group; look at that group's ranks.";
    default: return "Look for work that only this rank does, such as logging, and for other processes on its CPUs.";
  }
}

/// Has one call operator for each kind of evidence.
struct Explainer {
  using Text = Explanation;

  const JobStep& step;
  const RankProfile& first = step.first();
  const MarkCounts& counts = step.first_tasks().counts;
  bool on_gpu = first.mean_step.on_gpu();
  std::string_view processor = on_gpu ? processor_of(first) : "GPU";  ///< What the host drives.

  [[nodiscard]] Text text(const std::string& message, const Wordings& advice) const {
    return {message + '.', std::string(in_terms_of(first.framework, advice))};
  }
  [[nodiscard]] Text text(const std::string& message, std::string_view advice) const {
    return {message + '.', std::string(advice)};
  }
  [[nodiscard]] std::string per_step(auto time) const {
    return fmt::format("{} per step ({})", format_time(time), format_share(step.share(time)));
  }

  Text operator()(const InputWait& wait) const {
    std::string message = fmt::format("The {} waits {} for the next batch", on_gpu ? processor : "job",
                                      per_step(step.lines[Line::Input]));
    if (wait.usual) message += fmt::format(", but only {} in the median step", format_time(*wait.usual));
    std::string advice = "Double the DataLoader's num_workers, if there are cores for them.";
    if (wait.usual) advice = "If that step starts an epoch, set persistent_workers=True. Otherwise double num_workers.";
    if (wait.in_process) {
      message += ". The data is loaded in the training process itself";
      advice = fmt::format("Give the DataLoader workers: num_workers={}.", wait.workers);
    }
    return text(
        message,
        Wordings{advice, "In tf.data, map with num_parallel_calls=AUTOTUNE, cache decoded data, and prefetch."});
  }

  Text operator()(const LaunchWait& wait) const {
    const std::string calls = counted(std::llround(first.mean_step.launches), on_gpu ? "kernel" : "operator");
    const Nanoseconds idle = step.lines[Line::Launching] + step.lines[Line::Python];
    std::string message = on_gpu ? fmt::format("The host takes {} to launch {}", per_step(wait.dispatch), calls)
                                 : fmt::format("Framework overhead takes {} for {}", per_step(wait.dispatch), calls);
    if (on_gpu && idle > 0) message += fmt::format(", and the {} waits {} for the host", processor, format_time(idle));
    if (wait.cause != nullptr) message += ", mostly in " + wait.cause->name;
    if (step.profile.replay.profiler > 0) {
      message += fmt::format(". About {} of that is profiler overhead, which the gain leaves out",
                             format_time(step.profile.replay.profiler));
    } else if (!first.overhead) {
      message += ". The profiler itself adds to this";
    }
    if (wait.in_setup) return text(message, kSetupAdvice);
    if (step.recompiles())
      return text(message, "Once the shapes are fixed, replay the step from a CUDA graph (torch.cuda.graph).");
    if (wait.has_graphs) return text(message, "The job replays CUDA graphs already; capture more of the step in each.");
    return text(message, on_gpu ? kGpuLaunchAdvice : kCpuLaunchAdvice);
  }

  Text operator()(const SlowCode& code) const {
    if (code.place.empty()) {
      return text(
          fmt::format("Long stretches of Python, with no operator in them, take {}", per_step(code.time)),
          Wordings{first.sources.exact ? "Move that Python out of the loop; `--show sources` lists its lines."
                                       : "Move that Python out of the loop; `eaves profile` or py-spy finds the line.",
                   "Move that Python out of the loop; py-spy finds the line."});
    }
    if (code.in_python) {
      return text(
          fmt::format("{} takes {} in Python or in waiting", code.place, per_step(code.time)),
          "Take that Python out of the loop: run it only now and then, or move it into the DataLoader's workers.");
    }
    return text(fmt::format("{} takes {}, and no gradient comes from it", code.place, per_step(code.time)),
                "If it only logs or checks, run it every few hundred steps.");
  }

  Text operator()(const SyncWait& wait) const {
    constexpr std::size_t kMostNamed = 3;
    constexpr Wordings kAdvice{"Keep values on the GPU: no .item(), .cpu() or print in the loop.",
                               "Keep values on the device: no .numpy() or print in the loop.",
                               "Keep values on the device: no float(), print or block_until_ready in the loop."};
    const std::span calls(first.sources.synchronizations);
    double count = 0;
    for (const SyncRow& row : calls) count += row.calls;
    const std::string message =
        fmt::format("The host waits for the {} {} per step, and so cannot queue work ahead. It waits in {}", processor,
                    count < 1.5 ? "once" : counted(std::llround(count), "time"),
                    joined(
                        calls.first(std::min(calls.size(), kMostNamed)), ", ",
                        [](const SyncRow& row) {
                          return row.source.empty() ? row.name : fmt::format("{} ({})", row.name, row.source);
                        }));
    if (wait.in_setup) return text(message, kSetupAdvice);
    if (wait.on_purpose && first.framework == Framework::PyTorch)
      return text(message,
                  "Remove torch.cuda.synchronize() from the loop, unless it is only there for this recording.");
    if (wait.uploads)
      return text(message,
                  "Copy batches from pinned memory with non_blocking=True, and read no value back in the loop.");
    return text(message, kAdvice);
  }

  Text operator()(const TransferWait& wait) const {
    return text(fmt::format("Copies between host and {} take {} without overlapping any kernel{}", processor,
                            per_step(wait.exposed), wait.pageable ? ", mostly with pageable memory" : ""),
                Wordings{wait.pageable ? "Pin the memory (pin_memory=True)."
                                       : "Copy the next batch on a side stream while this one computes.",
                         "Copy the next batch while this one computes: tf.data.experimental.prefetch_to_device.",
                         "Copy the next batch while this one computes: call jax.device_put a step ahead."});
  }

  Text operator()(const DeviceGaps& gaps) const {
    return text(
        fmt::format("The {} is idle for {} although it has work queued{}, and nothing in the trace explains that",
                    processor, per_step(gaps.time), gaps.in_graphs ? ", mostly in CUDA graphs" : ""),
        gaps.in_graphs ? "The profiler may have missed kernels of the graphs, and then there is nothing to gain. "
                         "Record with a newer CUDA, or once without graphs."
                       : "Look for another process on the device (nvidia-smi), and for paging of managed memory. "
                         "If the trace lost kernels, there is nothing to gain.");
  }

  Text operator()(const StragglerWait& wait) const {
    const Straggler& late = *wait.straggler;
    return text(
        fmt::format("Rank {} arrives last at {} of {}, and the ranks wait {} for it: {}", late.rank, late.times_late,
                    counted(late.collectives, "collective"), per_step(late.exposed), describe(late.lateness, on_gpu)),
        wait.only_one_start ? "With a single step, this may only be the profilers starting at different times. Record "
                              "several steps to tell."
                            : straggler_advice(late.lateness, first.framework));
  }

  Text operator()(const CommunicationWait& wait) const {
    const auto whole = [](double count) { return std::llround(std::ceil(count - 1e-6)); };
    std::string message = fmt::format("{} is on the critical path for {}, in {}", wait.kind, per_step(wait.exposed),
                                      counted(whole(wait.calls), "call"));
    if (wait.latest != nullptr) {
      message += fmt::format(
          ". FSDP's weights came late {}, and {} of those gathers had not been prefetched; the longest wait is for {}",
          counted(whole(wait.late), "time"), whole(wait.not_prefetched),
          wait.latest->module.empty() ? "the root module" : "module " + wait.latest->module);
    }
    return text(message, communication_advice(wait));
  }

  Text operator()(const SlowLink& link) const {
    const Collective& best = *link.fastest;
    return text(
        fmt::format("Even the fastest large collective is slow: {} of {} takes {}, a bus bandwidth of {}{}", best.kind,
                    format_bytes(best.bytes.value_or(0)), format_time(best.transfer.value_or(best.duration)),
                    format_si(best.bus_bytes_per_second.value_or(0), "B/s"),
                    best.transfer ? "" : ". Without the other ranks' traces, some of that may be waiting"),
        "Run with NCCL_DEBUG=INFO, and fix any fallback to sockets or to copies through the host. The gain is for a "
        "link of 10 GB/s.");
  }

  Text operator()(const PipelineBubble& bubble) const {
    std::string message =
        fmt::format("Ranks wait {} for the other end of a send or a receive", per_step(bubble.waiting));
    if (bubble.micro_batches > 0) message += ", with " + counted(bubble.micro_batches, "micro-batch", "micro-batches");
    if (bubble.slowest != nullptr)
      message +=
          fmt::format(". Rank {} has {:.1f} times the mean rank's work", bubble.slowest->rank, bubble.times_the_mean);
    if (bubble.micro_batches == 0)
      return text(message,
                  "Give the ranks other work while they wait. In a pipeline, use twice as many micro-batches, each "
                  "half as large.");
    return text(
        message,
        "Use twice as many micro-batches, each half as large. If one stage is the slowest, move layers off it first.");
  }

  Text operator()(const BufferBroadcast& broadcast) const {
    return text(
        fmt::format("Before each forward pass DDP broadcasts the model's buffers, which takes the host {}",
                    per_step(broadcast.time)),
        "Pass broadcast_buffers=False to DistributedDataParallel. Each rank then keeps its own batch-norm statistics.");
  }

  Text operator()(const Recompilation& compiling) const {
    const std::string message = fmt::format("The job compiles in {} of the recorded steps, for {}",
                                            format_share(counts.compiling_steps), per_step(compiling.time));
    if (!step.recompiles())
      return text(message,
                  "If this is warm-up, record later steps. Otherwise keep the inputs' shapes and types the same.");
    return text(
        message,
        Wordings{
            "Stop the recompilation: TORCH_LOGS=recompiles names the guard that fails. Pad to fixed shapes, and pass "
            "changing numbers as tensors.",
            "Stop the recompilation: pad to fixed shapes, and pass changing numbers as arrays."});
  }

  Text operator()(const GraphBreaks& breaks) const {
    return text(
        fmt::format("The compiled code has {} per step, and what runs between its graphs takes {}",
                    counted(std::llround(std::ceil(counts.graph_breaks - 1e-6)), "graph break"), per_step(breaks.time)),
        "Remove the breaks: TORCH_LOGS=graph_breaks lists them, and fullgraph=True keeps them out.");
  }

  Text operator()(const Recomputation& again) const {
    std::string message = fmt::format("Activation checkpointing runs forward work again for {}", per_step(again.time));
    if (again.more_memory) message += fmt::format(", and saves about {} at the peak", format_bytes(*again.more_memory));
    return text(message, again.more_memory && again.memory->capacity
                             ? "Turn checkpointing off; the activations should fit."
                             : "Turn checkpointing off, if the activations fit in memory.");
  }

  Text operator()(const UnfusedOptimizer& optimizer) const {
    return text(fmt::format("{} takes {} in separate passes over its state", optimizer.name, per_step(optimizer.time)),
                "Pass fused=True to the optimizer.");
  }

  Text operator()(const SlowOperator& slow) const {
    const std::string limit = slow.limit == Limit::Overhead
                                  ? fmt::format("mostly the overhead of {}", counted(std::llround(slow.calls), "call"))
                                  : fmt::format("{}-bound", to_string(slow.limit));
    return text(fmt::format("{} takes {} per step ({}) and reaches {} of its roofline", slow.worst->name,
                            format_time(slow.time), limit, format_share(slow.bound / slow.time)),
                advice_for(slow, step));
  }

  Text operator()(const UnfusedAttention& attention) const {
    std::string advice =
        2 * counts.attention_fallbacks > counts.attention_calls
            ? "scaled_dot_product_attention falls back to its math backend. To see why, run it under "
              "torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION)."
            : "Call torch.nn.functional.scaled_dot_product_attention (in transformers, attn_implementation=\"sdpa\"), "
              "which never stores the attention scores. If you modify the scores, use flex_attention.";
    if (!on_gpu) advice += " The fused CPU kernel does not support dropout.";
    return text(
        fmt::format("Attention runs as separate operators in {} and takes {} per step, {} of it in the softmax "
                    "and other passes over the scores",
                    counted(std::llround(std::ceil(counts.attention_calls - 1e-6)), "call"),
                    format_time(attention.products + attention.over_scores), format_time(attention.over_scores)),
        advice);
  }

  Text operator()(const FullPrecision& work) const {
    const bool bf16 = work.faster == DType::BFloat16;
    const std::string_view type = bf16 ? "bfloat16" : "float16";
    return text(
        fmt::format(
            "Matrix multiplications and convolutions take {} per step in 32 bits; this device is much faster in {}",
            format_time(work.time), to_string(work.faster)),
        Wordings{fmt::format("Use mixed precision: torch.autocast(\"{}\", dtype=torch.{}){}.", on_gpu ? "cuda" : "cpu",
                             type, bf16 ? "" : " with a GradScaler"),
                 fmt::format("Use mixed precision: keras.mixed_precision.set_global_policy(\"mixed_{}\").", type),
                 fmt::format("Use mixed precision: cast their inputs to jnp.{}.", type)});
  }

  Text operator()(const FullMemory& full) const {
    const DeviceMemory& memory = *full.device;
    return text(fmt::format("{} is {} full: {} allocated{} of {}", device_label(*full.rank, memory.device),
                            format_share(full.share), format_bytes(*memory.peak),
                            memory.peak_reserved > 0 ? " and " + format_bytes(*memory.peak_reserved) + " reserved" : "",
                            format_bytes(*memory.capacity)),
                full.fragmented && first.framework == Framework::PyTorch
                    ? "Much of the reserved memory is unused; set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
                    : "`--show memory` prices the usual ways to lower the peak: checkpointing, a smaller micro-batch "
                      "and a chunked loss.");
  }
};

}  // namespace

std::string describe(const Lateness& lateness, bool on_gpu) {
  constexpr EnumArray<Line, std::string_view, kLines.size()> kDoing{
      {"computing", "in other collectives", "copying", "between queued kernels", "waiting for input", "synchronizing",
       "launching kernels", "in Python"}};
  if (!lateness.line) return fmt::format("it began {} behind the others", format_time(lateness.excess));
  const std::string_view doing = lateness.line == Line::Launching && !on_gpu ? "dispatching" : kDoing[*lateness.line];
  return fmt::format("it spends {} longer {}", format_time(lateness.excess), doing);
}

Explanation explain(const Problem& problem, const JobStep& step) {
  return std::visit(Explainer{step}, problem.evidence);
}

}  // namespace eaves::analysis
