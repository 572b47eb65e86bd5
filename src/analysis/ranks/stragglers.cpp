#include "stragglers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <tuple>

#include "eaves/base/statistics.h"
#include "messages.h"

namespace eaves::analysis {
namespace {

/// The n-th collective of a kind that a group launches in a step is the same one on every rank.
std::vector<Members> group_calls(std::vector<RankProfile>& ranks) {
  using Series = std::tuple<std::optional<std::int64_t>, std::string_view, std::string_view>;
  std::map<Series, std::vector<std::size_t>> known;
  std::vector<Members> groups;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    std::map<Series, std::size_t> counts;
    for (CollectiveCall& call : ranks[rank].collectives) {
      std::size_t group = groups.size();
      if (call.launch_recorded && call.kind != "send_recv") {
        const Series series{call.step, call.group, call.kind};
        std::vector<std::size_t>& matches = known[series];
        const std::size_t nth = counts[series]++;
        if (nth == matches.size()) matches.push_back(group);
        group = matches[nth];
      }
      if (group == groups.size()) groups.emplace_back();
      groups[group].push_back({rank, &call});
    }
  }
  return groups;
}

/// How much more time the late rank spent on each line than the median other, and how far behind it began.
struct Excess {
  EnumArray<Line, double, kLines.size()> lines;
  double inherited = 0;

  [[nodiscard]] Lateness largest(double divisor) const {
    const Line line = *std::ranges::max_element(kLines, {}, [this](Line each) { return lines[each]; });
    const double most = std::clamp(std::max(inherited, lines[line]) / divisor, 0.0, 1e18);
    return {inherited > lines[line] ? std::nullopt : std::optional(line), static_cast<Nanoseconds>(most)};
  }
};

Excess excess_of(const Member& late, const Members& group, const Clocks& clocks) {
  const auto over_median = [&](auto measure) {
    std::vector<double> others;
    for (const Member& member : group) {
      if (member.call != late.call) others.push_back(measure(member));
    }
    return measure(late) - low_median(others);
  };
  Excess excess;
  for (const Line line : kLines) {
    excess.lines[line] =
        over_median([&](const Member& member) { return static_cast<double>(member.call->lead_up[line]); });
  }
  excess.inherited = over_median(
      [&](const Member& member) { return clocks.start(member) - static_cast<double>(total(member.call->lead_up)); });
  // Gains on other lines offset these losses, so they are scaled down to how late the rank really was.
  double lost = std::max(0.0, excess.inherited);
  for (const Line line : kLines) lost += std::max(0.0, excess.lines[line]);
  const double behind = over_median([&](const Member& member) { return clocks.start(member); });
  const double scale = lost > behind && lost > 0 ? behind / lost : 1;
  for (const Line line : kLines) excess.lines[line] *= scale;
  excess.inherited *= scale;
  return excess;
}

/// The share of the buffer that crosses each link, as nccl-tests reckons it.
std::optional<double> bus_factor(const Collective& collective) {
  if (!collective.group_size || *collective.group_size < 1) return std::nullopt;
  const double others = 1 - 1.0 / *collective.group_size;
  const std::string& kind = collective.kind;
  if (kind == "all_reduce") return 2 * others;
  if (kind == "all_gather" || kind == "reduce_scatter" || kind == "all_to_all") return others;
  if (kind == "broadcast" || kind == "reduce" || kind == "send_recv") return 1.0;
  return std::nullopt;
}

Collective summarize(const Members& group) {
  const CollectiveCall& first = *group.front().call;
  const auto count = static_cast<std::int64_t>(group.size());
  Collective collective{first.kind, first.group, first.group_size, first.step, static_cast<int>(count)};
  std::optional<Bytes> bytes = 0;
  Nanoseconds waiting = 0;
  for (const Member& member : group) {
    collective.duration += member.call->duration;
    waiting += member.call->waiting.value_or(0);
    bytes = bytes && member.call->bytes ? std::optional(*bytes + *member.call->bytes) : std::nullopt;
  }
  collective.duration /= count;
  if (first.waiting) {
    collective.waiting = waiting / count;
    collective.transfer = collective.duration - waiting / count;
  }
  if (bytes) collective.bytes = *bytes / count;
  // A host's message also travels before either rank waits for it, so its time gives no rate.
  const bool began_earlier =
      std::ranges::any_of(group, [](const Member& member) { return member.call->head_start > 0; });
  if (const Nanoseconds time = collective.transfer.value_or(collective.duration);
      collective.bytes && time > 0 && !began_earlier) {
    const double rate = static_cast<double>(*collective.bytes) * kSecond / static_cast<double>(time);
    collective.bytes_per_second = rate;
    if (const auto factor = bus_factor(collective)) collective.bus_bytes_per_second = rate * *factor;
  }
  return collective;
}

/// Calls that are one collective must all be running when the last one starts.
bool ran_together(const Members& group, const Member& last, const Clocks& clocks) {
  return std::ranges::all_of(
      group, [&](const Member& member) { return clocks.end(member) + kClockSlack >= clocks.arrival(last); });
}

struct Record {
  std::int64_t times_late = 0;
  std::int64_t collectives = 0;
  double waiting = 0;
  double exposed = 0;
  Excess excess;
};

void record_lateness(const Members& group, const Member& late, const Excess& excess,
                     const std::vector<RankProfile>& ranks, std::vector<Record>& records) {
  Record& record = records[late.rank];
  ++record.times_late;
  for (const auto& [rank, call] : group) {
    ++records[rank].collectives;
    if (!call->budgeted) continue;
    const double weight = 1.0 / ranks[rank].mean_step.steps / static_cast<double>(ranks.size());
    record.waiting += weight * static_cast<double>(call->waiting.value_or(0));
    record.exposed += weight * static_cast<double>(std::min(call->waiting.value_or(0), call->exposed));
  }
  if (!late.call->budgeted) return;
  for (const Line line : kLines) record.excess.lines[line] += excess.lines[line];
  record.excess.inherited += excess.inherited;
}

}  // namespace

void match_collectives(Profile& profile) {
  std::vector<Members> groups = group_calls(profile.ranks);
  pair_by_peer(profile.ranks, groups);
  const Clocks clocks(profile.ranks, groups);
  pair_by_time(profile.ranks, clocks, groups);
  for (std::size_t rank = 0; rank < profile.ranks.size(); ++rank)
    profile.ranks[rank].aligned_start = std::llround(std::clamp(clocks.offset(rank), -4e18, 4e18));
  std::vector<Record> records(profile.ranks.size());
  std::int64_t unmatched = 0;
  std::size_t next_unlisted = groups.size();
  for (const Members& group : groups) {
    const bool listed = std::ranges::any_of(group, [](const Member& member) { return member.call->selected; });
    const std::size_t number = listed ? profile.collectives.size() : next_unlisted++;
    const Member& late =
        *std::ranges::max_element(group, {}, [&](const Member& member) { return clocks.arrival(member); });
    const bool split = group.size() > 1 && (late.call->peer || ran_together(group, late, clocks));
    // The root of a broadcast or a reduction may rightly finish before the others start.
    if (listed && group.size() > 1 && !split && late.call->kind.starts_with("all_")) ++unmatched;
    for (const Member& member : group) {
      member.call->collective = number;
      if (!split) continue;
      const double wait =
          std::clamp(clocks.arrival(late) - clocks.start(member), 0.0, static_cast<double>(member.call->duration));
      member.call->waiting = std::llround(wait);
    }
    if (!listed) continue;
    Collective& collective = profile.collectives.emplace_back(summarize(group));
    // The stages of a pipeline wait for each other by design.
    if (collective.waiting.value_or(0) == 0 || collective.kind == "send_recv") continue;
    const Excess excess = excess_of(late, group, clocks);
    collective.late_rank = profile.ranks[late.rank].rank;
    collective.lateness = excess.largest(1);
    record_lateness(group, late, excess, profile.ranks, records);
  }

  for (std::size_t rank = 0; rank < records.size(); ++rank) {
    const Record& record = records[rank];
    if (record.times_late == 0) continue;
    profile.stragglers.push_back({profile.ranks[rank].rank, record.times_late, record.collectives,
                                  std::llround(record.waiting), std::llround(record.exposed),
                                  record.excess.largest(profile.ranks[rank].mean_step.steps)});
  }
  std::ranges::stable_sort(profile.stragglers, std::greater(), &Straggler::waiting);
  if (unmatched > 0) {
    profile.warnings.push_back(
        {"unmatched_collective",
         fmt::format("{} did not line up across ranks (other groups, or other steps); their waiting is unknown",
                     counted(unmatched, "collective")),
         unmatched});
  }
}

}  // namespace eaves::analysis
