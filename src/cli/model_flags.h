// The flags of every command that takes a MODEL.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "eaves/model/load.h"
#include "eaves/plan/optimizer.h"

namespace eaves::cli {

std::vector<Option> model_options();

/// The model is the one operand. Throws UsageError for a flag's bad value.
model::ModelRequest model_from(const Invocation& invocation, int devices);

/// A floating-point type that can be trained in.
std::optional<DType> dtype_from(const Invocation& invocation, const std::string& flag);
std::optional<Bytes> memory_from(const Invocation& invocation);
plan::Optimizer optimizer_from(const Invocation& invocation);

/// The place of the flag's value among `words`; nothing if it is not given.
std::optional<std::size_t> word_index(const Invocation& invocation, const std::string& flag,
                                      const std::vector<std::string>& words);
template <class Enum>
Enum choice(const Invocation& invocation, const std::string& flag, const std::vector<std::string>& words,
            Enum fallback) {
  const auto index = word_index(invocation, flag, words);
  return index ? static_cast<Enum>(*index) : fallback;
}

}  // namespace eaves::cli
