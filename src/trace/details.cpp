#include "eaves/trace/details.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <cmath>
#include <limits>

#include "detail_keys.h"
#include "eaves/base/json_writer.h"
#include "numbers.h"

namespace eaves::trace {
namespace {

namespace dom = simdjson::dom;
using Value = simdjson::simdjson_result<dom::element>;

std::string_view text_of(const Value& value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS ? text : std::string_view();
}

std::optional<std::int64_t> integer_of(const Value& value) {
  std::int64_t number = 0;
  if (value.get(number) == simdjson::SUCCESS) return number;
  // A data frame that the trace passed through may have written 8 as 8.0.
  if (double real = 0; value.get(real) == simdjson::SUCCESS && std::abs(real) < 1e15 && real == std::floor(real))
    return std::llround(real);
  return parse_whole_number(text_of(value));
}

std::vector<Value> items_of(const Value& value) {
  std::vector<Value> items;
  if (dom::array array; value.get(array) == simdjson::SUCCESS) {
    items.reserve(array.size());
    for (dom::element item : array) items.emplace_back(dom::element(item));
  }
  return items;
}

Value item_at(const std::vector<Value>& items, std::size_t index) {
  return index < items.size() ? items[index] : Value(simdjson::INDEX_OUT_OF_BOUNDS);
}

/// Nothing unless `value` is a list of whole numbers.
std::optional<Shape> shape_of(const Value& value) {
  dom::array array;
  if (value.get(array) != simdjson::SUCCESS) return std::nullopt;
  Shape shape;
  shape.reserve(array.size());
  for (dom::element item : array) {
    const auto size = integer_of(dom::element(item));
    if (!size) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

std::optional<TensorSpec> tensor_of(const Value& dims, const Value& strides, DType dtype) {
  auto sizes = shape_of(dims);
  if (!sizes) return std::nullopt;
  TensorSpec tensor{dtype, std::move(*sizes), shape_of(strides).value_or(Shape())};
  if (tensor.strides.size() != tensor.dims.size()) tensor.strides.clear();
  return tensor;
}

std::vector<TensorSpec> tensors_of(const Value& dims, const Value& strides) {
  const std::vector<Value> all_strides = items_of(strides);
  std::vector<TensorSpec> tensors;
  for (const Value& member : items_of(dims)) {
    auto tensor = tensor_of(member, item_at(all_strides, tensors.size()), DType::Unknown);
    if (!tensor) return {};
    tensors.push_back(std::move(*tensor));
  }
  return tensors;
}

Argument argument_of(const Value& dims, std::string_view type, const Value& strides, std::string_view value) {
  using Kind = Argument::Kind;
  Argument argument{.value = std::string(value)};
  if (type == "Scalar") {
    argument.kind = Kind::Scalar;
  } else if (type == "ScalarList") {
    argument.kind = Kind::ScalarList;
  } else if (type == "TensorList" || dims.at(0).is_array()) {
    argument.kind = Kind::TensorList;
    argument.tensors = tensors_of(dims, strides);
  } else if (auto tensor = tensor_of(dims, strides, parse_dtype(type))) {
    if (tensor->dtype != DType::Unknown || !tensor->dims.empty()) {
      argument.kind = Kind::Tensor;
      argument.tensors.push_back(std::move(*tensor));
    }
  }
  return argument;
}

/// Each is a value's text, or a list of tensors as [type, dims].
std::vector<Argument> listed_arguments_of(const Value& encoded) {
  std::vector<Argument> arguments;
  for (const Value& item : items_of(encoded)) {
    Argument& argument = arguments.emplace_back(Argument{
        item.is_array() ? Argument::Kind::TensorList : Argument::Kind::ScalarList, {}, std::string(text_of(item))});
    for (const Value& tensor : items_of(item))
      argument.tensors.push_back({parse_dtype(text_of(tensor.at(0))), shape_of(tensor.at(1)).value_or(Shape())});
  }
  return arguments;
}

void write_listed_arguments(JsonWriter& json, const std::vector<Argument>& arguments) {
  constexpr auto kOneLine = JsonWriter::Layout::OneLine;
  json.begin_array(kOneLine);
  for (const Argument& argument : arguments) {
    if (argument.kind != Argument::Kind::TensorList) {
      json.value(argument.value);
      continue;
    }
    json.begin_array(kOneLine);
    for (const TensorSpec& tensor : argument.tensors) {
      json.begin_array(kOneLine);
      json.value(to_string(tensor.dtype));
      json.begin_array(kOneLine);
      for (const std::int64_t size : tensor.dims) json.value(size);
      json.end_array();
      json.end_array();
    }
    json.end_array();
  }
  json.end_array();
}

Value field_of(const Value& root, char letter) { return root[std::string_view(&letter, 1)]; }

void decode_counts(const Value& root, Details& details) {
  using namespace detail_key;
  const auto count = [&](char letter) {
    const auto value = integer_of(field_of(root, letter));
    return value >= 0 ? value : std::nullopt;
  };
  details.counted_flops = count(kFlops);
  details.counted_bytes = count(kBytes);
  details.counted_matrix_flops = count(kMatrixFlops);
  details.recomputed_flops = count(kRecomputedFlops).value_or(0);
  if (field_of(root, kFusedOperators).is_array()) {
    std::vector<std::string>& names = details.fused_operators.emplace();
    for (const Value& name : items_of(field_of(root, kFusedOperators))) names.emplace_back(text_of(name));
  }
  // Inductor writes 0 where it has no count.
  if (count(kInductorFlops) > 0) details.counted_matrix_flops = count(kInductorFlops);
  if (double size = 0; field_of(root, kInductorGigabytes).get(size) == simdjson::SUCCESS && size > 0 && size < 1e6)
    details.counted_bytes = std::llround(size * 1e9);
}

std::string launch_config_of(const Value& root) {
  using namespace detail_key;
  std::vector<std::string> parts;
  for (const auto& [letter, name] : {std::pair{kGrid, "grid"}, {kBlock, "block"}}) {
    if (const auto sizes = shape_of(field_of(root, letter)); sizes && sizes->size() <= 3)
      parts.push_back(fmt::format("{}: {}", name, fmt::join(*sizes, " × ")));
  }
  if (const auto registers = integer_of(field_of(root, kRegisters)))
    parts.push_back(fmt::format("registers a thread: {}", *registers));
  if (const auto share = integer_of(field_of(root, kOccupancy)); share > 0)
    parts.push_back(fmt::format("estimated occupancy: {}%", share.value_or(0)));
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace

std::string encode_details(const Details& details) {
  using namespace detail_key;
  constexpr auto kOneLine = JsonWriter::Layout::OneLine;
  JsonWriter json;
  const auto key = [&](char letter) -> JsonWriter& { return json.key(std::string_view(&letter, 1)); };
  json.begin_object(kOneLine);
  key(kOperation).value(details.operation);
  key(kStage).value(static_cast<int>(details.stage));
  if (details.recomputed) key(kRecomputed).value(1);
  if (details.arguments) write_listed_arguments(key(kArguments), *details.arguments);
  if (details.counted_flops) key(kFlops).value(details.counted_flops);
  if (details.counted_bytes) key(kBytes).value(details.counted_bytes);
  if (details.collective) {
    key(kCollective).value(details.collective->name);
    key(kInputElements).value(details.collective->input_elements);
    key(kOutputElements).value(details.collective->output_elements);
    key(kDType).value(to_string(details.collective->dtype));
  }
  key(kFused).begin_array(kOneLine);
  for (const FusedCall& call : details.fused) {
    json.begin_array(kOneLine);
    json.value(call.operation);
    write_listed_arguments(json, call.arguments);
    json.end_array();
  }
  json.end_array();
  json.end_object();
  return json.take();
}

Details decode_details(std::string_view text) {
  using namespace detail_key;
  thread_local dom::parser parser;
  Details details;
  if (text.empty()) return details;
  const char* begin = text.data();
  const Value root = parser.parse(begin, text.size());
  const auto field = [&](char letter) { return field_of(root, letter); };

  if (field(kDims).is_array()) {
    const std::vector<Value> types = items_of(field(kTypes));
    const std::vector<Value> strides = items_of(field(kStrides));
    const std::vector<Value> values = items_of(field(kValues));
    std::vector<Argument>& arguments = details.arguments.emplace();
    for (const Value& dims : items_of(field(kDims))) {
      const std::size_t at = arguments.size();
      arguments.push_back(
          argument_of(dims, text_of(item_at(types, at)), item_at(strides, at), text_of(item_at(values, at))));
    }
  }
  if (const auto stage = integer_of(field(kStage))) {
    details.stage = static_cast<NodeStage>(*stage);
    details.operation = text_of(field(kOperation));
    details.recomputed = integer_of(field(kRecomputed)).has_value();
    if (field(kArguments).is_array()) details.arguments = listed_arguments_of(field(kArguments));
    for (const Value& call : items_of(field(kFused)))
      details.fused.push_back({std::string(text_of(call.at(0))), listed_arguments_of(call.at(1))});
  }
  decode_counts(root, details);
  details.kernel = text_of(field(kKernel));
  details.launch_config = launch_config_of(root);
  if (const std::string_view name = text_of(field(kCollective)); !name.empty()) {
    CollectiveDetails& collective = details.collective.emplace();
    collective.name = name;
    collective.input_elements = integer_of(field(kInputElements));
    collective.output_elements = integer_of(field(kOutputElements));
    collective.dtype = parse_dtype(text_of(field(kDType)));
    if (const auto size = integer_of(field(kGroupSize));
        size && *size > 0 && *size <= std::numeric_limits<int>::max()) {
      collective.group_size = static_cast<int>(*size);
    }
    const auto number = integer_of(field(kGroupName));
    collective.group = number ? std::to_string(*number) : std::string(text_of(field(kGroupName)));
    if (const std::string_view ranks = text_of(field(kGroupRanks)); !ranks.empty()) {
      collective.group += ' ';
      collective.group += ranks;
    }
  }
  return details;
}

}  // namespace eaves::trace
