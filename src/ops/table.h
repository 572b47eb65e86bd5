// The operator table. Each family's file holds its rules and, at its end, the rows that use them.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "eaves/ops/operators.h"

namespace eaves::ops {

class Builder;

constexpr std::string_view kAten = "aten::";

struct Rule {
  Family family;
  std::string_view description;
  void (*build)(Builder&) = nullptr;  ///< Null where only the name is known.
  bool matrix = false;
};

struct Row {
  /// Separated by spaces; "aten::" is implied where there is no "::". A name also covers its in-place form.
  /// A first word such as "tf::" is the namespace of all the others.
  std::string_view names;
  const Rule* rule;
  /// The role of each argument, in order, with `_` for one that does not matter. After those, `role=value` fixes what
  /// the operator has no argument for. tests/python/analysis/test_operator_table.py holds the order to PyTorch's
  /// schemas.
  std::string_view signature;
  int flops = 0;  ///< An element, for rules that many operators share.
  Nesting nesting = Nesting::Work;
};

std::span<const Row> attention_rows();
std::span<const Row> contraction_rows();
std::span<const Row> convolution_rows();
std::span<const Row> foreach_rows();
std::span<const Row> fused_rows();
std::span<const Row> gather_rows();
std::span<const Row> normalization_rows();
std::span<const Row> pointwise_rows();
std::span<const Row> pooling_rows();
std::span<const Row> recurrent_rows();
std::span<const Row> reduction_rows();
std::span<const Row> tensorflow_rows();
std::span<const Row> view_rows();
std::span<const Row> wrapper_rows();
std::span<const Row> xla_rows();

/// Null for a name that the table lacks.
const Row* find_row(std::string_view name);

/// The row for a name that is known by its form: a compiled kernel, an autograd node, a collective. Or null.
const Row* row_by_pattern(std::string_view name);

/// Null for a name that is none of Transformer Engine's autograd functions.
const Row* transformer_engine_row(std::string_view name);

struct NamedRow {
  std::string name;  ///< As the row spells it, with the namespace that it gives.
  const Row* row;
};

/// Every name that a row lists.
std::span<const NamedRow> named_rows();

/// Removes the first space-separated word from `text` and returns it.
inline std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(word.size() < text.size() ? word.size() + 1 : word.size());
  return word;
}

}  // namespace eaves::ops
