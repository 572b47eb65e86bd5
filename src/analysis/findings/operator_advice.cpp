#include "operator_advice.h"

#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

/// In FLOP/byte: a square fp32 matrix multiplication of size 300.
constexpr double kLargeProductIntensity = 50;

/// Whether the last two sizes of every matrix in "fp32[8,128] fp32[128,64]" are multiples of `unit`.
bool is_aligned(std::string_view shapes, std::int64_t unit) {
  for (const std::string_view tensor : split_list(shapes, ']')) {
    const std::vector<std::string_view> sizes = split_list(tensor.substr(tensor.find('[') + 1));
    for (std::size_t at = sizes.size() - 2; sizes.size() > 1 && at < sizes.size(); ++at) {
      const std::int64_t size = parse_integer(sizes[at]).value_or(0);
      // XLA puts a batch dimension anywhere.
      const bool may_be_batch = sizes.size() > 2 && size < unit / 4;
      if (size % unit != 0 && !may_be_batch) return false;
    }
  }
  return true;
}

bool is_half(const RooflinePoint& point) { return point.precision == "bf16" || point.precision == "fp16"; }

std::string_view product_advice(const RooflinePoint& worst, const JobStep& step) {
  const bool pytorch = step.first().framework == Framework::PyTorch;
  if (worst.intensity() <= kLargeProductIntensity)
    return "The matrices are small or thin: use a larger batch, or merge projections that share an input.";
  if (!step.first().mean_step.on_gpu()) return "The matrices are large, so the BLAS library is the limit: try another.";
  if (!is_aligned(worst.shapes, 64)) return "Pad the matrices' sizes to multiples of 64.";
  if (pytorch && !step.recompiles())
    return "The matrices are large and aligned; torch.compile(mode=\"max-autotune\") tries other kernels.";
  return "The matrices are large and aligned, so the library's kernel is the limit.";
}

std::string_view pytorch_advice(const SlowOperator& slow, const JobStep& step) {
  const RooflinePoint& worst = *slow.worst;
  const bool on_gpu = step.first().mean_step.on_gpu();
  if (worst.name.starts_with("triton_"))
    return "It is already compiled; torch.compile(mode=\"max-autotune\") tries other tile sizes.";
  if (worst.name.starts_with("cpp_fused")) return "It is already compiled. `eaves tune` can reduce its page faults.";
  if (worst.family == "attention" && (contains(worst.name, "flash") || contains(worst.name, "cudnn")))
    return "It is already fused. Compare backends with sdpa_kernel; long sequences and a head size of 128 run best.";
  if (worst.family == "foreach")
    return contains(worst.name, "_fused_") ? "It is already fused." : "Use the fused optimizer (fused=True).";
  if (slow.limit == Limit::Overhead)
    return "Its calls are too small to fill the device; a larger batch would spread their fixed cost.";
  if (worst.family == "convolution" && worst.channels_last)
    return on_gpu ? "It is already channels-last. Try torch.backends.cudnn.benchmark = True."
                  : "It is already channels-last, so the library's kernel is the limit.";
  if (worst.family == "convolution") {
    return on_gpu ? "Try channels_last and torch.backends.cudnn.benchmark = True."
                  : "Try channels_last, which avoids converting the memory format around every call.";
  }
  if (worst.family == "attention") {
    return is_half(worst)
               ? "Meet FlashAttention's conditions: a head size of 64 or 128, and is_causal instead of a mask."
               : "FlashAttention needs 16-bit inputs.";
  }
  if (worst.matrix_flops > 0) return product_advice(worst, step);
  if (worst.family == "gather")
    return "Scattered memory access is slow: sort the indices, or use sparse gradients for large embeddings.";
  if (step.recompiles()) return "Keep its inputs contiguous.";
  return on_gpu ? "Fuse it with adjacent operators (torch.compile), and keep its inputs contiguous."
                : "Fuse it with adjacent operators (torch.compile). `eaves tune` can also reduce its page faults.";
}

/// For TensorFlow and JAX.
std::string_view graph_advice(const SlowOperator& slow, const JobStep& step) {
  const RooflinePoint& worst = *slow.worst;
  const bool jax = step.first().framework == Framework::Jax;
  if (slow.limit == Limit::Overhead) {
    return jax ? "Its calls are too small to fill the device: use a larger batch, or jax.vmap instead of a loop."
               : "Its calls are too small to fill the device: use a larger batch, or jit_compile=True.";
  }
  if (worst.family == "convolution")
    return is_half(worst) ? "Use a larger batch." : "Use 16-bit inputs or a larger batch.";
  if (worst.family == "attention")
    return "It is already fused. It runs best with long sequences, a head size of 128 and no dropout.";
  if (worst.matrix_flops > 0) return product_advice(worst, step);
  if (worst.family == "gather") return "Scattered memory access is slow: sort the indices, or gather whole rows.";
  if (jax || contains(worst.name, "fusion"))
    return "It is already compiled; avoid transposes and dtype casts around it.";
  return "Fuse it with adjacent operators (jit_compile=True).";
}

}  // namespace

std::string_view advice_for(const SlowOperator& slow, const JobStep& step) {
  return step.first().framework == Framework::PyTorch ? pytorch_advice(slow, step) : graph_advice(slow, step);
}

}  // namespace eaves::analysis
