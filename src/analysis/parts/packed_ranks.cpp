#include "packed_ranks.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "eaves/base/parallel.h"
#include "eaves/trace/parts.h"
#include "facts/steps.h"
#include "sample.h"
#include "totals.h"

namespace eaves::analysis {
namespace {

using trace::TimeSpan;
using Milestone = trace::Parts::Milestone;

// In units of Options::part_events.
constexpr std::int64_t kPartsOfALongJob = 16;
constexpr std::int64_t kPartsOfASample = 3;
/// Each thread holds a part, so more of them would take more memory than the packed events do.
constexpr int kMostPartsAtOnce = 4;

std::int64_t events_in(const trace::Trace& outline, TimeSpan span) {
  const std::vector<Milestone>& milestones = outline.parts->milestones();
  const auto before = [&](Nanoseconds time) {
    const auto after = std::ranges::upper_bound(milestones, time, {}, &Milestone::time);
    return after == milestones.begin() ? 0 : after[-1].events;
  };
  return before(span.to) - before(span.from);
}

/// From the first step whose number `wanted` accepts to the last. Nothing if there is none.
std::optional<TimeSpan> span_of_steps(const trace::Trace& outline, const auto& wanted) {
  std::optional<TimeSpan> span;
  for (const trace::Range& step : outline.steps) {
    if (wanted(step_number(outline.names[step.name]).value_or(0))) span = {span ? span->from : step.start, step.end};
  }
  return span;
}

/// With the step after the chosen ones, into which their last calls may reach.
std::optional<TimeSpan> span_to_total(const trace::Trace& outline, const NumberSet& chosen) {
  std::optional<TimeSpan> span = span_of_steps(outline, [&](std::int64_t number) { return chosen.contains(number); });
  if (!span) return span;
  const auto* next = std::ranges::upper_bound(outline.steps, span->to, {}, &trace::Range::end);
  span->to = next == outline.steps.end() ? TimeSpan().to : next->end;
  return span;
}

/// Parts of about `events` events. None ends inside a step.
std::vector<TimeSpan> split(const trace::Trace& outline, TimeSpan whole, std::int64_t events) {
  std::vector<TimeSpan> parts{whole};
  std::int64_t done = events_in(outline, {.to = whole.from});
  for (const Milestone& milestone : outline.parts->milestones()) {
    if (milestone.events - done < events) continue;
    const auto* step = std::ranges::lower_bound(outline.steps, milestone.time, {}, &trace::Range::end);
    const Nanoseconds cut = step != outline.steps.end() && step->start < milestone.time ? step->end : milestone.time;
    if (cut >= whole.to) break;
    if (cut <= parts.back().from) continue;
    parts.push_back({cut, std::exchange(parts.back().to, cut)});
    done = events_in(outline, {.to = cut});
  }
  return parts;
}

RecordingTotals sum_parts(const trace::Trace& outline, TimeSpan whole, const Options& options, int threads) {
  const std::vector<TimeSpan> spans = split(outline, whole, options.part_events);
  RecordingTotals totals;
  totals.add({.diagnostics = outline.diagnostics});
  std::mutex mutex;
  std::map<std::size_t, PartTotals> early;
  std::size_t next = 0;
  parallel_for(spans.size(), std::min(threads, kMostPartsAtOnce), [&](std::size_t at) {
    trace::Trace part = outline.parts->cut(outline, spans[at]);
    // The last steps' work runs on after them.
    part.own_gpu_time = {spans[at].from, at + 1 == spans.size() ? TimeSpan().to : spans[at].to};
    PartTotals summed = total_up(part, options);
    const std::scoped_lock lock(mutex);
    early.emplace(at, std::move(summed));
    for (; early.contains(next); ++next) totals.add(std::move(early.extract(next).mapped()));
  });
  return totals;
}

Warning sample_warning(SampledSteps sample, const RankProfile& rank) {
  const std::int64_t count = std::ranges::count_if(rank.steps, &Step::is_timed);
  return {
      "sampled_steps",
      fmt::format("the recording is long, so figures per step, collectives and findings come from steps {}-{}, which "
                  "match all {} to within {:.0f}%; totals and the range of step times cover them all, and --step "
                  "looks at a part",
                  sample.first, sample.last, counted(count, "step"), 100 * kSampleTolerance),
      count - rank.mean_step.steps};
}

Warning whole_warning(std::int64_t events, bool has_steps) {
  return {
      "not_sampled",
      fmt::format("{}, so all {} were held in memory; {} would take less",
                  has_steps ? "no run of steps stands for the whole recording" : "a rank has too few steps to sample",
                  counted(events, "event"),
                  has_steps ? "a part chosen with --step" : "a recording with a range around each step"),
      events};
}

}  // namespace

std::optional<Warning> analyze_packed(std::vector<PackedRank> ranks, const Options& options, std::size_t ranks_in_job,
                                      int threads) {
  constexpr std::int64_t kFewestSteps = 3;
  std::int64_t all_events = 0;
  for (const PackedRank& rank : ranks) all_events += events_in(rank.outline, {});
  const bool is_long = all_events >= kPartsOfALongJob * options.part_events;
  std::vector<TimeSpan> spans(ranks.size());
  std::int64_t events = 0;
  std::int64_t fewest_steps = std::numeric_limits<std::int64_t>::max();
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    const trace::Trace& outline = ranks[at].outline;
    // A short recording is unpacked whole even so, since a range may outlast the steps that were chosen.
    if (options.steps && is_long) spans[at] = span_to_total(outline, *options.steps).value_or(TimeSpan());
    events += events_in(outline, spans[at]);
    const bool selects_nothing = options.steps && spans[at] == TimeSpan();
    fewest_steps = std::min(fewest_steps, selects_nothing ? 0 : std::ssize(outline.steps));
  }

  std::vector<RecordingTotals> totals;
  std::optional<SampledSteps> sample;
  const bool needs_sample = events >= kPartsOfALongJob * options.part_events;
  const bool has_steps = fewest_steps >= 2 * kFewestSteps;
  if (needs_sample && has_steps) {
    std::vector<RankSteps> steps;
    steps.reserve(ranks.size());
    totals.reserve(ranks.size());
    for (std::size_t at = 0; at < ranks.size(); ++at)
      steps.emplace_back(totals.emplace_back(sum_parts(ranks[at].outline, spans[at], options, threads)).steps());
    const std::int64_t fewest = std::ssize(steps.front().steps) * kPartsOfASample * options.part_events / events;
    sample = choose_sample(steps, static_cast<std::size_t>(std::max(kFewestSteps, fewest)));
    if (!sample) totals.clear();
  }

  const int at_once = std::clamp(static_cast<int>(ranks.size()), 1, sample ? threads : 1);
  parallel_for(ranks.size(), at_once, [&](std::size_t at) {
    PackedRank& rank = ranks[at];
    const auto is_sampled = [&](std::int64_t number) { return sample->first <= number && number <= sample->last; };
    const TimeSpan span = sample ? span_of_steps(rank.outline, is_sampled).value_or(TimeSpan()) : spans[at];
    const trace::Trace trace = unpack(std::move(rank.outline), span);
    *rank.result = analyze_trace(trace, rank.file, options, ranks_in_job, threads / at_once);
    if (sample) std::move(totals[at]).move_into(*rank.result);
  });
  if (sample) return sample_warning(*sample, ranks.front().result->profile);
  return needs_sample ? std::optional(whole_warning(events, has_steps)) : std::nullopt;
}

}  // namespace eaves::analysis
