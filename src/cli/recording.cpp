#include "recording.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "cluster_flags.h"
#include "eaves/analysis/analyze.h"
#include "eaves/base/error.h"
#include "eaves/base/stored.h"
#include "eaves/base/text.h"
#include "eaves/model/graph_builder.h"

namespace eaves::cli {
namespace {

using analysis::Line;
using analysis::Phase;
using analysis::RankProfile;

double seconds_of(Nanoseconds time) { return static_cast<double>(time) / kSecond; }

cost::KernelWork call_of(const analysis::RooflinePoint& point) {
  cost::KernelWork work{.dtype = point.precision == "tf32" ? DType::Float32 : parse_dtype(point.precision),
                        .matrix_flops = point.matrix_flops / point.calls,
                        .vector_flops = (point.flops.value_or(point.matrix_flops) - point.matrix_flops) / point.calls,
                        .bytes = point.bytes.value_or(0) / point.calls,
                        .tf32 = point.precision == "tf32"};
  for (int family = 0; family <= static_cast<int>(ops::Family::Collective); ++family) {
    if (to_string(static_cast<ops::Family>(family)) == point.family) work.family = static_cast<ops::Family>(family);
  }
  return work;
}

/// For each class of kernel, the recorded time and the model's for the same calls on `device`.
std::array<std::pair<double, double>, 3> kernel_times(const RankProfile& rank, const Ceilings& device) {
  const cost::DeviceSpeed speed(device);
  std::array<std::pair<double, double>, 3> times{};
  for (const analysis::RooflinePoint& point : rank.roofline.points) {
    if (point.calls == 0 || !point.bytes) continue;
    const cost::KernelWork work = call_of(point);
    auto& [recorded, modelled] = times.at(plan::Measurements::class_of(work));
    recorded += seconds_of(point.time);
    modelled += point.calls * speed.seconds(work);
  }
  return times;
}

double modelled_seconds(const RankProfile& rank, const Ceilings& device) {
  double sum = 0;
  for (const auto& [recorded, modelled] : kernel_times(rank, device)) sum += modelled;
  return sum;
}

/// The device on which the kernels ran. A CPU's is the cluster's own, which has been measured for the same purpose.
const Ceilings& recorded_device(const Recording& recording, const Cluster& cluster) {
  const RankProfile& rank = recording.profile.ranks.front();
  if (rank.mean_step.on_gpu() == is_of_cpus(cluster)) {
    throw Error(fmt::format(
        "{} ran on a {}, so it says nothing of {}; give a --cluster of its kind, as `eaves cluster --measure` writes",
        recording.path, rank.mean_step.on_gpu() ? "GPU" : "CPU", cluster.device.name));
  }
  if (!rank.mean_step.on_gpu()) return cluster.device;
  if (rank.roofline.ceilings) return *rank.roofline.ceilings;
  throw Error(fmt::format("{}: {}", recording.path, rank.roofline.no_roof_reason));
}

plan::Measurements lent_measurements(const Recording& recording, const Ceilings& device) {
  const RankProfile& rank = recording.profile.ranks.front();
  plan::Measurements measured;
  const auto times = kernel_times(rank, device);
  for (std::size_t kind = 0; kind < times.size(); ++kind) {
    if (const auto [recorded, modelled] = times.at(kind); modelled > 0)
      measured.kernel_scales.at(kind) = recorded / modelled;
  }
  if (modelled_seconds(rank, device) == 0)
    throw Error(recording.path +
                " has no operator with known shapes, so it cannot calibrate kernels; record with `eaves profile`");
  Nanoseconds dispatch = -recording.profile.replay.profiler;
  for (const analysis::OperatorRow& row : rank.operators)
    dispatch += contains(row.name, "Synchronize") || row.kind == "annotation" ? 0 : row.step_self.cpu;
  if (rank.mean_step.on_gpu() && dispatch > 0 && rank.mean_step.launches > 0)
    measured.launch_seconds = seconds_of(dispatch) / rank.mean_step.launches;
  return measured;
}

plan::RecordedStep step_of(const Recording& recording, double kernel_scale) {
  const RankProfile& rank = recording.profile.ranks.front();
  const analysis::Budget& budget = rank.mean_step.budget;
  const auto kernels = [&](Phase phase) {
    const analysis::LineTimes& lines = budget.phases[phase];
    return (kernel_scale * seconds_of(lines[Line::Compute])) +
           seconds_of(lines[Line::Copies] + lines[Line::DeviceGaps]);
  };
  const analysis::LineTimes lines = budget.lines();
  const Nanoseconds host = lines[Line::Launching] + lines[Line::Python] + lines[Line::Synchronization];
  plan::RecordedStep step{.forward = kernels(Phase::Input) + kernels(Phase::Forward) + kernels(Phase::Other),
                          .backward = kernels(Phase::Backward),
                          .optimizer = kernels(Phase::Optimizer),
                          .host = seconds_of(std::max<Nanoseconds>(0, host - recording.profile.replay.profiler))};
  for (const analysis::RooflinePoint& point : rank.roofline.points) {
    if (point.matrix_flops == 0 || point.calls == 0) continue;
    step.matrix_work.push_back(call_of(point));
    step.matrix_work.back().matrix_flops = point.matrix_flops;
  }
  return step;
}

/// The most modules of one class that have one parent, and modules of their own.
int repeated_blocks(const RankProfile& rank) {
  std::map<std::pair<std::string_view, std::string_view>, int> siblings;
  int most = 1;
  for (const analysis::ModuleRow& row : rank.modules) {
    if (std::ranges::count(rank.modules, row.name, &analysis::ModuleRow::parent) == 0) continue;
    const std::string_view name = row.name;
    most = std::max(most, ++siblings[{row.parent, name.substr(std::min(name.size(), name.rfind(" (")))}]);
  }
  return most;
}

/// Equal blocks that hold the recorded weights and activations between them. A sample stands for the recorded batch.
void set_graph(const Recording& recording, int devices, plan::TrainingJob& job) {
  const RankProfile& rank = recording.profile.ranks.front();
  const analysis::DeviceMemory* memory = working_memory(rank);
  const auto bytes_of = [&](std::string_view role) {
    const auto found = std::ranges::find(memory->by_role, role, &analysis::MemoryOwner::name);
    return found == memory->by_role.end() ? 0 : found->bytes;
  };
  if (memory == nullptr || !memory->peak || bytes_of("parameters") == 0)
    throw Error(recording.path + " does not say how large its weights are; record a PyTorch job with `eaves profile`");
  const auto is_sharded = [](const analysis::CollectiveCall& call) {
    return call.budgeted && call.kind != "all_reduce" && call.kind != "broadcast" && call.kind != "barrier";
  };
  if (const auto call = std::ranges::find_if(rank.collectives, is_sharded); call != rank.collectives.end())
    throw Error(fmt::format("{} calls {}, so a rank may hold only part of the model; record one rank, or DDP",
                            recording.path, call->kind));

  const Bytes weights = bytes_of("parameters");
  const Bytes state = bytes_of("optimizer_state");
  const bool adam = std::ranges::any_of(rank.operators, [](const analysis::OperatorRow& row) {
    return row.name.starts_with("Optimizer.step#") && contains(row.name, "Adam");
  });
  job.optimizer = state == 0 ? plan::Optimizer::Sgd : adam ? plan::Optimizer::Adam : plan::Optimizer::Momentum;
  const Bytes trained = state == 0 ? weights : std::min(weights, adam ? state / 2 : state);
  const Bytes activations =
      std::max(memory->saved_for_backward, *memory->peak - weights - state - bytes_of("gradients"));

  const int blocks = repeated_blocks(rank);
  const auto elements = [](Bytes bytes, int parts) {
    return std::max<std::int64_t>(1, bytes / parts / static_cast<Bytes>(sizeof(float)));
  };
  model::GraphBuilder out(recording.path, DType::Float32);
  // Two more tensors of this size are in flight during the backward pass.
  int x = out.source(model::Role::Input, "batch", {devices, elements(activations, blocks + 2), 1}, DType::Float32);
  for (int block = 0; block < blocks; ++block) {
    const std::string path = fmt::format("blocks.{}", block);
    out.set_trainable(true);
    std::vector arguments{model::tensor(out.parameter(path + ".trained", {elements(trained, blocks)}))};
    out.set_trainable(false);
    if (trained < weights)
      arguments.push_back(model::tensor(out.parameter(path + ".frozen", {elements(weights - trained, blocks)})));
    out.enter(path, "Block");
    x = out.map(plan::RecordedStep::kOperator, x, std::move(arguments));
  }
  job.graph = std::move(out).finish(x);
  job.graph.notes.push_back(
      fmt::format("a sample is one recorded step's batch, and each device has one; the model is taken as {}, and its "
                  "parameters are counted in fp32",
                  counted(blocks, "block", "equal blocks")));
}

}  // namespace

std::optional<Recording> recording_from(const Invocation& invocation) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const bool is_the_model =
      invocation.operands.size() == 1 && fs::exists(fs::path(invocation.operands.front()) / kRunFile, ignored);
  const std::optional<std::string> path = is_the_model ? invocation.operands.front() : invocation.value("--calibrate");
  if (!path) return std::nullopt;
  for (const char* flag : {"--calibrate", "--batch", "--seq", "--dtype", "--optimizer", "--micro-batch", "--fp8",
                           "--compile", "--lora-rank", "--mtp", "--attention", "--loss-dtype"}) {
    if (is_the_model && invocation.has(flag))
      throw UsageError(fmt::format("{} does not apply to a recording, which is forecast as it ran", flag));
  }
  return Recording{*path, analysis::analyze(std::array{fs::path(*path)}), is_the_model};
}

Cluster named_cluster(const Invocation& invocation, const std::optional<Recording>& recording) {
  if (!recording || invocation.has("--cluster") || invocation.has("--gpu")) return named_cluster(invocation);
  const RankProfile& rank = recording->profile.ranks.front();
  return rank.mean_step.on_gpu() && rank.roofline.ceilings && !rank.roofline.ceilings->architecture.empty()
             ? usual_cluster(rank.roofline.ceilings->name)
             : named_cluster(invocation);
}

void apply_recording(const Recording& recording, const Cluster& cluster, plan::TrainingJob& job) {
  const RankProfile& rank = recording.profile.ranks.front();
  const Ceilings& device = recorded_device(recording, cluster);
  const bool moved = device.name != cluster.device.name;
  if (recording.is_the_model) {
    set_graph(recording, cluster.devices(), job);
    const double before = moved ? modelled_seconds(rank, device) : 0;
    job.measured = {.step = step_of(recording, before > 0 ? modelled_seconds(rank, cluster.device) / before : 1)};
  } else {
    job.measured = lent_measurements(recording, device);
    job.graph.notes.push_back(fmt::format("kernel, host and input times are calibrated on {}", recording.path));
  }
  job.measured.input_seconds = seconds_of(rank.mean_step.budget.lines()[Line::Input]);
  if (moved)
    job.graph.notes.push_back(fmt::format("{} ran on {}, so its kernels' times are scaled as the model scales them",
                                          recording.path, device.name));
}

}  // namespace eaves::cli
