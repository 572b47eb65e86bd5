#include <gtest/gtest.h>

#include "calls.h"

namespace eaves::ops {
namespace {

constexpr std::optional<std::int64_t> kUnknown;

struct Case {
  std::string_view name;
  std::string arguments;
  std::optional<std::int64_t> matrix_flops;
  std::optional<std::int64_t> bytes;
};

void check(const std::vector<Case>& cases, const Hints& hints = {}) {
  for (const Case& each : cases) {
    SCOPED_TRACE(std::string(each.name) + " " + each.arguments);
    const Cost got = cost(each.name, each.arguments, hints);
    EXPECT_EQ(got.matrix_flops, each.matrix_flops);
    EXPECT_EQ(got.bytes, each.bytes);
  }
}

TEST(Nesting, FollowsFromTheName) {
  for (const char* name : {"aten::linear", "aten::conv2d", "aten::to", "aten::view", "aten::as_strided_", "aten::lstm",
                           "aten::scaled_dot_product_attention", "aten::batch_norm", "aten::empty", "MmBackward0",
                           "AddmmBackward", "autograd::engine::evaluate_function: MmBackward0", "detach"}) {
    EXPECT_EQ(classify(name).nesting, Nesting::NoWork) << name;
  }
  for (const char* name : {"aten::mm", "aten::convolution", "aten::cudnn_convolution", "aten::relu_", "aten::copy_",
                           "aten::_foreach_add_", "aten::_fused_adamw_", "triton_poi_fused_add_0"}) {
    EXPECT_EQ(classify(name).nesting, Nesting::Work) << name;
  }
  for (const char* name : {"c10d::allreduce_", "nccl:all_reduce", "gloo:broadcast", "record_param_comms"}) {
    EXPECT_EQ(classify(name).nesting, Nesting::Communication) << name;
  }
  for (const char* name : {"", "mm", "aten::", "aten::_", "aten::no_such", "mine::mm", "123"}) {
    EXPECT_EQ(classify(name).nesting, Nesting::Unknown) << name;
  }
  EXPECT_TRUE(classify("aten::convolution_backward").matrix);
  EXPECT_FALSE(classify("aten::_thnn_fused_lstm_cell").matrix);
}

TEST(Nesting, OnlyARepeatOrALoopDelegates) {
  EXPECT_TRUE(delegates("aten::mm", "aten::mm"));
  EXPECT_TRUE(delegates("aten::_foreach_addcdiv_", "aten::addcdiv_"));
  EXPECT_TRUE(delegates("aten::_foreach_norm", "aten::linalg_vector_norm"));
  EXPECT_FALSE(delegates("aten::_foreach_norm", "aten::zero_"));
  EXPECT_FALSE(delegates("aten::addmm", "aten::copy_"));
}

TEST(Cost, UnknownIsNotZero) {
  check({{"no_such", "fp32(2)", kUnknown, kUnknown},
         {"einsum", "_ {(2)+(2)}", kUnknown, kUnknown},
         {"mm", "", kUnknown, kUnknown},
         {"add", "", 0, kUnknown},
         {"view", "", 0, 0},
         {"mm", "(2,3) (3,5)", 60, kUnknown},
         {"mm", "fp32(0,3) fp32(3,5)", 0, 60},
         {"mm", "fp32(2,3) fp32(4,5)", kUnknown, kUnknown},
         {"mm", "fp32(2,1) fp32(4,5)", kUnknown, kUnknown},
         {"mm", "fp32(7,2,3) fp32(3,5)", kUnknown, kUnknown},
         {"mm", "fp32(-2,3) fp32(3,5)", kUnknown, kUnknown},
         {"mm", "int8(4194304,4194304) int8(4194304,4194304)", kUnknown, 3LL << 44}});
}

TEST(Cost, Products) {
  check({{"mm", "fp32(2,3) fp32(3,5)", 60, 4 * (6 + 15 + 10)},
         {"addmm", "bf16(5) bf16(2,3) bf16(3,5) 1 1", 60, 2 * (5 + 6 + 15 + 10)},
         {"addmm", "bf16(5) bf16(2,3) bf16(3,5) 0 1", 60, 2 * (6 + 15 + 10)},
         {"addmm_", "fp32(2,5) fp32(2,3) fp32(3,5) 1 1", 60, 4 * (6 + 15 + 20)},
         {"bmm", "fp32(7,2,3) fp32(7,3,5:0,5,1)", 7 * 60, 4 * (42 + 15 + 70)},
         {"addbmm", "fp32(2,5) fp32(7,2,3) fp32(7,3,5) 1 1", 7 * 60, 4 * (10 + 42 + 105 + 10)},
         {"matmul", "fp32(4,1,2,3) fp32(7,3,5)", 28 * 60, 4 * (24 + 105 + 280)},
         {"linear", "fp32(7,2,3) fp32(5,3) _", 7 * 60, 4 * (42 + 15 + 70)},
         {"mv", "fp64(2,3) fp64(3)", 12, 8 * (6 + 3 + 2)},
         {"_int_mm", "int8(2,3) int8(3,5)", 60, 6 + 15 + 40},
         {"_scaled_mm", "fp8(2,3) fp8(3,5) fp32() fp32() _ _ 15 False", 60, 6 + 15 + 8 + 20},
         {"_grouped_mm", "bf16(20,3) bf16(4,3,5) int32(4) _ _", 600, 2 * (60 + 60 + 100)},
         {"_grouped_mm", "bf16(3,20) bf16(20,5) int32(4) _ _", 600, 2 * (60 + 100 + 60)}});
  EXPECT_EQ(cost("addmm", "fp32(5) fp32(2,3) fp32(3,5) 1 1").flops, 70);
  EXPECT_EQ(cost("_scaled_mm", "fp8(2,3) fp8(3,5) fp32() fp32() _ _ 15 False").dtype, DType::Float8);
}

TEST(Cost, EveryLevelOfAConvolutionAgrees) {
  // Stride 2, padding 1 and dilation 3 take 20 to 8; each order of the three gives another size.
  const std::string tensors = "fp32(2,6,20,20) fp32(4,3,3,3) ";
  constexpr int kFlops = 2 * 2 * 8 * 8 * 108;
  constexpr int kBytes = 4 * (4800 + 108 + 512);
  check({{"conv2d", tensors + "_ [2] [1] [3] 2", kFlops, kBytes},
         {"convolution", tensors + "_ [2,2] [1,1] [3,3] False [0,0] 2", kFlops, kBytes},
         {"cudnn_convolution", tensors + "[1,1] [2,2] [3,3] 2 False False True", kFlops, kBytes},
         {"miopen_convolution", tensors + "_ [1,1] [2,2] [3,3] 2 False False", kFlops, kBytes},
         {"convolution", tensors + "_ [0,0] [1,1] [3,3] False [0,0] 2", kUnknown, kUnknown},
         {"convolution", tensors + "_ [2,2] [1,1] [3,3] False [0,0] 0", kUnknown, kUnknown}});
}

TEST(Cost, ConvolutionVariants) {
  const std::string backward = "fp32(2,4,5) fp32(2,6,7) fp32(4,3,3) [4] [1] [0] [1] False [0] 2 ";
  check(
      {{"convolution", "fp32(1,4,5) fp32(4,3,3) _ [2] [1] [1] True [1] 2", 2 * 5 * 36, 4 * (20 + 36 + 60)},
       {"convolution", "fp32(1,2,8,8) fp32(3,2,1,1) _ [2,2] [0,0] [1,1] False [0,0] 1", 2 * 16 * 6, 4 * (32 + 6 + 48)},
       {"convolution_backward", backward + "[True,True,True]", 2 * 720, 4 * (40 + 2 * 84 + 2 * 36 + 4)},
       {"convolution_backward", backward + "[False,True,False]", 720, 4 * (40 + 84 + 36)},
       {"convolution_backward", backward + "_", kUnknown, kUnknown}});
}

TEST(Cost, OldConvolutionsAreInferredFromTheirOutput) {
  const std::string values = " _ _ _ _ _ _ _";
  check({{"convolution", "fp32(2,6,7) fp32(4,3,3)" + values, kUnknown, kUnknown},
         {"cudnn_convolution_transpose", "fp32(2,6,7) fp32(6,2,3)" + values, 2 * 14 * 36, kUnknown}});
  const TensorSpec output = parse_tensor("fp32(2,4,5)");
  check({{"convolution", "fp32(2,6,7) fp32(4,3,3)" + values, 720, 4 * (84 + 36 + 40)},
         {"convolution", "fp32(2,6,3) fp32(6,2,3)" + values, 2 * 6 * 36, 4 * (36 + 36 + 40)},
         // With as many channels in as out, only the call beneath says whether it is transposed.
         {"convolution", "fp32(2,4,7) fp32(4,4,3)" + values, kUnknown, kUnknown},
         {"cudnn_convolution", "fp32(2,4,7) fp32(4,4,3)" + values, 2 * 10 * 48, 4 * (56 + 48 + 40)}},
        {.output = &output});
  const auto above = parse_arguments("fp32(2,6,7) fp32(2,4,5) fp32(4,3,3)");
  check({{"cudnn_convolution_backward_input", "_ fp32(2,4,5) fp32(4,3,3)", 720, 4 * (84 + 36 + 40)},
         {"cudnn_convolution_backward_weight", "_ fp32(2,4,5) fp32(2,6,7)", 720, 4 * (84 + 36 + 40)}},
        {.enclosing = above});
}

TEST(Cost, AttentionInBothLayouts) {
  // 6 query heads share 2 key heads; 10 queries, 20 keys, width 8.
  const std::string heads = "bf16(1,6,10,8) bf16(1,2,20,8) bf16(1,2,20,8) ";
  const std::string packed = "bf16(10,6,8) bf16(20,2,8) bf16(20,2,8) ";
  const std::string positions = "bf16(1,10,6,8) bf16(1,20,2,8) bf16(1,20,2,8) ";
  const std::string backward = "bf16(1,6,10,8) " + heads;
  constexpr int kFlops = 4 * 6 * 10 * 20 * 8;
  constexpr int kBytes = 2 * (2 * 480 + 2 * 320);
  check({{"_scaled_dot_product_flash_attention", heads + "0. False False _", kFlops, kBytes},
         {"_scaled_dot_product_flash_attention_for_cpu", heads + "0. True _ _", kFlops / 4, kBytes},
         {"_scaled_dot_product_cudnn_attention", heads + "_ True 0. False False _", kFlops, kBytes},
         {"_scaled_dot_product_efficient_attention", heads + "bf16(1,6,10,20:0,0,20,1) True 0. False _", kFlops,
          kBytes + 400},
         {"_flash_attention_forward", positions + "_ _ 10 20 0. True False _ -1", kFlops * 3 / 4, kBytes},
         {"_efficient_attention_forward", positions + "_ _ _ _ _ 0. 1 True", kFlops / 4, kBytes},
         {"_scaled_dot_product_flash_attention_backward", backward + "bf16(1,6,10,8) fp32(1,6,10) _ _ 10 20 0. True",
          kFlops * 15 / 8, 2 * kBytes},
         {"scaled_dot_product_attention", "fp32(3,10,8) fp32(3,20,8) fp32(3,20,4) _ 0. False", 2 * 600 * 12,
          4 * (240 + 480 + 240 + 120)},
         // Not recorded: whether it is causal, and the lengths of packed sequences.
         {"_scaled_dot_product_flash_attention", heads + "_ _ _ _", kUnknown, kBytes},
         {"_flash_attention_forward", positions + "_ _ 10 20 0. True False _ _ _ int32(1)", kUnknown, kBytes},
         {"_flash_attention_forward", "bf16(10,6,8) bf16(20,2,8) bf16(20,2,8) int32(3) int32(3) 6 10 0. False",
          kUnknown, kBytes},
         // Two sequences that are both as long as the longest, so each has a quarter of the pairs.
         {"_flash_attention_forward", packed + "int32(3) int32(3) 5 10 0. False", kFlops / 2, kBytes},
         {"flash_attn::_flash_attn_varlen_forward", packed + "int32(3) int32(3) 5 10 0. 1. True -1 -1", kFlops * 3 / 8,
          kBytes},
         {"flash_attn_3::_flash_attn_forward",
          packed + "_ _ _ _ int32(3) int32(3) _ _ _ 5 10 _ _ _ _ _ _ _ _ _ _ False -1 -1 0", kFlops / 2, kBytes}});
}

TEST(Cost, FusedAttentionRecomputesItsScores) {
  const std::string tensors = "bf16(1,2,16,8) bf16(1,2,16,8) bf16(1,2,16,8) ";
  const Cost forward = cost("_scaled_dot_product_flash_attention", tensors + "0. True");
  const Cost backward = cost("_scaled_dot_product_flash_attention_backward",
                             "bf16(1,2,16,8) " + tensors + "bf16(1,2,16,8) _ _ _ 16 16 0. True");
  EXPECT_EQ(forward.recomputed_flops, 0);
  EXPECT_EQ(backward.matrix_flops.value() - backward.recomputed_flops, 2 * forward.matrix_flops.value());
}

TEST(Cost, PackedElementsHoldSeveralValues) {
  // 2 x 64 by 64 x 16, however it is stored.
  constexpr int kFlops = 2 * 2 * 64 * 16;
  const std::string fp4 = "c10::Float4_e2m1fn_x2";
  const std::string left = fp4 + "(2,32) ";
  check({{"_scaled_mm", left + fp4 + "(32,16) fp8(8) fp8(64) _ _ 15 False", kFlops, 64 + 512 + 72 + 64},
         {"_scaled_mm_v2", left + fp4 + "(32,16) {} _ _ {} _ _ _ 15 [] False", kFlops, 64 + 512 + 64},
         {"_scaled_grouped_mm", left + fp4 + "(2,32,16) _ _ int32(2) _ _ 15", kFlops, 64 + 1024 + 64},
         {"_scaled_grouped_mm_v2", left + fp4 + "(2,32,16) {} _ _ {} _ _ int32(2) _ 15", kFlops, 64 + 1024 + 64},
         {"_weight_int4pack_mm", "bf16(2,64) int32(2,2,32,1) 32 bf16(2,16,2)", kFlops, 256 + 512 + 128 + 64},
         {"_weight_int4pack_mm_for_cpu", "bf16(2,64) uint8(16,32) 32 bf16(2,16,2)", kFlops, 256 + 512 + 128 + 64},
         {"_dyn_quant_matmul_4bit", "fp32(2,64) uint8(600) 32 64 16", kFlops, 512 + 600 + 128}});
}

TEST(Cost, RecurrentWeightsComeFromTheListOrTheSizes) {
  // A two-layer bidirectional LSTM: 5 steps, batch 3, 7 inputs, 4 hidden.
  const std::string list =
      "{(16,7)+(16,4)+(16)+(16)+(16,7)+(16,4)+(16)+(16)+(16,8)+(16,4)+(16)+(16)+(16,8)+(16,4)+(16)+(16)}";
  const std::string states = " 4 fp32(864) fp32(4,3,4) fp32(4,3,4) ";
  const std::string sizes = "2 4 0 2 False 0. True True [] _";
  const std::string backward = "fp32(5,3,7) {}" + states + "fp32(5,3,8) fp32(5,3,8) _ _ " + sizes + " uint8(9) ";
  constexpr int kWeights = 2 * 16 * (7 + 4 + 8 + 4);
  constexpr int kBytes = 4 * (105 + kWeights + 120);
  check({{"_cudnn_rnn", "fp32(5,3,7) " + list + states + sizes, 30 * kWeights, kBytes},
         {"_cudnn_rnn", "fp32(5,3,7) {}" + states + sizes, 30 * kWeights, kBytes},
         {"_cudnn_rnn", "fp32(15,7) " + list + states, 30 * kWeights, kUnknown},
         {"_cudnn_rnn_backward", backward + "[True,True,True,True]", 60 * kWeights, 2 * kBytes},
         {"_cudnn_rnn_backward", backward + "[True,True,True,False]", 30 * kWeights, 2 * kBytes - 4 * kWeights},
         // Projected to 2: the state and the next layer's input shrink, and a third matrix appears.
         {"_cudnn_rnn", "fp32(5,3,7) {} 5 _ fp32(2,3,2) _ 2 4 2 2 False 0. True False", 30 * (16 * 13 + 16),
          4 * (105 + 224 + 30)},
         {"miopen_rnn", "fp32(5,3,7) {} 4 fp32(1,3,4) _ 3 4 1 False 0. True False", 30 * 12 * 11, 4 * (105 + 132 + 60)},
         {"_thnn_fused_lstm_cell", "fp32(3,16) fp32(3,16) fp32(3,4) _ _", 0, 4 * (48 + 48 + 12 + 72)},
         {"_thnn_fused_gru_cell_backward", "fp32(3,4) fp32(3,20) True", 0, 4 * (12 + 60 + 84)}});
}

TEST(Cost, PointwiseTraffic) {
  check({{"add", "fp32(8,4) fp32(4) 1", 0, 4 * (32 + 4 + 32)},
         {"add", "fp32(8,4) fp32(8,4:0,0) 1", 0, 4 * (32 + 1 + 32)},
         {"add", "fp32(8,4:1,1) fp32(8,4) 1", 0, 4 * (11 + 32 + 32)},
         {"add", "fp32(8,4) fp32(8,4) 1 fp32(8,4)", 0, 4 * 96},
         {"add_", "bf16(8,4) fp32(8,4) 1", 0, 2 * 64 + 4 * 32},
         {"add", "bf16(8,4) fp32(8,4) 1", 0, 2 * 32 + 4 * 64},
         {"mul", "bf16(8,4) fp64()", 0, 2 * 64},
         {"mul", "int64(8) fp64()", 0, 8 * 8 + 4 * 8},
         {"mul", "int64(8) 0.5", 0, 8 * 8 + 4 * 8},
         {"div", "int64(8) int64(8) _", 0, 8 * 24},
         {"gt", "fp32(8) 0", 0, 4 * 8 + 8},
         {"where", "bool(8) fp16(8) fp16(8)", 0, 8 + 2 * 24},
         {"copy_", "bf16(8,4) fp32(4) False", 0, 2 * 32 + 4 * 4},
         {"zero_", "fp32(8)", 0, 32},
         {"native_dropout", "fp32(8) 0.1 True", 0, 64 + 8},
         {"arange", "0 10 3 int64(0)", 0, 32},
         {"add", "fp32(8,4) fp32(8) 1", 0, kUnknown}});
  const Cost compiled = cost("triton_poi_fused_add_0", "bf16(8) bf16(8) fp32(2) 8");
  EXPECT_EQ(compiled.bytes, 40);
  EXPECT_EQ(compiled.flops, kUnknown);
  EXPECT_EQ(compiled.matrix_flops, 0);
  EXPECT_EQ(cost("triton_tem_fused_mm_0", "bf16(8,8)").matrix_flops, kUnknown);
}

TEST(Cost, ReductionsAndNormalisation) {
  check({{"sum", "fp32(8,4) _", 0, 4 * 33},
         {"sum", "int32(8,4) 3", 0, 4 * 33},
         {"prod", "int32(8,4) _", 0, 4 * 32 + 8},
         {"sum", "fp32(8,4) [0] True _", 0, 4 * 36},
         {"sum", "bool(8,4) [-1] False _", 0, 32 + 8 * 8},
         {"sum", "fp32(8,4) _ _ _", 0, kUnknown},
         {"max", "fp32(8,4) 1 False", 0, 4 * 40 + 8 * 8},
         {"max", "fp32(8,4) fp32(8,4)", 0, kUnknown},
         {"max_pool2d_with_indices", "fp32(1,2,8,8) [3,3] [2,2] [0,0] [1,1] True", 0, 4 * 128 + 12 * 32},
         {"avg_pool2d", "fp32(1,2,8,8) [2,2] [] [0,0] False", 0, 4 * (128 + 32)},
         {"nll_loss_forward", "fp32(8,1000) int64(8) _ 1 -100", 0, 8 * 12 + 4},
         {"nll_loss_backward", "fp32() fp32(8,1000) int64(8) _ 1 -100 fp32()", 0, 4 + 64 + 32000},
         {"native_batch_norm", "bf16(2,3,4) fp32(3) fp32(3) fp32(3) fp32(3) True", 0, 2 * 48 + 4 * 12},
         {"cudnn_batch_norm_backward", "fp32(2,3,4) fp32(2,3,4) fp32(3)", 0, 4 * (72 + 9)},
         {"native_layer_norm", "fp32(8,4) [4] fp32(4) fp32(4) 1e-5", 0, 4 * 72},
         {"_softmax", "fp16(8,4) -1 True", 0, 6 * 32}});
  EXPECT_EQ(cost("sum", "fp32(8,4) _ _ _").flops, 32);
}

TEST(Cost, GathersCountWhatIsGathered) {
  check({{"embedding", "fp32(1000,4) int64(2,3)", 0, 4 * 48 + 48},
         {"embedding", "fp32(2,4) int64(2,3)", 0, 4 * (8 + 24) + 48},
         {"embedding_dense_backward", "fp32(2,3,4) int64(2,3) 1000 -1 False", 0, 4 * 4024 + 48},
         {"_embedding_bag", "fp32(1000,4) int64(6) int64(3) False 0 False _ True", 0, 4 * (24 + 8) + 8 * 9},
         {"gather", "fp32(1000,4) 0 int64(2,4) False", 0, 16 * 8},
         {"index_add_", "fp32(1000,4) 0 int32(2) fp32(2,4) 1", 0, 8 + 4 * 24},
         {"index", "fp32(1000,4) _", 0, kUnknown},
         {"cat", "{(2,3)+(0)+(2,5)} _", 0, 4 * 32},
         {"cat", "{} 0", 0, kUnknown}});
  const TensorSpec output = parse_tensor("fp32(3,4)");
  check({{"cat", "{} 0", 0, 4 * 24}, {"index", "fp32(1000,4) _", 0, 4 * 24}}, {.output = &output});
}

TEST(Cost, ListsAreFlaggedAsAssumed) {
  const std::string list = "{(2,4)+(2)} ";
  const std::string adam = "0.1 0.9 0.99 0. 1e-8 False";
  check({{"_foreach_add_", list + list + "-0.1", 0, 4 * 30},
         {"_foreach_sqrt", list, 0, 4 * 20},
         {"_foreach_norm", list + "2 _", 0, 4 * 12},
         {"_fused_adam_", list + list + list + list + "{} {()+()} " + adam, 0, 4 * 70},
         {"_fused_sgd_", list + list + "{} 0. 0.", 0, 4 * 30},
         {"_foreach_add_", "{} {} -0.1", 0, kUnknown}});
  EXPECT_FALSE(cost("_foreach_sqrt", list).assumption.empty());
  EXPECT_TRUE(cost("_foreach_sqrt", "{fp32(2)}").assumption.empty());
  EXPECT_EQ(cost("_foreach_sqrt", list, {.list_dtype = DType::BFloat16}).bytes, 2 * 20);

  const std::vector parameters{parse_tensor("bf16(2,4)"), parse_tensor("bf16(2)")};
  check({{"_foreach_add_", "{} {} -0.1", 0, 2 * 30},
         {"_fused_adamw_", "{} {} {} {} {} {} " + adam, 0, 2 * 70},
         {"_fused_sgd_", "{} {} {} 0. 0.9", 0, 2 * 50},
         {"_foreach_add_", "{} 1", 0, kUnknown}},
        {.parameters = parameters});
}

}  // namespace
}  // namespace eaves::ops
