#include "streams.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace eaves::analysis {
namespace {

std::uint64_t stream_key(trace::DeviceId device, std::int64_t number) {
  return pair_key(static_cast<std::uint32_t>(device), static_cast<std::uint32_t>(number));
}

/// Each stream is nearly always in order already, so merging them is much faster than sorting.
std::vector<Index> merged_by(const std::vector<std::vector<Index>>& streams, auto time_of) {
  const auto earlier = [&](Index a, Index b) { return time_of(a) < time_of(b); };
  std::vector<Index> all;
  std::vector<std::ptrdiff_t> edges{0};
  for (const std::vector<Index>& stream : streams) {
    const auto first = all.insert(all.end(), stream.begin(), stream.end());
    if (!std::is_sorted(first, all.end(), earlier)) std::stable_sort(first, all.end(), earlier);
    edges.push_back(std::ssize(all));
  }
  for (std::size_t width = 1; width < streams.size(); width *= 2) {
    for (std::size_t at = 0; at + width < streams.size(); at += 2 * width) {
      std::inplace_merge(all.begin() + edges[at], all.begin() + edges[at + width],
                         all.begin() + edges[std::min(at + 2 * width, streams.size())], earlier);
    }
  }
  return all;
}

}  // namespace

Streams::Streams(const Calls& calls) : gpu_(calls.trace().gpu), places_(gpu_.size()), launched_(gpu_.size()) {
  for (Index index = 0; index < gpu_.size(); ++index) {
    const trace::GpuEvent& event = gpu_[index];
    Index& stream = numbers_[stream_key(event.device, event.stream)];
    if (stream == kNone) {
      stream = size();
      streams_.emplace_back();
    }
    std::vector<Index>& own = streams_[stream];
    const Nanoseconds earliest = own.empty() ? std::numeric_limits<Nanoseconds>::min() : launched_[own.back()];
    launched_[index] = event.launch == kNone ? earliest : std::max(earliest, calls.event(event.launch).start);
    places_[index] = {stream, static_cast<Index>(own.size())};
    own.push_back(index);
  }
  by_launch_ = merged_by(streams_, [&](Index event) { return launched_[event]; });
  by_end_ = merged_by(streams_, [&](Index event) { return gpu_[event].end; });
}

Index Streams::find(trace::DeviceId device, std::int64_t number) const {
  return number == trace::kAbsent ? kNone : numbers_.find(stream_key(device, number));
}

Index Streams::last_launched(Index stream, Nanoseconds before) const {
  const std::span<const Index> own = events(stream);
  const auto after = std::ranges::partition_point(own, [&](Index event) { return launched_[event] < before; });
  return after == own.begin() ? kNone : after[-1];
}

Index Streams::last_finished(Index last, Nanoseconds time) const {
  const auto has_ended = [&](Index event) { return gpu_[event].end <= time + kStreamClockSlack; };
  if (last == kNone || has_ended(last)) return last;
  const std::span<const Index> own = events(of(last)).first(position(last));
  const auto after = std::ranges::partition_point(own, has_ended);
  return after == own.begin() || !has_ended(after[-1]) ? kNone : after[-1];
}

Index Streams::just_finished(Nanoseconds time, Nanoseconds queued, Index skipped) const {
  constexpr int kMostTries = 16;
  auto at =
      std::ranges::upper_bound(by_end_, time + kStreamClockSlack, {}, [&](Index event) { return gpu_[event].end; });
  for (int tries = 0; tries < kMostTries && at != by_end_.begin(); ++tries) {
    const Index event = *--at;
    if (time - gpu_[event].end > kLongestHandOff) break;
    if (of(event) != skipped && launched_[event] <= queued && gpu_[event].start < time) return event;
  }
  return kNone;
}

}  // namespace eaves::analysis
