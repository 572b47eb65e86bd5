// Lowers a pipeline's schedule to tasks, and plays them.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "orders.h"

namespace eaves::plan {

/// For one micro-batch. Times are seconds.
struct StageLoad {
  double forward = 0;
  double backward = 0;
  double kept_bytes = 0;
  double weights = 0;  ///< The part of `backward` that a zero-bubble schedule can put off.
  double send = 0;     ///< To the next stage, and back from it, while both go on working.
};

struct DeviceRun {
  double start_seconds = 0;
  double end_seconds = 0;
  double peak_bytes = 0;
  int in_flight = 0;  ///< At that peak.
};

/// Remembers the tasks of each shape, which many layouts share. It is thread-safe.
class Pipelines {
 public:
  /// A long run is played only until it is steady, and the rest goes at that pace.
  [[nodiscard]] std::vector<DeviceRun> run(const PipelineShape& shape, std::span<const StageLoad> stages) const;

 private:
  class Tasks;
  [[nodiscard]] std::vector<DeviceRun> play(const PipelineShape& shape, std::span<const StageLoad> stages) const;

  mutable std::mutex mutex_;
  mutable std::map<PipelineShape, std::shared_ptr<const Tasks>> known_;
  mutable std::size_t known_passes_ = 0;
};

}  // namespace eaves::plan
