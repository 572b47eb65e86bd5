#include "eaves/analysis/snapshot_use.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <utility>

#include "eaves/base/error.h"
#include "eaves/base/repetition.h"

namespace eaves::analysis {
namespace {

using trace::Action;
using trace::AllocatorEntry;
using trace::BlockState;

/// A moment is a count of the entries that have happened. The block is alive from `born` until before `freed`.
struct Lifetime {
  Bytes size = 0;
  Index site = kNone;
  Index born = 0;
  Index freed = kNone;
};

Bytes change_in_requested(const AllocatorEntry& entry) {
  if (entry.action == Action::Allocate) return entry.size;
  return entry.action == Action::Free ? -entry.size : 0;
}

Bytes change_in_reserved(const AllocatorEntry& entry) {
  if (entry.action == Action::Reserve) return entry.size;
  return entry.action == Action::Release ? -entry.size : 0;
}

class DeviceAnalysis {
 public:
  DeviceAnalysis(const std::vector<trace::Site>& sites, trace::DeviceSnapshot& snapshot)
      : sites_(sites), snapshot_(snapshot), history_(snapshot.history.begin(), snapshot.history.size()) {}

  SnapshotDevice run(std::vector<Warning>& warnings) && {
    use_.device = fmt::format("gpu:{}", snapshot_.device);
    use_.entries = std::ssize(history_);
    use_.timed = !history_.empty() && history_.front().time_us > 0;
    sum_up_end();
    replay();
    if (const std::int64_t strays = match_lifetimes(); strays > 0) {
      warnings.push_back(
          {"history_ends_early",
           fmt::format("{} of {} neither freed in the history nor alive at its end, so the curve and its "
                       "holders may be wrong; dump a snapshot before you stop recording",
                       counted(strays, "block"), use_.device + (strays == 1 ? " is" : " are")),
           strays});
    }
    credit_sites(step_ends());
    use_.segments = std::move(snapshot_.segments);
    return std::move(use_);
  }

 private:
  void sum_up_end() {
    for (const trace::AllocatorSegment& segment : snapshot_.segments) {
      use_.reserved += segment.size;
      for (const trace::Block& block : segment.blocks) {
        if (block.state == BlockState::Free) use_.largest_free = std::max(use_.largest_free, block.size);
        if (block.state != BlockState::Live) continue;
        use_.allocated += block.size;
        requested_at_end_ += block.requested;
      }
    }
  }

  [[nodiscard]] Nanoseconds time_of(std::size_t moment) const {
    if (!use_.timed || moment == 0) return static_cast<Nanoseconds>(moment);
    return std::max<Nanoseconds>(0, history_[moment - 1].time_us - history_.front().time_us) * kMicrosecond;
  }

  /// The history may begin late, so the start follows from the end.
  void replay() {
    constexpr std::size_t kStretches = 1000;
    Bytes requested = requested_at_end_;
    Bytes reserved = use_.reserved;
    for (const AllocatorEntry& entry : history_) {
      requested -= change_in_requested(entry);
      reserved -= change_in_reserved(entry);
    }
    use_.peak_requested = requested;
    use_.peak_reserved = reserved;
    if (history_.empty()) return;
    use_.curve.push_back({0, requested, reserved});
    const std::size_t stretch = (history_.size() / kStretches) + 1;
    std::array<MemoryPoint, 2> extremes{};
    for (Index moment = 1; moment <= history_.size(); ++moment) {
      const AllocatorEntry& entry = history_[moment - 1];
      requested += change_in_requested(entry);
      reserved += change_in_reserved(entry);
      if (requested > use_.peak_requested) peak_ = moment;
      use_.peak_requested = std::max(use_.peak_requested, requested);
      use_.peak_reserved = std::max(use_.peak_reserved, reserved);
      if (entry.action == Action::Fail) note_failure(moment, requested, reserved);

      const MemoryPoint point{time_of(moment), requested, reserved};
      const bool begins = (moment - 1) % stretch == 0;
      if (begins || requested <= extremes[0].allocated) extremes[0] = point;
      if (begins || requested >= extremes[1].allocated) extremes[1] = point;
      if (moment % stretch != 0 && moment != history_.size()) continue;
      if (extremes[1].time < extremes[0].time) std::swap(extremes[0], extremes[1]);
      use_.curve.insert(use_.curve.end(), extremes.begin(), extremes.begin() + (stretch > 1 ? 2 : 1));
    }
    use_.curve.push_back({time_of(history_.size()), requested, reserved});
    use_.peak_time = time_of(peak_);
  }

  void note_failure(Index moment, Bytes requested, Bytes reserved) {
    const AllocatorEntry& entry = history_[moment - 1];
    last_failure_ = moment;
    use_.failures.push_back({entry.size, entry.site == kNone ? trace::Site() : sites_[entry.site], requested, reserved,
                             entry.address >= 0 ? std::optional(entry.address) : std::nullopt});
  }

  /// Returns how many blocks the history loses track of.
  std::int64_t match_lifetimes() {
    IndexMap alive;
    const auto take = [&](std::int64_t address) {
      return std::exchange(alive[static_cast<std::uint64_t>(address)], kNone);
    };
    std::int64_t strays = 0;
    for (Index moment = 1; moment <= history_.size(); ++moment) {
      const AllocatorEntry& entry = history_[moment - 1];
      if (entry.action == Action::Allocate) {
        alive[static_cast<std::uint64_t>(entry.address)] = static_cast<Index>(lifetimes_.size());
        lifetimes_.push_back({entry.size, entry.site, moment});
        ++strays;
      } else if (entry.action == Action::Free) {
        if (const Index known = take(entry.address); known != kNone) {
          lifetimes_[known].freed = moment;
          --strays;
        } else {
          lifetimes_.push_back({entry.size, kNone, 0, moment});
        }
      }
    }
    for (const trace::AllocatorSegment& segment : snapshot_.segments) {
      for (const trace::Block& block : segment.blocks) {
        if (block.state != BlockState::Live) continue;
        if (take(block.address) != kNone) {
          --strays;
        } else {
          lifetimes_.push_back({block.requested, block.site});
        }
      }
    }
    return strays;
  }

  /// As moments. They come from the optimizer, or else from the repetition of where memory is asked for.
  [[nodiscard]] std::vector<Index> step_ends() const {
    std::vector<Index> ends;
    for (const std::int64_t time : use_.timed ? snapshot_.step_ends_us : std::vector<std::int64_t>()) {
      const auto after =
          std::ranges::partition_point(history_, [&](const AllocatorEntry& entry) { return entry.time_us <= time; });
      if (after != history_.begin()) ends.push_back(static_cast<Index>(after - history_.begin()));
    }
    if (!ends.empty()) return ends;
    std::vector<Index> sites;
    std::vector<Index> moments;
    for (const Lifetime& block : lifetimes_) {
      if (block.born == 0) continue;
      sites.push_back(block.site);
      moments.push_back(block.born);
    }
    const Repetition found = find_repetition(sites).value_or(Repetition());
    // Layers repeat too, and a forward pass keeps their results. A step has both passes, and the backward one no
    // Python.
    const auto in_python = [&](Index site) { return site != kNone && !sites_[site].file.empty(); };
    const auto pattern = std::span(sites).subspan(found.first, found.period);
    if (std::ranges::all_of(pattern, in_python) || std::ranges::none_of(pattern, in_python)) return ends;
    for (std::size_t step = 1; step <= found.count; ++step)
      ends.push_back(moments[found.first + (step * found.period) - 1]);
    return ends;
  }

  /// By site. The blocks that have none come last: those of the history, then the older ones.
  [[nodiscard]] std::vector<Bytes> held_at(std::size_t moment) const {
    std::vector<Bytes> held(sites_.size() + 2);
    for (const Lifetime& block : lifetimes_) {
      if (block.born <= moment && moment < block.freed)
        held[block.site != kNone ? block.site : sites_.size() + (block.born == 0 ? 1 : 0)] += block.size;
    }
    return held;
  }

  void credit_sites(const std::vector<Index>& ends) {
    for (const Index end : ends) use_.step_ends.push_back(time_of(end));
    const std::vector<Bytes> at_peak = held_at(peak_);
    const std::vector<Bytes> at_end = held_at(history_.size());
    const std::vector<Bytes> at_failure = last_failure_ ? held_at(*last_failure_) : std::vector<Bytes>(at_end.size());
    std::vector<Bytes> growth(at_end.size());
    if (ends.size() >= 3) {
      const std::array held{held_at(ends.front()), held_at(ends[ends.size() / 2]), held_at(ends.back())};
      for (std::size_t site = 0; site < growth.size(); ++site) {
        if (held[0][site] < held[1][site] && held[1][site] < held[2][site])
          growth[site] = (held[2][site] - held[0][site]) / (std::ssize(ends) - 1);
      }
    }
    for (std::size_t site = 0; site < at_end.size(); ++site) {
      if (at_peak[site] + at_end[site] + at_failure[site] == 0) continue;
      use_.sites.push_back({site < sites_.size() ? sites_[site] : trace::Site(), at_peak[site], at_end[site],
                            growth[site], at_failure[site], site > sites_.size()});
    }
    std::ranges::stable_sort(use_.sites, std::greater(), &SiteUse::at_peak);
  }

  const std::vector<trace::Site>& sites_;
  trace::DeviceSnapshot& snapshot_;
  std::span<const AllocatorEntry> history_;
  SnapshotDevice use_;
  Bytes requested_at_end_ = 0;
  Index peak_ = 0;
  std::optional<Index> last_failure_;
  std::vector<Lifetime> lifetimes_;
};

std::vector<SiteChange> changes_between(const std::vector<SnapshotDevice>& first,
                                        const std::vector<SnapshotDevice>& second) {
  // Two ranks of one job each use one GPU, under different numbers.
  const bool one_each = first.size() == 1 && second.size() == 1;
  std::map<std::pair<std::string, trace::Site>, std::pair<Bytes, Bytes>> sums;
  for (const auto& [devices, sign] : {std::pair(&first, -1), std::pair(&second, 1)}) {
    for (const SnapshotDevice& device : *devices) {
      for (const SiteUse& use : device.sites) {
        auto& [at_peak, at_end] = sums[{(one_each ? second.front() : device).device, use.site}];
        at_peak += sign * use.at_peak;
        at_end += sign * use.at_end;
      }
    }
  }
  std::vector<SiteChange> changes;
  for (const auto& [key, sum] : sums) {
    if (sum.first != 0 || sum.second != 0) changes.push_back({key.first, key.second, sum.first, sum.second});
  }
  std::ranges::stable_sort(changes, std::greater(), [](const SiteChange& change) {
    return std::max(std::abs(change.at_peak), std::abs(change.at_end));
  });
  return changes;
}

}  // namespace

std::string_view to_string(Shortage shortage) {
  constexpr std::array<std::string_view, 3> kNames{"full", "fragmented", "unknown"};
  return kNames.at(static_cast<std::size_t>(shortage));
}

Shortage FailedRequest::shortage() const {
  if (shortfall() <= 0) return size > device_free.value_or(0) ? Shortage::Fragmented : Shortage::Unknown;
  return device_free ? Shortage::Full : Shortage::Unknown;
}

SnapshotUse analyze_snapshot(trace::Snapshot snapshot, std::string file) {
  SnapshotUse use{std::move(file)};
  for (trace::DeviceSnapshot& device : snapshot.devices)
    use.devices.push_back(DeviceAnalysis(snapshot.sites, device).run(use.warnings));
  std::ranges::stable_sort(use.devices, std::greater(), [](const SnapshotDevice& device) {
    return std::pair(!device.failures.empty(), device.peak_requested);
  });
  return use;
}

SnapshotUse analyze_snapshots(std::span<const std::filesystem::path> paths) {
  if (paths.empty() || paths.size() > 2) throw UsageError("give one snapshot, or two to see their difference");
  const auto of = [](const std::filesystem::path& path) {
    return analyze_snapshot(trace::read_snapshot(path), path.string());
  };
  SnapshotUse first = of(paths.front());
  if (paths.size() == 1) return first;
  SnapshotUse second = of(paths.back());
  second.changes = changes_between(first.devices, second.devices);
  second.first_file = std::move(first.file);
  second.first_devices = std::move(first.devices);
  second.warnings.insert(second.warnings.begin(), first.warnings.begin(), first.warnings.end());
  return second;
}

}  // namespace eaves::analysis
