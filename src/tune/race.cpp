#include "eaves/tune/race.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "eaves/base/error.h"
#include "eaves/process/interruption.h"
#include "eaves/record/run_folder.h"
#include "runner.h"

namespace eaves::tune {
namespace {

constexpr std::array kSides{"A", "B"};
constexpr std::size_t kMostRacedPairs = 100;
/// A machine's speed drifts by the second, so many short runs say more than a few long ones.
constexpr Nanoseconds kRacedWindow = kSecond;
constexpr int kFewestRacedSteps = 4;
constexpr int kRacedWarmUp = 5;

class Race {
 public:
  explicit Race(const RaceRequest& request)
      : request_(request), folder_(request.folder ? *request.folder : record::make_new_folder("eaves-runs")) {}

  analysis::Comparison run() && {
    const analysis::Profile a = record_side(0);
    const analysis::Profile b = record_side(1);
    analysis::Comparison comparison = analysis::compare(a, b);
    const Nanoseconds step = std::max(comparison.a.unprofiled_step.value_or(comparison.a.mean), Nanoseconds{1});
    // Both time the same steps, so that both meet the same ends of epochs and the same logging.
    window_ = {.step_source = traits_of(a).trains ? record::StepSource::Optimizer : record::StepSource::Forward,
               .skip = kRacedWarmUp,
               .steps = static_cast<int>(std::clamp<Nanoseconds>(kRacedWindow / step, kFewestRacedSteps, 10'000))};
    std::vector<double> ratios;
    Nanoseconds pair_time = 0;
    while (ratios.size() < kMostRacedPairs && !analysis::pairs_settle(ratios, request_.limit) &&
           time_left() > pair_time) {
      const Nanoseconds before = time_left();
      std::array<std::optional<Nanoseconds>, 2> steps;
      const std::size_t first = ratios.size() % 2;  // So that a drift favours neither.
      if (steps[first] = time_side(first); steps[first]) steps[1 - first] = time_side(1 - first);
      if (!steps[0] || !steps[1]) break;
      ratios.push_back(static_cast<double>(*steps[1]) / static_cast<double>(*steps[0]));
      say(fmt::format("pair {}: A {}, B {}", ratios.size(), format_time(*steps[0]), format_time(*steps[1])));
      pair_time = before - time_left();
    }
    if (ratios.size() < 2) throw Error("the budget ran out before each job had been timed twice; raise --budget");
    comparison.evidence = analysis::weigh_pairs(ratios);
    return comparison;
  }

 private:
  [[nodiscard]] Nanoseconds time_left() const { return request_.budget - (steady_now() - start_); }
  void say(const std::string& message) const {
    if (request_.notify) request_.notify(message);
  }
  [[nodiscard]] process::Launch launch(std::size_t side) const {
    return {.argv = {"sh", "-c", request_.commands[side]}, .output = process::Output::ToStderr};
  }
  [[nodiscard]] std::filesystem::path folder_of(std::size_t side) const { return folder_ / (side == 0 ? "a" : "b"); }

  analysis::Profile record_side(std::size_t side) {
    say(fmt::format("recording {} in {}", kSides[side], folder_of(side).string()));
    // What one side leaves, such as the files of a branch that it checked out, could change the other.
    const record::Recording recording = record::record({.job = launch(side),
                                                        .folder = folder_of(side),
                                                        .timeout = std::max<Nanoseconds>(1, time_left()),
                                                        .notify = request_.notify,
                                                        .keep_prepared = false});
    if (recording.verdict.failed()) throw Error(fmt::format("{}: {}", kSides[side], recording.verdict.message));
    locks_[side] = recording.lock;
    return std::move(analysis::read_runs(recording.folder, request_.analysis[side]).front());
  }

  /// Nothing if the budget ran out.
  std::optional<Nanoseconds> time_side(std::size_t side) {
    if (process::InterruptionWatch::take() != 0) throw Error("interrupted");
    const TimedRun run = time_job(launch(side), window_, std::max<Nanoseconds>(1, time_left()), folder_of(side));
    for (const std::string& problem : run.files.problems) say(problem);
    if (run.trial.status == Trial::Status::TimedOut) return std::nullopt;
    if (run.ended_early && run.steps_seen >= 2 && window_.skip > run.steps_seen / 2) {
      window_.skip = run.steps_seen / 2;
      return time_side(side);
    }
    if (run.trial.status != Trial::Status::Ok)
      throw Error(fmt::format("{}: {}", kSides[side], Secrets(launch(side).argv).masked(run.trial.problem)));
    return run.trial.step;
  }

  const RaceRequest& request_;
  Nanoseconds start_ = steady_now();
  std::filesystem::path folder_;
  std::array<std::shared_ptr<const record::FolderLock>, 2> locks_;
  Window window_;
};

}  // namespace

analysis::Comparison race(const RaceRequest& request) {
  const process::InterruptionWatch watch;
  return Race(request).run();
}

}  // namespace eaves::tune
