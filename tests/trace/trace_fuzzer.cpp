// Any bytes give an Error or a trace, and any trace can be analysed and reported, with a budget that adds up.
// The same goes for a memory snapshot.
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "eaves/report/memory_report.h"
#include "eaves/report/profile_report.h"
#include "eaves/trace/reader.h"
#include "findings/findings.h"
#include "rank.h"
#include "ranks/stragglers.h"
#include "whatif/replayed_job.h"

namespace {

using namespace eaves;

void require(bool condition) {
  if (!condition) std::abort();
}

void check(const analysis::RankProfile& rank) {
  for (const analysis::OperatorRow& row : rank.operators) require(row.self.cpu >= 0 && row.self.gpu >= 0);
  for (const analysis::GpuSummary& gpu : rank.gpus)
    require(gpu.exposed_communication <= gpu.busy && gpu.busy <= gpu.span);
  for (const analysis::Step& step : rank.steps) {
    if (rank.steps.size() == 1 && rank.gpus.empty() && !rank.mean_step.on_gpu())
      require(total(step.budget.lines()) == step.duration);
  }
}

void check_snapshot(std::string_view content) {
  std::optional<trace::Snapshot> snapshot;
  try {
    snapshot = trace::parse_snapshot(content);
  } catch (const Error&) {
    return;
  }
  const analysis::SnapshotUse use = analysis::analyze_snapshot(*std::move(snapshot), "fuzz.pickle");
  require(!report::to_json(use).empty() && !report::summary_text(use, {}).empty() && !report::to_html(use).empty());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view content(reinterpret_cast<const char*>(data), size);
  if (content.starts_with('\x80')) check_snapshot(content);
  std::optional<trace::Trace> trace;
  try {
    // Small batches put cuts between events, as a large file has.
    trace = trace::parse_trace(content, {.batch_bytes = std::size_t{128} << (size % 6), .salvage = true});
  } catch (const Error&) {
    return 0;
  }
  analysis::Profile profile;
  analysis::JobTasks tasks;
  for (const int rank : {0, 1}) {
    analysis::AnalyzedTrace analyzed = analysis::analyze_trace(*trace, "fuzz.json", {}, rank == 0, 1);
    profile.ranks.emplace_back(std::move(analyzed.profile)).rank = rank;
    tasks.recorded.push_back(std::move(analyzed.tasks));
  }
  check(profile.ranks[0]);
  analysis::match_collectives(profile);
  const analysis::ReplayedJob job(std::move(tasks), profile);
  analysis::add_findings(job.recorded(), 1, profile);
  require(!report::to_json(profile).empty() && !report::summary_text(profile, {}).empty());
  for (const std::string_view name : report::detail_names()) report::detail_text(profile, name, 5, {});
  return 0;
}
