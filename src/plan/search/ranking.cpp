#include "ranking.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "eaves/base/parallel.h"

namespace eaves::plan {
namespace {

/// A space of up to this many is simulated whole.
constexpr std::size_t kSmallSpace = 1000;
/// Otherwise these many are: in each round, until enough have room,
constexpr std::size_t kRoundSize = 200;
constexpr std::size_t kEnoughWithRoom = 150;
constexpr int kMostRounds = 10;
/// from each grid of devices, and of those that look too large.
constexpr int kFromEachGrid = 3;
constexpr std::size_t kTooLargeShown = 24;

Outline outline_of_job(const TrainingJob& job) {
  Outline outline = outline_of(job.graph);
  // Plain attention also computes the pairs that the mask hides, which are no work of the model's.
  if (job.config && outline.sequence && std::ranges::any_of(outline.blocks, &Block::has_scores)) {
    TransformerOptions options = job.options;
    options.plain_attention = false;
    outline.model_work =
        outline_of(transformer_graph(*job.config, outline.batch, *outline.sequence, outline.dtype, options)).model_work;
  }
  if (job.measured.step) {
    outline.warnings = job.graph.notes;
    outline.model_work = job.measured.step->matrix_work;
    for (KernelWork& work : outline.model_work) {
      work.matrix_flops *= static_cast<double>(outline.batch);
      outline.matrix_flops += work.matrix_flops;
    }
  }
  return outline;
}

class Ranker {
 public:
  Ranker(const Pricing& pricing, LayoutSpace& space, std::vector<JobLayout> layouts, int threads)
      : pricing_(pricing), layouts_(std::move(layouts)), threads_(threads), taken_(layouts_.size()) {
    space.prepare(layouts_, threads);
    std::vector<std::pair<const JobLayout*, PricedWork*>> missing;
    for (const JobLayout& layout : layouts_) {
      const auto [found, added] = priced_.try_emplace(WorkKey::of(layout));
      if (added) missing.emplace_back(&layout, &found->second);
    }
    parallel_for(missing.size(), threads, [&](std::size_t at) {
      *missing[at].second = price_work(pricing_, space.work_of(*missing[at].first), missing[at].first->ep);
    });
  }

  std::vector<Prediction> run() && {
    std::vector<std::size_t> order(layouts_.size());
    std::iota(order.begin(), order.end(), 0);
    if (layouts_.size() <= kSmallSpace) {
      simulate(order);
      return std::move(found_);
    }
    rough_.resize(layouts_.size());
    in_parallel(layouts_.size(), [&](Links& links, std::size_t at) {
      rough_[at] = rough_cost(pricing_, links, layouts_[at], work_of(at));
    });
    std::ranges::sort(order, {}, [&](std::size_t at) { return std::pair(rough_[at].seconds, at); });
    const double limit = pricing_.memory_limit.value_or(HUGE_VAL);
    const auto too_large =
        std::ranges::stable_partition(order, [&](std::size_t at) { return rough_[at].tensor_bytes <= limit; });
    const std::span<std::size_t> likely(order.begin(), too_large.begin());
    for (int round = 0;
         round < kMostRounds && std::cmp_less(std::ranges::count_if(found_, &Prediction::has_room), kEnoughWithRoom);
         ++round)
      simulate(first(likely.subspan(std::min(likely.size(), round * kRoundSize)), kRoundSize));
    simulate(best_of_each_grid(likely, limit / (1 + memory_margin())));
    simulate(nearest_misses({too_large.begin(), too_large.end()}));
    return std::move(found_);
  }

 private:
  static std::span<std::size_t> first(std::span<std::size_t> all, std::size_t count) {
    return all.first(std::min(all.size(), count));
  }
  [[nodiscard]] const PricedWork& work_of(std::size_t at) const { return priced_.at(WorkKey::of(layouts_[at])); }

  void in_parallel(std::size_t count, const auto& visit) const {
    const std::size_t each = std::clamp<std::size_t>(count / 16, 1, 4096);
    parallel_for((count + each - 1) / each, threads_, [&](std::size_t task) {
      Links links(pricing_);
      for (std::size_t at = task * each; at < std::min(count, (task + 1) * each); ++at) visit(links, at);
    });
  }

  void simulate(std::span<const std::size_t> chosen) {
    std::vector<std::size_t> fresh;
    for (const std::size_t at : chosen) {
      if (!taken_[at]) fresh.push_back(at);
      taken_[at] = true;
    }
    const std::size_t before = found_.size();
    found_.resize(before + fresh.size());
    in_parallel(fresh.size(), [&](Links& links, std::size_t at) {
      found_[before + at] = predict(pricing_, links, layouts_[fresh[at]], work_of(fresh[at]));
    });
  }

  [[nodiscard]] std::vector<std::size_t> best_of_each_grid(std::span<const std::size_t> by_time, double limit) const {
    std::map<std::array<int, 3>, int> counts;
    std::vector<std::size_t> chosen;
    for (const std::size_t at : by_time) {
      const JobLayout& layout = layouts_[at];
      if (rough_[at].tensor_bytes <= limit && counts[{layout.tp, layout.cp, layout.pp}]++ < kFromEachGrid)
        chosen.push_back(at);
    }
    return chosen;
  }

  /// The smallest of those that look faster than any with room, or else the fastest. The formula may be wrong about
  /// them. `large` is in order of time.
  [[nodiscard]] std::vector<std::size_t> nearest_misses(std::vector<std::size_t> large) const {
    double best = HUGE_VAL;
    for (const Prediction& each : found_) best = each.has_room ? std::min(best, each.time.total()) : best;
    const auto faster = std::ranges::count_if(large, [&](std::size_t at) { return rough_[at].seconds <= best; });
    large.resize(std::min(large.size(), std::max(kTooLargeShown, static_cast<std::size_t>(faster))));
    const auto end = large.begin() + static_cast<std::ptrdiff_t>(std::min(large.size(), kTooLargeShown));
    std::ranges::partial_sort(large, end, {}, [&](std::size_t at) { return std::pair(rough_[at].tensor_bytes, at); });
    large.erase(end, large.end());
    return large;
  }

  const Pricing& pricing_;
  std::vector<JobLayout> layouts_;
  int threads_;
  std::map<WorkKey, PricedWork> priced_;
  std::vector<RoughCost> rough_;
  std::vector<bool> taken_;
  std::vector<Prediction> found_;
};

}  // namespace

bool may_attach(const TrainingJob& job) {
  return (job.graph.exported || job.config) && job.trainer == Trainer::PyTorch && job.fp8 == Fp8::Off &&
         !job.options.multi_token_prediction;
}

LayoutSearch::LayoutSearch(const TrainingJob& job, int threads, CollectiveMethod method)
    : job_(job), threads_(threads), method_(method), outline_(outline_of_job(job)), space_(job, outline_) {}

estimate::Ranking LayoutSearch::rank(const Cluster& cluster, const LayoutChoices& choices) {
  estimate::Ranking ranking{cluster, Pricing::memory_limit_of(job_, cluster)};
  ranking.cluster.enqueue_seconds = 0;  // Training has a process for each device.
  std::vector<JobLayout> layouts = space_.layouts(cluster, choices);
  ranking.candidates = std::ssize(layouts);
  const Pricing pricing = pricing_on(ranking.cluster);
  std::vector<Prediction> all = Ranker(pricing, space_, std::move(layouts), threads_).run();
  std::ranges::stable_sort(all, {},
                           [](const Prediction& each) { return std::pair(each.time.total(), each.memory.total()); });
  for (const Prediction& each : all)
    (each.has_room ? ranking.layouts : each.fits ? ranking.tight : ranking.too_large).push_back(each);
  if (ranking.layouts.empty()) std::swap(ranking.layouts, ranking.tight);
  if (ranking.layouts.empty()) std::swap(ranking.layouts, ranking.too_large);
  return ranking;
}

}  // namespace eaves::plan
