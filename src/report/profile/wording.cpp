#include "wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "../wording.h"
#include "eaves/analysis/cpu_wait.h"

namespace eaves::report::profiled {

using namespace analysis;

namespace {

/// Two significant digits, which is more than an estimate has.
std::string rough_factor(double factor) {
  if (factor < 0.995) return fmt::format("{:#.2g}", factor);
  return fmt::format("{:.{}f}", factor, factor < 9.95 ? 1 : 0);
}

}  // namespace

std::string label_of(Line line, const RankProfile& rank) {
  const std::string_view name = words_for(line, rank.mean_step.on_gpu()).name;
  const bool idle = rank.mean_step.on_gpu() && line >= Line::DeviceGaps;
  return idle ? fmt::format("{} idle: {}", processor_of(rank), name) : std::string(name);
}

render::Colour colour_of(Line line) {
  using enum render::Colour;
  constexpr EnumArray<Line, render::Colour, kLines.size()> kColours{
      {Blue, Red, Sky, Grey, Orange, Purple, Green, Yellow}};
  return kColours[line];
}

std::string_view period_of(const RankProfile& rank) {
  return rank.step_source == StepSource::None ? "whole recording" : "per step";
}

std::string subject_of(const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  const std::filesystem::path file = rank.file;
  const bool several = profile.ranks.size() > 1;
  std::string device = processor_model(rank);
  if (rank.gpus.size() > 1)
    device += fmt::format(" ({}, the busiest of {})", device_label(rank, rank.mean_step.device), rank.gpus.size());

  std::string text = fmt::format(
      "{}: {}", (profile.ranks.back().file != rank.file && file.has_parent_path() ? file.parent_path() : file).string(),
      device);
  if (several) text += ", " + counted(static_cast<std::int64_t>(profile.ranks.size()), "rank");
  if (!several && rank.world_size > 1) text += fmt::format(", rank {} of {}", rank.rank, *rank.world_size);
  if (rank.step_source == StepSource::None) {
    text += ", no steps marked";
  } else {
    const std::int64_t timed = std::ranges::count_if(rank.steps, &Step::is_timed);
    text += ", " + counted(timed, rank.step_source == StepSource::Profiler ? "step" : "inferred step");
    if (timed < std::ssize(rank.steps))
      text += fmt::format(" ({} unfinished and left out)", std::ssize(rank.steps) - timed);
    if (is_sampled(rank)) text += ", " + counted(rank.mean_step.steps, "step") + " sampled";
  }
  return profile.partial ? text + ", PARTIAL" : text;
}

std::string headline_of(const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  const bool on_gpu = rank.mean_step.on_gpu();
  const LineTimes lines = job_budget(profile).lines();
  const Nanoseconds whole = total(lines);
  std::string text =
      fmt::format("{} takes {}", rank.step_source == StepSource::None ? "The recording" : "A step", format_time(whole));
  Spread spread = rank.mean_step.spread;
  for (const RankProfile& other : profile.ranks) {
    spread.minimum = std::min(spread.minimum, other.mean_step.spread.minimum);
    spread.maximum = std::max(spread.maximum, other.mean_step.spread.maximum);
  }
  if (format_time(spread.minimum) != format_time(spread.maximum)) {
    text += fmt::format(" ({} to {})", format_time(spread.minimum), format_time(spread.maximum));
  }
  text += fmt::format(". The {} computes for {} of it", processor_of(rank),
                      format_share(fraction_of(lines[Line::Compute], whole)));
  const Line worst =
      *std::max_element(kLines.begin() + 1, kLines.end(), [&](Line a, Line b) { return lines[a] < lines[b]; });
  if (const double share = fraction_of(lines[worst], whole); share >= 0.01) {
    text += fmt::format("; {} goes to {}", format_share(share), words_for(worst, on_gpu).name);
  }
  return text + '.';
}

std::string headline_of(const Projection& projection) {
  if (!projection.step) {
    return fmt::format("No estimate of the step on {}: {}.", projection.device_name, projection.no_step_reason);
  }
  const Estimate& time = projection.step->nanoseconds;
  const Estimate& gain = projection.step->speedup;
  return fmt::format(
      "Estimate for {}: a step takes about {} ({} to {}) instead of {}, a speed-up of {} ({} to {}). {}",
      projection.device_name, format_time(time.likely), format_time(time.low), format_time(time.high),
      format_time(projection.baseline), rough_factor(gain.likely), rough_factor(gain.low), rough_factor(gain.high),
      projection.step->host_bound ? "The CPU would be the bottleneck." : "The GPU would be the bottleneck.");
}

std::string cpu_wait_sentence(const Profile& profile) {
  const double share = longest_cpu_wait(profile).value_or(0);
  if (share < kNotableCpuWait) return {};
  return fmt::format(
      "{} waited for a free CPU {} of the time, so its operators look slower than they are. Stop other programs, or "
      "use fewer threads, ranks or workers.",
      profile.ranks.size() > 1 ? "A rank" : "The job", format_share(share));
}

std::string overhead_sentence(const RankProfile& rank) {
  if (!rank.overhead) return {};
  const auto [profiled, unprofiled] = *rank.overhead;
  if (unprofiled > profiled + profiled / 4) {
    return fmt::format("Earlier steps took {} without the profiler: the job was still warming up, or its steps vary.",
                       format_time(unprofiled));
  }
  if (profiled <= unprofiled) {
    return fmt::format("Without the profiler a step took {}, so its overhead is within the noise.",
                       format_time(unprofiled));
  }
  return fmt::format("Without the profiler a step took {}: its overhead is about {} ({}).", format_time(unprofiled),
                     format_time(profiled - unprofiled), format_share(fraction_of(profiled - unprofiled, unprofiled)));
}

std::string plan_sentence(const Profile& profile) {
  const RankProfile& first = profile.ranks.front();
  if (!first.planned) return {};
  const auto beside = [](std::int64_t planned, std::int64_t measured, auto format) {
    const double ratio = fraction_of(measured, planned);
    return fmt::format("{} and measured {} ({:.0f}% {})", format(planned), format(measured), 100 * std::abs(ratio - 1),
                       ratio < 1 ? "less" : "more");
  };
  std::string text = "The step was planned at " +
                     beside(first.planned->time, unprofiled_step(profile).value_or(first.mean_step.spread.median),
                            [](Nanoseconds time) { return format_time(time); });
  if (const DeviceMemory* memory = fullest_memory(profile)) {
    text += "; peak memory at " + beside(first.planned->tensor_bytes, memory->peak.value_or(0),
                                         [](Bytes bytes) { return format_bytes(bytes); });
  }
  return text + '.';
}

std::string brief_name(std::string_view name) {
  constexpr std::string_view kVoid = "void ";
  constexpr std::string_view kEngine = "autograd::engine::evaluate_function: ";
  if (name.starts_with(kEngine)) return fmt::format("autograd: {}", name.substr(kEngine.size()));
  return std::string(name.substr(name.starts_with(kVoid) ? kVoid.size() : 0));
}

std::string name_of(const SampledGpu& gpu) {
  constexpr std::size_t kToFirstDash = 12;
  return fmt::format("GPU {}{}", gpu.index, gpu.mig() ? " " + gpu.uuid.substr(0, kToFirstDash) : "");
}

std::string format_cpus(double cpus) { return fmt::format("{:.2f}", cpus); }
std::string format_watts(double watts) { return format_si(watts, "W"); }
std::string format_celsius(double celsius) { return fmt::format("{:.0f} °C", celsius); }

}  // namespace eaves::report::profiled
