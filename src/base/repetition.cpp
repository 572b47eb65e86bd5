#include "eaves/base/repetition.h"

#include <algorithm>
#include <vector>

#include "eaves/base/index_map.h"

namespace eaves {
namespace {

/// A step has some run of this many items only once, even where each item alone comes twice.
constexpr std::size_t kAnchorLength = 8;

/// How evenly an anchor comes.
struct Beat {
  std::size_t last = 0;
  std::size_t since = 0;
  std::size_t period = 0;
};

/// The longest stretch over which one anchor comes at equal distances.
Beat steadiest_beat(std::span<const std::uint32_t> items) {
  IndexMap anchors;
  std::vector<Beat> beats;
  Beat best;
  for (std::size_t at = 0; at + kAnchorLength <= items.size(); ++at) {
    std::uint64_t hash = 0;
    for (const std::uint64_t item : items.subspan(at, kAnchorLength)) hash = (hash ^ item) * 0x100000001B3U + 1;
    Index& known = anchors[hash];
    if (known == kNone) {
      known = static_cast<Index>(beats.size());
      beats.push_back({at, at});
      continue;
    }
    Beat& beat = beats[known];
    beat = {at, at - beat.last == beat.period ? beat.since : beat.last, at - beat.last};
    if (beat.last - beat.since > best.last - best.since) best = beat;
  }
  return best;
}

}  // namespace

std::optional<Repetition> find_repetition(std::span<const std::uint32_t> items) {
  const std::size_t period = steadiest_beat(items).period;
  if (period == 0) return std::nullopt;
  std::size_t end = 0;
  std::size_t longest = 0;
  for (std::size_t at = period, length = 0; at < items.size(); ++at) {
    length = items[at] == items[at - period] ? length + 1 : 0;
    if (length > longest) end = at + 1;
    longest = std::max(longest, length);
  }
  const std::size_t count = (longest / period) + 1;
  if (count < 3 || 3 * count * period < 2 * items.size()) return std::nullopt;
  return Repetition{end - (count * period), period, count};
}

}  // namespace eaves
