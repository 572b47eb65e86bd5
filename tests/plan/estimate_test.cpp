#include "eaves/estimate/estimate.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <random>
#include <tuple>

#include "eaves/base/error.h"
#include "eaves/hardware/catalogue.h"
#include "eaves/model/load.h"
#include "eaves/plan/planner.h"
#include "schedule.h"
#include "space.h"
#include "step.h"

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
  return {transformer_graph(config, batch, sequence, DType::BFloat16, {.plain_attention = plain}), config};
}

Cluster cluster_of(int devices) {
  Cluster cluster = cluster_preset("dgx-a100");
  set_per_node(cluster, std::gcd(devices, 8));
  cluster.nodes = devices / cluster.per_node;
  return cluster;
}

Prediction price(const TrainingJob& job, const JobLayout& layout,
                 const JobConstants& constants = JobConstants::fitted()) {
  const Cluster cluster = cluster_of(layout.dp * layout.tp * layout.pp);
  const Outline outline = outline_of(job.graph);
  return predict({outline, cluster, std::nullopt, constants}, layout, LayoutSpace(job, outline).work_of(layout));
}

/// Collectives take what a benchmark measures and are never hidden, and the host is free: the planner's world.
JobConstants bare_constants() {
  return {.kernels = plan::KernelConstants::fitted(), .contention = 1, .link_share = 1, .network_share = 1};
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
  TrainingJob job = job_of(gpt(4, 1024, 16), 64, 128);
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

TEST(Work, ALayerExchangesItsActivationsTwiceInEachPass) {
  const TrainingJob job = job_of(llama(2), 4, 512);
  const Outline outline = outline_of(job.graph);
  const auto kinds = [&](bool by_sequence) {
    const BlockWork work = block_work(job, outline, 1, tensor_split(outline, 1, 4), 2, by_sequence);
    std::map<CollectiveKind, int> counts;
    for (const PassLoad* load : {&work.forward, &work.backward, &work.side_by_side}) {
      for (const Exchange& exchange : load->exchanges) {
        EXPECT_EQ(exchange.bytes, 2 * 512 * 4096 * 2);
        ++counts[exchange.kind];
      }
    }
    return counts;
  };
  using enum CollectiveKind;
  EXPECT_EQ(kinds(false), (std::map<CollectiveKind, int>{{AllReduce, 4}}));
  EXPECT_EQ(kinds(true), (std::map<CollectiveKind, int>{{AllGather, 6}, {ReduceScatter, 4}}));
}

TEST(Work, TheDevicesPartsAddUpToTheModelsProducts) {
  for (const bool plain : {false, true}) {
    const TrainingJob job = job_of(llama(3), 6, 256, plain);
    const Outline outline = outline_of(job.graph);
    LayoutSpace space(job, outline);
    const std::vector<BlockWork>& work = space.work_of({.tp = 4, .micro_batch = 2, .sequence_parallel = true});
    double flops = 0;
    for (const Block& block : outline.blocks) {
      for (const PassLoad* load : {&work[block.kind].forward, &work[block.kind].backward}) {
        for (const model::KernelWork& kernel : load->kernels) flops += kernel.matrix_flops * 4 * 3;
      }
    }
    const double weights = 3.0 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336) + 4096.0 * 128256;
    const double scores = 3.0 * 256 * 4096 * (plain ? 12 : 7);
    EXPECT_DOUBLE_EQ(flops, 6 * 256 * (6 * weights + scores));
    EXPECT_DOUBLE_EQ(flops, outline.matrix_flops);
  }
}

/// Lists each device's passes as Megatron-LM orders them, and moves them later until none starts too early.
double brute_force_seconds(const std::vector<StageLoad>& stages, int devices, int micro_batches) {
  const int count = static_cast<int>(stages.size());
  const int chunks = count / devices;
  const int passes = micro_batches * chunks;
  std::map<std::tuple<bool, int, int>, double> ends;
  for (bool moved = true; std::exchange(moved, false);) {
    for (int device = 0; device < devices; ++device) {
      const int warm_up =
          std::min(passes, chunks == 1 ? devices - device - 1 : (devices - device - 1) * 2 + (chunks - 1) * devices);
      double now = 0;
      const auto run = [&](bool forward, int k) {
        const int chunk = k / devices % chunks;
        const int stage = (forward ? chunk : chunks - 1 - chunk) * devices + device;
        const int batch = k / count * devices + k % devices;
        const double ready = forward ? ends[{true, stage - 1, batch}]
                                     : std::max(ends[{true, stage, batch}], ends[{false, stage + 1, batch}]);
        now = std::max(now, ready) + (forward ? stages[stage].forward_seconds : stages[stage].backward_seconds);
        moved = std::exchange(ends[{forward, stage, batch}], now) != now || moved;
      };
      for (int k = 0; k < passes + warm_up; ++k) {
        if (k < passes) run(true, k);
        if (k >= warm_up) run(false, k - warm_up);
      }
    }
  }
  return ends[{false, 0, micro_batches - 1}];
}

// Narayanan et al., arXiv 2104.04473, section 2.2; the memory is Korthikanti et al.'s section 4.2.3.
TEST(Schedule, EqualStagesGiveTheKnownBubbleAndMemory) {
  for (const int devices : {1, 2, 5, 8}) {
    for (const int chunks : {1, 2, 3}) {
      for (const int rounds : {2, 6, 1000}) {
        const std::vector<StageLoad> stages(devices * chunks, {1.0 / chunks, 2.0 / chunks, 1.0 / chunks});
        const DeviceRun first = run_pipeline(stages, devices, rounds * devices).front();
        EXPECT_CLOSE(first.end_seconds, 3 * (rounds * devices + (devices - 1.0) / chunks), 1e-9);
        EXPECT_CLOSE(first.peak_bytes, devices + (chunks > 1 ? (devices - 1.0) / chunks : 0), 1e-9);
      }
    }
  }
}

TEST(Schedule, UnevenStagesMatchABruteForce) {
  std::mt19937 random(7);
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  for (int trial = 0; trial < 60; ++trial) {
    const int devices = between(1, 4);
    const int chunks = between(1, 3);
    const int micro_batches = chunks > 1 ? devices * between(1, 11) : between(1, 11 * devices);
    std::vector<StageLoad> stages(devices * chunks);
    for (StageLoad& stage : stages) stage = {1.0 * between(1, 9), 1.0 * between(2, 18)};
    EXPECT_CLOSE(run_pipeline(stages, devices, micro_batches).front().end_seconds,
                 brute_force_seconds(stages, devices, micro_batches), micro_batches <= 7 * devices ? 0 : 0.02)
        << "trial " << trial;
  }
}

TEST(Schedule, AHeavyHeadGetsFewerLayersAndATiedOneItsOwnTable) {
  // The head's product is as large as four layers'.
  const TrainingJob job = job_of(gpt(8, 1024, 8, 48 * 1024), 64, 256);
  const Prediction found = price(job, {.pp = 2, .micro_batch = 32}, bare_constants());
  EXPECT_EQ(layers_by_stage(8, 2, found.ends), (std::vector{6, 2}));
  EXPECT_EQ(found.fullest_stage, 1);
  EXPECT_CLOSE(found.memory.weights, 2.0 * (48 + 2 * 12) * 1024 * 1024, 1e-3);
  EXPECT_EQ(layers_by_stage(10, 4, {}), (std::vector{3, 3, 2, 2}));
}

TEST(Planner, ItsBaselinesCostWhatTheSameLayoutsDo) {
  const TrainingJob job = job_of(llama(2), 8, 2048);
  const plan::Planning planning = plan::find_plan(job.graph, cluster_of(4), {.most_axes = 1, .effort = 0});
  const auto baseline = [&](const std::string& name) {
    return *std::ranges::find(planning.baselines, name, &plan::Baseline::name);
  };

  const plan::Baseline replicated = baseline("data-parallel");
  const Prediction dp = price(job, {.dp = 4, .micro_batch = 2}, bare_constants());
  EXPECT_CLOSE(dp.time.forward, replicated.time.forward, 1e-3);
  EXPECT_CLOSE(dp.time.backward, replicated.time.backward, 1e-3);
  EXPECT_CLOSE(dp.time.optimizer, replicated.time.optimizer, 1e-9);
  EXPECT_CLOSE(dp.time.total(), replicated.time.total(), 0.02);
  EXPECT_CLOSE(dp.memory.tensors(), replicated.memory.total(), 1e-3);

  // The estimator adds the copies in and out of the collectives' buffers, and prefetches a block's weights.
  const Prediction sharded = price(job, {.dp = 4, .micro_batch = 2, .zero = 3}, bare_constants());
  EXPECT_CLOSE(sharded.time.total(), baseline("fsdp").time.total(), 0.1);
  EXPECT_CLOSE(sharded.memory.tensors(), baseline("fsdp").memory.total(), 0.1);

  // The planner is free to choose the layout of the light operators, and cannot split the loss by classes.
  const Prediction tp = price(job, {.tp = 4, .micro_batch = 8, .sequence_parallel = true}, bare_constants());
  EXPECT_CLOSE(tp.time.total(), baseline("tensor-parallel").time.total(), 0.1);
  EXPECT_CLOSE(tp.memory.optimizer, baseline("tensor-parallel").memory.optimizer, 1e-3);
}

TEST(Search, EveryLayoutIsValidDistinctAndInOrder) {
  std::mt19937 random(11);
  for (int trial = 0; trial < 6; ++trial) {
    const int devices = std::array{1, 6, 8, 16}[random() % 4];
    const int batch = devices * static_cast<int>(1 + random() % 3);
    TrainingJob job = job_of(gpt(static_cast<int>(1 + random() % 6), 768, 12), batch, 1024, trial % 2 == 0);
    job.memory = Bytes{1} << 30;
    const Ranking ranking = estimate_job(job, std::array{cluster_of(devices)}, {}, 2).principal();
    std::map<std::tuple<int, int, int, int, bool, int, int>, MemoryByRole> seen;
    const auto key = [](const JobLayout& l, int fewer_zero = 0, int less_recompute = 0) {
      return std::tuple(l.tp, l.pp, l.micro_batch, l.interleave, l.sequence_parallel, l.zero - fewer_zero,
                        static_cast<int>(l.recompute) - less_recompute);
    };
    for (const std::vector<Prediction>* list : {&ranking.layouts, &ranking.too_large}) {
      EXPECT_TRUE(std::ranges::is_sorted(*list, {}, [](const Prediction& each) { return each.time.total(); }));
      for (const Prediction& each : *list) {
        const JobLayout& layout = each.layout;
        ASSERT_EQ(layout.dp * layout.tp * layout.pp, devices);
        ASSERT_EQ(layout.dp * layout.micro_batch * each.micro_batches, batch);
        ASSERT_TRUE(each.mfu > 0 && each.mfu < 1);
        ASSERT_EQ(each.fits, each.memory.total() <= 1 << 30);
        ASSERT_EQ(each.fits, list == &ranking.layouts && ranking.layouts.front().fits);
        ASSERT_TRUE(seen.emplace(key(layout), each.memory).second);
      }
    }
    for (const Prediction& each : ranking.layouts) {
      if (each.layout.pp > 1) continue;
      if (each.layout.zero > 0) {
        const MemoryByRole& less = seen.at(key(each.layout, 1));
        EXPECT_LT(each.memory.weights + each.memory.gradients + each.memory.optimizer,
                  less.weights + less.gradients + less.optimizer);
      }
      if (each.layout.recompute != Recompute::None) {
        EXPECT_LT(each.memory.activations, seen.at(key(each.layout, 0, 1)).activations);
      }
    }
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

  const TrainingJob images{model::load_model({.model = "alexnet", .batch = 16})};
  says(refusal(images, 8, {.tp = 2}), "only --dp and --zero");
  says(refusal(images, 8, {.recompute = Recompute::Full}), "only --dp and --zero");
  EXPECT_EQ(estimate_job(images, std::array{cluster_of(8)}, {}).principal().layouts.size(), 2 * 4);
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
      EXPECT_TRUE(share > 0.3 && share < 1) << device.id << ' ' << share;
    }
  }
}

}  // namespace
}  // namespace eaves::estimate
