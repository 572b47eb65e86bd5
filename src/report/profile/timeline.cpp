// One step of every rank, on one clock.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "sections.h"

namespace eaves::report::profiled {
namespace {

constexpr std::size_t kMostTracks = 24;  // Of one rank.
constexpr std::size_t kMostTracksOfLaterRank = 4;
constexpr int kRowsOfLaterRank = 2;
constexpr std::size_t kMostDetailedRanks = 8;
constexpr std::size_t kMostTimedRanks = 256;

struct RankTrack {
  const RankProfile* rank;
  const TimelineTrack* track;
  Nanoseconds origin;  // Of its spans, on the job's clock.
};

struct Entry {
  std::size_t track;
  const TimelineSpan* span;
};

/// The critical path, the budget and the phases lead the tracks; they sum the others up.
bool is_summary(const TimelineTrack& track) {
  return track.name == kCriticalPathTrack || track.name == "budget" || track.name == "phase";
}

/// The budget, and the `limit` busiest threads and streams. The first rank has its other summaries too.
std::vector<const TimelineTrack*> tracks_of(const StepTimeline& timeline, std::size_t limit, bool is_first) {
  std::vector<const TimelineTrack*> kept = heaviest(timeline.tracks, limit, [](const TimelineTrack& track) {
    double busy = 0;
    for (const TimelineSpan& span : track.spans) busy += span.depth == 0 ? static_cast<double>(span.duration) : 0;
    return is_summary(track) ? -1 : busy;
  });
  std::erase_if(kept, [](const TimelineTrack* track) { return is_summary(*track); });
  for (const TimelineTrack& track : timeline.tracks) {
    if (is_first ? is_summary(track) : track.name == "budget") kept.push_back(&track);
  }
  std::ranges::sort(kept);
  return kept;
}

class TimelineView {
 public:
  explicit TimelineView(const Profile& profile) {
    for (const RankProfile& rank : first(profile.ranks, kMostTimedRanks)) {
      if (!rank.timeline || rank.timeline->tracks.empty()) continue;
      const StepTimeline& timeline = *rank.timeline;
      Nanoseconds origin = rank.aligned_start + timeline.start;
      if (ranks_ == 0) std::tie(start_, end_) = std::pair(origin, origin);
      if (ranks_ > 0 && (origin > end_ || origin + timeline.duration < start_)) {
        origin = tracks_.front().origin;
        ++moved_;
      }
      start_ = std::min(start_, origin);
      end_ = std::max(end_, origin + timeline.duration);
      const std::size_t limit = ranks_ == 0 ? kMostTracks : ranks_ < kMostDetailedRanks ? kMostTracksOfLaterRank : 0;
      for (const TimelineTrack* track : tracks_of(timeline, limit, ranks_++ == 0)) {
        for (const TimelineSpan& span : track->spans) {
          const bool shown = ranks_ == 1 || span.depth < kRowsOfLaterRank || span.collective != kNone;
          if (shown) entries_.push_back({tracks_.size(), &span});
          omitted_ += shown ? 0 : 1;
        }
        tracks_.push_back({&rank, track, origin});
      }
      omitted_ += static_cast<std::size_t>(timeline.omitted);
      all_tracks_ += timeline.tracks.size();
    }
  }

  [[nodiscard]] bool empty() const { return tracks_.empty(); }
  [[nodiscard]] const RankProfile& first_rank() const { return *tracks_.front().rank; }

  /// With the longest spans. A parent outlasts its children.
  [[nodiscard]] TrackChart chart(std::size_t limit) const {
    const RankProfile& rank = first_rank();
    const std::string step = clip(rank.timeline->step, 60) + (ranks_ > 1 ? ", on every rank" : ", the median step");
    TrackChart chart{.title = rank.step_source == StepSource::None ? "The whole recording" : step,
                     .origin = start_,
                     .duration = end_ - start_};
    for (const Line line : kLines) chart.kinds.push_back({label_of(line, rank), colour_of(line)});
    for (const RankTrack& each : tracks_)
      chart.tracks.push_back(
          {ranks_ > 1 ? fmt::format("rank {}: {}", each.rank->rank, each.track->name) : each.track->name});
    std::vector<const Entry*> kept = heaviest(entries_, limit, [](const Entry& each) { return each.span->duration; });
    std::ranges::sort(kept, {}, [](const Entry* each) { return std::tuple(each->track, each->span->start, each); });
    const std::map<std::size_t, TrackChart::Arrow> arrivals = last_arrivals();
    for (const Entry* entry : kept) chart.tracks[entry->track].spans.push_back(span_of(*entry, arrivals));
    return chart;
  }

  void say_what_is_left_out(Writer& out) const {
    out.left_out(std::min(out.limit(), entries_.size()), entries_.size() + omitted_, "spans",
                 "The shortest and the most deeply nested are left out.");
    out.left_out(tracks_.size(), all_tracks_, "tracks", "These are the busiest; --perfetto writes them all.");
    if (moved_ == 0) return;
    out.note(fmt::format("{} recorded this step at another time than the first, and so starts with it here.",
                         counted(moved_, "rank")));
  }

 private:
  [[nodiscard]] const CollectiveCall* call_of(const Entry& entry) const {
    const Index call = entry.span->collective;
    return call == kNone ? nullptr : &tracks_[entry.track].rank->collectives[call];
  }

  [[nodiscard]] Nanoseconds start_of(const Entry& entry) const {
    return tracks_[entry.track].origin + entry.span->start - start_;
  }

  /// For each collective, where the last of the ranks that are shown joined it. A message starts at its sender.
  [[nodiscard]] std::map<std::size_t, TrackChart::Arrow> last_arrivals() const {
    std::map<std::size_t, TrackChart::Arrow> arrivals;
    for (const Entry& entry : entries_) {
      const CollectiveCall* call = call_of(entry);
      if (call == nullptr || !call->waiting || (call->peer_in_group && !call->sends)) continue;
      const TrackChart::Arrow arrow{entry.track, entry.span->depth, start_of(entry) - call->head_start, true};
      const auto [known, added] = arrivals.try_emplace(call->collective, arrow);
      if (arrow.time > known->second.time) known->second = arrow;
    }
    return arrivals;
  }

  [[nodiscard]] TrackChart::Span span_of(const Entry& entry,
                                         const std::map<std::size_t, TrackChart::Arrow>& arrivals) const {
    const auto& [rank, track, origin] = tracks_[entry.track];
    const TimelineSpan& span = *entry.span;
    const std::vector<std::string>& names = rank->timeline->names;
    TrackChart::Span shown{track->name == "budget" ? label_of(span.line, *rank) : brief_name(names[span.name]),
                           start_of(entry),
                           span.duration,
                           span.depth,
                           track->name == "phase" ? std::nullopt : std::optional(static_cast<std::size_t>(span.line)),
                           span.note == kNone ? "" : names[span.note]};
    if (span.launch) {
      const auto launcher = std::ranges::find_if(tracks_, [&, own = rank](const RankTrack& each) {
        return each.rank == own && each.track->name == names[span.launch->track];
      });
      if (launcher != tracks_.end()) {
        shown.arrows.push_back({static_cast<std::size_t>(launcher - tracks_.begin()), span.launch->depth,
                                origin + span.launch->time - start_});
      }
    }
    if (const CollectiveCall* call = call_of(entry)) {
      const auto arrival = arrivals.find(call->collective);
      if (arrival != arrivals.end() && arrival->second.track != entry.track) shown.arrows.push_back(arrival->second);
    }
    return shown;
  }

  std::vector<RankTrack> tracks_;
  std::vector<Entry> entries_;
  std::size_t ranks_ = 0;
  std::size_t all_tracks_ = 0;
  std::size_t omitted_ = 0;
  std::int64_t moved_ = 0;
  Nanoseconds start_ = 0;
  Nanoseconds end_ = 0;
};

}  // namespace

void timeline_section(Writer& out, const Profile& profile) {
  const TimelineView view(profile);
  if (view.empty()) return;
  const RankProfile& rank = view.first_rank();
  out.chart([&] { return draw(view.chart(out.limit())); });
  out.note(
      "The top track is the critical path: the chain of work, on any thread, stream or rank, that decides when the "
      "step ends. The next is the step budget. Each event has the colour of the budget line that its time counts "
      "towards. An arrow leads from a launch to its kernel, from a send to its receive, or from the last rank to join "
      "a collective to where the others leave it.");
  if (rank.mean_step.on_gpu()) {
    out.note(fmt::format(
        "During kernel launch overhead, the {0} has no work queued and the CPU is still dispatching operators and "
        "launching kernels. On a CPU thread, an idle colour means that this event is the cause if the {0} is idle "
        "then.",
        processor_of(rank)));
  }
  if (rank.mean_step.on_gpu() && rank.step_source != StepSource::None) {
    out.note(
        "The timeline runs from the step's start on the CPU to the end of its last device work. Where a track is empty "
        "at either end, it may be busy with a neighbouring step.");
  }
  view.say_what_is_left_out(out);
}

}  // namespace eaves::report::profiled
