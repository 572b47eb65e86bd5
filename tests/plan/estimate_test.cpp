#include "eaves/estimate/estimate.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "eaves/base/error.h"
#include "eaves/hardware/catalogue.h"
#include "eaves/model/load.h"
#include "eaves/plan/planner.h"
#include "search/ranking.h"

namespace eaves::estimate {
namespace {

using model::TransformerConfig;

TransformerConfig gpt(int layers, int hidden, int heads, int vocabulary = 1024) {
  return TransformerConfig::parse(
      fmt::format(R"({{"model_type": "gpt2", "n_layer": {}, "n_embd": {}, "n_head": {}, "n_positions": 2048,
                       "vocab_size": {}}})",
                  layers, hidden, heads, vocabulary),
      "gpt");
}

TransformerConfig llama(int layers) {
  TransformerConfig config = *TransformerConfig::bundled("llama3-8b");
  config.layers = layers;
  return config;
}

TrainingJob job_of(const TransformerConfig& config, int batch, int sequence, bool plain = false) {
  const TransformerOptions options{.plain_attention = plain};
  return {.graph = transformer_graph(config, batch, sequence, DType::BFloat16, options),
          .config = config,
          .options = options};
}

Cluster cluster_of(int devices) {
  Cluster cluster = cluster_preset("dgx-a100");
  set_per_node(cluster, std::gcd(devices, 8));
  cluster.nodes = devices / cluster.per_node;
  return cluster;
}

Prediction price(const TrainingJob& job, const JobLayout& layout) {
  const Cluster cluster = cluster_of(layout.stage_devices() * layout.pp);
  LayoutSearch search(job, 1);
  search.space().prepare(std::array{layout}, 1);
  const Pricing pricing = search.pricing_on(cluster);
  Links links(pricing);
  return predict(pricing, links, layout, price_work(pricing, search.space().work_of(layout), layout.ep));
}

/// The bytes of each kind of collective, and how many there are, in both passes of the first layer.
std::map<CollectiveKind, std::pair<int, double>> exchanges_of(const TrainingJob& job, const JobLayout& layout) {
  LayoutSearch search(job, 1);
  search.space().prepare(std::array{layout}, 1);
  const BlockWork& work = search.space().work_of(layout)[search.outline().blocks[1].kind];
  std::map<CollectiveKind, std::pair<int, double>> found;
  for (const PassLoad* load : {&work.forward, &work.backward}) {
    for (const Exchange& exchange : load->exchanges) {
      ++found[exchange.kind].first;
      found[exchange.kind].second += exchange.bytes;
    }
  }
  return found;
}

/// Of all the devices, in a step.
double matrix_flops_of(const TrainingJob& job, const JobLayout& layout) {
  LayoutSearch search(job, 1);
  search.space().prepare(std::array{layout}, 1);
  double flops = 0;
  for (const Block& block : search.outline().blocks) {
    const BlockWork& work = search.space().work_of(layout)[block.kind];
    for (const PassLoad* load : {&work.forward, &work.backward}) {
      for (const Kernel& kernel : load->kernels) flops += kernel.work.matrix_flops;
    }
  }
  return flops * layout.tp * layout.cp * static_cast<double>(search.outline().batch) / layout.micro_batch;
}

TransformerConfig mixtral(int layers) {
  TransformerConfig config = *TransformerConfig::bundled("mixtral-8x7b");
  config.layers = layers;
  return config;
}

std::string refusal(const TrainingJob& job, int devices, const LayoutChoices& choices) {
  try {
    estimate_job(job, std::array{cluster_of(devices)}, choices);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "accepted";
}

#define EXPECT_CLOSE(actual, expected, share) EXPECT_NEAR(actual, expected, (share) * (expected))

// Korthikanti et al., arXiv 2205.05198, Table 2. It leaves out the normalisations' statistics.
TEST(Memory, ALayerKeepsWhatKorthikantiEtAlCount) {
  constexpr double kS = 2048;
  constexpr double kB = 2;
  constexpr double kH = 6144;
  constexpr double kScores = 5 * 64 * kS / kH;
  const auto kept = [](int tp, bool by_sequence, Recompute recompute) {
    const JobLayout layout{.tp = tp, .micro_batch = 2, .recompute = recompute, .sequence_parallel = by_sequence};
    const auto with = [&](int layers) { return price(job_of(gpt(layers, 6144, 64), 8, 2048, true), layout).memory; };
    return (with(3).activations - with(2).activations) / (kS * kB * kH);
  };
  EXPECT_CLOSE(kept(1, false, Recompute::None), 34 + kScores, 1e-3);
  EXPECT_CLOSE(kept(8, false, Recompute::None), 10 + (24 + kScores) / 8, 1e-3);
  EXPECT_CLOSE(kept(8, true, Recompute::None), (34 + kScores) / 8, 1e-3);
  EXPECT_CLOSE(kept(8, false, Recompute::Selective), 10 + 24.0 / 8, 1e-3);
  EXPECT_CLOSE(kept(8, true, Recompute::Selective), 34.0 / 8, 1e-3);
  EXPECT_DOUBLE_EQ(kept(8, false, Recompute::Full), 2);
}

TEST(Memory, SelectiveRecomputationUnderFusedAttentionKeepsOnlyWhatProductsMake) {
  const auto with = [](int layers) {
    return price(job_of(llama(layers), 1, 1024), {.recompute = Recompute::Selective}).memory.activations;
  };
  // The input, queries, attention's result and its projection; keys and values; gate and up; each row's log-sum-exp.
  EXPECT_DOUBLE_EQ(with(3) - with(2), 1024.0 * (2 * (4 * 4096 + 2 * 1024 + 2 * 14336) + 4 * 32));
}

// Rajbhandari et al., arXiv 1910.02054, Figure 1.
TEST(Memory, ZeroShardsWhatItsStageSays) {
  TrainingJob job = job_of(gpt(4, 1024, 16), 128, 128);
  const auto per_parameter = [&](const JobLayout& layout) {
    const MemoryByRole memory = price(job, layout).memory;
    return (memory.weights + memory.gradients + memory.optimizer) / static_cast<double>(parameter_count(job.graph));
  };
  EXPECT_DOUBLE_EQ(per_parameter({.dp = 64}), 16);
  EXPECT_DOUBLE_EQ(per_parameter({.dp = 64, .zero = 1}), 4 + 12.0 / 64);
  EXPECT_DOUBLE_EQ(per_parameter({.dp = 64, .zero = 2}), 2 + 14.0 / 64);
  EXPECT_DOUBLE_EQ(per_parameter({.dp = 64, .zero = 3}), 16.0 / 64);
  job.gradient_dtype = DType::Float32;
  EXPECT_DOUBLE_EQ(per_parameter({.dp = 64}), 18);
}

TEST(Memory, TensorParallelismSplitsEveryMatrixAndNoNormalisation) {
  const TrainingJob job = job_of(llama(2), 1, 128);
  const double norms = 5 * 4096;
  EXPECT_DOUBLE_EQ(price(job, {.tp = 8}).memory.weights,
                   2 * (norms + (static_cast<double>(parameter_count(job.graph)) - norms) / 8));
}

TEST(Memory, ExpertsAreSpreadOverTheirRanksAndHybridShardingOverItsGroup) {
  const TrainingJob job = job_of(mixtral(2), 16, 128);
  const double experts = 2.0 * 8 * 3 * 4096 * 14336;
  const double rest = static_cast<double>(parameter_count(job.graph)) - experts;
  EXPECT_DOUBLE_EQ(price(job, {.dp = 16, .ep = 4, .etp = 2}).memory.weights, 2 * (rest + (experts / 8)));
  // An expert has two replicas where the rest has 16.
  EXPECT_DOUBLE_EQ(price(job, {.dp = 16, .zero = 1, .ep = 8}).memory.optimizer, 12 * (rest + experts) / 16);
  EXPECT_DOUBLE_EQ(price(job, {.dp = 16, .zero = 3, .shard = 4}).memory.weights, 2 * (rest + experts) / 4);
}

TEST(Memory, ContextParallelismDividesWhatALayerKeeps) {
  const auto kept = [](int cp) {
    const auto with = [&](int layers) { return price(job_of(llama(layers), 1, 8192), {.cp = cp}).memory.activations; };
    return with(3) - with(2);
  };
  EXPECT_CLOSE(kept(4), kept(1) / 4, 1e-6);
}

TEST(Work, ALayerExchangesWhatItsLayoutCallsFor) {
  using enum CollectiveKind;
  using Found = std::map<CollectiveKind, std::pair<int, double>>;
  const TrainingJob job = job_of(llama(2), 4, 512);
  constexpr double kTokens = 2 * 512 * 4096 * 2;
  EXPECT_EQ(exchanges_of(job, {.tp = 4, .micro_batch = 2}), (Found{{AllReduce, {4, 4 * kTokens}}}));
  EXPECT_EQ(exchanges_of(job, {.tp = 4, .micro_batch = 2, .sequence_parallel = true}),
            (Found{{AllGather, {6, 6 * kTokens}}, {ReduceScatter, {4, 4 * kTokens}}}));
  // Keys and values are a quarter as wide. They go round in both passes, and their gradients come back.
  const Found context = exchanges_of(job, {.micro_batch = 2, .cp = 4});
  EXPECT_EQ(context.at(AllGather).second, 2 * kTokens / 2);
  EXPECT_EQ(context.at(ReduceScatter).second, kTokens / 2);
  // Each token goes to two experts and back, in both passes.
  EXPECT_EQ(exchanges_of(job_of(mixtral(2), 16, 512), {.dp = 8, .micro_batch = 2, .ep = 8}),
            (Found{{AllToAll, {4, 4 * 2 * kTokens}}}));
}

TEST(Work, TheDevicesPartsAddUpToTheModelsProducts) {
  const double attention = 4096.0 * (2 * 4096 + 2 * 1024);
  const double mlp = 3.0 * 4096 * 14336;
  for (const bool plain : {false, true}) {
    const double weights = (3 * (attention + mlp)) + (4096.0 * 128256);
    const double scores = 3.0 * 256 * 4096 * (plain ? 12 : 7);
    const JobLayout layout{.tp = 4, .micro_batch = 2, .sequence_parallel = true, .cp = plain ? 1 : 2};
    EXPECT_DOUBLE_EQ(matrix_flops_of(job_of(llama(3), 6, 256, plain), layout), 6 * 256 * (6 * weights + scores));
  }
  const double active = (3 * (attention + (2 * mlp) + (4096 * 8))) + (4096.0 * 32000);
  EXPECT_DOUBLE_EQ(matrix_flops_of(job_of(mixtral(3), 8, 256), {.dp = 8, .ep = 4, .etp = 2}),
                   8 * 256 * ((6 * active) + (3.0 * 256 * 4096 * 7)));
}

TEST(Step, OverlapAndBalanceOnlyShortenIt) {
  TrainingJob job = job_of(mixtral(4), 64, 4096);
  job.trainer = Trainer::Megatron;
  JobLayout layout{.dp = 8, .tp = 2, .sequence_parallel = true, .ep = 8};
  const StepBudget plain = price(job, layout).time;
  layout.tp_overlap = layout.ep_overlap = true;
  const StepBudget hidden = price(job, layout).time;
  EXPECT_LT(hidden.tensor, plain.tensor);
  EXPECT_LT(hidden.expert, plain.expert / 2);
  EXPECT_DOUBLE_EQ(hidden.forward, plain.forward);
  job.routing = Routing::Balanced;
  EXPECT_LT(price(job, layout).time.forward, plain.forward);
}

TEST(Schedule, AHeavyHeadGetsFewerLayersAndATiedOneItsOwnTable) {
  // The head's product is as large as four layers'.
  const TrainingJob job = job_of(gpt(8, 1024, 8, 48 * 1024), 64, 256);
  const Prediction found = price(job, {.pp = 2, .micro_batch = 32});
  EXPECT_EQ(layers_by_stage(8, 2, found.ends), (std::vector{6, 2}));
  EXPECT_EQ(found.fullest_stage, 1);
  EXPECT_CLOSE(found.memory.weights, 2.0 * (48 + 2 * 12) * 1024 * 1024, 1e-3);
  EXPECT_EQ(layers_by_stage(10, 4, {}), (std::vector{3, 3, 2, 2}));
}

TEST(Planner, IsNeverSlowerThanTheBestLayoutAndPricesALayoutAlike) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 6; ++trial) {
    const int devices = std::array{2, 4, 8, 16}[random() % 4];
    const TrainingJob job =
        job_of(trial % 2 == 0 ? llama(2) : gpt(4, 1024, 16), devices << (random() % 3), 128 << (random() % 4));
    const Cluster cluster = cluster_of(devices);
    const Prediction winner = estimate_job(job, std::array{cluster}, {}).principal().winner();
    EXPECT_LE(plan_job(job, cluster, {}, {.most_axes = 2}).plan.time.total(), winner.time.total() * (1 + 1e-12));

    const LayoutChoices choices{.tp = 2, .pp = 1, .zero = 1, .recompute = Recompute::Full};
    const Prediction usual = estimate_job(job, std::array{cluster}, choices).principal().winner();
    const Plan plan = plan_job(job, cluster, choices, {.most_axes = 2}).plan;
    EXPECT_DOUBLE_EQ(plan.time.total(), usual.time.total());
    EXPECT_DOUBLE_EQ(plan.memory.total(), usual.memory.total());
  }
}

TEST(Search, EveryLayoutIsValidDistinctAndInOrder) {
  std::mt19937 random(11);
  for (int trial = 0; trial < 6; ++trial) {
    const int devices = std::array{1, 6, 8, 16}[random() % 4];
    const int batch = devices * static_cast<int>(1 + random() % 3);
    TrainingJob job = job_of(gpt(static_cast<int>(1 + random() % 6), 768, 12), batch, 1024, trial % 2 == 0);
    job.memory = Bytes{1} << 30;
    const Ranking ranking = estimate_job(job, std::array{cluster_of(devices)}, {}, 2).principal();
    std::vector<JobLayout> seen;
    for (const std::vector<Prediction>* list : {&ranking.layouts, &ranking.tight, &ranking.too_large}) {
      EXPECT_TRUE(std::ranges::is_sorted(*list, {}, [](const Prediction& each) { return each.time.total(); }));
      for (const Prediction& each : *list) {
        const JobLayout& layout = each.layout;
        ASSERT_EQ(layout.stage_devices() * layout.pp, devices);
        ASSERT_EQ(layout.dp * layout.micro_batch * each.micro_batches, batch);
        ASSERT_TRUE(each.mfu > 0 && each.mfu < 1);
        ASSERT_EQ(each.fits, each.memory.total() <= 1 << 30);
        ASSERT_EQ(each.fits, list != &ranking.too_large && ranking.layouts.front().fits);
        ASSERT_EQ(std::ranges::count(seen, layout), 0);
        seen.push_back(layout);
      }
    }
  }
}

TEST(Search, TheSieveKeepsTheLayoutThatSimulatingEveryOneFinds) {
  std::mt19937 random(17);
  for (int trial = 0; trial < 6; ++trial) {
    const Cluster cluster = cluster_of(8 << (random() % 2));
    TrainingJob job =
        job_of(trial % 3 == 0 ? mixtral(4) : llama(8), cluster.devices() << (random() % 3), 1024 << (random() % 3));
    job.trainer = static_cast<Trainer>(random() % 3);
    job.memory = Bytes{20 + static_cast<int>(random() % 30)} << 30;
    LayoutSearch search(job, 2);
    const double found = search.rank(cluster, {}).winner().time.total();
    const std::vector<JobLayout> all = search.space().layouts(cluster, {});
    search.space().prepare(all, 2);
    const Pricing pricing = search.pricing_on(cluster);
    Links links(pricing);
    double best = HUGE_VAL;
    for (const JobLayout& layout : all) {
      const Prediction each =
          predict(pricing, links, layout, price_work(pricing, search.space().work_of(layout), layout.ep));
      if (each.has_room) best = std::min(best, each.time.total());
    }
    EXPECT_CLOSE(found, best, 0.01) << "trial " << trial;
  }
}

TEST(Search, AnImpossibleLayoutIsRefusedWithItsReason) {
  const TrainingJob job = job_of(llama(4), 24, 1023);
  const auto says = [](const std::string& text, std::string_view part) {
    EXPECT_NE(text.find(part), std::string::npos) << text;
  };
  says(refusal(job, 8, {.dp = 2, .tp = 4, .pp = 2}), "is 16, which is not the cluster's 8 devices");
  says(refusal(job, 8, {.tp = 3}), "--tp 3 does not divide the cluster's 8 devices");
  says(refusal(job, 6, {.dp = 2, .tp = 3}), "does not divide the 32 attention heads");
  says(refusal(job, 16, {.tp = 16}), "does not divide the 8 key-value heads");
  says(refusal(job, 8, {.tp = 2, .sequence_parallel = true}), "1023 tokens");
  says(refusal(job, 8, {.pp = 8}), "too many for 4 layers");
  says(refusal(job, 8, {.pp = 1, .interleave = 2}), "needs a pipeline");
  says(refusal(job, 8, {.dp = 8, .micro_batch = 2}), "the batch, 24, is not a multiple");
  says(refusal(job, 16, {.dp = 8, .pp = 2, .interleave = 2}), "each replica has 3");
  says(refusal(job, 8, {.cp = 2}), "a multiple of 4 tokens");
  says(refusal(job, 8, {.ep = 2}), "need a mixture of experts");
  says(refusal(job, 8, {.pp = 1, .schedule = Schedule::ZeroBubbleV}), "needs a pipeline");
  says(refusal(job_of(mixtral(2), 24, 64), 6, {.ep = 3}), "does not divide the 8 experts");

  const TrainingJob images{model::load_model({.model = "alexnet", .batch = 16})};
  says(refusal(images, 8, {.tp = 2}), "only --dp and --zero");
  says(refusal(images, 8, {.recompute = Recompute::Full}), "only --dp and --zero");
  EXPECT_EQ(estimate_job(images, std::array{cluster_of(8)}, {}).principal().winner().layout.dp, 8);
}

TEST(Kernels, AMeasuredCpuRunsAtItsRoofsAndAGpuBelowItsDatasheet) {
  const Ceilings cpu{.provenance = Provenance::Measured,
                     .threads = 2,
                     .peaks = {{.dtype = DType::Float32, .flops_per_second = 1e11}},
                     .bytes_per_second = 1e10};
  const model::KernelWork product{ops::Family::Contraction, DType::Float32, 2 * 0x1p36, 0, 12 * 0x1p24};
  EXPECT_DOUBLE_EQ(plan::DeviceSpeed(cpu).seconds(product), product.matrix_flops / 1e11);
  EXPECT_DOUBLE_EQ(plan::DeviceSpeed(cpu).seconds({ops::Family::Pointwise, DType::Float32, 0, 1, 100}), 1e-8);

  for (const Device& device : device_catalogue()) {
    const plan::DeviceSpeed speed(ceilings_of(device));
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      model::KernelWork typed = product;
      typed.dtype = dtype;
      const double share = typed.matrix_flops / speed.seconds(typed) / speed.matrix_flops_per_second(dtype);
      EXPECT_TRUE(share > 0.25 && share < 1) << device.id << ' ' << share;
    }
  }
}

}  // namespace
}  // namespace eaves::estimate
