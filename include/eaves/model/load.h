// From what a user names as MODEL to its graph.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "eaves/model/graph.h"
#include "eaves/model/transformer.h"

namespace eaves::model {

std::vector<std::string> bundled_models();

struct ModelRequest {
  /// `file.py:function`, a graph saved by `eaves.export`, a config.json or its folder, OWNER/NAME of one in Hugging
  /// Face's cache, or a bundled name.
  std::string model;
  std::optional<std::int64_t> batch;  ///< Over all the devices.
  std::optional<std::int64_t> sequence;
  std::optional<DType> dtype;
  std::string python;  ///< Empty for python3.
  int devices = 1;     ///< Sets the default batch of a model that has no example inputs.
};

/// Throws Error if the model cannot be read, or cannot take the request's sizes.
Graph load_model(const ModelRequest& request);

/// For a config or a bundled name of the families that TransformerConfig describes; nothing for any other MODEL.
std::optional<TransformerConfig> load_transformer_config(const std::string& model);

/// The sequence length for a request that gives none.
std::int64_t default_sequence(const TransformerConfig& config);

}  // namespace eaves::model
