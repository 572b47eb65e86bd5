#include <gtest/gtest.h>

#include <random>

#include "analyzed.h"
#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

using namespace test;

// From the datasheet of the A100 SXM 80GB.
constexpr std::string_view kA100 = "NVIDIA A100-SXM4-80GB";
constexpr double kBf16 = 312e12;
constexpr double kBandwidth = 2039e9;
constexpr double kProductFlops = 2.0 * 4096 * 4096 * 4096;

TraceText product(std::string_view type, std::int64_t time, std::string_view kernel = "gemm") {
  TraceText text;
  text.step(1, 0, time + 10)
      .op("aten::mm", 0, 10, mm(4096, 4096, 4096, type))
      .launch(2, 8)
      .kernel(kernel, 10, time + 10);
  return text;
}

bool has(const Profile& profile, FindingKind kind) {
  return std::ranges::count(profile.findings, kind, &Finding::kind) > 0;
}

TEST(Roofline, EachLimitIsNamed) {
  TraceText text = product("c10::BFloat16", 1000).device(kA100);
  text.op("aten::neg", 20, 30, R"("Input Dims": [[100000000]], "Input type": ["float"])")
      .launch(22, 24)
      .kernel("neg", 1010, 1810);
  text.op("aten::abs", 40, 50, R"("Input Dims": [[10]], "Input type": ["float"])")
      .launch(42, 44)
      .kernel("abs", 1810, 1812);
  const Roofline roofline = analyzed_rank(text).roofline;
  const RooflinePoint& matrix = named(roofline.points, "aten::mm");
  EXPECT_EQ(matrix.limit, Limit::Compute);
  EXPECT_NEAR(matrix.bound.value(), kProductFlops / kBf16 * 1e9, 1000);
  EXPECT_DOUBLE_EQ(matrix.intensity().value(), 4096.0 / 3);
  EXPECT_EQ(named(roofline.points, "aten::neg").limit, Limit::Memory);
  EXPECT_NEAR(named(roofline.points, "aten::neg").above_bound().value(), 800e3 - 8e8 / kBandwidth * 1e9, 1000);
  EXPECT_EQ(named(roofline.points, "aten::abs").limit, Limit::Overhead);
  EXPECT_NEAR(roofline.model_flop_utilization.value(), kProductFlops / kBf16 / 1812e-6, 1e-3);
}

TEST(Roofline, Tf32IsKnownByNameOrBySpeed) {
  EXPECT_EQ(analyzed_rank(product("float", 9000).device(kA100)).roofline.points.at(0).precision, "fp32");
  EXPECT_EQ(analyzed_rank(product("float", 9000, "sm80_xmma_gemm_f32f32_tf32f32").device(kA100))
                .roofline.points.at(0)
                .precision,
            "tf32");
  EXPECT_EQ(analyzed_rank(product("float", 2000).device(kA100)).roofline.points.at(0).precision, "tf32");
}

TEST(Roofline, NothingIsAboveItsRoofUnexplained) {
  EXPECT_TRUE(contains(analyzed_rank(product("c10::BFloat16", 100).device(kA100)).roofline.points.at(0).note,
                       "above the roof"));
}

TEST(Roofline, AnUnknownDeviceHasNoRoof) {
  const TraceText text = product("float", 9000).device("Acme 9000");
  const Roofline roofline = analyzed_rank(text).roofline;
  EXPECT_TRUE(contains(roofline.no_roof_reason, "--gpu"));
  EXPECT_EQ(roofline.points.at(0).bound, std::nullopt);
  EXPECT_EQ(roofline.model_flop_utilization, std::nullopt);
  EXPECT_TRUE(analyzed_rank(text, {.gpu = &find_device("a100-sxm-80gb")}).roofline.points.at(0).bound);
  EXPECT_TRUE(
      contains(analyzed_rank(TraceText().op("aten::mm", 0, 9, mm(2, 2, 2))).roofline.no_roof_reason, "--machine"));
}

TEST(Roofline, RecomputationIsNoModelWork) {
  TraceText text = product("c10::BFloat16", 1000).device(kA100);
  text.thread(TraceText::kAutograd).backward("ReluBackward0", 1, 100, 200);
  text.op("aten::mm", 110, 120, mm(4096, 4096, 4096, "c10::BFloat16") + R"(, "Sequence number": 0)")
      .launch(112, 114)
      .kernel("gemm", 1010, 2010);
  const Roofline roofline = analyzed_rank(text).roofline;
  EXPECT_DOUBLE_EQ(roofline.step->matrix_flops, 2 * kProductFlops);
  EXPECT_NEAR(roofline.model_flop_utilization.value(), kProductFlops / kBf16 / 2010e-6, 1e-3);
}

TEST(Findings, ABranchThatTorchCondRunsAgainIsNoCheckpoint) {
  for (const std::string_view node : {"CondAutogradOpBackward", "CheckpointFunctionBackward"}) {
    TraceText text;
    text.step(1, 0, 2000).op("aten::mm", 0, 1000).backward(node, 1, 1000, 2000);
    text.op("aten::mm", 1010, 1900, R"("Sequence number": 0)");
    EXPECT_EQ(has(analyzed({text}), FindingKind::Recomputation), node.starts_with("Checkpoint"));
  }
}

TEST(Findings, OnlyFullPrecisionIsToldToMix) {
  EXPECT_TRUE(has(analyzed({product("float", 9000).device(kA100)}), FindingKind::Precision));
  EXPECT_FALSE(has(analyzed({product("c10::BFloat16", 9000).device(kA100)}), FindingKind::Precision));
  EXPECT_FALSE(has(analyzed({product("c10::BFloat16", 500).device(kA100)}), FindingKind::BelowRoof));
}

TEST(Findings, ANearlyFullDeviceIsNamed) {
  EXPECT_TRUE(has(analyzed({product("float", 9000).device(kA100).memory(5, 8, 1, 82'000'000'000)}),
                  FindingKind::MemoryPressure));
  EXPECT_FALSE(has(analyzed({product("float", 9000).device(kA100).memory(5, 8, 1, 42'000'000'000)}),
                   FindingKind::MemoryPressure));
}

TEST(Findings, TogetherTheyClaimNoMoreThanTheStep) {
  std::mt19937 random(5);
  for (int round = 0; round < 40; ++round) {
    TraceText text;
    text.device(kA100).step(1, 0, 2000).label("enumerate(DataLoader)#_Iter", 0, static_cast<int>(random() % 100));
    for (int call = 1; call < 15; ++call) {
      const auto length = static_cast<int>(random() % 600);
      text.at(100 * call).op(call % 2 == 0 ? "aten::mm" : "aten::_int_mm", 0, 50, mm(512, 512, 512)).launch(5, 10);
      text.kernel(random() % 4 == 0 ? "ncclKernel" : "gemm", 20, 21 + length, call);
    }
    const Profile profile = analyzed({text});
    Nanoseconds claimed = 0;
    for (const Finding& finding : profile.findings) claimed = std::max(claimed, finding.recoverable.value_or(0));
    ASSERT_GT(claimed, 0);
    ASSERT_GE(profile.total_gain.value().likely, claimed);
    ASSERT_LE(profile.total_gain.value().high, profile.ranks[0].mean_step.duration());
    ASSERT_TRUE(std::ranges::is_sorted(profile.findings, std::greater(), &Finding::recoverable));
  }
}

}  // namespace
}  // namespace eaves::analysis
