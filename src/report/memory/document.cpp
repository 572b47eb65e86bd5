#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "../wording.h"
#include "eaves/base/text.h"
#include "eaves/report/memory_report.h"
#include "segment_map.h"

namespace eaves::report {
namespace snapshots {
namespace {

using namespace analysis;
using namespace render;

constexpr auto kShowParts = std::to_array<std::string_view>({"failures", "changes", "sources", "growth", "segments"});
constexpr std::size_t kMostDevices = 8;

std::string place_of(const trace::Site& site) {
  // A long path would be cut before its most telling part.
  const std::filesystem::path file = site.file;
  if (!file.empty()) return fmt::format("{}:{}", (file.parent_path().filename() / file.filename()).string(), site.line);
  return site.function.empty() ? "(backward pass, or before the history)" : "(backward pass)";
}

std::string place_of(const analysis::SiteUse& use) {
  if (use.before_history) return "(before the history)";
  return use.site.file.empty() ? "(backward pass)" : place_of(use.site);
}

std::string signed_bytes(Bytes bytes) { return (bytes < 0 ? "-" : "+") + format_bytes(std::abs(bytes)); }

Cell change_cell(Bytes bytes) { return bytes == 0 ? Cell{} : Cell{signed_bytes(bytes), static_cast<double>(bytes)}; }

Bytes growth_of(const SnapshotDevice& device) {
  Bytes growth = 0;
  for (const SiteUse& use : device.sites) growth += use.growth;
  return growth;
}

std::string failure_headline(const SnapshotDevice& device) {
  const FailedRequest& failure = device.failures.back();
  const std::string text = fmt::format("A request for {} failed on {}", format_bytes(failure.size), device.device);
  switch (failure.shortage()) {
    case Shortage::Full:
      return fmt::format("{}: memory was full, and {} short.", text, format_bytes(failure.shortfall()));
    case Shortage::Fragmented:
      return fmt::format("{}: memory was fragmented, with {} reserved and unused.", text,
                         format_bytes(failure.reserved - failure.requested));
    case Shortage::Unknown: break;
  }
  return text + '.';
}

std::string headline_of(const SnapshotUse& result) {
  const SnapshotDevice& device = result.devices.front();
  if (result.first_file) {
    const SnapshotDevice& before = result.first_devices.front();
    return fmt::format("The peak goes from {} to {} ({}), and what is allocated at the end from {} to {}.",
                       format_bytes(before.peak_requested), format_bytes(device.peak_requested),
                       signed_bytes(device.peak_requested - before.peak_requested), format_bytes(before.allocated),
                       format_bytes(device.allocated));
  }
  if (!device.failures.empty()) return failure_headline(device);
  const Bytes growth = growth_of(device);
  return fmt::format("Tensors on {} {} {}, in {} reserved.{}", device.device, device.entries > 0 ? "peak at" : "take",
                     format_bytes(device.peak_requested), format_bytes(device.peak_reserved),
                     growth > 0 ? fmt::format(" They grow by {} in each step.", format_bytes(growth)) : "");
}

std::string remedy_of(const SnapshotDevice& device) {
  const FailedRequest& failure = device.failures.back();
  if (failure.shortage() == Shortage::Unknown) {
    return failure.device_free
               ? "The device had room, so the limit was another, such as `set_per_process_memory_fraction`."
               : "The snapshot does not say how much of the device was free.";
  }
  if (failure.shortage() == Shortage::Fragmented) {
    if (std::ranges::any_of(device.segments, &trace::AllocatorSegment::in_private_pool))
      return "Unused memory in the private pools of CUDA graphs serves no other request; let the graphs share a pool.";
    if (std::ranges::any_of(device.segments, &trace::AllocatorSegment::expandable))
      return "Segments are expandable already, so the unused memory is in part-used pages, or waits for other streams.";
    return "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True` lets the allocator join the unused pieces.";
  }
  if (const Bytes growth = growth_of(device); growth * std::ssize(device.step_ends) >= failure.shortfall())
    return fmt::format("Without the {} that each step leaves behind, it would have fitted.", format_bytes(growth));
  const Bytes least = std::ranges::min(device.curve, {}, &MemoryPoint::allocated).allocated;
  return fmt::format(
      "No setting of the allocator helps. Tensors must take at least {} less, which is {} of what they have gained "
      "since the history's lowest point, with this request: use a smaller micro-batch, checkpointing or sharding.",
      format_bytes(failure.shortfall()),
      format_share(fraction_of(failure.shortfall(), failure.requested + failure.size - least)));
}

/// The sites for which `held` is not 0, largest first.
void holder_table(Writer& out, const SnapshotDevice& device, const char* title, Bytes SiteUse::* held) {
  std::vector<SiteUse> sites = device.sites;
  std::erase_if(sites, [&](const SiteUse& use) { return use.*held == 0; });
  std::ranges::stable_sort(sites, std::greater(), held);
  Bytes whole = 0;
  for (const SiteUse& use : sites) whole += use.*held;
  Table table{
      {{"Line", Holds::Name}, {"function", Holds::Name, "", Shown::IfRoom}, {title}, {"share"}, {"at the end"}}};
  for (const SiteUse& use : std::span(sites).first(std::min(sites.size(), out.limit()))) {
    table.rows.push_back({{place_of(use)},
                          {use.site.function},
                          bytes_cell(use.*held),
                          share_cell(fraction_of(use.*held, whole)),
                          bytes_cell(use.at_end)});
  }
  out.table(table);
  out.left_out(table.rows.size(), sites.size(), "lines", kRestInCsv);
}

void failures_section(Writer& out, const SnapshotDevice& device) {
  if (device.failures.empty()) {
    if (!out.on_page()) out.absent("No request failed in the history.");
    return;
  }
  Table table{{{"Failed request", Holds::Name},
               {"size"},
               {"memory was", Holds::Text},
               {"in tensors"},
               {"reserved"},
               {"free on the device"}}};
  for (const FailedRequest& failure : std::span(device.failures).last(std::min(device.failures.size(), out.limit()))) {
    table.rows.push_back({{place_of(failure.site)},
                          bytes_cell(failure.size),
                          text_cell(to_string(failure.shortage())),
                          bytes_cell(failure.requested),
                          bytes_cell(failure.reserved),
                          bytes_cell(failure.device_free)});
  }
  out.table(table);
  out.left_out(table.rows.size(), device.failures.size(), "failed requests", kRestInCsv);
  out.fact("Remedy", remedy_of(device));
  holder_table(out, device, "at the failure", &SiteUse::at_failure);
}

void curve_section(Writer& out, const SnapshotDevice& device) {
  constexpr std::size_t kMostSteps = 40;
  if (device.curve.empty()) {
    out.fact("History",
             "There is none, so this is only the state at the end. Call `torch.cuda.memory._record_memory_history()` "
             "before the steps of interest.");
    return;
  }
  const auto real = [](std::int64_t value) { return static_cast<double>(value); };
  Plot plot{
      .title = "Memory of " + device.device,
      .x = {.title = device.timed ? "time into the history" : "entry of the history",
            .unit = device.timed ? Unit::Time : Unit::Whole},
      .y = {.unit = Unit::Bytes},
      .legend = {{"requested by tensors", Colour::Blue, Symbol::Line}, {"reserved", Colour::Orange, Symbol::Dashes}},
      .series = {{.colour = Colour::Blue, .stepped = true, .filled = true},
                 {.colour = Colour::Orange, .stepped = true, .dashed = true}}};
  for (const MemoryPoint& point : device.curve) {
    plot.series[0].points.push_back({real(point.time), real(point.allocated)});
    plot.series[1].points.push_back({real(point.time), real(point.reserved.value_or(0))});
  }
  for (std::size_t step = 1; step < device.step_ends.size() && device.step_ends.size() <= kMostSteps; ++step)
    plot.bands.push_back({real(device.step_ends[step - 1]), real(device.step_ends[step]), fmt::format("step {}", step),
                          "", step % 2 == 1});
  const std::string label = "peak " + format_bytes(device.peak_requested);
  plot.marks.push_back(
      {{real(device.peak_time), real(device.peak_requested)}, Colour::Red, Symbol::Circle, 5, Tip(label).str(), label});
  out.chart(plot);
}

void sources_section(Writer& out, const SnapshotDevice& device) {
  if (!out.in_summary() || device.failures.empty()) holder_table(out, device, "at the peak", &SiteUse::at_peak);
}

void growth_section(Writer& out, const SnapshotDevice& device) {
  if (device.step_ends.size() < 3) {
    out.absent("Growth from step to step needs a history of three training steps or more.");
  } else if (growth_of(device) == 0) {
    out.fact("Growth",
             fmt::format("Nothing grows from step to step, over {}.", counted(std::ssize(device.step_ends), "step")));
  } else {
    holder_table(out, device, "grows in a step", &SiteUse::growth);
  }
}

void segments_section(Writer& out, const SnapshotDevice& device) {
  out.fact("Segments", fmt::format("At the end, {} of the {} in {} is allocated, and the largest free block is {}.",
                                   format_bytes(device.allocated), format_bytes(device.reserved),
                                   counted(std::ssize(device.segments), "segment"), format_bytes(device.largest_free)));
  if (out.in_summary() || device.segments.empty()) return;
  out.chart([&] { return draw_segments(device.segments); });
  Table table{{{"Segment", Holds::Text}, {"stream", Holds::Text}, {"size"}, {"blocks"}, {"free"}, {"largest free"}}};
  for (const trace::AllocatorSegment& segment : device.segments) {
    Bytes free = 0;
    Bytes largest = 0;
    for (const trace::Block& block : segment.blocks) {
      free += block.state == trace::BlockState::Free ? block.size : 0;
      largest = std::max(largest, block.state == trace::BlockState::Free ? block.size : 0);
    }
    table.rows.push_back({{fmt::format("{:#x}", segment.address)},
                          {fmt::format("{:#x}", segment.stream)},
                          bytes_cell(segment.size),
                          count_cell(std::ssize(segment.blocks)),
                          bytes_cell(free),
                          bytes_cell(largest)});
  }
  std::ranges::stable_sort(table.rows, std::greater(), [](const Row& row) { return row[4].value; });
  table.rows.resize(std::min(table.rows.size(), out.limit()));
  out.table(table);
  out.left_out(table.rows.size(), device.segments.size(), "segments", "These have the most that is free.");
}

void changes_section(Writer& out, const SnapshotUse& result) {
  if (!result.first_file) {
    if (!out.on_page()) out.absent("Give two snapshots to see their difference.");
    return;
  }
  Table table{{{"Line, the second less the first", Holds::Name},
               {"function", Holds::Name, "", Shown::IfRoom},
               {"device", Holds::Text},
               {"at the peak"},
               {"at the end"}}};
  for (const SiteChange& change : std::span(result.changes).first(std::min(result.changes.size(), out.limit()))) {
    table.rows.push_back({{place_of(change.site)},
                          {change.site.function},
                          {result.devices.size() > 1 ? change.device : ""},
                          change_cell(change.at_peak),
                          change_cell(change.at_end)});
  }
  out.table(table);
  out.left_out(table.rows.size(), result.changes.size(), "lines", kRestInCsv);
}

/// The summary has only the fullest device.
auto for_each_device(const SnapshotUse& result, void (*write)(Writer&, const SnapshotDevice&)) {
  return [&result, write](Writer& out) {
    const std::size_t most = out.in_summary() ? 1 : std::min(kMostDevices, out.limit());
    for (const SnapshotDevice& device : std::span(result.devices).first(std::min(result.devices.size(), most))) {
      if (result.devices.size() > 1 && !out.in_summary()) out.heading(device.device);
      write(out, device);
    }
  };
}

}  // namespace
}  // namespace snapshots

std::span<const std::string_view> memory_detail_names() { return snapshots::kShowParts; }

template <>
render::Document document_of(const analysis::SnapshotUse& result) {
  using namespace snapshots;
  const SnapshotDevice& device = result.devices.front();
  return {
      .kind = "memory",
      .headline = headline_of(result),
      .subject = {fmt::format("{}{}: {}, {} of history", result.first_file ? *result.first_file + " and " : "",
                              result.file, counted(std::ssize(result.devices), "GPU"),
                              counted(device.entries, "entry", "entries"))},
      .warnings = messages_of(result.warnings),
      .figures = {{"Peak requested", format_bytes(device.peak_requested), "on " + device.device},
                  {"Peak reserved", format_bytes(device.peak_reserved), "by the allocator"},
                  {"Largest free block", format_bytes(device.largest_free), "at the end"}},
      .sections = {{"failures", "Failed requests", for_each_device(result, failures_section), 100, 200'000},
                   {"changes", "What changed", [&result](Writer& out) { changes_section(out, result); }, 200, 200'000},
                   {"curve", "Over time", for_each_device(result, curve_section)},
                   {"sources", "Who holds the peak", for_each_device(result, sources_section), 200, 200'000},
                   {"growth", "What grows", for_each_device(result, growth_section), 200, 200'000},
                   {"segments", "Segments", for_each_device(result, segments_section), 100},
                   more_section(kShowParts)},
      .summary = {{"failures", 5},
                  {result.first_file ? "changes" : "sources", 8},
                  {"growth", 5},
                  {"curve"},
                  {"segments"},
                  {"more"}}};
}

}  // namespace eaves::report
