#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "eaves/analysis/recording_advice.h"
#include "eaves/base/text.h"
#include "sections.h"

namespace eaves::report::profiled {
namespace {

constexpr std::size_t kMostSteps = 40;
constexpr std::size_t kPointsAUnit = 10;  ///< Of a curve, for each unit of the section's limit.

/// About `most` points: the ends, and the lowest and the highest of each stretch.
std::vector<MemoryPoint> thinned(const std::vector<MemoryPoint>& curve, std::size_t most) {
  if (curve.size() <= most) return curve;
  const std::size_t stretch = 2 * curve.size() / std::max<std::size_t>(2, most) + 1;
  std::vector<MemoryPoint> kept{curve.front()};
  for (std::size_t at = 0; at < curve.size(); at += stretch) {
    const auto part = std::span(curve).subspan(at, std::min(stretch, curve.size() - at));
    const auto [low, high] = std::ranges::minmax_element(part, {}, &MemoryPoint::allocated);
    kept.insert(kept.end(), {*std::min(low, high), *std::max(low, high)});
  }
  kept.push_back(curve.back());
  return kept;
}

struct Reading {
  double from = 0;
  double to = 0;
  MemoryPoint most;
};

/// Equal stretches of time, each with the most that was held in it.
std::vector<Reading> readings_of(const std::vector<MemoryPoint>& curve, std::size_t count) {
  const auto edge = [&](std::size_t at) {
    return std::lerp(static_cast<double>(curve.front().time), static_cast<double>(curve.back().time),
                     static_cast<double>(at) / static_cast<double>(count));
  };
  std::vector<Reading> readings;
  auto point = curve.begin();
  MemoryPoint held = *point;
  for (std::size_t at = 0; at < count; ++at) {
    MemoryPoint most = held;
    for (; point != curve.end() && static_cast<double>(point->time) <= edge(at + 1); ++point) {
      held = *point;
      most = {0, std::max(most.allocated, held.allocated), std::max(most.reserved, held.reserved)};
    }
    readings.push_back({edge(at), edge(at + 1), most});
  }
  return readings;
}

Plot curve_of(const DeviceMemory& memory, const RankProfile& rank, std::size_t limit) {
  Plot plot{.title = fmt::format("Memory of {}", device_label(rank, memory.device)),
            .x = {.title = "time into the recording", .unit = Unit::Time, .from = real(memory.curve.front().time)},
            .y = {.unit = Unit::Bytes},
            .height = 240,
            .legend = {{memory.peak ? "allocated" : "allocated, counted from the start", Colour::Blue, Symbol::Line}}};
  Series allocated{.colour = Colour::Blue, .stepped = true, .filled = true};
  Series reserved{.colour = Colour::Orange, .stepped = true, .dashed = true};
  Bytes highest = 0;
  for (const MemoryPoint& point : thinned(memory.curve, kPointsAUnit * limit)) {
    allocated.points.push_back({real(point.time), real(point.allocated)});
    reserved.points.push_back({real(point.time), point.reserved ? real(*point.reserved) : NAN});
    highest = std::max({highest, point.allocated, point.reserved.value_or(0)});
  }
  plot.series.push_back(std::move(allocated));
  if (memory.peak_reserved) {
    plot.series.push_back(std::move(reserved));
    plot.legend.push_back({"reserved", Colour::Orange, Symbol::Dashes});
  }
  // A capacity far above the curve would flatten it.
  if (memory.capacity && *memory.capacity / 2 < highest)
    plot.flat_roofs.push_back({"capacity: " + format_bytes(*memory.capacity), real(*memory.capacity)});
  bool shaded = false;
  if (rank.steps.size() <= kMostSteps) {
    for (const Step& step : rank.steps) {
      plot.bands.push_back({real(step.start), real(step.start) + real(step.duration),
                            fmt::format("step {}", step.number), "", shaded = !shaded});
    }
  }
  for (const auto& [from, to, most] : readings_of(memory.curve, std::min<std::size_t>(limit, 80))) {
    Tip tip(fmt::format("{} to {}", format_time(from), format_time(to)));
    tip.row("most allocated", format_bytes(most.allocated))
        .row("reserved", most.reserved ? format_bytes(*most.reserved) : "");
    plot.bands.push_back({.from = from, .to = to, .tip = tip.str()});
  }
  const Bytes peak = memory.peak.value_or(memory.growth);
  const std::string label = fmt::format("{} {}", memory.peak ? "peak" : "grown by", format_bytes(peak));
  Tip tip(label);
  tip.row("at", format_time(memory.peak_time)).row("step", memory.peak_step.value_or(""));
  tip.row("phase", to_string(memory.peak_phase)).row("operator", memory.peak_operator);
  plot.marks.push_back({{real(memory.peak_time), real(peak)}, Colour::Red, Symbol::Circle, 5, tip.str(), label});
  return plot;
}

/// Orders devices: any GPU before the CPU, and then by peak.
std::pair<bool, Bytes> fullness(const DeviceMemory& memory) {
  return {memory.device != "cpu", memory.peak.value_or(memory.growth)};
}

std::string peak_sentence(const DeviceMemory& memory) {
  std::string text = memory.peak ? fmt::format("peaks at {}", format_bytes(*memory.peak))
                                 : fmt::format("grows by {}", format_bytes(memory.growth));
  if (memory.peak && memory.capacity) text += fmt::format(" of {}", format_bytes(*memory.capacity));
  if (memory.peak_reserved) text += fmt::format(" ({} reserved)", format_bytes(*memory.peak_reserved));
  if (memory.peak_phase != Phase::Other) text += fmt::format(" in the {} phase", to_string(memory.peak_phase));
  if (!memory.peak) return text + "; the trace has no totals, so the peak is unknown and its owners are estimates.";
  return text + (memory.counts_older_blocks ? "." : ", not counting blocks allocated before the recording.");
}

/// The highest allocation in each column's stretch of time.
std::string sparkline(const std::vector<MemoryPoint>& curve) {
  constexpr std::array<std::string_view, 8> kLevels{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr int kColumns = 60;
  const auto [low, high] = std::ranges::minmax(curve, {}, &MemoryPoint::allocated);
  const Bytes floor = std::min<Bytes>(0, low.allocated);
  std::string text;
  for (const Reading& reading : readings_of(curve, kColumns))
    text +=
        kLevels[static_cast<std::size_t>(fraction_of(reading.most.allocated - floor, high.allocated - floor) * 7.999)];
  return text;
}

Table owner_table(const Writer& out, std::string title, const std::vector<MemoryOwner>& owners, std::size_t limit) {
  Bytes whole = 0;
  for (const MemoryOwner& owner : owners) whole += owner.bytes;
  Table table{{{std::move(title), Holds::Name}, {"at peak"}, {"share"}, {"blocks"}}};
  Bytes rest = whole;
  for (const MemoryOwner& owner : first(owners, limit)) {
    table.rows.push_back({{owner.name},
                          bytes_cell(owner.bytes),
                          share_cell(fraction_of(owner.bytes, whole)),
                          out.on_page() ? Cell{} : count_cell(owner.blocks)});
    rest -= owner.bytes;
  }
  if (owners.size() > limit) {
    table.footer = {{counted(static_cast<std::int64_t>(owners.size() - limit), "other")},
                    bytes_cell(rest),
                    share_cell(fraction_of(rest, whole))};
  }
  return table;
}

void device_memory(Writer& out, const DeviceMemory& memory, const RankProfile& rank) {
  constexpr std::size_t kMostOwnersOnPage = 8;
  if (!memory.curve.empty() && out.on_page()) out.chart(curve_of(memory, rank, out.limit()));
  if (!memory.curve.empty() && !out.on_page()) out.paragraph(sparkline(memory.curve));
  out.paragraph(fmt::format("The peak is {} into the recording{}, in {}.", format_time(memory.peak_time),
                            memory.peak_step ? ", in " + *memory.peak_step : "", memory.peak_operator));
  const std::size_t limit = out.on_page() ? std::min(out.limit(), kMostOwnersOnPage) : out.limit();
  out.tables(std::array{owner_table(out, "By role", memory.by_role, limit),
                        owner_table(out, "By operator", memory.by_operator, limit),
                        owner_table(out, "By module", memory.by_module, limit),
                        owner_table(out, "By source line", memory.by_source, limit)});
}

std::string memory_sentence(const Profile& profile, const RankProfile& rank, std::size_t limit) {
  const DeviceMemory& memory = *fullest_device(rank);
  const bool roles = !memory.by_role.empty();
  const std::string owners = joined(
      roles ? first(memory.by_role, limit + 1) : first(memory.by_operator, limit), ", ", [&](const MemoryOwner& owner) {
        return (roles ? spaced(owner.name) : owner.name) + ' ' + format_bytes(owner.bytes);
      });
  return fmt::format("{}{} {}{}", profile.ranks.size() > 1 ? fmt::format("Rank {}'s ", rank.rank) : "",
                     device_label(rank, memory.device), peak_sentence(memory),
                     owners.empty() ? "" : " At the peak: " + owners + '.');
}

}  // namespace

const DeviceMemory* fullest_device(const RankProfile& rank) {
  return rank.memory.empty() ? nullptr : &*std::ranges::max_element(rank.memory, {}, fullness);
}

const RankProfile& fullest_rank(const Profile& profile) {
  return *std::ranges::max_element(profile.ranks, {}, [](const RankProfile& rank) {
    const DeviceMemory* memory = fullest_device(rank);
    return memory != nullptr ? std::optional(fullness(*memory)) : std::nullopt;
  });
}

void memory_section(Writer& out, const Profile& profile) {
  constexpr std::size_t kMostDevicesOnPage = 9;
  const RankProfile& rank = fullest_rank(profile);
  if (rank.memory.empty())
    return out.absent(fmt::format("No memory was recorded; {}.", how_to_record_memory(rank.framework)));
  if (out.in_summary()) return out.fact("Memory", memory_sentence(profile, rank, out.limit()));
  const auto devices =
      heaviest(rank.memory, out.on_page() ? std::min(out.limit(), kMostDevicesOnPage) : SIZE_MAX, fullness);
  for (const DeviceMemory* memory : devices) {
    // A device that holds next to nothing, such as the host of most GPU jobs, starts folded.
    const bool matters = fullness(*memory).second >= fullness(*devices.front()).second / 100;
    out.group(fmt::format("{} {}", clip(device_label(rank, memory->device)), peak_sentence(*memory)), matters,
              [&] { device_memory(out, *memory, rank); });
  }
  out.left_out(devices.size(), rank.memory.size(), "devices", "These are the fullest; --json writes them all.");
  memory_trades(out, profile);
  if (profile.ranks.size() > 1)
    out.note(fmt::format("This is rank {}, whose peak is the highest; --rank picks another.", rank.rank));
}

}  // namespace eaves::report::profiled
