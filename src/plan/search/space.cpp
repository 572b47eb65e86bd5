#include "space.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "eaves/base/error.h"
#include "eaves/base/parallel.h"
#include "refusals.h"

namespace eaves::plan {
namespace {

// Beyond these, a layout is priced only when it is asked for.
constexpr int kMostSearchedInterleave = 8;
constexpr int kWidestSearchedTp = 8;  // Or as wide as the fast links reach.
constexpr std::int64_t kShortestSearchedContext = 4096;
constexpr std::int64_t kMostSearchedTokens = 65536;  // In a micro-batch, on one device.

std::vector<int> divisors_of(std::int64_t number) {
  std::vector<int> divisors;
  for (std::int64_t divisor = 1; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    divisors.push_back(static_cast<int>(divisor));
    if (divisor * divisor < number) divisors.push_back(static_cast<int>(number / divisor));
  }
  std::ranges::sort(divisors);
  return divisors;
}

std::vector<int> divisors_of(std::int64_t number, std::int64_t most) {
  std::vector<int> divisors = divisors_of(number);
  std::erase_if(divisors, [&](int divisor) { return divisor > std::max<std::int64_t>(most, 1); });
  return divisors;
}

template <class Value>
std::vector<Value> given_or(const std::optional<Value>& given, std::vector<Value> all) {
  return given ? std::vector{*given} : std::move(all);
}

/// Goes through the choices from the outermost in.
class Enumerator {
 public:
  Enumerator(const TrainingJob& job, const Outline& outline, LayoutSpace& space, const Cluster& cluster,
             const LayoutChoices& choices)
      : job_(job), outline_(outline), space_(space), cluster_(cluster), choices_(choices) {}

  std::vector<JobLayout> run() && {
    const int devices = cluster_.devices();
    const bool tp_follows = choices_.dp && choices_.pp;
    const int widest = tp_follows ? devices : std::max(kWidestSearchedTp, linked_devices(cluster_));
    const std::int64_t longest = outline_.sequence.value_or(0) / kShortestSearchedContext;
    for (const int tp : given_or(choices_.tp, divisors_of(devices, widest))) {
      for (const int cp : given_or(choices_.cp, divisors_of(devices / tp, longest))) {
        if (devices / tp % cp == 0) add_splits({.tp = tp, .cp = cp});
      }
    }
    if (!all_.empty()) return std::move(all_);
    const bool searched = (choices_.dp ? 1 : 0) + (choices_.tp ? 1 : 0) + (choices_.pp ? 1 : 0) < 2;
    if (reason_.empty()) reason_ = "the degrees that were given leave no whole number for the others";
    if (!searched) throw UsageError(reason_);
    throw UsageError(
        fmt::format("no layout suits {}; the closest candidate fails because {}", counted(devices, "device"), reason_));
  }

 private:
  /// Of all the reasons that layouts were turned down for, keeps the first of those that got furthest.
  bool refused(int depth, std::string reason) {
    if (reason.empty()) return false;
    if (depth > depth_) std::tie(depth_, reason_) = std::pair(depth, std::move(reason));
    return true;
  }

  void add_splits(JobLayout layout) {
    const bool tuned = job_.trainer != Trainer::PyTorch;
    const int rest = cluster_.devices() / layout.tp / layout.cp;
    const std::vector<bool> usual = layout.tp == 1 ? std::vector{false}
                                    : tuned        ? std::vector{true}
                                                   : std::vector{false, true};
    for (const bool on : given_or(choices_.sequence_parallel, usual)) {
      layout.sequence_parallel = on;
      for (const int pp : given_or(choices_.pp, divisors_of(rest))) {
        layout.pp = pp;
        layout.dp = rest / pp;
        if (rest % pp != 0 || choices_.dp.value_or(layout.dp) != layout.dp) continue;
        if (refused(0, refuse_split(job_, outline_, layout)) ||
            refused(0, space_.sharding_of(layout.cp, layout.tp, on).refusal))
          break;
        add_experts(layout);
      }
    }
  }

  void add_experts(JobLayout layout) {
    const bool splits_experts = outline_.experts > 0 && layout.tp > 1 && job_.trainer != Trainer::TorchTitan;
    for (const int etp : given_or(choices_.etp, splits_experts ? std::vector{1, layout.tp} : std::vector{1})) {
      for (const int ep : given_or(choices_.ep, divisors_of(std::max<std::int64_t>(outline_.experts, 1)))) {
        layout.ep = ep;
        layout.etp = etp;
        if (!refused(1, refuse_experts(job_, outline_, layout))) add_schedules(layout);
      }
    }
  }

  [[nodiscard]] std::vector<Schedule> usual_schedules(int pp) const {
    using enum Schedule;
    if (pp == 1 || choices_.interleave || job_.trainer == Trainer::Megatron || job_.attached)
      return {OneForwardOneBackward};
    return outline_.experts > 0 ? std::vector{OneForwardOneBackward, ZeroBubbleV, DualPipe}
                                : std::vector{OneForwardOneBackward, ZeroBubbleV};
  }

  [[nodiscard]] std::vector<int> usual_interleaves(const JobLayout& layout) const {
    if (layout.schedule == Schedule::ZeroBubbleV || (layout.schedule == Schedule::DualPipe && !choices_.schedule))
      return {2};
    std::vector<int> interleaves{1};
    if (layout.schedule != Schedule::OneForwardOneBackward || layout.pp == 1) return interleaves;
    const int deepest = std::min(kMostSearchedInterleave, (outline_.layers() + 2) / layout.pp);
    while (interleaves.back() < deepest) interleaves.push_back(interleaves.back() + 1);
    return interleaves;
  }

  void add_schedules(JobLayout layout) {
    const std::int64_t local_batch = outline_.batch % layout.dp == 0 ? outline_.batch / layout.dp : 1;
    std::int64_t largest = job_.measured.step ? 1 : local_batch;
    if (outline_.sequence) largest = kMostSearchedTokens * layout.tp * layout.cp / *outline_.sequence;
    for (const int micro_batch : given_or(choices_.micro_batch, divisors_of(local_batch, largest))) {
      layout.micro_batch = micro_batch;
      for (const Schedule schedule : given_or(choices_.schedule, usual_schedules(layout.pp))) {
        layout.schedule = schedule;
        for (const int interleave : given_or(choices_.interleave, usual_interleaves(layout))) {
          layout.interleave = interleave;
          if (!refused(2, refuse_pipeline(outline_, layout)) && !refused(3, refuse_batch(outline_, layout)))
            add_replicas(layout);
        }
      }
    }
  }

  void add_replicas(JobLayout layout) {
    const int replicas = layout.dp * layout.cp;
    if (choices_.shard && replicas % *choices_.shard != 0) {
      refused(4, fmt::format("--shard {} does not divide the {} that share weights (dp x cp)", *choices_.shard,
                             counted(replicas, "rank")));
      return;
    }
    // Hybrid sharding keeps the frequent collectives on the fast links.
    const int near = linked_devices(cluster_) / layout.tp;
    const bool may_be_hybrid = !choices_.zero && !choices_.shard && near > 1 && near < replicas && replicas % near == 0;
    const bool shards = replicas > 1 && choices_.shard != 1;
    for (const int zero : given_or(choices_.zero, shards ? std::vector{0, 1, 2, 3} : std::vector{0})) {
      const bool repeats_zero_2 = zero == 3 && layout.pp > 1;
      if (!choices_.zero && ((zero == 0 && choices_.shard > 1) || repeats_zero_2)) continue;
      layout.zero = zero;
      layout.shard = zero == 0 ? 1 : choices_.shard.value_or(replicas);
      add_variants(layout);
      layout.shard = near;
      if (may_be_hybrid && zero >= 2) add_variants(layout);
    }
  }

  /// An overlap never costs time, so it is on wherever the trainer offers it.
  void add_variants(JobLayout layout) {
    using enum Recompute;
    for (const Recompute policy :
         given_or(choices_.recompute, outline_.transformer ? std::vector{None, Selective, Full} : std::vector{None})) {
      layout.recompute = policy;
      layout.tp_overlap = layout.ep_overlap = false;
      const std::string_view lacking = why_not(layout);
      const bool named =
          choices_.schedule > Schedule::OneForwardOneBackward || (choices_.zero && choices_.pp && choices_.micro_batch);
      if (!lacking.empty() && !named) {
        refused(4, fmt::format("--framework {} cannot run it: {}", to_string(job_.trainer), lacking));
        continue;
      }
      for (const auto& [overlap, given, applies] :
           {std::tuple(&JobLayout::tp_overlap, choices_.tp_overlap, layout.tp > 1),
            std::tuple(&JobLayout::ep_overlap, choices_.ep_overlap, layout.ep * layout.etp > 1)}) {
        JobLayout with = layout;
        with.*overlap = true;
        const bool comes_with_it = overlap == &JobLayout::ep_overlap && layout.schedule == Schedule::DualPipe;
        layout.*overlap = applies && given.value_or(comes_with_it || why_not(with).empty());
      }
      const std::string beyond = space_.runtime() ? space_.runtime()->why_not(layout, choices_) : "";
      if (!refused(4, beyond.empty() ? "" : "eaves.parallelize cannot run it: " + beyond)) all_.push_back(layout);
    }
  }

  [[nodiscard]] std::string_view why_not(const JobLayout& layout) const {
    return why_not_offered(job_.trainer, layout, outline_.experts > 0,
                           static_cast<int>(outline_.batch / layout.dp / layout.micro_batch));
  }

  const TrainingJob& job_;
  const Outline& outline_;
  LayoutSpace& space_;
  const Cluster& cluster_;
  const LayoutChoices& choices_;
  std::vector<JobLayout> all_;
  int depth_ = -1;
  std::string reason_;
};

}  // namespace

const Sharding& LayoutSpace::sharding_of(int cp, int tp, bool sequence_parallel) {
  const auto [found, added] = shardings_.try_emplace({cp, tp, sequence_parallel});
  if (added) found->second = usual_sharding(outline_, cp, tp, sequence_parallel, job_.attached);
  return found->second;
}

void LayoutSpace::prepare(std::span<const JobLayout> layouts, int threads) {
  std::vector<std::tuple<WorkKey, const Sharding*, std::vector<BlockWork>*>> missing;
  for (const JobLayout& layout : layouts) {
    const auto [found, added] = work_.try_emplace(WorkKey::of(layout));
    if (added)
      missing.emplace_back(found->first, &sharding_of(layout.cp, layout.tp, layout.sequence_parallel), &found->second);
  }
  parallel_for(missing.size(), threads, [&](std::size_t at) {
    const auto& [key, sharding, work] = missing[at];
    for (const int block : outline_.kinds)
      work->push_back(
          block_work(job_, outline_, block, *sharding, {outline_.batch / key.micro_batch, key.ep, key.etp}));
  });
}

std::vector<JobLayout> LayoutSpace::layouts(const Cluster& cluster, const LayoutChoices& choices) {
  if (const std::string reason = refuse_choices(job_, outline_, cluster, choices); !reason.empty())
    throw UsageError(reason);
  return Enumerator(job_, outline_, *this, cluster, choices).run();
}

}  // namespace eaves::plan
