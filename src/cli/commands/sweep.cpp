#include "eaves/sweep/sweep.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iostream>

#include "analysis_output.h"
#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/quantity.h"
#include "eaves/base/text.h"
#include "eaves/report/sweep_report.h"
#include "forecast.h"
#include "run_flags.h"

namespace eaves::cli {
namespace {

namespace fs = std::filesystem;
using sweep::PointStatus;
using sweep::SweepPoint;

std::optional<Nanoseconds> parse_timeout(const Invocation& invocation) {
  const auto text = invocation.value("--timeout");
  if (!text) return std::nullopt;
  const double time = parse_seconds(*text).value_or(0) * kSecond;
  if (!(time >= 1 && time < 1e18))
    throw UsageError(fmt::format("--timeout takes a time, as in 90, 90s or 5min, not '{}'", *text));
  return std::llround(time);
}

sweep::SweepRequest sweep_request(const Invocation& invocation) {
  using sweep::SweepRequest;
  SweepRequest request{.command = invocation.child,
                       .traces = invocation.operands,
                       .folder = invocation.value("--output"),
                       .skip = invocation.integer("--skip", SweepRequest::kDefaultSkip, 0),
                       .steps = invocation.integer("--steps", SweepRequest::kDefaultSteps, 1),
                       .timeout = parse_timeout(invocation),
                       .retry = invocation.has("--retry"),
                       .launcher = invocation.value("--launcher"),
                       .memory = parse_memory_limit(invocation)};
  for (const std::string axis : {sweep::kNodesAxis, sweep::kThreadsAxis, sweep::kRanksAxis, sweep::kDeviceAxis}) {
    const std::string flag = "--" + axis;
    if (const auto list = invocation.value(flag)) request.axes.push_back({axis, record::parse_values(*list, flag)});
  }
  std::ranges::move(record::parse_parameters(invocation.values("--param")), std::back_inserter(request.axes));
  request.step_source = parse_step_on(invocation);
  return request;
}

/// A line for each point that ends. Below them a terminal has a bar, and anything else gets the jobs' own output.
class Progress {
 public:
  void say(const std::string& message) const {
    fmt::print(stderr, "{}eaves: {}\n{}", bar_.empty() ? "" : kEraseLine, printable(message), bar_);
  }

  void starting(std::size_t index, std::size_t count, const SweepPoint& point) {
    constexpr std::size_t kWidth = 20;
    if (!on_terminal_) return;
    const std::size_t full = kWidth * index / count;
    // With wrapping off, a long line stays one line, and can be erased.
    bar_ = fmt::format("\x1b[?7l[{}{}] {}/{} {}\x1b[?7h", std::string(full, '#'), std::string(kWidth - full, '.'),
                       index + 1, count, printable(to_string(point.settings)));
    fmt::print(stderr, "{}", bar_);
  }

  void done(std::size_t index, std::size_t count, const SweepPoint& point, const fs::path& log) {
    if (!bar_.empty()) fmt::print(stderr, "{}", kEraseLine);
    bar_.clear();
    if (std::ifstream output(log); !on_terminal_ && output.peek() != EOF) {
      std::cerr << output.rdbuf();
      if (output.seekg(-1, std::ios::end).get() != '\n') std::cerr << '\n';  // As a job's progress bar ends.
    }
    std::string result =
        point.figures ? format_time(point.figures->step) + " per step" : report::status_text(point.status);
    if (point.resumed) result += point.figures ? ", from an earlier run" : ", in an earlier run; --retry runs it again";
    if (!point.figures && point.status != PointStatus::NotRun && !log.empty()) result += "; see " + log.string();
    say(fmt::format("{}/{} {}: {}", index + 1, count, to_string(point.settings), result));
  }

 private:
  static constexpr const char* kEraseLine = "\r\x1b[K";
  bool on_terminal_ = is_capable_terminal(STDERR_FILENO);
  std::string bar_;
};

int run_sweep(const Invocation& invocation) {
  AnalysisRequest output = parse_analysis_request(invocation);
  sweep::SweepRequest request = sweep_request(invocation);
  request.analysis = output.options;
  Progress progress;
  request.listener = {std::bind_front(&Progress::say, &progress), std::bind_front(&Progress::starting, &progress),
                      std::bind_front(&Progress::done, &progress)};
  const std::vector<int> further = forecast_nodes(invocation);
  sweep::Sweep sweep = run_sweep(std::move(request));
  add_forecasts(invocation, further, sweep);
  if (sweep.folder) {
    output.kept_json = *sweep.folder / record::kSweepFile;
    output.html = output.html.value_or(*sweep.folder / record::kReportFile);
  }
  deliver_result(sweep, output);
  static_cast<void>(std::fflush(stdout));
  if (sweep.interrupted) throw Error("the sweep was interrupted; run the same command here to resume it");
  if (std::ranges::find(sweep.points, PointStatus::Ok, &SweepPoint::status) != sweep.points.end()) return 0;
  throw Error(
      fmt::format("no point ran. {}: {}", to_string(sweep.points.front().settings), sweep.points.front().message));
}

}  // namespace

Command sweep_command() {
  return {.name = "sweep",
          .summary = "Run a job over threads, ranks, nodes, devices or parameters, and say how it scales",
          .examples =
              "eaves sweep --threads 1,2,4,8 -- python train.py\n"
              "eaves sweep --ranks 1,2 --param batch=16,32,64 -- python train.py --batch {batch}\n"
              "eaves sweep --param batch=4,8,16 'traces/bs{batch}.json.gz'",
          .operand_name = "TRACE...",
          .takes_child = true,
          .options =
              {
                  {"--threads", "N,N", "threads per rank (if nothing else is swept: 1, 2, 4 and so on)"},
                  {"--ranks", "N,N", "processes on this machine, started by torchrun"},
                  {"--nodes", "N,N", "values for {nodes}; the command runs once on each node, through srun"},
                  {"--launcher", "LINE", "runs the words after it on each of {nodes} nodes, in place of srun"},
                  {"--forecast", "N,N", "continue --nodes to these counts with the planner's estimates"},
                  {"--cluster", "NAME", "for --forecast: a preset or a cluster file (default: the GPU's usual node)"},
                  {"--device", "D,D", "values for {device}, such as cpu,cuda", {"cpu", "cuda"}},
                  {.names = "--param",
                   .value_name = "NAME=V,V",
                   .help = "values for {NAME}; give it once for each parameter",
                   .repeats = true},
                  {"-o,--output", "DIR", "record into DIR, and reuse its points (default: a folder under eaves-runs)"},
                  {"--timeout", "TIME", "give up on a point after this long: 90s, 5min"},
                  {"--retry", "", "rerun the points that failed in an earlier sweep"},
                  {"--skip", "N", "steps before recording; all but two of them are timed (default 10)"},
                  {"--steps", "N", "steps to record (default 2)"},
                  step_on_option(),
                  {"--memory", "SIZE", "the memory per rank, for estimating the largest batch (default: the device's)"},
                  {"--gpu", "NAME", "the GPU whose peaks the roofline uses; see `eaves machine --list-gpus`"},
                  {"--machine", "FILE", "measured peaks, from `eaves machine --json FILE` on the traces' machine"},
                  {"--json", "FILE", "write the whole result; - prints it instead of the text"},
                  {"--csv", "DIR", "write every table as a CSV file"},
                  {"--html", "FILE", "write the report to FILE instead of the sweep's folder"},
              },
          .run = run_sweep};
}

}  // namespace eaves::cli
