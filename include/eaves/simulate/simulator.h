// Plays a graph of tasks: each starts as soon as its resource is free and what it waits for has ended.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "eaves/simulate/graph.h"

namespace eaves::simulate {

/// What becomes of the tasks of one kind. A task that is left with no time at all loses its gap too.
struct Effect {
  double scale = 1;
  double extra = 0;   ///< Nanoseconds, added after scaling.
  bool waits = true;  ///< If not, the tasks follow only their resource.

  bool operator==(const Effect&) const = default;
};

/// A stretch of a critical path.
struct Stretch {
  enum class Part : std::uint8_t {
    Running,
    Gap,  ///< After the resource's previous task.
    Lag,  ///< After the task that it waited for.
  };
  Task task = kNone;
  Part part = Part::Running;
  Nanoseconds start = 0;
  Nanoseconds end = 0;
};

class Schedule;

class Simulator {
 public:
  /// A wait that would close a cycle is ignored, and counted in `deadlocks`.
  explicit Simulator(Graph graph);

  /// Time starts at 0. `effects` has an entry for every kind. It takes time in proportion to the graph's size.
  [[nodiscard]] Schedule play(std::vector<Effect> effects) const;

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] int deadlocks() const { return deadlocks_; }

 private:
  friend class Schedule;

  void group_waits();
  void order_tasks();
  [[nodiscard]] std::span<const Graph::Wait> waits_of(Task task) const {
    return {graph_.waits_.begin() + first_wait_[task], graph_.waits_.begin() + first_wait_[task + 1]};
  }

  Graph graph_;
  std::vector<Index> first_wait_;
  std::vector<Task> order_;
  int deadlocks_ = 0;
};

/// When each task ends. It refers to its simulator, which must outlive it.
class Schedule {
 public:
  [[nodiscard]] Nanoseconds end(Task task) const { return ends_[task]; }

  /// Visits the chain that decides when `last` ends, from its end back to `since`. The stretches tile that interval.
  void follow_critical_path(Task last, Nanoseconds since, const std::function<void(const Stretch&)>& visit) const;

 private:
  friend class Simulator;

  struct Cause {
    Nanoseconds start = 0;
    Task on = kNone;
    Stretch::Part part = Stretch::Part::Gap;
  };

  Schedule(const Simulator& simulator, std::vector<Effect> effects);
  [[nodiscard]] Cause cause_of(Task task) const;

  const Simulator* simulator_;
  std::vector<Effect> effects_;
  std::vector<Nanoseconds> ends_;
};

}  // namespace eaves::simulate
