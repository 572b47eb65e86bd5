// Detects late ranks, and collectives and messages that hold the step up.
#include <map>
#include <tuple>

#include "eaves/base/statistics.h"
#include "evidence.h"

namespace eaves::analysis {
namespace {

/// Some rank is always last. It is a straggler only if it is last at a cost well above an even share.
bool stands_out(const Profile& profile, const Straggler& straggler) {
  Nanoseconds others = 0;
  for (const Straggler& other : profile.stragglers) others += other.rank == straggler.rank ? 0 : other.waiting;
  return straggler.waiting >= 2 * (others / (std::ssize(profile.ranks) - 1));
}

/// The late rank does the work that delays it as fast as the median other rank.
Scenario catch_up(const Job& job, int late, Line cause) {
  const bool on_host = cause >= Line::Synchronization;
  double own = 0;
  std::vector<double> others;
  for (const JobRank& rank : job.ranks()) {
    double time = 0;
    for (Index at = 0; at < rank.tasks.activities.size(); ++at) {
      const Line line = rank.tasks.activities[at].line;
      if (on_host ? line >= Line::Synchronization : line == cause)
        time += rank.a_step(static_cast<double>(rank.tasks.usage[at].time));
    }
    (rank.profile->rank == late ? own : others.emplace_back()) = time;
  }
  const double usual = low_median(others);
  if (own <= usual || cause == Line::Communication) return {};
  constexpr EnumArray<Line, std::string_view, kLines.size()> kWork{
      {"compute", "", "copies", "gaps", "input", "host", "host", "host"}};
  return faster("rank:" + std::to_string(late) + ':' + std::string(kWork[cause]),
                Estimate::exactly(usual > 0 ? own / usual : kGone));
}

void add_stragglers(const JobStep& step, std::vector<Problem>& problems) {
  for (const Straggler& straggler : step.profile.stragglers) {
    if (!step.is_worth(straggler.exposed) || !stands_out(step.profile, straggler)) continue;
    const std::optional<Line> cause = straggler.lateness.line;
    problems.push_back({FindingKind::Straggler, StragglerWait{&straggler, !cause && step.first().mean_step.steps == 1},
                        cause ? catch_up(step.job, straggler.rank, *cause) : Scenario(), straggler.rank});
  }
}

/// The factors are assumed, and leave room for latency and for the work that each remedy adds.
Problem exposed_collective(const JobStep& step, const std::string& kind, Nanoseconds exposed) {
  using enum CommunicationWait::Remedy;
  constexpr double kManyCalls = 32;
  constexpr Bytes kSmallMessage = 256 * kKiB;
  CommunicationWait wait{kind, exposed};
  std::vector<Bytes> sizes;
  Nanoseconds time = 0;
  Nanoseconds in_fp32 = 0;
  Nanoseconds gained_by_prefetching = 0;
  for (const CollectiveCall& call : step.first().collectives) {
    if (call.kind != kind || !call.budgeted) continue;
    wait.calls += 1.0 / step.first().mean_step.steps;
    sizes.push_back(call.bytes.value_or(0));
    time += call.duration;
    in_fp32 += call.dtype == DType::Float32 ? call.duration : 0;
    if (!call.prefetched.has_value() || 10 * call.exposed <= call.duration) continue;
    wait.late += 1.0 / step.first().mean_step.steps;
    if (wait.latest == nullptr || call.exposed > wait.latest->exposed) wait.latest = &call;
    if (call.prefetched == true) continue;
    wait.not_prefetched += 1.0 / step.first().mean_step.steps;
    gained_by_prefetching += call.exposed / step.first().mean_step.steps;
  }
  const auto time_where = [&](auto test) {
    return step.job.time_in([&](const RankTasks& tasks, const Activity& activity) {
      return activity.line == Line::Communication && tasks.names[activity.name] == kind && test(activity.phase);
    });
  };
  const bool reduces_gradients =
      (kind == "all_reduce" || kind == "reduce_scatter") &&
      time_where([](Phase phase) { return phase == Phase::Forward; }) < time_where([](Phase) { return true; }) / 4;
  Estimate factor{1, 1.5, 3};
  if (wait.calls >= kManyCalls && low_median(sizes) < kSmallMessage) {
    std::tie(wait.remedy, factor) = std::pair(Bucket, Estimate{1.5, 4, 20});
  } else if (reduces_gradients) {
    std::tie(wait.remedy, factor) =
        2 * in_fp32 > time ? std::pair(Compress, Estimate{1.2, 1.8, 2}) : std::pair(Accumulate, Estimate{1.5, 2, 2});
  } else if (step.first().mean_step.on_gpu() && wait.not_prefetched > 2 && 2 * gained_by_prefetching > exposed) {
    wait.remedy = Prefetch;  // Nothing can hide the first gather of each pass, and on a CPU FSDP waits for every one.
  } else if (kind == "all_gather" && time_where([](Phase phase) { return phase == Phase::Backward; }) > 0) {
    std::tie(wait.remedy, factor) = std::pair(KeepGathered, Estimate{1.2, 1.8, 2});
  }
  return {FindingKind::ExposedCommunication, wait, faster("collective:" + kind, factor)};
}

void add_exposed_collective(const JobStep& step, std::vector<Problem>& problems) {
  std::map<std::string, Nanoseconds> on_path;
  for (const PathEntry& entry : step.profile.replay.critical_path) {
    if (entry.kind == PathKind::Communication && entry.rank) on_path[entry.name] += entry.time;
  }
  if (step.time_marked(mark::kBufferBroadcast) > 0) on_path.erase("broadcast");
  const auto longest = std::ranges::max_element(on_path, {}, [](const auto& each) { return each.second; });
  if (longest != on_path.end()) problems.push_back(exposed_collective(step, longest->first, longest->second));
}

/// PCIe 3.0 x16 and a 100 Gb/s network each carry about 10 GB/s, and GPUs seldom have less between them.
void add_slow_link(const JobStep& step, std::vector<Problem>& problems) {
  constexpr Bytes kLargeMessage = 4 * kMiB;
  constexpr double kSlowBytesPerSecond = 5e9;
  constexpr Estimate kUsualBytesPerSecond{6e9, 10e9, 50e9};
  const Collective* fastest = nullptr;
  for (const Collective& collective : step.profile.collectives) {
    if (collective.bytes < kLargeMessage || collective.bus_bytes_per_second <= 0) continue;
    if (fastest == nullptr || collective.bus_bytes_per_second > fastest->bus_bytes_per_second) fastest = &collective;
  }
  if (fastest == nullptr || fastest->bus_bytes_per_second >= kSlowBytesPerSecond || !step.first().mean_step.on_gpu())
    return;
  Estimate factor = kUsualBytesPerSecond * (1 / fastest->bus_bytes_per_second.value_or(1));
  if (!fastest->transfer) factor.low = 1;  // It may all be waiting for another rank.
  problems.push_back({FindingKind::SlowLink, SlowLink{fastest}, faster("communication", factor)});
}

PipelineBubble describe_bubble(const Profile& profile, double waiting) {
  constexpr double kUneven = 1.2;
  const auto work_of = [](const RankProfile& rank) {
    double time = 0;
    for (const PipelineStage& stage : rank.stages) time += static_cast<double>(stage.forward + stage.backward);
    return time;
  };
  const RankProfile& slowest = *std::ranges::max_element(profile.ranks, {}, work_of);
  if (slowest.stages.empty()) return {waiting};
  double mean = 0;
  for (const RankProfile& rank : profile.ranks) mean += work_of(rank) / static_cast<double>(profile.ranks.size());
  const double ratio = work_of(slowest) / std::max(mean, 1.0);
  return {waiting, slowest.stages.front().micro_batches, ratio > kUneven ? &slowest : nullptr, ratio};
}

}  // namespace

void detect_communication(const JobStep& step, std::vector<Problem>& problems) {
  add_stragglers(step, problems);
  add_exposed_collective(step, problems);
  add_slow_link(step, problems);
  const auto is_message = [](const RankTasks& /*tasks*/, const Activity& activity) {
    return activity.has(mark::kMessage);
  };
  if (const double waiting = step.job.time_in(is_message, &Usage::waiting); waiting > 0)
    problems.push_back(
        {FindingKind::PipelineBubble, describe_bubble(step.profile, waiting), faster("bubble", {1.1, 1.8, 2})});
  if (const double time = step.time_in([](const Activity& activity) {
        return activity.has(mark::kBufferBroadcast) && !activity.has(mark::kOnDevice);
      });
      time > 0)
    problems.push_back(
        {FindingKind::BufferBroadcast, BufferBroadcast{time}, faster("buffer_broadcast", Estimate::exactly(kGone))});
}

}  // namespace eaves::analysis
