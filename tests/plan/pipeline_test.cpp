#include "step/pipeline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <tuple>
#include <utility>

namespace eaves::plan {
namespace {

constexpr Schedule kOneFOneB = Schedule::OneForwardOneBackward;

/// Lists each device's passes as Megatron-LM orders them, and moves them later until none starts too early.
double brute_force_seconds(const std::vector<StageLoad>& stages, int devices, int micro_batches) {
  const int count = static_cast<int>(stages.size());
  const int chunks = count / devices;
  const int passes = micro_batches * chunks;
  std::map<std::tuple<bool, int, int>, double> ends;
  for (bool moved = true; std::exchange(moved, false);) {
    for (int device = 0; device < devices; ++device) {
      const int warm_up =
          std::min(passes, chunks == 1 ? devices - device - 1 : (devices - device - 1) * 2 + (chunks - 1) * devices);
      double now = 0;
      const auto run = [&](bool forward, int k) {
        const int chunk = k / devices % chunks;
        const int stage = (forward ? chunk : chunks - 1 - chunk) * devices + device;
        const int batch = k / count * devices + k % devices;
        const double ready = forward ? ends[{true, stage - 1, batch}]
                                     : std::max(ends[{true, stage, batch}], ends[{false, stage + 1, batch}]);
        now = std::max(now, ready) + (forward ? stages[stage].forward : stages[stage].backward);
        moved = std::exchange(ends[{forward, stage, batch}], now) != now || moved;
      };
      for (int k = 0; k < passes + warm_up; ++k) {
        if (k < passes) run(true, k);
        if (k >= warm_up) run(false, k - warm_up);
      }
    }
  }
  return ends[{false, 0, micro_batches - 1}];
}

// Narayanan et al., arXiv 2104.04473, section 2.2; the memory is Korthikanti et al.'s section 4.2.3.
TEST(Schedule, EqualStagesGiveTheKnownBubbleAndMemory) {
  for (const int devices : {1, 2, 5, 8}) {
    for (const int chunks : {1, 2, 3}) {
      for (const int rounds : {2, 6, 1000}) {
        const std::vector<StageLoad> stages(devices * chunks, {1.0 / chunks, 2.0 / chunks, 1.0 / chunks});
        const DeviceRun first = Pipelines().run({kOneFOneB, devices, chunks, rounds * devices}, stages).front();
        EXPECT_NEAR(first.end_seconds, 3 * (rounds * devices + (devices - 1.0) / chunks), 1e-6);
        EXPECT_NEAR(first.peak_bytes, devices + (chunks > 1 ? (devices - 1.0) / chunks : 0), 1e-6);
      }
    }
  }
}

TEST(Schedule, UnevenStagesMatchABruteForce) {
  std::mt19937 random(7);
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  for (int trial = 0; trial < 60; ++trial) {
    const int devices = between(1, 4);
    const int chunks = between(1, 3);
    const int micro_batches = chunks > 1 ? devices * between(1, 11) : between(1, 11 * devices);
    std::vector<StageLoad> stages(devices * chunks);
    for (StageLoad& stage : stages) stage = {1.0 * between(1, 9), 1.0 * between(2, 18)};
    const double seconds = Pipelines().run({kOneFOneB, devices, chunks, micro_batches}, stages).front().end_seconds;
    EXPECT_NEAR(seconds / brute_force_seconds(stages, devices, micro_batches), 1,
                micro_batches <= 4 * devices ? 1e-9 : 0.02)
        << "trial " << trial;
  }
}

/// The longest that a device is idle between its first pass and its last, when F, B and W each take 1.
double bubble_of(const PipelineShape& shape, double& most_kept) {
  const std::vector<StageLoad> stages(shape.stages(), {.forward = 1, .backward = 2, .kept_bytes = 1, .weights = 1});
  double span = 0;
  for (const DeviceRun& run : Pipelines().run(shape, stages)) {
    span = std::max(span, run.end_seconds - run.start_seconds);
    most_kept = std::max(most_kept, run.peak_bytes);
  }
  return span - (3.0 * shape.chunks * shape.micro_batches);
}

// Qi et al., arXiv 2401.10241, Table 2 and section 6; DeepSeek-V3, arXiv 2412.19437, Table 2.
TEST(Schedule, ZeroBubbleSchedulesHaveThePublishedBubblesAndMemory) {
  for (const int devices : {2, 4, 8}) {
    const auto expect = [&](Schedule schedule, int chunks, double most_idle, double most_kept) {
      double kept = 0;
      EXPECT_LE(bubble_of({schedule, devices, chunks, 4 * devices}, kept), most_idle + 1e-6)
          << to_string(schedule) << devices;
      EXPECT_EQ(kept, most_kept) << to_string(schedule) << devices;
    };
    expect(Schedule::ZeroBubble1P, 1, devices - 1, devices);
    expect(Schedule::ZeroBubble2P, 1, 0, (2 * devices) - 1);
    expect(Schedule::ZeroBubbleV, 2, 0, 2 * devices);
    expect(Schedule::DualPipe, 2, 2 * (devices - 1), (2 * devices) + 1);
  }
}

TEST(Schedule, EveryOrderRunsEachPassOnceOnItsDeviceAndEnds) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    const auto schedule = static_cast<Schedule>(random() % 5);
    const int devices = 2 + static_cast<int>(random() % 5);
    const int fewest = schedule == Schedule::DualPipe ? 2 * devices : 1;
    const PipelineShape shape{schedule, devices, schedule >= Schedule::ZeroBubbleV ? 2 : 1,
                              fewest + static_cast<int>(random() % 12)};
    std::set<std::tuple<Pass::Kind, int, int>> seen;
    for (int device = 0; const std::vector<Pass>& order : orders_of(shape)) {
      for (const Pass& pass : order) {
        ASSERT_EQ(shape.device_of(pass.stage), device);
        ASSERT_TRUE(seen.emplace(pass.kind, pass.stage, pass.micro_batch).second);
      }
      ++device;
    }
    ASSERT_EQ(seen.size(), (shape.splits_backward() ? 3 : 2) * shape.stages() * shape.micro_batches);
    double kept = 0;
    EXPECT_GE(bubble_of(shape, kept), -1e-6);
  }
}

}  // namespace
}  // namespace eaves::plan
