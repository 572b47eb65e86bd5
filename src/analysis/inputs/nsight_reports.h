// Nsight Systems' own reports, which only its `nsys` can read.
#pragma once

#include <filesystem>

namespace eaves::analysis {

/// Has `nsys` write `report` as SQLite into `into`. If there is no `nsys`, throws Error with the command to run.
void export_nsight_report(const std::filesystem::path& report, const std::filesystem::path& into);

}  // namespace eaves::analysis
