// How NCCL uses any hardware. What belongs to one kind of node is in data/clusters.json. docs/methods/collectives.md
// has the fit.
#pragma once

namespace eaves::nccl {

/// The low-latency protocol sends a flag with every word, on few channels: the share of the bulk rate that it reaches.
inline constexpr double kLowLatencyRate = 0.33;
/// The bulk protocol fences memory at each hop, which makes the hop this many times as long.
inline constexpr double kBulkHop = 1.65;
/// A CPU thread feeds the network, and no bulk step of a collective that crosses nodes is quicker than its round.
inline constexpr double kProxyStepSeconds = 8.5e-6;
/// What it costs to start one more chunk of a pipelined message, in hops.
inline constexpr double kChunkHops = 1.5;
/// A device also copies its own part from input to output: the time of that, against sending as much.
inline constexpr double kOwnPartCopy = 0.45;
/// The rate of reduction in the switch, against a ring's on the same links.
inline constexpr double kSwitchReductionRate = 0.785;
/// The rate of a tree whose devices do the adding, against a ring's.
inline constexpr double kTreeRate = 0.8;
/// PAT's rate against a ring's, and its time for each member. Both are from NCCL's own tuning model, and not fitted.
inline constexpr double kPatRate = 0.75;
inline constexpr double kPatMemberSeconds = 2.8e-6;
/// The rate of direct sends, against a ring's.
inline constexpr double kDirectRate = 0.94;
/// What each further peer adds to an all-to-all, in hops.
inline constexpr double kPeerHops = 0.35;

}  // namespace eaves::nccl
