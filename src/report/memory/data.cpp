// The format eaves.memory.
#include "../data.h"

#include "eaves/report/memory_report.h"

namespace eaves::report {
namespace {

using namespace analysis;

void site_keys(KeyVisitor& out, const trace::Site& site) {
  out.key("file", unless_empty(site.file),
          "The file of the innermost line of the user's own, or else of any Python code");
  out.key("line", if_known(!site.file.empty(), site.line), "The line");
  out.key("function", unless_empty(site.function), "Its function or, with no Python on the stack, the backward node");
}

void site_use_keys(KeyVisitor& out, const SiteUse& use) {
  out.record("memory.Holder");
  site_keys(out, use.site);
  out.added_later([&] {
    out.key("before_history", use.before_history,
            "Whether these blocks have no stack because they are older than the history");
  });
  out.key("peak_bytes", use.at_peak, "What it had requested and not freed at the peak");
  out.key("end_bytes", use.at_end, "The same at the end");
  out.key("growth_bytes", use.growth, "What it gains in a step; 0 unless it grew in both halves of the history");
}

void failure_keys(KeyVisitor& out, const FailedRequest& failure) {
  out.record("memory.Failure");
  out.key("size_bytes", failure.size, "What was asked for");
  site_keys(out, failure.site);
  out.key("cause", failure.shortage(), "`full`, `fragmented` if enough was unused but not in one piece, or `unknown`");
  out.key("requested_bytes", failure.requested, "What live tensors had requested then");
  out.key("reserved_bytes", failure.reserved, "What the allocator held then");
  out.key("device_free_bytes", failure.device_free, "What was free outside the allocator");
}

void snapshot_device_keys(KeyVisitor& out, const SnapshotDevice& device) {
  out.record("memory.SnapshotDevice");
  out.key("device", device.device, "`gpu:0` and so on");
  out.key("peak_requested_bytes", device.peak_requested, "The most that tensors had requested, before rounding");
  out.key("peak_reserved_bytes", device.peak_reserved, "The most that the allocator held");
  out.key("allocated_bytes", device.allocated, "The live blocks at the end, as rounded");
  out.key("reserved_bytes", device.reserved, "What the allocator held at the end");
  out.key("segments", std::ssize(device.segments), "In how many segments");
  out.key("largest_free_bytes", device.largest_free, "The largest free block in them");
  out.key("history_entries", device.entries, "The entries that were replayed. With none, the peaks are only the end's");
  out.key("steps", std::ssize(device.step_ends), "The steps that were found in the history");
  out.key("failed_requests", list_of(device.failures, [](const FailedRequest& each) { return each.size; }),
          "The sizes of the requests that failed, in order");
  out.table("failures", device.failures, "The same requests, each with its cause", failure_keys);
  out.table("sources", device.sites, "Who holds the memory, the largest at the peak first", site_use_keys);
  out.table("curve", device.curve, "The history, thinned to its highs and lows", [&](const MemoryPoint& point) {
    out.record("memory.CurvePoint");
    out.key("time_us", if_known(device.timed, us(point.time)), "From the first entry, if entries have times");
    out.key("requested_bytes", point.allocated, "What tensors had requested");
    out.key("reserved_bytes", point.reserved, "What the allocator held");
  });
}

void site_change_keys(KeyVisitor& out, const SiteChange& change) {
  out.record("memory.HolderChange");
  out.key("device", change.device, "Its device");
  site_keys(out, change.site);
  out.key("peak_bytes", change.at_peak, "The change in what it holds at the peak");
  out.key("end_bytes", change.at_end, "The same at the end");
}

}  // namespace

void memory_keys(KeyVisitor& out, const SnapshotUse& result) {
  out.record("memory.MemoryUse", "What a snapshot of PyTorch's CUDA allocator holds. `eaves memory` writes it");
  out.format({"eaves.memory", 1});
  out.key("file", result.file, "The snapshot's path; of two, the second's");
  out.table("warnings", result.warnings, "What is missing or in doubt", warning_keys);
  out.table("devices", result.devices, "The GPUs that were used, the fullest first", snapshot_device_keys,
            KeyVisitor::Rows::Long);
  out.key("first_file", result.first_file, "Of two snapshots, the first one's path");
  out.table("first_devices", result.first_devices, "Its GPUs", snapshot_device_keys, KeyVisitor::Rows::Long);
  out.table("changes", result.changes, "The second less the first, the largest change first", site_change_keys);
}

void memory_tables(KeyVisitor& out, const SnapshotUse& result) {
  out.csv("devices", result.devices, snapshot_device_keys);
  out.each(result.devices, [&](const SnapshotDevice& device) {
    out.key("device", device.device, "The device");
    out.csv("sources", device.sites, site_use_keys);
    out.csv("failures", device.failures, failure_keys);
  });
  out.csv("changes", result.changes, site_change_keys);
}

std::string to_json(const SnapshotUse& result) { return json_of(memory_keys, result); }
std::vector<CsvFile> to_csv(const SnapshotUse& result) { return csv_of(memory_tables, result); }

}  // namespace eaves::report
