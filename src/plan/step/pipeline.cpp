#include "pipeline.h"

#include <algorithm>
#include <stdexcept>

#include "eaves/simulate/simulator.h"

namespace eaves::plan {
namespace {

/// A round is a micro-batch for each device. Two fill the pipeline.
constexpr int kRoundsToSettle = 3;
constexpr std::size_t kMostRememberedPasses = 4'000'000;
/// The simulator counts in whole units, and the longest task gets this many.
constexpr double kTicks = 1e12;

/// Each stage has a kind of task for its three passes, and one for its sends.
constexpr Index kSendKind = 3;
constexpr Index kKindsAStage = 4;
Index kind_of(int stage, Index part) { return (static_cast<Index>(stage) * kKindsAStage) + part; }
Index kind_of(const Pass& pass) { return kind_of(pass.stage, static_cast<Index>(pass.kind)); }

}  // namespace

class Pipelines::Tasks {
 public:
  explicit Tasks(const PipelineShape& shape) : shape_(shape), orders_(orders_of(shape)), simulator_(lower()) {
    if (simulator_.deadlocks() > 0) throw std::logic_error("the pipeline's schedule is stuck");
  }

  [[nodiscard]] std::vector<DeviceRun> play(std::span<const StageLoad> stages) const {
    double tick = 0;
    for (const StageLoad& load : stages) tick = std::max({tick, load.forward, load.backward, load.send});
    tick = tick > 0 ? tick / kTicks : 1;
    std::vector<simulate::Effect> effects;
    effects.reserve(stages.size() * kKindsAStage);
    for (const StageLoad& load : stages) {
      const double put_off = shape_.splits_backward() ? load.weights : 0;
      for (const double seconds : {load.forward, load.backward - put_off, put_off, load.send})
        effects.push_back({.extra = seconds / tick});
    }
    const simulate::Schedule schedule = simulator_.play(std::move(effects));
    std::vector<DeviceRun> runs;
    runs.reserve(orders_.size());
    for (simulate::Task first = 0; const std::vector<Pass>& order : orders_) {
      DeviceRun& run = runs.emplace_back(peak_of(order, stages));
      run.start_seconds = (static_cast<double>(schedule.end(first)) * tick) - stages[order.front().stage].forward;
      first += static_cast<simulate::Task>(order.size());
      run.end_seconds = static_cast<double>(schedule.end(first - 1)) * tick;
    }
    return runs;
  }

 private:
  /// A micro-batch passes through the stages and back, and each pass waits for the one before it.
  [[nodiscard]] simulate::Graph lower() const {
    const int stages = shape_.stages();
    simulate::Graph graph;
    std::vector<simulate::Task> journeys(std::size_t{2} * stages * shape_.micro_batches);
    for (const std::vector<Pass>& order : orders_) {
      simulate::Resource device;
      for (const Pass& pass : order) {
        const simulate::Task task = graph.add(device, kind_of(pass), 0);
        const int leg = pass.kind == Pass::Kind::Forward ? pass.stage : (2 * stages) - 1 - pass.stage;
        if (pass.kind != Pass::Kind::Weights) journeys[(std::size_t{2} * stages * pass.micro_batch) + leg] = task;
      }
    }
    for (std::size_t at = 0; at < journeys.size(); ++at) {
      const int leg = static_cast<int>(at % (std::size_t{2} * stages));
      if (leg == 0 || leg == stages) continue;
      const simulate::Task send = graph.add(kind_of(leg < stages ? leg - 1 : (2 * stages) - 1 - leg, kSendKind));
      graph.wait(send, journeys[at - 1]);
      graph.wait(journeys[at], send);
    }
    return graph;
  }

  [[nodiscard]] DeviceRun peak_of(const std::vector<Pass>& order, std::span<const StageLoad> stages) const {
    const Pass::Kind frees = shape_.splits_backward() ? Pass::Kind::Weights : Pass::Kind::Backward;
    DeviceRun peak;
    DeviceRun now;
    for (const Pass& pass : order) {
      const int change = pass.kind == Pass::Kind::Forward ? 1 : pass.kind == frees ? -1 : 0;
      now.peak_bytes += change * stages[pass.stage].kept_bytes;
      now.in_flight += change;
      if (change > 0 && now.peak_bytes >= peak.peak_bytes) peak = now;
    }
    return peak;
  }

  PipelineShape shape_;
  std::vector<std::vector<Pass>> orders_;
  simulate::Simulator simulator_;
};

std::vector<DeviceRun> Pipelines::play(const PipelineShape& shape, std::span<const StageLoad> stages) const {
  std::shared_ptr<const Tasks> tasks;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = known_.find(shape); found != known_.end()) tasks = found->second;
  }
  if (!tasks) {
    tasks = std::make_shared<const Tasks>(shape);
    const std::scoped_lock lock(mutex_);
    known_passes_ += std::size_t{2} * shape.stages() * shape.micro_batches;
    if (known_passes_ > kMostRememberedPasses) {
      known_.clear();
      known_passes_ = 0;
    }
    known_.emplace(shape, tasks);
  }
  return tasks->play(stages);
}

std::vector<DeviceRun> Pipelines::run(const PipelineShape& shape, std::span<const StageLoad> stages) const {
  const int devices = shape.devices;
  PipelineShape shorter = shape;
  shorter.micro_batches = (kRoundsToSettle * devices) + (shape.micro_batches % devices);
  if (shape.micro_batches <= (2 * shorter.micro_batches) + devices) return play(shape, stages);

  const auto last_end = [](const std::vector<DeviceRun>& runs) {
    return std::ranges::max(runs, {}, &DeviceRun::end_seconds).end_seconds;
  };
  const double before = last_end(play(shorter, stages));
  shorter.micro_batches += devices;
  std::vector<DeviceRun> runs = play(shorter, stages);
  // No pace is faster than the busiest device's, even if its lead has not run out yet.
  std::vector<double> busy(devices);
  for (int stage = 0; stage < shape.stages(); ++stage)
    busy[shape.device_of(stage)] += stages[stage].forward + stages[stage].backward;
  const double pace = std::max((last_end(runs) - before) / devices, std::ranges::max(busy));
  for (DeviceRun& run : runs) run.end_seconds += pace * (shape.micro_batches - shorter.micro_batches);
  return runs;
}

}  // namespace eaves::plan
