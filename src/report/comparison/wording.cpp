#include "wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "../wording.h"
#include "eaves/analysis/cpu_wait.h"
#include "eaves/report/comparison_report.h"

namespace eaves::report {
namespace compared {
namespace {

using namespace analysis;

std::string relative_change(double ratio) {
  constexpr double kAsFactor = 1.5;
  const std::string_view direction = ratio < 1 ? "faster" : "slower";
  if (const double factor = std::max(ratio, 1 / ratio); factor >= kAsFactor) {
    return fmt::format("B is {} {} than A", format_factor(factor), direction);
  }
  if (ratio == 1) return "B is as fast as A";
  return fmt::format("B takes {} {} time than A", format_share(std::abs(ratio - 1)), ratio < 1 ? "less" : "more");
}

}  // namespace

std::string signed_bytes(Bytes bytes) { return (bytes < 0 ? "-" : "+") + format_bytes(std::abs(bytes)); }

std::string signed_time(Nanoseconds time) {
  if (time == 0) return "0";
  return (time < 0 ? "-" : "+") + format_time(std::abs(time));
}

std::string format_factor(double factor) {
  if (factor < 0.1) return fmt::format("{:.2g}x", factor);
  if (factor < 10) return fmt::format("{:.2f}x", factor);
  return fmt::format("{:.{}f}x", factor, factor < 100 ? 1 : 0);
}

std::string label_of(const Change& change) {
  if (change.kind != ChangeKind::Line) return change.name;
  for (const Line line : kLines) {
    // One job may have run on a GPU and the other on a CPU.
    const std::string_view name = line == Line::Launching ? "kernel launches and dispatch" : words_for(line, true).name;
    if (change.name == to_string(line)) return std::string(name);
    if (change.name == fmt::format("({})", to_string(line))) return fmt::format("({})", name);
  }
  return change.name;
}

std::string headline_of(const Comparison& comparison) {
  const Verdict verdict = comparison.verdict();
  std::string text = verdict == Verdict::Inconclusive ? "It is unclear whether B is slower or faster than A"
                     : verdict == Verdict::Same       ? "B is about as fast as A"
                                                      : relative_change(comparison.evidence.ratio);
  // The verdict may rest on other steps than those that the tables explain.
  text += comparison.evidence.basis != Basis::Profiled ? ". Under the profiler, the"
          : verdict == Verdict::Inconclusive           ? ", although the"
                                                       : ": the";
  text += fmt::format(" median step goes from {} to {}.", format_time(comparison.a.spread.median),
                      format_time(comparison.b.spread.median));
  const Change& first = comparison.lines[0];
  const Change& second = comparison.lines[1];
  if (first.delta() == 0) return text;
  text += fmt::format(" Largest change: {}, {} per step", label_of(first), signed_time(first.delta()));
  if (10 * std::abs(second.delta()) >= std::abs(first.delta())) {
    text += fmt::format("; then {}, {}", label_of(second), signed_time(second.delta()));
  }
  return text + '.';
}

std::string unprofiled_sentence(const Comparison& comparison) {
  constexpr int kFewestSteps = 3;
  constexpr double kDisagreement = 1.2;
  const ComparedJob& a = comparison.a;
  const ComparedJob& b = comparison.b;
  if (!a.unprofiled_step || !b.unprofiled_step || std::min(a.unprofiled_steps, b.unprofiled_steps) < kFewestSteps ||
      comparison.evidence.doubt == Doubt::BusyMachine)
    return {};
  const double ratio = fraction_of(*b.unprofiled_step, *a.unprofiled_step);
  if (ratio < kDisagreement * comparison.step_ratio && comparison.step_ratio < kDisagreement * ratio) return {};
  const bool blames_b = ratio < comparison.step_ratio;
  const ComparedJob& slowed = blames_b ? b : a;
  const ComparedJob& other = blames_b ? a : b;
  // Either one job's steps grew under the profiler or the other's shrank, which no profiler brings about.
  const bool grew = fraction_of(slowed.spread.median, slowed.unprofiled_step.value_or(0)) >=
                    fraction_of(other.unprofiled_step.value_or(0), other.spread.median);
  const std::string cause =
      grew ? fmt::format("Recording slows {} more, which distorts the figures here", blames_b ? "B" : "A")
           : fmt::format("{} was still warming up then, or its steps vary", blames_b ? "A" : "B");
  return fmt::format("Without the profiler {}, going from {} to {}. {}.", relative_change(ratio),
                     format_time(*a.unprofiled_step), format_time(*b.unprofiled_step), cause);
}

std::string subject_of(const ComparedJob& job) {
  std::string text = fmt::format("{}: {}", job.path, job.device);
  if (job.ranks > 1) text += ", " + counted(job.ranks, "rank");
  text += ", " + (job.step_source == StepSource::None ? "no steps marked" : counted(std::ssize(job.steps), "step"));
  if (job.steps.size() > 1) {
    text += fmt::format(" of {} to {}", format_time(job.spread.minimum), format_time(job.spread.maximum));
  }
  if (job.unprofiled_step) text += fmt::format(" ({} without the profiler)", format_time(*job.unprofiled_step));
  if (job.cpu_wait_share >= kNotableCpuWait) {
    text += fmt::format(", waiting for a free CPU {} of the time", format_share(job.cpu_wait_share.value_or(0)));
  }
  return job.partial ? text + ", PARTIAL" : text;
}

std::string noise_sentence(const Comparison& comparison) {
  if (!comparison.noise) {
    const bool both = comparison.a.steps.size() < 2 && comparison.b.steps.size() < 2;
    const std::string_view which = comparison.a.steps.size() < 2 ? "A" : "B";
    return fmt::format("Unknown: {} has one step. Record several to tell a change from step-to-step noise.",
                       both ? "each job" : which);
  }
  const Nanoseconds change = std::abs(comparison.delta());
  const std::string text = fmt::format("The mean step changes by {} ± {} (95% confidence interval)",
                                       signed_time(comparison.delta()), format_time(*comparison.noise));
  if (change == 0) return text + '.';
  if (change <= *comparison.noise) return text + ": all of that could be step-to-step noise.";
  return fmt::format("{}: step-to-step noise could explain {} of that.", text,
                     format_share(fraction_of(*comparison.noise, change)));
}

std::string memory_sentence(const Comparison& comparison) {
  const MemoryChange& peak = comparison.memory.front();
  if (!peak.a && !peak.b) return {};
  const auto side = [](const ComparedJob& job) {
    return job.peak ? fmt::format("{} on the {}", format_bytes(*job.peak), job.processor) : "unknown";
  };
  std::string text = fmt::format("The peak goes from {} to {}", side(comparison.a), side(comparison.b));
  if (const auto delta = peak.delta()) text += fmt::format(" ({})", signed_bytes(*delta));
  std::string_view separator = ": ";
  for (const MemoryChange& role : std::span(comparison.memory).subspan(1)) {
    const Bytes delta = role.delta().value_or(0);
    if (delta != 0) text += fmt::format("{}{} {}", std::exchange(separator, ", "), role.name, signed_bytes(delta));
  }
  return text + '.';
}

std::string place_of(const Share& share) {
  if (!share.point) return {};
  const RooflinePoint& point = *share.point;
  if (point.bound && point.limit != Limit::Unknown) {
    return fmt::format("{} {}", format_share(fraction_of(*point.bound, point.time)), to_string(point.limit));
  }
  const auto rate = point.matrix_flops > 0 ? point.flops_per_second() : point.bytes_per_second();
  return rate ? format_si(*rate, point.matrix_flops > 0 ? "FLOP/s" : "B/s") : "";
}

std::vector<Change> leading_changes(const std::vector<Change>& changes, std::size_t top) {
  std::vector<Change> rows = changes;
  std::erase_if(rows, [](const Change& change) { return change.a.time == 0 && change.b.time == 0; });
  if (top == 0 || rows.size() <= top + 1) return rows;
  Change others{.kind = ChangeKind::Overlap,
                .name = fmt::format("({} others)", format_count(static_cast<std::int64_t>(rows.size() - top)))};
  for (const Change& change : std::span(rows).subspan(top)) {
    others.a.time += change.a.time;
    others.b.time += change.b.time;
  }
  rows.resize(top);
  rows.push_back(std::move(others));
  return rows;
}

std::vector<Change> leading_work(std::vector<Change> changes, std::size_t top) {
  const auto lines =
      std::ranges::stable_partition(changes, [](const Change& change) { return change.kind != ChangeKind::Line; });
  const std::size_t shown = std::min(top, changes.size() - lines.size());
  std::vector<Change> rows = leading_changes(changes, shown);
  if (rows.size() < changes.size()) rows.back().name = "(rest of the step)";
  return rows;
}

std::string missing_limits_sentence(const Comparison& comparison) {
  const auto lacks = [](const ComparedJob& job) { return !job.roofline.ceilings && !job.roofline.points.empty(); };
  if (lacks(comparison.a) && lacks(comparison.b) && comparison.a.on_gpu == comparison.b.on_gpu) {
    return fmt::format("The limits of both jobs' hardware are unknown, so rates are shown; give {}.",
                       comparison.a.on_gpu ? "--gpu" : "--machine");
  }
  std::string text;
  for (const auto& [job, name, suffix] : {std::tuple(&comparison.a, 'A', 'a'), std::tuple(&comparison.b, 'B', 'b')}) {
    if (!lacks(*job)) continue;
    text += fmt::format("{}The limits of {}'s hardware are unknown, so its rates are shown; give {}-{}.",
                        text.empty() ? "" : " ", name, job->on_gpu ? "--gpu" : "--machine", suffix);
  }
  return text;
}

}  // namespace compared

}  // namespace eaves::report
