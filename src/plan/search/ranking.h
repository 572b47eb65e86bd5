// The outer search: sifts every layout by a formula, and simulates the most promising.
#pragma once

#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/estimate/estimate.h"
#include "space.h"
#include "step/step.h"

namespace eaves::plan {

/// A job, ready to be laid out on any cluster.
class LayoutSearch {
 public:
  /// It refers to `job`. Throws Error if the graph has no batch or nothing to train.
  LayoutSearch(const TrainingJob& job, int threads, CollectiveMethod method = CollectiveMethod::Best);
  LayoutSearch(const LayoutSearch&) = delete;
  LayoutSearch& operator=(const LayoutSearch&) = delete;
  LayoutSearch(LayoutSearch&&) = delete;
  LayoutSearch& operator=(LayoutSearch&&) = delete;
  ~LayoutSearch() = default;

  /// Throws UsageError, with the reason, if `choices` leave no layout.
  estimate::Ranking rank(const Cluster& cluster, const LayoutChoices& choices);

  [[nodiscard]] const Outline& outline() const { return outline_; }
  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] LayoutSpace& space() { return space_; }
  /// It refers to `cluster`.
  [[nodiscard]] Pricing pricing_on(const Cluster& cluster) const {
    return {.job = job_, .outline = outline_, .cluster = cluster, .pipelines = pipelines_, .method = method_};
  }

 private:
  const TrainingJob& job_;
  int threads_;
  CollectiveMethod method_;
  Outline outline_;
  LayoutSpace space_;
  Pipelines pipelines_;
};

/// Whether `eaves.parallelize` could run the job under some layout.
bool may_attach(const TrainingJob& job);

/// Calls `work` on a module's job as the runtime would run it or, if the choices leave that no layout, as PyTorch
/// could.
auto as_attached_if_possible(const TrainingJob& job, const auto& work) {
  if (!job.graph.exported || !may_attach(job)) return work(job);
  TrainingJob own = job;
  try {
    own.attached = true;
    return work(own);
  } catch (const UsageError& error) {
    own.attached = false;
    const std::string why = error.what();
    own.graph.notes.push_back(contains(why, "eaves.parallelize") ? why : "eaves.parallelize cannot run it: " + why);
    return work(own);
  }
}

}  // namespace eaves::plan

namespace eaves::estimate {

/// With no rankings yet.
Estimation describe_job(const TrainingJob& job, const LayoutSearch& search);

/// As the public one, with a search that the caller goes on to use.
Estimation estimate_job(const TrainingJob& job, LayoutSearch& search, std::span<const Cluster> clusters,
                        const LayoutChoices& choices);

}  // namespace eaves::estimate
