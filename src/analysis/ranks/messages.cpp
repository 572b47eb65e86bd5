#include "messages.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace eaves::analysis {
namespace {

/// What one rank sends to one peer in a step, or receives from it.
struct Channel {
  std::optional<std::int64_t> step;
  bool sends = false;
  int rank = 0;
  int peer_in_group = 0;

  auto operator<=>(const Channel&) const = default;
};

/// A call does not name its group, so each group of the sender's gives a channel that may be the other end.
std::set<Channel> possible_receivers(const RankProfile& sender, const Channel& channel) {
  std::set<Channel> found{{channel.step, false, channel.peer_in_group, channel.rank}};
  for (const std::vector<int>& group : sender.groups) {
    const auto own = std::ranges::find(group, channel.rank);
    if (own != group.end() && channel.peer_in_group < std::ssize(group))
      found.insert({channel.step, false, group[channel.peer_in_group], static_cast<int>(own - group.begin())});
  }
  return found;
}

void join_ends(const std::vector<RankProfile>& ranks, Members& one, Members& other) {
  one.push_back(std::exchange(other, {}).front());
  std::ranges::sort(one, {}, &Member::rank);
  for (const std::size_t end : {0U, 1U}) {
    one[end].call->peer = ranks[one[1 - end].rank].rank;
    one[end].call->group_size = 2;
  }
}

}  // namespace

/// Messages between two ranks arrive in the order in which they were sent.
void pair_by_peer(const std::vector<RankProfile>& ranks, std::vector<Members>& groups) {
  std::map<Channel, std::vector<Members*>> channels;
  for (Members& group : groups) {
    const auto& [rank, call] = group.front();
    if (call->peer_in_group)
      channels[{call->step, call->sends, ranks[rank].rank, *call->peer_in_group}].push_back(&group);
  }
  const auto alike = [](const Members* a, const Members* b) {
    return b->size() == 1 && a->front().call->bytes == b->front().call->bytes;
  };
  for (auto& [channel, sent] : channels) {
    if (!channel.sends) continue;
    std::vector<std::vector<Members*>*> fitting;
    for (const Channel& other : possible_receivers(ranks[sent.front()->front().rank], channel)) {
      const auto received = channels.find(other);
      if (other.rank != channel.rank && received != channels.end() && std::ranges::equal(sent, received->second, alike))
        fitting.push_back(&received->second);
    }
    for (std::size_t at = 0; fitting.size() == 1 && at < sent.size(); ++at)
      join_ends(ranks, *sent[at], *(*fitting.front())[at]);
  }
  std::erase_if(groups, [](const Members& group) { return group.empty(); });
}

void pair_by_time(const std::vector<RankProfile>& ranks, const Clocks& clocks, std::vector<Members>& groups) {
  constexpr std::size_t kMostCandidates = 16;
  std::vector<Members*> messages;
  for (Members& group : groups) {
    if (group.size() == 1 && group.front().call->kind == "send_recv" && group.front().call->launch_recorded)
      messages.push_back(&group);
  }
  std::ranges::stable_sort(messages, {}, [&](const Members* group) { return clocks.end(group->front()); });
  std::vector<std::tuple<double, std::size_t, std::size_t>> pairs;
  for (std::size_t first = 0; first < messages.size(); ++first) {
    const Member& one = messages[first]->front();
    for (std::size_t second = first + 1; second < std::min(messages.size(), first + kMostCandidates); ++second) {
      const Member& other = messages[second]->front();
      const bool alike = one.call->group == other.call->group && one.call->bytes == other.call->bytes;
      if (one.rank != other.rank && alike && clocks.arrival(other) <= clocks.end(one) + kClockSlack)
        pairs.emplace_back(clocks.end(other) - clocks.end(one), first, second);
    }
  }
  std::ranges::sort(pairs);
  for (const auto& [distance, first, second] : pairs) {
    if (messages[first]->size() != 1 || messages[second]->size() != 1) continue;
    join_ends(ranks, *messages[first], *messages[second]);
  }
  std::erase_if(groups, [](const Members& group) { return group.empty(); });
}

}  // namespace eaves::analysis
