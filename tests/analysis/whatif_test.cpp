#include "eaves/analysis/whatif.h"

#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <random>

#include "analyzed.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

using namespace test;

WhatIf changed(const std::vector<TraceText>& ranks, const std::vector<std::string>& speedups) {
  const TemporaryFolder folder;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank)
    write_file(folder.path() / fmt::format("rank{}.json", rank), ranks[rank].text());
  Scenario change;
  for (const std::string& text : speedups) change.faster.push_back(Speedup::parse(text));
  WhatIf result = what_if({&folder.path(), 1}, change);
  EXPECT_NEAR(result.recorded.replay.replayed, result.recorded.replay.recorded, 1);
  const auto add = [](double sum, const PathEntry& entry) { return sum + static_cast<double>(entry.time); };
  EXPECT_NEAR(std::accumulate(result.critical_path.begin(), result.critical_path.end(), 0.0, add), result.step.likely,
              1);
  return result;
}

double step_us(const std::vector<TraceText>& ranks, const std::string& speedup) {
  return changed(ranks, {speedup}).step.likely / kMicrosecond;
}

const Finding& finding_of(const Profile& profile, FindingKind kind) {
  const auto found = std::ranges::find(profile.findings, kind, &Finding::kind);
  if (found == profile.findings.end()) throw std::out_of_range(fmt::format("no {} finding", to_string(kind)));
  return *found;
}

/// 1,000 us of loading, 200 of launching, and then the host waits for a kernel of 3,000 that began at 1,010.
TraceText synchronous_step() {
  TraceText text;
  text.step(1, 0, 4010).label("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 1000);
  text.op("aten::mm", 1000, 1200).launch(1000, 1010).kernel("sgemm", 1010, 4010);
  return text.op("aten::item", 1200, 4010).runtime("cudaStreamSynchronize", 1200, 4010);
}

TEST(WhatIf, AWaitFollowsItsCause) {
  EXPECT_EQ(step_us({synchronous_step()}, "input=inf"), 3010);
  EXPECT_EQ(step_us({synchronous_step()}, "compute=2"), 2510);
  EXPECT_EQ(step_us({synchronous_step()}, "compute=0.5"), 7010);
  EXPECT_EQ(step_us({synchronous_step()}, "compute=inf"), 1200) << "the host is then the limit";
  EXPECT_EQ(step_us({synchronous_step()}, "host=2"), 4005) << "the kernel hides the rest";
}

TEST(WhatIf, PatternsAreExactFirstAndThenPartial) {
  for (const char* what : {"op:aten::mm", "op:mm", "op:*::m?", "kernel:gemm", "rank:0:compute"})
    EXPECT_EQ(step_us({synchronous_step()}, fmt::format("{}=3", what)), 2010) << what;
  for (const char* bad :
       {"op:conv=2", "rank:1=2", "imput=2", "input", "input=0", "input=-1", "input=nan", "input=3..2", "op:=2"})
    EXPECT_THROW(changed({synchronous_step()}, {bad}), UsageError) << bad;
  const Estimate range = changed({synchronous_step()}, {"compute=1..2..3"}).step;
  EXPECT_EQ(range, (Estimate{2010e3, 2510e3, 4010e3}));
}

TEST(WhatIf, AStepThatBeginsWhileTheMainThreadSleepsReplaysAsRecorded) {
  TraceText text;
  text.step(1, 0, 1001).op("aten::mm", 0, 10).launch(0, 10).kernel("sgemm", 10, 1000);
  text.step(2, 1001, 1100).op("aten::view", 1005, 1100);
  text.thread(TraceText::kAutograd).backward("MmBackward0", 1, 900, 1003);
  const Replay replay = analyzed({text}, {.steps = NumberSet::parse("2", "--step")}).replay;
  EXPECT_EQ(replay.replayed, 99_us);
}

TEST(WhatIf, TheMainThreadWaitsForTheAutogradThread) {
  TraceText text;
  text.step(1, 0, 1100).op("aten::relu", 0, 100).op("aten::add_", 1000, 1100);
  text.thread(TraceText::kAutograd).backward("MmBackward0", 1, 100, 1000).op("aten::mm", 100, 1000);
  EXPECT_EQ(step_us({text}, "op:aten::mm=3"), 500);
  EXPECT_EQ(step_us({text}, "python=inf"), 1100) << "the main thread only slept";
}

TEST(WhatIf, ALoaderThatIsTheLimitStaysTheLimit) {
  TraceText text;
  for (int step = 0; step < 4; ++step) {
    text.at(std::int64_t{10'000} * step).step(step, 0, 10'000).op("aten::mm", 6000, 10'000);
    text.label("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 0, 6000);
  }
  EXPECT_EQ(step_us({text}, "compute=4"), 10'000);
  EXPECT_NEAR(step_us({text}, "input=4"), 4050, 400) << "the workers then load while the model computes";
}

TEST(WhatIf, TheHostRunsOnlySoFarAhead) {
  // 3,000 launches of 10 us each for kernels of 5, and then 40 ms of Python.
  TraceText text;
  text.step(1, 0, 70'000);
  for (int call = 0; call < 3000; ++call) text.at(std::int64_t{10} * call).launch(0, 10).kernel("k", 10, 15);
  // With kernels of 20 us, the last launch returns when 1,024 are left.
  EXPECT_NEAR(step_us({text}, "compute=0.25"), (3000 - 1024) * 21 + 40'000, 2000);
}

/// Two ranks compute for 1,000 and 3,000 us, and then meet in an all-reduce of 500 on gloo's thread.
std::vector<TraceText> gloo_job() {
  std::vector<TraceText> ranks(2);
  for (int rank = 0; rank < 2; ++rank) {
    const int done = 1000 + 2000 * rank;
    TraceText& text = ranks[static_cast<std::size_t>(rank)].rank(rank, 2).step(1, 0, 3600);
    text.op("aten::mm", 0, done - 10).op("c10d::allreduce_", done - 10, done).op("aten::add_", 3500, 3600);
    text.thread(7).label("gloo:all_reduce", done, 3500);
  }
  return ranks;
}

TEST(WhatIf, RanksWaitForEachOtherAndOnlyTheTransferScales) {
  EXPECT_NEAR(step_us(gloo_job(), "communication=inf"), 3100, 1);
  EXPECT_NEAR(step_us(gloo_job(), "communication=0.5"), 4100, 1);
  EXPECT_NEAR(step_us(gloo_job(), "rank:0:op:aten::mm=inf"), 3600, 1);
  EXPECT_NEAR(step_us(gloo_job(), "rank:1:op:aten::mm=inf"), 1600, 1);
  EXPECT_EQ(changed(gloo_job(), {}).critical_path.front().rank, 1);
}

TEST(WhatIf, RanksStayTogetherInTheStepsBeforeTheChosenOne) {
  std::vector<TraceText> ranks(2);
  for (int rank = 0; TraceText & text : ranks) {
    text.rank(rank, 2);
    for (std::int64_t step = 0; step < 10; ++step) {
      // Rank 1 is 600 us late, except in the last step.
      const std::int64_t work = rank == 1 && step < 9 ? 800 : 200;
      const std::int64_t end = step < 9 ? 1000 : 400;
      text.at(1000 * step)
          .step(static_cast<int>(step), 0, end)
          .op("aten::mm", 0, work)
          .label("gloo:all_reduce", work, end);
    }
    ++rank;
  }
  const TemporaryFolder folder;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank)
    write_file(folder.path() / fmt::format("rank{}.json", rank), ranks[rank].text());
  const WhatIf result = what_if({&folder.path(), 1}, {.faster = {Speedup::parse("compute=2")}},
                                {.steps = NumberSet::parse("9", "--step")});
  EXPECT_NEAR(result.step.likely, 300_us, 1);
  EXPECT_EQ(result.recorded.collectives.size(), 1U);
  EXPECT_EQ(result.recorded.ranks[0].collectives.size(), 1U);
}

TEST(WhatIf, AReceiveWaitsForItsSend) {
  std::vector<TraceText> stages(2);
  stages[0].rank(0, 2).step(1, 0, 2100).op("aten::mm", 0, 2000).label("gloo:send", 2000, 2100);
  stages[1].rank(1, 2).step(1, 0, 4100).label("gloo:recv", 0, 2100).op("aten::mm", 2100, 4100);
  EXPECT_EQ(step_us(stages, "rank:0=2"), (1100 + 3100) / 2);
  EXPECT_NEAR(finding_of(analyzed(stages), FindingKind::PipelineBubble).recoverable.value(),
              2000_us * (1 - 1 / 1.8) / 2, 1);
}

TEST(WhatIf, AnUnexplainedWaitIsKeptAndReported) {
  TraceText text;
  text.step(1, 0, 20).launch(0, 5).kernel("a", 5, 1005).launch(5, 10).kernel("b", 4005, 5005);
  const WhatIf result = changed({text}, {"compute=2"});
  EXPECT_NEAR(result.recorded.replay.unexplained, 3000_us, 2_us);
  EXPECT_NEAR(result.step.likely, 4005_us, 2_us);
  EXPECT_LT(result.step.low, 3500_us);
  EXPECT_EQ(finding_of(analyzed({text}), FindingKind::DeviceGaps).gain.value().low, 0);
}

TEST(WhatIf, RandomTracesReplayExactlyAndFasterIsNeverSlower) {
  std::mt19937 random(9);
  const auto below = [&](int limit) { return static_cast<std::int64_t>(random() % static_cast<unsigned>(limit)); };
  for (int round = 0; round < 60; ++round) {
    TraceText text;
    std::int64_t now = 0;
    std::array<std::int64_t, 3> free{};
    for (int step = 0; step < 3; ++step) {
      const std::int64_t begun = now;
      for (int call = 0; call < 25; ++call) {
        text.thread(below(4) == 0 ? TraceText::kAutograd : TraceText::kMain);
        const std::int64_t start = now += below(400);
        if (below(5) == 0) text.runtime("cudaStreamWaitEvent", now, now + 1);
        if (below(9) == 0) {
          now = std::max(now + 2, *std::ranges::max_element(free)) + below(5);
          text.runtime("cudaDeviceSynchronize", start + 1, now);
          continue;
        }
        const auto stream = static_cast<std::size_t>(below(3));
        now += 10 + below(50);
        const std::int64_t runs = std::max(now, free[stream]) + (below(6) == 0 ? below(500) : below(4));
        free[stream] = runs + 1 + below(600);
        text.op("aten::mm", start + 1, now).launch(now - 6, now - 1);
        text.kernel(stream == 2 ? "ncclKernel_AllReduce" : "k", runs, free[stream], static_cast<int>(stream));
      }
      text.thread(TraceText::kMain).step(step, begun, now += 1 + below(50));
    }
    const WhatIf all = changed({text}, {"host=2", "compute=2", "communication=2", "gaps=2"});
    const auto recorded = static_cast<double>(all.recorded.replay.recorded);
    EXPECT_NEAR(all.step.likely, recorded / 2, 0.03 * recorded) << "all but the latencies is halved";
    EXPECT_LE(step_us({text}, "host=3") * kMicrosecond, recorded);
  }
}

TraceText& frame(TraceText& text, std::string_view category, std::string_view name, std::int64_t start,
                 std::int64_t end) {
  return text.span(category, name, TraceText::kMain, TraceText::kMain, start, end, {});
}

/// Line 5 of the model multiplies, line 12 runs backward, and line 13 logs.
TraceText with_lines(std::string_view category) {
  TraceText text;
  text.step(1, 0, 10'000).op("aten::mm", 0, 2000, R"("Sequence number": 1)").memory(100, 4096, 64, 4096, 0);
  text.backward("MmBackward0", 1, 2000, 6000)
      .op("aten::mm", 2000, 6000)
      .op("aten::norm", 6000, 9990)
      .op("aten::item", 9990, 10'000);
  frame(frame(text, category, "train.py(11): main", 0, 2000), category, "net/model.py(5): forward", 0, 2000);
  return frame(frame(text, category, "train.py(12): main", 2000, 6000), category, "train.py(13): main", 6000, 10'000);
}

TEST(Sources, BackwardWorkGoesToTheForwardLine) {
  const Profile profile = analyzed({with_lines("source_line")});
  const RankProfile& rank = profile.ranks.front();
  const SourceRow& first = rank.sources.rows.at(0);
  EXPECT_EQ(first.source, (SourceLine{"net/model.py", 5, "forward"}));
  EXPECT_EQ(first.step, 6000_us);
  EXPECT_EQ(first.backward, 4000_us);
  EXPECT_EQ(first.peak, 4096);
  EXPECT_EQ(named(rank.operators, "aten::mm").source, "net/model.py:5");
  for (const char* what : {"model.py:5", "net/model.py", "forward", "train.py:11"})
    EXPECT_EQ(step_us({with_lines("source_line")}, fmt::format("source:{}=2", what)), 7000) << what;
  EXPECT_THROW(changed({with_lines("source_line")}, {"source:train.py:1=2"}), UsageError);

  const Finding& logging = finding_of(profile, FindingKind::SideWork);
  EXPECT_EQ(logging.source, "train.py:13");
  EXPECT_EQ(logging.recoverable, 4000_us);
}

TEST(Sources, LibraryFramesArePassedOver) {
  TraceText text = with_lines("python_function");
  for (const char* name : {"torch/nn/modules/linear.py(124): forward", "threading.py(9): run",
                           "/v/site-packages/x.py(1): f", "<built-in function linear>"})
    frame(text, "python_function", name, 0, 1999);
  const RankProfile rank = analyzed_rank(text);
  EXPECT_FALSE(rank.sources.exact);
  EXPECT_EQ(rank.sources.rows.at(0).source.place(), "net/model.py:5");
  EXPECT_EQ(rank.sources.rows.at(0).step, 6000_us);
}

/// A step that is all one collective in the backward pass.
Profile exposed(std::string_view kind, std::string_view dtype, int microseconds = 1000) {
  TraceText text;
  text.rank(0, 8).step(1, 0, 20).backward("AccumulateGrad", 1, 0, 10).launch(2, 5);
  text.kernel("ncclDevKernel", 5, 5 + microseconds, 9,
              fmt::format(R"(, "Collective name": "{}", "In msg nelems": 8000000, "dtype": "{}", "Group size": 8)",
                          kind, dtype));
  return analyzed({text});
}

TEST(Findings, AdviceReadsTheTrace) {
  const auto advice = [](const Profile& profile) {
    return finding_of(profile, FindingKind::ExposedCommunication).advice;
  };
  EXPECT_TRUE(contains(advice(exposed("allreduce", "Float")), "bf16"));
  EXPECT_FALSE(contains(advice(exposed("allreduce", "BFloat16")), "16"));
  EXPECT_FALSE(contains(advice(exposed("all_to_all", "Float")), "no_sync"));
  EXPECT_THROW(finding_of(exposed("allreduce", "Float"), FindingKind::SlowLink), std::out_of_range);
  EXPECT_TRUE(contains(finding_of(exposed("allreduce", "Float", 28'000), FindingKind::SlowLink).message, "2.00 GB/s"));

  const auto product_advice = [](int size) {
    TraceText text;
    text.device("NVIDIA A100-SXM4-80GB")
        .op("aten::mm", 0, 10, mm(4096, 4096, size, "c10::BFloat16"))
        .launch(2, 5)
        .kernel("k", 5, 5000);
    return finding_of(analyzed({text}), FindingKind::BelowRoof).advice;
  };
  EXPECT_TRUE(contains(product_advice(4001), "multiples of 64"));
  EXPECT_FALSE(contains(product_advice(4096), "multiples of 64"));
}

TEST(Findings, AJobThatRecompilesIsNotToldToCompile) {
  TraceText text;
  for (int step = 0; step < 2; ++step) {
    text.at(std::int64_t{10'000} * step).step(step, 0, 10'000).label("_compile.compile_inner (dynamo_timed)", 0, 6000);
    text.op("aten::view", 6000, 9000).op("aten::add", 9000, 10'000);
  }
  const Profile profile = analyzed({text});
  EXPECT_EQ(finding_of(profile, FindingKind::Recompilation).recoverable, 6000_us);
  for (const Finding& finding : profile.findings)
    EXPECT_FALSE(contains(finding.advice, "torch.compile")) << finding.advice;
}

TEST(Findings, AChangeThatIsHiddenTodayIsPricedAfterTheOthers) {
  // The host needs 10 ms to queue a product that takes 8.
  TraceText text;
  text.device("NVIDIA A100-SXM4-80GB")
      .step(1, 0, 10'000)
      .op("aten::mm", 0, 10'000, mm(4096, 4096, 4096))
      .launch(2, 5)
      .kernel("sgemm", 5, 8005);
  const Profile profile = analyzed({text});
  EXPECT_NEAR(finding_of(profile, FindingKind::LaunchBound).recoverable.value(), 2000_us, 5_us);
  const Finding& precision = finding_of(profile, FindingKind::Precision);
  EXPECT_FALSE(precision.recoverable);
  EXPECT_EQ(profile.total_gain.value().likely,
            finding_of(profile, FindingKind::LaunchBound).recoverable.value() + precision.later_gain.value());
}

}  // namespace
}  // namespace eaves::analysis
