#include "replayed_job.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "critical_path.h"
#include "source_tables.h"
#include "stages.h"

namespace eaves::analysis {
namespace {

void add_replay(const Predictor& predictor, Profile& profile) {
  const Job& job = predictor.job();
  const Playback playback = job.play(job.no_change());
  Replay& replay = profile.replay;
  replay = {.recorded = total(job_budget(profile).lines()),
            .replayed = std::llround(playback.step),
            .profiler = std::llround(playback.step - predictor.baseline()),
            .critical_path = critical_path(job, playback)};
  for (const PathEntry& entry : replay.critical_path)
    replay.unexplained += entry.kind == PathKind::Unexplained ? entry.time : 0;
  for (std::size_t at = 0; at < profile.ranks.size(); ++at) {
    RankProfile& rank = profile.ranks[at];
    rank.sources = source_tables(job, playback, at);
    rank.stages = pipeline_stages(job.ranks()[at]);
    if (rank.timeline && at == 0) add_to_timeline(job, playback, at, *rank.timeline);
  }
  if (100 * std::abs(replay.replayed - replay.recorded) <= replay.recorded) return;
  profile.warnings.push_back(
      {"replay_differs",
       fmt::format("with no change the step replays in {}, not the recorded {}, so gains are less sure",
                   format_time(replay.replayed), format_time(replay.recorded))});
}

}  // namespace

ReplayedJob::ReplayedJob(JobTasks tasks, Profile& profile) {
  add_replay(recorded_.emplace(profile, std::move(tasks.recorded)).predictor, profile);
  if (tasks.offloaded.size() == profile.ranks.size()) offloaded_.emplace(profile, std::move(tasks.offloaded));
  for (RankProfile& rank : profile.ranks)
    std::erase_if(rank.collectives, [](const CollectiveCall& call) { return !call.selected; });
}

}  // namespace eaves::analysis
