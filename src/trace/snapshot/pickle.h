// A pickle of lists, tuples, dictionaries, strings and numbers. It is never run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "eaves/base/column.h"
#include "eaves/base/string_pool.h"
#include "source.h"

namespace eaves::trace::pickle {

/// Eight bytes, since a large snapshot has a hundred million.
class Value {
 public:
  enum class Kind : std::uint8_t { Other, Integer, Text, List, Dictionary };

  Value() = default;
  Value(Kind kind, std::int64_t payload) : bits_((payload * 8) + static_cast<int>(kind)) {}

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(bits_ & 7); }
  /// An integer's value, a text's id, or a container's number.
  [[nodiscard]] std::int64_t payload() const { return bits_ >> 3; }
  [[nodiscard]] std::optional<std::int64_t> integer() const {
    return kind() == Kind::Integer ? std::optional(payload()) : std::nullopt;
  }
  bool operator==(const Value&) const = default;

 private:
  std::int64_t bits_ = 0;
};

class Document {
 public:
  /// Throws Error at an opcode that imports or calls, and at any damage.
  explicit Document(Source& source);

  [[nodiscard]] Value root() const { return root_; }
  [[nodiscard]] std::size_t containers() const { return containers_.size(); }
  /// Equal texts are equal values.
  Value word(std::string_view text) { return {Value::Kind::Text, texts_.intern(text)}; }
  // These give nothing for a value of another kind.
  [[nodiscard]] std::string_view text(Value value) const;
  [[nodiscard]] std::span<const Value> items(Value list) const;
  [[nodiscard]] Value member(Value dictionary, Value key) const;

 private:
  friend class Machine;

  struct Container {
    std::uint32_t first = 0;
    std::uint32_t size = 0;
  };
  [[nodiscard]] std::span<const Value> contents(Value value, Value::Kind kind) const;

  StringPool texts_;
  Column<Container> containers_;
  Column<Value> values_;  // The containers' contents. A dictionary's keys and values alternate.
  Value root_;
};

}  // namespace eaves::trace::pickle
