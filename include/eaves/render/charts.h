// Charts, described as data and drawn as SVG, once for a desk and once for a phone.
//
// Each has tooltips and a button that saves it. Labels never overlap: one that finds no room is left out, so put what
// it says in the tooltip too. A chart's size grows with its data; cap that at the writer's limit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "eaves/base/units.h"
#include "eaves/render/axis.h"
#include "eaves/render/markup.h"
#include "eaves/render/palette.h"

namespace eaves::render {

enum class Symbol : std::uint8_t { Circle, Square, Diamond, Triangle, Star, Ring, Line, Dashes };

struct LegendEntry {
  std::string label;
  Colour colour = Colour::Blue;
  Symbol shape = Symbol::Square;
};

struct Point {
  double x = 0;
  double y = 0;
};

/// A line through points. One that an axis cannot show, such as NaN for an unknown value, leaves a gap.
struct Series {
  std::vector<Point> points;
  Colour colour = Colour::Blue;
  bool stepped = false;  ///< Each value holds until the next point.
  bool filled = false;
  bool dashed = false;
  bool arrows = false;  ///< Shows the direction of each leg.
};

/// Later marks lie on top. Stars and large marks are labelled first. One that an axis cannot show is left out.
struct Mark {
  Point at;
  Colour colour = Colour::Blue;
  Symbol shape = Symbol::Circle;
  double radius = 4;
  std::string tip;  ///< From Tip.
  std::string label;
};

/// A stretch of the x axis, of the plot's full height.
struct Band {
  double from = 0;
  double to = 0;
  std::string label;
  std::string tip;
  bool shaded = false;  ///< Otherwise it shows only under the pointer, which gives a line its tooltips.
};

struct Roof {
  std::string label;
  double per_second = 0;
  bool minor = false;           ///< Dashed.
  std::string brief;            ///< If set, its label on a phone.
  std::optional<double> meets;  ///< The roof of the other kind at which it ends; by default the highest.
};

struct Plot {
  std::string title;  ///< Shown above the chart; it also names the saved file.
  Axis x;
  Axis y;
  double height = 280;
  std::vector<LegendEntry> legend;
  std::vector<Band> bands;
  std::vector<Series> series;
  std::vector<Mark> marks;
  std::vector<Roof> flat_roofs;    ///< Horizontal limits, on any axes.
  std::vector<Roof> sloped_roofs;  ///< y = x * per_second, on logarithmic axes.
};
Markup draw(const Plot& plot);

struct Bar {
  std::string label;
  std::vector<double> parts;  ///< One for each of StackedBars::parts; none is negative.
  std::string total;          ///< Printed at its end.
  std::string tip;
  bool flagged = false;  ///< Stands out, under StackedBars::flag.
};

/// A few bars lie in rows. Many stand as columns, with as many labels as fit.
struct StackedBars {
  std::string title;
  Unit unit = Unit::Time;
  std::vector<LegendEntry> parts;  ///< The legend leaves out those that are zero throughout.
  std::vector<Bar> bars;
  std::string flag;  ///< What a flagged bar means.
};
Markup draw(const StackedBars& chart);

/// A timeline that the reader can zoom, pan and search.
struct TrackChart {
  /// Where an arrow to a span comes from.
  struct Arrow {
    std::size_t track = 0;
    int depth = 0;
    Nanoseconds time = 0;
    bool to_end = false;  ///< Of the span; otherwise to its start.
  };
  struct Span {
    std::string name;
    Nanoseconds start = 0;
    Nanoseconds duration = 0;
    int depth = 0;
    std::optional<std::size_t> kind;  ///< Among `kinds`. A span without one has no colour.
    std::string note;                 ///< For its tooltip, like "grid: 4 × 1; block: 128".
    std::vector<Arrow> arrows;
  };
  struct Track {
    std::string name;
    std::vector<Span> spans;  ///< By their start.
  };
  std::string title;
  Nanoseconds origin = 0;  ///< Time 0 here, on the clock of Item::span.
  Nanoseconds duration = 0;
  std::vector<LegendEntry> kinds;
  std::vector<Track> tracks;
};
Markup draw(const TrackChart& chart);

}  // namespace eaves::render
