// One operator's kernels and collectives under its strategy.
#pragma once

#include <set>

#include "block_work.h"

namespace eaves::plan {

struct NodeWork {
  PassLoad forward;
  PassLoad backward;
  /// Forward collectives that bring it its inputs. Those in `forward` finish its results.
  std::vector<Exchange> gathers;
  double kept_bytes = 0;  ///< Besides its tensors: masks and statistics.
  bool in_fp8 = false;
};

/// Lowers the nodes of one block, in order.
class NodeLowering {
 public:
  NodeLowering(const TrainingJob& job, const Outline& outline, const Sharding& sharding, const WorkSize& size)
      : job_(job), outline_(outline), program_(outline.program), sharding_(sharding), size_(size) {}

  NodeWork lower(int node);

  /// On one device, as its maker leaves it.
  [[nodiscard]] double made_bytes(int value) const;
  /// The same once any partial sums are added up.
  [[nodiscard]] double kept_bytes(int value) const;
  /// Of a weight that `node` reads at `port`: the elements on one device, and its replicas.
  [[nodiscard]] std::pair<double, std::optional<DeviceGroup>> weight_use(int node, int port) const;
  [[nodiscard]] double regathered_bytes() const { return regathered_bytes_; }

 private:
  [[nodiscard]] Strategy strategy_of(int node) const;
  [[nodiscard]] std::vector<std::int64_t> parts_of(int node) const;
  [[nodiscard]] Layout made_layout(int value) const;
  [[nodiscard]] Layout source_of(const Link& link) const;
  [[nodiscard]] double micro_batch_bytes(int value, double elements) const;
  [[nodiscard]] std::vector<Exchange> route(int value, const Layout& from, const Layout& to) const;

  void add_kernels(int node, NodeWork& work) const;
  void add_link(const Link& link, const Layout& to, std::vector<Exchange>& forward, NodeWork& work) const;
  void add_exchanges(int node, NodeWork& work);
  void add_expert_exchanges(int node, NodeWork& work) const;
  void add_casts(int node, NodeWork& work);

  const TrainingJob& job_;
  const Outline& outline_;
  const Program& program_;
  const Sharding& sharding_;
  const WorkSize& size_;
  std::set<int> regathered_;
  std::set<int> cast_;
  double regathered_bytes_ = 0;
};

}  // namespace eaves::plan
