// What to fix, the critical path, and what memory would cost in time.
#include <fmt/core.h>

#include <algorithm>

#include "../critical_path.h"
#include "eaves/base/text.h"
#include "eaves/process/child.h"
#include "sections.h"

namespace eaves::report::profiled {
namespace {

std::string range_of(const Gain& gain) {
  return fmt::format("{} to {}", gain.low == 0 ? "0" : format_time(gain.low), format_time(gain.high));
}

std::string with_source(const Finding& finding) {
  if (finding.source.empty() || contains(finding.message, finding.source)) return finding.message;
  return fmt::format("{} See {}.", finding.message, finding.source);
}

Item item_of(const Finding& finding, Nanoseconds step, bool with_arguments) {
  if (finding.headroom) return {format_time(*finding.headroom), "of headroom", with_source(finding), finding.advice};
  if (finding.later_gain) {
    return {"later", "after the others", with_source(finding),
            fmt::format("{} It gains nothing yet, and about {} after the other changes.", finding.advice,
                        format_time(*finding.later_gain))};
  }
  if (!finding.gain)
    return {finding.kind == FindingKind::MemoryPressure ? "memory" : "unsure", "", with_source(finding),
            finding.advice};
  const Gain& gain = *finding.gain;
  std::string advice = fmt::format("{} Range: {}", finding.advice, range_of(gain));
  if (with_arguments) advice += fmt::format(", from `eaves whatif {}`", process::shell_line(gain.whatif));
  return {format_time(gain.likely), format_share(fraction_of(gain.likely, step)) + " of a step", with_source(finding),
          advice + '.'};
}

std::string signed_bytes(Bytes bytes) {
  return bytes == 0 ? "none" : (bytes < 0 ? "-" : "+") + format_bytes(std::abs(bytes));
}
std::string signed_delay(Nanoseconds gain) {
  return gain == 0 ? "0" : (gain > 0 ? "-" : "+") + format_time(std::abs(gain));
}

}  // namespace

void findings_section(Writer& out, const Profile& profile) {
  std::vector<Item> fixes;
  std::vector<Item> headroom;
  for (const Finding& finding : profile.findings) {
    Item& item = (finding.headroom ? headroom : fixes)
                     .emplace_back(item_of(finding, profile.replay.recorded, !out.in_summary()));
    if (finding.focus) item.span = {finding.focus->start, finding.focus->duration};
  }
  if (fixes.empty() && !out.in_summary()) out.paragraph("No change was found that would gain 1% of a step.");
  const auto has_gain = [](const Finding& finding) { return finding.gain || finding.later_gain; };
  const auto count = std::ranges::count_if(profile.findings, has_gain);
  const std::optional<Gain> total = count > 1 ? profile.total_gain : std::nullopt;
  if (!fixes.empty() && !out.on_page()) {
    const std::string together =
        total ? fmt::format(" ({} for the {} changes together)", format_time(total->likely), count) : "";
    out.heading("What to fix, with the estimated gain per step" + (out.in_summary() ? together : ""));
  }
  if (!fixes.empty()) out.list(first(fixes, out.limit()));
  out.left_out(out.limit(), fixes.size(), "findings", kRestInCsv);
  if (total && !out.in_summary()) {
    out.note(fmt::format("Gains do not add up. Replayed together, the {} changes gain {} ({}), {} of a step.", count,
                         format_time(total->likely), range_of(*total),
                         format_share(fraction_of(total->likely, profile.replay.recorded))));
  }
  if (headroom.empty() || (out.in_summary() && fixes.size() >= out.limit())) return;
  out.heading("Headroom: the distance to the roofline per step, which is a limit and not a promise");
  out.list(first(headroom, out.in_summary() ? out.limit() - fixes.size() : out.limit()));
}

void path_section(Writer& out, const Profile& profile) {
  const Replay& replay = profile.replay;
  if (replay.critical_path.empty()) return out.absent("The steps take no time, so they have no critical path.");
  const PathEntry& longest = replay.critical_path.front();
  const std::string shares = fmt::format("The critical path is {}.", path_shares(replay.critical_path));
  if (out.in_summary()) {
    return out.fact("Path", fmt::format("{} Its longest entry is {} ({}).", shares, clip(brief_name(longest.name), 60),
                                        format_time(longest.time)));
  }
  out.paragraph(shares + " Only work on it makes the step shorter when it gets faster.");
  path_table(out, fmt::format("Critical path, {}", period_of(profile.ranks.front())), replay.critical_path,
             profile.ranks.size() > 1);
  out.note(replay_sentence(replay));
}

void memory_trades(Writer& out, const Profile& profile) {
  constexpr EnumArray<Trade, std::string_view, 4> kLabels{{"checkpoint each block", "turn checkpointing off",
                                                           "halve the micro-batch and accumulate",
                                                           "compute the loss in 8 chunks"}};
  Table table{
      {{"Trading memory for time, estimated", Holds::Text}, {"peak"}, {"new peak"}, {"step"}, {"range", Holds::Text}}};
  for (const MemoryTrade& trade : profile.memory_trades) {
    table.rows.push_back({text_cell(kLabels[trade.peak.trade]),
                          {signed_bytes(trade.peak.change), real(trade.peak.change)},
                          trade.new_peak ? bytes_cell(trade.new_peak) : Cell{},
                          {signed_delay(trade.gain.likely), -real(trade.gain.likely)},
                          {fmt::format("{} to {}", signed_delay(trade.gain.high), signed_delay(trade.gain.low))}});
  }
  out.table(table);
}

}  // namespace eaves::report::profiled
