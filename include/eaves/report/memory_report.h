// A SnapshotUse in each form that people and scripts read.
#pragma once

#include "eaves/analysis/snapshot_use.h"
#include "eaves/report/profile_report.h"

namespace eaves::report {

template <>
render::Document document_of(const analysis::SnapshotUse& result);

/// The names that detail_text accepts.
std::span<const std::string_view> memory_detail_names();

std::string to_json(const analysis::SnapshotUse& result);
std::vector<CsvFile> to_csv(const analysis::SnapshotUse& result);

}  // namespace eaves::report
