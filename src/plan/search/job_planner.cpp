// The search in two levels: layouts outside, and the solver inside one pipeline stage of the most promising.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "eaves/base/error.h"
#include "eaves/base/parallel.h"
#include "goals.h"
#include "planning.h"
#include "ranking.h"

namespace eaves::plan {
namespace {

constexpr std::size_t kMostInnerSearches = 3;
/// Strategies of its own must beat a usual layout by this much to be worth having.
constexpr double kWorthwhileShare = 0.995;
/// What the solver takes to show of a reduction of gradients. The simulator then decides.
constexpr double kExposedGradients = 0.5;

/// The devices of one pipeline stage, unless they lie unevenly on the nodes.
std::optional<Cluster> stage_of(Cluster cluster, const JobLayout& layout) {
  const int devices = layout.stage_devices();
  if (devices % cluster.per_node != 0 && cluster.per_node % devices != 0) return std::nullopt;
  cluster.nodes = std::max(1, devices / cluster.per_node);
  if (devices < cluster.per_node) set_per_node(cluster, devices);
  return cluster;
}

/// A job's graph for one micro-batch of every replica. Only a config's can be resized.
class Round {
 public:
  Round(const TrainingJob& job, const Outline& whole, const JobLayout& layout)
      : resized_(job.config && whole.sequence
                     ? std::optional(transformer_graph(*job.config, std::int64_t{layout.dp} * layout.micro_batch,
                                                       *whole.sequence, whole.dtype, job.options))
                     : std::nullopt),
        outline_(outline_of(resized_ ? *resized_ : job.graph)) {}
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  Round(Round&&) = delete;
  Round& operator=(Round&&) = delete;
  ~Round() = default;

  [[nodiscard]] const Outline& outline() const { return outline_; }

 private:
  std::optional<Graph> resized_;
  Outline outline_;
};

struct Candidate {
  Prediction step;
  std::optional<Sharding> sharding;  ///< Unless it is the layout's usual one.
  double gap = 0;
  SearchSpace space;
  std::optional<Attachment> attachment;
};

bool is_better(const Prediction& one, const Prediction& other) {
  const auto rank = [](const Prediction& each) {
    return std::tuple(!each.fits, !each.has_room, each.fits ? each.time.total() : each.memory.tensors());
  };
  return rank(one) < rank(other);
}

Baseline totals_of(std::string name, const Prediction& step) {
  const StepBudget& time = step.time;
  const MemoryByRole& memory = step.memory;
  return {std::move(name),
          {.forward = time.forward,
           .backward = time.backward,
           .optimizer = time.optimizer,
           .activations = time.tensor + time.context + time.expert + time.sends,
           .gradients = time.data,
           .recompute = time.recompute,
           .waiting = time.bubble + time.host + time.input + time.stragglers},
          {memory.weights, memory.gradients, memory.optimizer, memory.activations, memory.gathered, memory.working,
           memory.reserve},
          step.sent,
          step.fits};
}

class JobPlanner {
 public:
  JobPlanner(const TrainingJob& job, const Cluster& cluster, const LayoutChoices& choices, const PlanRequest& request)
      : job_(job),
        choices_(choices),
        request_(request),
        search_(job, request.threads, request.collectives),
        planning_(empty_planning(job.graph, cluster, request)) {}

  Planning run() && {
    std::vector<Candidate> on_one_axis = runtime_candidates();
    rank_layouts(on_one_axis);
    const estimate::Ranking& ranking = usual_.principal();
    Candidate best{ranking.winner()};
    if (ranking.candidates == 0) best = on_one_axis.front();
    for (Candidate& found : on_one_axis) keep_if_better(std::move(found), best);
    int searches = 0;
    std::set<std::pair<int, int>> tried;
    for (const Prediction& outer : ranking.layouts) {
      const JobLayout& layout = outer.layout;
      if (tried.size() == kMostInnerSearches || choices_.tp) break;
      if (!has_freedom(layout) || !tried.emplace(layout.pp, layout.dp * layout.micro_batch).second) continue;
      std::optional<Candidate> found = solve(layout, timed_goal(layout));
      if (!found) continue;
      if (searches++ == 0) best.space = found->space;
      keep_if_better(*std::move(found), best);
    }
    // The familiar schemes are points in the same space, and one of them may have been the best after all.
    for (Candidate& found : add_baselines(best.step.layout)) {
      if (!choices_.tp) keep_if_better(std::move(found), best);
    }
    if (!best.step.fits) refuse(best.step);
    write_out(best);
    planning_.warnings = usual_.warnings;
    attach(best);
    planning_.laid_out = {std::move(usual_), best.step, best.sharding.has_value(), searches};
    return std::move(planning_);
  }

 private:
  static void keep_if_better(Candidate found, Candidate& best) {
    const double gap = std::max(best.gap, found.gap);
    const bool gains = found.step.time.total() < kWorthwhileShare * best.step.time.total() || !best.step.fits;
    if (gains && is_better(found.step, best.step)) best = std::move(found);
    best.gap = gap;
  }

  /// What the runtime can do besides the usual layouts, best first.
  [[nodiscard]] std::vector<Candidate> runtime_candidates() {
    std::vector<Candidate> found;
    const int devices = planning_.cluster.devices();
    const std::optional<Runtime>& runtime = search_.space().runtime();
    if (!runtime || devices == 1 || choices_ != LayoutChoices{}) return found;
    const Outline& outline = search_.outline();
    const JobLayout layout{.dp = devices, .micro_batch = static_cast<int>((outline.batch + devices - 1) / devices)};
    const Pricing pricing = search_.pricing_on(planning_.cluster);
    Links links(pricing);
    for (auto& [sharding, attachment] : runtime->on_one_axis(devices)) {
      const std::vector<BlockWork> work = work_under(outline, sharding);
      attachment.step = predict(pricing, links, layout, price_work(pricing, work, 1));
      found.push_back({.step = attachment.step, .sharding = std::move(sharding), .attachment = std::move(attachment)});
    }
    std::ranges::stable_sort(found, is_better, &Candidate::step);
    return found;
  }

  /// If no layout suits the job, the first of `others` stands in.
  void rank_layouts(const std::vector<Candidate>& others) {
    try {
      usual_ = estimate::estimate_job(job_, search_, std::array{planning_.cluster}, choices_);
    } catch (const UsageError&) {
      if (others.empty()) throw;
      usual_ = estimate::describe_job(job_, search_);
      usual_.rankings = {{planning_.cluster, planning_.memory_limit, {others.front().step}}};
    }
  }

  void attach(const Candidate& best) {
    if (const std::optional<Runtime>& runtime = search_.space().runtime()) {
      planning_.attachment = best.attachment ? best.attachment : attachment_of(search_, best.step);
      if (const std::string& obstacle = runtime->batch().obstacle; !obstacle.empty() && planning_.cluster.devices() > 1)
        planning_.warnings.push_back(fmt::format(
            "{}, so some or all of the module runs on the whole batch on every rank; --one-pass can split more of it",
            obstacle));
    } else if (job_.config && may_attach(job_)) {
      planning_.attachment = fastest_attachment();
    }
    if (!planning_.attachment) return;
    planning_.runnable = true;
    const JobLayout& layout = planning_.attachment->step.layout;
    const std::array group{GroupAxis{layout.zero == 0 ? layout.dp * layout.cp : layout.shards(), layout.tp}};
    for (const auto kind : {CollectiveKind::AllReduce, CollectiveKind::AllGather, CollectiveKind::ReduceScatter}) {
      if (collective_cost(planning_.cluster, kind, kReplicaBucketBytes, group, request_.collectives).hierarchical)
        planning_.attachment->hierarchical.push_back(kind);
    }
  }

  static std::optional<Attachment> attachment_of(LayoutSearch& search, const Prediction& step) {
    const JobLayout& layout = step.layout;
    const std::optional<Runtime>& runtime = search.space().runtime();
    if (!runtime || !step.fits) return std::nullopt;
    return runtime->attach(step, search.space().sharding_of(layout.cp, layout.tp, layout.sequence_parallel));
  }

  [[nodiscard]] std::optional<Attachment> fastest_attachment() const {
    TrainingJob own = job_;
    own.attached = true;
    LayoutSearch search(own, request_.threads, request_.collectives);
    try {
      return attachment_of(search, search.rank(planning_.cluster, choices_).winner());
    } catch (const UsageError&) {
      return std::nullopt;
    }
  }

  [[nodiscard]] std::vector<BlockWork> work_under(const Outline& outline, const Sharding& sharding) const {
    std::vector<BlockWork> work(outline.blocks.size());
    parallel_for(work.size(), request_.threads, [&](std::size_t block) {
      work[block] = block_work(job_, outline, static_cast<int>(block), sharding, {});
    });
    return work;
  }

  /// Experts and context parallelism have only their usual strategies, and other trainers run no other.
  [[nodiscard]] bool has_freedom(const JobLayout& layout) const {
    const Outline& outline = search_.outline();
    const bool is_one_round = std::int64_t{layout.dp} * layout.micro_batch == outline.batch;
    return job_.trainer == Trainer::PyTorch && !job_.attached && !job_.measured.step && !choices_.shard &&
           outline.experts == 0 && layout.cp == 1 && layout.stage_devices() > 1 && (job_.config || is_one_round);
  }

  [[nodiscard]] Goal with_weights_in_place(Goal goal, const JobLayout& layout, double share) const {
    const auto micro_batches = static_cast<double>(search_.outline().batch) / layout.dp / layout.micro_batch;
    goal.gradient_share = share / (layout.zero >= 2 && layout.pp == 1 ? 1 : micro_batches);
    return goal;
  }

  [[nodiscard]] Goal timed_goal(const JobLayout& layout) const {
    return with_weights_in_place(goal_of(Objective::Time, request_), layout, kExposedGradients);
  }

  /// The solver's strategies for one round on a stage, with the ZeRO stage and recomputation that suit them best.
  [[nodiscard]] std::optional<Candidate> solve(const JobLayout& layout, const Goal& goal, int lined_up_with = 0) const {
    const std::optional<Cluster> stage = stage_of(planning_.cluster, layout);
    if (!stage) return std::nullopt;
    const Round round(job_, search_.outline(), layout);
    const Setting setting{round.outline().program, *stage, request_};
    auto [meshes, lined_up_only] = meshes_to_search(*stage, request_.most_axes);
    if (lined_up_with > 0) std::erase_if(meshes, [&](const Mesh& mesh) { return !mesh.lines_up(lined_up_with); });
    if (meshes.empty()) return std::nullopt;
    Search search{goal, solver::kInfinity, request_.effort, meshes, std::vector<Formulation>(meshes.size())};
    parallel_for(meshes.size(), request_.threads,
                 [&](std::size_t at) { search.formulations[at] = Formulator(setting, meshes[at]).formulate(goal); });
    const solver::Outcome outcome = solver::solve(problems_of(search), limits_of(setting, search));
    if (!outcome.best) return std::nullopt;

    Sharding sharding{meshes[outcome.problem],
                      search.formulations[outcome.problem].strategies(setting.program, outcome.best->choice), false};
    join_alike_axes(setting, sharding.mesh, sharding.strategies);
    const std::vector<BlockWork> work = work_under(round.outline(), sharding);
    return Candidate{best_variant(layout, work), std::move(sharding), outcome.gap,
                     space_of(setting, search, lined_up_only)};
  }

  [[nodiscard]] Prediction best_variant(JobLayout layout, std::span<const BlockWork> work) const {
    const Pricing pricing = search_.pricing_on(planning_.cluster);
    const PricedWork priced = price_work(pricing, work, 1);
    Links links(pricing);
    layout.shard = 0;
    Prediction best = predict(pricing, links, layout, priced);
    for (const int zero : {0, 1, 2, 3}) {
      for (const Recompute policy : {Recompute::None, Recompute::Selective, Recompute::Full}) {
        layout.zero = choices_.zero.value_or(zero);
        layout.recompute = search_.outline().transformer ? choices_.recompute.value_or(policy) : Recompute::None;
        if (const Prediction other = predict(pricing, links, layout, priced); is_better(other, best)) best = other;
      }
    }
    return best;
  }

  void write_out(const Candidate& best) {
    const JobLayout& layout = best.step.layout;
    const Round round(job_, search_.outline(), layout);
    const Outline& outline = round.outline();
    const Sharding sharding =
        best.sharding
            ? *best.sharding
            : with_replicas(outline,
                            usual_sharding(outline, layout.cp, layout.tp, layout.sequence_parallel, job_.attached),
                            layout.dp);
    Plan& plan = planning_.plan =
        evaluate_plan({outline.program, planning_.cluster, request_}, sharding.mesh, sharding.strategies).plan;
    const Baseline totals = totals_of("", best.step);
    plan.time = totals.time;
    plan.memory = totals.memory;
    plan.traffic = totals.traffic;
    plan.matrix_flops = usual_.matrix_flops;
    plan.seconds_at_peak = best.step.mfu * best.step.time.total() * planning_.cluster.devices();
    planning_.runnable = false;
    planning_.gap = best.gap;
    planning_.space = best.space;
    planning_.space.operators = static_cast<int>(job_.graph.nodes.size());
  }

  /// Returns those that the solver found.
  std::vector<Candidate> add_baselines(const JobLayout& winner) {
    std::vector<Candidate> solved;
    const Cluster& cluster = planning_.cluster;
    const auto add_layout = [&](const char* name, int tp, int zero) {
      try {
        const LayoutChoices choices{.tp = tp, .pp = 1, .zero = zero, .cp = 1, .ep = 1, .etp = 1};
        planning_.baselines.push_back(totals_of(name, search_.rank(cluster, choices).winner()));
        return true;
      } catch (const UsageError&) {
        return false;  // The batch or the heads do not divide.
      }
    };
    const auto add_solved = [&](const char* name, const Goal& goal, int lined_up_with) {
      if (!has_freedom(winner)) return;
      std::optional<Candidate> found = solve(winner, goal, lined_up_with);
      if (!found) return;
      planning_.baselines.push_back(totals_of(name, found->step));
      solved.push_back(*std::move(found));
    };
    add_layout("data-parallel", 1, 0);
    add_layout("fsdp", 1, 3);
    const int width = cluster.per_node > 1 ? cluster.per_node : cluster.devices();
    if (!add_layout("tensor-parallel", width, 0) && winner.pp == 1)
      add_solved("tensor-parallel", tensor_parallel(timed_goal(winner), width), width);
    add_solved("volume-optimal", with_weights_in_place(goal_of(Objective::Volume, request_), winner, 1), 0);
    return solved;
  }

  [[noreturn]] void refuse(const Prediction& smallest) const {
    const MemoryByRole& memory = smallest.memory;
    std::string remedies;
    for (const auto& [change, found] : usual_.remedies)
      remedies += fmt::format("\nWith {}, one fits in {} and takes {}.", change, format_size(found.memory.total()),
                              format_seconds(found.time.total()));
    throw Error(fmt::format(
        "no plan fits in {} per device. The smallest found needs {} ({:.0f} bytes): {} of weights, gradients and "
        "optimizer "
        "state, and {} of activations.{}",
        format_size(planning_.memory_limit.value_or(0)), format_size(memory.tensors()), std::ceil(memory.tensors()),
        format_size(memory.weights + memory.gradients + memory.optimizer + memory.gathered),
        format_size(memory.activations + memory.working),
        remedies.empty() ? "\nUse more devices, or a smaller --dtype or an --optimizer with less state" : remedies));
  }

  const TrainingJob& job_;
  const LayoutChoices& choices_;
  const PlanRequest& request_;
  LayoutSearch search_;
  Planning planning_;
  estimate::Estimation usual_;
};

}  // namespace

Planning plan_job(const TrainingJob& job, const Cluster& cluster, const LayoutChoices& choices, PlanRequest request) {
  request.memory = job.memory;
  request.optimizer = job.optimizer;
  return as_attached_if_possible(
      job, [&](const TrainingJob& own) { return JobPlanner(own, cluster, choices, request).run(); });
}

}  // namespace eaves::plan
