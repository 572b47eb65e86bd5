// The format eaves.tune.
#include "../data.h"

#include <algorithm>

#include "eaves/report/tune_report.h"
#include "eaves/tune/tune.h"

namespace eaves::report {
namespace {

using tune::Tuning;

void setting_keys(KeyVisitor& out, const tune::SettingResult& result) {
  out.record("experiments.Setting", "One change to the job, and what became of it");
  out.key("name", result.setting.name, "The setting, such as `keep-heap` or `threads=4`");
  out.key("result", result.fate,
          "`kept`, `unconfirmed`, `not_faster`, `no_effect` (it found nothing to change), `dropped` (it broke the job, "
          "changed its results or was far slower), `not_tried` (the budget ran out) or `left_out` (of the search)");
  out.known_if(result.effect, [&](const tune::Speedup& effect) {
    out.key("effect", effect.value,
            "Speed with it over speed without it, beside the best settings at that point of the search");
    out.added_later([&] {
      out.key("effect_low", effect.low, "The lower end of its 95% confidence interval");
      out.key("effect_high", effect.high, "The upper end");
    });
  });
  out.key("changes_numerics", result.setting.lossy,
          "Whether it changes the job's numerics, and so is held to looser limits");
  out.key("summary", unless_empty(result.setting.summary), "What it does");
  out.key("reason", unless_empty(result.setting.reason), "Why it was worth trying, or why it was left out");
  out.key("problem", unless_empty(result.problem), "Why it was dropped");
}

void trial_keys(KeyVisitor& out, const Tuning& tuning, const tune::Trial& trial) {
  out.record("experiments.Trial", "One run of the job. Its figures are null if it did not get its steps");
  out.key("settings", unless_empty(tuning.describe(trial.choice)), "The names of its settings, or `default`");
  out.key("stage", trial.stage, "`search` or `confirm`");
  out.key("status", trial.status,
          "`ok`, `failed`, `changed` (its results differ from the default's), `timed_out` or `interrupted`");
  out.known_if(trial.step, [&](Nanoseconds step) {
    out.key("step_us", us(step), "The mean of the timed steps, on the slowest rank");
    out.key("steps", trial.steps, "The number of timed steps");
    out.key("relative_samples", trial.work, "Samples a step, over the default's");
    out.key("page_faults", trial.page_faults, "Page faults a step");
    out.key("peak_resident_bytes", trial.peak_resident, "Its peak resident memory");
    out.added_later(
        [&] { out.key("peak_reserved_bytes", trial.peak_reserved, "The most that PyTorch reserved on a GPU"); });
  });
  out.key("wall_us", us(trial.wall), "The time of the whole run, start-up included");
  out.key("problem", unless_empty(trial.problem), "What went wrong");
}

void speedup_keys(KeyVisitor& out, const std::optional<tune::Speedup>& known, std::string_view meaning) {
  out.known_if(known, [&](const tune::Speedup& speedup) {
    out.key("speedup", speedup.value, meaning);
    out.key("interval", std::array{speedup.low, speedup.high}, "The two ends of its 95% confidence interval");
  });
}

}  // namespace

/// Each of these is a table of the JSON and a CSV file.
void tuning_tables(KeyVisitor& out, const Tuning& tuning) {
  std::vector<tune::SettingResult> settings = tuning.settings;
  for (const auto& [name, reason] : tuning.excluded) {
    const bool lossy = reason.starts_with("it changes the numerics");
    settings.push_back({.setting = {.name = name, .reason = reason, .lossy = lossy}, .fate = tune::Fate::LeftOut});
  }
  out.table("settings", settings, "Every setting that was considered", setting_keys);
  out.table("runs", tuning.trials, "Every fresh run, in order",
            [&](const tune::Trial& trial) { trial_keys(out, tuning, trial); });
}

void tuning_keys(KeyVisitor& out, const Tuning& tuning) {
  const auto candidate =
      list_of(tuning.candidate, [&](std::size_t index) { return tuning.settings[index].setting.name; });
  out.record("experiments.Tuning",
             "The settings that make a job fastest, and the runs that found them. `eaves tune` writes it, also as "
             "`tune.json` in its folder");
  out.format({"eaves.tune", 1});
  speedup_keys(
      out, tuning.speedup(),
      "The winner's speed over the default's. It is exactly 1, as are both ends of its interval, unless something won");
  out.key("command", tuning.command, "One line for a POSIX shell that runs the winner, from the same folder");
  out.key("winner", tuning.won ? candidate : std::vector<std::string>(), "The names of the winning settings");
  out.key("compared_by", tuning.won && tuning.candidate_work != 1 ? "throughput" : "step_time",
          "`step_time`, or `throughput` if the winner changes the batch");
  out.key("default_step_us", us(tuning.default_step), "The step of the job as it was given");
  out.key("step_us", us(tuning.won ? tuning.candidate_step : tuning.default_step), "The step under `command`");
  out.key("script", tuning.script, "The lines of Python that apply the same settings in the script");
  out.key("script_command", tuning.script_command, "The command for a script that has those lines");
  out.key("default_command", tuning.default_command, "The job as it was given");
  out.object("candidate", "The best choice that the search found, whether or not it won", [&] {
    out.record("experiments.Candidate");
    out.key("settings", candidate, "The names of its settings");
    speedup_keys(out, tuning.measured,
                 "Its speed over the default's: the geometric mean over the pairs; null with fewer than two");
    out.key("pairs", tuning.pairs, "The number of pairs of fresh runs that compared it with the default");
  });
  out.key("checked", tuning.checked, "The parts of the job's results that could be compared between runs");
  out.key("warnings", tuning.warnings, "What is in doubt, as sentences");
  out.key("interrupted", tuning.interrupted, "Whether the search was stopped early");
  out.key("budget_us", us(tuning.budget), "The time that the search was allowed");
  out.key("elapsed_us", us(tuning.elapsed), "The time that it took");
  tuning_tables(out, tuning);
}

std::string to_json(const Tuning& tuning) { return json_of(tuning_keys, tuning); }
std::vector<CsvFile> to_csv(const Tuning& tuning) { return csv_of(tuning_tables, tuning); }

}  // namespace eaves::report
