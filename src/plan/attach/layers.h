// Whether a graph's layers are modules to which hooks can be attached.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lowering/outline.h"

namespace eaves::plan {

/// Whether the module at `path` is `parent`, or a part of it.
bool is_within(std::string_view path, std::string_view parent);

struct LayerFacts {
  std::vector<std::string> paths;  ///< Empty unless each layer is one call of a module, which alone reads its weights.
  std::string unchained;           ///< Why the layers do not just hand one tensor on, as a pipeline needs.
  std::int64_t width = 0;
};

LayerFacts layer_facts_of(const Outline& outline);

}  // namespace eaves::plan
