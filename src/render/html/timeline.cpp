// A timeline's data. assets/timeline.js draws the part of it that is in view.
#include <fmt/core.h>

#include <map>
#include <utility>

#include "eaves/render/canvas.h"
#include "pieces.h"

namespace eaves::render {
namespace {

/// Lists that the script reads. A span is "gap,duration,depth,kind,name,note", and "track,depth,lead,to_end" for each
/// of its arrows. The gap runs from the previous span's start, and the lead back from its own, in nanoseconds like the
/// duration. The kind, the name and the note are positions in the other lists.
Markup data_of(const TrackChart& chart) {
  Markup out;
  out.open("div", {{"hidden", "hidden"}}).open("ol", {{"class", "lines"}});
  for (const LegendEntry& kind : chart.kinds) out.element("li", {{"class", class_of(kind.colour)}}, kind.label);
  out.close().open("ol", {{"class", "tracks"}});
  Markup names;
  std::map<std::string, std::size_t> positions;
  const auto position_of = [&](std::string text) {
    const auto [known, added] = positions.try_emplace(std::move(text), positions.size());
    if (added) names.element("li", {}, known->first);
    return known->second;
  };
  position_of("");
  for (const TrackChart::Track& track : chart.tracks) {
    std::string spans;
    Nanoseconds previous = 0;
    for (const TrackChart::Span& span : track.spans) {
      const std::size_t name = position_of(clip(span.name));
      spans += fmt::format("{},{},{},{},{}", span.start - std::exchange(previous, span.start), span.duration,
                           span.depth, span.kind.value_or(chart.kinds.size()), name);
      if (!span.note.empty() || !span.arrows.empty()) spans += fmt::format(",{}", position_of(span.note));
      for (const TrackChart::Arrow& arrow : span.arrows)
        spans += fmt::format(",{},{},{},{:d}", arrow.track, arrow.depth, span.start - arrow.time, arrow.to_end);
      spans += ' ';
    }
    out.element("li", {{"data-spans", spans}}, clip(track.name, 60));
  }
  out.close().open("ol", {{"class", "names"}}).append(names).close().close();
  return out;
}

}  // namespace

Markup draw(const TrackChart& chart) {
  Markup controls;
  controls.lone("input", {{"type", "search"}, {"placeholder", "Highlight"}, {"aria-label", "Highlight spans by name"}});
  controls.element("button", {{"data-zoom", "0.5"}, {"aria-label", "Zoom in"}}, "+");
  controls.element("button", {{"data-zoom", "2"}, {"aria-label", "Zoom out"}}, "−");
  controls.element("button", {{"data-zoom", "Infinity"}}, "Reset");
  Markup out = with_code("note",
                         "Drag to pan. To zoom, pinch, scroll with Ctrl held, or double-click a span. W, A, S and D "
                         "work too. Click a span for its arrows, and drag with Shift held for the totals of a range.");
  out.open("figure", {{"class", "timeline"},
                      {"data-origin", std::to_string(chart.origin)},
                      {"data-duration", std::to_string(chart.duration)}});
  out.append(caption(chart.title, controls));
  out.element("svg", {{"tabindex", "0"}, {"role", "img"}, {"aria-label", clip(chart.title)}});
  out.element("div", {{"class", "totals"}, {"aria-live", "polite"}}, "");
  out.append(data_of(chart)).close();
  return out.open("noscript").append(with_code("absent", "The timeline needs JavaScript.")).close();
}

}  // namespace eaves::render
