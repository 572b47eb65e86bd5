// A recording that is held packed, and gives the trace of any span of its time.
#pragma once

#include <cstdint>
#include <vector>

#include "eaves/trace/trace.h"

namespace eaves::trace {

/// May be used from several threads at once.
class Parts {
 public:
  Parts() = default;
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  virtual ~Parts() = default;

  /// The events of `own`, with those around it that bear on them. `outline` is the trace that holds this.
  [[nodiscard]] virtual Trace cut(const Trace& outline, TimeSpan own) const = 0;

  /// About `events` events of the recording come before `time`.
  struct Milestone {
    Nanoseconds time = 0;
    std::int64_t events = 0;
  };
  /// In order. The last is at the end, and has the exact count.
  [[nodiscard]] virtual const std::vector<Milestone>& milestones() const = 0;
};

/// The trace of one span, of a recording whose events are in Trace::parts. Frees them.
inline Trace unpack(Trace&& packed, TimeSpan own = {}) {
  const Trace outline = std::move(packed);
  Trace trace = outline.parts->cut(outline, own);
  trace.diagnostics.add(outline.diagnostics);
  return trace;
}

}  // namespace eaves::trace
