// The format eaves.profile: one rank.
#include "data.h"

namespace eaves::report {
namespace {

using namespace analysis;

void budget_line_keys(KeyVisitor& out, const Budget& budget, Line line) {
  const LineTimes lines = budget.lines();
  const auto whole = static_cast<double>(total(lines));
  const auto in = [&](Phase phase) { return us(budget.phases[phase][line]); };
  out.record("profile.BudgetLine", "One use of a step's time, by phase. Each instant of a step is on exactly one line");
  out.key("name", line,
          "`compute`, `exposed_communication`, `copies`, `device_gaps`, `input`, `synchronization`, `launching` or "
          "`python`");
  out.key("time_us", us(lines[line]), "The line's time in the mean step");
  out.key("share", whole > 0 ? std::optional(static_cast<double>(lines[line]) / whole) : std::nullopt,
          "Its share of the step, from 0 to 1");
  out.key("input_us", in(Phase::Input), "The part spent fetching a batch");
  out.key("forward_us", in(Phase::Forward), "The part in the forward pass");
  out.key("backward_us", in(Phase::Backward),
          "The part in the backward pass, with DDP's reduction and any recomputation");
  out.key("optimizer_us", in(Phase::Optimizer),
          "The part in `zero_grad`, and from the end of the backward pass to the end of `optimizer.step`");
  out.key("other_us", in(Phase::Other), "The rest, such as logging");
}

void mean_line_keys(KeyVisitor& out, const MeanStep& mean, Line line) {
  const Spread& spread = mean.line_spreads[line];
  out.record("profile.MeanBudgetLine", "A budget line, with its spread over the steps");
  out.extend(mean.budget, [&](const Budget& budget) { budget_line_keys(out, budget, line); });
  out.key("min_us", us(spread.minimum), "Its least time in any step");
  out.key("median_us", us(spread.median), "Its median time");
  out.key("max_us", us(spread.maximum), "Its greatest time in any step");
}

void idle_cause_keys(KeyVisitor& out, const IdleCause& cause) {
  out.record("profile.IdleCause", "Work on the host during which the device was idle");
  out.key("line", cause.line, "The budget line that holds this time");
  out.key("name", cause.name, "What the host was running");
  out.key("time_us", us(cause.time), "The idle time in the mean step");
}

void mean_step_keys(KeyVisitor& out, const MeanStep& mean) {
  out.record("profile.Budget", "A rank's mean step");
  out.key("device", mean.device, "The device whose time this is: the busiest GPU, or `cpu`");
  out.key("steps", mean.steps, "The number of steps in the mean");
  out.key("mean_us", us(mean.duration()), "Their mean wall time");
  out.key("min_us", us(mean.spread.minimum), "The shortest of them");
  out.key("median_us", us(mean.spread.median), "Their median");
  out.key("max_us", us(mean.spread.maximum), "The longest of them");
  out.key("host_transfer_us", us(mean.host_transfers), "The part of `copies` that moves data between host and GPU");
  out.added_later(
      [&] { out.key("launches", mean.launches, "The kernels and copies in a step or, with no GPU, the operators"); });
  out.table("lines", kLines, "The lines that sum to `mean_us`", [&](Line line) { mean_line_keys(out, mean, line); });
  out.table("idle_causes", mean.idle_causes, "What kept the device idle, the longest first", idle_cause_keys);
}

void step_keys(KeyVisitor& out, const Step& step) {
  const LineTimes lines = step.budget.lines();
  out.record("profile.Step", "One recorded step. Its eight budget lines sum to `wall_us`");
  out.key("name", step.name, "Its name in the trace, such as `ProfilerStep#3`");
  out.key("number", step.number, "Its number, as `--step` takes it");
  out.key("start_us", us(step.start), "When it began on the host, from the start of the recording");
  out.key("duration_us", us(step.duration), "Its length on the host");
  out.key("wall_us", us(total(lines)), "From when the previous step's GPU work was done to when its own was");
  out.key("status", step.status,
          "`complete`; `stub` if the profiler opened it as the recording ended; or `incomplete` if many of its kernels "
          "are missing or the file was cut inside it");
  out.key("in_mean", step.budgeted, "Whether it counts in the mean step");
  out.key("compute_us", us(lines[Line::Compute]),
          "Time in which a compute kernel ran or, with no GPU, an operator did work");
  out.key("exposed_communication_us", us(lines[Line::Communication]),
          "Time in collectives with no computation beside them");
  out.key("copies_us", us(lines[Line::Copies]), "Time in copies and memsets with neither of those beside them");
  out.key("device_gaps_us", us(lines[Line::DeviceGaps]),
          "Time in which the GPU was idle although its next kernel was queued");
  out.key("input_us", us(lines[Line::Input]), "Idle time while the host fetched a batch");
  out.key("synchronization_us", us(lines[Line::Synchronization]),
          "Idle time while the host waited for the GPU, or had just done so");
  out.key("launching_us", us(lines[Line::Launching]),
          "Idle time while the host was in an operator or a runtime call; with no GPU, the framework's dispatch");
  out.key("python_us", us(lines[Line::Python]), "Idle time while the host did none of those");
}

void gpu_keys(KeyVisitor& out, const GpuSummary& gpu) {
  out.record("profile.Gpu", "One GPU's work. All but `budget` are totals over the recording");
  out.key("device", gpu.device, "The device, such as `gpu:0`");
  out.key("name", gpu.name, "Its model");
  out.key("span_us", us(gpu.span), "From the first start to the last end of its kernels, copies and memsets");
  out.key("busy_us", us(gpu.busy), "Time in which at least one of those ran");
  out.key("exposed_comm_us", us(gpu.exposed_communication),
          "Time in which a communication kernel ran and no other kernel did");
  out.key("kernel_count", gpu.kernel_count, "The number of kernels, communication included");
  out.key("kernel_us", us(gpu.kernel_time), "The sum of their durations");
  out.key("copy_us", us(gpu.copy_time), "The sum of the durations of copies and memsets");
  out.key("graph_us", us(gpu.graph_time), "The sum for work replayed from CUDA or HIP graphs");
  out.key("no_launch_us", us(gpu.unlaunched_time),
          "The sum for work that has no launch in the trace, and so no operator");
  budget_key(out, gpu.budget, "The mean step, as this GPU spent it");
}

void operator_keys(KeyVisitor& out, const OperatorRow& row) {
  out.record("profile.Operator",
             "The calls of one operator. Figures are totals over the recording and over all of the rank's GPUs, except "
             "that `step_` times are for the mean step of the busiest GPU. tf.data's operators run beside the step, "
             "and have no time in it");
  out.key("name", row.name, "The operator");
  out.key("shapes", unless_empty(row.shapes), "The types and shapes of its inputs; null in the table by name");
  out.key("kind", row.kind, "`operator`, `annotation` or `runtime`");
  out.key("calls", row.calls, "The number of calls");
  out.key("self_cpu_us", us(row.self.cpu), "Time on the host, less that of the calls beneath it");
  out.key("total_cpu_us", us(row.total.cpu),
          "Time on the host, with the calls beneath it. A call inside another of the same row counts once");
  out.key("self_gpu_us", us(row.self.gpu), "Time of the GPU work that it launched itself");
  out.key("total_gpu_us", us(row.total.gpu), "Time of the GPU work that it and the calls beneath it launched");
  out.key("backward_cpu_us", us(row.backward.cpu),
          "Host time of the autograd nodes that it and the calls beneath it created");
  out.key("backward_gpu_us", us(row.backward.gpu), "GPU time of those nodes");
  out.key("step_self_cpu_us", us(row.step_self.cpu), "Self time on the host in the mean step");
  out.key("step_self_gpu_us", us(row.step_self.gpu), "Self time on the GPU in the mean step");
  out.key("matrix_flops", row.work.matrix_flops,
          "FLOPs of matrix products, convolutions, attention and recurrent cells, with what runs beneath it; null if "
          "any part is unknown");
  out.key("flops", row.work.flops, "All its FLOPs, counted the same way");
  out.key("bytes", row.work.bytes, "Bytes read and written, computed from shapes with each element counted once");
  out.added_later([&] {
    out.key("source", unless_empty(row.source),
            "The line of the user's code whose calls take most of its time, as `file:line`");
    out.key("fused_operators", row.fused,
            "The operators that went into a kernel of `torch.compile`, if `eaves profile` recorded it");
  });
}

void source_keys(KeyVisitor& out, const SourceRow& row) {
  out.record("profile.Source",
             "A line of the user's own code. Times are for the mean step, and backward work counts under the line that "
             "ran forward");
  out.key("file", row.source.file, "Its file");
  out.key("line", row.source.line, "The line; the function's first, unless the rank has `exact_lines`");
  out.key("function", row.source.function, "Its function");
  out.key("step_us", us(row.step), "Its time on the rank's critical path, without the user's own lines that it calls");
  out.key("backward_us", us(row.backward), "The part of that in the backward pass");
  out.key("total_us", us(row.total), "`step_us` with the lines that it calls");
  out.key("host_us", us(row.host), "Its work on the host, on the critical path or not");
  out.key("gpu_us", us(row.device), "Its work on GPUs, on the critical path or not");
  out.key("peak_bytes", row.peak, "What it allocated of the memory peak; null if memory was not recorded");
  out.key("main_work", unless_empty(row.main_work), "The operator that takes most of `step_us`, or `Python`");
}

void synchronization_keys(KeyVisitor& out, const SyncRow& row) {
  out.record("profile.Synchronization", "The calls of one operator and line in which the host waits for a device");
  out.key("name", row.name, "The operator or the runtime call");
  out.key("source", unless_empty(row.source), "The line of the user's code, as `file:line`");
  out.key("calls", row.calls, "The number of calls in the mean step");
  out.key("time_us", us(row.time), "The host's time in them");
}

void kernel_keys(KeyVisitor& out, const KernelRow& row) {
  out.record("profile.Kernel", "The runs of one kernel, copy or memset");
  out.key("name", row.name, "Its name in the trace");
  out.key("kind", row.kind, "`compute`, `communication`, `copy` or `memset`");
  out.key("operator", unless_empty(row.launcher),
          "The operator that launched most of its time; null if no launch was recorded");
  out.key("calls", row.calls, "The number of runs in the recording");
  out.key("graph_calls", row.graph_calls, "How many of them were replayed from a CUDA or HIP graph");
  out.key("time_us", us(row.time), "Their total time, on all of the rank's GPUs");
  out.key("min_us", us(row.shortest), "The shortest run");
  out.key("max_us", us(row.longest), "The longest run");
  out.key("step_us", us(row.step_time), "Its time in the mean step, on the busiest GPU");
}

void module_keys(KeyVisitor& out, const ModuleRow& row) {
  out.record("profile.Module", "One module's time, in total over the recording");
  out.key("name", row.name, "The module");
  out.key("parent", unless_empty(row.parent), "The module that holds it");
  out.key("depth", row.depth, "How many modules lie above it");
  out.key("calls", row.calls, "The number of forward calls");
  out.key("self_cpu_us", us(row.self.cpu), "Forward time on the host, without submodules");
  out.key("total_cpu_us", us(row.total.cpu), "Forward time on the host, with submodules");
  out.key("self_gpu_us", us(row.self.gpu), "Forward time on the GPU, without submodules");
  out.key("total_gpu_us", us(row.total.gpu), "Forward time on the GPU, with submodules");
  out.key("self_backward_cpu_us", us(row.self_backward.cpu), "Backward time on the host, without submodules");
  out.key("backward_cpu_us", us(row.backward.cpu), "Backward time on the host, with submodules");
  out.key("self_backward_gpu_us", us(row.self_backward.gpu), "Backward time on the GPU, without submodules");
  out.key("backward_gpu_us", us(row.backward.gpu), "Backward time on the GPU, with submodules");
}

void memory_owner_keys(KeyVisitor& out, const MemoryOwner& owner) {
  out.record("profile.MemoryOwner",
             "A part of the peak. Each list of these has the largest first, and sums to the peak");
  out.key("name", owner.name, "The role, operator, module or source line");
  out.key("bytes", owner.bytes, "What it holds at the peak");
  out.key("blocks", owner.blocks, "The number of allocations; null for what is older than the recording");
}

void memory_point_keys(KeyVisitor& out, const MemoryPoint& point) {
  out.record("profile.MemoryPoint", "The allocator at one moment");
  out.key("time_us", us(point.time), "The moment, from the start of the recording");
  out.key("allocated_bytes", point.allocated,
          "What tensors hold. If `peak_bytes` is unknown, it counts from 0 at the start of the recording");
  out.key("reserved_bytes", point.reserved, "What the allocator holds, its cache included");
}

void device_memory_keys(KeyVisitor& out, const DeviceMemory& memory) {
  out.record("profile.DeviceMemory", "One device's memory over time, and who holds it at the peak");
  out.key("device", memory.device, "The device: `cpu`, `gpu:0` and so on");
  out.key("peak_bytes", memory.peak, "The highest allocated total; null in a trace without the allocator's totals");
  out.key("growth_bytes", memory.growth, "The rise from the start of the recording to the peak");
  out.key("peak_reserved_bytes", memory.peak_reserved, "The most that the allocator reserved");
  out.key("capacity_bytes", memory.capacity, "The device's memory");
  out.key("counts_older_blocks", memory.counts_older_blocks,
          "Whether the totals include what was allocated before the recording. They do not for a CPU that `eaves "
          "profile` did not record");
  out.key("owners_estimated", !memory.peak,
          "Whether the owners are estimates, from matching releases to allocations by size");
  out.key("peak_time_us", us(memory.peak_time), "When the peak came, from the start of the recording");
  out.key("peak_step", memory.peak_step, "The name of the step in which it came");
  out.key("peak_phase", memory.peak_phase, "The phase: `input`, `forward`, `backward`, `optimizer` or `other`");
  out.key("peak_operator", memory.peak_operator, "The operator that was running");
  out.table("by_role", memory.by_role,
            "The peak as parameters, gradients, activations and so on; empty unless `eaves profile` recorded the trace",
            memory_owner_keys);
  out.table("by_operator", memory.by_operator, "The peak by the operator that allocated it", memory_owner_keys);
  out.table("by_module", memory.by_module, "The peak by module; empty if the trace names none", memory_owner_keys);
  out.added_later([&] {
    out.table("by_source", memory.by_source,
              "The peak by the line that allocated it; empty if the trace has no source lines", memory_owner_keys);
  });
  out.table("curve", memory.curve, "Memory over time, thinned to at most 2,000 points with the peak among them",
            memory_point_keys);
}

void stage_keys(KeyVisitor& out, const PipelineStage& stage) {
  out.record("profile.Stage",
             "A stage of a pipeline. Times are for the mean step: the GPU's, or the CPU's with no GPU");
  out.key("stage", stage.stage, "Its number, if the trace says");
  out.key("micro_batches", stage.micro_batches, "The number of micro-batches in a step");
  out.key("forward_us", us(stage.forward), "Its forward passes, without communication");
  out.key("backward_us", us(stage.backward), "Its backward passes, without communication");
}

void collective_call_keys(KeyVisitor& out, const CollectiveCall& call) {
  out.record("profile.CollectiveCall", "One rank's part in a collective");
  out.key("collective", call.collective, "The collective's index in the profile's `collectives`");
  out.key("kind", call.kind, "`all_reduce`, `all_gather` and so on");
  out.key("step", call.step, "The number of the step that launched it");
  out.key("bytes", call.bytes, "Its size, as nccl-tests counts it");
  out.key("start_us", us(call.start), "When it began, from the start of this rank's recording");
  out.key("duration_us", us(call.duration), "From its start to its end on this rank");
  out.key("waiting_us", us(call.waiting), "The part spent waiting for the last rank to start");
  out.key("transfer_us", call.waiting ? std::optional(us(call.duration - *call.waiting)) : std::nullopt,
          "The rest of the duration");
  out.key("exposed_us", us(call.exposed), "The part of the duration that no computation hid");
  out.added_later([&] {
    out.key("peer", call.peer, "The rank at the other end of a send or a receive");
    out.key("module", unless_empty(call.module), "The module whose weights or gradients FSDP2 moves with it");
    out.key("prefetched", call.prefetched, "For a gather of FSDP2's, whether an earlier module asked for it");
  });
}

void peak_keys(KeyVisitor& out, const Peak& peak) {
  out.record("profile.Peak", "A peak rate of dense arithmetic");
  out.key("dtype", precision_name(peak.dtype, peak.tf32), "The data type, or `tf32`");
  out.key("unit", peak.unit == ComputeUnit::Matrix ? "matrix" : "vector",
          "`matrix` for tensor and matrix cores, or `vector` for the other units");
  out.key("flops_per_second", peak.flops_per_second, "The rate. A multiply-add counts as 2");
  out.key("provenance", peak.provenance, "`measured`, `datasheet`, `derived` (from the maker's figures) or `assumed`");
}

void cache_keys(KeyVisitor& out, const CacheCeiling& cache) {
  out.record("profile.Cache", "One level of a CPU's caches");
  out.key("level", cache.level, "`L1`, `L2` or `L3`");
  out.key("capacity_bytes", cache.capacity, "The most that the threads can keep at this level and those inside it");
  out.key("bytes_per_second", cache.bytes_per_second, "Its bandwidth");
}

void roofline_point_keys(KeyVisitor& out, const RooflinePoint& point) {
  out.record("profile.RooflinePoint", "One operator at one shape, or the whole step. Figures are for the mean step");
  out.key("name", point.name, "The operator");
  out.key("shapes", unless_empty(point.shapes), "The types and shapes of its inputs");
  out.key("family", unless_empty(point.family), "The kind of work that it does");
  out.key("dtype", point.precision, "The data type whose peak applies, such as `bf16` or `tf32`");
  out.key("calls", point.calls, "The number of calls");
  out.key("time_us", us(point.time), "Their time, with what runs beneath them");
  out.key("matrix_flops", point.matrix_flops, "FLOPs of matrix products, convolutions, attention and recurrent cells");
  out.key("flops", point.flops, "All FLOPs");
  out.key("bytes", point.bytes,
          "Bytes read and written, computed from shapes. The real traffic is at least this, unless the data was in a "
          "cache");
  out.key("intensity", point.intensity(), "Arithmetic intensity: `flops` over `bytes`");
  out.key("flops_per_second", point.flops_per_second(), "The rate of arithmetic that it reached");
  out.key("bytes_per_second", point.bytes_per_second(), "The bandwidth that it reached");
  out.key("peak_flops_per_second", point.peak_flops_per_second, "The device's peak for its data type");
  out.key("roof_flops_per_second", point.roof_flops_per_second(),
          "The highest rate that the roofline allows at its intensity");
  out.key("bound_by", if_known(point.limit != Limit::Unknown, point.limit),
          "`compute`, `memory`, or `overhead` if the work is too small to outlast the fixed cost of a call");
  out.key("bound_us", us(point.bound), "The least time that the roofline allows");
  out.key("above_bound_us", us(point.above_bound()), "Its time less that bound");
  out.key("note", unless_empty(point.note), "Why it lies above the roofline, or what was assumed");
}

void roofline_keys(KeyVisitor& out, const Roofline& roofline) {
  const Ceilings ceilings = roofline.ceilings.value_or(Ceilings());
  out.record("profile.Roofline", "The operators against the limits of the device that ran them");
  out.known_if(roofline.ceilings.has_value(), [&] {
    out.key("device", ceilings.name, "The model of the GPU or CPU whose limits are used");
    out.key("provenance", ceilings.provenance, "Where the limits come from: `measured` or `datasheet`");
    out.key("threads", ceilings.threads, "The number of threads that a CPU's limits are for");
    out.key("memory_bytes_per_second", ceilings.bytes_per_second, "Main memory's bandwidth, reads plus writes");
  });
  out.key("no_roof_reason", unless_empty(roofline.no_roof_reason), "Why the limits are unknown");
  out.key("traffic", "compulsory",
          "Always `compulsory`: bytes are computed from shapes, with each element counted once");
  out.key("mfu", roofline.model_flop_utilization,
          "Model FLOP utilisation: the time that the matrix work, without recomputation, would take at peak, over the "
          "step's wall time");
  out.key("lower_bound", !roofline.complete,
          "Whether some matrix work is unknown, which makes the step's figures lower bounds");
  out.table("peaks", ceilings.peaks, "The device's peaks", peak_keys);
  out.table("caches", ceilings.caches, "The caches of a measured CPU, the innermost first", cache_keys);
  out.object("step", roofline.step, "All the work that has a cost model, over the step's whole time",
             roofline_point_keys);
  out.table("points", roofline.points, "Each operator at each shape, the longest first", roofline_point_keys);
}

}  // namespace

void budget_key(KeyVisitor& out, const Budget& budget, std::string_view meaning) {
  out.table("budget", kLines, meaning, [&](Line line) { budget_line_keys(out, budget, line); });
}

void rank_keys(KeyVisitor& out, const RankProfile& rank) {
  constexpr auto kLong = KeyVisitor::Rows::Long;
  out.record("profile.Rank", "What one process's trace shows");
  out.key("rank", rank.rank, "The rank");
  out.key("file", rank.file, "The path of its trace");
  out.key("partial", rank.partial, "Whether some of its events are missing from the result");
  out.added_later([&] { out.key("framework", rank.framework, "`pytorch`, `tensorflow` or `jax`"); });
  out.key("world_size", rank.world_size, "The number of ranks in the job, if the trace says");
  out.key("step_source", rank.step_source,
          "Where the steps come from: `profiler` (its marks), `optimizer` (its steps), `function` (the calls of a "
          "compiled one), `repetition` (of the kernels), or `none` if the whole recording stands for one step");
  out.known_if(rank.overhead, [&](const Overhead& overhead) {
    out.key("unprofiled_step_us", us(overhead.unprofiled_step),
            "The median step without the profiler, if `eaves profile` timed some");
    out.key("profiler_overhead_us", us(overhead.profiled_step - overhead.unprofiled_step),
            "The median recorded step less that one");
  });
  out.added_later([&] {
    out.key("unprofiled_steps_us", list_of(rank.unprofiled_steps, [](Nanoseconds step) { return us(step); }),
            "Each step that `eaves profile` timed without the profiler");
    out.known_if(rank.planned, [&](const trace::PlannedStep& planned) {
      out.key("planned_step_us", us(planned.time), "The step that was predicted by the plan that the job ran under");
      out.key("planned_peak_bytes", planned.tensor_bytes, "The same for the tensors on the fullest rank");
    });
  });
  out.key("matrix_flops", if_known(rank.matrix_flops_complete, rank.known_matrix_flops),
          "The recording's FLOPs in matrix products, convolutions, attention and recurrent cells, each counted once; "
          "null if any is unknown");
  out.key("matrix_flops_at_least", rank.known_matrix_flops, "The sum of those that are known");
  out.key("modelled_share", rank.modelled_share,
          "Of the time that belongs to an operator and is not communication (GPU time, or self CPU time with no GPU), "
          "the share that has a cost model");
  out.added_later([&] {
    out.key("cpu_wait_share", rank.cpu_wait_share,
            "The share of the recorded steps in which a thread was ready to run and had no CPU, for the thread that "
            "waited longest");
  });
  out.table("steps", rank.steps, "Each recorded step", step_keys);
  out.object("budget", rank.mean_step, "The mean step", mean_step_keys);
  out.table("gpus", rank.gpus, "Each GPU that it used", gpu_keys, kLong);
  out.table("operators", rank.operators, "Operators by name, the most self time first", operator_keys);
  out.table("shapes", rank.shapes, "Operators by name and shapes", operator_keys);
  out.table("kernels", rank.kernels, "GPU work by name", kernel_keys);
  out.table("modules", rank.modules, "The model's modules, in tree order", module_keys);
  out.added_later([&] {
    out.key("exact_lines", rank.sources.exact,
            "Whether sources are exact lines, as `eaves profile` finds them, and not just functions");
    out.table("sources", rank.sources.rows, "The user's own lines, the largest `step_us` first", source_keys);
    out.table("synchronizations", rank.sources.synchronizations, "Where the host waits for a device, the longest first",
              synchronization_keys);
  });
  out.table("memory", rank.memory, "Each device whose memory was recorded", device_memory_keys, kLong);
  out.table("collectives", rank.collectives, "The collectives that it took part in", collective_call_keys);
  out.added_later([&] {
    out.table("stages", rank.stages, "The stages of a pipeline that it runs", stage_keys);
    out.key("bubble_us", us(pipeline_bubble(rank)),
            "The time a step in which it only waits for the other end of a send or a receive");
  });
  out.object("roofline", rank.roofline, "Its roofline", roofline_keys);
}

void rank_summary_keys(KeyVisitor& out, const RankProfile& rank) {
  rank_keys(out, rank);
  mean_step_keys(out, rank.mean_step);
}

void rank_tables(KeyVisitor& out, const RankProfile& rank) {
  const Roofline& roofline = rank.roofline;
  out.key("rank", rank.rank, "The rank");
  out.csv("steps", rank.steps, step_keys);
  out.csv("budget", kLines, [&](Line line) { mean_line_keys(out, rank.mean_step, line); });
  out.csv("idle_causes", rank.mean_step.idle_causes, idle_cause_keys);
  out.csv("gpus", rank.gpus, gpu_keys);
  out.csv("operators", rank.operators, operator_keys);
  out.csv("shapes", rank.shapes, operator_keys);
  out.csv("kernels", rank.kernels, kernel_keys);
  out.csv("modules", rank.modules, module_keys);
  out.csv("sources", rank.sources.rows, source_keys);
  out.csv("synchronizations", rank.sources.synchronizations, synchronization_keys);
  out.csv("memory", rank.memory, device_memory_keys);
  out.each(rank.memory, [&](const DeviceMemory& memory) {
    const auto add_owners = [&](std::string_view by, const std::vector<MemoryOwner>& owners) {
      out.csv("memory_owners", owners, [&](const MemoryOwner& owner) {
        out.key("by", by, "How the peak is divided: `role`, `operator`, `module` or `source`");
        memory_owner_keys(out, owner);
      });
    };
    out.key("device", memory.device, "The device whose memory this is");
    add_owners("role", memory.by_role);
    add_owners("operator", memory.by_operator);
    add_owners("module", memory.by_module);
    add_owners("source", memory.by_source);
    out.csv("memory_curve", memory.curve, memory_point_keys);
  });
  out.csv("collective_calls", rank.collectives, collective_call_keys);
  out.csv("stages", rank.stages, stage_keys);
  out.csv("roofs", std::span(&roofline, 1), roofline_keys);
  out.csv("peaks", roofline.ceilings.value_or(Ceilings()).peaks, peak_keys);
  if (roofline.step) out.csv("roofline", std::span(&*roofline.step, 1), roofline_point_keys);
  out.csv("roofline", roofline.points, roofline_point_keys);
}

}  // namespace eaves::report
