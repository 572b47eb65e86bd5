// What the readers of a config's parts share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "eaves/base/json_field.h"
#include "eaves/model/transformer.h"

namespace eaves::model {

inline constexpr std::int64_t kLargestSize = std::int64_t{1} << 30;
inline constexpr std::int64_t kMostLayers = 4096;

/// A config's fields, and the name of their file.
struct Fields : JsonField {
  std::string_view source;
};

/// A field that is null differs from one that is absent: it turns a feature off.
inline bool lacks(const Fields& fields, std::string_view key) { return std::ranges::count(fields.keys(), key) == 0; }

inline std::int64_t size_in(const JsonField& field, std::optional<std::int64_t> fallback = std::nullopt) {
  return field.integer(1, kLargestSize, fallback);
}

/// Throws OtherArchitecture.
[[noreturn]] void leave(const Fields& fields, std::string_view feature);

/// Reads the fields of one family. One that is absent has the default of the family's class in transformers.
using FamilyReader = void (*)(const Fields&, TransformerConfig&);
/// Null for a model_type that is not built in.
FamilyReader reader_of(std::string_view model_type);

}  // namespace eaves::model
