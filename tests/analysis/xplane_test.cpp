// TensorFlow's and JAX's files, from their bytes to the profile.
#include <gtest/gtest.h>

#include <random>

#include "analyzed.h"
#include "eaves/base/text.h"
#include "eaves/trace/reader.h"
#include "rank.h"
#include "support/xplane_bytes.h"

namespace eaves::test {
namespace {

using analysis::Line;
using analysis::RankProfile;
using trace::Fault;

RankProfile rank_of(const std::string& bytes) {
  return analysis::analyze_trace(trace::parse_trace(bytes), "test.xplane.pb", {}, true, 1).profile;
}

std::string refusal(const std::string& bytes) {
  try {
    trace::parse_trace(bytes);
  } catch (const Error& error) {
    return error.what();
  }
  return "it was read";
}

XStats block(const std::string& allocator, std::int64_t address, std::int64_t bytes, std::int64_t total) {
  return {{"allocator_name", allocator}, {"addr", address}, {"allocation_bytes", bytes}, {"bytes_allocated", total}};
}

/// A convolution of stride 2 and a dense layer, as Keras runs them on oneDNN.
std::string keras_on_cpu() {
  PlaneBytes host("/host:CPU");
  host.line("python")
      .event("train", 0, 1000, {{"step_num", 7}})
      .event("IteratorGetNextOp::DoCompute", 0, 100)
      .event("EagerLocalExecute: __inference_step_1", 100, 900);
  host.line("tf_data_private_threadpool/1").event("Conv2D:Conv2D", 0, 1000);
  host.line("tf_Compute/1")
      .event("net/conv/Relu:_MklNativeFusedConv2D", 100, 100, {{"shape", "(float[8,9,9,3];float[3,3,3,5];float[5])"}})
      .event("MemoryAllocation", 150, 0, block("mklcpu", 64, 1000, 5000))
      .event("net/dense/BiasAdd:_MklNativeFusedMatMul", 200, 100, {{"shape", "(float[8,80];float[80,80];float[80])"}})
      .event("MemoryAllocation", 250, 0, block("cpu", 32, 30, 30))
      .event("gradient_tape/net/dense/MatMul/MatMul:_MklMatMul", 300, 100, {{"shape", "(float[8,80];float[80,80])"}})
      .event("gradient_tape/net/dense/MatMul/MatMul_1:_MklMatMul", 400, 100, {{"shape", "(float[8,80];float[8,80])"}})
      .event("gradient_tape/net/conv/convolution/Conv2DBackpropFilter:Conv2DBackpropFilter", 500, 100,
             {{"shape", "(float[8,9,9,3];int32[4];float[8,4,4,5])"}})
      .event("gradient_tape/net/conv/convolution/Conv2DBackpropInput:Conv2DBackpropInput", 600, 100,
             {{"shape", "(int32[4];float[3,3,3,5];float[8,4,4,5])"}})
      .event("MemoryDeallocation", 650, 0, block("mklcpu", 64, 1000, 4000))
      .event("adam/AssignSubVariableOp:AssignSubVariableOp", 700, 100, {{"shape", "(;float[80,80])"}});
  return host.bytes() + field(4, "host");
}

std::string program() {
  const std::string product =
      instruction(1, "parameter.1", {16, 32}) + instruction(2, "parameter.2", {4, 32, 8}, {}, field(9, 1)) +
      instruction(3, "dynamic-slice.1", {1, 32, 8}, {2}) + instruction(4, "bitcast.1", {32, 8}, {3}) +
      instruction(5, "dot.1", {16, 8}, {1, 4}, field(30, packed(1, {1}))) + instruction(6, "tanh.1", {16, 8}, {5});
  const std::string layout = field(16, field(4, 3) + packed(11, {1, 2}) + packed(12, {1, 2}));  // b01f_01io->b01f
  const std::string main =
      instruction(11, "parameter.3", {16, 32}) + instruction(12, "parameter.4", {4, 32, 8}) +
      instruction(13, "fusion.3", {16, 8}, {11, 12}, packed(38, {1}) + field(7, field(2, "jit(f)/transpose(jvp(x))"))) +
      instruction(14, "custom-call.1", {32, 8}, {11, 13},
                  field(28, "__cublas$gemm") + field(43, R"({"lhs_contracting_dimensions":["0"]})")) +
      instruction(15, "parameter.5", {2, 9, 9, 3}) + instruction(16, "parameter.6", {2, 4, 4, 5}) +
      instruction(17, "custom-call.2", {3, 3, 3, 5}, {15, 16}, field(28, "__cudnn$convBackwardFilter") + layout) +
      instruction(18, "all-reduce.1", {16, 8}, {13});
  return PlaneBytes("/host:metadata")
      .type("jit_f(9)", {{"Hlo Proto", field(1, computation(1, 6, product) + computation(2, 18, main))}})
      .bytes();
}

XStats kernel(std::int64_t correlation, const std::string& instruction) {
  return {{"correlation_id", correlation}, {"kernel_details", "regs:8"}, {"hlo_op", instruction}, {"program_id", 9}};
}

/// Two calls. The launches are on a line of their own, as ROCm files them, and only one has its instruction's range.
std::string jax_on_gpu() {
  PlaneBytes gpu("/device:GPU:0", {{"memory_size", 1 << 30}});
  PlaneBytes host("/host:CPU");
  gpu.line("Stream #1(Compute)");
  host.line("Host Threads/7");
  for (const int at : {0, 1000}) {
    gpu.event("fusion_3", at + 100, 10, kernel(at + 1, "command_buffer"))
        .event("gemm", at + 200, 20, kernel(at + 2, "custom-call.1"))
        .event("gemm_sum", at + 220, 5, kernel(at + 3, "custom-call.1"))
        .event("im2col", at + 300, 30, kernel(at + 4, "custom-call.2"))
        .event("wgrad", at + 330, 40, kernel(at + 5, "custom-call.2"))
        .event("ncclDevKernel_AllReduce", at + 400, 50, kernel(at + 6, "all-reduce.1"))
        .event("MemcpyD2H", at + 500, 7, {{"correlation_id", at + 7}, {"memcpy_details", "size:64 async:1"}});
    for (int launch = 1; launch <= 7; ++launch)
      host.event(launch == 1 ? "cuGraphLaunch" : "cuLaunchKernel", at + (10 * launch), 2,
                 {{"correlation_id", at + launch}});
  }
  gpu.line("XLA Ops").event("fusion.3", 100, 10);
  host.line("python");
  for (const int at : {0, 1000}) host.event("PjitFunction(f)", at, 90).event("custom-call.1", at + 19, 15);
  return program() + gpu.bytes() + host.bytes() + field(4, "host");
}

std::string tpu() {
  const std::string product = "%fusion.1 = bf16[8,8] fusion()";
  const std::string accesses = field(1, field(2, 1) + field(3, 3000)) + field(1, field(2, 3) + field(3, 999));
  PlaneBytes plane(
      "/device:TPU:0",
      {{"device_type_string", "TPU v9"}, {"peak_teraflops_per_second", 2}, {"peak_hbm_bw_gigabytes_per_second", 100}});
  plane.type(product, {{"hlo_category", "convolution fusion"},
                       {"flops", 40'000'000},
                       {"bytes_accessed", 3999},
                       {"memory_access_breakdown", accesses},
                       {"shape_with_layout", "bf16[8,8]{1,0}"}});
  plane.line("XLA Modules").event("jit_f(1)", 0, 100).event("jit_f(1)", 100, 100).line("XLA Ops");
  for (const int at : {0, 100})
    plane.event("while.1", at, 90).event(product, at, 40).event("all-reduce.2", at + 50, 30);
  return plane.bytes();
}

TEST(XPlane, KerasLayersCostWhatTheirArithmeticSays) {
  const RankProfile rank = rank_of(keras_on_cpu());
  constexpr std::int64_t kConvolution = 2L * 8 * 4 * 4 * 5 * 3 * 3 * 3;
  constexpr std::int64_t kDense = 2L * 8 * 80 * 80;
  EXPECT_EQ(rank.framework, Framework::TensorFlow);
  EXPECT_FALSE(rank.capabilities.covers_all_local_devices);
  EXPECT_EQ(named(rank.operators, "_MklNativeFusedConv2D").work.matrix_flops, kConvolution);
  EXPECT_EQ(named(rank.operators, "Conv2DBackpropInput").work.bytes, 4 * (4 + 135 + 640 + 1944));
  // The shapes of the weight's gradient also fit a product a tenth its size.
  EXPECT_EQ(named(rank.operators, "_MklMatMul").work.matrix_flops, 2 * kDense);
  EXPECT_EQ(named(rank.operators, "AssignSubVariableOp").work.bytes, 3 * 4 * 80 * 80);
  EXPECT_EQ(rank.known_matrix_flops, 3 * (kConvolution + kDense));
  EXPECT_TRUE(rank.matrix_flops_complete);

  ASSERT_EQ(rank.steps.size(), 1U);
  EXPECT_EQ(rank.steps[0].number, 7);
  const analysis::Budget& budget = rank.mean_step.budget;
  EXPECT_EQ(budget.lines()[Line::Input], 100_us);
  EXPECT_EQ(budget.phases[analysis::Phase::Forward][Line::Compute], 200_us);
  EXPECT_EQ(budget.phases[analysis::Phase::Backward][Line::Compute], 400_us);
  EXPECT_EQ(budget.phases[analysis::Phase::Optimizer][Line::Compute], 100_us);
  EXPECT_EQ(rank.memory.at(0).peak, 5030);
}

TEST(XPlane, SeparableAndTransposedConvolutionsFindTheirOwnPartners) {
  PlaneBytes host("/host:CPU");
  host.line("tf_Compute/1");
  std::int64_t now = 0;
  for (const auto& [node, shapes] : std::vector<std::pair<std::string, std::string>>{
           {"net/sep/sep/depthwise:DepthwiseConv2dNative", "(float[2,6,6,4];float[3,3,4,1])"},
           {"net/sep/Relu:_FusedConv2D", "(float[2,4,4,4];float[1,1,4,7];float[7])"},
           {"net/up/up:Conv2DBackpropInput", "(int32[4];float[3,3,5,7];float[2,4,4,7])"},
           {"gradient_tape/net/up/up/Conv2D:Conv2D", "(float[2,8,8,5];float[3,3,5,7])"},
           {"gradient_tape/net/up/up/F:Conv2DBackpropFilter", "(float[2,8,8,5];int32[4];float[2,4,4,7])"},
           {"gradient_tape/net/sep/sep/F:Conv2DBackpropFilter", "(float[2,4,4,4];int32[4];float[2,4,4,7])"},
           {"gradient_tape/net/sep/sep/I:Conv2DBackpropInput", "(int32[4];float[1,1,4,7];float[2,4,4,7])"},
           {"gradient_tape/net/sep/sep/D:DepthwiseConv2dNativeBackpropFilter",
            "(float[2,6,6,4];int32[4];float[2,4,4,4])"}})
    host.event(node, now += 10, 5, {{"shape", shapes}});
  const RankProfile rank = rank_of(host.bytes());
  EXPECT_TRUE(rank.matrix_flops_complete);
  EXPECT_EQ(rank.known_matrix_flops, 2 * (2 * 4 * 4) * ((2 * 9 * 4) + (3 * 4 * 7) + (3 * 9 * 5 * 7)));
  EXPECT_TRUE(named(rank.operators, "Conv2DBackpropInput").work.bytes.has_value());
}

TEST(XPlane, TensorFlowsCpuPeakCannotPromiseAFit) {
  const TemporaryFolder folder;
  write_file(folder.path() / "trace.xplane.pb", keras_on_cpu());
  const analysis::Profile profile = analysis::analyze({&folder.path(), 1}, {.project = &device_catalogue().front()});
  EXPECT_EQ(profile.projection.value().memory.fit, analysis::Fit::Unknown);
}

TEST(XPlane, CudnnsWeightsTellItsGates) {
  const auto flops = [](const std::string& type, int weights) {
    const std::string shapes = fmt::format("(float[5,2,3];float[1,2,8];float[1,2,8];float[{}])", weights);
    const std::string bytes = PlaneBytes("/host:CPU").line("a").event("rnn:" + type, 0, 5, {{"shape", shapes}}).bytes();
    return named(rank_of(bytes).operators, type).work.matrix_flops;
  };
  EXPECT_EQ(flops("CudnnRNNV3", 4 * 8 * (3 + 8 + 2)), 2 * 10 * 4 * 8 * (3 + 8));
  EXPECT_EQ(flops("CudnnRNNBackprop", 3 * 8 * (3 + 8 + 2)), 4 * 10 * 3 * 8 * (3 + 8));
  EXPECT_EQ(flops("CudnnRNN", 400), std::nullopt);
}

TEST(XPlane, ThreadsThatRunSideBySideKeepTheirPhasesAndRows) {
  const XStats shapes{{"shape", "(float[8];float[8])"}};
  PlaneBytes host("/host:CPU");
  host.line("python").event("train", 0, 100, {{"step_num", 1}});
  host.line("tf_Compute/1").event("net/a:Mul", 0, 100, shapes);
  host.line("tf_Compute/2").event("cond/rm_sprop/b:Sub", 10, 5, shapes);
  host.line("tf_data_private_threadpool/1").event("flip/c:Mul", 0, 70, shapes);
  const RankProfile rank = rank_of(host.bytes());
  EXPECT_EQ(rank.mean_step.budget.phases[analysis::Phase::Forward][Line::Compute], 95_us);
  EXPECT_EQ(named(rank.operators, "Mul").step_self.cpu, 100_us);
  EXPECT_EQ(named(rank.operators, "Mul").work.flops, 8);
  EXPECT_EQ(named(rank.operators, "Mul (tf.data)").self.cpu, 70_us);
  EXPECT_EQ(named(rank.operators, "Mul (tf.data)").step_self.cpu, 0);
}

TEST(XPlane, JaxsOptimizerIsWhatNeedsGradientsAndFeedsNone) {
  const auto node = [](std::int64_t id, const std::vector<std::int64_t>& operands, const std::string& name) {
    return instruction(id, fmt::format("add.{}", id), {8}, operands, field(7, field(2, "jit(f)/" + name)));
  };
  const std::string main = node(1, {}, "jvp()/add") + node(2, {1}, "add") + node(3, {2}, "transpose(jvp())/add") +
                           node(4, {3}, "add") + node(5, {4}, "transpose(jvp())/add") + node(6, {5}, "add") +
                           node(7, {6}, "add");
  PlaneBytes host("/host:CPU");
  host.line("tf_XLAEigen/1");
  for (std::int64_t id = 1; id <= 7; ++id)
    host.event("add", 10 * id, 10, {{"hlo_op", fmt::format("add.{}", id)}, {"program_id", 9}});
  const auto phases =
      rank_of(
          PlaneBytes("/host:metadata").type("jit_f(9)", {{"Hlo Proto", field(1, computation(1, 7, main))}}).bytes() +
          host.bytes())
          .mean_step.budget.phases;
  EXPECT_EQ(phases[analysis::Phase::Forward][Line::Compute], 20_us);
  EXPECT_EQ(phases[analysis::Phase::Backward][Line::Compute], 30_us);
  EXPECT_EQ(phases[analysis::Phase::Optimizer][Line::Compute], 20_us);
}

TEST(XPlane, StepsWaitForTheRunsThatJaxQueuedOnTheCpu) {
  for (const bool marked : {false, true}) {
    PlaneBytes host("/host:CPU");
    host.line("python");
    for (const int call : {0, 1, 2}) {
      if (marked) host.event("train", 10 * call, 10, {{"step_num", call}});
      host.event("PjitFunction(<lambda>)", 10 * call, 9).event("PjitFunction(<lambda>)", (10 * call) + 1, 7);
    }
    host.line("tf_XLAEigen/1");
    for (const int run : {0, 1, 2, 3})  // The first was called before the recording.
      host.event("dot", 50 + (100 * run), 100, {{"hlo_op", "dot"}, {"hlo_module", "jit__lambda"}, {"run_id", run - 9}});
    const RankProfile rank = rank_of(host.bytes());
    ASSERT_EQ(rank.steps.size(), 3U);
    for (const analysis::Step& step : rank.steps) EXPECT_EQ(step.budget.lines()[Line::Compute], 100_us);
  }
}

TEST(XPlane, TheMeanStepsOperatorsAreTheBusiestDevices) {
  std::string bytes;
  for (const int device : {0, 1, 2}) {
    bytes += PlaneBytes(fmt::format("/device:TPU:{}", device))
                 .line("XLA Ops")
                 .event("fusion.1", 0, device == 1 ? 50 : 40)
                 .bytes();
  }
  const RankProfile rank = rank_of(bytes);
  EXPECT_EQ(analysis::processor_of(rank), "TPU");
  EXPECT_EQ(analysis::device_label(rank, rank.mean_step.device), "tpu:1");
  EXPECT_EQ(named(rank.operators, "fusion").self.gpu, 130_us);
  EXPECT_EQ(named(rank.operators, "fusion").step_self.gpu, 50_us);
  EXPECT_EQ(named(rank.kernels, "fusion.1").step_time, 50_us);
}

TEST(XPlane, WorkThatIsNotDescribedIsUnknown) {
  const auto with = [](const std::string& name, const XStats& stats) {
    return rank_of(
        PlaneBytes("/host:CPU")
            .line("python")
            .event("a:Einsum", 0, 5, {{"shape", "(float[2,3,4];float[4,5])"}, {"equation", "(...a,ab->...b)"}})
            .event(name, 10, 5, stats)
            .bytes());
  };
  EXPECT_EQ(with("b:Relu", {}).known_matrix_flops, 2 * 2 * 3 * 4 * 5);
  EXPECT_TRUE(with("b:Relu", {}).matrix_flops_complete);
  EXPECT_FALSE(with("b:Conv2D", {{"shape", "(float[1,9,9,3];float[3,3,3,5])"}}).matrix_flops_complete);
  EXPECT_FALSE(with("EagerLocalExecute: MatMul", {}).matrix_flops_complete);
  EXPECT_FALSE(with("EagerLocalExecute: __inference_f_1", {}).matrix_flops_complete);
  EXPECT_FALSE(with("fusion.1", {{"hlo_op", "fusion.1"}}).matrix_flops_complete);
}

TEST(XPlane, KernelsGetTheCostOfTheirInstructionOnce) {
  const RankProfile rank = rank_of(jax_on_gpu());
  EXPECT_EQ(rank.framework, Framework::Jax);
  EXPECT_TRUE(rank.capabilities.covers_all_local_devices);
  EXPECT_EQ(rank.gpus.at(0).kernel_count, 12);
  EXPECT_EQ(rank.gpus.at(0).busy, 2 * 162_us);
  EXPECT_EQ(rank.gpus.at(0).exposed_communication, 100_us);
  EXPECT_EQ(rank.collectives.at(0).bytes, 4 * 16 * 8);

  const analysis::OperatorRow& fusion = named(rank.operators, "fusion");
  EXPECT_EQ(fusion.work.flops, 2 * ((2 * 16 * 32 * 8) + (16 * 8)));
  EXPECT_EQ(fusion.work.bytes, 2 * 4 * ((16 * 32) + (32 * 8) + (16 * 8)));  // A quarter of the stacked weights.
  const analysis::OperatorRow& product = named(rank.operators, "__cublas$gemm");
  EXPECT_EQ(product.calls, 2);
  EXPECT_EQ(product.self.gpu, 50_us);
  EXPECT_EQ(product.work.matrix_flops, 2 * 2 * 32 * 8 * 16);
  const analysis::OperatorRow& convolution = named(rank.operators, "__cudnn$convBackwardFilter");
  EXPECT_EQ(convolution.calls, 2);
  EXPECT_EQ(convolution.work.matrix_flops, 2 * 2 * (2 * 4 * 4 * 5) * 27);

  EXPECT_EQ(rank.step_source, analysis::StepSource::Function);
  EXPECT_EQ(rank.mean_step.steps, 2);
  EXPECT_EQ(rank.mean_step.budget.phases[analysis::Phase::Backward][Line::Compute], 105_us);  // From the fusion on.
}

TEST(XPlane, WhatJaxRematerializesIsNoModelWork) {
  const auto utilization = [](const std::string& scope) {
    const std::string product = field(30, packed(1, {1}));
    const std::string main = instruction(1, "parameter.1", {64, 64}) +
                             instruction(2, "dot.1", {64, 64}, {1, 1}, product) +
                             instruction(3, "dot.2", {64, 64}, {2, 1}, product + field(7, field(2, scope)));
    const std::string bytes =
        PlaneBytes("/host:metadata").type("jit_f(9)", {{"Hlo Proto", field(1, computation(1, 3, main))}}).bytes() +
        PlaneBytes("/device:GPU:0")
            .line("Stream #1")
            .event("k", 0, 5, kernel(1, "dot.1"))
            .event("k", 5, 5, kernel(2, "dot.2"))
            .bytes();
    return analysis::analyze_trace(trace::parse_trace(bytes), "test.xplane.pb", {.gpu = &find_device("a100-sxm-80gb")},
                                   true, 1)
        .profile.roofline.model_flop_utilization.value();
  };
  EXPECT_DOUBLE_EQ(2 * utilization("jit(f)/transpose(jvp(x))/checkpoint/rematted_computation/dot_general"),
                   utilization("jit(f)/transpose(jvp(x))/checkpoint/dot_general"));
}

TEST(XPlane, LibrariesDescribeTheirAttention) {
  const auto flops = [](const std::string& target, const std::string& config) {
    const std::string main =
        instruction(1, "parameter.1", {2, 16, 3, 8}) + instruction(2, "parameter.2", {2, 32, 3, 8}) +
        instruction(3, "custom-call.1", {2, 16, 3, 8}, {1, 2, 2}, field(28, target) + field(43, config));
    return rank_of(PlaneBytes("/host:metadata")
                       .type("jit_f(9)", {{"Hlo Proto", field(1, computation(1, 3, main))}})
                       .bytes() +
                   PlaneBytes("/device:GPU:0").line("Stream #1").event("k", 0, 5, kernel(1, "custom-call.1")).bytes())
        .known_matrix_flops;
  };
  constexpr std::int64_t kForward = 4L * 2 * 3 * 16 * 32 * 8;
  EXPECT_EQ(flops("__cudnn$fmhaSoftmax", R"({"dimensions": ["2", "3", "16", "32"], "mask_type": "CAUSAL"})"),
            kForward / 4);
  EXPECT_EQ(flops("__cudnn$fmhaSoftmax",
                  R"({"dimensions": ["2", "3", "16", "32"], "mask_type": "CAUSAL", "sliding_window_length": 4})"),
            kForward / (16L * 32) * ((16 * 4) - (4 * 4 / 2)));
  EXPECT_EQ(flops("te_fused_attn_forward_ffi",
                  "{attn_heads = 3 : i64, input_batch = 2 : i64, kv_max_seqlen = 32 : i64, mask_type = 4 : i64, "
                  "q_max_seqlen = 16 : i64, qk_head_dim = 8 : i64, v_head_dim = 8 : i64, window_size_left = -1 : i64}"),
            kForward * 3 / 4);
  EXPECT_EQ(flops("te_fused_attn_backward_ffi",
                  "{attn_heads = 3 : i64, input_batch = 2 : i64, kv_max_seqlen = 32 : i64, mask_type = 0 : i64, "
                  "q_max_seqlen = 16 : i64, qk_head_dim = 8 : i64, v_head_dim = 8 : i64, window_size_left = -1 : i64}"),
            kForward * 5 / 2);
}

TEST(XPlane, ATpuBringsItsOwnCountsAndRoofs) {
  const RankProfile rank = rank_of(tpu());
  EXPECT_EQ(rank.gpus.at(0).name, "TPU v9");
  EXPECT_EQ(rank.gpus.at(0).kernel_time, 140_us);
  EXPECT_EQ(rank.gpus.at(0).exposed_communication, 60_us);
  EXPECT_EQ(rank.known_matrix_flops, 80'000'000);
  const analysis::RooflinePoint& point = named(rank.roofline.points, "fusion");
  EXPECT_EQ(point.bytes, 3000);
  EXPECT_EQ(point.bound, 20_us);
}

TEST(XPlane, EveryCutIsRefusedOrMarked) {
  const std::string whole = jax_on_gpu();
  int unmarked = 0;
  int read = 0;
  for (std::size_t size = 1; size < whole.size(); ++size) {
    try {
      const trace::Trace trace = trace::parse_trace(whole.substr(0, size));
      ++read;
      unmarked += trace.diagnostics[Fault::CutShort] == 0 ? 1 : 0;
      EXPECT_EQ(trace.diagnostics[Fault::CorruptEvent], 0);
    } catch (const Error& error) {
      EXPECT_TRUE(size < 32 || size == program().size() || contains(error.what(), "truncated")) << size << error.what();
    }
  }
  EXPECT_GT(read, 1000);
  EXPECT_EQ(unmarked, 2) << "only a cut between two planes leaves a whole protobuf";
  const RankProfile padded = rank_of(whole.substr(0, whole.size() - 100) + std::string(4096, '\0'));
  EXPECT_TRUE(padded.partial);
  EXPECT_EQ(padded.gpus.at(0).kernel_count, 12);
}

TEST(XPlane, DamageAndOtherProtobufsAreNamed) {
  const std::string graph = field(1, field(1, "x") + field(2, "Const") + field(4, "/device:CPU:0"));
  EXPECT_PRED2(contains, refusal(graph), "protobuf with no XPlane");
  EXPECT_PRED2(contains, refusal(keras_on_cpu() + keras_on_cpu()), "two processes");
  EXPECT_PRED2(contains, refusal(PlaneBytes("/host:CPU").bytes() + field(2, "no CUPTI")), "no CUPTI");

  std::string corrupt = keras_on_cpu();
  const std::size_t at = corrupt.find("(float[8,9,9,3];float") - 2;
  corrupt[at] = '\x07';  // No wire type.
  EXPECT_PRED2(contains, refusal(corrupt), fmt::format("corrupt near byte {} ", at));
  EXPECT_EQ(trace::parse_trace(corrupt, {.salvage = true}).diagnostics[Fault::CorruptEvent], 1);
}

TEST(XPlane, AnyChangedByteGivesAnErrorOrAProfile) {
  std::mt19937 random(1);
  int read = 0;
  for (const std::string& whole : {keras_on_cpu(), jax_on_gpu(), tpu()}) {
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = whole;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      try {
        const trace::Trace trace = trace::parse_trace(bytes, {.salvage = true});
        for (const auto& row : analysis::analyze_trace(trace, "x", {}, true, 1).profile.operators)
          ASSERT_GE(row.self.cpu, 0);
        ++read;
      } catch (const Error& error) {
        EXPECT_STRNE(error.what(), "");
      }
    }
  }
  EXPECT_GT(read, 600);
}

TEST(XPlane, ALogFolderGivesItsNewestSessionAndAdviceInItsOwnTerms) {
  const TemporaryFolder folder;
  const std::filesystem::path sessions = folder.path() / "train/plugins/profile";
  for (const char* session : {"2024_09_30", "2024_10_01"}) std::filesystem::create_directories(sessions / session);
  write_file(sessions / "2024_09_30/a.xplane.pb", tpu());
  write_file(sessions / "2024_10_01/a.xplane.pb", keras_on_cpu());
  write_file(sessions / "2024_10_01/a.trace.json.gz", "not read");
  for (const std::filesystem::path& path : {folder.path(), sessions, sessions / "2024_10_01"}) {
    const analysis::Profile profile = analysis::analyze({&path, 1}, {});
    ASSERT_EQ(profile.ranks.size(), 1U);
    EXPECT_EQ(profile.ranks[0].steps.at(0).name, "train#7");
    EXPECT_EQ(profile.warnings.size(), path == sessions / "2024_10_01" ? 0U : 1U);
    const auto input =
        std::ranges::find(profile.findings, analysis::FindingKind::InputPipeline, &analysis::Finding::kind);
    ASSERT_NE(input, profile.findings.end());
    EXPECT_PRED2(contains, input->advice, "tf.data");
  }
}

TEST(XPlane, HostsThatRecordedTogetherAreRanksAndEarlierRunsAreNot) {
  const TemporaryFolder folder;
  const auto save = [&](std::string_view run, std::string_view time, std::string_view name) {
    const auto session = folder.path() / "fit" / run / "train/plugins/profile" / fmt::format("2025_01_02_{}", time);
    std::filesystem::create_directories(session);
    write_file(session / name, keras_on_cpu());
  };
  write_file(folder.path() / "config.json", "{}");
  save("old", "09_00_00", "c.xplane.pb");
  save("new", "09_59_50", "a.xplane.pb");
  save("new", "09_59_59", "b.xplane.pb");
  save("new", "10_00_00", "a.xplane.pb");
  save("new", "10_00_00", "a.xplane.pb.gz");
  const analysis::Profile profile = analysis::analyze({&folder.path(), 1}, {});
  ASSERT_EQ(profile.ranks.size(), 2U);
  EXPECT_TRUE(profile.ranks[0].file.ends_with("10_00_00/a.xplane.pb"));
  EXPECT_TRUE(profile.ranks[1].file.ends_with("09_59_59/b.xplane.pb"));
  EXPECT_EQ(profile.warnings.at(0).code, "older_session");
  EXPECT_EQ(profile.warnings.at(0).count, 2);
}

TEST(XPlane, ALogFolderFurtherDownDoesNotHideOtherTraces) {
  for (const char* name : {"step5.json", "r0/rank0.json", "runs/a/step5.json"}) {
    const TemporaryFolder folder;
    write_file(folder.path() / "logs/fit/plugins/profile/2025_01_02_09_00_00/a.xplane.pb", keras_on_cpu());
    write_file(
        folder.path() / name,
        R"({"traceEvents": [{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 1, "dur": 5}]})");
    const analysis::Profile profile = analysis::analyze({&folder.path(), 1}, {});
    ASSERT_EQ(profile.ranks.size(), 1U);
    EXPECT_TRUE(profile.ranks[0].file.ends_with(name)) << name;
  }
}

TEST(XPlane, TheFuzzerStartsFromTheseFiles) {
  for (const auto& [name, bytes] : {std::pair("keras", keras_on_cpu()), {"jax", jax_on_gpu()}, {"tpu", tpu()}}) {
    const std::string seed = fmt::format("tests/trace/corpus/{}.xplane.pb", name);
    EXPECT_TRUE(read_file(seed) == bytes) << seed;
  }
}

}  // namespace
}  // namespace eaves::test
