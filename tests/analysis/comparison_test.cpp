#include "eaves/analysis/comparison.h"

#include <gtest/gtest.h>

#include <random>

#include "analyzed.h"
#include "eaves/analysis/portable_names.h"

namespace eaves::analysis {
namespace {

using namespace test;

Comparison compared(const std::vector<TraceText>& a, const std::vector<TraceText>& b) {
  const Options options{.step_work = true};
  return compare(analyzed(a, options), analyzed(b, options));
}

/// A CPU job whose steps are one product each.
TraceText steps_of(const std::vector<int>& times) {
  TraceText text;
  std::int64_t now = 0;
  int number = 0;
  for (const int time : times) {
    text.at(now).step(number++, 0, time).op("aten::mm", 0, time, mm(8, 8, 8));
    now += time;
  }
  return text;
}

/// Overlapping streams, graphs, transfers, collectives and input, or a CPU job with a second thread.
TraceText random_job(std::mt19937& random, bool on_gpu, int steps) {
  const auto below = [&](int limit) { return static_cast<int>(random() % static_cast<unsigned>(limit)); };
  constexpr std::array kNames{"aten::mm", "aten::copy_", "custom::op", "aten::view", "enumerate(DataLoader)#next"};
  TraceText text;
  std::int64_t now = 0;
  for (int step = 0; step < steps; ++step) {
    const std::int64_t start = now;
    for (int call = 0; call < 12; ++call) {
      const int length = 5 + below(50);
      text.op(kNames.at(static_cast<std::size_t>(below(5))), now, now + length, mm(8 << below(3), 8, 8));
      if (on_gpu) {
        text.runtime(below(5) == 0 ? "cudaGraphLaunch" : "cudaLaunchKernel", now + 1, now + 3);
        const int kind = below(6);
        if (kind == 0) text.copy("Memcpy HtoD (Pinned -> Device)", now + 4, now + 5 + below(40));
        if (kind > 0) text.kernel(kind == 1 ? "ncclKernel_AllReduce" : "work", now + 4, now + 5 + below(90), call);
      } else if (below(3) == 0) {
        text.thread(TraceText::kAutograd).op("aten::neg", now + 2, now + length).thread(TraceText::kMain);
      }
      now += length + below(9);
    }
    text.step(step, start, now++);
  }
  return text;
}

TEST(Comparison, EveryListSumsToEachStep) {
  std::mt19937 random(7);
  for (int round = 0; round < 24; ++round) {
    std::array<std::vector<TraceText>, 2> jobs;
    for (std::vector<TraceText>& ranks : jobs) {
      const bool on_gpu = random() % 2 == 0;
      const int steps = 1 + static_cast<int>(random() % 4);
      const int world = 1 + static_cast<int>(random() % 3);
      for (int rank = 0; rank < world; ++rank) ranks.push_back(random_job(random, on_gpu, steps).rank(rank, world));
    }
    const Comparison result = compared(jobs[0], jobs[1]);
    for (const std::vector<Change>* list : {&result.lines, &result.phases, &result.operators, &result.shapes}) {
      Nanoseconds a = 0;
      Nanoseconds b = 0;
      for (const Change& change : *list) {
        a += change.a.time;
        b += change.b.time;
      }
      EXPECT_EQ(a, result.a.mean);
      EXPECT_EQ(b, result.b.mean);
      EXPECT_TRUE(
          std::ranges::is_sorted(*list, std::greater(), [](const Change& row) { return std::abs(row.delta()); }));
    }
    const Comparison reversed = compared(jobs[1], jobs[0]);
    EXPECT_DOUBLE_EQ(result.step_ratio * reversed.step_ratio, 1);
    EXPECT_EQ(result.noise, reversed.noise);
    for (const Change& change : result.operators)
      EXPECT_EQ(named(reversed.operators, change.name).delta(), -change.delta());
  }
}

TEST(Comparison, MatchesACpuWithAGpu) {
  const auto norm = [](std::string_view type) {
    return fmt::format(R"("Input Dims": [[8, 4, 16, 16], [4], [4], [4], [4], [], [], []], )"
                       R"("Input type": ["{}", "float", "float", "float", "float", "Scalar", "Scalar", "Scalar"])",
                       type);
  };
  TraceText cpu;
  cpu.step(1, 0, 1000).op("aten::native_batch_norm", 0, 300, norm("float"));
  cpu.op("aten::linear", 300, 920).op("aten::mm", 310, 910, mm(64, 64, 64));
  TraceText gpu;
  gpu.device("NVIDIA A100-SXM4-80GB").step(1, 0, 100);
  gpu.op("aten::cudnn_batch_norm", 0, 10, norm("c10::Half")).launch(2, 4).kernel("bn", 10, 40);
  gpu.op("aten::mm", 10, 20, mm(64, 64, 64, "c10::Half")).launch(12, 14).kernel("gemm", 30, 50, 8);
  gpu.runtime("cudaGraphLaunch", 20, 25).kernel("replayed", 50, 57);
  gpu.op("aten::copy_", 30, 40).runtime("cudaMemcpyAsync", 32, 34).copy("Memcpy DtoH (Device -> Pinned)", 57, 60);

  const Comparison result = compared({cpu}, {gpu});
  EXPECT_DOUBLE_EQ(result.step_ratio, 0.1);
  EXPECT_EQ(named(result.operators, "aten::batch_norm").speedup(), 10);
  EXPECT_EQ(named(result.shapes, "aten::batch_norm").speedup(), 10);
  EXPECT_EQ(named(result.shapes, "aten::batch_norm").shapes, "[8,4,16,16]");
  EXPECT_EQ(named(result.operators, "(overlap)").delta(), -10_us);
  EXPECT_EQ(named(result.operators, "(no operator)").delta(), 7_us);
  EXPECT_EQ(named(result.shapes, "(no operator)").shapes, "replayed");
  EXPECT_EQ(named(result.operators, "(host transfers)").delta(), 3_us);
  const Change& product = named(result.operators, "aten::mm");
  EXPECT_EQ(product.speedup(), 30);
  EXPECT_DOUBLE_EQ(product.a.point.value().flops_per_second().value(), 2.0 * 64 * 64 * 64 / 600e-6);
  EXPECT_EQ(product.a.point.value().bound, std::nullopt);
  EXPECT_DOUBLE_EQ(product.b.point.value().intensity().value(), 64.0 / 3);
  EXPECT_EQ(product.b.point.value().precision, "fp16");
}

TEST(Comparison, MatchesByNameWhenOneSideLacksShapes) {
  TraceText bare;
  bare.step(1, 0, 50).op("aten::mm", 0, 50).op("aten::resolve_conj", 1, 2);
  const Comparison result = compared({steps_of({100})}, {bare});
  ASSERT_EQ(result.shapes.size(), 1);
  EXPECT_EQ(result.shapes[0].speedup(), 2);
  EXPECT_TRUE(result.shapes[0].a.point);
  EXPECT_FALSE(result.shapes[0].b.point);
}

TEST(Comparison, TheRatioIsOfMediansAndTheChangeOfMeans) {
  Comparison result = compared({steps_of({100, 100, 400})}, {steps_of({105, 105, 105})});
  EXPECT_DOUBLE_EQ(result.step_ratio, 1.05);
  EXPECT_EQ(result.delta(), -95_us);
  // A's mean has a standard error of 100 us, with 2 degrees of freedom.
  EXPECT_NEAR(result.noise.value(), 4.3027 * 100_us, 50);
  EXPECT_EQ(result.beyond_noise(), false);
  EXPECT_FALSE(result.gate_tripped());
  result.slower_limit = 0;
  EXPECT_FALSE(result.gate_tripped());
  EXPECT_EQ(result.verdict(), Verdict::Inconclusive);
}

TEST(Comparison, RanksAreNoSubstituteForSteps) {
  const Comparison result =
      compared({steps_of({100}).rank(0, 2), steps_of({120}).rank(1, 2)}, {steps_of({100, 110, 120})});
  EXPECT_EQ(result.a.steps, std::vector{110_us});
  EXPECT_EQ(result.noise, std::nullopt);
  EXPECT_EQ(result.beyond_noise(), std::nullopt);
}

TEST(PortableNames, FoldBackendsAndNothingElse) {
  const std::vector<std::vector<std::string_view>> groups{
      {"aten::convolution", "aten::cudnn_convolution", "aten::miopen_depthwise_convolution",
       "aten::mkldnn_convolution"},
      {"aten::convolution_backward", "aten::cudnn_convolution_backward_weight"},
      {"aten::batch_norm", "aten::native_batch_norm", "aten::miopen_batch_norm", "aten::_native_batch_norm_legit"},
      {"aten::batch_norm_backward", "aten::cudnn_batch_norm_backward", "aten::native_batch_norm_backward"},
      {"aten::scaled_dot_product_attention", "aten::_scaled_dot_product_flash_attention_for_cpu",
       "aten::_scaled_dot_product_efficient_attention", "flash_attn::_flash_attn_forward"},
      {"aten::scaled_dot_product_attention_backward", "aten::_scaled_dot_product_cudnn_attention_backward"},
      {"aten::rnn", "aten::_cudnn_rnn", "aten::mkldnn_rnn_layer"},
      {"aten::add", "aten::add_", "aten::_foreach_add_"},
      {"Conv2D", "_FusedConv2D", "_MklNativeConv2D", "_MklNativeFusedConv2D"},
      {"Conv2DBackpropFilter", "_MklNativeConv2DBackpropFilterWithBias"},
      {"FusedBatchNormV3", "_MklNativeFusedBatchNormV3"},
      {"aten::__and__"},
      {"mine::cudnn_op_"}};
  for (const auto& group : groups) {
    for (const std::string_view name : group) EXPECT_EQ(portable_name(name), group.front());
  }
  EXPECT_EQ(portable_shapes("aten::mul", "bf16[4,2] fp64[]"), "[4,2]");
  EXPECT_EQ(portable_shapes("aten::cat", "{[1,2][3,2]}"), "{[1,2][3,2]}");
  EXPECT_EQ(portable_shapes("aten::cudnn_convolution_backward", "fp32[1,3,8] fp32[1,4,6] fp32[4,3,3]"),
            portable_shapes("aten::convolution_backward", "bf16[1,4,6] bf16[1,3,8] bf16[4,3,3]"));
}

}  // namespace
}  // namespace eaves::analysis
