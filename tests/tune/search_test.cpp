#include "search.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "check.h"

namespace eaves::tune {
namespace {

/// A job whose settings multiply its speed, on a clock of its own.
struct Simulation {
  struct Effect {
    double speed = 1;
    bool likely = false;
    bool crashes = false;
    bool changes = false;
    bool idle = false;
    int batch = 0;
    bool switchable = false;
  };
  std::vector<Effect> effects;
  double noise = 0.04;       ///< Of a run's logarithm.
  double default_noise = 0;  ///< In its place for the default, if set.
  double spikes = 0;         ///< The chance that a run is half as slow again.
  double drift = 0;          ///< The machine gets this much faster with each run.
  bool random = false;       ///< Its inputs never repeat.
  int interrupt_at = -1;     ///< A run's number.
  Nanoseconds budget = 240 * kSecond;
  Nanoseconds spent = 0;
  int runs = 0;
  std::mt19937_64 generator{0};  // NOLINT(cert-msc32-c,cert-msc51-cpp): the tests must repeat.

  Trial run(const Choice& choice, Nanoseconds limit) {
    std::normal_distribution<double> normal;
    Trial trial{.input_shape = {16, 3, 8, 8}, .model_calls = 1};
    trial.fingerprint["inputs"] = {1, 2, 3, 4};
    for (double& value : trial.fingerprint["inputs"]) value = random ? normal(generator) : value;
    const double spread = choice.empty() && default_noise > 0 ? default_noise : noise;
    double step = 2e8 * std::exp(spread * normal(generator) - drift * runs);
    if (std::bernoulli_distribution(spikes)(generator)) step *= 1.5;
    for (const std::size_t index : choice) {
      const Effect& effect = effects[index];
      step /= effect.speed;
      if (effect.crashes) trial.status = Trial::Status::Failed;
      if (effect.changes) trial.fingerprint["inputs"][0] = 9;
      if (effect.batch != 0) trial.input_shape[0] = effect.batch;
      if (!effect.idle) trial.applied.insert(std::to_string(index));
    }
    trial.step = std::llround(step);
    trial.wall = 3 * kSecond + 10 * *trial.step;
    if (trial.wall > limit) trial = {.status = Trial::Status::TimedOut, .wall = limit};
    if (runs++ == interrupt_at) trial = {.status = Trial::Status::Interrupted};
    spent += trial.wall;
    return trial;
  }

  /// It costs no start-up and checks nothing.
  Trial run_warm(const Choice& choice) {
    Trial trial = run(choice, budget);
    spent += 2 * trial.step.value_or(0) - trial.wall;
    return trial;
  }

  Tuning tune(unsigned seed) {
    generator.seed(seed);
    spent = 0;
    runs = 0;
    std::vector<Setting> settings;
    for (const Effect& effect : effects) {
      Setting setting{.name = std::to_string(settings.size()), .injected = true, .likely = effect.likely};
      if (effect.batch != 0) setting.parameters = {{"batch", std::to_string(effect.batch)}};
      if (effect.batch != 0) setting.group = "batch";
      setting.switchable = effect.switchable;
      settings.push_back(setting);
    }
    const Bench bench{.run = [this](const Choice& choice, Nanoseconds limit) { return run(choice, limit); },
                      .time_left = [this] { return budget - spent; },
                      .run_warm = [this](const Choice& choice, Nanoseconds /*limit*/) { return run_warm(choice); }};
    return search(settings, run({}, budget), bench);
  }

  int wins(unsigned seeds) {
    int count = 0;
    for (unsigned seed = 0; seed < seeds; ++seed) count += tune(seed).won ? 1 : 0;
    return count;
  }

  [[nodiscard]] double true_speed(const Choice& choice) const {
    double speed = 1;
    for (const std::size_t index : choice) speed *= effects[index].speed;
    return speed;
  }
};

TEST(PairedSpeedup, MatchesATableOfStudentsT) {
  // The mean is 0.3, the standard error 0.1 / sqrt(3), and t for two degrees of freedom 4.303.
  const Speedup speedup = paired_speedup(std::vector{0.2, 0.3, 0.4}).value_or(Speedup{});
  EXPECT_NEAR(std::log(speedup.value), 0.3, 1e-9);
  EXPECT_NEAR(std::log(speedup.high), 0.3 + 4.303 * 0.1 / std::sqrt(3.0), 1e-3);
  EXPECT_NEAR(std::log(speedup.low), 0.3 - 4.303 * 0.1 / std::sqrt(3.0), 1e-3);
  EXPECT_FALSE(paired_speedup(std::vector{0.5}));
}

TEST(TuneSearch, FindsThePlantedWinnerAndItsIntervalCoversTheTruth) {
  // One likely setting hurts, and one unlikely setting helps.
  Simulation job{.effects = {{.speed = 0.8, .likely = true},
                             {.speed = 1.5, .likely = true},
                             {.speed = 1.25},
                             {.speed = 0.9},
                             {.speed = 1.3, .likely = true},
                             {.speed = 0.85}}};
  int found = 0;
  int covered = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const Tuning tuning = job.tune(seed);
    EXPECT_TRUE(tuning.won);
    EXPECT_LE(job.spent, job.budget);
    found += tuning.candidate == Choice{1, 2, 4} ? 1 : 0;
    const double truth = job.true_speed(tuning.candidate);
    covered += tuning.speedup().low <= truth && truth <= tuning.speedup().high ? 1 : 0;
  }
  EXPECT_GE(found, 95);
  EXPECT_GE(covered, 88);
}

TEST(TuneSearch, FalseWinsAreRareUnderNoiseSpikesAndDrift) {
  for (const double speed : {1.0, 0.95}) {
    Simulation job{.effects = {{.speed = speed, .likely = true}, {.likely = true}, {}, {}, {}},
                   .noise = 0.1,
                   .spikes = 0.1,
                   .drift = 0.01};
    job.effects[1].speed = job.effects[2].speed = job.effects[3].speed = job.effects[4].speed = speed;
    int wins = 0;
    for (unsigned seed = 0; seed < 150; ++seed) {
      const Tuning tuning = job.tune(seed);
      wins += tuning.won ? 1 : 0;
      EXPECT_EQ(tuning.speedup().value > 1, tuning.won);
    }
    EXPECT_LE(wins, speed == 1 ? 5 : 1);
  }
}

TEST(TuneSearch, AWarmProcessFindsWhatRestartsHaveNoTimeFor) {
  const auto times_found = [](bool switchable, Nanoseconds budget) {
    Simulation job{.effects = {{}, {}, {.speed = 0.9}, {}, {.speed = 1.15}, {.speed = 1.15}}, .budget = budget};
    for (Simulation::Effect& effect : job.effects) effect.switchable = switchable;
    int found = 0;
    for (unsigned seed = 0; seed < 100; ++seed) {
      const Tuning tuning = job.tune(seed);
      found += tuning.won && job.true_speed(tuning.candidate) > 1.3 ? 1 : 0;
    }
    return found;
  };
  EXPECT_GE(times_found(true, 100 * kSecond), 90);
  EXPECT_LE(times_found(false, 100 * kSecond), 50);
}

TEST(TuneSearch, TheIntervalOfAnEffectCoversTheTruth) {
  for (const bool switchable : {false, true}) {
    Simulation job{.effects = {{.speed = 1.2, .likely = true}, {.speed = 1.04}, {.speed = 0.9}, {}}};
    for (Simulation::Effect& effect : job.effects) effect.switchable = switchable;
    int covered = 0;
    for (unsigned seed = 0; seed < 100; ++seed) {
      const Tuning tuning = job.tune(seed);
      for (std::size_t index = 0; index < job.effects.size(); ++index) {
        const Speedup effect = tuning.settings[index].effect.value_or(Speedup{0, 0, 0});
        covered += effect.low <= job.effects[index].speed && job.effects[index].speed <= effect.high ? 1 : 0;
      }
    }
    EXPECT_GE(covered, 360) << switchable;
  }
}

TEST(TuneSearch, WhatAWarmProcessChoosesIsStillChecked) {
  Simulation job{.effects = {{.speed = 1.5, .changes = true, .switchable = true},
                             {.speed = 1.3, .switchable = true},
                             {.speed = 2, .crashes = true, .switchable = true}}};
  const Tuning tuning = job.tune(0);
  EXPECT_TRUE(tuning.won);
  EXPECT_EQ(tuning.candidate, Choice{1});
  EXPECT_EQ(tuning.settings[0].fate, Fate::Dropped);
  EXPECT_EQ(tuning.settings[2].fate, Fate::Dropped);
}

TEST(TuneSearch, AShortBudgetConfirmsADoublingAndNotANoisyTie) {
  // Thirteen runs fit. Three pairs judged by their own scatter would miss a third of these doublings.
  Simulation job{.effects = {{.speed = 2, .likely = true}, {}, {}, {}, {}, {}}, .budget = 60 * kSecond};
  for (const auto& [of_default, of_others] : {std::pair{0.25, 0.1}, {0.2, 0.2}, {0.05, 0.25}}) {
    job.default_noise = of_default;
    job.noise = of_others;
    job.effects[0].speed = 2;
    EXPECT_GE(job.wins(100), 88) << of_default;
    job.effects[0].speed = 1;
    EXPECT_LE(job.wins(200), 8) << of_default;
  }
}

TEST(TuneSearch, LeftoverTimeSettlesASmallGainAndIsNotSpentOnAClearOne) {
  // Ten pairs would show this gain less than half the time.
  Simulation job{.effects = {{.speed = 1.1, .likely = true}}, .noise = 0.1, .budget = 3600 * kSecond};
  int chosen = 0;
  int won = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Tuning tuning = job.tune(seed);
    chosen += tuning.candidate.empty() ? 0 : 1;
    won += tuning.won ? 1 : 0;
  }
  EXPECT_GE(chosen, 20);
  EXPECT_GE(won, 0.7 * chosen);
  job.effects[0].speed = 1;
  EXPECT_LE(job.wins(100), 3);
  job.effects[0].speed = 2;
  EXPECT_EQ(job.tune(0).pairs, 10);
}

TEST(TuneSearch, DropsWhatCrashesOrChangesResultsAndKeepsTheRest) {
  Simulation job{.effects = {{.speed = 2, .likely = true, .crashes = true},
                             {.speed = 2, .likely = true, .changes = true},
                             {.speed = 1.5, .likely = true},
                             {.likely = true, .idle = true},
                             {.speed = 3, .changes = true},
                             {.speed = 0.01}}};
  const Tuning tuning = job.tune(1);
  std::vector<Fate> fates;
  fates.reserve(tuning.settings.size());
  for (const SettingResult& result : tuning.settings) fates.push_back(result.fate);
  using enum Fate;
  EXPECT_EQ(fates, (std::vector{Dropped, Dropped, Kept, NoEffect, Dropped, Dropped}));
  EXPECT_NE(tuning.settings[1].problem.find("inputs"), std::string::npos);
  EXPECT_NEAR(tuning.speedup().value, 1.5, 0.1);
}

TEST(TuneSearch, SaysThatARandomJobWasNotChecked) {
  Simulation job{.effects = {{.speed = 1.5, .likely = true}}, .random = true};
  const Tuning tuning = job.tune(1);
  EXPECT_TRUE(tuning.won);
  EXPECT_TRUE(tuning.checked.empty());
  ASSERT_EQ(tuning.warnings.size(), 1U);
  EXPECT_NE(tuning.warnings[0].find("too random"), std::string::npos);
}

TEST(TuneSearch, ComparesBatchSizesByThroughput) {
  // Half the batch has the shortest step, and twice the batch the most samples a second.
  Simulation job{.effects = {{.speed = 1.5, .batch = 8}, {.speed = 0.7, .batch = 32}}, .noise = 0.01};
  const Tuning tuning = job.tune(1);
  EXPECT_EQ(tuning.candidate, Choice{1});
  EXPECT_NEAR(tuning.speedup().value, 1.4, 0.03);
  EXPECT_GT(tuning.candidate_step, tuning.default_step);
}

TEST(TuneSearch, ALargeBatchsLongRunsAreNotTakenForHangs) {
  // Its runs take nine times the default's, with or without the other setting.
  Simulation job{.effects = {{.speed = 0.05, .batch = 512}, {.speed = 1.2}}, .noise = 0.01, .budget = 900 * kSecond};
  const Tuning tuning = job.tune(1);
  EXPECT_EQ(tuning.candidate, (Choice{0, 1}));
  EXPECT_NEAR(tuning.speedup().value, 32 * 0.05 * 1.2, 0.05);
}

TEST(TuneSearch, KeepsEveryBudgetAndClaimsNothingWithoutTwoPairs) {
  Simulation job{.effects = {{.speed = 2, .likely = true}, {.speed = 1.2}}, .noise = 0.01};
  for (int seconds = 6; seconds < 90; ++seconds) {
    job.budget = seconds * kSecond;
    const Tuning tuning = job.tune(1);
    EXPECT_LE(job.spent, job.budget);
    EXPECT_EQ(tuning.won, tuning.pairs >= 2) << seconds;
    EXPECT_TRUE(tuning.won || seconds < 21) << seconds;
  }
}

TEST(TuneSearch, RunsNothingAfterAnInterruption) {
  Simulation job{.effects = {{.speed = 2, .likely = true}, {.speed = 1.2}}};
  const auto all_runs = std::ssize(job.tune(1).trials);
  ASSERT_GT(all_runs, 10);
  for (job.interrupt_at = 1; job.interrupt_at < all_runs; ++job.interrupt_at) {
    const Tuning tuning = job.tune(1);
    EXPECT_TRUE(tuning.interrupted);
    EXPECT_EQ(job.runs, job.interrupt_at + 1);
    EXPECT_EQ(std::ranges::count(tuning.settings, Fate::Dropped, &SettingResult::fate), 0);
  }
}

TEST(ResultCheck, LimitsFollowTheJobsOwnPrecision) {
  const auto passes = [](double epsilon, double output, double others_epsilon = 0x1p-23) {
    const Fingerprint first{{"epsilon", {epsilon}}, {"outputs", {1.0}}};
    ResultCheck check;
    check.add_default(first);
    return !check.difference(first, {{"epsilon", {others_epsilon}}, {"outputs", {output}}}, false);
  };
  // What channels-last does to MobileNetV2 under TF32, and under bf16.
  EXPECT_FALSE(passes(0x1p-23, 1.0075));
  EXPECT_TRUE(passes(0x1p-10, 1.0075));
  EXPECT_TRUE(passes(0x1p-7, 1.08));
  EXPECT_FALSE(passes(0x1p-10, 1.2));
  EXPECT_FALSE(passes(0x1p-7, 2));
  EXPECT_FALSE(passes(0x1p-23, 1.08, 0x1p-7));
}

TEST(ResultCheck, TheDefaultsOwnRepeatsWidenTheLimit) {
  const Fingerprint first{{"first_loss", {1.0}}};
  const Fingerprint near{{"first_loss", {1.02}}};
  ResultCheck check;
  check.add_default(first);
  EXPECT_TRUE(check.difference(first, near, false));
  EXPECT_FALSE(check.difference(first, near, true));
  check.add_default({{"first_loss", {0.99}}});
  EXPECT_FALSE(check.difference(first, near, false));
  EXPECT_TRUE(check.difference(first, {{"first_loss", {1.2}}}, false));
  EXPECT_TRUE(check.difference(first, {{"first_loss", {std::numeric_limits<double>::quiet_NaN()}}}, true));
  EXPECT_TRUE(check.difference(first, {}, false));
}

}  // namespace
}  // namespace eaves::tune
