// A Comparison in each form that people and scripts read. docs/reference/formats lists the keys.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/analysis/comparison.h"
#include "eaves/report/profile_report.h"

namespace eaves::report {

template <>
render::Document document_of(const analysis::Comparison& result);

/// The names that detail_text accepts.
std::span<const std::string_view> comparison_detail_names();

/// Whether each gate tripped. Empty if there is none.
std::string gate_sentence(const analysis::Comparison& comparison);

std::string to_json(const analysis::Comparison& comparison);
std::vector<CsvFile> to_csv(const analysis::Comparison& comparison);

}  // namespace eaves::report
