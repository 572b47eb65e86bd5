// The folder that holds one run. Several nodes may be using it at once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "eaves/base/stored.h"

namespace eaves::record {

/// Makes a folder under `parent`, named for the time, that did not exist before.
std::filesystem::path make_new_folder(const std::filesystem::path& parent);

/// Makes `folder` ready for a new run, and returns the subfolder that an earlier run was moved to, if there was one.
/// Nothing is deleted, and files that a run does not write stay where they are. `own_rank` is set when this program
/// runs a single rank: traces of other ranks alone are then its peers', not an earlier run's.
///
/// Throws Error if the folder cannot be written.
std::optional<std::filesystem::path> prepare_folder(const std::filesystem::path& folder, std::optional<int> own_rank);

/// Moves those of `old` that exist into a new subfolder, `earlier-TIME`, and returns it if any did.
std::optional<std::filesystem::path> set_aside(const std::filesystem::path& folder,
                                               std::vector<std::filesystem::path> old);

/// Whether one of the recorder's traces is of a TensorFlow job.
bool is_tensorflow_trace(const std::filesystem::path& trace);

/// Nothing unless `file` is named as the recorder names a trace.
std::optional<std::int64_t> rank_of_trace(const std::filesystem::path& file);

/// The recorder's traces in `folder`, by rank.
std::map<int, std::filesystem::path> traces_in(const std::filesystem::path& folder);

/// Of the allocator, from the ranks on which a request for GPU memory failed.
bool is_snapshot(const std::filesystem::path& file);
std::vector<std::filesystem::path> snapshots_in(const std::filesystem::path& folder);

}  // namespace eaves::record
