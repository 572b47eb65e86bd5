#include "search.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "check.h"
#include "duel.h"
#include "eaves/base/statistics.h"

namespace eaves::tune {
namespace {

using Stage = Trial::Stage;
using Status = Trial::Status;

/// The interval must clear this. The margin makes a false win far rarer than the interval's 2.5%.
constexpr double kLeastWin = 1.01;
/// What two runs of one choice are taken to differ by, until they have been seen to.
constexpr double kAssumedNoise = 0.04;
constexpr double kConfirmationShare = 0.5;
/// Of the search's time. The rest is for the settings that need a restart.
constexpr double kWarmShare = 0.6;
/// The search leaves time for this many pairs. What it does not use pays for more, while the result is in doubt.
constexpr int kFewestReservedPairs = 4;
constexpr int kMostReservedPairs = 10;
constexpr int kFewestPairs = 3;
/// A gain this large, as a logarithm, needs few pairs.
constexpr double kObviousGain = 0.35;
constexpr double kObviousLoss = 0.2;
constexpr int kMostPairs = 30;
/// Up to this many pairs say too little about their own scatter.
constexpr int kFewPairs = 5;
constexpr int kMostRounds = 3;
constexpr int kMostPasses = 3;
/// A machine's speed drifts, so a challenger meets only the incumbent's latest runs, and the last is never older.
constexpr std::size_t kRecentRuns = 3;
/// A run that takes this many times the default's is ended, but no hiccup in a quick job's start-up should end it.
constexpr int kPatience = 5;
constexpr Nanoseconds kLeastPatience = 20 * kSecond;
/// A compiler's second run finds its cache, and is taken to cost no more than this many of the default's.
constexpr int kWarmCompilerCost = 4;

Speedup speedup_about(double centre, double margin) {
  return {.value = std::exp(centre), .low = std::exp(centre - margin), .high = std::exp(centre + margin)};
}

/// The logarithm of the time for the default's amount of work.
double cost(const Trial& trial) { return std::log(static_cast<double>(trial.step.value_or(0)) / trial.work); }

/// Whether more pairs could not matter. Stopping at the first sign of a win would find false ones, so an early win
/// needs far stronger evidence than one at the end.
bool is_settled(const Speedup& speedup, int pairs) {
  if (pairs < kFewestPairs) return false;
  if (speedup.high < kLeastWin || (speedup.low > 1.2 && speedup.high < 1.06 * speedup.value)) return true;
  const bool wins_at_twice_the_width = speedup.low * speedup.low / speedup.value > kLeastWin;
  return pairs >= kMostReservedPairs && (speedup.value < kLeastWin || wins_at_twice_the_width);
}

class Search {
 public:
  Search(const std::vector<Setting>& settings, Trial first, const Bench& bench)
      : bench_(&bench), at_start_(bench.time_left()) {
    for (const Setting& setting : settings) result_.settings.push_back({.setting = setting});
    check_.add_default(first.fingerprint);
    record(std::move(first));
  }

  Tuning run() && {
    try_bundle();
    for (std::size_t index = 0; index < result_.settings.size(); ++index) {
      if (setting(index).promise >= 1 && !setting(index).switchable) challenge(index);  // The user asked for these.
    }
    if (bench_->run_warm) search_warm();
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const Choice before = best_;
      for (std::size_t index = 0; index < result_.settings.size(); ++index) challenge(index);
      if (best_ == before) break;
    }
    if (!best_.empty()) confirm();
    conclude();
    return std::move(result_);
  }

 private:
  [[nodiscard]] const Setting& setting(std::size_t index) const { return result_.settings[index].setting; }

  [[nodiscard]] bool any(const Choice& choice, bool Setting::* flag) const {
    return std::ranges::any_of(choice, [&](std::size_t index) { return setting(index).*flag; });
  }

  [[nodiscard]] Choice parameters_of(Choice choice) const {
    std::erase_if(choice, [&](std::size_t index) { return setting(index).parameters.empty(); });
    return choice;
  }

  [[nodiscard]] std::vector<double> costs(const Choice& choice) const {
    std::vector<double> values;
    for (const Trial& trial : result_.trials) {
      if (trial.choice == choice && trial.status == Status::Ok) values.push_back(cost(trial));
    }
    return values;
  }

  [[nodiscard]] const Trial* last_good_run(const std::function<bool(const Choice&)>& matches) const {
    const auto last = std::find_if(result_.trials.rbegin(), result_.trials.rend(), [&](const Trial& trial) {
      return trial.status == Status::Ok && matches(trial.choice);
    });
    return last == result_.trials.rend() ? nullptr : &*last;
  }

  [[nodiscard]] const Trial* last_with_parameters_of(const Choice& choice) const {
    return last_good_run([&](const Choice& other) { return parameters_of(other) == parameters_of(choice); });
  }

  // Time.

  /// The choice's last run, or else the last with its parameters, or else the default's; and a margin.
  [[nodiscard]] Nanoseconds expected_wall(const Choice& choice) const {
    const Trial* last = last_good_run([&](const Choice& other) { return other == choice; });
    if (last == nullptr && !parameters_of(choice).empty()) last = last_with_parameters_of(choice);
    if (last == nullptr) return expected_wall({});
    const Nanoseconds wall = last->wall + last->wall / 16 + 1;
    const bool filled_cache = any(choice, &Setting::slow_start) && costs(choice).size() == 1;
    return filled_cache ? std::min(wall, kWarmCompilerCost * expected_wall({})) : wall;
  }

  [[nodiscard]] Nanoseconds pair_wall() const { return expected_wall({}) + expected_wall(best_); }

  /// What the search may still spend.
  [[nodiscard]] Nanoseconds spare_time() const {
    const auto share = static_cast<Nanoseconds>(kConfirmationShare * static_cast<double>(at_start_));
    const Nanoseconds pair = pair_wall();
    const bool obvious = !best_.empty() && mean(costs({})) - mean(costs(best_)) >
                                               std::max(kObviousGain, 8 * std::sqrt(noise(true).variance()));
    const Nanoseconds pairs = obvious ? std::clamp<Nanoseconds>(share / pair, kFewestPairs, kFewPairs)
                                      : std::clamp<Nanoseconds>(share / pair, kFewestReservedPairs, kMostReservedPairs);
    return bench_->time_left() - (pair * pairs);
  }

  [[nodiscard]] bool can_search(const Choice& choice) const {
    // With nothing to confirm, a small budget is better spent on one try than on none.
    const bool first_try = best_.empty() && !contested_;
    return !result_.interrupted && (first_try ? bench_->time_left() : spare_time()) >= expected_wall(choice);
  }

  // Running.

  void say(const std::string& message) const {
    if (bench_->notify) bench_->notify(message);
  }

  void record(Trial trial) {
    std::string outcome = trial.problem;
    if (trial.status == Status::Ok) outcome = format_time(trial.step.value_or(0)) + " per step";
    if (trial.work != 1) outcome += fmt::format(", for {:.3g} times the samples", trial.work);
    say(fmt::format("{}: {}", result_.describe(trial.choice), outcome));
    result_.interrupted = result_.interrupted || trial.status == Status::Interrupted;
    result_.trials.push_back(std::move(trial));
  }

  void drop(std::size_t index, const std::string& problem) {
    result_.settings[index].fate = Fate::Dropped;
    result_.settings[index].problem = problem;
  }

  /// A parameter changes the job by design, so a run answers to the first with the same parameters.
  [[nodiscard]] std::optional<std::string> difference(const Trial& trial) const {
    const auto reference = std::ranges::find_if(result_.trials, [&](const Trial& earlier) {
      return earlier.status == Status::Ok && parameters_of(earlier.choice) == parameters_of(trial.choice);
    });
    if (reference == result_.trials.end()) return divergence(result_.trials.front().fingerprint, trial.fingerprint);
    if (any(trial.choice, &Setting::needs_check) && check_.checkable().empty()) {
      return "it can change results silently, and this job cannot be checked";
    }
    const bool lossy = any(trial.choice, &Setting::lossy) || any(reference->choice, &Setting::lossy);
    return check_.difference(reference->fingerprint, trial.fingerprint, lossy);
  }

  /// Notes an injected setting that found nothing to change.
  bool was_idle(std::size_t index, const std::set<std::string>& applied) {
    const std::string& name = setting(index).name;
    const bool idle = setting(index).injected && !applied.contains(name.substr(0, name.find('=')));
    if (idle) result_.settings[index].fate = Fate::NoEffect;
    return idle;
  }

  /// Runs `choice` once and checks it. The trial's choice lacks the settings that found nothing to change.
  Trial measure(const Choice& choice, Stage stage) {
    const Nanoseconds patience =
        std::max(kLeastPatience, kPatience * std::max(expected_wall({}), expected_wall(choice)));
    const Nanoseconds left = bench_->time_left();
    // A compiler, or a batch of unknown size, gets whatever does not endanger the shortest confirmation.
    const bool slow =
        (any(choice, &Setting::slow_start) && costs(choice).empty()) || last_with_parameters_of(choice) == nullptr;
    const Nanoseconds limit = std::min(left, slow ? std::max(patience, left - kFewestPairs * pair_wall()) : patience);
    Trial trial = bench_->run(choice, limit);
    trial.choice = choice;
    trial.stage = stage;
    out_of_time_ = trial.status == Status::TimedOut && limit == left;
    if (trial.status == Status::Ok && choice.empty()) check_.add_default(trial.fingerprint);
    if (trial.status == Status::Ok && !choice.empty()) {
      std::erase_if(trial.choice, [&](std::size_t index) { return was_idle(index, trial.applied); });
      if (!parameters_of(choice).empty()) trial.work = relative_work(trial, result_.trials.front());
      // Only a second run of the default can tell a changed result from a job that is random.
      if (difference(trial) && check_.defaults() < 2 && bench_->time_left() >= expected_wall({})) {
        measure({}, Stage::Search);
      }
      if (const auto problem = difference(trial)) {
        trial.status = Status::Changed;
        trial.problem = *problem;
      }
    }
    record(trial);
    return trial;
  }

  /// Whether a bad run says nothing about its settings.
  [[nodiscard]] bool cut_short() const { return result_.interrupted || out_of_time_; }

  // The search.

  /// Drops the first of the bundle's settings that fails alone. Returns false if none does.
  bool drop_culprit(Choice& bundle) {
    std::vector<std::size_t> suspects(bundle.begin(), bundle.end());
    std::ranges::stable_partition(suspects, [&](std::size_t index) { return setting(index).injected; });
    for (const std::size_t index : suspects) {
      if (!costs({index}).empty()) continue;
      if (cut_short() || bench_->time_left() < expected_wall({})) return false;
      const Trial alone = measure({index}, Stage::Search);
      if (alone.status == Status::Ok || cut_short()) continue;
      drop(index, alone.problem);
      bundle.erase(index);
      return true;
    }
    return false;
  }

  void try_bundle() {
    Choice bundle;
    for (std::size_t index = 0; index < result_.settings.size(); ++index) {
      if (setting(index).likely) bundle = with(bundle, index);
    }
    while (!bundle.empty() && !cut_short() && bench_->time_left() >= expected_wall({})) {
      const Trial trial = measure(bundle, Stage::Search);
      if (trial.status == Status::Ok) {
        // If they clearly hurt together, each still gets its own try.
        if (cost(trial) < mean(costs({})) + kObviousLoss) best_ = trial.choice;
        return;
      }
      if (bundle.size() == 1 && !cut_short()) drop(*bundle.begin(), trial.problem);
      if (bundle.size() == 1 || !drop_culprit(bundle)) return;
    }
  }

  [[nodiscard]] Choice with(Choice choice, std::size_t index) const {
    const std::string& group = setting(index).group;
    std::erase_if(choice, [&](std::size_t other) { return !group.empty() && setting(other).group == group; });
    choice.insert(index);
    return choice;
  }

  [[nodiscard]] Choice toggled(Choice choice, std::size_t index) const {
    return choice.erase(index) > 0 ? choice : with(choice, index);
  }

  [[nodiscard]] bool is_open(std::size_t index) const {
    const Fate fate = result_.settings[index].fate;
    return fate != Fate::Dropped && fate != Fate::NoEffect && !judged_warm_.contains(index);
  }

  /// Judges one switchable setting against `best`. Returns false if the warm process is of no more use.
  bool challenge_warm(std::size_t index, Choice& best, Nanoseconds until) {
    const Choice challenger = toggled(best, index);
    const bool removing = best.contains(index);
    const Duel outcome =
        duel(best, challenger, *bench_, until, std::max(kLeastPatience, kPatience * expected_wall(best_)));
    if (outcome.failure) {
      result_.interrupted = outcome.failure->status == Status::Interrupted;
      // The switch itself may be at fault, so a fresh run will judge the setting.
      return !result_.interrupted && outcome.failure->choice == challenger;
    }
    if (!outcome.speedup && !outcome.far_slower) return true;
    if (!removing && was_idle(index, outcome.applied)) return true;
    SettingResult& tried = result_.settings[index];
    judged_warm_.insert(index);
    tried.fate = Fate::NotFaster;
    if (outcome.far_slower && !removing) drop(index, "it made the step several times as long");
    if (const std::optional<Speedup> lead = outcome.speedup) {
      tried.effect = removing ? Speedup{1 / lead->value, 1 / lead->high, 1 / lead->low} : *lead;
      say(fmt::format("{}: {:.2f} times the speed without it, in a warm process", tried.setting.name,
                      tried.effect->value));
    }
    if (outcome.won) best = challenger;
    return true;
  }

  /// Warm trials check nothing, so what they choose has to pass a fresh run.
  void search_warm() {
    std::vector<std::size_t> queue;
    for (std::size_t index = 0; index < result_.settings.size(); ++index) {
      const auto needs_restart = [&](std::size_t other) {
        return !setting(other).switchable && !with(best_, index).contains(other);
      };
      if (setting(index).switchable && is_open(index) && std::ranges::none_of(best_, needs_restart))
        queue.push_back(index);
    }
    // What is not yet in the best choice can only add to it.
    std::ranges::stable_partition(queue, [&](std::size_t index) { return !best_.contains(index); });
    const Nanoseconds end =
        bench_->time_left() - static_cast<Nanoseconds>(kWarmShare * static_cast<double>(spare_time()));
    Choice best = best_;
    for (std::size_t at = 0; at < queue.size() && !cut_short(); ++at) {
      const Nanoseconds left = bench_->time_left() - end;
      if (left < (at == 0 ? expected_wall(best_) : 1)) break;
      const Nanoseconds share =
          std::min(left, 2 * left / static_cast<Nanoseconds>(queue.size() - at) + (at == 0 ? expected_wall(best_) : 0));
      if (!challenge_warm(queue[at], best, bench_->time_left() - share)) break;
    }
    if (best == best_ || cut_short()) return;
    contested_ = true;
    if (const Trial trial = measure(best, Stage::Search); trial.status == Status::Ok) {
      best_ = trial.choice;
    } else {
      std::erase_if(judged_warm_, [&](std::size_t index) { return best.contains(index) != best_.contains(index); });
    }
  }

  /// The default is often the noisiest, so it is kept apart from all other choices.
  [[nodiscard]] Scatter scatter(bool of_default) const {
    std::set<Choice> choices;
    for (const Trial& trial : result_.trials) choices.insert(trial.choice);
    Scatter sum;
    for (const Choice& choice : choices) {
      const std::vector<double> values = costs(choice);
      if (values.size() < 2 || choice.empty() != of_default) continue;
      sum = sum + scatter_of(values);
    }
    return sum;
  }

  /// Of one run's cost.
  [[nodiscard]] Scatter noise(bool with_default) const {
    const Scatter assumed{.squares = kAssumedNoise * kAssumedNoise, .freedom = 1};
    return assumed + scatter(false) + (with_default ? scatter(true) : Scatter());
  }

  struct Lead {
    double gain = 0;
    double error = 0;
    double margin = 0;
  };

  [[nodiscard]] Lead lead_of(const Choice& challenger) const {
    const std::vector<double> all_theirs = costs(best_);
    const std::vector<double> all_ours = costs(challenger);
    const auto theirs = std::span(all_theirs).last(std::min(all_theirs.size(), kRecentRuns));
    const auto ours = std::span(all_ours).last(std::min(all_ours.size(), kRecentRuns));
    const double spread = std::sqrt(1 / static_cast<double>(theirs.size()) + 1 / static_cast<double>(ours.size()));
    const Scatter runs = noise(best_.empty() || challenger.empty());
    const double error = std::sqrt(runs.variance()) * spread;
    return {mean(theirs) - mean(ours), error, error * student_t(runs.freedom)};
  }

  [[nodiscard]] bool best_is_stale() const {
    const auto latest = std::span(result_.trials).last(std::min(result_.trials.size(), kRecentRuns));
    return std::ranges::none_of(latest, [&](const Trial& trial) { return trial.choice == best_; });
  }

  /// Adds the setting to the best choice, or takes it out, and keeps the change if that proves faster. A clear result
  /// costs one run; a close one gets more.
  void challenge(std::size_t index) {
    SettingResult& tried = result_.settings[index];
    const bool removing = best_.contains(index);
    const Choice challenger = toggled(best_, index);
    if (!is_open(index) || settled_.contains({best_, challenger})) return;

    std::optional<Lead> lead;
    for (int round = 0; round < kMostRounds && can_search(challenger); ++round) {
      if (round > 0 || best_is_stale()) measure(best_, Stage::Search);
      if (!can_search(challenger)) break;
      contested_ = true;
      const Trial trial = measure(challenger, Stage::Search);
      if (trial.status != Status::Ok && !removing && !cut_short()) drop(index, trial.problem);
      if (trial.status != Status::Ok || trial.choice != challenger) return;
      lead = lead_of(challenger);
      if (lead->gain > 2.5 * lead->error || lead->gain < std::max(kWorthwhile, lead->error / 2)) break;
    }
    if (!lead) return;
    tried.fate = Fate::NotFaster;
    tried.effect = speedup_about(removing ? -lead->gain : lead->gain, lead->margin);
    settled_.insert({{best_, challenger}, {challenger, best_}});
    if (lead->gain > std::max(kWorthwhile, lead->error)) best_ = challenger;
  }

  // The verdict.

  /// The value comes from fresh pairs alone. Pairing cancels a drift, but with few pairs Student's t is so wide that it
  /// hides even a doubling, and then every repeated run helps to measure the noise.
  [[nodiscard]] std::optional<Speedup> estimate(std::span<const double> gains) const {
    if (gains.size() < 2 || std::ssize(gains) > kFewPairs) return paired_speedup(gains);
    const double pooled = welch_margin(scatter(true), gains.size(), scatter(false), gains.size());
    // One slow run early in the search should not blur pairs that agree.
    return speedup_about(mean(gains),
                         std::ssize(gains) > kFewestPairs ? std::min(pooled, student_margin(gains)) : pooled);
  }

  void confirm() {
    std::vector<double> defaults;
    std::vector<double> candidates;
    std::vector<double> gains;
    const auto add_pair = [&](const Trial& plain, const Trial& tuned) {
      defaults.push_back(cost(plain));
      candidates.push_back(cost(tuned));
      gains.push_back(cost(plain) - cost(tuned));
      result_.candidate_work = tuned.work;
      result_.measured = estimate(gains);
    };
    // A bundle that was chosen before anything ran, and never compared, owes nothing to the luck of its first run.
    if (!contested_ && result_.trials.size() == 2) {
      for (Trial& trial : result_.trials) trial.stage = Stage::Confirm;
      add_pair(result_.trials[0], result_.trials[1]);
    }
    const auto can_go_on = [&] { return !cut_short() && bench_->time_left() >= pair_wall(); };
    if (can_go_on()) say("confirming against the default, in pairs of new runs");
    for (auto pair = static_cast<int>(gains.size()); pair < kMostPairs && can_go_on(); ++pair) {
      if (result_.measured && is_settled(*result_.measured, pair)) break;
      const bool default_first = pair % 2 == 0;  // So that a drift favours neither.
      const Trial first = measure(default_first ? Choice() : best_, Stage::Confirm);
      if (cut_short()) break;
      const Trial second = measure(default_first ? best_ : Choice(), Stage::Confirm);
      if (cut_short()) break;
      const Trial& plain = default_first ? first : second;
      const Trial& tuned = default_first ? second : first;
      if (tuned.status != Status::Ok) {
        result_.warnings.push_back("the best settings failed when they were run again: " + tuned.problem);
        result_.measured.reset();
        return;
      }
      if (plain.status == Status::Ok) add_pair(plain, tuned);
    }
    if (gains.empty()) return;
    result_.pairs = static_cast<int>(gains.size());
    result_.default_step = std::llround(std::exp(mean(defaults)));
    result_.candidate_step = std::llround(std::exp(mean(candidates)) * result_.candidate_work);
    result_.won = result_.measured && result_.measured->low > kLeastWin;
  }

  void conclude() {
    result_.candidate = best_;
    if (result_.pairs == 0) result_.default_step = std::llround(std::exp(mean(costs({}))));
    for (const std::size_t index : best_) result_.settings[index].fate = result_.won ? Fate::Kept : Fate::Unconfirmed;
    result_.checked = check_.checkable();
    if (result_.checked.empty()) {
      result_.warnings.emplace_back(check_.too_random().empty()
                                        ? "no model or loss was seen, so the job's results were not checked"
                                        : "the job is too random to check: repeated runs give different results, "
                                          "although the framework, random and numpy are seeded");
    } else if (!check_.too_random().empty()) {
      result_.warnings.push_back(fmt::format("the job is too random to check beyond its {}", result_.checked.back()));
    }
  }

  const Bench* bench_;
  Nanoseconds at_start_;
  Tuning result_;
  ResultCheck check_;
  Choice best_;
  std::set<std::pair<Choice, Choice>> settled_;
  std::set<std::size_t> judged_warm_;
  bool contested_ = false;
  bool out_of_time_ = false;
};

}  // namespace

std::optional<Speedup> paired_speedup(std::span<const double> log_ratios) {
  if (log_ratios.size() < 2) return std::nullopt;
  return speedup_about(mean(log_ratios), student_margin(log_ratios));
}

double relative_work(const Trial& trial, const Trial& reference) {
  const std::vector<std::int64_t>& ours = trial.input_shape;
  const std::vector<std::int64_t>& theirs = reference.input_shape;
  if (ours.empty() || ours.size() != theirs.size() || trial.model_calls == 0 || reference.model_calls == 0) return 1;
  // The batch is the first axis, or the second where a sequence comes first; images have channels there.
  const std::size_t axis = ours[0] == theirs[0] && (ours.size() == 2 || ours.size() == 3) ? 1 : 0;
  const auto samples = [axis](const Trial& run) {
    return static_cast<double>(run.input_shape[axis]) * static_cast<double>(run.model_calls) * run.ranks;
  };
  return samples(trial) > 0 && samples(reference) > 0 ? samples(trial) / samples(reference) : 1;
}

Tuning search(const std::vector<Setting>& settings, Trial first, const Bench& bench) {
  return Search(settings, std::move(first), bench).run();
}

}  // namespace eaves::tune
