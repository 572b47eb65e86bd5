#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "sections.h"

namespace eaves::report::profiled {
namespace {

constexpr std::size_t kMostTracks = 24;

struct Entry {
  const TimelineTrack* track;
  const TimelineSpan* span;
};

/// The critical path, the budget and the phases lead the tracks; they sum the others up.
bool is_summary(const TimelineTrack& track) {
  return track.name == kCriticalPathTrack || track.name == "budget" || track.name == "phase";
}

/// The longest spans of the busiest tracks, by track and then by time. A parent outlasts its children.
std::vector<Entry> select(const StepTimeline& timeline, std::size_t limit) {
  std::vector<std::tuple<bool, double, const TimelineTrack*>> tracks;
  for (const TimelineTrack& track : timeline.tracks) {
    double busy = 0;
    for (const TimelineSpan& span : track.spans) busy += span.depth == 0 ? static_cast<double>(span.duration) : 0;
    tracks.emplace_back(!is_summary(track), -busy, &track);
  }
  std::ranges::sort(tracks);
  std::vector<Entry> all;
  for (const auto& [detail, idle, track] : first(tracks, kMostTracks)) {
    for (const TimelineSpan& span : track->spans) all.push_back({track, &span});
  }
  std::vector<Entry> kept;
  for (const Entry* entry : heaviest(all, limit, [](const Entry& each) { return each.span->duration; }))
    kept.push_back(*entry);
  std::ranges::sort(kept, {},
                    [](const Entry& entry) { return std::tuple(entry.track, entry.span->start, entry.span); });
  return kept;
}

TrackChart timeline_chart(const RankProfile& rank, std::span<const Entry> entries) {
  const StepTimeline& timeline = *rank.timeline;
  TrackChart chart{.title = rank.step_source == StepSource::None ? "The whole recording"
                                                                 : clip(timeline.step, 60) + ", the median step",
                   .duration = timeline.duration};
  for (const Line line : kLines) chart.kinds.push_back({label_of(line, rank), colour_of(line)});
  const TimelineTrack* current = nullptr;
  for (const auto& [track, span] : entries) {
    if (std::exchange(current, track) != track) chart.tracks.push_back({track->name});
    chart.tracks.back().spans.push_back(
        {track->name == "budget" ? label_of(span->line, rank) : brief_name(timeline.names[span->name]), span->start,
         span->duration, span->depth,
         track->name == "phase" ? std::nullopt : std::optional(static_cast<std::size_t>(span->line))});
  }
  return chart;
}

}  // namespace

void timeline_section(Writer& out, const Profile& profile) {
  const auto rank =
      std::ranges::find_if(profile.ranks, [](const RankProfile& each) { return each.timeline.has_value(); });
  if (rank == profile.ranks.end() || rank->timeline->tracks.empty()) return;
  const StepTimeline& timeline = *rank->timeline;
  const std::vector<Entry> entries = select(timeline, out.limit());
  auto count = static_cast<std::size_t>(timeline.omitted);
  for (const TimelineTrack& track : timeline.tracks) count += track.spans.size();

  out.chart([&] { return draw(timeline_chart(*rank, entries)); });
  out.note(
      "The top track is the critical path: the chain of work, on any thread, stream or rank, that decides when the "
      "step ends. The next is the step budget. Each event has the colour of the budget line that its time counts "
      "towards.");
  if (rank->mean_step.on_gpu()) {
    out.note(fmt::format(
        "During kernel launch overhead, the {0} has no work queued and the CPU is still dispatching operators and "
        "launching kernels. On a CPU thread, an idle colour means that this event is the cause if the {0} is idle "
        "then.",
        processor_of(*rank)));
  }
  if (rank->mean_step.on_gpu() && rank->step_source != StepSource::None) {
    out.note(
        "The timeline runs from the step's start on the CPU to the end of its last device work, so the neighbouring "
        "steps may show at each end.");
  }
  out.left_out(entries.size(), count, "spans", "The shortest and the most deeply nested are left out.");
  out.left_out(kMostTracks, timeline.tracks.size(), "tracks", "These are the busiest.");
  rank_note(out, profile, *rank);
}

}  // namespace eaves::report::profiled
