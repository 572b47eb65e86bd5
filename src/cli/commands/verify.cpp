#include <fmt/core.h>

#include <unistd.h>
#include <filesystem>

#include <cmath>

#include "cluster_flags.h"
#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"
#include "eaves/base/json.h"
#include "eaves/base/quantity.h"
#include "eaves/base/stored.h"
#include "eaves/base/text.h"
#include "eaves/base/units.h"
#include "eaves/report/verify_report.h"
#include "model_flags.h"
#include "output.h"

namespace eaves::cli {
namespace {

constexpr int kMostRanks = 64;

/// The plan has its cluster in it, so flags can only confirm that.
void check_cluster(const Invocation& invocation, const Cluster& planned, const std::string& path) {
  Cluster named = invocation.has("--cluster") ? named_cluster(invocation) : planned;
  apply_cluster_flags(invocation, named);
  if (named.nodes != planned.nodes || named.per_node != planned.per_node) {
    throw Error(fmt::format("{} was made for {} of {}, and the flags describe {} of {}", path,
                            counted(planned.nodes, "node"), counted(planned.per_node, "device"),
                            counted(named.nodes, "node"), counted(named.per_node, "device")));
  }
}

void check_room(const Json& document, int ranks, const plan::VerifyRequest& request) {
  if (ranks > kMostRanks) {
    throw Error(
        fmt::format("{} needs {} ranks, and verify starts at most {}; plan for fewer devices to check the model",
                    request.plan_file, format_count(ranks), kMostRanks));
  }
  // The ranks take plain SGD steps, which keep no state.
  const double each =
      document["peak_bytes"].number().value_or(0) - document["memory"]["optimizer_bytes"].number().value_or(0);
  const Bytes memory = Bytes{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  if (!request.on_gpus && memory > 0 && each * ranks > static_cast<double>(memory)) {
    throw Error(fmt::format(
        "{} needs {} of memory for its {}, and this machine has {}; to check the model, plan it with "
        "fewer layers or a smaller --batch or --seq",
        request.plan_file, format_bytes(std::llround(each * ranks)), counted(ranks, "rank"), format_bytes(memory)));
  }
}

void check_plan(const Invocation& invocation, const plan::VerifyRequest& request) {
  const std::string& path = request.plan_file;
  const Json document = Json::parse(read_file(path, {"a plan", 256}), path);
  if (document["format"].text() != kPlanFormat.name) return;  // The reader says why.
  refuse_newer(document, kPlanFormat, path);
  const Cluster planned = read_cluster(document["cluster"], path);
  check_cluster(invocation, planned, path);
  if (document["model"]["runnable"].boolean() == true) check_room(document, planned.devices(), request);
}

plan::VerifyRequest verify_request(const Invocation& invocation) {
  plan::VerifyRequest request{.model = model_from(invocation, 1), .plan_file = invocation.value("--plan").value_or("")};
  std::error_code ignored;
  if (const auto config = std::filesystem::path(request.model.model) / "config.json";
      std::filesystem::exists(config, ignored))
    request.model.model = config.string();
  if (!contains(request.model.model, ".py:") && !request.model.model.ends_with(".json")) {
    throw UsageError(fmt::format(
        "verify runs a module, so MODEL is file.py:function or a Hugging Face config; not '{}'", request.model.model));
  }
  if (request.plan_file.empty()) throw UsageError("--plan FILE is needed; `eaves plan MODEL -o FILE` writes one");
  request.steps = invocation.integer("--steps", request.steps, 2);
  const std::string device = invocation.value("--device").value_or("cpu");
  if (device != "cpu" && device != "cuda")
    throw UsageError(fmt::format("--device takes cpu or cuda, not '{}'", device));
  request.on_gpus = device == "cuda";
  if (const auto text = invocation.value("--timeout")) {
    request.timeout_seconds = parse_seconds(*text).value_or(0);
    if (request.timeout_seconds < 1 || request.timeout_seconds > 1e6) {
      throw UsageError(fmt::format("--timeout takes a time from 1s, as in 90s or 5min; not '{}'", *text));
    }
  }
  if (const auto text = invocation.value("--tolerance")) {
    request.tolerance = parse_number(*text);
    if (!(request.tolerance >= 0))
      throw UsageError(fmt::format("--tolerance takes a number, as in 1e-6; not '{}'", *text));
  }
  return request;
}

int run_verify(const Invocation& invocation) {
  const plan::VerifyRequest request = verify_request(invocation);
  const auto json = invocation.value("--json");
  check_plan(invocation, request);
  const plan::Verification result = plan::verify(request);
  fmt::print("{}", json == "-" ? report::to_json(result) : report::summary_text(result, terminal_style()));
  if (json && json != "-") write_file(*json, report::to_json(result));
  return result.passed() ? 0 : kGateTripped;
}

}  // namespace

Command verify_command() {
  std::vector<Option> options{
      {"--plan", "FILE", "a plan from `eaves plan -o`; it also gives the default --batch, --seq and --dtype"},
      {"--steps", "N", "optimizer steps to compare (default 3)"},
      {"--tolerance", "X", "the largest relative error that passes (default: 1e-9 in fp64, 1e-3 in fp32, else 0.1)"},
      {"--device", "NAME", "cpu (the default, with gloo) or cuda (NCCL, with a GPU for each rank)", {"cpu", "cuda"}},
      {"--timeout", "TIME", "how long a collective may wait for a rank (default 10min)"},
      {"--json", "FILE", "write the result; - prints it instead of the text"},
  };
  for (const std::vector<Option>& more : {model_options(), cluster_options()}) {
    options.insert(options.end(), more.begin(), more.end());
  }
  return {.name = "verify",
          .summary = "Run a plan on this machine, and compare it with one process",
          .examples = "eaves verify model.py:build --plan plan.json",
          .operand_name = "MODEL",
          .options = std::move(options),
          .run = run_verify};
}

}  // namespace eaves::cli
