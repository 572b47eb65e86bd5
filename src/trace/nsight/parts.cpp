// Unpacks a span of a process's events into a trace.
#include <algorithm>
#include <functional>
#include <limits>
#include <set>
#include <tuple>

#include "gpu_events.h"
#include "nesting.h"
#include "sorting.h"
#include "tables.h"

namespace eaves::trace::nsight {
namespace {

constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();

/// Copies the texts that a part uses into its own pool.
class Renamer {
 public:
  Renamer(const StringPool& from, StringPool& to, std::string (*tidy)(std::string_view))
      : from_(from), to_(to), tidy_(tidy), ids_(from.size(), kNone) {}

  StringId operator()(std::int64_t id) {
    StringId& known = ids_[static_cast<std::size_t>(id)];
    if (known == kNone) known = to_.intern(tidy_(from_[static_cast<StringId>(id)]));
    return known;
  }

 private:
  const StringPool& from_;
  StringPool& to_;
  std::string (*tidy_)(std::string_view);
  std::vector<StringId> ids_;
};

std::string unchanged(std::string_view text) { return std::string(text); }

/// The least and the most of some values.
struct Bounds {
  std::int64_t low = kHighest;
  std::int64_t high = -kHighest;

  void add(std::int64_t value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  [[nodiscard]] bool meets(std::int64_t first, std::int64_t last) const { return first <= high && low <= last; }
};

class Cutter {
 public:
  Cutter(const Process& process, TimeSpan own)
      : process_(process), own_(own), threads_(process.calls.threads.all().size()) {
    find_margins();
  }

  Trace cut(const Trace& outline) && {
    trace_.header = outline.header;
    trace_.step_origin = outline.step_origin;
    trace_.thread_count = threads_.size();
    trace_.recording_start = outline.recording_start;
    trace_.own = own_;
    add_gpu_events();
    add_calls();
    add_ranges();
    add_steps(outline);
    trace_.host = nest(std::move(threads_), trace_.diagnostics, 1, own_);
    link_launches(trace_);
    interpret_ranges(process_.ranges, nccl_calls_, trace_);
    return std::move(trace_);
  }

 private:
  /// Earlier GPU work tells when a gap began. Later work may run beside the part's own, or belong to its last
  /// operators.
  void find_margins() {
    around_ = {-kHighest, own_.to};
    launched_before_ = own_.to;
    if (own_ == TimeSpan()) return;
    around_.low = lead_in_start();
    const auto straddles = [&](const HostRow& low, const HostRow& high) {
      return low.start < own_.to && high.end > own_.to;
    };
    process_.ranges.rows.each(straddles, [&](const RangeRow& row) {
      // One that is as long as a part is a loop, and no operator.
      if (row.is_operator != 0 && straddles(row, row) && row.start - (row.end - row.start) >= own_.from)
        launched_before_ = std::max(launched_before_, row.end);
    });
    around_.high = launched_before_;
    const auto is_own = [&](const GpuRow& low, const GpuRow& high) {
      return low.launched < own_.to && high.launched >= own_.from && high.end > around_.high;
    };
    process_.gpu.rows.each(is_own,
                           [&](const GpuRow& row) { around_.high = is_own(row, row) ? row.end : around_.high; });
  }

  /// When the last few GPU events before the part began. It is short, since a replay does not join its collectives.
  [[nodiscard]] Nanoseconds lead_in_start() const {
    constexpr std::ptrdiff_t kEvents = 16;
    Nanoseconds earliest = -kHighest;
    for (const auto& block : process_.gpu.rows.blocks()) {
      if (block.highest().end <= own_.from) earliest = std::max(earliest, block.lowest().start);
    }
    const auto is_near = [&](const GpuRow& low, const GpuRow& high) {
      return high.start >= earliest && low.end <= own_.from;
    };
    std::vector<Nanoseconds> starts;
    process_.gpu.rows.each(is_near, [&](const GpuRow& row) {
      if (is_near(row, row)) starts.push_back(row.start);
    });
    if (std::ssize(starts) <= kEvents) return earliest;
    std::ranges::nth_element(starts, starts.end() - kEvents);
    return starts.end()[-kEvents];
  }

  /// With one more on each side, so that a part has steps whenever its recording does, and those in which its earlier
  /// ranges began.
  void add_steps(const Trace& outline) {
    const Column<Range>& steps = outline.steps;
    const Range* first = std::ranges::lower_bound(steps, around_.low, {}, &Range::end);
    const Range* last = std::ranges::upper_bound(steps, around_.high, {}, &Range::start);
    std::set<const Range*> wanted;
    for (const Range& step :
         std::span(first == steps.begin() ? first : first - 1, last == steps.end() ? last : last + 1))
      wanted.insert(wanted.end(), &step);
    for (const Nanoseconds start : earlier_starts_) {
      if (const Range* after = std::ranges::upper_bound(steps, start, {}, &Range::start); after != steps.begin())
        wanted.insert(after - 1);
    }
    for (const Range* step : wanted)
      trace_.steps.push_back({step->start, step->end, trace_.names.intern(outline.names[step->name]), step->thread});
  }

  void add_gpu_events() {
    Renamer name_of(process_.gpu.texts, trace_.names, clean_name);
    Renamer details_of(process_.gpu.texts, trace_.details, unchanged);
    const auto wanted = [&](const GpuRow& low, const GpuRow& high) {
      return around_.meets(low.start, high.end) || (low.launched < launched_before_ && high.launched >= around_.low);
    };
    process_.gpu.rows.each(wanted, [&](const GpuRow& row) {
      if (!wanted(row, row)) return;
      trace_.gpu.push_back({.start = row.start,
                            .end = row.end,
                            .correlation = row.correlation,
                            .bytes = row.bytes,
                            .name = name_of(row.name),
                            .details = details_of(row.details),
                            .stream = static_cast<std::uint32_t>(row.stream),
                            .device = static_cast<DeviceId>(row.device),
                            .kind = static_cast<GpuKind>(row.kind)});
      if (row.has_launch == 0 || around_.meets(row.launched, row.launched)) return;
      distant_launches_.add(row.launched);
      distant_correlations_[static_cast<std::uint64_t>(row.correlation)] = 0;
    });
    sort_nearly_sorted(trace_.gpu.begin(), trace_.gpu.end(), [](const GpuEvent& a, const GpuEvent& b) {
      return std::tie(a.device, a.start) < std::tie(b.device, b.start);
    });
  }

  void add_calls() {
    Renamer name_of(process_.calls.texts, trace_.names, clean_name);
    Bounds correlations;
    const auto may_matter = [&](const HostRow& low, const HostRow& high) {
      return around_.meets(low.start, high.end) || distant_launches_.meets(low.start, high.start);
    };
    process_.calls.rows.each(may_matter, [&](const HostRow& row) {
      if (!around_.meets(row.start, row.end) &&
          distant_correlations_.find(static_cast<std::uint64_t>(row.link)) == kNone)
        return;
      const auto thread = static_cast<ThreadId>(row.thread);
      threads_[thread].runtime.push_back({.start = row.start,
                                          .end = row.end,
                                          .link = row.link,
                                          .name = name_of(row.name),
                                          .thread = thread,
                                          .kind = HostKind::Runtime});
      if (row.link != kAbsent) correlations.add(row.link);
    });
    trace_.syncs = syncs_between(process_, correlations.low, correlations.high);
  }

  void add_ranges() {
    const Ranges& ranges = process_.ranges;
    Renamer name_of(ranges.texts, trace_.names, clean_name);
    Renamer details_of(ranges.texts, trace_.details, details_of_sizes);
    const auto wanted = [&](const HostRow& low, const HostRow& high) { return around_.meets(low.start, high.end); };
    ranges.rows.each(wanted, [&](const RangeRow& row) {
      if (!wanted(row, row)) return;
      const ThreadId thread = process_.range_threads[static_cast<std::size_t>(row.thread)];
      threads_[thread].operators.push_back({.start = row.start,
                                            .end = row.end,
                                            .link = row.link,
                                            .name = name_of(row.name),
                                            .details = details_of(row.sizes),
                                            .thread = thread,
                                            .kind = row.is_operator != 0 ? HostKind::Operator : HostKind::Annotation});
      if (row.start < around_.low) earlier_starts_.push_back(row.start);
      if (row.nccl_call == kAbsent) return;
      if (const auto& call = ranges.nccl_calls[static_cast<std::size_t>(row.nccl_call)])
        nccl_calls_[{thread, row.start}] = &*call;
    });
  }

  const Process& process_;
  TimeSpan own_;
  Bounds around_;                    // Whatever runs in this time is in the part,
  Nanoseconds launched_before_ = 0;  // as is GPU work that was launched in it, up to here,
  Bounds distant_launches_;          // and the launches of all that work.
  IndexMap distant_correlations_;
  std::vector<ThreadEvents> threads_;
  std::vector<Nanoseconds> earlier_starts_;
  NcclCalls nccl_calls_;
  Trace trace_;
};

class PackedProcess final : public Parts {
 public:
  explicit PackedProcess(Process process) : process_(std::move(process)) {
    const auto note = [this](const auto& rows, auto time_of) {
      for (const auto& block : rows.blocks())
        milestones_.push_back({std::invoke(time_of, block.highest()), static_cast<std::int64_t>(block.size())});
    };
    note(process_.gpu.rows, &GpuRow::launched);
    note(process_.calls.rows, &HostRow::start);
    note(process_.ranges.rows, &HostRow::start);
    std::ranges::sort(milestones_, {}, &Milestone::time);
    for (std::size_t at = 1; at < milestones_.size(); ++at) milestones_[at].events += milestones_[at - 1].events;
  }

  [[nodiscard]] Trace cut(const Trace& outline, TimeSpan own) const override {
    return Cutter(process_, own).cut(outline);
  }
  [[nodiscard]] const std::vector<Milestone>& milestones() const override { return milestones_; }

 private:
  Process process_;
  std::vector<Milestone> milestones_;
};

}  // namespace

std::shared_ptr<const Parts> parts_of(Process process) { return std::make_shared<PackedProcess>(std::move(process)); }

}  // namespace eaves::trace::nsight
