#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/text.h"
#include "eaves/model/load.h"
#include "eaves/model/operation.h"
#include "eaves/model/summary.h"

namespace eaves::model {
namespace {

constexpr std::string_view kSaved = R"({"format": "eaves.graph", "version": 1, "name": "Tiny", "values": [
  {"name": "x", "role": "input", "dtype": "float32", "shape": [6, 4]},
  {"name": "w", "role": "parameter", "dtype": "float32", "shape": [10, 4], "needs_gradient": true},
  {"name": "b", "role": "parameter", "dtype": "float32", "shape": [10], "needs_gradient": true},
  {"name": "y", "role": "activation", "dtype": "float32", "shape": [6, 10], "needs_gradient": true},
  {"name": "z", "role": "activation", "dtype": "float32", "shape": [], "needs_gradient": true}], "nodes": [
  {"name": "linear", "op": "aten::linear", "arguments": [0, 1, 2], "outputs": [3]},
  {"name": "loss", "op": "mine::loss", "arguments": [[null, 3], "True", null], "outputs": [4]}], "outputs": [4]})";

constexpr std::string_view kConfig = R"({"model_type": "mistral", "num_hidden_layers": 2, "hidden_size": 32,
  "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 48, "vocab_size": 100})";

std::string edited(std::string_view text, std::string_view from, std::string_view to) {
  std::string result(text);
  return result.replace(result.find(from), from.size(), to);
}

void expect_refusal(const auto& action, std::string_view words) {
  try {
    action();
    ADD_FAILURE() << "accepted; expected: " << words;
  } catch (const Error& error) {
    EXPECT_TRUE(contains(error.what(), words)) << error.what();
  }
}

const Node& node_named(const Graph& graph, std::string_view name) {
  return graph.nodes.at(std::ranges::find(graph.nodes, name, &Node::name) - graph.nodes.begin());
}

TEST(GraphFile, AProductSavesAndComputesOnlyWhatItsGradientsNeed) {
  const Graph graph = parse_graph(kSaved, "tiny");
  const Operation linear = operation_of(graph, graph.nodes[0]);
  EXPECT_EQ(ops::to_string(linear.model), "[a,c] [b,c] [b] -> [a,b]; a=6 b=10 c=4+; matrix 2*a*b*c; vector 1*a*b");
  EXPECT_TRUE(linear.inputs[0].saved);
  EXPECT_FALSE(linear.inputs[1].saved);
  EXPECT_TRUE(linear.inputs[2].addend);

  const PassWork work = work_of(graph, linear, Shape{4, 2});  // The largest part is 2 x 5 x 4.
  ASSERT_EQ(work.forward.size(), 1);
  EXPECT_EQ(work.forward[0].matrix_flops, 2 * 2 * 5 * 4);
  EXPECT_EQ(work.forward[0].bytes, 4 * (8 + 20 + 5 + 10));
  ASSERT_EQ(work.backward.size(), 2);
  EXPECT_EQ(work.backward[0].matrix_flops, 2 * 2 * 5 * 4);
  EXPECT_EQ(work.backward[0].bytes, 4 * (10 + 8 + 20));
  EXPECT_EQ(work.backward[1].matrix_flops, 0);
  EXPECT_EQ(work.backward[1].bytes, 4 * (10 + 5));
}

TEST(GraphFile, AnUnknownOperatorOrAMisfitIsWholeAndCostsItsBytes) {
  const Graph graph = parse_graph(edited(kSaved, "[6, 10]", "[6, 11]"), "tiny");
  for (const Node& node : graph.nodes) {
    const Operation operation = operation_of(graph, node);
    EXPECT_FALSE(operation.known);
    EXPECT_TRUE(operation.inputs[0].saved);
    for (const ops::Factor& factor : operation.model.factors) EXPECT_EQ(factor.kind, ops::FactorKind::Unsplittable);
  }
  EXPECT_EQ(work_of(graph, operation_of(graph, graph.nodes[1]), {}).forward.at(0).bytes, 4 * (66 + 1));
}

TEST(GraphFile, EachFaultIsNamed) {
  const std::vector<std::array<std::string_view, 3>> faults{
      {R"("version": 1)", R"("version": 2)", "version 2 is newer"},
      {"eaves.graph", "eaves.machine", "(as eaves.export writes it), not 'eaves.machine'"},
      {R"("input")", R"("weight")", "values[0].role must be"},
      {"float32", "float3", "values[0].dtype must be"},
      {"[6, 4]", "[6, 4.5]", "values[0].shape[1] must be"},
      {"[6, 4]", "6", "values[0].shape must be a list"},
      {"[6, 4]", "[6, -4]", "negative size"},
      {"[6, 4]", "[0, 4294967296, 4294967296]", "more than 2^56"},
      {"[6, 4]", R"([6, 4], "needs_gradient": true)", "'x' cannot have a gradient"},
      {R"("name": "b")", R"("name": "w")", "'w' is listed twice"},
      {R"("name": "loss")", R"("name": "linear")", "two nodes are named"},
      {"[0, 1, 2]", "[0, 1, 5]", "refers to value 5"},
      {"[0, 1, 2]", "[0, 1, 4294967296]", "nodes[0].arguments[2] must be"},
      {"[0, 1, 2]", R"(["0", "1", "2"])", "'linear' has a gradient but takes no tensor"},
      {"[0, 1, 2]", "[0, 1, 4]", "uses 'z' before any node outputs it"},
      {R"("outputs": [3])", R"("outputs": [3, 0])", "outputs 'x', which is already defined"},
      {R"("input")", R"("activation")", "uses 'x' before any node outputs it"},
      {R"(}], "outputs": [4])", R"(}], "outputs": [])", "the graph has no outputs"},
      {R"("nodes")", R"("updates": [[1, 1]], "nodes")", "'w' is not a buffer"},
  };
  for (const auto& fault : faults) {
    expect_refusal([&] { parse_graph(edited(kSaved, fault[0], fault[1]), "tiny"); }, fault[2]);
  }
}

// A file may pair any operator with any tensors. Each port must still describe its own tensor.
TEST(GraphFile, ScrambledNodesHavePortsThatFitTheirTensors) {
  std::mt19937 random(7);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  const auto pick = [&](const auto& items) { return random() % items.size(); };
  Graph graph = load_model({.model = "gpt2", .batch = 2, .sequence = 4});
  const std::vector<std::string> names{"linear",        "cat",     "split",   "einsum",      "index",        "gather",
                                       "pad",           "movedim", "lstm",    "batch_norm",  "max",          "squeeze",
                                       "slice_scatter", "prelu",   "dropout", "topk",        "view_as_real", "conv1d",
                                       "nll_loss",      "one_hot", "expand",  "_foreach_add"};
  int known = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    Node node = graph.nodes[pick(graph.nodes)];
    const Node& other = graph.nodes[pick(graph.nodes)];
    if (trial % 2 == 0) node.op = "aten::" + names[pick(names)];
    if (trial % 3 == 0) node.arguments[pick(node.arguments)] = other.arguments[pick(other.arguments)];
    if (trial % 5 == 0) node.outputs = other.outputs;
    if (trial % 7 == 0) node.arguments.resize(pick(node.arguments));
    const Operation operation = operation_of(graph, node);
    known += operation.known ? 1 : 0;
    for (const std::vector<Port>* ports : {&operation.inputs, &operation.outputs}) {
      for (const Port& port : *ports) {
        Shape shape;
        for (const ops::Product& dim : port.dims) {
          shape.push_back(1);
          for (const int factor : dim) shape.back() *= operation.model.factors.at(factor).size;
        }
        ASSERT_EQ(shape, graph.values[port.value].shape) << node.op;
      }
    }
    for (const KernelWork& kernel : work_of(graph, operation, {}).backward) ASSERT_GT(kernel.bytes, 0) << node.op;
  }
  EXPECT_GT(known, 1000);
}

TEST(BundledModels, HaveThePublishedParameterCountsAndOnlyKnownOperators) {
  const std::vector<std::pair<std::string, std::int64_t>> published{{"alexnet", 61'100'840},
                                                                    {"resnet50", 25'557'032},
                                                                    {"gpt2", 124'439'808},
                                                                    {"llama3-8b", 8'030'261'248},
                                                                    {"llama3-70b", 70'553'706'496}};
  for (const auto& [name, count] : published) {
    const GraphSummary summary = summarize(load_model({.model = name, .devices = 4}));
    EXPECT_EQ(summary.parameters, count) << name;
    EXPECT_TRUE(summary.total.known) << name;
  }
}

TEST(BundledModels, BatchNormMaySplitItsBatchAndNotItsImage) {
  const Graph graph = load_model({.model = "resnet50", .devices = 2});
  const Operation norm = operation_of(graph, node_named(graph, "batch_norm"));
  EXPECT_TRUE(contains(ops::to_string(norm.model), "a=64 b=64 c=112! d=112!")) << ops::to_string(norm.model);
  ASSERT_TRUE(norm.statistics);
  EXPECT_EQ(norm.statistics.value_or(Statistics{}).channels, norm.inputs[0].dims[1]);
}

// Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models", equation 1 and appendix A.
TEST(Transformer, APlainGptLayerMatchesThePublishedFormulas) {
  TransformerConfig config = TransformerConfig::bundled("gpt2").value_or(TransformerConfig{});
  const auto totals = [&](std::int64_t layers) {
    config.layers = layers;
    return summarize(transformer_graph(config, 3, 512, DType::Float16, {.plain_attention = true})).total;
  };
  const double tokens = 3 * 512;
  const double statistics = 4 * 4 * tokens;  // Of the two normalisations; the paper leaves them out.
  EXPECT_EQ(totals(2).saved_bytes - totals(1).saved_bytes, (tokens * ((34 * 768) + (5 * 12 * 512))) + statistics);
  EXPECT_EQ(totals(2).forward_matrix_flops - totals(1).forward_matrix_flops, tokens * 768 * ((24 * 768) + (4 * 512)));
  EXPECT_EQ(totals(1).backward_matrix_flops, 2 * totals(1).forward_matrix_flops);
}

TEST(Transformer, ASlidingWindowCostsThePairsThatItSees) {
  const auto config = TransformerConfig::parse(edited(kConfig, "{", R"({"sliding_window": 256,)"), "config");
  const Graph graph = transformer_graph(config, 1, 1024, DType::BFloat16);
  double pairs = 0;
  for (int query = 1; query <= 1024; ++query) pairs += std::min(query, 256);
  const Operation attention = operation_of(graph, node_named(graph, "windowed_attention"));
  EXPECT_NEAR(work_of(graph, attention, {}).forward.at(0).matrix_flops / (4 * 32 * pairs), 1, 0.001);
}

TEST(Config, WindowsFollowEachFamilysFields) {
  const auto windows = [](std::string_view fields) {
    return TransformerConfig::parse(edited(kConfig, R"("mistral")", fields), "config").windows;
  };
  EXPECT_EQ(windows(R"("mistral")"), (Shape{4096, 4096}));
  EXPECT_EQ(windows(R"("mistral", "sliding_window": null)"), Shape{});
  EXPECT_EQ(windows(R"("qwen2", "sliding_window": 8)"), Shape{});
  EXPECT_EQ(windows(R"("qwen2", "sliding_window": 8, "use_sliding_window": true, "max_window_layers": 1)"),
            (Shape{0, 8}));
  EXPECT_EQ(windows(R"("qwen3", "use_sliding_window": true, "layer_types": ["sliding_attention", "full_attention"])"),
            (Shape{4096, 0}));
}

TEST(Config, WhatIsNotModelledIsRefusedByName) {
  const std::vector<std::array<std::string_view, 3>> faults{
      {"mistral", "bert", "'bert' is not modelled"},
      {"{", R"({"quantization_config": {"bits": 4},)", "quantised"},
      {"{", R"({"architectures": ["MistralForTokenClassification"],)", "MistralForTokenClassification"},
      {"{", R"({"hidden_act": "xielu",)", "'xielu' is not modelled"},
      {"model_type", "type", "model_type is missing"},
      {"hidden_size", "width", "hidden_size is missing"},
      {"32", "-32", "hidden_size must be a whole number"},
      {"32", "30", "4 heads do not divide"},
      {R"(heads": 2)", R"(heads": 3)", "must divide num_attention_heads"},
  };
  for (const auto& fault : faults) {
    expect_refusal([&] { TransformerConfig::parse(edited(kConfig, fault[0], fault[1]), "config"); }, fault[2]);
  }
}

TEST(LoadModel, TellsTheKindsApartAndAppliesTheirDefaults) {
  const TemporaryFolder folder;
  const std::string saved = folder.path() / "saved.json";
  const std::string checkpoint = folder.path() / "my-model";
  write_file(saved, kSaved);
  write_file(checkpoint + "/config.json", kConfig);

  const Graph built = load_model({.model = checkpoint + "/", .devices = 8});
  EXPECT_EQ(built.name, "my-model");
  EXPECT_FALSE(built.exported);
  EXPECT_EQ(built.values[0].shape, (Shape{8, 2048}));
  EXPECT_EQ(built.values[2].dtype, DType::BFloat16);
  EXPECT_EQ(load_model({.model = "gpt2"}).values[0].shape, (Shape{1, 1024}));
  EXPECT_TRUE(load_model({.model = saved, .batch = 6, .dtype = DType::Float32}).exported);
  EXPECT_TRUE(load_transformer_config(checkpoint));
  EXPECT_FALSE(load_transformer_config(saved));

  const auto refused = [](const ModelRequest& request, std::string_view words) {
    expect_refusal([&] { load_model(request); }, words);
  };
  refused({.model = saved, .batch = 8}, "saved with a batch of 6, so it cannot take --batch 8");
  refused({.model = saved, .dtype = DType::BFloat16}, "saved with fp32 weights");
  refused({.model = "gpt2", .sequence = 2048}, "1024 learned position embeddings");
  refused({.model = "llama3-70b", .batch = 1 << 30, .sequence = 1 << 30}, "more than 2^56");
  refused({.model = "alexnet", .sequence = 8}, "--seq does not apply");
  refused({.model = folder.path()}, "no config.json");
  refused({.model = "model.py"}, "as in model.py:build");
  refused({.model = "absent.py:build"}, "absent.py: no such file");
  refused({.model = "llama"}, "llama3-8b");
  refused({.model = "no-owner/no-model"}, "hf download no-owner/no-model config.json");
  refused({.model = "absent/config.json"}, "no such file or bundled model");
}

}  // namespace
}  // namespace eaves::model
