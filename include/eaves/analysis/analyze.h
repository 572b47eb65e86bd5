// From trace files to a Profile.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "eaves/analysis/profile.h"
#include "eaves/base/number_set.h"
#include "eaves/hardware/catalogue.h"
#include "eaves/hardware/machine.h"

namespace eaves::analysis {

/// The file in a run folder that holds the ceilings of the machine on which the run was recorded.
inline constexpr std::string_view kStoredMachineFile = "machine.json";

struct Options {
  std::optional<NumberSet> steps;  ///< By the N of ProfilerStep#N.
  std::optional<NumberSet> ranks;
  const Device* gpu = nullptr;      ///< Overrides the device that the trace names.
  std::optional<Machine> machine;   ///< Overrides the ceilings stored with a run.
  bool timeline = false;            ///< Keep one step of each trace, event by event.
  bool salvage = false;             ///< Read what can be read of a file that two processes may have written.
  bool step_work = false;           ///< Fill RankProfile::work, which a comparison needs.
  const Device* project = nullptr;  ///< Estimate the job on this GPU.
  int threads = 0;                  ///< 0 uses every core.
  std::optional<std::filesystem::path> events;    ///< Write every event there, as an SQLite database.
  std::optional<std::filesystem::path> perfetto;  ///< The same as JSON that Perfetto opens.
  /// A long export of Nsight Systems is analysed in parts of about this many events.
  std::int64_t part_events = 1 << 16;
};

/// Each path is a trace, or a folder of one trace a rank. Throws Error.
Profile analyze(std::span<const std::filesystem::path> paths, const Options& options = {});

}  // namespace eaves::analysis
