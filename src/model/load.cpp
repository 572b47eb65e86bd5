#include "eaves/model/load.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/text.h"
#include "eaves/model/batch.h"
#include "eaves/model/python_model.h"
#include "families/vision.h"
#include "files/config.h"
#include "files/graph_file.h"
#include "files/hub_cache.h"

namespace eaves::model {
namespace {

namespace fs = std::filesystem;

constexpr SizeLimit kModelLimit{"a model's graph or config", 256};
constexpr std::int64_t kImagesADevice = 32;
constexpr std::int64_t kLongestDefaultSequence = 2048;

bool exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_bundled(const std::string& model) { return std::ranges::count(bundled_models(), to_lower(model)) > 0; }

// A checkpoint's folder comes before a bundled name, but one that merely has the same name does not, nor does the
// cache.
std::optional<fs::path> file_of(const std::string& model) {
  if (model.empty() || model.ends_with(".py")) return std::nullopt;
  fs::path path =
      !model::exists(model) && is_hub_name(model) && !is_bundled(model) ? hub_folder(model) : fs::path(model);
  if (is_folder(path)) path = main_snapshot(path).value_or(path) / "config.json";
  return model::exists(path) ? std::optional(path) : std::nullopt;
}

// Links stay as they are: in Hugging Face's cache they lead to files that are named by a hash.
std::string name_of_config(const fs::path& path, const std::string& fallback) {
  const fs::path folder = fs::absolute(path).lexically_normal().parent_path();
  const std::string name = path.filename() == "config.json" ? hub_name_of(folder).value_or(folder.filename().string())
                                                            : path.stem().string();
  return name.empty() || name.starts_with('.') ? fallback : name;
}

bool is_config(const Json& document) { return !document["format"].present() || document["model_type"].present(); }

/// Nothing for a model that only transformers can build.
std::optional<TransformerConfig> read_config(const fs::path& path, std::string_view text) {
  try {
    TransformerConfig config = TransformerConfig::parse(text, path.string());
    config.name = name_of_config(path, config.name);
    return config;
  } catch (const OtherArchitecture&) {
    return std::nullopt;
  }
}

Graph from_transformers(const fs::path& path, ModelRequest request) {
  request.model = path.string();
  request.dtype = request.dtype.value_or(DType::BFloat16);
  const Json document =
      run_on_model(request, "eaves.graphs", {"--config", fmt::format("--devices={}", request.devices)});
  Graph graph = read_graph(document, request.model);
  graph.name = name_of_config(path, graph.name);
  graph.exported = false;  // Its inputs are a guess at the job's.
  return graph;
}

Graph from_function(const ModelRequest& request) {
  Graph graph = read_graph(run_on_model(request, "eaves.graphs", {}), request.model);
  if (const Batch batch = batch_of(graph); batch.dim == 1 && request.batch.value_or(batch.size) != batch.size) {
    throw Error(
        fmt::format("{}: the model takes its sequence first, and its batch is still {}; give the function `batch` and "
                    "`seq` parameters",
                    request.model, batch.size));
  }
  return graph;
}

Graph from_config(const TransformerConfig& config, const ModelRequest& request) {
  return transformer_graph(config, request.batch.value_or(request.devices),
                           request.sequence.value_or(default_sequence(config)),
                           request.dtype.value_or(DType::BFloat16));
}

// A saved graph has its sizes in every node, so flags can only confirm them.
void check_request_fits(const Graph& graph, const ModelRequest& request) {
  const auto refuse = [&](const std::string& saved, const std::string& flag) {
    throw Error(
        fmt::format("{}: the graph was saved with {}, so it cannot take {}; export it again, or name "
                    "file.py:function as the model",
                    request.model, saved, flag));
  };
  const auto check_size = [&](std::optional<std::int64_t> wanted, std::size_t dim, std::string_view what,
                              std::string_view flag) {
    if (!wanted) return;
    const auto input = std::ranges::find_if(
        graph.values, [dim](const Value& value) { return value.role == Role::Input && value.shape.size() > dim; });
    if (input != graph.values.end() && input->shape[dim] == *wanted) return;
    refuse(
        input != graph.values.end() ? fmt::format("a {} of {}", what, input->shape[dim]) : fmt::format("no {}", what),
        fmt::format("{} {}", flag, *wanted));
  };
  const int batch_dim = batch_of(graph).dim;
  check_size(request.batch, batch_dim, "batch", "--batch");
  check_size(request.sequence, 1 - batch_dim, "sequence", "--seq");
  for (const Value& value : graph.values) {
    if (request.dtype && value.role == Role::Parameter && value.dtype >= DType::Float8 &&
        value.dtype != request.dtype) {
      refuse(fmt::format("{} weights", to_string(value.dtype)), fmt::format("--dtype {}", to_string(*request.dtype)));
    }
  }
}

Graph from_file(const fs::path& path, const ModelRequest& request) {
  const std::string text = read_file(path, kModelLimit);
  const Json document = Json::parse(text, path.string());
  if (is_config(document)) {
    const std::optional<TransformerConfig> config = read_config(path, text);
    if (config) return from_config(*config, request);
    check_counts(document, path.string());
    return from_transformers(path, request);
  }
  Graph graph = read_graph(document, path.string());
  check_request_fits(graph, request);
  return graph;
}

}  // namespace

std::vector<std::string> bundled_models() {
  std::vector<std::string> names = TransformerConfig::bundled_names();
  names.insert(names.begin(), {"alexnet", "resnet50"});
  return names;
}

std::int64_t default_sequence(const TransformerConfig& config) {
  return std::min(config.positions, kLongestDefaultSequence);
}

std::optional<TransformerConfig> load_transformer_config(const std::string& model) {
  const std::optional<fs::path> path = file_of(model);
  if (!path) return TransformerConfig::bundled(to_lower(model));
  const std::string text = read_file(*path, kModelLimit);
  return is_config(Json::parse(text, path->string())) ? read_config(*path, text) : std::nullopt;
}

Graph load_model(const ModelRequest& request) {
  const std::string& model = request.model;
  if (const auto path = file_of(model)) return from_file(*path, request);
  if (contains(model, ".py:")) return from_function(request);
  const std::string name = to_lower(model);
  if (const auto config = TransformerConfig::bundled(name)) return from_config(*config, request);
  if (name == "alexnet" || name == "resnet50") {
    if (request.sequence) throw UsageError(fmt::format("--seq does not apply to {}, which takes images", name));
    return (name == "alexnet" ? alexnet_graph : resnet50_graph)(
        request.batch.value_or(kImagesADevice * request.devices), request.dtype.value_or(DType::Float32));
  }
  if (model.ends_with(".py")) {
    throw Error(fmt::format("{0}: name the function that returns the module and its inputs, as in {0}:build", model));
  }
  if (is_folder(model)) throw Error(fmt::format("{}: the folder has no config.json", model));
  if (is_hub_name(model) && contains(model, "/")) {
    throw Error(
        fmt::format("{0}: no such folder, and Hugging Face's cache has no config.json of that name. eaves downloads "
                    "nothing; for a model on the Hub, first run: hf download {0} config.json",
                    model));
  }
  throw Error(
      fmt::format("{}: no such file or bundled model. A model is file.py:function, a graph saved by eaves.export, a "
                  "config.json or its folder, a name in Hugging Face's cache, or one of {}",
                  model, fmt::join(bundled_models(), ", ")));
}

}  // namespace eaves::model
