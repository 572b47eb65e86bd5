#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "eaves/render/canvas.h"
#include "eaves/render/charts.h"

namespace eaves::render {
namespace {

double highest(std::span<const Roof> roofs) {
  double most = 0;
  for (const Roof& roof : roofs) most = std::max(most, roof.per_second);
  return most;
}

Scale scale_of(const Plot& plot, double Point::* coordinate) {
  const bool along_x = coordinate == &Point::x;
  std::vector<double> values;
  for (const Series& series : plot.series) {
    for (const Point& point : series.points) values.push_back(point.*coordinate);
  }
  for (const Mark& mark : plot.marks) values.push_back(mark.at.*coordinate);
  // The labels of flat roofs go to the right of the marks, which crowd beneath those roofs.
  if (along_x && plot.x.logarithmic && !plot.flat_roofs.empty() && !values.empty()) {
    const Scale marks(plot.x, values, 0);
    values.push_back(marks.high() * std::pow(marks.high() / marks.low(), 0.2));
  }
  for (const Roof& flat : plot.flat_roofs) {
    if (!along_x) values.push_back(flat.per_second);
    // Enough on each side of the ridge to read both roofs' labels.
    for (const Roof& slope : plot.sloped_roofs) {
      const double ridge = flat.per_second / slope.per_second;
      if (!slope.minor) values.push_back(along_x ? ridge * 8 : flat.per_second / 50);
      if (!slope.minor && along_x) values.push_back(ridge / 50);
    }
  }
  if (!along_x) return {plot.y, values, plot.y.logarithmic ? 0.08 : 0.2};
  return {plot.x, values, plot.series.empty() || plot.x.logarithmic || plot.marks.size() > 1 ? 0.03 : 0};
}

class Painter {
 public:
  Painter(const Plot& plot, Canvas& canvas)
      : plot_(plot), canvas_(canvas), x_(scale_of(plot, &Point::x)), y_(scale_of(plot, &Point::y)) {}

  double paint() {
    const double top = canvas_.legend(plot_.legend);
    frame_ = {0, top, canvas_.width() - 2, top + plot_.height * (canvas_.narrow() ? 0.75 : 1)};
    canvas_.y_axis(y_, plot_.y.title, frame_);
    const double height = canvas_.x_axis(x_, plot_.x.title, frame_);
    for (const Band& band : plot_.bands) {
      if (band.shaded) canvas_.path(box_path(box_of(band)), "band");
    }
    for (const Series& series : plot_.series) paint(series);
    for (const Band& band : plot_.bands) {
      if (!band.tip.empty()) canvas_.path(box_path(box_of(band)), "zone", band.tip);
    }
    std::vector<Box> dots;
    for (const Mark& mark : plot_.marks) {
      if (!can_show(mark.at)) continue;
      const auto [x, y] = place(mark.at);
      dots.push_back({x - radius_of(mark), y - radius_of(mark), x + radius_of(mark), y + radius_of(mark)});
    }
    paint_roofs(dots);
    for (const Mark& mark : plot_.marks) {
      if (can_show(mark.at)) canvas_.symbol(mark.shape, place(mark.at), radius_of(mark), mark.colour, mark.tip);
    }
    std::multimap<std::pair<bool, double>, const Mark*, std::greater<>> labelled;
    for (const Mark& mark : plot_.marks) {
      if (!mark.label.empty() && can_show(mark.at))
        labelled.emplace(std::pair(mark.shape == Symbol::Star, mark.radius), &mark);
    }
    for (const auto& [priority, mark] : labelled) label(*mark, dots);
    for (const Band& band : plot_.bands) {
      const Box box = box_of(band);
      canvas_.label({clip(band.label), {(box.left + box.right) / 2, box.top + 9}, Anchor::Middle}, box, dots);
    }
    return height;
  }

 private:
  [[nodiscard]] bool can_show(Point point) const { return x_.can_show(point.x) && y_.can_show(point.y); }
  [[nodiscard]] Point place(Point point) const { return {x_.pixel(point.x), y_.pixel(point.y)}; }
  [[nodiscard]] double radius_of(const Mark& mark) const { return mark.radius * (canvas_.narrow() ? 0.75 : 1); }

  [[nodiscard]] Box box_of(const Band& band) const {
    const auto edge = [&](double value) { return x_.pixel(std::clamp(value, x_.low(), x_.high())); };
    return {edge(band.from), frame_.top, edge(band.to), frame_.bottom};
  }

  void avoid(Point from, Point to) {
    const std::vector<Box> line = specks(from, to);
    lines_.insert(lines_.end(), line.begin(), line.end());
  }

  void paint(const Series& series) {
    const std::string colour = class_of(series.colour);
    const double floor = y_.pixel(std::clamp(0.0, y_.low(), y_.high()));
    std::string line;
    std::string area;
    std::string arrows;
    for (auto point = series.points.begin(); point != series.points.end();) {
      if (!can_show(*point)) {
        ++point;
        continue;
      }
      const Point first = place(*point);
      // The empty leg makes a lone point visible.
      std::string run = fmt::format("M{} {}h0", pixels(first.x), pixels(first.y));
      Point last = first;
      for (++point; point != series.points.end() && can_show(*point); ++point) {
        const Point next = place(*point);
        if (!series.stepped) run += fmt::format("L{} {}", pixels(next.x), pixels(next.y));
        if (series.stepped && pixels(next.x) != pixels(last.x)) run += 'H' + pixels(next.x);
        if (series.stepped && pixels(next.y) != pixels(last.y)) run += 'V' + pixels(next.y);
        if (series.arrows) arrows += arrow(last, next);
        const Point corner = series.stepped ? Point{next.x, last.y} : last;
        if (series.stepped) avoid(last, corner);
        avoid(corner, next);
        last = next;
      }
      line += run;
      if (series.filled) area += fmt::format("{}V{}H{}z", run, pixels(floor), pixels(first.x));
    }
    canvas_.path(area, "area " + colour);
    canvas_.path(line, (series.dashed ? "line dashed " : "line ") + colour);
    canvas_.path(arrows, "solid " + colour);
  }

  /// An arrowhead halfway along a leg, if there is room for one.
  static std::string arrow(Point from, Point to) {
    const double length = std::hypot(to.x - from.x, to.y - from.y);
    if (length < 24) return {};
    const Point unit{(to.x - from.x) / length, (to.y - from.y) / length};
    const auto corner = [&](double along, double aside) {
      return fmt::format("{} {}", pixels((from.x + to.x) / 2 + along * unit.x - aside * unit.y),
                         pixels((from.y + to.y) / 2 + along * unit.y + aside * unit.x));
    };
    return fmt::format("M{}L{}L{}z", corner(5, 0), corner(-4, 4), corner(-4, -4));
  }

  struct Edge {
    const Roof* roof;
    Point from;  ///< Its label goes as near to here as it can.
    Point to;
    std::string label;
  };

  void paint_roofs(std::span<const Box> dots) {
    std::vector<Edge> edges;
    const double fastest = highest(plot_.sloped_roofs);
    for (const Roof& roof : plot_.flat_roofs) {
      if (!y_.can_show(roof.per_second)) continue;
      const double ridge =
          fastest > 0 ? std::clamp(roof.per_second / roof.meets.value_or(fastest), x_.low(), x_.high()) : x_.low();
      edges.push_back({&roof, place({x_.high(), roof.per_second}), place({ridge, roof.per_second})});
    }
    const double top = plot_.flat_roofs.empty() ? y_.high() : highest(plot_.flat_roofs);
    for (const Roof& roof : plot_.sloped_roofs) {
      const double from = std::max(x_.low(), y_.low() / roof.per_second);
      const double to = std::min(x_.high(), roof.meets.value_or(top) / roof.per_second);
      if (from < to) edges.push_back({&roof, place({from, from * roof.per_second}), place({to, to * roof.per_second})});
    }
    std::vector<Box> obstacles(dots.begin(), dots.end());
    for (const Edge& edge : edges) {
      canvas_.path(line_path(edge.from, edge.to), edge.roof->minor ? "roof dashed" : "roof",
                   Tip(edge.roof->label).str());
      avoid(edge.from, edge.to);
    }
    obstacles.insert(obstacles.end(), lines_.begin(), lines_.end());
    name(edges);
    for (const Edge& edge : edges) {
      if (!label(edge, obstacles) && !label(edge, lines_)) label(edge, {});
    }
  }

  /// Minor roofs that are too close for a label between them share the upper one's.
  void name(std::vector<Edge>& edges) const {
    Edge* named = nullptr;
    const Roof* above = nullptr;
    for (Edge& edge : edges) {
      const Roof& roof = *edge.roof;
      const std::string text = clip(canvas_.narrow() && !roof.brief.empty() ? roof.brief : roof.label);
      const double gap = above != nullptr ? y_.pixel(roof.per_second) - y_.pixel(above->per_second) : -1;
      if (roof.minor && gap >= 0 && gap < 1.5 * kTextHeight) {
        named->label += ", " + text;
      } else {
        (named = &edge)->label = text;
      }
      above = roof.minor ? &roof : nullptr;
    }
  }

  /// Slides the label along the top of its roof, and then along the underside, until it finds room.
  bool label(const Edge& edge, std::span<const Box> obstacles) {
    const std::string& text = edge.label;
    const double length = std::hypot(edge.to.x - edge.from.x, edge.to.y - edge.from.y);
    if (length < 1) return false;
    const Point unit{(edge.to.x - edge.from.x) / length, (edge.to.y - edge.from.y) / length};
    const double radians = unit.y == 0 ? 0 : std::atan(unit.y / unit.x);
    const double half = text_width(text) / 2;
    const double gap = 9 + 8 * std::abs(std::sin(2 * radians));
    for (const double lift : {gap, -gap}) {
      for (int along = 4; along == 4 || along + 2 * half < length; along += 10) {
        const Point at{edge.from.x + (along + half) * unit.x + lift * std::sin(radians),
                       edge.from.y + (along + half) * unit.y - lift * std::cos(radians)};
        if (canvas_.label({text, at, Anchor::Middle, edge.roof->minor ? "halo" : "halo key", radians}, frame_,
                          obstacles))
          return true;
      }
    }
    return false;
  }

  /// Beside the mark if that is clear, or else further off, at the end of a leader line.
  void label(const Mark& mark, std::span<const Box> dots) {
    constexpr double kSlant = 0.7;
    const std::string text = clip_to_width(mark.label, canvas_.narrow() ? 150 : 270);
    const Point at = place(mark.at);
    const double rim = radius_of(mark) * (mark.shape == Symbol::Star ? 1.4 : 1.1);
    std::vector<Box> obstacles(dots.begin(), dots.end());
    obstacles.insert(obstacles.end(), lines_.begin(), lines_.end());
    for (const double reach : {3, 16, 32, 52}) {
      for (const Point way : {Point{1, 0},
                              {-1, 0},
                              {0, 1},
                              {0, -1},
                              {kSlant, kSlant},
                              {-kSlant, kSlant},
                              {kSlant, -kSlant},
                              {-kSlant, -kSlant}}) {
        const Point end{at.x + way.x * (rim + reach), at.y + way.y * (rim + reach)};
        const Anchor beside = way.x > 0 ? Anchor::Start : Anchor::End;
        const Label candidate{text,
                              {end.x + 2 * way.x, end.y + way.y * kTextHeight / 2},
                              way.x == 0 ? Anchor::Middle : beside,
                              "halo key"};
        const Point start{at.x + way.x * rim, at.y + way.y * rim};
        if (!canvas_.is_clear(specks(start, end)) || !canvas_.label(candidate, frame_, obstacles)) continue;
        if (reach > 3) canvas_.path(line_path(start, end), "leader");
        avoid(start, end);
        return;
      }
    }
  }

  const Plot& plot_;
  Canvas& canvas_;
  Scale x_;
  Scale y_;
  Box frame_;
  std::vector<Box> lines_;  ///< Roofs, series and leaders, which labels avoid.
};

}  // namespace

Markup draw(const Plot& plot) {
  return figure(plot.title, [&](Canvas& canvas) { return Painter(plot, canvas).paint(); });
}

}  // namespace eaves::render
