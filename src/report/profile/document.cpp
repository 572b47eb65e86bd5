#include <fmt/core.h>

#include <array>
#include <utility>

#include "eaves/report/profile_report.h"
#include "sections.h"

namespace eaves::report {
namespace profiled {
namespace {

constexpr auto kShowParts =
    std::to_array<std::string_view>({"findings", "path", "sources", "steps", "idle", "operators", "shapes", "modules",
                                     "kernels", "roofline", "memory", "resources", "collectives", "ranks"});

KeyFigure memory_figure(const Profile& profile) {
  const RankProfile& rank = fullest_rank(profile);
  const DeviceMemory* memory = fullest_device(rank);
  if (memory == nullptr) return {"Peak memory", "unknown", "not recorded"};
  if (!memory->peak) return {"Peak memory", "unknown", "it grows by " + format_bytes(memory->growth)};
  return {"Peak memory", format_bytes(*memory->peak),
          fmt::format("{}on {}{}", memory->capacity ? fmt::format("of {} ", format_bytes(*memory->capacity)) : "",
                      device_label(rank, memory->device),
                      profile.ranks.size() > 1 ? fmt::format(", rank {}", rank.rank) : "")};
}

KeyFigure rate_figure(const Profile& profile) {
  const Roofline& roofline = profile.ranks.front().roofline;
  const std::string label =
      profile.ranks.size() > 1 ? fmt::format("Achieved on rank {}", profile.ranks.front().rank) : "Achieved";
  const auto rate = roofline.step ? roofline.step->flops_per_second() : std::nullopt;
  if (!rate) return {label, "unknown", "no operator's cost is known"};
  const std::string_view at_least = roofline.complete ? "" : "≥ ";
  const auto used = roofline.model_flop_utilization;
  // A lower bound that rounds to nothing says nothing.
  const bool telling = used && (roofline.complete || *used >= 0.001);
  return {label, fmt::format("{}{}", at_least, format_si(*rate, "FLOP/s")),
          telling ? fmt::format("{}{} model FLOPs utilization", at_least, format_share(*used)) : "utilization unknown"};
}

std::vector<KeyFigure> key_figures(const Profile& profile) {
  const RankProfile& rank = profile.ranks.front();
  const LineTimes lines = job_budget(profile).lines();
  const Nanoseconds step = total(lines);
  const Nanoseconds gain = profile.total_gain ? profile.total_gain->likely : 0;
  return {
      rank.step_source == StepSource::None
          ? KeyFigure{"The recording", format_time(step), "no steps are marked"}
          : KeyFigure{"Step time", format_time(step),
                      rank.mean_step.steps > 1 ? "mean of " + counted(rank.mean_step.steps, "recorded step")
                                               : "of one recorded step"},
      {fmt::format("{} computing", processor_of(rank)), format_share(fraction_of(lines[Line::Compute], step)),
       format_time(lines[Line::Compute])},
      {"Estimated gain from fixes", gain > 0 ? format_share(fraction_of(gain, step)) : "none found",
       gain > 0 ? format_time(gain) + ", all replayed together" : ""},
      rate_figure(profile),
      memory_figure(profile),
  };
}

std::vector<Section> sections_of(const Profile& profile) {
  const auto of = [&](auto section) { return [&profile, section](Writer& out) { section(out, profile); }; };
  // With the page's own 100 kB, the bytes add up to less than 2 MB.
  return {
      {"projection", "On another GPU", of(projection_section), 10, 9'000},
      {"findings", "What to fix", of(findings_section), 30, 30'000},
      {"path", "Critical path", of(path_section), 100, 30'000},
      {"sources", "Source lines", of(sources_section), 200, 90'000},
      {"budget", "Step budget", of(budget_section), 200, 150'000},
      {"steps", "", of(steps_section)},
      {"idle", "", of(idle_section)},
      {"roofline", "Roofline", of(roofline_section), 400, 250'000},
      {"operators", "Operators", of(operators_section), 300, 100'000},
      {"shapes", "Shapes", of(shapes_section), 300, 100'000},
      {"modules", "Modules", of(modules_section), 400, 90'000},
      {"kernels", "Kernels", of(kernels_section), 250, 90'000},
      {"memory", "Memory", of(memory_section), 200, 160'000},
      {"resources", "Resources", of(resources_section), 300, 100'000},
      {"timeline", "Timeline", of(timeline_section), 20'000, 260'000},
      {"ranks", "Ranks", of(ranks_section), 256, 370'000},
      {"collectives", "Collectives", of(collectives_section), 200, 70'000},
      more_section(kShowParts),
  };
}

}  // namespace

void rank_note(Writer& out, const Profile& profile, const RankProfile& rank) {
  if (profile.ranks.size() > 1) out.note(fmt::format("This is rank {}; --rank picks another.", rank.rank));
}

}  // namespace profiled

std::span<const std::string_view> detail_names() { return profiled::kShowParts; }

template <>
render::Document document_of(const analysis::Profile& result) {
  using namespace profiled;
  render::Document document{
      .kind = "profile",
      .headline = headline_of(result),
      .subject = {subject_of(result), overhead_sentence(result.ranks.front()), plan_sentence(result)},
      .alert = result.partial ? "Part of the recording is missing, so these figures describe only what is left. "
                                "The warnings say what was lost."
                              : "",
      .caution = cpu_wait_sentence(result),
      .warnings = messages_of(result.warnings),
      .figures = key_figures(result),
      .sections = sections_of(result),
      .summary = {{"findings", 3},
                  {"budget"},
                  {"sources", 4},
                  {"operators", 5},
                  {"path"},
                  {"roofline"},
                  {"memory", 4},
                  {"resources"},
                  {"collectives"},
                  {"ranks"},
                  {"more"}}};
  // A projection is the answer to its own question, so it takes the headline and the summary.
  if (result.projection) {
    document.subject.push_back("As recorded: " + std::exchange(document.headline, headline_of(*result.projection)));
    document.summary = {{"projection", 6}};
  }
  return document;
}

}  // namespace eaves::report
