#include <fmt/core.h>

#include <array>

#include "../wording.h"
#include "eaves/report/cluster_report.h"

namespace eaves::report {

int group_size(const std::vector<GroupAxis>& axes) {
  int members = 1;
  for (const GroupAxis& axis : axes) members *= axis.size;
  return members;
}

std::string_view algorithm_of(const CollectiveCost& cost) {
  static constexpr std::array<std::string_view, 5> kNames{"ring", "tree", "switch", "direct", "pat"};
  return cost.hierarchical ? "hierarchical" : kNames.at(static_cast<std::size_t>(cost.algorithm));
}

std::optional<double> bus_bandwidth(const CollectiveReport& report, const CollectiveReport::Size& size) {
  if (size.cost.seconds == 0) return std::nullopt;
  return static_cast<double>(size.bytes) * bus_factor(report.kind, group_size(report.axes)) / size.cost.seconds;
}

template <>
render::Document document_of(const CollectiveReport& result) {
  const int members = group_size(result.axes);
  const int groups = result.cluster.devices() / members;
  const auto write = [&result, members](render::Writer& out) {
    using render::number_cell;
    render::Table table{{{"Size"},
                         {"estimated time"},
                         {"of which latency"},
                         {"bus bandwidth"},
                         {"sent per device"},
                         {"sent per node"},
                         {"algorithm", render::Holds::Text}}};
    for (const CollectiveReport::Size& size : result.sizes) {
      table.rows.push_back(
          {render::bytes_cell(size.bytes), number_cell(size.cost.seconds, format_seconds),
           number_cell(size.cost.latency_seconds, format_seconds),
           number_cell(bus_bandwidth(result, size), format_rate), number_cell(size.cost.sent_bytes, format_size),
           size.cost.inter_bytes > 0 ? number_cell(size.cost.inter_bytes, format_size) : render::Cell{},
           text_cell(members > 1 ? algorithm_of(size.cost) : "")});
    }
    out.table(table);
  };
  render::Document document =
      one_section("collective",
                  fmt::format("{} over {}{}", to_string(result.kind), counted(members, "device"),
                              groups > 1 ? fmt::format(", {} groups at once", groups) : ""),
                  write);
  document.subject = {fmt::format("{}: {}", result.cluster.name, describe(result.cluster))};
  return document;
}

}  // namespace eaves::report
