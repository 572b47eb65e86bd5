#include "eaves/plan/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "eaves/base/error.h"
#include "eaves/hardware/catalogue.h"
#include "eaves/model/batch.h"
#include "eaves/model/graph_builder.h"
#include "eaves/plan/model.h"
#include "lowering/evaluator.h"

namespace eaves::plan {
namespace {

Cluster ideal(int nodes, int per_node) {
  return ideal_cluster(ceilings_of(find_device("a100-sxm-80gb")), nodes, per_node, 60e9, 6e9);
}

Graph mlp(std::int64_t batch, const Shape& widths, bool bias = false, std::string_view activation = "relu") {
  GraphBuilder builder("mlp", DType::Float32);
  int x = builder.source(Role::Input, "x", {batch, widths[0]}, DType::Float32);
  const int labels = builder.source(Role::Input, "labels", {batch}, DType::Int64);
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    if (layer > 1) x = builder.map(activation, x);
    x = builder.linear("layers." + std::to_string(layer), x, widths[layer], bias);
  }
  const int loss = builder.cross_entropy(x, labels);
  return std::move(builder).finish(loss);
}

Graph llama(std::int64_t layers, std::int64_t batch, std::int64_t sequence) {
  TransformerConfig config = TransformerConfig::bundled("llama3-8b").value();
  config.layers = layers;
  return transformer_graph(config, batch, sequence, DType::BFloat16);
}

const Baseline& baseline(const Planning& planning, std::string_view name) {
  return *std::ranges::find(planning.baselines, name, &Baseline::name);
}

/// Every combination of the sites' strategies, each priced by the evaluator.
std::vector<std::pair<double, double>> times_and_memories(const Graph& graph, const Cluster& cluster) {
  const Program program = program_of(graph, true);
  const PlanRequest request;
  const Setting setting{program, cluster, request};
  const Mesh mesh{{cluster.devices()}};
  std::vector<std::vector<Strategy>> options;
  options.reserve(program.sites.size());
  for (const Site& site : program.sites) options.push_back(strategies_of(program, site, mesh));
  std::vector<std::pair<double, double>> all;
  std::vector<std::size_t> choice(options.size());
  for (std::size_t carry = 0; carry < choice.size();) {
    std::vector<Strategy> strategies(choice.size());
    for (std::size_t i = 0; i < choice.size(); ++i) strategies[i] = options[i][choice[i]];
    const Plan plan = evaluate_plan(setting, mesh, strategies).plan;
    all.emplace_back(plan.time.total(), plan.memory.total());
    for (carry = 0; carry < choice.size() && ++choice[carry] == options[carry].size(); ++carry) choice[carry] = 0;
  }
  return all;
}

TEST(Planner, MatchesBruteForceUnderEveryMemoryLimit) {
  const Graph graph = mlp(600, {900, 3000, 500});
  const Cluster cluster = ideal(1, 3);
  const auto all = times_and_memories(graph, cluster);
  const double least = std::ranges::min(all, {}, &std::pair<double, double>::second).second;

  for (const double spare : {1.0, 1.02, 1.1, 1.3, 2.0, 10.0}) {
    const auto limit = static_cast<Bytes>(least * spare);
    double best = solver::kInfinity;
    for (const auto& [time, memory] : all) best = memory <= limit ? std::min(best, time) : best;
    const Planning planning = find_plan(graph, cluster, {.memory = limit, .exhaustive = true});
    EXPECT_NEAR(planning.plan.time.total(), best, 1e-10);
    EXPECT_EQ(planning.gap, 0);
  }
  try {
    find_plan(graph, cluster, {.memory = static_cast<Bytes>(least) - 1, .exhaustive = true});
    FAIL() << "a plan was found below the least memory";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(std::to_string(static_cast<Bytes>(least)) + " bytes"), std::string::npos);
  }
}

TEST(Planner, MatchesBruteForceWhateverIsLargestInFlight) {
  std::mt19937 random(2);
  int limits = 0;
  for (int round = 0; round < 6; ++round) {
    SCOPED_TRACE(round);
    const auto size = [&] { return static_cast<std::int64_t>(200 * (2 + (random() % 8))); };
    const Graph graph = mlp(size(), {size(), size(), size()});
    const Cluster cluster = ideal(4, 1);
    auto all = times_and_memories(graph, cluster);
    std::ranges::sort(all);
    double limit = solver::kInfinity;
    for (const auto& [time, memory] : all) {
      if (memory >= limit) continue;
      limit = memory;
      const Planning planning =
          find_plan(graph, cluster, {.memory = static_cast<Bytes>(limit), .most_axes = 1, .exhaustive = true});
      EXPECT_NEAR(planning.plan.time.total(), time, 1e-10);
      EXPECT_LE(planning.plan.memory.total(), limit);
      ++limits;
    }
  }
  EXPECT_GT(limits, 10);
}

TEST(Planner, ABatchOfOneLeavesDataParallelismNothingToSplit) {
  EXPECT_EQ(baseline(find_plan(llama(1, 1, 256), ideal(1, 2), {}), "data-parallel").traffic.sent_bytes, 0);
}

TEST(Planner, TheBatchIsTheDimensionThatNoOperatorCombines) {
  const auto pooled = [](const Shape& tokens, int sequence_dim) {
    GraphBuilder builder("pooled", DType::Float32);
    int x = builder.source(Role::Input, "x", {tokens[0], tokens[1], 64}, DType::Float32);
    const std::int64_t batch = tokens[1 - sequence_dim];
    const int labels = builder.source(Role::Input, "labels", {batch}, DType::Int64);
    x = builder.linear("first", x, 128, false);
    x = builder.call("permute", {tensor(x), literal(Shape{1 - sequence_dim, 2, sequence_dim})},
                     {batch, 128, tokens[sequence_dim]});
    x = builder.linear("pool", x, 1, false);
    x = builder.call("view", {tensor(x), literal(Shape{batch, 128})}, {batch, 128});
    x = builder.linear("second", x, 16, false);
    const int loss = builder.cross_entropy(x, labels);
    return std::move(builder).finish(loss);
  };
  for (const int sequence_dim : {0, 1}) {
    for (const Shape& tokens : {Shape{32, 32}, Shape{24, 40}}) {
      const Graph graph = pooled(tokens, sequence_dim);
      EXPECT_EQ(batch_of(graph).dim, 1 - sequence_dim);
      const Planning planning = find_plan(graph, ideal(1, 4), {});
      // Only the gradients and the loss are reduced.
      const auto weights = static_cast<double>((64 * 128) + tokens[sequence_dim] + (128 * 16));
      EXPECT_NEAR(baseline(planning, "data-parallel").traffic.sent_bytes, 1.5 * 4 * (weights + 1), 1);
    }
  }
  EXPECT_EQ(batch_of(llama(1, 4, 16)).dim, 0);
  EXPECT_EQ(batch_of(load_model({.model = "resnet50"})).dim, 0);
}

TEST(Planner, ABatchThatDoesNotSpreadIsNamed) {
  EXPECT_NE(find_plan(mlp(30, {8, 8}), ideal(1, 7), {}).warnings.at(0).find("28 or 35"), std::string::npos);
  EXPECT_TRUE(find_plan(mlp(31, {8, 8}), ideal(1, 7), {}).warnings.empty());
}

TEST(Planner, AProductHasEveryOrderOfItsSplits) {
  const Graph graph = mlp(64, {64, 64});
  const Program program = program_of(graph, false);
  const Site& product =
      *std::ranges::find_if(program.sites, [&](const Site& site) { return program.pattern_of(site).matrix; });
  const auto full_splits = [&](const Mesh& mesh) {
    return std::ranges::count_if(strategies_of(program, product, mesh), [&](const Strategy& strategy) {
      return (strategy.factors.where(kReplicated) & mesh.all()) == 0;
    });
  };
  EXPECT_EQ(full_splits({{2, 2}}), 9);
  // The paper has 21: it does not let a factor take two axes that lie apart.
  EXPECT_EQ(full_splits({{2, 2, 2}}), 27);
}

TEST(Planner, BaselinesSendWhatTheTextbookSays) {
  const Planning planning =
      find_plan(mlp(4096, {1024, 2048, 512}), ideal(2, 4), {.collectives = CollectiveMethod::Flat});
  const double first = 4.0 * 1024 * 2048;
  const double second = 4.0 * 2048 * 512;
  const double ring = 7.0 / 8;
  const double loss = 2 * ring * 4;
  const Baseline& replicated = baseline(planning, "data-parallel");
  EXPECT_NEAR(replicated.traffic.sent_bytes, (2 * ring * (first + second)) + loss, 1);
  EXPECT_NEAR(replicated.time.communication(), replicated.traffic.sent_bytes / 6e9, 1e-9);
  EXPECT_EQ(replicated.memory.optimizer, 2 * (first + second));
  // The first layer's input needs no gradient, so its weight is not gathered again.
  const Baseline& sharded = baseline(planning, "fsdp");
  EXPECT_NEAR(sharded.traffic.sent_bytes, (ring * ((2 * first) + (3 * second))) + loss, 1);
  EXPECT_EQ(sharded.memory.optimizer, 2 * (first + second) / 8);
}

TEST(Planner, TensorParallelismCostsWhatMegatronsDoes) {
  const auto sent = [](std::int64_t layers) {
    return baseline(find_plan(llama(layers, 1, 4096), ideal(1, 8), {.most_axes = 1}), "tensor-parallel")
        .traffic.sent_bytes;
  };
  // Two all-reduces of the activations in each pass; the norms' gradients are small change.
  const double expected = 4 * (2 * 7.0 / 8) * (4096 * 4096 * 2);
  EXPECT_NEAR(sent(3) - sent(2), expected, expected * 1e-3);
}

TEST(Planner, TopologyMattersOnlyAcrossNodes) {
  const Graph graph = load_model({.model = "alexnet", .batch = 64});
  const PlanRequest request{.objective = Objective::Communication, .collectives = CollectiveMethod::Flat};
  const Planning one = find_plan(graph, ideal(1, 8), request);
  EXPECT_NEAR(one.plan.time.communication(), baseline(one, "volume-optimal").time.communication(), 1e-8);
  const Planning two = find_plan(graph, ideal(2, 4), request);
  EXPECT_LT(two.plan.time.communication(), 0.98 * baseline(two, "volume-optimal").time.communication());
  EXPECT_GE(two.plan.traffic.sent_bytes, baseline(two, "volume-optimal").traffic.sent_bytes);
  for (const PlacedOperator& each : two.plan.operators) {
    if (each.major) {
      EXPECT_EQ(std::ranges::count(each.splits, Split::None), 0) << each.name;
    }
  }
}

TEST(Planner, BeatsEveryBaselineAndRandomPlanOnRandomCases) {
  std::mt19937 random(5);
  for (int round = 0; round < 25; ++round) {
    SCOPED_TRACE(round);
    const auto size = [&] { return static_cast<std::int64_t>((1 + (random() % 40)) << (random() % 7)); };
    const Graph graph = mlp(size(), {size(), size(), size(), size()}, true);
    Cluster cluster = cluster_preset(round % 2 == 0 ? "dgx-a100" : "dgx-h100");
    cluster.nodes = 1 + static_cast<int>(random() % 3);
    set_per_node(cluster, 1 + static_cast<int>(random() % 4));
    const Planning planning = find_plan(graph, cluster, {});
    const double best = planning.plan.time.total() - 1e-9;
    EXPECT_EQ(planning.gap, 0);
    for (const Baseline& each : planning.baselines) EXPECT_GE(each.time.total(), best) << each.name;
    EXPECT_GE(find_plan(graph, cluster, {.random_seed = round}).plan.time.total(), best);
    EXPECT_GE(find_plan(graph, cluster, {.most_axes = 1}).plan.time.total(), best);
    EXPECT_LE(find_plan(graph, cluster, {.exhaustive = true}).plan.time.total(), best + 2e-9);
  }
}

TEST(Planner, LessMemoryCostsTimeAndIsRespected) {
  const Graph graph = llama(4, 8, 512);
  const Cluster cluster = ideal(2, 2);
  const Planning roomy = find_plan(graph, cluster, {});
  const auto limit = static_cast<Bytes>(roomy.plan.memory.total() * 0.9);
  const Planning tight = find_plan(graph, cluster, {.memory = limit});
  EXPECT_LE(tight.plan.memory.total(), limit);
  EXPECT_GT(tight.plan.time.total(), roomy.plan.time.total());
  EXPECT_LE(tight.gap, 1e-3);
}

TEST(Planner, FrozenWeightsHaveNoGradientOrState) {
  Graph graph = mlp(64, {128, 256, 32});
  // The first layer, and so all that it makes.
  for (Value& value : graph.values) {
    if (value.shape.back() == 128 || (value.role == Role::Activation && value.shape.back() == 256))
      value.needs_gradient = false;
    if (&value == &graph.values[graph.outputs[0] - 1]) break;
  }
  const Baseline replicated = baseline(find_plan(graph, ideal(1, 2), {}), "data-parallel");
  EXPECT_EQ(replicated.memory.weights, 4 * ((128 * 256) + (256 * 32)));
  EXPECT_EQ(replicated.memory.gradients, 4 * 256 * 32);
  EXPECT_EQ(replicated.memory.optimizer, 8 * 256 * 32);
  EXPECT_NEAR(replicated.traffic.sent_bytes, (4 * 256 * 32) + 4, 1e-6);
}

TEST(Planner, AnUnknownOperatorRunsReplicatedAndIsNamed) {
  const Planning planning = find_plan(mlp(4096, {512, 512, 512}, false, "mine::wiggle"), ideal(1, 4), {});
  ASSERT_EQ(planning.warnings.size(), 1U);
  EXPECT_NE(planning.warnings[0].find("mine::wiggle"), std::string::npos);
  const PlacedOperator& unknown = *std::ranges::find(planning.plan.operators, "mine::wiggle", &PlacedOperator::op);
  EXPECT_EQ(unknown.inputs[0].tensor.layout, Layout());
  EXPECT_EQ(unknown.outputs[0].layout, Layout());
}

TEST(Planner, OneDeviceSendsNothing) {
  const Planning planning = find_plan(mlp(8, {16, 4}), ideal(1, 1), {});
  EXPECT_EQ(planning.plan.traffic.collectives, 0);
  EXPECT_EQ(planning.plan.matrix_flops, 2 * (2 * 8 * 16 * 4));
  EXPECT_EQ(planning.baselines.size(), 4U);
}

}  // namespace
}  // namespace eaves::plan
