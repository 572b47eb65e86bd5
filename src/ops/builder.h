// What a rule is written with: a call's arguments by role, and the model under construction.
//
// Arguments come from files, so everything is checked. A misfit throws Unfit, which the table catches; a rule
// therefore reads as the happy path alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "eaves/ops/model.h"
#include "eaves/ops/training.h"
#include "table.h"

namespace eaves::ops {

struct Unfit {};

inline void require(bool condition) {
  if (!condition) throw Unfit{};
}

template <typename T>
T required(std::optional<T> value) {
  if (!value) throw Unfit{};
  return *std::move(value);
}

std::int64_t checked_add(std::int64_t a, std::int64_t b);
std::int64_t checked_multiply(std::int64_t a, std::int64_t b);
/// `divisor` must be positive and leave no remainder.
std::int64_t exact_divide(std::int64_t value, std::int64_t divisor);
std::int64_t element_count(std::span<const std::int64_t> shape);
/// A dimension's index, which counts from the end when negative.
std::size_t axis_of(std::int64_t dim, std::size_t rank);
/// The shape that both broadcast to.
Shape broadcast(const Shape& a, const Shape& b);
/// The positions that a window takes along one dimension.
std::int64_t window_count(std::int64_t size, std::int64_t kernel, std::int64_t stride, std::int64_t padding,
                          std::int64_t dilation, bool ceil_mode = false);

inline bool is_floating(DType dtype) { return dtype >= DType::Float8; }

using Dims = std::vector<Product>;

Product flatten(const Dims& dims);

template <typename T>
std::vector<T> join(std::vector<T> head, const std::vector<T>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

/// Items `from` up to `to`, or up to the end.
template <typename T>
std::vector<T> slice(const std::vector<T>& items, std::size_t from, std::optional<std::size_t> to = std::nullopt) {
  const std::size_t end = to.value_or(items.size());
  require(from <= end && end <= items.size());
  return {items.begin() + static_cast<std::ptrdiff_t>(from), items.begin() + static_cast<std::ptrdiff_t>(end)};
}

constexpr int kSoftmaxFlops = 5;          // In attention: scale, subtract the maximum, exponential, sum, divide.
constexpr int kSoftmaxBackwardFlops = 6;  // In attention: rebuild the probabilities (3), subtract, multiply and scale.

/// The type of a normalisation's saved statistics.
inline DType statistics_dtype(DType input) { return input == DType::Float64 ? input : DType::Float32; }

/// What a rule knows that only a training graph needs.
struct TrainingNotes {
  int addend = -1;  ///< The position of an argument that is added after a sum.
  std::vector<Kept> kept;
  std::optional<SharedSums> shared_sums;
  std::optional<std::string_view> saves;  ///< In place of GradientRow::saves, where that depends on the arguments.
};

class Builder {
 public:
  Builder(const OpCall& call, const Row& row, std::span<const TensorSpec> graph_outputs = {});

  // Arguments, by the roles that the row's signature gives them.

  [[nodiscard]] const OpCall& call() const { return call_; }
  [[nodiscard]] int flops_per_element() const { return row_.flops; }
  [[nodiscard]] bool in_place() const { return !in_graph() && call_.name.ends_with('_'); }
  /// Whether the signature has the role at all, as an argument or as a fixed value.
  [[nodiscard]] bool declares(std::string_view role) const;
  /// Null if the call is too short to have it.
  [[nodiscard]] const Argument* argument(std::string_view role) const;
  /// Null for None and for anything but a tensor.
  [[nodiscard]] const TensorSpec* find_tensor(std::string_view role) const;
  [[nodiscard]] const TensorSpec& tensor(std::string_view role, std::size_t least_rank = 0) const;
  /// Empty for a list that was not recorded, too.
  [[nodiscard]] std::span<const TensorSpec> list(std::string_view role) const;
  /// The hinted output, if there is one.
  [[nodiscard]] const TensorSpec* output() const;
  /// A graph records every argument and every output, which a trace does not.
  [[nodiscard]] bool in_graph() const { return !graph_outputs_.empty(); }
  [[nodiscard]] std::span<const TensorSpec> graph_outputs() const { return graph_outputs_; }
  /// The first of them, which must exist.
  [[nodiscard]] const TensorSpec& graph_output() const;
  /// The type to take for a list's member; notes the assumption.
  DType member_dtype(const TensorSpec& member);

  // Values are absent when they were not recorded.

  [[nodiscard]] std::string_view value(std::string_view role) const;
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view role) const;
  [[nodiscard]] std::optional<double> number(std::string_view role) const;
  [[nodiscard]] std::optional<bool> flag(std::string_view role) const;
  /// A flag that the row fixes as True.
  [[nodiscard]] bool option(std::string_view role) const { return flag(role).value_or(false); }
  /// A list of integers or flags. A lone integer is a list of one.
  [[nodiscard]] std::optional<Shape> integers(std::string_view role) const;
  /// One value for each of `rank` dimensions, repeating a lone one; `fallback` if the signature lacks the role.
  [[nodiscard]] std::optional<Shape> per_dimension(std::string_view role, std::size_t rank,
                                                   std::int64_t fallback) const;
  /// From a c10::ScalarType code.
  [[nodiscard]] std::optional<DType> dtype(std::string_view role) const;

  // The model. A parallel factor that some output lacks becomes a reduction factor in `finish`.

  int factor(std::int64_t size, FactorKind kind = FactorKind::Parallel);
  int whole(std::int64_t size) { return factor(size, FactorKind::Unsplittable); }
  /// One new factor for each dimension.
  Dims factors(const Shape& shape, FactorKind kind = FactorKind::Parallel);
  Dims whole(const Shape& shape) { return factors(shape, FactorKind::Unsplittable); }
  void forbid_splitting(const Product& product);
  void forbid_all_splitting();
  [[nodiscard]] std::int64_t size_of(const Product& product) const;

  /// The last of `dims`, with none for a dimension along which the tensor is broadcast.
  [[nodiscard]] Dims broadcast_dims(const TensorSpec& spec, const Dims& dims) const;
  /// Adds the tensor, whose shape must be `dims`. Does nothing if the argument is None.
  void use(std::string_view role, const Dims& dims, Access access = Access::Read);
  /// The same for a tensor that broadcasts to `dims`.
  void use_broadcast(std::string_view role, const Dims& dims, Access access = Access::Read);
  /// The same for a tensor that shares no factor with the others.
  void use_whole(std::string_view role, Access access = Access::Read);
  /// The same for a tensor of which only `touched` elements move.
  void use_part(std::string_view role, const Dims& dims, Product touched, Access access);
  /// Adds a tensor that the caller found itself, such as a list's member.
  void add(int position, const TensorSpec& spec, const Dims& dims, Access access);
  [[nodiscard]] int position(std::string_view role) const;
  void result(const Dims& dims, DType dtype, Access access = Access::Written);

  void matrix(std::int64_t numerator, Product product, std::int64_t denominator = 1);
  /// Matrix work that repeats the forward pass's.
  void matrix_again(std::int64_t numerator, Product product, std::int64_t denominator = 1);
  void vector(std::int64_t numerator, Product product, std::int64_t denominator = 1);
  void runs_in(DType dtype) { model_.dtype = dtype; }
  void assume(std::string_view assumption) { model_.assumption = assumption; }
  void matrix_flops_unknown() { model_.matrix_terms_known = false; }
  void vector_flops_unknown() { model_.vector_terms_known = false; }
  void bytes_unknown() { model_.operands_known = false; }

  void keep(DType dtype, Product elements) { notes_.kept.push_back({dtype, std::move(elements)}); }
  TrainingNotes& notes() { return notes_; }
  OpModel& model() { return model_; }

  OpModel finish() &&;

 private:
  const OpCall& call_;
  const Row& row_;
  std::span<const TensorSpec> graph_outputs_;
  OpModel model_;
  TrainingNotes notes_;
};

}  // namespace eaves::ops
