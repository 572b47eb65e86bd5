// The flags and the output that `analyze`, `profile`, `demo`, `whatif` and `compare` share.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "command.h"
#include "eaves/analysis/analyze.h"
#include "output.h"

namespace eaves::cli {

/// Null if the flag is not given.
const Device* gpu_from(const Invocation& invocation, const std::string& flag);

Option salvage_option();

/// --step, --rank, --gpu and --machine.
std::vector<Option> selection_options();
/// A flag with `suffix` ("--step-a") overrides the plain one.
analysis::Options parse_selection(const Invocation& invocation, std::string_view suffix = {});

/// Those, the output options and --project.
std::vector<Option> analysis_options();

struct AnalysisRequest : OutputRequest {
  analysis::Options options;
};

/// Throws on a bad flag, so call it before anything slow.
AnalysisRequest parse_analysis_request(const Invocation& invocation);

void analyze_and_deliver(std::span<const std::filesystem::path> paths, const AnalysisRequest& request);

}  // namespace eaves::cli
