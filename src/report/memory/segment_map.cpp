#include "segment_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <string>
#include <utility>

#include "eaves/render/canvas.h"

namespace eaves::report::snapshots {
namespace {

using namespace render;

constexpr int kRows = 16;
constexpr double kRowHeight = 18;
constexpr double kRowGap = 5;
constexpr double kThinnest = 0.5;
constexpr double kClosestEdges = 4;

/// Turns stretches of the whole, in pixels, into path data.
class Strip {
 public:
  Strip(double width, double top) : width_(width), top_(top) {}

  [[nodiscard]] double length() const { return kRows * width_; }
  [[nodiscard]] double bottom() const { return top_ + (kRows * (kRowHeight + kRowGap)); }

  [[nodiscard]] std::string boxes(double from, double to) const {
    std::string data;
    for (int row = static_cast<int>(from / width_); row < kRows && row * width_ < to; ++row) {
      const double top = top_ + (row * (kRowHeight + kRowGap));
      data += box_path(
          {std::max(0.0, from - (row * width_)), top, std::min(width_, to - (row * width_)), top + kRowHeight});
    }
    return data;
  }

 private:
  double width_;
  double top_;
};

}  // namespace

Markup draw_segments(std::span<const trace::AllocatorSegment> segments) {
  // In the order of BlockState, and then the edges.
  const std::array<LegendEntry, 4> legend{{{"in use", Colour::Blue},
                                           {"freed, and waiting for a stream", Colour::Purple},
                                           {"free", Colour::Orange},
                                           {"a segment's start", Colour::Ink}}};
  double whole = 1;
  for (const trace::AllocatorSegment& segment : segments) {
    for (const trace::Block& block : segment.blocks) whole += static_cast<double>(block.size);
  }
  const std::string title = fmt::format("The segments at the end, {} to a row", format_size(whole / kRows));
  return figure(title, [&](Canvas& canvas) {
    const Strip strip(canvas.width(), canvas.legend(legend));
    std::array<std::string, 4> paths;
    double at = 0;
    double run = 0;  // Neighbours in one state are one box, which keeps the page small.
    double edge = -kClosestEdges;
    auto state = trace::BlockState::Live;
    const auto end_run = [&] { paths.at(static_cast<std::size_t>(state)) += strip.boxes(std::exchange(run, at), at); };
    for (const trace::AllocatorSegment& segment : segments) {
      if (at - edge >= kClosestEdges) paths.back() += strip.boxes(edge = at, at + 1);
      for (const trace::Block& block : segment.blocks) {
        if (block.state != state && at - run >= kThinnest) end_run();
        state = block.state;
        at += static_cast<double>(block.size) / whole * strip.length();
      }
    }
    end_run();
    for (std::size_t kind = 0; kind < paths.size(); ++kind) {
      if (!paths.at(kind).empty()) canvas.path(paths.at(kind), "solid " + class_of(legend.at(kind).colour));
    }
    return strip.bottom();
  });
}

}  // namespace eaves::report::snapshots
