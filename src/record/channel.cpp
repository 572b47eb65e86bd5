#include "eaves/record/channel.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "eaves/base/environment.h"
#include "eaves/base/json.h"
#include "eaves/base/json_writer.h"

namespace eaves::record {
namespace fs = std::filesystem;
namespace {

ProcessReport parse_report(const Json& json) {
  using enum ProcessReport::State;
  static const std::map<std::string, ProcessReport::State> states{{"saving", Saving}, {"provisional", Provisional},
                                                                  {"held", Held},     {"done", Done},
                                                                  {"spare", Spare},   {"failed", Failed}};
  const auto state = states.find(json["state"].text().value_or(""));
  ProcessReport report{.state = state == states.end() ? Waiting : state->second,
                       .rank = static_cast<int>(json["rank"].integer().value_or(0)),
                       .world_size = static_cast<int>(json["world_size"].integer().value_or(1)),
                       .step_source = parse_step_source(json["step_source"].text().value_or("")),
                       .steps_seen = static_cast<int>(json["steps_seen"].integer().value_or(0)),
                       .steps_saved = json["steps_saved"].integer(),
                       .saved_source = parse_step_source(json["saved_source"].text().value_or("")),
                       .failure = json["failure"].text().value_or("")};
  for (const Json& note : json["notes"].items()) report.notes.push_back(note.text().value_or(""));
  report.recording = json["state"].text() == "recording";
  for (const Json& gpu : json["gpus"].items()) {
    report.gpus.push_back({gpu["uuid"].text().value_or(""), gpu["visible"].text().value_or(""),
                           gpu["pci_order"].boolean().value_or(false)});
  }
  if (const Json run = json["unprofiled"]; run.present()) {
    report.unprofiled = {run["start_ns"].integer().value_or(0), run["end_ns"].integer().value_or(0),
                         static_cast<int>(run["steps"].integer().value_or(1))};
  }
  return report;
}

}  // namespace

std::string_view to_string(StepSource source) { return source == StepSource::Optimizer ? "optimizer" : "forward"; }

std::optional<StepSource> parse_step_source(std::string_view name) {
  for (const StepSource source : {StepSource::Optimizer, StepSource::Forward}) {
    if (name == to_string(source)) return source;
  }
  return std::nullopt;
}

Channel::Channel(const RecordRequest& request) {
  JsonWriter json;
  json.begin_object();
  json.field("skip", request.skip);
  json.field("steps", request.steps);
  json.field("step_source", request.step_source ? std::optional(to_string(*request.step_source)) : std::nullopt);
  json.field("finish", request.finish);
  json.field("pid", getpid());
  // A script may name a range after an argument. Only this user can read the scratch folder.
  const Secrets secrets = request.secrets_to_mask();
  json.key("secrets").begin_array();
  for (const std::string& secret : secrets.values()) json.value(secret);
  json.end_array();
  json.end_object();
  write_file(scratch_.path() / "request", json.take());
}

process::Launch Channel::inject(process::Launch job, const fs::path& folder) const {
  const fs::path site = package_.root() / "eaves/recorder/site";
  job.environment["PYTHONPATH"] = process::python_path_with(site);
  job.environment["EAVES_RECORD_CHANNEL"] = fs::absolute(scratch_.path()).string();
  job.environment["EAVES_RECORD_INTO"] = fs::absolute(folder).string();
  // Kineto logs its own stages above its errors, and on a machine with no GPU logs that as an error.
  if (!environment_variable("KINETO_LOG_LEVEL")) {
    job.environment.emplace("KINETO_LOG_LEVEL", "6");
  }
  return job;
}

JobReport Channel::read() const {
  JobReport report;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(scratch_.path(), error)) {
    report.ran_python = report.ran_python || path.filename() == "python";
    report.folder_taken = report.folder_taken || path.filename() == "taken";
    report.imported_torch = report.imported_torch || path.filename() == "torch";
    report.imported_tensorflow = report.imported_tensorflow || path.filename() == "tensorflow";
    if (path.extension() == ".json")
      report.processes.push_back(parse_report(Json::parse(read_file(path), path.string())));
  }
  std::ranges::stable_sort(report.processes, {}, &ProcessReport::rank);
  return report;
}

}  // namespace eaves::record
