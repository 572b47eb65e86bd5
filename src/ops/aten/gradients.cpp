// These follow PyTorch's derivatives.yaml, and the fused kernels that it runs on a GPU.
#include "gradients.h"

#include <array>
#include <unordered_map>

#include "table.h"

namespace eaves::ops {
namespace {

using enum Backward;

constexpr auto kGradientsRows = std::to_array<GradientRow>({
    {"add sub rsub clone", "", Passes},
    {"cat concat concatenate stack sum", "", Free},
    {"neg to _to_copy type_as mean cumsum flip roll tril triu repeat repeat_interleave constant_pad_nd pad "
     "slice_scatter select_scatter fill zero ceil floor round trunc frac sign dropout feature_dropout alpha_dropout "
     "feature_alpha_dropout upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d "
     "upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d",
     "", OneKernel, 1},
    {"mul multiply outer ger", "x>y y>x"},
    {"div divide true_divide", "y x>y"},
    {"relu exp exp2 expm1 sqrt rsqrt reciprocal tan", "out"},
    {"sigmoid tanh", "out", OneKernel, 3},
    {"silu", "x", OneKernel, 9},
    {"gelu mish", "x", OneKernel, 11},
    {"where", "z"},
    {"masked_fill", "y"},
    {"native_dropout", "out1", OneKernel, 2},
    {"softmax log_softmax _softmax _log_softmax _safe_softmax", "out", OneKernel, 4},
    {"amax amin std logsumexp linalg_vector_norm norm prod cumprod logcumsumexp", "input out"},
    {"topk sort", "out1"},
    {"embedding index_select index", "index"},
    {"batch_norm", "input weight", OneKernel, 9},
    {"group_norm rms_norm instance_norm", "input weight", OneKernel, 9},
    {"layer_norm", "input weight", OneKernel, 13},
    {"cross_entropy_loss", "target weight", OneKernel, 4},
    {"eaves::rotary_embedding", "table", OneKernel, 3},
    {"eaves::append_shared eaves::dispatch", "", OneKernel, 1},
    {"eaves::route", "input", OneKernel, 4},
    // Frameworks weigh the experts' inner activations, which are kept anyway, so their results need not be.
    {"eaves::combine", "weight", OneKernel, 1},
    {"eaves::expert_linear", "left>right right>left", Products},
    {"linear matmul linalg_matmul mm bmm mv dot addmm baddbmm addbmm addmv", "left>right right>left", Products},
    {"conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution", "input weight",
     Products},
    {"einsum", "*", Products},
    {"scaled_dot_product_attention eaves::windowed_attention eaves::chunked_attention", "* out", Attention},
});

}  // namespace

const GradientRow* gradient_row(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const GradientRow*> rows;
    for (const GradientRow& row : kGradientsRows) {
      for (std::string_view names = row.names; !names.empty();) rows.emplace(take_word(names), &row);
    }
    return rows;
  }();
  const auto found = by_name.find(name.starts_with(kAten) ? name.substr(kAten.size()) : name);
  return found != by_name.end() ? found->second : nullptr;
}

}  // namespace eaves::ops
