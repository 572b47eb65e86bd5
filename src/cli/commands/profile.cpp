#include <fmt/core.h>

#include <cstdio>

#include "analysis_output.h"
#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/record/record.h"
#include "eaves/record/run_folder.h"
#include "eaves/report/memory_report.h"
#include "run_flags.h"

namespace eaves::cli {
namespace {

record::RecordRequest profile_request(const Invocation& invocation) {
  const bool json_on_stdout = invocation.value("--json") == "-";
  record::RecordRequest request{
      .job = {.argv = invocation.child,
              .output = json_on_stdout ? process::Output::ToStderr : process::Output::Inherit},
      .folder = invocation.value("--output"),
      .finish = invocation.has("--finish"),
      .sample = !invocation.has("--no-resources"),
      .notify = notify};
  // What may throw stays out of the braces: GCC 12 crashes while it unwinds a half-built nested aggregate.
  request.steps = invocation.integer("--steps", 3, 1);
  if (invocation.has("--skip")) request.skip = invocation.integer("--skip", 0, 0);
  request.step_source = parse_step_on(invocation);
  return request;
}

/// A snapshot that cannot be read must not hide how the job ended.
void explain_running_out(const std::filesystem::path& folder, const OutputRequest& output) {
  const std::vector<std::filesystem::path> snapshots = record::snapshots_in(folder);
  if (snapshots.empty()) return;
  notify(fmt::format("a request for GPU memory failed; `eaves memory {}` says more", snapshots.front().string()));
  try {
    const analysis::SnapshotUse use = analysis::analyze_snapshots({snapshots.data(), 1});
    fmt::print(output.json == "-" ? stderr : stdout, "{}", report::summary_text(use, terminal_style()));
  } catch (const Error& error) {
    notify(error.what());
  }
}

int run_profile(const Invocation& invocation) {
  AnalysisRequest analysis = parse_analysis_request(invocation);
  const record::Recording recording = record::record(profile_request(invocation));
  const record::Verdict& verdict = recording.verdict;
  if (!recording.traces.empty()) {
    notify(fmt::format("saved {} in {}", counted(std::ssize(recording.traces), "trace"), recording.folder.string()));
    if (!analysis.html) analysis.html = recording.folder / record::kReportFile;
    try {
      analyze_and_deliver(recording.traces, analysis);
    } catch (const Error& error) {
      if (!verdict.failed()) throw;
      notify(error.what());
    }
  }
  if (verdict.failed()) explain_running_out(recording.folder, analysis);
  static_cast<void>(std::fflush(stdout));  // How the job ended is said last, where it will be seen.
  if (verdict.failed()) throw Error(verdict.message);
  if (!verdict.message.empty()) notify(verdict.message);
  return 0;
}

}  // namespace

Command profile_command() {
  std::vector<Option> options{
      {"-o,--output", "DIR", "record into DIR (default: a new folder under eaves-runs)"},
      {"--skip", "N", "steps to run before recording (default 3; 5 on a GPU or under DDP)"},
      {"--steps", "N", "steps to record (default 3)"},
      {"--finish", "", "let the job run to its end and keep what it writes; by default it stops after the recording"},
      {"--no-resources", "", "do not sample CPU, memory and GPUs while the job runs"},
      step_on_option(),
  };
  for (Option& option : analysis_options()) options.push_back(std::move(option));
  return {.name = "profile",
          .summary = "Record a few steps of a PyTorch or TensorFlow job and analyse them",
          .examples =
              "eaves profile -- python train.py\n"
              "eaves profile --skip 20 --steps 5 -o run -- torchrun --nproc-per-node 8 train.py",
          .takes_child = true,
          .options = options,
          .run = run_profile};
}

}  // namespace eaves::cli
