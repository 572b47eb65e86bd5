#include "frameworks.h"

#include <fmt/format.h>

#include <algorithm>

#include "wording.h"

namespace eaves::report::estimated {
namespace {

using plan::Trainer;

std::string_view why_not(Trainer trainer, const Estimation& estimation, const Prediction& prediction) {
  const plan::JobLayout& layout = prediction.layout;
  const bool gathers_more = trainer == Trainer::TorchTitan && estimation.trainer != trainer && layout.zero == 2 &&
                            layout.shards() > 1 && layout.pp == 1 && prediction.micro_batches > 1;
  if (gathers_more) return "its FSDP gathers the weights for every micro-batch";
  return why_not_offered(trainer, layout, estimation.experts > 0, prediction.micro_batches);
}

FrameworkSettings best_for(Trainer trainer, const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  const auto settings_of = trainer == Trainer::Megatron ? megatron_settings : torchtitan_settings;
  const std::string_view reason = why_not(trainer, estimation, ranking.winner());
  if (reason.empty()) return settings_of(estimation, ranking.winner());

  const auto other = std::ranges::find_if(
      ranking.layouts, [&](const Prediction& each) { return each.fits && why_not(trainer, estimation, each).empty(); });
  const bool found = other != ranking.layouts.end();
  FrameworkSettings settings = settings_of(estimation, found ? *other : ranking.winner());
  if (!found) settings = {settings.key, settings.name, settings.version};
  settings.notes.insert(settings.notes.begin(),
                        fmt::format("{} cannot run the winner: {}.{}", settings.name, reason,
                                    found ? fmt::format(" This is {}, which takes {}.", name_of(other->layout),
                                                        format_seconds(other->time.total()))
                                          : ""));
  return settings;
}

}  // namespace

std::vector<FrameworkSettings> framework_settings(const Estimation& estimation) {
  std::vector<FrameworkSettings> all;
  for (const Trainer trainer : {Trainer::TorchTitan, Trainer::Megatron}) {
    if (estimation.layers > 0 && (estimation.trainer == trainer || estimation.trainer == Trainer::PyTorch))
      all.push_back(best_for(trainer, estimation));
  }
  return all;
}

}  // namespace eaves::report::estimated
