#include "stragglers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <tuple>

#include "eaves/base/statistics.h"

namespace eaves::analysis {
namespace {

/// Two GPUs' clocks in one machine, as the profiler maps them, agree to about this.
constexpr Nanoseconds kClockSlack = 20 * kMicrosecond;

struct Member {
  std::size_t rank;  // Its position in Profile::ranks.
  CollectiveCall* call;
};
using Members = std::vector<Member>;

/// The n-th collective of a kind that a group launches in a step is the same one on every rank.
std::vector<Members> group_calls(std::vector<RankProfile>& ranks) {
  using Series = std::tuple<std::optional<std::int64_t>, std::string_view, std::string_view>;
  std::map<Series, std::vector<std::size_t>> known;
  std::vector<Members> groups;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    std::map<Series, std::size_t> counts;
    for (CollectiveCall& call : ranks[rank].collectives) {
      std::size_t group = groups.size();
      // Point-to-point calls do not record their peer.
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

/// Puts all ranks on the first one's clock.
class Clocks {
 public:
  /// A collective ends on all its ranks at about the same moment, so a steady difference between ends is the clocks'.
  Clocks(const std::vector<RankProfile>& ranks, const std::vector<Members>& groups) {
    for (const RankProfile& rank : ranks) offsets_.push_back(static_cast<double>(rank.origin - ranks.front().origin));
    std::vector<std::vector<std::pair<Member, Member>>> shared(ranks.size());
    for (const Members& group : groups) {
      for (const Member& member : std::span(group).subspan(1)) shared[member.rank].emplace_back(member, group.front());
    }
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      std::vector<double> differences;
      for (const auto& [own, reference] : shared[rank]) differences.push_back(end(own) - end(reference));
      if (differences.empty()) continue;
      const double skew = low_median(differences);
      for (double& difference : differences) difference = std::abs(difference - skew);
      if (std::abs(skew) <= 3 * low_median(differences) + kClockSlack) continue;
      // A busy CPU can end a few calls late by about as much. Taking that for skew would part calls that overlap.
      const auto all_overlap = [&](double shift) {
        return std::ranges::all_of(shared[rank], [&](const auto& pair) {
          return end(pair.first) - shift + kClockSlack >= start(pair.second) &&
                 end(pair.second) + kClockSlack >= start(pair.first) - shift;
        });
      };
      if (all_overlap(skew) || !all_overlap(0)) offsets_[rank] -= skew;
    }
  }

  [[nodiscard]] double offset(std::size_t rank) const { return offsets_[rank]; }

  // Relative to the first rank's recording, so that a double holds them to the nanosecond.
  [[nodiscard]] double start(const Member& member) const {
    return static_cast<double>(member.call->start) + offsets_[member.rank];
  }
  [[nodiscard]] double end(const Member& member) const {
    return start(member) + static_cast<double>(member.call->duration);
  }

 private:
  std::vector<double> offsets_;
};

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
  if (const Nanoseconds time = collective.transfer.value_or(collective.duration); collective.bytes && time > 0) {
    const double rate = static_cast<double>(*collective.bytes) * kSecond / static_cast<double>(time);
    collective.bytes_per_second = rate;
    if (const auto factor = bus_factor(collective)) collective.bus_bytes_per_second = rate * *factor;
  }
  return collective;
}

/// Calls that are one collective must all be running when the last one starts.
bool ran_together(const Members& group, const Member& last, const Clocks& clocks) {
  return std::ranges::all_of(
      group, [&](const Member& member) { return clocks.end(member) + kClockSlack >= clocks.start(last); });
}

/// A send and its receive name no peer. They are the two calls on different ranks that overlap and end closest
/// together.
void pair_messages(std::vector<Members>& groups, const Clocks& clocks) {
  constexpr std::size_t kMostCandidates = 16;
  std::vector<Members*> messages;
  for (Members& group : groups) {
    if (group.front().call->kind == "send_recv" && group.front().call->launch_recorded) messages.push_back(&group);
  }
  std::ranges::stable_sort(messages, {}, [&](const Members* group) { return clocks.end(group->front()); });
  std::vector<std::tuple<double, std::size_t, std::size_t>> pairs;
  for (std::size_t first = 0; first < messages.size(); ++first) {
    const Member& one = messages[first]->front();
    for (std::size_t second = first + 1; second < std::min(messages.size(), first + kMostCandidates); ++second) {
      const Member& other = messages[second]->front();
      const bool alike = one.call->group == other.call->group && one.call->bytes == other.call->bytes;
      if (one.rank != other.rank && alike && clocks.start(other) <= clocks.end(one) + kClockSlack)
        pairs.emplace_back(clocks.end(other) - clocks.end(one), first, second);
    }
  }
  std::ranges::sort(pairs);
  for (const auto& [distance, first, second] : pairs) {
    if (messages[first]->size() != 1 || messages[second]->size() != 1) continue;
    messages[first]->push_back(messages[second]->front());
    messages[second]->clear();
  }
  std::erase_if(groups, [](const Members& group) { return group.empty(); });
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
  const Clocks clocks(profile.ranks, groups);
  pair_messages(groups, clocks);
  for (std::size_t rank = 0; rank < profile.ranks.size(); ++rank)
    profile.ranks[rank].aligned_start = std::llround(std::clamp(clocks.offset(rank), -4e18, 4e18));
  std::vector<Record> records(profile.ranks.size());
  std::int64_t unmatched = 0;
  for (const Members& group : groups) {
    const Member& late =
        *std::ranges::max_element(group, {}, [&](const Member& member) { return clocks.start(member); });
    const bool split = group.size() > 1 && ran_together(group, late, clocks);
    // The root of a broadcast or a reduction may rightly finish before the others start.
    if (group.size() > 1 && !split && late.call->kind.starts_with("all_")) ++unmatched;
    for (const Member& member : group) {
      member.call->collective = profile.collectives.size();
      if (!split) continue;
      const double wait =
          std::min(clocks.start(late) - clocks.start(member), static_cast<double>(member.call->duration));
      member.call->waiting = std::llround(wait);
    }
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
