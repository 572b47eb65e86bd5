// Collectives, as each rank saw them and as the ranks saw them together.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "eaves/analysis/budget.h"
#include "eaves/base/tensor.h"
#include "eaves/base/units.h"

namespace eaves::analysis {

/// One rank's part in a collective.
struct CollectiveCall {
  std::string kind;   ///< "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", ...
  std::string group;  ///< Empty when not recorded.
  std::optional<int> group_size;
  std::optional<Bytes> bytes;  ///< As nccl-tests counts them: the whole buffer, gathered or not yet scattered.
  DType dtype = DType::Unknown;
  std::optional<std::int64_t> step;
  bool launch_recorded = true;
  bool selected = true;  ///< If not, it only holds the ranks together in the replay, and is dropped after that.
  bool budgeted = false;
  Nanoseconds start = 0;  ///< From the start of the rank's recording.
  Nanoseconds duration = 0;
  Nanoseconds exposed = 0;
  /// A host's send or receive starts when the rank begins to wait for it. It was asked for this much earlier.
  Nanoseconds head_start = 0;
  std::optional<int> peer_in_group;
  bool sends = false;
  std::string module;              ///< Whose weights or gradients FSDP moves.
  std::optional<bool> prefetched;  ///< For a gather of FSDP's: whether an earlier module asked for it.
  LineTimes lead_up;  ///< What the rank did since its previous collective ended, or since its first step began.

  std::size_t collective = 0;          ///< Its row in Profile::collectives.
  std::optional<Nanoseconds> waiting;  ///< For the last rank to arrive. The rest of the duration is transfer.
  std::optional<int> peer;             ///< The rank at the other end of a send or a receive.
};

/// Why a rank arrived last: the line on which it lost the most time against the median rank.
struct Lateness {
  std::optional<Line> line;  ///< Nothing if it was already behind when the lead-up began.
  Nanoseconds excess = 0;
};
/// "it spends 2.10 ms longer waiting for input".
std::string describe(const Lateness& lateness, bool on_gpu);

struct Collective {
  std::string kind;
  std::string group;
  std::optional<int> group_size;
  std::optional<std::int64_t> step;
  int ranks_seen = 0;  ///< With fewer than `group_size`, waiting is a lower bound and so is bandwidth.
  std::optional<Bytes> bytes;
  // Means over the ranks. The split is unknown when only one rank's trace is there.
  Nanoseconds duration = 0;
  std::optional<Nanoseconds> waiting;
  std::optional<Nanoseconds> transfer;
  std::optional<double> bytes_per_second;      ///< Over the transfer, or else over the whole duration.
  std::optional<double> bus_bytes_per_second;  ///< Scaled, as in nccl-tests, to compare with a link's speed.
  std::optional<int> late_rank;
  std::optional<Lateness> lateness;
};

/// Times are for the mean step: the device's or, in a CPU job, the host's.
struct PipelineStage {
  std::optional<std::int64_t> stage;
  std::int64_t micro_batches = 0;
  Nanoseconds forward = 0;
  Nanoseconds backward = 0;
};

struct Straggler {
  int rank = 0;
  std::int64_t times_late = 0;
  std::int64_t collectives = 0;  ///< In which a late rank could be named.
  Nanoseconds waiting = 0;       ///< That it caused the mean rank in a step.
  Nanoseconds exposed = 0;       ///< The part of that which no computation hid.
  Lateness lateness;             ///< A step.
};

}  // namespace eaves::analysis
