#include "nesting.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "eaves/base/parallel.h"
#include "sorting.h"

namespace eaves::trace {
namespace {

/// Clocks that round to microseconds, and the two clocks behind operators and runtime calls, disagree by this much.
constexpr Nanoseconds kClockSlack = 5 * kMicrosecond;

void sort(Column<HostEvent>& events) {
  const auto outer_first = [](const HostEvent& a, const HostEvent& b) {
    return a.start != b.start ? a.start < b.start : a.end > b.end;
  };
  sort_nearly_sorted(events.begin(), events.end(), outer_first);
}

/// Gives the pages of a large table back to the system as it is read, so that it and its copy are never both held.
class Drain {
 public:
  explicit Drain(Column<HostEvent>& events) : next_(events.begin()), end_(events.end()), kept_(next_) {}

  [[nodiscard]] const HostEvent* peek() const { return next_ != end_ ? next_ : nullptr; }
  HostEvent take() {
    constexpr std::ptrdiff_t kRowsAtOnce = 1 << 16;
    if (next_ - kept_ == kRowsAtOnce) release(std::exchange(kept_, next_), next_);
    return *next_++;
  }

 private:
  static void release(HostEvent* first, const HostEvent* last) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    void* start = first;
    std::size_t bytes = static_cast<std::size_t>(last - first) * sizeof(HostEvent);
    if (std::align(page, page, start, bytes) != nullptr) madvise(start, bytes / page * page, MADV_DONTNEED);
  }

  HostEvent* next_;
  HostEvent* end_;
  HostEvent* kept_;
};

class Tree {
 public:
  Tree(Column<HostEvent>& events, Diagnostics& diagnostics, TimeSpan own)
      : events_(events), diagnostics_(diagnostics), own_(own) {}

  /// Events must come in order of start.
  void add(HostEvent event) {
    while (!open_.empty() && !adopt(events_[open_.back()], event)) open_.pop_back();
    event.parent = open_.empty() ? kNone : open_.back();
    open_.push_back(static_cast<Index>(events_.size()));
    events_.push_back(event);
  }

 private:
  /// Whether `event` is `parent`'s child. If the two overlap, one of them is clipped.
  bool adopt(HostEvent& parent, HostEvent& event) {
    const bool is_runtime = event.kind == HostKind::Runtime;
    // Only a driver call can lie in a runtime call; an operator there is an error of rounding.
    const bool may_nest = is_runtime || parent.kind != HostKind::Runtime;
    const Nanoseconds overlap = parent.end - event.start;
    if (overlap <= 0) return false;
    const Nanoseconds overhang = event.end - parent.end;
    if (may_nest && overhang <= 0) return true;

    if (may_nest && (is_runtime || overhang <= std::max(overlap, kClockSlack))) {
      event.end = parent.end;
      if (own_.holds(event.start)) diagnostics_.add(Fault::OverhangingChild);
      return true;
    }
    parent.end = event.start;
    if (overlap > kClockSlack && own_.holds(event.start)) diagnostics_.add(Fault::OverhangingChild);
    return false;
  }

  Column<HostEvent>& events_;
  Diagnostics& diagnostics_;
  TimeSpan own_;
  std::vector<Index> open_;
};

}  // namespace

Column<HostEvent> nest(std::vector<ThreadEvents> threads, Diagnostics& diagnostics, int cores, TimeSpan own) {
  parallel_for(2 * threads.size(), cores,
               [&](std::size_t at) { sort(at % 2 == 0 ? threads[at / 2].operators : threads[at / 2].runtime); });
  std::size_t total = 0;
  for (const ThreadEvents& thread : threads) total += thread.operators.size() + thread.runtime.size();
  Column<HostEvent> events;
  events.reserve(total);

  for (ThreadEvents& thread : threads) {
    Tree tree(events, diagnostics, own);
    Drain operators(thread.operators);
    Drain calls(thread.runtime);
    while (operators.peek() != nullptr || calls.peek() != nullptr) {
      // On equal starts the operator goes first: a runtime call is never its parent.
      const bool is_call =
          operators.peek() == nullptr || (calls.peek() != nullptr && calls.peek()->start < operators.peek()->start);
      tree.add((is_call ? calls : operators).take());
    }
    thread = {};
  }
  return events;
}

}  // namespace eaves::trace
