#include <fmt/core.h>

#include <algorithm>

#include "../selection.h"
#include "../wording.h"
#include "eaves/base/text.h"
#include "eaves/report/tune_report.h"

namespace eaves::report {
namespace tuned {
namespace {

using tune::Fate, tune::SettingResult, tune::Trial, tune::Tuning;
using namespace render;
using render::Cell, render::Column, render::Row, render::Table;

std::string interval_text(const tune::Speedup& speedup) {
  return fmt::format("95% confidence interval {:.2f} to {:.2f}", speedup.low, speedup.high);
}

std::string why_no_win(const Tuning& tuning) {
  const std::string best = tuning.describe(tuning.candidate);
  if (tuning.measured) {
    return fmt::format(
        "The best candidate ({}) ran at {:.2f} times the default's speed, {}, in {} of runs.{}", best,
        tuning.measured->value, interval_text(*tuning.measured), counted(tuning.pairs, "pair"),
        tuning.measured->value > 1.05 ? " A larger --budget or a quieter machine may show whether it is faster." : "");
  }
  if (!tuning.candidate.empty()) {
    return fmt::format("The best candidate ({}) was not confirmed{}.", best,
                       tuning.interrupted ? "" : ", which takes at least two good pairs of runs; raise --budget");
  }
  return tuning.settings.empty() ? "There was no setting to try." : "";
}

/// A job that is slow to start gets few runs from the default budget.
std::string untried_text(const Tuning& tuning) {
  // Each setting meets the best choice about twice, and confirming takes its share on top.
  constexpr int kRunsPerSetting = 4;
  constexpr Nanoseconds kMinute = 60 * kSecond;
  const auto untried = std::ranges::count(tuning.settings, Fate::NotTried, &SettingResult::fate);
  if (untried == 0 || tuning.interrupted || tuning.trials.empty()) return "";
  Nanoseconds all_runs = 0;
  for (const tune::Trial& trial : tuning.trials) all_runs += trial.wall;
  const Nanoseconds run = all_runs / std::ssize(tuning.trials);
  const Nanoseconds enough = tuning.budget + kRunsPerSetting * untried * run;
  return fmt::format("A run takes {}, start-up included, so {} not tried; try --budget {}min.", format_time(run),
                     counted(untried, "setting was", "settings were"), (enough + kMinute - 1) / kMinute);
}

std::string check_text(const Tuning& tuning) {
  const std::string parts = joined(tuning.checked, ", ", spaced);
  const auto kept = [&](auto test) {
    return std::ranges::any_of(tuning.candidate, [&](std::size_t i) { return test(tuning.settings[i].setting); });
  };
  if (kept([](const tune::Setting& setting) { return !setting.parameters.empty(); })) {
    return "A parameter changes the job itself, so its results were not compared with the default's.";
  }
  if (kept([](const tune::Setting& setting) { return setting.lossy; })) {
    return "The numerics differ. The first steps agree roughly with the default's; check that training converges.";
  }
  return parts.empty() ? "" : fmt::format("The first steps match the default's in: {}.", parts);
}

std::string relative_samples(const Tuning& tuning) {
  return fmt::format("{:.4g} times the samples", tuning.candidate_work);
}

std::string tuning_headline(const Tuning& tuning) {
  if (!tuning.won) return fmt::format("Nothing beat the default, at {} per step.", format_time(tuning.default_step));
  return fmt::format("{:.2f} times the default's {} ({}): {} per step{}, against {}.", tuning.speedup().value,
                     tuning.candidate_work == 1 ? "speed" : "throughput", interval_text(tuning.speedup()),
                     format_time(tuning.candidate_step.value_or(0)),
                     tuning.candidate_work == 1 ? "" : " of " + relative_samples(tuning),
                     format_time(tuning.default_step));
}

/// How the result was measured and checked, and what to keep in mind.
std::vector<std::string> tuning_evidence(const Tuning& tuning) {
  std::vector<std::string> lines{fmt::format("{} in {}{}.", counted(std::ssize(tuning.trials), "run"),
                                             format_time(tuning.elapsed),
                                             tuning.interrupted ? ", until it was interrupted" : "")};
  if (tuning.won) {
    lines.front() += fmt::format(" The speed-up is from {} that played no part in the choice.",
                                 counted(tuning.pairs, "interleaved pair"));
    if (tuning.candidate_work != 1) {
      lines.emplace_back("Samples per second are compared. That says nothing of how fast training converges.");
    }
  }
  lines.push_back(tuning.won ? check_text(tuning) : why_no_win(tuning));
  lines.push_back(untried_text(tuning));
  return lines;
}

std::string format_speedup(double factor) { return fmt::format("{:.2f}x", factor); }

Cell effect_cell(const std::optional<tune::Speedup>& effect) {
  if (!effect) return {};
  return {fmt::format("{} ({:.2f} to {:.2f})", format_speedup(effect->value), effect->low, effect->high)};
}

/// What it does and why it was tried, or why it was dropped.
std::string remark(const SettingResult& result) {
  if (result.fate == Fate::Dropped) return result.problem;
  if (result.fate == Fate::NoEffect) return "it found nothing to change, or the script makes this choice itself";
  return fmt::format("{} ({})", result.setting.summary, result.setting.reason);
}

void settings_section(Writer& out, const Tuning& tuning) {
  Table table{{{"Setting", Holds::Text},
               {"result", Holds::Text},
               {"effect", Holds::Text, "the speed with it over the speed without, and its 95% confidence interval"},
               {"what it does, and why", Holds::Prose}}};
  for (const Fate fate :
       {Fate::Kept, Fate::Unconfirmed, Fate::Dropped, Fate::NotFaster, Fate::NoEffect, Fate::NotTried}) {
    for (const SettingResult& result : tuning.settings) {
      if (result.fate != fate || table.rows.size() == out.limit()) continue;
      table.rows.push_back(
          {{result.setting.name}, {spaced(to_string(fate))}, effect_cell(result.effect), {remark(result)}});
    }
  }
  out.table(table);
  out.left_out(out.limit(), tuning.settings.size(), "settings", kRestInCsv);
}

void exclusions_section(Writer& out, const Tuning& tuning) {
  std::vector<std::pair<std::string, std::string>> names_by_reason;
  for (const tune::Exclusion& exclusion : tuning.excluded) {
    const auto same = std::ranges::find(names_by_reason, exclusion.reason, [](const auto& each) { return each.first; });
    if (same == names_by_reason.end()) {
      names_by_reason.emplace_back(exclusion.reason, exclusion.name);
    } else {
      same->second += ", " + exclusion.name;
    }
  }
  Table table{{{"Left out because", Holds::Text}, {"settings", Holds::Prose}}};
  for (const auto& [reason, names] : names_by_reason) table.rows.push_back({{reason}, {names}});
  if (!table.rows.empty()) out.table(table);
}

void evidence_section(Writer& out, const Tuning& tuning) {
  for (const std::string& line : tuning_evidence(tuning)) out.paragraph(line);
}

void commands_section(Writer& out, const Tuning& tuning) {
  out.heading("Run");
  out.command({}, {&tuning.command, 1});
  if (tuning.script.empty()) return;
  out.heading("Or put this in the script");
  for (const std::string& line : tuning.script) out.command({}, {&line, 1});
  out.heading("and run");
  out.command({}, {&tuning.script_command, 1});
}

void result_section(Writer& out, const Tuning& tuning) {
  evidence_section(out, tuning);
  commands_section(out, tuning);
}

void runs_section(Writer& out, const Tuning& tuning) {
  const bool same_work = std::ranges::all_of(tuning.trials, [](const Trial& trial) { return trial.work == 1; });
  const LegendEntry standard{"default", Colour::Orange, Symbol::Square};
  const LegendEntry best{"best candidate", Colour::Blue, Symbol::Circle};
  const LegendEntry other{"others", Colour::Grey, Symbol::Ring};
  Plot plot{
      .title = same_work ? "Step time, run by run" : "Time for as many samples as the default's step has, run by run",
      .x = {.title = "run", .unit = Unit::Whole, .from = 1},
      .y = {.title = "time", .unit = Unit::Time},
      .legend = {standard, best, other}};
  Table table{{{"Run"},
               {"settings", Holds::Name},
               {"stage", Holds::Text},
               {"step time"},
               {"peak RSS"},
               {"problem", Holds::Prose}}};
  for (const Trial& trial : first(tuning.trials, out.limit())) {
    const std::string names = tuning.describe(trial.choice);
    table.rows.push_back({render::count_cell(std::ssize(table.rows) + 1),
                          {names},
                          text_cell(to_string(trial.stage)),
                          render::time_cell(trial.step),
                          render::bytes_cell(trial.step ? std::optional(trial.peak_resident) : std::nullopt),
                          {trial.problem}});
    if (trial.status != Trial::Status::Ok || !trial.step) continue;
    const LegendEntry& look = trial.choice.empty() ? standard : trial.choice == tuning.candidate ? best : other;
    plot.marks.push_back({.at = {static_cast<double>(table.rows.size()), static_cast<double>(*trial.step) / trial.work},
                          .colour = look.colour,
                          .shape = look.shape,
                          .tip = Tip(names).row("step time", format_time(*trial.step)).str()});
  }
  std::erase_if(plot.legend, [&](const LegendEntry& entry) {
    return std::ranges::find(plot.marks, entry.shape, &Mark::shape) == plot.marks.end();
  });
  out.chart(plot);
  out.table(table);
  out.left_out(out.limit(), tuning.trials.size(), "runs", kRestInCsv);
}

std::vector<KeyFigure> key_figures(const Tuning& tuning) {
  const tune::Speedup speedup = tuning.speedup();
  std::vector<KeyFigure> figures{{"Speed-up", format_speedup(speedup.value),
                                  tuning.won ? fmt::format("{:.2f} to {:.2f}", speedup.low, speedup.high) : ""},
                                 {"Default step", format_time(tuning.default_step), ""}};
  if (tuning.won) {
    figures.push_back({"Tuned step", format_time(tuning.candidate_step.value_or(0)),
                       tuning.candidate_work == 1 ? "" : relative_samples(tuning)});
  }
  return figures;
}

}  // namespace
}  // namespace tuned

template <>
render::Document document_of(const tune::Tuning& result) {
  const auto of = [&](auto section) { return [&result, section](render::Writer& out) { section(out, result); }; };
  return {.kind = "tuning",
          .headline = tuned::tuning_headline(result),
          .subject = {result.default_command},
          .alert = result.interrupted ? "The search was interrupted." : "",
          .warnings = result.warnings,
          .figures = tuned::key_figures(result),
          .sections = {{"result", "Result", of(tuned::result_section)},
                       {"evidence", "", of(tuned::evidence_section)},
                       {"commands", "", of(tuned::commands_section)},
                       {"settings", "Settings", of(tuned::settings_section)},
                       {"left-out", "Settings that were left out", of(tuned::exclusions_section)},
                       {"runs", "Runs", of(tuned::runs_section)}},
          .summary = {{"evidence"}, {"settings"}, {"left-out"}, {"commands"}}};
}

}  // namespace eaves::report
