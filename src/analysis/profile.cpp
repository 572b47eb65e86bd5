#include "eaves/analysis/profile.h"

#include <algorithm>

namespace eaves::analysis {

const DeviceMemory* working_memory(const RankProfile& rank) {
  const auto size = [](const DeviceMemory& memory) { return memory.peak.value_or(memory.growth); };
  // ROCm numbers a GPU differently in its kernels and in its allocations, so the names cannot be matched.
  const DeviceMemory* fullest = nullptr;
  for (const DeviceMemory& memory : rank.memory) {
    if ((memory.device != "cpu") != rank.mean_step.on_gpu()) continue;
    if (fullest == nullptr || size(memory) > size(*fullest)) fullest = &memory;
  }
  return fullest;
}

Budget job_budget(const Profile& profile) {
  std::vector<const Budget*> budgets;
  budgets.reserve(profile.ranks.size());
  for (const RankProfile& rank : profile.ranks) budgets.push_back(&rank.mean_step.budget);
  return mean_of(budgets);
}

const DeviceMemory* fullest_memory(const Profile& profile) {
  const DeviceMemory* fullest = nullptr;
  for (const RankProfile& rank : profile.ranks) {
    const DeviceMemory* memory = working_memory(rank);
    if (memory == nullptr || !memory->peak) continue;
    if (fullest == nullptr || memory->peak > fullest->peak) fullest = memory;
  }
  return fullest;
}

std::optional<Nanoseconds> unprofiled_step(const Profile& profile) {
  Nanoseconds sum = 0;
  for (const RankProfile& rank : profile.ranks) {
    if (!rank.overhead) return std::nullopt;
    sum += rank.overhead->unprofiled_step;
  }
  return sum / std::ssize(profile.ranks);
}

std::optional<Nanoseconds> pipeline_bubble(const RankProfile& rank) {
  std::optional<Nanoseconds> sum;
  for (const CollectiveCall& call : rank.collectives) {
    if (call.kind != "send_recv" || !call.budgeted) continue;
    if (!call.waiting) return std::nullopt;
    sum = sum.value_or(0) + std::min(call.exposed, *call.waiting);
  }
  return sum ? std::optional(*sum / rank.mean_step.steps) : std::nullopt;
}

bool is_sampled(const RankProfile& rank) {
  return std::ranges::any_of(rank.steps, [](const Step& step) { return step.is_timed() && !step.budgeted; });
}

std::string_view processor_of(const RankProfile& rank) {
  if (!rank.mean_step.on_gpu()) return "CPU";
  const auto is_tpu = [](const GpuSummary& gpu) { return gpu.name && gpu.name->starts_with("TPU"); };
  return std::ranges::any_of(rank.gpus, is_tpu) ? "TPU" : "GPU";
}

std::string processor_model(const RankProfile& rank) {
  if (rank.roofline.ceilings) return rank.roofline.ceilings->name;
  const auto gpu = std::ranges::find(rank.gpus, rank.mean_step.device, &GpuSummary::device);
  return gpu != rank.gpus.end() && gpu->name ? *gpu->name : std::string(processor_of(rank));
}

std::string device_label(const RankProfile& rank, std::string_view device) {
  std::string label(device);
  if (label.starts_with("gpu") && processor_of(rank) == "TPU") label.replace(0, 3, "tpu");
  return label;
}

}  // namespace eaves::analysis
