#include "wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "eaves/base/text.h"

namespace eaves::report::estimated {
namespace {

using estimate::JobLayout;
using estimate::Recompute;

constexpr double kSecondsADay = 86'400;
constexpr double kHoursADay = 24;
// The published runs' range.
constexpr int kMostCheckedDevices = 6144;
constexpr double kShortestCheckedSeconds = 0.25;
constexpr std::array<std::string_view, 5> kCheckedGpus{"a100-sxm", "h100-sxm", "h200-sxm", "b200", "gb200"};
/// In a pipeline across nodes, split layers that were predicted to be quicker than this often ran far slower.
constexpr double kQuickLayerSeconds = 0.015;

/// "4 with 3, then 11 with 2".
std::string folded(const std::vector<int>& counts) {
  std::vector<std::string> runs;
  for (auto first = counts.begin(); first != counts.end();) {
    const auto end = std::find_if(first, counts.end(), [&](int count) { return count != *first; });
    runs.push_back(fmt::format("{} with {}", end - first, *first));
    first = end;
  }
  return joined(runs, ", then ");
}

std::string_view schedule_name(const JobLayout& layout) {
  constexpr std::array<std::string_view, 5> kNames{"1F1B", "ZB-1p", "ZB-2p", "ZB-V", "DualPipe"};
  if (layout.interleave == 1 || layout.schedule == plan::Schedule::ZeroBubbleV)
    return kNames.at(static_cast<std::size_t>(layout.schedule));
  return layout.schedule == plan::Schedule::DualPipe ? "DualPipeV" : "Interleaved 1F1B";
}

std::string zero_name(const JobLayout& layout) {
  if (layout.zero == 0) return "no ZeRO";
  const bool hybrid = layout.shards() < layout.dp * layout.cp;
  return fmt::format("ZeRO-{}{}", layout.zero, hybrid ? fmt::format(" in groups of {}", layout.shards()) : "");
}

std::string pipeline_sentence(const Estimation& estimation, const Prediction& prediction) {
  const JobLayout& layout = prediction.layout;
  const std::vector<int> counts = stage_layers(estimation, prediction);
  const bool even = std::ranges::count(counts, counts.front()) == std::ssize(counts);
  return fmt::format("{} over {} stages{}{}.", schedule_name(layout), counts.size(),
                     layout.interleave > 1 ? fmt::format(" ({} per device)", layout.interleave) : "",
                     even ? " of " + counted(counts.front(), "layer") : ", by layers: " + folded(counts));
}

/// Empty unless the memory's error decided the winner, or could still undo it.
std::string room_sentence(const Ranking& ranking) {
  const Prediction& winner = ranking.winner();
  const std::string margin = fmt::format("{:.0f}%", 100 * plan::memory_margin());
  if (!winner.has_room)
    return fmt::format("It leaves less room than the {} by which memory may be underestimated.", margin);
  if (ranking.tight.empty() || ranking.tight.front().time.total() > 0.99 * winner.time.total()) return {};
  return fmt::format("It leaves room for {} more memory. With less, the fastest takes {}: {}.", margin,
                     format_seconds(ranking.tight.front().time.total()), name_of(ranking.tight.front().layout));
}

/// Empty if the cluster could hold the model's state.
std::string least_devices_sentence(const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  const Cluster& cluster = ranking.cluster;
  const auto devices = std::llround(std::ceil(estimation.state_bytes / *ranking.memory_limit));
  if (devices <= cluster.devices()) return {};
  return fmt::format(
      "Weights, gradients and optimizer state alone take {}, which needs at least {}{}.",
      format_size(estimation.state_bytes), counted(devices, "device"),
      cluster.per_node > 1 ? fmt::format(" (--nodes {})", (devices + cluster.per_node - 1) / cluster.per_node) : "");
}

bool has_quick_split_layers(const Estimation& estimation, const Prediction& prediction) {
  const JobLayout& layout = prediction.layout;
  if (layout.tp == 1 || layout.pp == 1 || estimation.principal().cluster.nodes == 1) return false;
  return prediction.time.total() * layout.pp / estimation.layers / prediction.micro_batches < kQuickLayerSeconds;
}

}  // namespace

std::vector<Cause> causes_of(const estimate::StepBudget& time) {
  return {{"forward", time.forward},
          {"backward", time.backward},
          {"recomputation", time.recompute},
          {"optimizer and accumulation", time.optimizer},
          {"tensor-parallel comm", time.tensor},
          {"context-parallel comm", time.context},
          {"expert-parallel comm", time.expert},
          {"data-parallel comm", time.data},
          {"pipeline sends", time.sends},
          {"pipeline bubble", time.bubble},
          {"waiting for the host", time.host},
          {"waiting for input", time.input},
          {"fitted allowance", time.stragglers}};
}

std::vector<Cause> causes_of(const estimate::MemoryByRole& memory) {
  return {{"weights", memory.weights},           {"gradients", memory.gradients},
          {"optimizer state", memory.optimizer}, {"activations", memory.activations},
          {"gathered layers", memory.gathered},  {"temporary tensors", memory.working},
          {"allocator's cache", memory.reserve}};
}

double throughput_of(const Estimation& estimation, const Prediction& prediction) {
  return static_cast<double>(estimation.batch) * static_cast<double>(estimation.sequence.value_or(1)) /
         prediction.time.total();
}

std::string_view throughput_unit(const Estimation& estimation) {
  return estimation.sequence ? "tokens/s" : "samples/s";
}

std::optional<double> days_of(const Estimation& estimation, const Prediction& prediction) {
  if (!estimation.tokens) return std::nullopt;
  return *estimation.tokens / throughput_of(estimation, prediction) / kSecondsADay;
}

std::string short_count(double count) {
  constexpr std::array<std::string_view, 5> kSuffixes{"", "k", "M", "B", "T"};
  std::size_t step = 0;
  for (; count >= 999.5 && step + 1 < kSuffixes.size(); ++step) count /= 1000;
  return fmt::format("{}{}", count >= 999.5 ? fmt::format("{:.0f}", count) : fmt::format("{:.3g}", count),
                     kSuffixes[step]);
}

std::string days_text(double days) { return days >= 999.5 ? fmt::format("{:.0f}", days) : fmt::format("{:.3g}", days); }

std::string grid_of(const JobLayout& layout) {
  return fmt::format("dp {} x tp {} x pp {}{}", layout.dp, layout.tp, layout.pp,
                     layout.cp > 1 ? fmt::format(" x cp {}", layout.cp) : "");
}

std::string name_of(const JobLayout& layout) {
  std::string name = grid_of(layout);
  if (layout.ep > 1) name += fmt::format(", ep {}", layout.ep);
  if (layout.etp > 1) name += fmt::format(", etp {}", layout.etp);
  name += fmt::format(", micro-batch {}", layout.micro_batch);
  if (layout.schedule != plan::Schedule::OneForwardOneBackward) {
    name += fmt::format(", {}", schedule_name(layout));
  } else if (layout.interleave > 1) {
    name += fmt::format(", interleave {}", layout.interleave);
  }
  if (layout.zero > 0) name += ", " + zero_name(layout);
  if (layout.recompute != Recompute::None) name += fmt::format(", {} recomputation", to_string(layout.recompute));
  return layout.sequence_parallel ? name + ", sequence parallel" : name;
}

std::pair<double, double> step_range(const Estimation& estimation, const Prediction& prediction) {
  const double error = plan::expected_time_error(estimation.experts > 0).ninth_decile;
  return {prediction.time.total() / (1 + error), prediction.time.total() / (1 - error)};
}

std::vector<std::string> layout_sentences(const Estimation& estimation, const Prediction& prediction) {
  const JobLayout& layout = prediction.layout;
  std::vector<std::string> sentences{
      fmt::format("{} of {} on each replica, {}, {} recomputation{}{}.",
                  counted(prediction.micro_batches, "micro-batch", "micro-batches"), layout.micro_batch,
                  zero_name(layout), layout.recompute == Recompute::None ? "no" : to_string(layout.recompute),
                  layout.sequence_parallel ? ", sequence parallelism" : "",
                  layout.tp_overlap ? ", tensor parallelism overlapped" : "")};
  if (estimation.experts > 0) {
    sentences.push_back(fmt::format(
        "Each device has {} of a layer's {} experts (ep {}){}, with routing `{}`{}.", estimation.experts / layout.ep,
        estimation.experts, layout.ep, layout.etp > 1 ? fmt::format(", each split {} ways (etp)", layout.etp) : "",
        to_string(estimation.routing), layout.ep_overlap ? " and the all-to-all overlapped" : ""));
  }
  if (layout.pp > 1) sentences.push_back(pipeline_sentence(estimation, prediction));
  return sentences;
}

std::vector<int> stage_layers(const Estimation& estimation, const Prediction& prediction) {
  return layers_by_stage(estimation.layers, prediction.layout.pp * prediction.layout.interleave, prediction.ends);
}

std::string subject_of(const Estimation& estimation) {
  std::string text =
      fmt::format("{}, {} parameters", estimation.model, short_count(static_cast<double>(estimation.parameter_count)));
  if (estimation.experts > 0)
    text += fmt::format(" ({} active)", short_count(static_cast<double>(estimation.active_parameter_count)));
  text += fmt::format(" in {}", to_string(estimation.dtype));
  if (estimation.fp8 != plan::Fp8::Off) text += fmt::format(" and FP8 ({})", to_string(estimation.fp8));
  if (estimation.gradient_dtype != estimation.dtype)
    text += fmt::format(" with {} gradients", to_string(estimation.gradient_dtype));
  if (estimation.options.lora_rank > 0) text += fmt::format(", LoRA of rank {}", estimation.options.lora_rank);
  return fmt::format("{}, {} per step, {}{}", text,
                     estimation.sequence ? fmt::format("{} x {} tokens", format_count(estimation.batch),
                                                       format_count(*estimation.sequence))
                                         : counted(estimation.batch, "sample"),
                     estimation.compiled ? "compiled " : "", to_string(estimation.trainer));
}

std::vector<Prediction> smallest_first(std::vector<Prediction> layouts) {
  std::ranges::stable_sort(layouts, {}, [](const Prediction& each) { return each.memory.total(); });
  return layouts;
}

std::string headline_of(const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  const Prediction& winner = ranking.winner();
  const std::string memory = format_size(winner.memory.total());
  const auto [low, high] = step_range(estimation, winner);
  const std::string pace = fmt::format("takes an estimated {} per step ({} to {}): {} {}, {} MFU, in {}",
                                       format_seconds(winner.time.total()), format_seconds(low), format_seconds(high),
                                       short_count(throughput_of(estimation, winner)), throughput_unit(estimation),
                                       format_share(winner.mfu), memory);
  if (ranking.cluster.devices() == 1) {
    return winner.fits ? fmt::format("One device {}.", pace)
                       : fmt::format("The job does not fit on one device: it needs an estimated {}.", memory);
  }
  const bool searched = ranking.candidates > 1;
  const std::string grid = grid_of(winner.layout);
  const std::string place = estimation.rankings.size() > 1 ? " on " + counted(ranking.cluster.nodes, "node") : "";
  if (winner.fits) {
    return searched ? fmt::format("{} is fastest{}. It {} per device.", grid, place, pace)
                    : fmt::format("{}{} {} per device.", grid, place, pace);
  }
  return searched ? fmt::format("No layout fits{}. The smallest, {}, needs an estimated {} on a device.", place, grid,
                                memory)
                  : fmt::format("{} does not fit{}: it needs an estimated {} on a device.", grid, place, memory);
}

std::vector<std::string> winner_sentences(const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  const Prediction& winner = ranking.winner();
  std::vector<std::string> sentences = layout_sentences(estimation, winner);
  if (!winner.fits) {
    sentences.insert(sentences.begin(), fmt::format("It is {}.", why_too_large(ranking, winner)));
    if (std::string least = least_devices_sentence(estimation); !least.empty()) sentences.push_back(std::move(least));
    for (const auto& [change, found] : estimation.remedies) {
      sentences.push_back(fmt::format("With {}, this fits in {} and takes {}: {}.", change,
                                      format_size(found.memory.total()), format_seconds(found.time.total()),
                                      name_of(found.layout)));
    }
    return sentences;
  }
  if (std::string room = room_sentence(ranking); !room.empty()) sentences.push_back(std::move(room));
  if (const auto days = days_of(estimation, winner)) {
    const double hours = *days * kHoursADay;
    sentences.push_back(fmt::format("{} tokens take {}, or {} device-hours, without checkpoints or restarts.",
                                    short_count(*estimation.tokens),
                                    *days < 1 ? days_text(hours) + " hours" : days_text(*days) + " days",
                                    short_count(hours * ranking.cluster.devices())));
  }
  return sentences;
}

std::string why_too_large(const Ranking& ranking, const Prediction& prediction) {
  if (prediction.fits) return {};
  const Cause largest = std::ranges::max(causes_of(prediction.memory), {}, &Cause::amount);
  const bool queued = largest.amount == prediction.memory.activations && prediction.in_flight > 1;
  return fmt::format("{} over the limit of {}{}: {} take{} {}{}",
                     format_size(prediction.memory.total() - *ranking.memory_limit), format_size(*ranking.memory_limit),
                     prediction.layout.pp > 1 ? fmt::format(" on pipeline rank {}", prediction.fullest_stage) : "",
                     largest.label, largest.label.ends_with('s') ? "" : "s", format_size(largest.amount),
                     queued ? fmt::format(", with {} forward passes in flight", prediction.in_flight) : "");
}

std::string count_sentence(const Ranking& ranking) {
  const std::int64_t fitting =
      ranking.layouts.front().fits ? std::ssize(ranking.layouts) + std::ssize(ranking.tight) : 0;
  const std::int64_t simulated =
      std::ssize(ranking.layouts) + std::ssize(ranking.tight) + std::ssize(ranking.too_large);
  const std::string all = counted(ranking.candidates, "layout");
  if (simulated < ranking.candidates) {
    return fmt::format("The {} most promising of {} were simulated{}.", format_count(simulated), all,
                       ranking.memory_limit ? fmt::format(", and {} fit in {}", format_count(fitting),
                                                          format_size(*ranking.memory_limit))
                                            : "");
  }
  if (!ranking.memory_limit) return all + '.';
  return fmt::format("{} of {} fit in {}.", format_count(fitting), all, format_size(*ranking.memory_limit));
}

std::vector<std::string> caveats_of(const Estimation& estimation) {
  const Ranking& ranking = estimation.principal();
  const Prediction& winner = ranking.winner();
  const estimate::ExpectedError time = estimate::expected_time_error(estimation.experts > 0);
  const estimate::ExpectedError memory = estimate::expected_memory_error();
  std::vector<std::string> caveats{
      fmt::format("On published runs {} experts, with each one's source left out of the fit, half of the step times "
                  "were within {:.0f}% "
                  "and nine in ten within {:.0f}%, which is the range shown; for memory, {:.0f}% and {:.0f}%. The "
                  "fitted allowance stands for slow replicas "
                  "and the time between steps, and is no finding about this job.",
                  estimation.experts > 0 ? "with" : "without", 100 * time.median, 100 * time.ninth_decile,
                  100 * memory.median, 100 * memory.ninth_decile)};
  if (winner.fits && has_quick_split_layers(estimation, winner)) {
    caveats.emplace_back(
        "Runs that used tensor parallelism on short layers in a pipeline across nodes, as this layout does, took up to "
        "three times as long; --tp 1 or a larger micro-batch is safer.");
  }

  std::vector<std::string> beyond;
  const Cluster& cluster = ranking.cluster;
  if (!estimation.from_config) beyond.emplace_back("a model that is not built from a config");
  if (estimation.options.lora_rank > 0) beyond.emplace_back("LoRA");
  if (winner.layout.schedule == plan::Schedule::DualPipe) beyond.emplace_back("DualPipe");
  if (element_size(estimation.dtype) != 2) beyond.emplace_back(to_string(estimation.dtype));
  const std::string& gpu = cluster.gpu.empty() ? cluster.like : cluster.gpu;
  if (std::ranges::none_of(kCheckedGpus, [&](std::string_view checked) { return gpu.starts_with(checked); }))
    beyond.push_back(cluster.device.name);
  if (cluster.devices() > kMostCheckedDevices)
    beyond.push_back(fmt::format("more than {} devices", kMostCheckedDevices));
  if (winner.time.total() < kShortestCheckedSeconds)
    beyond.emplace_back("steps this short, which depend much on the framework's own overheads");
  if (!beyond.empty()) caveats.push_back(fmt::format("Those runs do not cover {}.", fmt::join(beyond, ", nor ")));
  return caveats;
}

std::vector<ScalingPoint> scaling_of(const Estimation& estimation) {
  std::vector<ScalingPoint> points;
  std::optional<double> first;
  for (const Ranking& ranking : estimation.rankings) {
    ScalingPoint& point =
        points.emplace_back(ScalingPoint{&ranking, ranking.layouts.empty() ? nullptr : &ranking.winner()});
    if (!point.fits()) continue;
    const double device_seconds = point.winner->time.total() * ranking.cluster.devices();
    if (!first) first = device_seconds;
    point.efficiency = *first / device_seconds;
  }
  return points;
}

std::string scaling_verdict(std::span<const ScalingPoint> points) {
  if (std::ranges::count_if(points, &ScalingPoint::fits) < 2) return {};
  const ScalingPoint& first = *std::ranges::find_if(points, &ScalingPoint::fits);
  const ScalingPoint& last = *std::find_if(points.rbegin(), points.rend(), std::mem_fn(&ScalingPoint::fits));
  const int from = first.ranking->cluster.nodes;
  const int to = last.ranking->cluster.nodes;
  std::vector<Cause> growth = causes_of(last.winner->time);
  for (std::size_t i = 0; const Cause& before : causes_of(first.winner->time)) {
    growth[i++].amount -= before.amount * from / to;
  }
  const bool loses = *last.efficiency < 1;
  const Cause most =
      loses ? std::ranges::max(growth, {}, &Cause::amount) : std::ranges::min(growth, {}, &Cause::amount);
  return fmt::format(
      "From {} to {} nodes, at the same batch, throughput is {:.3g} times as high, {} of ideal. The largest {}: {}.",
      from, to, *last.efficiency * to / from, format_share(*last.efficiency), loses ? "loss" : "gain", most.label);
}

}  // namespace eaves::report::estimated
