// The declarations of each command's JSON (`_keys`) and CSV files (`_tables`). See eaves/base/keys.h.
#pragma once

#include <span>

#include "csv.h"
#include "eaves/base/keys.h"

namespace eaves {
namespace analysis {
struct Comparison;
struct SnapshotUse;
struct WhatIf;
}  // namespace analysis
namespace estimate {
struct Estimation;
struct Ranking;
}  // namespace estimate
namespace model {
struct Graph;
struct GraphSummary;
}  // namespace model
namespace plan {
struct Planning;
struct Prediction;
struct Verification;
}  // namespace plan
namespace solver {
struct Outcome;
struct Problem;
}  // namespace solver
namespace sweep {
struct Sweep;
}
namespace tune {
struct Tuning;
}
struct GroupAxis;
}  // namespace eaves

namespace eaves::report {

struct ClusterReport;
struct CollectiveReport;

void profile_keys(KeyVisitor& out, const analysis::Profile& profile);
void profile_tables(KeyVisitor& out, const analysis::Profile& profile);
void whatif_keys(KeyVisitor& out, const analysis::WhatIf& result);
void whatif_tables(KeyVisitor& out, const analysis::WhatIf& result);
void memory_keys(KeyVisitor& out, const analysis::SnapshotUse& result);
void memory_tables(KeyVisitor& out, const analysis::SnapshotUse& result);
void comparison_keys(KeyVisitor& out, const analysis::Comparison& comparison);
void comparison_tables(KeyVisitor& out, const analysis::Comparison& comparison);
void sweep_keys(KeyVisitor& out, const sweep::Sweep& sweep);
void sweep_tables(KeyVisitor& out, const sweep::Sweep& sweep);
void tuning_keys(KeyVisitor& out, const tune::Tuning& tuning);
void tuning_tables(KeyVisitor& out, const tune::Tuning& tuning);
void plan_keys(KeyVisitor& out, const plan::Planning& planning);
void plan_tables(KeyVisitor& out, const plan::Planning& planning);
void prediction_keys(KeyVisitor& out, const estimate::Estimation& estimation, const estimate::Ranking& ranking,
                     const plan::Prediction& prediction);
void estimate_keys(KeyVisitor& out, const estimate::Estimation& estimation);
void estimate_tables(KeyVisitor& out, const estimate::Estimation& estimation);
void cluster_report_keys(KeyVisitor& out, const ClusterReport& report);
void collective_report_keys(KeyVisitor& out, const CollectiveReport& report);
void graph_summary_keys(KeyVisitor& out, const model::Graph& graph, const model::GraphSummary& summary);
void verification_keys(KeyVisitor& out, const plan::Verification& verification);
void problems_keys(KeyVisitor& out, std::span<const solver::Problem> problems, double memory_limit,
                   const solver::Outcome& outcome);

// Records that several formats hold.
void warning_keys(KeyVisitor& out, const analysis::Warning& warning);
void group_axis_keys(KeyVisitor& out, const GroupAxis& axis);

}  // namespace eaves::report
