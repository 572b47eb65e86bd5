#include "critical_path.h"

#include <fmt/core.h>

#include "eaves/base/text.h"
#include "profile/wording.h"
#include "selection.h"
#include "wording.h"

namespace eaves::report {
namespace {

using analysis::CriticalPath;
using analysis::PathEntry;
using analysis::PathKind;

Nanoseconds length_of(const CriticalPath& path) {
  Nanoseconds sum = 0;
  for (const PathEntry& entry : path) sum += entry.time;
  return sum;
}

}  // namespace

std::string_view label_of(PathKind kind) {
  if (kind == PathKind::Host) return "host work";
  if (kind == PathKind::Unexplained) return "unexplained waits";
  return kind == PathKind::Profiler ? "profiler overhead" : to_string(kind);
}

render::Colour colour_of(PathKind kind) {
  using enum render::Colour;
  constexpr analysis::EnumArray<PathKind, render::Colour, 8> kColours{
      {Orange, Green, Blue, Red, Sky, Yellow, Grey, Purple}};
  return kColours[kind];
}

std::string path_shares(const CriticalPath& path) {
  const Nanoseconds step = length_of(path);
  std::vector<std::string> parts;
  for (const PathEntry& kind : by_kind(path)) {
    const double share = fraction_of(kind.time, step);
    if (share >= 0.01) parts.push_back(fmt::format("{} {}", format_share(share), label_of(kind.kind)));
  }
  if (parts.size() < 2) return parts.empty() ? "empty" : parts.front();
  return fmt::format("{} and {}", joined(first(parts, parts.size() - 1)), parts.back());
}

void path_table(render::Writer& out, std::string title, const CriticalPath& path, bool by_rank) {
  using render::Holds;
  const Nanoseconds step = length_of(path);
  render::Table table{{{std::move(title), Holds::Name},
                       {"kind", Holds::Text},
                       {"rank"},
                       {"time"},
                       {"share"},
                       {"source", Holds::Name, {}, render::Shown::IfRoom}}};
  for (const PathEntry& entry : first(path, out.limit())) {
    table.rows.push_back({{profiled::brief_name(entry.name)},
                          {.text = std::string(label_of(entry.kind)), .swatch = colour_of(entry.kind)},
                          by_rank && entry.rank ? render::count_cell(*entry.rank) : render::Cell{},
                          render::time_cell(entry.time),
                          render::share_cell(fraction_of(entry.time, step)),
                          {entry.source}});
  }
  out.table(table);
  out.left_out(table.rows.size(), path.size(), "entries", kRestInCsv);
}

std::string replay_sentence(const analysis::Replay& replay) {
  return fmt::format("With no change the step replays in {}, against {} recorded. {}", format_time(replay.replayed),
                     format_time(replay.recorded),
                     replay.unexplained == 0
                         ? "Every wait on its critical path has a known cause."
                         : fmt::format("No dependency explains {} of it, and that time is kept as recorded.",
                                       format_share(fraction_of(replay.unexplained, replay.replayed))));
}

void path_entry_keys(KeyVisitor& out, const PathEntry& entry) {
  out.record("profile.PathEntry", "What one operator, or one other kind of work, adds to the critical path of a step");
  out.key("name", entry.name, "The operator, the collective, the range around Python, or the kind of wait");
  out.key(
      "kind", entry.kind,
      "`input`, `host`, `compute`, `communication`, `copies`, `latency` (between a task and the one that it releases), "
      "`unexplained` or `profiler`");
  out.key("rank", entry.rank, "The rank on which it ran; null for an entry that gathers several");
  out.key("time_us", us(entry.time), "Its time in the mean step of the mean rank");
  out.key("source", unless_empty(entry.source), "The line of the user's code with most of that time, as `file:line`");
}

void replay_keys(KeyVisitor& out, const analysis::Replay& replay) {
  out.key("recorded_us", us(replay.recorded), "The recorded mean step of the mean rank");
  out.key("replayed_us", us(replay.replayed), "The same step when its tasks are played with no change");
  out.key("unexplained_share", fraction_of(replay.unexplained, replay.replayed),
          "The share of that step that is waiting which no dependency explains");
  out.key(
      "profiler_us", us(replay.profiler),
      "The part of it that is taken to be the profiler's overhead, which no change gets credit for; 0 unless `eaves "
      "profile` measured some");
}

}  // namespace eaves::report
