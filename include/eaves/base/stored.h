// The formats of the files that eaves reads back. docs/reference/stored-files.md says when a version rises.
#pragma once

#include <filesystem>
#include <string_view>

#include "eaves/base/json.h"

namespace eaves {

struct StoredFormat {
  std::string_view name;
  int version = 1;  ///< The one that is written, and the newest that is read.
};

inline constexpr StoredFormat kClusterFormat{"eaves.cluster", 1};
inline constexpr StoredFormat kClusterReportFormat{"eaves.cluster_report", 1};
inline constexpr StoredFormat kCollectiveFormat{"eaves.collective", 1};
inline constexpr StoredFormat kEstimateFormat{"eaves.estimate", 1};
inline constexpr StoredFormat kGraphFormat{"eaves.graph", 1};
inline constexpr StoredFormat kMachineFormat{"eaves.machine", 1};
inline constexpr StoredFormat kPlanFormat{"eaves.plan", 1};
inline constexpr StoredFormat kProfileFormat{"eaves.profile", 1};
inline constexpr StoredFormat kRunFormat{"eaves.run", 1};
inline constexpr StoredFormat kSamplesFormat{"eaves.resources", 1};
inline constexpr StoredFormat kSweepPointFormat{"eaves.sweep_point", 1};

/// The file that describes a run folder.
inline constexpr const char* kRunFile = "run.json";

/// Throws Error, naming `source`, the format and both versions, if `document` has a newer version of `format`.
/// One that names no format is taken to have this one.
void refuse_newer(const Json& document, const StoredFormat& format, std::string_view source);

/// For a file that a folder can do without: an absent value if it is missing or damaged. A newer one is still refused.
Json read_if_sound(const std::filesystem::path& file, const StoredFormat& format);

}  // namespace eaves
