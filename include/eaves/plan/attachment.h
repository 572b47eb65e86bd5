// A plan as `eaves.parallelize` attaches it to a module's parts. docs/reference/parallelize.md says how each runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "eaves/plan/prediction.h"

namespace eaves::plan {

/// How tensor parallelism splits a module's weight: by output features, by input features, or an embedding's rows.
enum class Style : std::uint8_t { Column, Row, Vocabulary };
std::string_view to_string(Style style);

struct StyledModule {
  std::string path;
  Style style = Style::Column;
};

struct Attachment {
  Prediction step;
  std::vector<std::string> layers;  ///< The paths of the modules that are sharded, recomputed and dealt to stages.
  std::vector<int> stage_layers;
  std::int64_t width = 0;                     ///< The last dimension of what passes from layer to layer.
  std::vector<std::string> first_parameters;  ///< Those that only the first stage reads,
  std::vector<std::string> last_parameters;   ///< and only the last.
  std::vector<StyledModule> styles;

  int batch_dim = 0;
  std::vector<std::string> whole_inputs;  ///< They have no batch, or it is not split.
  std::vector<int> output_dims;           ///< Where each result has a split batch, or -1.
  std::vector<int> output_ranks;          ///< A call with other results than the example's has its own dims.
  bool sums = false;                      ///< A sum over the batch is part of the loss.
  /// If set, the batch is split only until these modules return. All that follows sees the whole batch, and is split by
  /// `styles` over the same devices.
  std::optional<std::vector<std::string>> gathered_after;
  std::vector<std::string> whole_batch_parameters;

  std::vector<CollectiveKind> hierarchical;  ///< Between replicas, these go inside the nodes and then across them.
};

}  // namespace eaves::plan
