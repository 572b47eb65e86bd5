#include "plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "eaves/base/environment.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/record/tensorflow_threads.h"

namespace eaves::sweep {
namespace {

constexpr std::size_t kMostPoints = 1000;

record::Assignment assignment_of(const Settings& settings) {
  record::Assignment values;
  for (const auto& [axis, value] : settings) values[axis] = value;
  return values;
}

int count_of(const std::string& value) { return static_cast<int>(parse_integer(value).value_or(1)); }

std::string program_name(const std::string& word) { return std::filesystem::path(word).filename().string(); }

bool is_python(const std::string& word) {
  const std::string name = program_name(word);
  return name.starts_with("python") && name.find_first_not_of("0123456789.t", 6) == std::string::npos;
}

bool is_launcher(const std::string& word) {
  return program_name(word) == "torchrun" || word == "torch.distributed.run" || word == "torch.distributed.launch";
}

/// Puts torchrun, from the job's own interpreter, in front of that interpreter.
void wrap_in_torchrun(process::Launch& launch, const std::string& ranks) {
  std::vector<std::string>& argv = launch.argv;
  const auto python = std::ranges::find_if(argv, is_python);
  if (python == argv.end() || std::ranges::any_of(argv, is_launcher)) {
    throw UsageError(
        "--ranks starts torchrun itself, and needs a command like `python train.py` or `python -m train`.\nTo keep a "
        "launcher of your own, put {ranks} in it, as in `torchrun --nproc-per-node {ranks} train.py`");
  }
  // With --no-python the interpreter's own flags pass through, and `--` hides the script's flags from torchrun.
  const std::vector<std::string> torchrun{*python,
                                          "-m",
                                          "torch.distributed.run",
                                          "--nnodes=1",
                                          "--nproc-per-node=" + ranks,
                                          "--rdzv-backend=c10d",
                                          "--rdzv-endpoint=127.0.0.1:0",
                                          "--local-addr=127.0.0.1",
                                          "--no-python",
                                          "--"};
  argv.insert(python, torchrun.begin(), torchrun.end());
  launch.environment["GLOO_SOCKET_IFNAME"] = "lo";
  launch.environment["NCCL_SOCKET_IFNAME"] = "lo";
}

/// `cuda:N` counts among the GPUs that this program may use, which a scheduler may have narrowed.
std::string visible_gpu(const std::string& number) {
  const auto listed = environment_variable("CUDA_VISIBLE_DEVICES");
  if (!listed) return number;
  std::int64_t index = 0;
  for (const std::string_view gpu : split_list(*listed)) {
    if (parse_integer(number) == index++ && !gpu.empty()) return std::string(gpu);
  }
  throw UsageError(fmt::format("there is no cuda:{} while CUDA_VISIBLE_DEVICES is '{}'", number, *listed));
}

/// For a job that takes a GPU whenever it sees one.
void show_only(process::Launch& launch, const std::string& device) {
  constexpr std::string_view kNumbered = "cuda:";
  if (device == "cpu") {
    launch.environment["CUDA_VISIBLE_DEVICES"] = "";
  } else if (device.starts_with(kNumbered) && parse_integer(device.substr(kNumbered.size()))) {
    launch.environment["CUDA_VISIBLE_DEVICES"] = visible_gpu(device.substr(kNumbered.size()));
  } else if (device != "cuda") {
    throw UsageError(fmt::format("to run on '{}', put {{device}} in the command, as in --device {{device}}", device));
  }
}

}  // namespace

std::vector<Settings> cross_product(std::span<const record::Parameter> axes) {
  std::vector<Settings> points(1);
  for (const record::Parameter& axis : axes) {
    if (points.size() * axis.values.size() > kMostPoints) {
      throw UsageError(fmt::format("the sweep has more than {} points; give fewer values", format_count(kMostPoints)));
    }
    std::vector<Settings> longer;
    for (const Settings& point : points) {
      for (const std::string& value : axis.values) longer.emplace_back(point).push_back({axis.name, value});
    }
    points = std::move(longer);
  }
  return points;
}

record::Parameter doubling_threads(int cpus) {
  record::Parameter axis{.name = kThreadsAxis};
  for (int threads = 1; threads < cpus; threads *= 2) axis.values.push_back(std::to_string(threads));
  axis.values.push_back(std::to_string(cpus));
  return axis;
}

std::vector<process::Launch> plan_launches(std::span<const record::Parameter> axes,
                                           std::span<const std::string> command, int cpus,
                                           std::optional<int> threads_a_rank) {
  for (const record::Parameter& axis : axes) {
    if (axis.name == kRanksAxis && !threads_a_rank) {
      // Left alone, torchrun would give one rank every core, and several ranks one each.
      threads_a_rank = std::max(1, cpus / count_of(std::ranges::max(axis.values, {}, count_of)));
    }
    if (!is_concurrency(axis.name) && axis.name != kDeviceAxis) {
      record::require_mentioned({&axis, 1}, command);
    }
  }
  std::vector<process::Launch> launches;
  for (const Settings& settings : cross_product(axes)) {
    process::Launch launch{.argv = record::substitute(command, assignment_of(settings))};
    const auto ranks = value_on(settings, kRanksAxis);
    if (const auto threads = value_on(settings, kThreadsAxis)) {
      launch.environment = record::thread_environment(count_of(*threads));
    } else if (ranks) {
      launch.environment = record::thread_environment(threads_a_rank.value_or(1));
    }
    if (ranks && value_on(settings, kNodesAxis) && !record::mentions(command, kRanksAxis))
      throw UsageError(
          "with --nodes, put {ranks} in the command, as in `torchrun --nnodes {nodes} --nproc-per-node {ranks}`");
    if (ranks && !record::mentions(command, kRanksAxis)) wrap_in_torchrun(launch, *ranks);
    if (const auto device = value_on(settings, kDeviceAxis); device && !record::mentions(command, kDeviceAxis)) {
      show_only(launch, *device);
    }
    launches.push_back(std::move(launch));
  }
  return launches;
}

process::Launch with_tensorflow_threads(process::Launch launch) {
  if (const auto threads = launch.environment.find("OMP_NUM_THREADS"); threads != launch.environment.end()) {
    launch.environment[record::kIntraOpVariable] = launch.environment[record::kInterOpVariable] = threads->second;
  }
  return launch;
}

std::vector<std::string> plan_traces(std::span<const record::Parameter> axes, std::span<const std::string> paths) {
  const std::vector<Settings> points = cross_product(axes);
  const auto in_paths = [&](const record::Parameter& axis) { return record::mentions(paths, axis.name); };
  const auto settled = [&](const record::Parameter& axis) { return axis.values.size() == 1 || in_paths(axis); };
  if (paths.size() == 1 && std::ranges::all_of(axes, settled)) {
    std::vector<std::string> filled;
    filled.reserve(points.size());
    for (const Settings& settings : points)
      filled.push_back(record::substitute(paths, assignment_of(settings)).front());
    return filled;
  }
  if (paths.size() != points.size() || std::ranges::any_of(axes, in_paths)) {
    throw UsageError(fmt::format(
        "the sweep has {} and {}. Give one path for each point, in order, or one path that holds every axis, as in "
        "'traces/{{{}}}.json'.\nTo run a command, put `--` before it",
        counted(std::ssize(points), "point"), counted(std::ssize(paths), "path"), axes.back().name));
  }
  return {paths.begin(), paths.end()};
}

std::optional<bool> names_gpu(std::string_view device) {
  if (device == "cpu") return false;
  if (device.starts_with("cuda") || device.starts_with("gpu")) return true;
  return std::nullopt;
}

}  // namespace eaves::sweep
