#include <gtest/gtest.h>

#include <random>

#include "analyzed.h"
#include "eaves/base/error.h"

namespace eaves::analysis {
namespace {

using namespace test;

constexpr std::string_view kLoader = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";

TEST(Timeline, AnArrowStartsAtASpanThatIsDrawn) {
  constexpr std::int64_t kCalls = 7000;
  TraceText text;
  text.step(1, 0, 10 * kCalls);
  for (std::int64_t call = 0; call < kCalls; ++call)
    text.at(10 * call).op("aten::mm", 0, 10).launch(1, 2).kernel("gemm", 2, 12);
  const StepTimeline timeline = analyzed_rank(text, {.timeline = true}).timeline.value();
  const auto is_launch = [](const TimelineSpan& span) { return span.depth == 1; };
  const auto from_launch = [](const TimelineSpan& span) { return span.launch.value().depth == 1; };
  const auto drawn = std::ranges::count_if(named(timeline.tracks, "main thread").spans, is_launch);
  EXPECT_LT(drawn, kCalls);
  EXPECT_EQ(std::ranges::count_if(named(timeline.tracks, "gpu:0 stream 7").spans, from_launch), drawn);
}

TEST(Budget, IdleTimeIsBlamedOnWhatTheHostDid) {
  TraceText text;
  text.step(1, 0, 1000).label(kLoader, 0, 200).op("aten::stack", 10, 100);
  text.op("aten::mm", 250, 300).launch(280, 290).kernel("gemm", 295, 500);
  text.op("aten::relu", 310, 330).launch(315, 320).kernel("relu", 503, 600);
  text.op("aten::item", 500, 610).runtime("cudaStreamSynchronize", 520, 605);
  const MeanStep mean = analyzed_rank(text).mean_step;
  const LineTimes lines = mean.budget.lines();
  EXPECT_EQ(lines[Line::Input], 200_us);
  EXPECT_EQ(lines[Line::Launching], 45_us);
  EXPECT_EQ(lines[Line::Compute], 302_us);
  EXPECT_EQ(lines[Line::DeviceGaps], 3_us);
  // The 5 us that the wait outlasts the kernel, and the 80 us by which the host would otherwise have been ahead.
  EXPECT_EQ(lines[Line::Synchronization], 85_us);
  EXPECT_EQ(lines[Line::Python], 365_us);
  EXPECT_EQ(named(mean.idle_causes, "aten::item").time, 85_us);
}

TEST(Budget, AgreesWithCountingEveryMicrosecond) {
  std::mt19937 random(4);
  for (int round = 0; round < 60; ++round) {
    constexpr int kLength = 400;
    std::array<std::array<bool, kLength>, 3> running{};
    TraceText text;
    text.step(1, 0, kLength);
    for (int event = 0; event < 12; ++event) {
      const int start = 1 + static_cast<int>(random() % (kLength - 60));
      const int end = start + static_cast<int>(random() % 50);
      const std::size_t kind = random() % 3;
      text.runtime("cudaCall", start - 1, start - 1);
      if (kind == 2) text.copy("Memcpy DtoD", start, end);
      if (kind < 2) text.kernel(kind == 0 ? "gemm" : "ncclKernel", start, end, event);
      std::fill(running.at(kind).begin() + start, running.at(kind).begin() + end, true);
    }
    LineTimes expected;
    for (std::size_t time = 0; time < kLength; ++time) {
      if (running[0][time]) {
        expected[Line::Compute] += 1_us;
      } else if (running[1][time] || running[2][time]) {
        expected[running[1][time] ? Line::Communication : Line::Copies] += 1_us;
      }
    }
    const RankProfile rank = analyzed_rank(text);
    const LineTimes lines = rank.mean_step.budget.lines();
    for (const Line line : {Line::Compute, Line::Communication, Line::Copies}) ASSERT_EQ(lines[line], expected[line]);
    ASSERT_EQ(total(lines), kLength * 1_us);
    ASSERT_EQ(rank.gpus.at(0).busy, total(expected));
    ASSERT_EQ(rank.gpus.at(0).exposed_communication, expected[Line::Communication]);
  }
}

TEST(Budget, KernelsBelongToTheStepThatLaunchedThem) {
  TraceText text;
  text.kernel("queued before the recording", 0, 50);
  text.step(1, 0, 100)
      .launch(10, 20)
      .kernel("first", 50, 350)
      .step(2, 100, 200)
      .launch(110, 120)
      .kernel("second", 350, 750);
  const RankProfile rank = analyzed_rank(text);
  EXPECT_EQ(rank.steps[0].duration, 100_us);
  EXPECT_EQ(total(rank.steps[0].budget.lines()), 300_us);
  EXPECT_EQ(total(rank.steps[1].budget.lines()), 400_us);
  EXPECT_EQ(rank.mean_step.spread.maximum, 400_us);
  EXPECT_EQ(rank.gpus[0].kernel_count, 3);
  EXPECT_EQ(rank.gpus[0].unlaunched_time, 50_us);

  const RankProfile second = analyzed_rank(text, {.steps = NumberSet::parse("2", "--step")});
  EXPECT_EQ(second.gpus[0].kernel_time, 400_us);
  EXPECT_EQ(second.steps.size(), 1U);
  EXPECT_THROW(analyzed_rank(text, {.steps = NumberSet::parse("3-", "--step")}), UsageError);
}

TEST(Budget, StubsAndStepsThatLostKernelsStayOutOfTheMean) {
  TraceText text;
  text.step(1, 0, 100).launch(10, 20).kernel("k", 30, 40).step(2, 100, 900).launch(110, 120).step(3, 900, 905);
  const RankProfile rank = analyzed_rank(text);
  ASSERT_EQ(rank.steps.size(), 3U);
  EXPECT_EQ(rank.steps[1].status, StepStatus::Incomplete);
  EXPECT_EQ(rank.steps[2].status, StepStatus::Stub);
  EXPECT_EQ(rank.mean_step.duration(), 100_us);
}

TEST(Budget, StepsAfterACutAreIncomplete) {
  TraceText text;
  for (int step = 0; step < 3; ++step) text.at(100 * step).step(step, 0, 100).op("aten::mm", 5, 25);
  for (int step = 0; step < 3; ++step) text.at(100 * step).launch(10, 20).kernel("gemm", 30, 90);
  const std::string json = text.text();
  const TemporaryFolder folder;
  write_file(folder.path() / "cut.json", json.substr(0, json.rfind("cudaLaunchKernel")));
  const RankProfile rank = analyze({&folder.path(), 1}).ranks.at(0);
  EXPECT_EQ(std::ranges::count(rank.steps, StepStatus::Incomplete, &Step::status), 2);
  EXPECT_EQ(rank.mean_step.budget.lines()[Line::Compute], 60_us);
}

TEST(Budget, WorkThatWaitsOnTheDeviceIsNotTheHostsFault) {
  const LineTimes lines = analyzed_rank(TraceText().launch(0, 10).kernel("k", 5000, 5100)).mean_step.budget.lines();
  EXPECT_EQ(lines[Line::Launching], 60_us);
  EXPECT_EQ(lines[Line::DeviceGaps], 4940_us);
}

TEST(Budget, ACpuJobsIsOfTheHostsTime) {
  TraceText text;
  text.step(1, 0, 1000)
      .label(kLoader, 0, 100)
      .op("aten::linear", 100, 400)
      .op("aten::addmm", 120, 400)
      .op("aten::copy_", 130, 150);
  text.op("aten::copy_", 400, 450).backward("AddmmBackward0", 1, 500, 700).op("aten::mm", 510, 700);
  text.label("Optimizer.step#SGD.step", 900, 950)
      .op("aten::add_", 910, 940)
      .thread(102)
      .label("gloo:all_reduce", 600, 800);
  const Budget budget = analyzed_rank(text).mean_step.budget;
  const LineTimes lines = budget.lines();
  EXPECT_EQ(lines[Line::Compute], (280 + 190 + 30) * 1_us);
  EXPECT_EQ(lines[Line::Copies], 50_us);
  EXPECT_EQ(lines[Line::Communication], 100_us);
  EXPECT_EQ(lines[Line::Launching], 30_us);
  EXPECT_EQ(total(lines), 1000_us);
  EXPECT_EQ(total(budget.phases[Phase::Input]), 100_us);
  EXPECT_EQ(total(budget.phases[Phase::Forward]), 400_us);
  EXPECT_EQ(total(budget.phases[Phase::Other]), 50_us);
}

TEST(Phases, AClosureInsideTheOptimizerIsStillForwardAndBackward) {
  TraceText text;
  text.step(1, 0, 1000).label("Optimizer.step#Adam.step", 0, 1000).op("aten::mm", 10, 300);
  text.backward("MmBackward0", 1, 300, 800).op("aten::add_", 850, 900);
  const Budget budget = analyzed_rank(text).mean_step.budget;
  EXPECT_EQ(total(budget.phases[Phase::Forward]), 300_us);
  EXPECT_EQ(total(budget.phases[Phase::Backward]), 500_us);
  EXPECT_EQ(total(budget.phases[Phase::Optimizer]), 200_us);
}

TEST(Steps, WithoutMarksTheyFollowTheOptimizers) {
  TraceText text;
  for (int step = 0; step < 3; ++step) {
    text.at(100 * step)
        .op("aten::mm", 0, 50)
        .label("Optimizer.step#SGD.step", 60, 80)
        .label("Optimizer.step#Adam.step", 80, 100);
  }
  const RankProfile rank = analyzed_rank(text);
  EXPECT_EQ(rank.step_source, StepSource::Optimizer);
  ASSERT_EQ(rank.steps.size(), 3U);
  EXPECT_EQ(rank.steps[1].duration, 100_us);
}

TEST(Steps, AnOptimizersOwnProductsStartNoStep) {
  TraceText text;
  for (int step = 0; step < 3; ++step) {
    text.at(100 * step).op("aten::mm", 0, 30, R"("Sequence number": 1)");
    text.label("Optimizer.step#Muon.step", 40, 70).op("aten::mm", 50, 60).label("Optimizer.step#AdamW.step", 80, 100);
  }
  const RankProfile rank = analyzed_rank(text);
  EXPECT_EQ(rank.steps.size(), 3U);
  EXPECT_EQ(rank.mean_step.duration(), 100_us);
}

}  // namespace
}  // namespace eaves::analysis
