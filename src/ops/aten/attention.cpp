// Fused scaled dot-product attention. The unfused backend is a wrapper over matrix products and a softmax.
#include <array>

#include "attention_mask.h"
#include "builder.h"

namespace eaves::ops {
namespace {

/// Nothing if the call does not record it, or if the mask is no band.
std::optional<AttentionMask> mask_of(const Builder& op) {
  if (op.declares("custom_mask_type")) {
    const auto type =
        op.integer("custom_mask_type");  // 0 is none, 1 causal from the top left, 2 from the bottom right.
    if (!type) return std::nullopt;
    AttentionMask mask{.bottom_right = *type == 2};
    if (*type != 0) mask.right = 0;
    // This window counts the query's own position.
    if (const std::int64_t window = op.integer("window").value_or(0); window > 0) mask.left = window - 1;
    return mask;
  }
  const std::optional<bool> causal = op.flag("is_causal");
  if (!causal || op.integer("chunk") > 0) return std::nullopt;
  return AttentionMask{.left = window_side(op, "window_left"),
                       .right = *causal ? 0 : window_side(op, "window_right"),
                       .bottom_right = op.option("bottom_right")};
}

/// With a chunk size, each chunk of the sequence attends only to itself.
std::int64_t twice_attended_pairs(const Builder& op, const AttentionMask& band, std::int64_t queries,
                                  std::int64_t keys) {
  if (!op.declares("chunk_size")) return twice_visible_pairs(band, queries, keys);
  const std::int64_t chunk = required(op.integer("chunk_size"));
  require(chunk > 0 && queries == keys);
  return checked_add(checked_multiply(queries / chunk, twice_visible_pairs(band, chunk, chunk)),
                     twice_visible_pairs(band, queries % chunk, queries % chunk));
}

/// A product of the scores' size is 2 FLOPs for each of `product`. The forward pass has `count` of them. The backward
/// pass has twice as many for the gradients, and half as many to rebuild the scores.
void add_products(Builder& op, std::int64_t count, const Product& product, int share) {
  const bool backward = op.declares("grad");
  op.matrix((backward ? 4 : 2) * count, product, share);
  if (backward) op.matrix_again(count, product, share);
}

/// No trace records the lengths of packed sequences. They are known if all are as long as the longest.
std::optional<std::int64_t> common_length(const Builder& op, std::string_view tensor, std::string_view longest) {
  const TensorSpec* starts = op.find_tensor("cum_seq_q");
  const std::optional<std::int64_t> length = op.integer(longest);
  const Shape& dims = op.tensor(tensor).dims;
  if (starts == nullptr || starts->dims.size() != 1 || !length || *length <= 0) return std::nullopt;
  const std::int64_t tokens = element_count(slice(dims, 0, dims.size() - 2));
  return tokens == checked_multiply(starts->dims[0] - 1, *length) ? length : std::nullopt;
}

void add_packed_work(Builder& op, bool backward) {
  const std::optional<std::int64_t> queries = common_length(op, "query", "max_q");
  const std::optional<std::int64_t> keys = common_length(op, "key", "max_k");
  const std::optional<AttentionMask> band = mask_of(op);
  if (!queries || !keys || !band || op.find_tensor("key_lengths") != nullptr) return op.matrix_flops_unknown();
  const Shape& query = op.tensor("query").dims;
  const std::int64_t sequences = op.tensor("cum_seq_q").dims[0] - 1;
  const Product scores =
      flatten(op.whole(Shape{sequences, query.end()[-2], twice_visible_pairs(*band, *queries, *keys)}));
  for (const std::int64_t width : {query.back(), op.tensor("value").dims.back()})
    add_products(op, 1, join(scores, {op.whole(width)}), 2);
  op.vector(backward ? kSoftmaxBackwardFlops : kSoftmaxFlops, scores, 2);
}

// Sequences that are laid end to end, as [tokens, heads, width], or padded.
void packed(Builder& op, bool backward) {
  add_packed_work(op, backward);
  for (const std::string_view role : {"query", "key", "value", "out", "grad"}) op.use_whole(role);
  if (backward) {
    for (const std::string_view role : {"query", "key", "value"}) {
      op.result(op.whole(op.tensor(role).dims), op.tensor(role).dtype);
    }
    return;
  }
  Shape out = op.tensor("query").dims;
  out.back() = op.tensor("value").dims.back();
  op.result(op.whole(out), op.tensor("query").dtype);
}

void attention(Builder& op) {
  const TensorSpec& query = op.tensor("query", 3);
  const TensorSpec& key = op.tensor("key", 3);
  const TensorSpec& value = op.tensor("value", 3);
  const bool backward = op.declares("grad");
  op.runs_in(query.dtype);
  if (op.find_tensor("cum_seq_q") != nullptr || op.find_tensor("key_lengths") != nullptr) {
    packed(op, backward);
    return;
  }

  // [batch..., heads, positions, width], or with heads and positions exchanged.
  const bool positions_first = op.option("positions_first");
  const int heads_at = positions_first ? -2 : -3;
  const int positions_at = positions_first ? -3 : -2;
  const Dims batch = op.factors(slice(query.dims, 0, query.dims.size() - 3));
  const std::int64_t key_heads = key.dims.end()[heads_at];
  const int heads = op.factor(key_heads);
  const int sharing = op.factor(exact_divide(query.dims.end()[heads_at], key_heads));  // Query heads a key head.
  const std::optional<AttentionMask> band = mask_of(op);
  // What a query sees of a band depends on its position, which a part of the queries would lose.
  const int queries = op.factor(query.dims.end()[positions_at],
                                band && !band->hides_pairs() ? FactorKind::Parallel : FactorKind::Unsplittable);
  const int keys = op.whole(key.dims.end()[positions_at]);
  const int width = op.whole(query.dims.back());
  const int value_width = value.dims.back() == query.dims.back() ? width : op.whole(value.dims.back());
  const auto shaped = [&](const Product& head, int positions, int last) {
    return join(batch, positions_first ? Dims{{positions}, head, {last}} : Dims{head, {positions}, {last}});
  };
  const Dims query_dims = shaped({heads, sharing}, queries, width);
  const Dims key_dims = shaped({heads}, keys, width);
  const Dims value_dims = shaped({heads}, keys, value_width);
  const Dims out_dims = shaped({heads, sharing}, queries, value_width);
  Dims scores = join(batch, {{heads, sharing}, {queries}, {keys}});

  require(key.dims.back() == query.dims.back());
  op.use("query", query_dims);
  op.use_broadcast("key", key_dims);
  op.use_broadcast("value", value_dims);
  op.use_broadcast("mask", scores);
  if (backward) {
    op.use("grad", out_dims);
    op.use("out", out_dims);
    for (const Dims& dims : {query_dims, key_dims, value_dims}) op.result(dims, query.dtype);
  } else {
    op.result(out_dims, query.dtype);
    op.keep(statistics_dtype(query.dtype), flatten(slice(scores, 0, scores.size() - 1)));  // Each row's log-sum-exp.
    if (const TensorSpec* mask = op.find_tensor("mask"); mask != nullptr && mask->dtype == DType::Bool) {
      op.keep(query.dtype, flatten(op.broadcast_dims(*mask, scores)));  // The kernels take a mask that they can add.
      op.notes().saves = "query key value out";
    }
  }

  if (!band) {
    op.matrix_flops_unknown();
    return;
  }
  const int share = band->hides_pairs() ? 2 : 1;
  if (band->hides_pairs()) {
    const int pairs = op.whole(twice_attended_pairs(op, *band, op.size_of({queries}), op.size_of({keys})));
    scores = join(batch, {{heads, sharing}, {pairs}});
  }
  if (value_width == width) {
    add_products(op, 2, join(flatten(scores), {width}), share);
  } else {
    for (const int inner : {width, value_width}) add_products(op, 1, join(flatten(scores), {inner}), share);
  }
  op.vector(backward ? kSoftmaxBackwardFlops : kSoftmaxFlops, flatten(scores), share);
}

constexpr Rule kAttentionForward{
    Family::Attention, "two products and a softmax for each pair that the mask lets through", attention, true};
constexpr Rule kAttentionBackward{Family::Attention, "2.5 times the forward products", attention, true};

// FlashAttention, in PyTorch or in its own packages, aligns a mask to the bottom right. The other kernels follow
// scaled_dot_product_attention, which aligns it to the top left and gives FlashAttention only square causal masks.
constexpr auto kAttentionRows = std::to_array<Row>({
    {"scaled_dot_product_attention", &kAttentionForward, "query key value mask _ is_causal", 0, Nesting::NoWork},
    {"_scaled_dot_product_flash_attention", &kAttentionForward, "query key value _ is_causal bottom_right=True"},
    {"_scaled_dot_product_flash_attention_for_cpu", &kAttentionForward, "query key value _ is_causal mask"},
    {"_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention", &kAttentionForward,
     "query key value mask _ _ is_causal"},
    {"_scaled_dot_product_fused_attention_overrideable", &kAttentionForward, "query key value mask _ is_causal"},
    {"_flash_attention_forward", &kAttentionForward,
     "query key value cum_seq_q _ max_q max_k _ is_causal _ _ window_left window_right key_lengths "
     "positions_first=True bottom_right=True"},
    {"_flash_attention_forward_no_dropout_inplace", &kAttentionForward,
     "_ query key value cum_seq_q _ max_q max_k _ is_causal _ _ window_left window_right key_lengths "
     "positions_first=True bottom_right=True"},
    {"_efficient_attention_forward", &kAttentionForward,
     "query key value mask cum_seq_q _ max_q max_k _ custom_mask_type _ _ key_lengths window positions_first=True"},
    {"_cudnn_attention_forward", &kAttentionForward, "query key value mask cum_seq_q _ _ _ _ _ is_causal"},
    {"flash_attn::_flash_attn_forward", &kAttentionForward,
     "query key value _ _ is_causal window_left window_right positions_first=True bottom_right=True"},
    {"flash_attn_3::_flash_attn_forward", &kAttentionForward,
     "query key value _ _ _ _ cum_seq_q _ _ _ key_lengths max_q max_k _ _ _ _ _ _ _ _ _ _ is_causal window_left "
     "window_right "
     "chunk positions_first=True bottom_right=True"},
    {"flash_attn::_flash_attn_varlen_forward", &kAttentionForward,
     "query key value cum_seq_q _ max_q max_k _ _ is_causal window_left window_right _ _ _ _ _ key_lengths "
     "bottom_right=True"},
    // PyTorch has no names for these, which are in graphs built from a config.
    {"eaves::windowed_attention", &kAttentionForward, "query key value window_left window_right is_causal=False"},
    {"eaves::chunked_attention", &kAttentionForward, "query key value chunk_size is_causal=True"},

    {"_scaled_dot_product_flash_attention_backward", &kAttentionBackward,
     "grad query key value out _ _ _ _ _ _ is_causal bottom_right=True"},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", &kAttentionBackward,
     "grad query key value out _ _ is_causal mask"},
    {"_scaled_dot_product_efficient_attention_backward", &kAttentionBackward,
     "grad query key value mask out _ _ _ _ _ is_causal"},
    {"_scaled_dot_product_cudnn_attention_backward", &kAttentionBackward,
     "grad query key value out _ _ _ mask _ _ _ _ _ is_causal"},
    {"_scaled_dot_product_fused_attention_overrideable_backward", &kAttentionBackward,
     "grad query key value mask _ out _ _ _ _ _ _ is_causal"},
    {"_flash_attention_backward", &kAttentionBackward,
     "grad query key value out _ cum_seq_q _ max_q max_k _ is_causal _ _ _ window_left window_right "
     "positions_first=True bottom_right=True"},
    {"_efficient_attention_backward", &kAttentionBackward,
     "grad query key value mask out cum_seq_q _ max_q max_k _ _ _ _ custom_mask_type _ _ _ window "
     "positions_first=True"},
    {"_cudnn_attention_backward", &kAttentionBackward,
     "grad query key value out _ _ _ mask cum_seq_q _ _ _ _ is_causal"},
    {"flash_attn::_flash_attn_backward", &kAttentionBackward,
     "grad query key value out _ _ _ _ _ _ is_causal window_left window_right positions_first=True bottom_right=True"},
    {"flash_attn_3::_flash_attn_backward", &kAttentionBackward,
     "grad query key value out _ cum_seq_q _ _ key_lengths max_q max_k _ _ _ _ is_causal window_left window_right "
     "positions_first=True bottom_right=True"},
    {"flash_attn::_flash_attn_varlen_backward", &kAttentionBackward,
     "grad query key value out _ _ _ _ cum_seq_q _ max_q max_k _ _ is_causal window_left window_right "
     "bottom_right=True"},
});

}  // namespace

std::span<const Row> attention_rows() { return kAttentionRows; }

}  // namespace eaves::ops
