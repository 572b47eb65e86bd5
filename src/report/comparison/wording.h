// The sentences and labels of a comparison's document.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "eaves/analysis/comparison.h"

namespace eaves::report::compared {

/// The answer: how much faster or slower B is, and on which lines.
/// With what would settle it, if it is open.
std::string verdict_sentence(const analysis::Comparison& comparison);
std::string headline_of(const analysis::Comparison& comparison);

/// Empty unless the steps that ran without the profiler tell another story than the recorded ones.
std::string unprofiled_sentence(const analysis::Comparison& comparison);

/// "trace.json: NVIDIA A100, 8 ranks, 3 steps of 10.1 ms to 10.4 ms".
std::string subject_of(const analysis::ComparedJob& job);

std::string noise_sentence(const analysis::Comparison& comparison);

/// Empty unless a job has operators of known cost and no hardware limits to hold them against.
std::string missing_limits_sentence(const analysis::Comparison& comparison);

/// Empty unless one of the jobs has a peak.
std::string memory_sentence(const analysis::Comparison& comparison);

/// The name of a row for people: "waiting for input".
std::string label_of(const analysis::Change& change);

/// The share of the roofline and what bounds it, "62% compute"; with no limits, the achieved rate. Empty if not
/// modelled.
std::string place_of(const analysis::Share& share);

/// "+1.20 ms", "-850 ns", "0".
std::string signed_time(Nanoseconds time);
std::string signed_bytes(Bytes bytes);

/// "2.31x", "0.97x", "140x".
std::string format_factor(double factor);

/// The first `top` rows that hold any time, and one that sums the others. 0 keeps all.
std::vector<analysis::Change> leading_changes(const std::vector<analysis::Change>& changes, std::size_t top);

/// The same for a list of operators or shapes, but the rows that repeat budget lines are among the others.
std::vector<analysis::Change> leading_work(std::vector<analysis::Change> changes, std::size_t top);

}  // namespace eaves::report::compared
