#include "settings.h"

#include <gtest/gtest.h>

#include "eaves/base/error.h"

#include <algorithm>

namespace eaves::tune {
namespace {

using Names = std::set<std::string>;

Host host() { return {.cpus = 8, .glibc = true, .glibc_huge_pages = true, .huge_page_mode = "madvise"}; }

Trial first_run() { return {.step = 100 * kMillisecond, .page_faults = 20'000, .threads = 8}; }

Names names(const Candidates& found, bool likely_only = false) {
  Names result;
  for (const Setting& setting : found.settings) {
    if (setting.likely || !likely_only) result.insert(setting.name);
  }
  return result;
}

TEST(TuneSettings, TheProfileChoosesTheFirstBundle) {
  const JobTraits cnn{.convolutions = 0.6, .optimizer = 0.05, .input = 0};
  EXPECT_EQ(names(candidates(cnn, first_run(), host(), {}), true),
            (Names{"channels-last", "fused-optimizer", "keep-heap"}));

  const JobTraits starved{.on_gpu = true, .input_bound = true, .convolutions = 0.1, .optimizer = 0, .input = 0.7};
  Trial no_faults = first_run();
  no_faults.page_faults = 0;
  const Candidates found = candidates(starved, no_faults, host(), {});
  EXPECT_EQ(names(found, true), (Names{"channels-last", "cudnn-autotune", "workers=8"}));
  EXPECT_TRUE(found.settings.front().name.starts_with("workers"));
}

TEST(TuneSettings, AJobThatWaitsForCpusTriesFewerThreadsFirst) {
  EXPECT_FALSE(candidates({}, first_run(), host(), {}).settings.front().name.starts_with("threads"));
  EXPECT_TRUE(candidates({.cpu_wait = 0.6}, first_run(), host(), {}).settings.front().name.starts_with("threads"));
}

TEST(TuneSettings, NumericsChangeOnlyWhenAllowed) {
  const auto lossy = [](const TuneRequest& request) {
    Candidates found = candidates({.on_gpu = true}, first_run(), host(), request);
    std::erase_if(found.settings, [](const Setting& setting) { return !setting.lossy; });
    return names(found);
  };
  EXPECT_EQ(lossy({}), Names{});
  EXPECT_EQ(lossy({.filter = {.allowed = {"tf32"}}}), Names{"tf32"});
}

TEST(TuneSettings, EverySettingIsOfferedOrExplained) {
  Host bare{.cpus = 8, .huge_page_mode = "never", .allocators = {{"jemalloc", "/lib/libjemalloc.so.2"}}};
  Trial ranks = first_run();
  ranks.ranks = 2;
  const Candidates found = candidates({}, ranks, bare, {});
  Names all;
  for (const std::string& name : names(found)) all.insert(name.substr(0, name.find('=')));
  EXPECT_TRUE(all.contains("jemalloc"));
  for (const char* name : {"keep-heap", "huge-heap", "huge-tensors", "tcmalloc", "pin-threads"}) {
    EXPECT_FALSE(all.contains(name)) << name;
  }
  for (const Exclusion& exclusion : found.excluded) all.insert(exclusion.name);
  all.insert({"inter-op-threads", "onednn", "xla-one-thread", "xla-latency-hiding"});  // Other frameworks'.
  EXPECT_EQ(all, Names(setting_names().begin(), setting_names().end()));
}

TEST(TuneSettings, CheckpointingGoesOnlyWhereTheActivationsFit) {
  const auto offered = [](std::optional<Bytes> needed, std::optional<Bytes> limit) {
    const JobTraits job{.on_gpu = true,
                        .peak_without_checkpointing = needed,
                        .gpu_capacity = 80 * kGiB,
                        .gains = {{analysis::FindingKind::Recomputation, 0.2}}};
    return names(candidates(job, first_run(), host(), {.memory = limit})).contains("no-checkpointing");
  };
  EXPECT_TRUE(offered(40 * kGiB, std::nullopt));
  EXPECT_FALSE(offered(78 * kGiB, std::nullopt));
  EXPECT_FALSE(offered(std::nullopt, std::nullopt));
  EXPECT_FALSE(offered(40 * kGiB, 30 * kGiB));
}

TEST(TuneSettings, RanksAndThreadsShareTheSameCores) {
  using Words = std::vector<std::string>;
  Trial first = first_run();
  first.ranks = 2;
  for (const auto& [given, changed] :
       {std::pair<Words, Words>{{"torchrun", "--nproc_per_node=2"}, {"torchrun", "--nproc_per_node=4"}},
        {{"torchrun", "--nproc-per-node", "2"}, {"torchrun", "--nproc-per-node", "4"}}}) {
    const TuneRequest request{.command = given, .filter = {.only = {"ranks"}}};
    const Candidates found = candidates({}, first, host(), request);
    ASSERT_EQ(names(found), (Names{"ranks=1", "ranks=4"}));
    const TunedJob job = tuned_job(request, found.settings, {1});
    EXPECT_EQ(job.argv, changed);
    EXPECT_EQ(job.environment.at("OMP_NUM_THREADS"), "2");
  }
}

TEST(TuneSettings, LinkedParametersChangeTogether) {
  const TuneRequest request{.command = {"train", "{batch}", "--accumulate={parts}"},
                            .parameters = record::parse_parameters(std::vector<std::string>{"batch:parts=8:4,32:1"})};
  const Candidates found = candidates({}, first_run(), host(), request);
  EXPECT_EQ(tuned_job(request, found.settings, {}).argv, (std::vector<std::string>{"train", "8", "--accumulate=4"}));
  EXPECT_EQ(tuned_job(request, found.settings, {0}).argv, (std::vector<std::string>{"train", "32", "--accumulate=1"}));
  EXPECT_THROW(record::parse_parameters(std::vector<std::string>{"batch:parts=8:4,32"}), UsageError);
}

TEST(TuneSettings, EachFrameworkGetsItsOwn) {
  using Variables = std::map<std::string, std::string>;
  JobTraits job{.tensorflow = TensorFlowSetup{.inter_op_threads = 8}};
  const Candidates found = candidates(job, first_run(), host(), {});
  EXPECT_EQ(names(found), (Names{"threads=2", "threads=4", "inter-op-threads=1", "inter-op-threads=2", "onednn=on",
                                 "keep-heap", "huge-heap"}));
  const auto variables = [&](const char* name) {
    return std::ranges::find(found.settings, name, &Setting::name)->environment;
  };
  EXPECT_EQ(variables("threads=4"), (Variables{{"TF_NUM_INTRAOP_THREADS", "4"}}));
  EXPECT_EQ(variables("inter-op-threads=2"), (Variables{{"TF_NUM_INTEROP_THREADS", "2"}}));
  EXPECT_EQ(variables("onednn=on"), (Variables{{"TF_ENABLE_ONEDNN_OPTS", "1"}}));

  job.tensorflow = {.inter_op_threads = 8, .onednn = true, .script_sets_threads = true};
  const TuneRequest request{.filter = {.only = {"threads", "onednn", "channels-last"}}};
  const Candidates named = candidates(job, first_run(), host(), request);
  EXPECT_EQ(names(named), Names{"onednn=off"});
  ASSERT_EQ(named.excluded.size(), 2);
  EXPECT_EQ(named.excluded[0].reason, "the script sets the thread count itself");
  EXPECT_EQ(named.excluded[1].reason, "it is for PyTorch jobs");
  EXPECT_EQ(candidates({}, first_run(), host(), request).excluded.back().reason, "it is for TensorFlow jobs");
}

TEST(TunedJob, AShellReadsItsLineBackAndKeepsInheritedLists) {
  const TuneRequest request{.command = {"sh", "-c", R"(echo "$1|$A|$EAVES_SETTINGS|$PYTHONPATH")", "sh", "{x}"},
                            .parameters = {{"x", {"it's $HOME", "2"}}}};
  const std::vector<Setting> settings{{.name = "a", .environment = {{"A", "b c;"}}}, {.name = "w=2", .injected = true}};
  const std::string line = tuned_job(request, settings, {0, 1}).line("/my 'runs'/site");
  const auto run = [&](const std::string& inherited) {
    return process::run({.argv = {"sh", "-c", line},
                         .environment = {{"PYTHONPATH", inherited}},
                         .output = process::Output::Capture})
        .output;
  };
  EXPECT_EQ(run(""), "it's $HOME|b c;|w=2|/my 'runs'/site\n");
  EXPECT_EQ(run("/x y"), "it's $HOME|b c;|w=2|/my 'runs'/site:/x y\n");
  EXPECT_EQ(tuned_job({.command = {"python", "t.py"}}, settings, {}).line(std::nullopt), "python t.py");
}

}  // namespace
}  // namespace eaves::tune
