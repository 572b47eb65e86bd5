// A WhatIf in each form that people and scripts read.
#pragma once

#include "eaves/analysis/whatif.h"
#include "eaves/report/profile_report.h"

namespace eaves::report {

template <>
render::Document document_of(const analysis::WhatIf& result);

/// The names that detail_text accepts.
std::span<const std::string_view> whatif_detail_names();

std::string to_json(const analysis::WhatIf& result);
std::vector<CsvFile> to_csv(const analysis::WhatIf& result);

}  // namespace eaves::report
