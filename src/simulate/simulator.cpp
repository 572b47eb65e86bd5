#include "eaves/simulate/simulator.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace eaves::simulate {
namespace {

/// Far beyond any step, and low enough that a long chain of such tasks stays within 64 bits.
constexpr double kLongestTask = 1e15;
constexpr Nanoseconds kLatestEnd = Nanoseconds{1} << 61;

/// A double holds any duration under a hundred days exactly, so no change means no change.
[[gnu::always_inline]] inline Nanoseconds changed(Nanoseconds duration, const Effect& effect) {
  const double time = static_cast<double>(duration) * effect.scale + effect.extra;
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): the time is not negative, and lround is a call.
  return static_cast<Nanoseconds>(std::min(std::max(time, 0.0), kLongestTask) + 0.5);
}

/// Two tasks that overlapped on one resource overlap less when they are shorter.
[[gnu::always_inline]] inline Nanoseconds changed_gap(Nanoseconds gap, const Effect& effect) {
  if (gap == 0 || effect.scale >= 1) return gap;
  if (gap < 0) return static_cast<Nanoseconds>(static_cast<double>(gap) * effect.scale);
  return effect.scale == 0 && effect.extra == 0 ? 0 : gap;
}

}  // namespace

Simulator::Simulator(Graph graph) : graph_(std::move(graph)) {
  group_waits();
  order_tasks();
}

void Simulator::group_waits() {
  first_wait_.assign(graph_.size() + std::size_t{2}, 0);
  for (const Graph::Wait& wait : graph_.waits_) ++first_wait_[wait.task + 2];
  std::partial_sum(first_wait_.begin(), first_wait_.end(), first_wait_.begin());
  const std::vector<Graph::Wait> unsorted(graph_.waits_.begin(), graph_.waits_.end());
  for (const Graph::Wait& wait : unsorted) graph_.waits_[first_wait_[wait.task + 1]++] = wait;
}

/// A depth-first search from each task in turn, which keeps the order close to that of memory. A resource's tasks come
/// in increasing order, so every cycle holds a wait, and the one to go is the latest on the stack.
void Simulator::order_tasks() {
  enum class State : std::uint8_t { New, Open, Done };
  struct Visit {
    Task task;
    Index next_wait;
  };
  std::vector<State> states(graph_.size(), State::New);
  std::vector<Visit> stack;
  const auto open = [&](Task task) {
    states[task] = State::Open;
    stack.push_back({task, first_wait_[task]});
  };
  const auto break_cycle = [&] {
    const auto came_by_wait = [&] { return stack.back().next_wait > first_wait_[stack.back().task]; };
    for (; !came_by_wait(); stack.pop_back()) states[stack.back().task] = State::New;
    graph_.waits_[stack.back().next_wait - 1].on = kNone;
    ++deadlocks_;
  };
  order_.reserve(graph_.size());
  for (Task root = 0; root < graph_.size(); ++root) {
    if (states[root] == State::New) open(root);
    while (!stack.empty()) {
      Visit& visit = stack.back();
      Task needed = graph_.tasks_[visit.task].previous;
      const auto is_met = [&] { return needed == kNone || states[needed] == State::Done; };
      while (is_met() && visit.next_wait < first_wait_[visit.task + 1]) needed = graph_.waits_[visit.next_wait++].on;
      if (is_met()) {
        states[visit.task] = State::Done;
        order_.push_back(visit.task);
        stack.pop_back();
      } else if (states[needed] == State::New) {
        open(needed);
      } else {
        break_cycle();
      }
    }
  }
}

Schedule Simulator::play(std::vector<Effect> effects) const { return {*this, std::move(effects)}; }

[[gnu::always_inline]] inline Schedule::Cause Schedule::cause_of(Task task) const {
  const Graph::Row& row = simulator_->graph_.tasks_[task];
  const Effect& effect = effects_[row.kind];
  Cause cause;
  if (row.previous != kNone) cause = {ends_[row.previous] + changed_gap(row.gap, effect), row.previous};
  if (!effect.waits) return cause;
  for (const Graph::Wait& wait : simulator_->waits_of(task)) {
    if (wait.on == kNone) continue;
    const Nanoseconds ready = ends_[wait.on] + wait.lag;
    if (ready > cause.start || (ready == cause.start && cause.on == kNone))
      cause = {ready, wait.on, Stretch::Part::Lag};
  }
  return cause;
}

Schedule::Schedule(const Simulator& simulator, std::vector<Effect> effects)
    : simulator_(&simulator), effects_(std::move(effects)), ends_(simulator.graph_.size()) {
  const Graph& graph = simulator.graph_;
  for (const Task task : simulator.order_) {
    const Nanoseconds duration = changed(graph.durations_[task], effects_[graph.tasks_[task].kind]);
    ends_[task] = std::min(cause_of(task).start + duration, kLatestEnd);
  }
}

void Schedule::follow_critical_path(Task last, Nanoseconds since,
                                    const std::function<void(const Stretch&)>& visit) const {
  Nanoseconds now = ends_[last];
  const auto step_back = [&](Task task, Stretch::Part part, Nanoseconds start) {
    start = std::max(start, since);
    if (start < now) visit({task, part, start, std::exchange(now, start)});
  };
  for (Task task = last; task != kNone && now > since;) {
    const Cause cause = cause_of(task);
    step_back(task, Stretch::Part::Running, cause.start);
    step_back(task, cause.part, cause.on == kNone ? since : ends_[cause.on]);
    task = cause.on;
  }
}

}  // namespace eaves::simulate
