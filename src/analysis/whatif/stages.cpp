#include "stages.h"

#include <cmath>
#include <map>
#include <set>

#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

struct StagePass {
  std::optional<std::int64_t> stage;
  bool forward = false;
  std::int64_t micro_batch = 0;
};

/// "PP:2F0" is stage 2's forward pass of micro-batch 0. B is a backward pass, and I and W are its two halves. GPipe's
/// "Forward 0" and "Backward 0" name no stage.
std::optional<StagePass> parse_pass(std::string_view name) {
  for (const std::string_view word : {"Forward ", "Backward "}) {
    const auto number = name.starts_with(word) ? parse_integer(name.substr(word.size())) : std::nullopt;
    if (number) return StagePass{std::nullopt, word[0] == 'F', *number};
  }
  constexpr std::string_view kPrefix = "PP:";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.remove_prefix(kPrefix.size());
  const std::size_t letter = name.find_first_of("FBIW");
  if (letter == std::string_view::npos) return std::nullopt;
  const auto stage = parse_integer(name.substr(0, letter));
  const auto micro_batch = parse_integer(name.substr(letter + 1));
  return stage && micro_batch ? std::optional(StagePass{stage, name[letter] == 'F', *micro_batch}) : std::nullopt;
}

}  // namespace

std::vector<PipelineStage> pipeline_stages(const JobRank& rank) {
  const RankTasks& tasks = rank.tasks;
  std::vector<std::optional<StagePass>> passes;
  bool numbered = false;
  for (const NameNode& call : tasks.calls) {
    const auto own = call.is_range ? parse_pass(tasks.names[call.name]) : std::nullopt;
    numbered = numbered || (own && own->stage);
    passes.push_back(own || call.parent == kNone ? own : passes[call.parent]);
  }
  const auto is_message = [](const CollectiveCall& call) { return call.kind == "send_recv"; };
  if (!numbered && std::ranges::none_of(rank.profile->collectives, is_message)) return {};

  std::map<std::optional<std::int64_t>, std::pair<PipelineStage, std::set<std::int64_t>>> found;
  for (Index at = 0; at < tasks.activities.size(); ++at) {
    const Activity& activity = tasks.activities[at];
    const std::optional<StagePass> pass = activity.call == kNone ? std::nullopt : passes[activity.call];
    if (!pass || pass->stage.has_value() != numbered || activity.line == Line::Communication ||
        activity.has(mark::kOnDevice) != rank.profile->mean_step.on_gpu())
      continue;
    auto& [stage, micro_batches] = found[pass->stage];
    micro_batches.insert(pass->micro_batch);
    (pass->forward ? stage.forward : stage.backward) += tasks.usage[at].time;
  }
  std::vector<PipelineStage> stages;
  for (const auto& [number, sums] : found) {
    const auto a_step = [&](Nanoseconds sum) { return std::llround(rank.a_step(static_cast<double>(sum))); };
    stages.push_back({number, std::ssize(sums.second), a_step(sums.first.forward), a_step(sums.first.backward)});
  }
  return stages;
}

}  // namespace eaves::analysis
