// Operators known by name alone: wrappers, whose children do the work, and communication.
#include <algorithm>
#include <array>

#include "pointwise.h"
#include "table.h"

namespace eaves::ops {
namespace {

constexpr std::string_view kWrappersMethod = "the operators beneath it do the work";
constexpr Rule kWrapper{Family::Other, kWrappersMethod};
constexpr Rule kProducts{Family::Contraction, kWrappersMethod, nullptr, true};
constexpr Rule kConvolutions{Family::Convolution, kWrappersMethod, nullptr, true};
constexpr Rule kAttention{Family::Attention, kWrappersMethod, nullptr, true};
constexpr Rule kRecurrent{Family::Recurrent, kWrappersMethod, nullptr, true};
constexpr Rule kPointwise{Family::Pointwise, kWrappersMethod};
constexpr Rule kReductions{Family::Reduction, kWrappersMethod};
constexpr Rule kNormalizations{Family::Normalization, kWrappersMethod};
constexpr Rule kGathers{Family::Gather, kWrappersMethod};
constexpr Rule kCollective{Family::Collective, ""};

constexpr auto kWrappersRows = std::to_array<Row>({
    {"tensordot inner bilinear _trilinear chain_matmul linalg_multi_dot matrix_power linalg_matrix_power "
     "_euclidean_dist",
     &kProducts, "", 0, Nesting::NoWork},
    {"_convolution_mode _convolution_nogroup _convolution_double_backward thnn_conv2d thnn_conv_depthwise2d "
     "slow_conv3d "
     "conv_tbc conv_tbc_backward",
     &kConvolutions, "", 0, Nesting::NoWork},
    {"_scaled_dot_product_attention_math _scaled_dot_product_attention _native_multi_head_attention "
     "_transformer_encoder_layer_fwd",
     &kAttention, "", 0, Nesting::NoWork},
    {"lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell _thnn_fused_lstm_cell_backward "
     "_thnn_differentiable_lstm_cell_backward _thnn_differentiable_gru_cell_backward",
     &kRecurrent, "", 0, Nesting::NoWork},
    {"alias_copy as_strided_copy expand_copy permute_copy squeeze_copy t_copy transpose_copy unsqueeze_copy "
     "view_copy _autocast_to_reduced_precision _autocast_to_full_precision pin_memory _pin_memory item is_nonzero "
     "normal fill_diagonal float_power __iand__ __ior__ __ixor__ isclose allclose diff",
     &kPointwise, "", 0, Nesting::NoWork},
    {"sum_to_size nanmean count_nonzero linalg_norm linalg_matrix_norm linalg_vecdot frobenius_norm dist "
     "cosine_similarity pairwise_distance argsort msort adaptive_max_pool1d max_pool1d_with_indices ctc_loss "
     "poisson_nll_loss cosine_embedding_loss hinge_embedding_loss margin_ranking_loss triplet_margin_loss",
     &kReductions, "", 0, Nesting::NoWork},
    {"_batch_norm_impl_index _batch_norm_impl_index_backward special_softmax special_log_softmax _weight_norm "
     "norm_except_dim",
     &kNormalizations, "", 0, Nesting::NoWork},
    {"hstack vstack dstack column_stack flatten_dense_tensors _pad_enum _pad_circular pad_sequence "
     "_pack_padded_sequence _pack_padded_sequence_backward _pad_packed_sequence index_put _unsafe_index_put "
     "take_along_dim embedding_bag embedding_backward embedding_sparse_backward _embedding_bag_backward "
     "_embedding_bag_sparse_backward select_backward slice_backward diagonal_backward gather_backward "
     "index_select_backward masked_select_backward value_selecting_reduction_backward diagonal_scatter "
     "as_strided_scatter diag diag_embed",
     &kGathers, "", 0, Nesting::NoWork},
});

constexpr Row kWrapperRow{"", &kWrapper, "", 0, Nesting::NoWork};
constexpr Row kCollectiveRow{"", &kCollective, "", 0, Nesting::Communication};

constexpr auto kCollectivePrefixes = std::to_array<std::string_view>(
    {"c10d::", "c10d_functional::", "_c10d_functional::", "_c10d_functional_autograd::", "_dtensor::shard_dim_alltoall",
     "symm_mem::", "nccl:", "rccl:", "xccl:", "gloo:", "mpi:", "ucc:", "record_param_comms"});

constexpr auto kWrapperPrefixes = std::to_array<std::string_view>(
    {"autograd::engine::", "torch::autograd::", "torch::distributed::reducer::", "torch.distributed.ddp.reducer::",
     "Optimizer.", "ProfilerStep#", "## Call CompiledFxGraph", "Torch-Compiled Region", "TorchDynamo Cache Lookup",
     "AOTDispatcher Runtime Wrapper", "Pregraph bytecode", "CompiledFunction", "CheckpointFunction", "PythonSubclass",
     "PythonDispatchMode", "inductor::accumulate_grad_"});

// "MmBackward0", or "MmBackward" before PyTorch 1.10 and for a custom function.
bool is_autograd_node(std::string_view name) {
  return name.substr(0, name.find_last_not_of("0123456789") + 1).ends_with("Backward");
}

}  // namespace

std::span<const Row> wrapper_rows() { return kWrappersRows; }

const Row* row_by_pattern(std::string_view name) {
  const auto starts = [name](std::string_view prefix) { return name.starts_with(prefix); };
  if (std::ranges::any_of(kCollectivePrefixes, starts)) return &kCollectiveRow;
  if (const Row* row = compiled_kernel_row(name)) return row;
  if (const Row* row = transformer_engine_row(name)) return row;
  const bool detaches = name == "detach" || name == "detach_";  // Autograd records these without a namespace.
  return detaches || is_autograd_node(name) || std::ranges::any_of(kWrapperPrefixes, starts) ? &kWrapperRow : nullptr;
}

}  // namespace eaves::ops
