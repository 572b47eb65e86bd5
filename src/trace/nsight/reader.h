// Nsight Systems: its SQLite export, and the private report that is exported from.
#pragma once

#include "eaves/trace/formats.h"

namespace eaves::trace {

extern const Format kNsightFormat;
extern const Format kNsightReportFormat;

}  // namespace eaves::trace
