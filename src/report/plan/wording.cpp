#include "wording.h"

#include <fmt/format.h>

#include <algorithm>

#include "../estimate/wording.h"

namespace eaves::report::planned {
namespace {

using namespace plan;

std::string count_text(std::int64_t count) {
  const auto number = static_cast<double>(count);
  if (number >= 1e9) return fmt::format("{:.3g} billion", number / 1e9);
  return number >= 1e6 ? fmt::format("{:.3g} million", number / 1e6) : format_count(count);
}

std::string proof_of_layout(const Planning& planning, const LaidOut& outer) {
  const estimate::Ranking& ranking = outer.usual.principal();
  const std::string sifted = ranking.candidates > 0 ? estimated::count_sentence(ranking) : "No usual layout applies.";
  if (planning.attachment && !outer.usual.from_config)
    return sifted + " Only what eaves.parallelize can attach to the module's parts was considered.";
  if (outer.inner_searches == 0) {
    return sifted +
           " Operators got no strategies of their own, which needs a model's graph, --framework pytorch, no --tp or "
           "--shard, and a layout without experts or context parallelism.";
  }
  const double gap = planning.gap.value_or(0);
  return fmt::format(
      "{} Inside {}, the solver found strategies that are proven {}the least time for a micro-batch without overlap or "
      "a memory limit, and {}. The step as a whole is not proven the fastest.",
      sifted, counted(outer.inner_searches, "of them", "of them"),
      gap == 0 ? "to have " : fmt::format("within {} of ", format_share(gap)),
      outer.per_operator ? "the simulator chose among them" : "none made the step faster");
}

std::string how_it_runs(const Planning& planning, const LaidOut& outer) {
  if (!planning.attachment)
    return "This plan is an estimate only: eaves.parallelize cannot run it. `eaves estimate` gives the settings for a "
           "framework.";
  if (!outer.usual.from_config) return "eaves.parallelize runs this plan.";
  return "`eaves estimate` gives the settings for other frameworks.";
}

/// A config's plan may use what only other frameworks have.
std::string runtime_sentence(const LaidOut& outer, const Prediction& step) {
  if (!outer.per_operator && step.layout == outer.step.layout) {
    return fmt::format("eaves.parallelize runs it on Hugging Face's model, in an estimated {} and {}.",
                       format_seconds(step.time.total()), format_size(step.memory.total()));
  }
  return fmt::format(
      "On Hugging Face's model, eaves.parallelize runs the best that it can, in an estimated {} and {}: {}.",
      format_seconds(step.time.total()), format_size(step.memory.total()), estimated::name_of(step.layout));
}

}  // namespace

std::vector<Collective> collectives_of(const Plan& plan) {
  std::vector<Collective> all;
  const auto add_input = [&](std::string_view owner, const PlacedInput& input) {
    const auto add = [&](const std::vector<Transfer>& route, bool backward, std::string_view cause) {
      for (const Transfer& transfer : route) {
        if (!collective_of(transfer.move.kind)) continue;
        all.push_back({owner, input.tensor.name, input.parameter ? cause : "activations", backward, &transfer});
      }
    };
    add(input.forward, false, "weights");
    if (input.regather) add(input.forward, true, "weights");
    add(input.backward, true, "gradients");
  };
  for (const PlacedOperator& each : plan.operators) {
    for (const PlacedInput& input : each.inputs) add_input(each.name, input);
    for (std::size_t pass = 0; pass < each.statistics.size(); ++pass) {
      const bool backward = pass > 0 && each.statistics[pass].move.kind == MoveKind::AllReduce;
      all.push_back({each.name, "statistics", "activations", backward, &each.statistics[pass]});
    }
  }
  for (const PlacedInput& output : plan.outputs) add_input("output", output);
  return all;
}

std::vector<CollectiveTotal> collective_totals(const Plan& plan) {
  std::vector<CollectiveTotal> totals;
  for (const Collective& collective : collectives_of(plan)) {
    const Transfer& transfer = *collective.transfer;
    const std::string_view kind = to_string(transfer.move.kind);
    auto total = std::ranges::find_if(totals, [&](const CollectiveTotal& other) {
      return other.kind == kind && other.axes == transfer.move.axes && other.cause == collective.cause;
    });
    if (total == totals.end()) total = totals.insert(total, {kind, transfer.move.axes, collective.cause});
    ++total->count;
    total->cost.seconds += transfer.cost.seconds;
    total->cost.sent_bytes += transfer.cost.sent_bytes;
    total->cost.intra_bytes += transfer.cost.intra_bytes;
    total->cost.inter_bytes += transfer.cost.inter_bytes;
  }
  std::ranges::stable_sort(totals, std::greater(), [](const CollectiveTotal& total) { return total.cost.seconds; });
  return totals;
}

std::string axis_title(const Planning& planning, int axis) {
  constexpr std::array<std::string_view, 3> kReaches{"in a node", "nodes", "devices"};
  const Mesh& mesh = planning.plan.mesh;
  const Reach reach = mesh.reach(1U << axis, planning.cluster.per_node);
  return fmt::format("{} {}", mesh.sizes[axis],
                     planning.cluster.nodes == 1 ? "devices" : kReaches[static_cast<int>(reach)]);
}

std::string_view brief_name(Split split) {
  if (split == Split::OutputFeatures) return "outputs";
  return split == Split::InputFeatures ? "inputs" : to_string(split);
}

std::string layout_text(const Mesh& mesh, const Layout& layout) {
  std::string text;
  for (int axis = 0; axis < mesh.rank(); ++axis) text += (axis > 0 ? " " : "") + placement_name(layout.axes[axis]);
  return text;
}

std::string subject_of(const Planning& planning) {
  if (planning.laid_out) return estimated::subject_of(planning.laid_out->usual);
  std::string text = fmt::format("{}, {} parameters in {}", planning.model, count_text(planning.parameter_count),
                                 to_string(planning.dtype));
  if (planning.trainable_count < planning.parameter_count) {
    text += fmt::format(" ({} trainable)", count_text(planning.trainable_count));
  }
  if (planning.plan.inputs.empty()) return text;
  return fmt::format("{}, input {}", text, fmt::join(planning.plan.inputs[0].shape, " x "));
}

std::string headline_of(const Planning& planning) {
  const Plan& plan = planning.plan;
  std::string range;
  if (planning.laid_out) {
    const auto [low, high] = estimated::step_range(planning.laid_out->usual, planning.laid_out->step);
    range = fmt::format(" ({} to {})", format_seconds(low), format_seconds(high));
  }
  return fmt::format("A step takes an estimated {}{}, {} of it communication, and {} on each device.",
                     format_seconds(plan.time.total()), range,
                     format_share(plan.time.communication() / plan.time.total()), format_size(plan.memory.total()));
}

std::vector<std::string> layout_sentences(const Planning& planning) {
  if (!planning.laid_out) return {};
  const LaidOut& outer = *planning.laid_out;
  const JobLayout& layout = outer.step.layout;
  const Prediction& usual = outer.usual.principal().winner();
  std::vector<std::string> sentences = estimated::layout_sentences(outer.usual, outer.step);
  std::string first = fmt::format("The layout is {}.", estimated::grid_of(layout));
  if (outer.per_operator && planning.attachment && !outer.usual.from_config) {
    const plan::Attachment& own = *planning.attachment;
    if (!own.gathered_after) return {fmt::format("The batch is split unevenly over {}.", counted(layout.dp, "device"))};
    const std::string rest =
        own.styles.empty()
            ? "every device does all of it"
            : fmt::format("{} split by features", counted(std::ssize(own.styles), "module is", "modules are"));
    if (own.gathered_after->empty()) return {fmt::format("Every device sees the whole batch, and {}.", rest)};
    return {fmt::format("The batch is split over {} as far as {}. What follows sees the whole batch, and {}.",
                        counted(layout.dp, "device"), fmt::join(*own.gathered_after, ", "), rest)};
  }
  if (outer.per_operator) {
    first = fmt::format("Operators have strategies of their own on {}{}. The best usual layout, {}, {}.",
                        counted(layout.stage_devices(), "device"), layout.pp > 1 ? " in each stage" : "",
                        estimated::grid_of(usual.layout),
                        usual.fits ? "takes " + format_seconds(usual.time.total()) : "does not fit");
    sentences.front() =
        fmt::format("{} of {} in all{}", counted(outer.step.micro_batches, "micro-batch", "micro-batches"),
                    layout.dp * layout.micro_batch, sentences.front().substr(sentences.front().find(',')));
  }
  sentences.insert(sentences.begin(), first);
  if (planning.attachment && outer.usual.from_config)
    sentences.push_back(runtime_sentence(outer, planning.attachment->step));
  return sentences;
}

std::string proof_of(const Planning& planning) {
  if (planning.laid_out) return proof_of_layout(planning, *planning.laid_out);
  if (!planning.gap) return "Drawn at random, for testing.";
  constexpr std::array<std::string_view, 3> kAims{"step time", "communication time", "communication volume"};
  constexpr double kSmallestShown = 0.001;
  constexpr double kWorthMoreEffort = 0.01;
  const SearchSpace& space = planning.space;
  const std::string_view aim = kAims[static_cast<int>(planning.request.objective)];
  std::string text = *planning.gap == 0 ? fmt::format("Proven to have the least {}", aim)
                                        : fmt::format("Proven within {:.2g}% of the least {}",
                                                      std::max(*planning.gap * 100, kSmallestShown), aim);
  if (planning.memory_limit) text += fmt::format(" that fits in {} per device", format_size(*planning.memory_limit));
  text += space.every_mesh ? ", on any mesh" : fmt::format(", on meshes of up to {} axes", space.axes);
  if (space.lined_up_only) text += " that line up with the nodes";
  if (planning.request.objective != Objective::Time) text += ", with matrix operators split as far as they go";
  text += fmt::format(". The search chose a sharding for {}, from up to {} each.",
                      counted(space.decisions, "group of operators", "groups of operators"),
                      counted(space.most_strategies, "strategy", "strategies"));
  if (!space.exhaustive)
    text += " Views and elementwise operators take a neighbour's sharding, unless you pass --exhaustive.";
  return *planning.gap > kWorthMoreEffort ? text + " A higher --effort, such as 100, may find a better plan." : text;
}

std::string caveat_of(const Planning& planning) {
  if (planning.laid_out)
    return estimated::caveats_of(planning.laid_out->usual).front() + " " + how_it_runs(planning, *planning.laid_out);
  return fmt::format(
      "Times are estimates that assume no overlap. If weights and gradients were sent during compute, "
      "a step could take {}.{}",
      format_seconds(planning.plan.time.overlapped()),
      planning.runnable ? "" : " This plan is an estimate only: to run one, plan from FILE.py:FUNCTION.");
}

std::vector<Cause> causes_of(const TimeByCause& time) {
  return {{"Forward", time.forward},
          {"Backward", time.backward},
          {"Optimizer", time.optimizer},
          {"Resharding activations", time.activations},
          {"Gathering weights", time.weights},
          {time.waiting > 0 ? "Gradients and weights" : "Reducing gradients", time.gradients},
          {"Recomputation", time.recompute},
          {"Waiting", time.waiting}};
}

std::vector<Cause> causes_of(const MemoryByCause& memory) {
  return {{"Weights", memory.weights},           {"Gradients", memory.gradients},
          {"Optimizer state", memory.optimizer}, {"Saved activations", memory.activations},
          {"Gathered weights", memory.gathered}, {"Temporary tensors", memory.working},
          {"Allocator's cache", memory.reserve}};
}

std::vector<Baseline> contenders_of(const Planning& planning) {
  const Plan& plan = planning.plan;
  const bool fits = planning.laid_out || !planning.memory_limit || plan.memory.total() <= *planning.memory_limit;
  std::vector<Baseline> all{{"this plan", plan.time, plan.memory, plan.traffic, fits}};
  all.insert(all.end(), planning.baselines.begin(), planning.baselines.end());
  return all;
}

double utilisation_of(const Planning& planning) {
  return planning.plan.seconds_at_peak / (planning.plan.time.total() * planning.cluster.devices());
}

}  // namespace eaves::report::planned
