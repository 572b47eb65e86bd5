#include "run_keys.h"

#include "eaves/base/secrets.h"

namespace eaves::record {

void run_keys(KeyVisitor& out, const RecordRequest& request, const Recording& recording) {
  const Secrets secrets = request.secrets_to_mask();
  const auto name_of = [](const std::filesystem::path& trace) { return trace.filename().string(); };
  out.record("experiments.Run",
             "How a recording was made, and how it ended. `eaves profile` and `eaves.record` write it as `run.json`, "
             "which marks a folder as a run");
  out.format(kRunFormat);
  out.key("command", secrets.masked(request.job.argv), "The words of the job's command, with secrets masked");
  out.key("skip", request.skip, "The number of steps to run before the recording; null if it was left to eaves");
  out.key("steps", request.steps, "The number of steps to record");
  out.key("outcome", recording.verdict.outcome,
          "`complete`, `short` (the job ended well with fewer steps recorded than were asked for), `crashed`, "
          "`interrupted`, `recorder_failed`, `no_python`, `no_torch`, `no_steps`, `too_few_steps` (it ended before any "
          "step was recorded) or `timed_out`");
  out.key("message", secrets.masked(recording.verdict.message),
          "What happened and what to do about it; empty if the run is complete");
  out.key("traces", list_of(recording.traces, name_of), "The names of the traces in the folder, by rank");
}

}  // namespace eaves::record
