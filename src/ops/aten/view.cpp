// Operators that move no data. Those that reshape have rules, which say how a split of the input carries over.
#include <algorithm>
#include <array>
#include <numeric>

#include "builder.h"
#include "pointwise.h"

namespace eaves::ops {
namespace {

void add_view(Builder& op, const Dims& from, const Dims& to) {
  op.use("input", from, Access::Aliased);
  op.result(to, op.tensor("input").dtype, Access::Aliased);
  op.runs_in(op.tensor("input").dtype);
}

// One side of a reshape, consumed from its outermost dimension inwards.
struct Side {
  Shape left;
  Dims dims = Dims(left.size());
  std::size_t at = 0;
  std::int64_t consumed = 1;

  bool done() {
    while (at < left.size() && left[at] == 1) ++at;
    return at == left.size();
  }
  void take(int factor, std::int64_t size) {
    dims[at].push_back(factor);
    left[at] /= size;
    consumed *= size;
  }
};

// Both shapes in common factors. Where they share none, as in [2, 3] to [3, 2], a split cannot carry over.
void reshape_to(Builder& op, const Shape& shape) {
  const Shape& input = op.tensor("input").dims;
  require(element_count(shape) == element_count(input));
  if (element_count(input) == 0) {
    const Dims from = op.whole(input);
    add_view(op, from, op.whole(shape));
    return;
  }
  Side from{input};
  Side to{shape};
  for (;;) {
    const bool from_done = from.done();
    const bool to_done = to.done();
    if (from_done && to_done) break;
    const std::int64_t common = from.consumed == to.consumed ? std::gcd(from.left[from.at], to.left[to.at]) : 1;
    if (common > 1) {
      const int factor = op.factor(common);
      from.take(factor, common);
      to.take(factor, common);
    } else {
      Side& behind = from.consumed <= to.consumed ? from : to;
      const std::int64_t size = behind.left[behind.at];
      behind.take(op.whole(size), size);
    }
  }
  add_view(op, from.dims, to.dims);
}

void reshape(Builder& op) {
  Shape shape = required(op.integers("size"));
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    *free = exact_divide(element_count(op.tensor("input").dims), element_count(shape));
  }
  reshape_to(op, shape);
}

void flatten_range(Builder& op) {
  const Dims dims = op.factors(op.tensor("input", 1).dims);
  const std::size_t first = axis_of(required(op.integer("start_dim")), dims.size());
  const std::size_t end = axis_of(required(op.integer("end_dim")), dims.size()) + 1;
  require(first < end);
  add_view(op, dims, join(join(slice(dims, 0, first), {flatten(slice(dims, first, end))}), slice(dims, end)));
}

void identity(Builder& op) { reshape_to(op, op.tensor("input").dims); }

void permute(Builder& op) {
  const Dims dims = op.factors(op.tensor("input").dims);
  Dims out;
  for (const std::int64_t dim : required(op.integers("dims"))) out.push_back(dims[axis_of(dim, dims.size())]);
  require(std::ranges::is_permutation(out, dims));
  add_view(op, dims, out);
}

void transpose(Builder& op) {
  const Dims dims = op.factors(op.tensor("input", 1).dims);
  Dims out = dims;
  std::swap(out[axis_of(required(op.integer("dim0")), out.size())],
            out[axis_of(required(op.integer("dim1")), out.size())]);
  add_view(op, dims, out);
}

void unsqueeze(Builder& op) {
  const Shape& input = op.tensor("input").dims;
  const std::size_t axis = axis_of(required(op.integer("dim")), input.size() + 1);
  reshape_to(op, join(join(slice(input, 0, axis), {1}), slice(input, axis)));
}

void squeeze(Builder& op) {
  const Shape& input = op.tensor("input").dims;
  std::vector<bool> named(input.size(), op.argument("dim") == nullptr);
  if (op.argument("dim") != nullptr) {
    for (const std::int64_t dim : required(op.integers("dim"))) named[axis_of(dim, input.size())] = true;
  }
  Shape shape;
  for (std::size_t i = 0; i < input.size(); ++i) {
    if (input[i] != 1 || !named[i]) shape.push_back(input[i]);
  }
  reshape_to(op, shape);
  const Dims dims = op.model().operands.front().dims;
  for (std::size_t i = 0; i < input.size(); ++i) {
    if (named[i]) op.forbid_splitting(dims[i]);  // A part of size 1 would be dropped too.
  }
}

void expand(Builder& op) {
  const Shape& input = op.tensor("input").dims;
  Shape shape = required(op.integers("size"));
  require(shape.size() >= input.size());
  for (std::size_t i = 0; i < input.size(); ++i) {
    std::int64_t& size = shape[shape.size() - input.size() + i];
    if (size == -1) size = input[i];
  }
  const Dims dims = op.factors(shape);
  op.use_broadcast("input", dims, Access::Aliased);
  op.result(dims, op.tensor("input").dtype, Access::Aliased);
}

// `select` drops the dimension; `slice` shortens it.
void cut(Builder& op) {
  const Shape& input = op.tensor("input", 1).dims;
  const Dims dims = op.factors(input);
  const std::size_t axis = axis_of(required(op.integer("dim")), dims.size());
  Dims kept;
  if (op.declares("step")) {
    const std::int64_t size = input[axis];
    const auto bound = [&](std::int64_t at) { return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size); };
    const std::int64_t length = bound(op.integer("end").value_or(size)) - bound(op.integer("start").value_or(0));
    const std::int64_t count = length > 0 ? window_count(length, 1, required(op.integer("step")), 0, 1) : 0;
    kept = count == size ? Dims{dims[axis]} : op.whole(Shape{count});
  }
  if (kept != Dims{dims[axis]}) op.forbid_splitting(dims[axis]);
  add_view(op, dims, join(join(slice(dims, 0, axis), kept), slice(dims, axis + 1)));
}

void reshape_to_output(Builder& op) { reshape_to(op, op.graph_output().dims); }

// `split` and its like: each output is a stretch of one dimension or, for `unbind`, a single index.
void pieces(Builder& op) {
  const TensorSpec& input = op.tensor("input", 1);
  Dims dims = op.factors(input.dims);
  const std::size_t axis = axis_of(required(op.integer("dim")), dims.size());
  require(op.in_graph());
  // Each piece is a whole number of runs, so parts that take a share of every run get a share of every piece.
  std::int64_t run = op.graph_outputs().size() == 1 ? 1 : 0;  // `narrow` may start anywhere.
  for (const TensorSpec& output : op.graph_outputs())
    run = std::gcd(run, output.dims.size() == dims.size() ? output.dims[axis] : 1);
  const Product within = run > 1 ? Product{op.factor(run)} : Product{};
  const auto runs_in = [&](std::int64_t size) {
    return join(Product{op.whole(run > 1 ? exact_divide(size, run) : size)}, within);
  };
  op.forbid_splitting(dims[axis]);
  if (run > 1) dims[axis] = runs_in(input.dims[axis]);
  op.use("input", dims, Access::Aliased);
  for (const TensorSpec& output : op.graph_outputs()) {
    const Dims kept = output.dims.size() == dims.size() ? Dims{runs_in(output.dims[axis])} : Dims{};
    op.result(join(join(slice(dims, 0, axis), kept), slice(dims, axis + 1)), input.dtype, Access::Aliased);
  }
  op.runs_in(input.dtype);
}

void move_dimensions(Builder& op) {
  const Dims dims = op.factors(op.tensor("input").dims);
  const Shape from = required(op.integers("source"));
  const Shape to = required(op.integers("destination"));
  require(from.size() == to.size());
  Dims out(dims.size());
  for (std::size_t i = 0; i < from.size(); ++i) out[axis_of(to[i], dims.size())] = dims[axis_of(from[i], dims.size())];
  for (const Product& dim : dims) {  // The others keep their order.
    if (std::ranges::find(out, dim) != out.end()) continue;
    const auto free = std::ranges::find(out, Product{});
    require(free != out.end());
    *free = dim;
  }
  add_view(op, dims, out);
}

void allocate_like(Builder& op) {
  const Dims dims = op.factors(op.tensor("input").dims);
  op.use("input", dims, Access::Aliased);
  op.result(dims, op.tensor("input").dtype);
}

void reverse(Builder& op) {
  const Dims dims = op.factors(op.tensor("input").dims);
  add_view(op, dims, {dims.rbegin(), dims.rend()});
}

// A complex number is a last dimension of two reals.
void reinterpret_pairs(Builder& op) {
  const Shape& input = op.tensor("input").dims;
  const Shape& output = op.graph_output().dims;
  const Dims shared = op.factors(input.size() < output.size() ? input : output);
  const Dims paired = join(shared, {{op.whole(2)}});
  add_view(op, input.size() < output.size() ? shared : paired, input.size() < output.size() ? paired : shared);
}

constexpr std::string_view kViewMethod = "moves no data";
constexpr Rule kReshape{Family::View, kViewMethod, reshape};
constexpr Rule kFlatten{Family::View, kViewMethod, flatten_range};
constexpr Rule kIdentity{Family::View, kViewMethod, identity};
constexpr Rule kPermute{Family::View, kViewMethod, permute};
constexpr Rule kTranspose{Family::View, kViewMethod, transpose};
constexpr Rule kUnsqueeze{Family::View, kViewMethod, unsqueeze};
constexpr Rule kSqueeze{Family::View, kViewMethod, squeeze};
constexpr Rule kExpand{Family::View, kViewMethod, expand};
constexpr Rule kCut{Family::View, kViewMethod, cut};
constexpr Rule kReshapeToOutput{Family::View, kViewMethod, reshape_to_output};
constexpr Rule kPieces{Family::View, kViewMethod, pieces};
constexpr Rule kMove{Family::View, kViewMethod, move_dimensions};
constexpr Rule kReverse{Family::View, kViewMethod, reverse};
constexpr Rule kPairs{Family::View, kViewMethod, reinterpret_pairs};
constexpr Rule kAllocate{Family::View, kViewMethod, make_whole_output};
constexpr Rule kAllocateLike{Family::View, kViewMethod, allocate_like};
constexpr Rule kFree{Family::View, kViewMethod};

// Where `reshape`, `flatten` or `contiguous` must copy, the copy is a call beneath it.
constexpr auto kViewRows = std::to_array<Row>({
    {"view reshape _unsafe_view _reshape_alias", &kReshape, "input size", 0, Nesting::NoWork},
    {"flatten", &kFlatten, "input start_dim end_dim", 0, Nesting::NoWork},
    {"alias detach contiguous lift lift_fresh resolve_conj resolve_neg positive", &kIdentity, "input", 0,
     Nesting::NoWork},
    {"permute", &kPermute, "input dims", 0, Nesting::NoWork},
    {"transpose swapdims swapaxes", &kTranspose, "input dim0 dim1", 0, Nesting::NoWork},
    {"movedim moveaxis", &kMove, "input source destination", 0, Nesting::NoWork},
    {"numpy_T", &kReverse, "input", 0, Nesting::NoWork},
    {"t", &kTranspose, "input dim0=0 dim1=-1", 0, Nesting::NoWork},
    {"mT", &kTranspose, "input dim0=-2 dim1=-1", 0, Nesting::NoWork},
    {"unsqueeze", &kUnsqueeze, "input dim", 0, Nesting::NoWork},
    {"squeeze", &kSqueeze, "input dim", 0, Nesting::NoWork},
    {"expand broadcast_to", &kExpand, "input size", 0, Nesting::NoWork},
    {"select", &kCut, "input dim", 0, Nesting::NoWork},
    {"slice", &kCut, "input dim start end step", 0, Nesting::NoWork},
    {"unflatten ravel", &kReshapeToOutput, "input", 0, Nesting::NoWork},
    {"split split_with_sizes chunk unsafe_split unsafe_split_with_sizes unsafe_chunk tensor_split", &kPieces,
     "input _ dim", 0, Nesting::NoWork},
    {"unbind narrow", &kPieces, "input dim", 0, Nesting::NoWork},
    {"view_as_real view_as_complex", &kPairs, "input", 0, Nesting::NoWork},
    {"empty_like", &kAllocateLike, "input", 0, Nesting::NoWork},
    {"empty empty_strided empty_permuted", &kAllocate, "", 0, Nesting::NoWork},
    {"as_strided view_as reshape_as expand_as unfold diagonal hsplit vsplit dsplit mH "
     "matrix_H adjoint real imag conj _conj _neg_view atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid "
     "unflatten_dense_tensors data _indices _values indices values crow_indices col_indices",
     &kFree, "", 0, Nesting::NoWork},
    {"new_empty new_empty_strided resize resize_as _resize_output set "
     "set_data record_stream _efficientzerotensor _sparse_coo_tensor_with_dims_and_tensors _sparse_coo_tensor_unsafe "
     "inductor::_reinterpret_tensor inductor::_alloc_from_pool",
     &kFree, "", 0, Nesting::NoWork},
    {"size stride dim numel storage_offset sym_size sym_stride sym_numel is_contiguous is_pinned is_same_size "
     "is_set_to "
     "is_floating_point is_complex is_signed is_leaf is_coalesced _coalesced _nnz sparse_dim dense_dim result_type "
     "promote_types can_cast output_nr _version requires_grad retain_grad _has_compatible_shallow_copy_type "
     "_debug_has_internal_overlap _assert_tensor_metadata _fused_sdp_choice _use_cudnn_rnn_flatten_weight "
     "_use_cudnn_ctc_loss cudnn_is_acceptable _nnpack_available",
     &kFree, "", 0, Nesting::NoWork},
});

}  // namespace

std::span<const Row> view_rows() { return kViewRows; }

}  // namespace eaves::ops
