// The format eaves.plan.
#include "../data.h"

#include "eaves/report/plan_report.h"
#include "wording.h"

namespace eaves::report {
namespace {

using namespace planned;

Microseconds seconds_as_us(double seconds) { return us(std::llround(seconds * static_cast<double>(kSecond))); }

void totals_keys(KeyVisitor& out, const plan::Baseline& totals) {
  out.record("plan.Totals", "What one step costs the busiest device");
  out.key("step_us", seconds_as_us(totals.time.total()),
          "The estimated step. In a plan with no `layout`, nothing is taken to overlap");
  out.key("comm_us", seconds_as_us(totals.time.communication()), "The part of it that is communication");
  out.key("comm_bytes", Rounded{totals.traffic.sent_bytes},
          "What one device sends. An NCCL all-reduce counts as a ring's, whatever algorithm runs it");
  out.key("intra_bytes", Rounded{totals.traffic.intra_bytes}, "What a device sends inside its node");
  out.key("inter_bytes", Rounded{totals.traffic.inter_bytes}, "What a node sends over the network");
  out.key("peak_bytes", Rounded{totals.memory.total()}, "The peak memory of a device");
  out.key("fits", totals.fits, "Whether that is within the memory limit");
}

void baseline_keys(KeyVisitor& out, const plan::Baseline& baseline) {
  out.record("plan.Baseline", "The best plan of one usual kind");
  out.key("name", baseline.name, "The kind of plan");
  out.extend(baseline, totals_keys);
}

void time_by_cause_keys(KeyVisitor& out, const plan::TimeByCause& time) {
  out.record("plan.TimeByCause");
  out.key("forward_us", seconds_as_us(time.forward), "The forward pass");
  out.key("backward_us", seconds_as_us(time.backward), "The backward pass");
  out.key("optimizer_us", seconds_as_us(time.optimizer), "The optimizer's step");
  out.key("activations_us", seconds_as_us(time.activations), "Resharding activations and their gradients");
  out.key("weights_us", seconds_as_us(time.weights), "Gathering weights");
  out.key("gradients_us", seconds_as_us(time.gradients), "Reducing gradients and, under a layout, gathering weights");
  out.added_later([&] {
    out.key("recompute_us", seconds_as_us(time.recompute), "Recomputing activations");
    out.key("waiting_us", seconds_as_us(time.waiting),
            "Waiting for other stages and for the host, and the fitted allowance");
  });
}

void memory_by_cause_keys(KeyVisitor& out, const plan::MemoryByCause& memory) {
  out.record("plan.MemoryByCause");
  out.key("weights_bytes", Rounded{memory.weights}, "Weights and buffers");
  out.key("gradients_bytes", Rounded{memory.gradients}, "Gradients");
  out.key("optimizer_bytes", Rounded{memory.optimizer}, "The optimizer's state");
  out.key("activations_bytes", Rounded{memory.activations}, "Activations that are saved for the backward pass");
  out.key("gathered_bytes", Rounded{memory.gathered}, "Whole copies of sharded weights, kept for the backward pass");
  out.key("working_bytes", Rounded{memory.working},
          "The largest activation and the largest weight that pass through, with their gradients");
  out.added_later(
      [&] { out.key("reserve_bytes", Rounded{memory.reserve}, "Under a layout, the allocator's idle blocks"); });
}

void runtime_keys(KeyVisitor& out, const estimate::Estimation& job, const plan::Attachment& attachment) {
  out.record("plan.Runtime");
  out.object("layout", "The layout that runs. For a config it may be slower than the plan's own",
             [&] { prediction_keys(out, job, job.principal(), attachment.step); });
  out.key("comm_bytes", Rounded{attachment.step.sent.sent_bytes}, "What a device sends in a step");
  out.key("inter_bytes", Rounded{attachment.step.sent.inter_bytes}, "What a node sends to other nodes in a step");
  out.key("from_config", job.from_config, "Whether the names are those that Hugging Face's model is expected to have");
  out.key("layers", attachment.layers, "The modules that are sharded, recomputed and dealt to stages");
  out.key("stage_layers", attachment.stage_layers, "How many of them each stage has");
  out.key("width", attachment.width, "The last dimension of what passes from layer to layer");
  out.key("first_parameters", attachment.first_parameters, "Those that only a pipeline's first stage reads");
  out.key("last_parameters", attachment.last_parameters, "Those that only its last stage reads");
  out.table(
      "styles", attachment.styles, "The modules that tensor parallelism splits", [&](const plan::StyledModule& each) {
        out.record("plan.StyledModule");
        out.key("module", each.path, "Its path");
        out.key("style", each.style, "By output features (`column`), by input features (`row`), or by `vocabulary`");
      });
  out.key("batch_dim", attachment.batch_dim, "The dimension of the first input that is the batch");
  out.key("whole_inputs", attachment.whole_inputs, "The inputs that are not split by batch");
  out.key("output_dims", attachment.output_dims, "Where each result has a split batch, or -1");
  out.key("output_ranks", attachment.output_ranks, "How many dimensions each result has");
  out.key("sums", attachment.sums, "Whether a sum over the batch is part of the loss");
  out.key("gathers", attachment.gathered_after.has_value(),
          "Whether a part of the module sees the whole batch, with `styles` over the `dp` devices");
  out.key("gathered_after", attachment.gathered_after.value_or(std::vector<std::string>{}),
          "The modules whose results are gathered for that part");
  out.key("whole_batch_parameters", attachment.whole_batch_parameters, "The parameters of that part");
  std::vector<std::string> kinds;
  kinds.reserve(attachment.hierarchical.size());
  for (const CollectiveKind kind : attachment.hierarchical) kinds.emplace_back(to_string(kind));
  out.key("hierarchical", kinds, "The collectives between replicas that go inside the nodes and then across them");
}

void search_space_keys(KeyVisitor& out, const plan::SearchSpace& space) {
  out.record("plan.SearchSpace");
  out.key("meshes", space.meshes, "The number of device meshes that were tried");
  out.key("axes", space.axes, "The most axes that a mesh could have");
  out.key("every_mesh", space.every_mesh, "Whether that limit excluded no mesh");
  out.added_later([&] {
    out.key("lined_up_only", space.lined_up_only,
            "Whether there were so many meshes that only those which line up with the nodes were tried");
  });
  out.key("exhaustive", space.exhaustive,
          "Whether views and light operators chose layouts for themselves, and followed no neighbour");
  out.key("operators", space.operators, "The number of operators");
  out.key("choices", space.decisions,
          "The number of groups of operators, and of parameters, that each choose a strategy");
  out.key("most_strategies", space.most_strategies, "The most strategies that any of them had");
}

void planned_model_keys(KeyVisitor& out, const plan::Planning& planning) {
  out.record("plan.Model");
  out.key("name", planning.model, "Its name");
  out.key("runnable", planning.runnable, "Whether `eaves.parallelize` can run the plan, or its `runtime`");
  out.key("dtype", planning.dtype, "The data type of most parameters");
  out.key("parameters", planning.parameter_count, "The number of parameters, frozen ones included");
  out.key("trainable_parameters", planning.trainable_count, "The number that are trained");
  out.key("matrix_flops", planning.plan.matrix_flops, "The matrix FLOPs of one step of the whole model");
}

void part_keys(KeyVisitor& out, const Part& part) {
  out.record("plan.Part",
             "Matrix operators of the same name and strategy. Times include the light operators that follow them");
  out.key("name", part.name, "The layers and their operators, as in `layers.0-31.mlp: gate_proj, up_proj`");
  out.key("operators", part.operators, "The number of those operators");
  out.key("split", part.split, "How their work is split, in words");
  out.key("weights", unless_empty(part.weights), "How their weights are stored, in words; null if they have none");
  out.key("compute_us", seconds_as_us(part.compute_seconds), "Their time in kernels");
  out.key("activations_us", seconds_as_us(part.activation_seconds), "The time to reshard their activations");
  out.key("weights_and_gradients_us", seconds_as_us(part.weight_seconds),
          "The time to gather their weights and reduce their gradients");
}

void transfer_cost_keys(KeyVisitor& out, const plan::Transfer& transfer) {
  out.key("bytes", Rounded{transfer.bytes}, "The collective's size as nccl-tests counts it, with uneven shards padded");
  out.key("sent_bytes", transfer.cost.sent_bytes, "What one device sends");
  out.key("time_us", seconds_as_us(transfer.cost.seconds), "Its estimated time");
  out.key("hierarchical", transfer.cost.hierarchical,
          "Whether it is priced as separate calls inside the nodes and across them");
}

void move_keys(KeyVisitor& out, const plan::Transfer& transfer) {
  const plan::Move& move = transfer.move;
  std::vector<int> axes;
  for (int axis = 0; axis < plan::kMostAxes; ++axis) {
    if (plan::holds(move.axes, axis)) axes.push_back(axis);
  }
  out.record("plan.Move", "A change of placement. Only a collective has the keys from `bytes` on");
  out.key("kind", move.kind,
          "With no communication: `slice` (`R` to `S`), `pad` (`S` to `P`, with zeros for the other shards) or "
          "`keep_one` (`R` to `P`, with zeros on all but the first device). As one collective over the group along "
          "`axes`: `all_gather` (`S` to `R`), `reduce_scatter` (`P` to `S`), `all_reduce` (`P` to `R`) or `all_to_all` "
          "(`S` to another `S`)");
  out.key("axes", axes,
          "The mesh axes that change. They are always the innermost that shard the dimension, so the group's shards "
          "join up in rank order");
  out.key("from", plan::placement_name(move.from), "Their placement before");
  out.key("to", plan::placement_name(move.to), "Their placement after");
  out.only_if(plan::collective_of(move.kind).has_value(), [&] { transfer_cost_keys(out, transfer); });
}

/// The keys of whatever lies on the mesh.
class PlacedKeys {
 public:
  PlacedKeys(KeyVisitor& out, const plan::Mesh& mesh) : out_(out), mesh_(mesh) {}

  void operator()(const plan::PlacedTensor& tensor) const {
    out_.record("plan.PlacedTensor", "A tensor, and how it lies on the mesh");
    out_.key("name", tensor.name, "Its name in the graph");
    out_.key("shape", tensor.shape, "The shape of the whole tensor");
    out_.key("dtype", tensor.dtype, "Its data type");
    out_.key(
        "placements", placements(tensor.layout),
        "One for each mesh axis. `S0`, `S1` and so on: sharded along that dimension, as is its gradient. `R`: the same "
        "on every device, as is its gradient. `B`: the same on every device, but used for different work, so that the "
        "devices' gradients add up to its gradient. `P`: the devices' tensors add up to it, and its gradient is the "
        "same on each; a bias under a partial result is `P`, so only one device adds it. Axes that shard one dimension "
        "cut it in mesh order, each as `torch.chunk` does, which is DTensor's rule. No shard is empty");
  }

  void operator()(const plan::PlacedParameter& parameter) const {
    out_.record("plan.PlacedParameter", "A parameter. Its gradient and its optimizer state lie the same way");
    out_.extend(parameter.tensor, *this);
    out_.key("trainable", parameter.trainable, "Whether it is trained");
  }

  void operator()(const plan::PlacedInput& input) const {
    out_.record("plan.PlacedInput", "A tensor as an operator takes it");
    out_.key("name", input.tensor.name, "Its name in the graph");
    out_.key("placements", placements(input.tensor.layout), "How it must lie on each mesh axis");
    out_.table("forward", input.forward, "The moves that bring it from where it was", move_keys);
    out_.table("backward", input.backward, "The moves that return its gradient", move_keys);
    out_.key("regather", input.regather,
             "Whether the gathered copy of a weight is dropped after use, so that `forward` runs again in the backward "
             "pass");
  }

  void operator()(const plan::PlacedOperator& each) const {
    out_.record("plan.PlacedOperator",
                "An operator, and how it is split. One that is `whole` has no keys after `outputs`");
    out_.key("name", each.name, "Its node's name in the graph");
    out_.key("op", each.op,
             "The operator. `eaves::share` is not in the graph: it brings a tensor into one layout for all later "
             "consumers, under the same name, so that their gradients are added up before they are reduced");
    out_.key("module", each.module, "The path of the innermost module that calls it");
    out_.key("whole", each.whole,
             "Whether it depends on no parameter, as a mask does, so that every device computes all of it");
    out_.table("outputs", each.outputs, "Its results", *this);
    out_.only_if(!each.whole, [&] {
      out_.key("arguments", each.arguments, "The text of each argument that is not a tensor");
      out_.key("splits", each.splits,
               "What each mesh axis splits: `batch`, `sequence`, `heads`, `position`, `features`, `output features`, "
               "`input features`, `vocabulary`, or nothing (`replicated`)");
      out_.table("inputs", each.inputs, "One for each tensor argument, in order", *this);
      out_.table("statistics", each.statistics,
                 "Batch normalisation's all-reduces over a split batch: one forward, and one backward if the input has "
                 "a gradient. With split channels, a last move gathers the running statistics",
                 move_keys);
      out_.key("forward_us", seconds_as_us(each.forward_seconds), "The estimated time of its forward kernels");
      out_.key("backward_us", seconds_as_us(each.backward_seconds), "The estimated time of its backward kernels");
    });
  }

 private:
  [[nodiscard]] std::vector<std::string> placements(const plan::Layout& layout) const {
    return list_of(std::span(layout.axes).first(mesh_.sizes.size()), plan::placement_name);
  }

  KeyVisitor& out_;
  const plan::Mesh& mesh_;
};

}  // namespace

void plan_keys(KeyVisitor& out, const plan::Planning& planning) {
  const plan::Plan& plan = planning.plan;
  const PlacedKeys placed(out, plan.mesh);
  out.record("plan.Plan",
             "How to split a model over a cluster. Times are estimates, for one step on the busiest device. `eaves "
             "plan` writes it with `-o` or `--json`, and `--plan`, `--cluster` and `eaves.parallelize` read it");
  out.format(kPlanFormat);
  out.extend(contenders_of(planning).front(), totals_keys);
  out.key("gap", planning.gap,
          "The optimum is at most this share below the plan: 0 when the plan is proven best, and null for `--random`. "
          "Under a layout it is only the solver's gap, on a micro-batch's time without overlap");
  out.added_later([&] {
    out.only_if(planning.laid_out, [&](const plan::LaidOut& outer) {
      out.object(
          "layout",
          "The layout of a whole job. With one, `mesh` is a pipeline stage's, the operators are those of one "
          "micro-batch of every replica, and ZeRO and expert parallelism apply on top of the weights' placements",
          [&] { prediction_keys(out, outer.usual, outer.usual.principal(), outer.step); });
      out.key("per_operator", outer.per_operator,
              "Whether the operators are split otherwise than by the layout's `dp` and `tp`");
      out.key("usual_step_us", seconds_as_us(outer.usual.principal().winner().time.total()),
              "The step of the layout that `eaves estimate` ranks first");
      out.key("active_parameter_count", outer.usual.active_parameter_count,
              "The parameters that one token goes through");
    });
  });
  out.added_later([&] {
    out.only_if(planning.attachment, [&](const plan::Attachment& attachment) {
      out.object("runtime",
                 "What `eaves.parallelize` attaches to the module. Without it, a runnable plan runs as a traced graph",
                 [&] { runtime_keys(out, planning.laid_out.value().usual, attachment); });
    });
  });
  out.key("objective", planning.request.objective, "What was minimised: `time`, `comm` or `volume`");
  out.key("overlapped_step_us", seconds_as_us(planning.laid_out ? plan.time.total() : plan.time.overlapped()),
          "The step if weights and gradients were sent while the devices compute");
  out.key("mfu", if_finite(utilisation_of(planning)),
          "Model FLOP utilisation, without the scores that fused attention recomputes");
  out.known_if(planning.memory_limit,
               [&](double limit) { out.key("memory_limit_bytes", Rounded{limit}, "What a device may hold"); });
  out.key("bucket_bytes", Rounded{plan.bucket_bytes},
          "Parameters smaller than this are priced as a share of one message of this size");
  out.object("time", plan.time, "The step, by cause", time_by_cause_keys);
  out.object("memory", plan.memory, "The peak on the fullest device as the backward pass starts, by cause",
             memory_by_cause_keys);
  out.table("baselines", planning.baselines, "The usual strategies, for comparison", baseline_keys);
  out.key("summary", strategy_sentences(planning), "The plan in words, with a sentence for each kind of layer");
  out.key("warnings", planning.warnings, "The warnings that were printed");
  out.object("space", planning.space, "The plans that were searched, which is what `gap` refers to", search_space_keys);
  out.object("model", planning, "The model that was planned", planned_model_keys);
  out.object("cluster", planning.cluster, "The cluster that it was planned for", cluster_keys);
  out.key("mesh", plan.mesh.sizes,
          "The sizes of the device mesh's axes. Ranks fill it in order, the last axis fastest, and are numbered node "
          "by node");
  out.table("parts", parts_of(planning), "The plan with identical layers folded together", part_keys);
  out.table("inputs", plan.inputs, "The model's inputs. Every device can reach the whole batch", placed);
  out.added_later(
      [&] { out.table("buffers", plan.buffers, "Buffers and constants, which every device holds whole", placed); });
  out.table("parameters", plan.parameters, "The parameters", placed);
  out.table("operators", plan.operators, "The operators, in the order in which they run", placed);
  out.table("outputs", plan.outputs, "The model's results, described like an operator's inputs. A loss ends replicated",
            placed);
}

void plan_tables(KeyVisitor& out, const plan::Planning& planning) {
  const plan::Plan& plan = planning.plan;
  out.csv("baselines", contenders_of(planning), baseline_keys);
  out.csv("parts", parts_of(planning), part_keys);
  out.csv("parameters", plan.parameters, [&](const plan::PlacedParameter& parameter) {
    out.key("name", parameter.tensor.name, "The parameter");
    out.key("placements", layout_text(plan.mesh, parameter.tensor.layout),
            "Its placement on each mesh axis, as in `S0 R`");
    out.key("trainable", parameter.trainable, "Whether the optimizer updates it");
  });
  out.csv("collectives", collectives_of(plan), [&](const Collective& each) {
    const plan::Transfer transfer = each.transfer != nullptr ? *each.transfer : plan::Transfer();
    out.key("operator", each.owner, "The operator that needs the collective");
    out.key("tensor", each.tensor, "The tensor that it moves");
    out.key("pass", each.backward ? "backward" : "forward", "`forward` or `backward`");
    out.key("cause", each.cause, "`activations`, `weights` or `gradients`");
    out.key("kind", transfer.move.kind, "`all_gather`, `reduce_scatter`, `all_reduce` or `all_to_all`");
    out.key("group", place_of(planning, transfer.move.axes), "The devices that take part, in words");
    transfer_cost_keys(out, transfer);
  });
}

std::string to_json(const plan::Planning& planning) { return json_of(plan_keys, planning); }
std::vector<CsvFile> to_csv(const plan::Planning& planning) { return csv_of(plan_tables, planning); }

}  // namespace eaves::report
