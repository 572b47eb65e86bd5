// Which nn.Module each event works for. A backward node works for the module of the call that created it.
// What DDP and FSDP do to keep replicas alike works for none.
#pragma once

#include <span>
#include <vector>

#include "facts/calls.h"
#include "facts/phases.h"
#include "facts/steps.h"

namespace eaves::analysis {

class Modules {
 public:
  explicit Modules(const Calls& calls);

  [[nodiscard]] bool empty() const { return nodes_.empty(); }
  [[nodiscard]] std::string_view name(Index module) const { return calls_.trace().names[nodes_[module].name]; }
  [[nodiscard]] Index size() const { return static_cast<Index>(nodes_.size()); }
  [[nodiscard]] Index parent(Index module) const { return nodes_[module].parent; }
  /// kNone if it works for none.
  [[nodiscard]] Index of_event(Index event) const { return empty() ? kNone : of_event_[event]; }
  /// The innermost module whose forward call is running, or kNone.
  [[nodiscard]] Index at(trace::ThreadId thread, Nanoseconds time) const;

  [[nodiscard]] std::vector<ModuleRow> table(const Steps& steps, const Phases& phases) const;

 private:
  /// A module that is called from several others stands under the first.
  struct Node {
    StringId name = 0;
    Index parent = kNone;
  };
  /// One for each of Trace::modules.
  struct Frame {
    Index module = kNone;
    Index parent = kNone;
  };

  void nest_frames();
  void assign_events();
  [[nodiscard]] Index frame_at(trace::ThreadId thread, Nanoseconds time) const;

  const Calls& calls_;
  std::vector<Node> nodes_;  // A parent precedes its children.
  std::vector<Frame> frames_;
  std::vector<Index> of_event_;
};

}  // namespace eaves::analysis
