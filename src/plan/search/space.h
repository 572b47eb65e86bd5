// Which layouts a job can take on a cluster, and the work of each.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "attach/runtime.h"
#include "lowering/block_work.h"

namespace eaves::plan {

/// All that a block's work depends on.
struct WorkKey {
  int tp = 1;
  int cp = 1;
  bool sequence_parallel = false;
  int micro_batch = 1;
  int ep = 1;
  int etp = 1;

  static WorkKey of(const JobLayout& layout) {
    return {layout.tp, layout.cp, layout.sequence_parallel, layout.micro_batch, layout.ep, layout.etp};
  }
  auto operator<=>(const WorkKey&) const = default;
};

class LayoutSpace {
 public:
  /// It refers to both.
  LayoutSpace(const TrainingJob& job, const Outline& outline) : job_(job), outline_(outline) {
    if (job.attached) runtime_.emplace(job, outline);
  }

  /// For a job that is `attached`.
  [[nodiscard]] const std::optional<Runtime>& runtime() const { return runtime_; }

  /// Leaves out those that only repeat another, such as ZeRO with one replica. Layouts with the same work are
  /// neighbours. Throws UsageError, with the reason, if there is none.
  std::vector<JobLayout> layouts(const Cluster& cluster, const LayoutChoices& choices);

  const Sharding& sharding_of(int cp, int tp, bool sequence_parallel);
  /// Lowers, side by side, the work that the layouts need and that is not known yet.
  void prepare(std::span<const JobLayout> layouts, int threads);
  /// For each kind of block, once it is prepared. It lasts as long as the space.
  [[nodiscard]] const std::vector<BlockWork>& work_of(const JobLayout& layout) const {
    return work_.at(WorkKey::of(layout));
  }

 private:
  const TrainingJob& job_;
  const Outline& outline_;
  std::optional<Runtime> runtime_;
  std::map<std::tuple<int, int, bool>, Sharding> shardings_;
  std::map<WorkKey, std::vector<BlockWork>> work_;
};

}  // namespace eaves::plan
