#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "../causes.h"
#include "../estimate/wording.h"
#include "../selection.h"
#include "../wording.h"
#include "drawings.h"
#include "eaves/base/text.h"
#include "eaves/report/plan_report.h"

namespace eaves::report {
namespace planned {
namespace {

using render::Holds, render::number_cell, render::Writer;

constexpr auto kShowParts = std::to_array<std::string_view>({"parts", "collectives", "parameters"});

void sentences_section(Writer& out, const plan::Planning& planning) {
  for (const std::string& sentence : strategy_sentences(planning)) out.paragraph(sentence);
}

/// The slowest, in the model's order.
void parts_section(Writer& out, const plan::Planning& planning) {
  const std::vector<Part> parts = parts_of(planning);
  auto shown = heaviest(parts, out.limit(), [](const Part& part) {
    return part.compute_seconds + part.activation_seconds + part.weight_seconds;
  });
  std::ranges::sort(shown);
  render::Table table{{{planning.laid_out ? "Layers, per micro-batch" : "Layers, per step", Holds::Name}}};
  for (int axis = 0; axis < planning.plan.mesh.rank(); ++axis)
    table.columns.push_back({axis_title(planning, axis), Holds::Text, "what this axis of the device mesh splits"});
  table.columns.insert(
      table.columns.end(),
      {{"weights", Holds::Text, "the share that a device stores, and whether it is all-gathered for use"},
       {"compute", Holds::Number, "with the cheap operators that follow"},
       {"resharding", Holds::Number, "communication of activations"},
       {"weight comm", Holds::Number, "gathering weights and reducing gradients"}});
  for (const Part* part : shown) {
    render::Row& row = table.rows.emplace_back(render::Row{{part->name}});
    for (const plan::Split split : part->splits) row.push_back(text_cell(brief_name(split)));
    row.push_back({part->storage});
    for (const double seconds : {part->compute_seconds, part->activation_seconds, part->weight_seconds})
      row.push_back(number_cell(seconds * kSecond, time_or_dash));
    if (planning.laid_out) row.back() = {};  // The layout moves the weights.
  }
  out.table(table);
  out.left_out(shown.size(), parts.size(), "parts", kRestInJson);
}

void strategy_section(Writer& out, const plan::Planning& planning) {
  constexpr std::size_t kMostDrawn = 60;
  const std::vector<Part> parts = parts_of(planning);
  sentences_section(out, planning);
  out.chart([&] { return draw_strategies(planning, first(parts, std::min(out.limit(), kMostDrawn))); });
  if (parts.size() > kMostDrawn) out.note(fmt::format("The picture stops at {} parts.", kMostDrawn));
  parts_section(out, planning);
}

void costs_section(Writer& out, const plan::Planning& planning) {
  const plan::Plan& plan = planning.plan;
  render::Table table{{{"Strategy, per step", Holds::Text},
                       {"time"},
                       {"vs. plan"},
                       {"communication"},
                       {"sent per device"},
                       {"memory"},
                       {"", Holds::Text}}};
  std::vector<Contender> times;
  std::vector<Contender> sizes;
  for (const plan::Baseline& each : contenders_of(planning)) {
    const double ratio = each.time.total() / plan.time.total();
    table.rows.push_back({{each.name},
                          number_cell(each.time.total(), format_seconds),
                          {table.rows.empty() ? "" : fmt::format("{:.2f}x", ratio), ratio},
                          number_cell(each.time.communication(), format_seconds),
                          number_cell(each.traffic.sent_bytes, format_size),
                          number_cell(each.memory.total(), format_size),
                          {each.fits ? "" : "does not fit"}});
    times.push_back({each.name, each.name, causes_of(each.time), each.fits});
    sizes.push_back({each.name, each.name, causes_of(each.memory), each.fits});
  }
  if (const auto& outer = planning.laid_out) {
    cause_tables(out, estimated::causes_of(outer->step.time), estimated::causes_of(outer->step.memory));
  } else {
    cause_tables(out, times.front().causes, sizes.front().causes);
  }
  out.chart(cause_chart("Step time by cause", render::Unit::Time, times));
  out.chart(cause_chart("Memory per device by cause", render::Unit::Bytes, sizes));
  out.table(table);
}

void collectives_section(Writer& out, const plan::Planning& planning) {
  if (planning.laid_out)
    out.paragraph(
        "These are the collectives of one micro-batch, before the layout adds its pipeline, ZeRO and experts.");
  render::Table table{{{planning.laid_out ? "Collective" : "Collective, per step", Holds::Text},
                       {"of", Holds::Text},
                       {"where", Holds::Text},
                       {"calls"},
                       {"sent per device"},
                       {"sent per node", Holds::Number, "over the network"},
                       {"time"}}};
  for (const CollectiveTotal& total : collective_totals(planning.plan)) {
    table.rows.push_back({text_cell(total.kind),
                          text_cell(total.cause),
                          {place_of(planning, total.axes)},
                          render::count_cell(total.count),
                          number_cell(total.cost.sent_bytes, format_size),
                          number_cell(total.cost.inter_bytes, format_size),
                          number_cell(total.cost.seconds, format_seconds)});
  }
  if (table.rows.empty()) out.paragraph("The plan has no collectives.");
  out.table(table);
}

void cluster_section(Writer& out, const plan::Planning& planning) {
  out.chart([&] { return draw_cluster(planning); });
  collectives_section(out, planning);
}

void parameters_section(Writer& out, const plan::Planning& planning) {
  const plan::Plan& plan = planning.plan;
  render::Table table{{{"Parameter", Holds::Name},
                       {"shape", Holds::Text},
                       {fmt::format("on mesh {}", fmt::join(plan.mesh.sizes, " x ")), Holds::Text,
                        "a DTensor placement for each axis; S0 is Shard(0) and R is Replicate()"},
                       {"", Holds::Text}}};
  for (const plan::PlacedParameter& parameter : first(plan.parameters, out.limit())) {
    table.rows.push_back({{parameter.tensor.name},
                          {fmt::format("{}", fmt::join(parameter.tensor.shape, " x "))},
                          {layout_text(plan.mesh, parameter.tensor.layout)},
                          {parameter.trainable ? "" : "frozen"}});
  }
  out.table(table);
  out.left_out(out.limit(), plan.parameters.size(), "parameters", kRestInCsv);
}

void search_section(Writer& out, const plan::Planning& planning) {
  out.fact("", proof_of(planning));
  out.note(caveat_of(planning));
}

void brief_section(Writer& out, const plan::Planning& planning) {
  sentences_section(out, planning);
  out.fact("Baselines", joined(planning.baselines, ", ", [](const plan::Baseline& each) {
             return fmt::format("{} {}", each.name, each.fits ? format_seconds(each.time.total()) : "does not fit");
           }));
}

}  // namespace
}  // namespace planned

std::span<const std::string_view> plan_detail_names() { return planned::kShowParts; }

template <>
render::Document document_of(const plan::Planning& result) {
  using namespace planned;
  const plan::Plan& plan = result.plan;
  const auto of = [&](auto section) { return [&result, section](render::Writer& out) { section(out, result); }; };
  return {.kind = "plan",
          .headline = headline_of(result),
          .subject = {subject_of(result), "on " + describe(result.cluster)},
          .warnings = result.warnings,
          .figures = {{"Step time", format_seconds(plan.time.total()), "estimated"},
                      {"Communication", format_seconds(plan.time.communication()),
                       format_size(plan.traffic.sent_bytes) + " sent per device"},
                      {"Memory per device", format_size(plan.memory.total()),
                       result.memory_limit ? "of " + format_size(*result.memory_limit) : ""},
                      {"MFU", format_share(utilisation_of(result)), "model FLOPs utilization"}},
          .sections = {{"strategy", "Strategy", of(strategy_section), 2000, 600'000},
                       {"sentences", "", of(sentences_section)},
                       {"parts", "", of(parts_section)},
                       {"costs", "Time and memory", of(costs_section)},
                       {"cluster", "Cluster", of(cluster_section)},
                       {"collectives", "", of(collectives_section)},
                       {"parameters", "", of(parameters_section)},
                       {"search", "Search", of(search_section)},
                       {"brief", "", of(brief_section)}},
          .summary = {{"sentences"}, {"parts", 10, "--show parts lists more"}, {"costs"}, {"search"}}};
}

std::string brief_text(const plan::Planning& planning, const TextStyle& style) {
  const render::Document document = document_of(planning);
  return render::as_summary({.headline = document.headline}, style) + render::as_detail(document, {"brief"}, style);
}

}  // namespace eaves::report
