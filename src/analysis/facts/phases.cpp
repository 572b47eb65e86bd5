#include "phases.h"

#include <algorithm>
#include <limits>

#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

using trace::HostEvent;
using Times = std::vector<Nanoseconds>;

bool any_between(const Times& sorted, Nanoseconds start, Nanoseconds end) {
  const auto first = std::ranges::lower_bound(sorted, start);
  return first != sorted.end() && *first < end;
}

/// What the trace marks outright.
struct MarkedPhases {
  Segments input;
  Segments zero_grad;
  Segments optimizer;
  Segments backward;   // Unsorted, and one for each node.
  Times main_work;     // The main thread starts something that is no part of a backward pass.
  Times forward_work;  // Something starts that only a model's forward pass would run.
};

MarkedPhases collect_marks(const Calls& calls) {
  MarkedPhases marks;
  bool engine_thread = false;  // It does nothing but backward passes, so what lies between its nodes counts too.
  for (Index index = 0; index < calls.size(); ++index) {
    const HostEvent& event = calls.event(index);
    const Call& call = calls[index];
    const bool main = event.thread == calls.main_thread();
    if (index == 0 || calls.event(index - 1).thread != event.thread) engine_thread = !main && call.in_backward;
    if (call.in_backward || engine_thread) {
      const bool outermost = event.parent == kNone || (!engine_thread && !calls[event.parent].in_backward);
      const bool idle_call = event.kind == trace::HostKind::Runtime && !call.has_gpu_work;
      if (outermost && !idle_call)
        marks.backward.push_back({.start = event.start, .end = event.end, .phase = Phase::Backward});
      continue;
    }
    const ops::OpInfo& op = calls.info(index).op;
    if (op.matrix || call.role == Role::Compiled || call.role == Role::GraphLaunch)
      marks.forward_work.push_back(event.start);
    if (!main) continue;
    if (call.role == Role::Input) append(marks.input, {.start = event.start, .end = event.end, .phase = Phase::Input});
    if (call.role == Role::ZeroGrad)
      append(marks.zero_grad, {.start = event.start, .end = event.end, .phase = Phase::Optimizer});
    if (call.role == Role::OptimizerStep)
      append(marks.optimizer, {.start = event.start, .end = event.end, .phase = Phase::Optimizer});
    if (op.nesting == ops::Nesting::Work || op.nesting == ops::Nesting::Unknown) marks.main_work.push_back(event.start);
  }
  for (const trace::Range& module : calls.trace().modules) marks.forward_work.push_back(module.start);
  std::ranges::sort(marks.forward_work);
  return marks;
}

/// A trace with no operators has only the user's word for its phases.
Segments labelled(const Calls& calls, std::string_view word, Phase phase) {
  Segments found;
  for (Index index = 0; index < calls.size(); ++index) {
    const HostEvent& event = calls.event(index);
    if (calls[index].role == Role::Label && event.thread == calls.main_thread() &&
        to_lower(calls.name(index)).starts_with(word))
      append(found, {.start = event.start, .end = event.end, .phase = phase});
  }
  return found;
}

/// Joins nodes into passes.
Segments backward_passes(MarkedPhases& marks, const Steps& steps) {
  if (!std::ranges::is_sorted(marks.backward, {}, &Segment::start))
    std::ranges::sort(marks.backward, {}, &Segment::start);
  Segments passes;
  for (Segment node : marks.backward) {
    if (!passes.empty() && steps.at(passes.back().end) == steps.at(node.start) &&
        !any_between(marks.main_work, passes.back().end, node.start)) {
      node.start = std::min(node.start, passes.back().end);
    }
    append(passes, node);
  }
  return passes;
}

/// The optimizer's phase starts where the backward pass ends. That takes in gradient clipping and unscaling, and
/// leaves out a closure, whose forward and backward passes run inside `step`.
Segments optimizer_phases(const MarkedPhases& marks, const Segments& passes, const Steps& steps) {
  Segments phases;
  for (Segment step : marks.optimizer) {
    if (const auto after = std::ranges::upper_bound(passes, step.end, {}, &Segment::end); after != passes.begin()) {
      const Nanoseconds pass_end = std::prev(after)->end;
      if (pass_end > step.start ||
          (steps.at(pass_end) == steps.at(step.start) && !any_between(marks.forward_work, pass_end, step.start))) {
        step.start = pass_end;
      }
    }
    append(phases, step);
  }
  return phases;
}

bool covers(const Segment& a, const Segment& b) {
  const auto rank = [](Phase phase) { return phase == Phase::Backward ? 2 : static_cast<int>(phase == Phase::Input); };
  return rank(a.phase) > rank(b.phase);
}

/// When an operator ends while one that began earlier still runs on another thread, that one's phase resumes.
void resume_phases(Segments running, Segments& marks) {
  std::ranges::stable_sort(running, {}, &Segment::start);
  Segments open;
  const auto close_until = [&](Nanoseconds time) {
    while (!open.empty() && open.back().end <= time) {
      const Nanoseconds end = open.back().end;
      while (!open.empty() && open.back().end <= end) open.pop_back();
      if (!open.empty() && end < time) marks.push_back({.start = end, .phase = open.back().phase});
    }
  };
  for (const Segment& call : running) {
    close_until(call.start);
    open.push_back(call);
  }
  close_until(std::numeric_limits<Nanoseconds>::max());
}

/// Each operator of a graph names its phase, which lasts until the next one's begins or the step ends.
Segments graph_phases(const Calls& calls, const Steps& steps) {
  Segments marks;
  Segments running;
  for (Index index = 0; index < calls.size(); ++index) {
    const HostEvent& event = calls.event(index);
    const ops::OpInfo& op = calls.info(index).op;
    if (calls[index].role == Role::Input) {
      marks.push_back({.start = event.start, .phase = Phase::Input});
      marks.push_back({.start = event.end, .phase = Phase::Other});
    } else if (const auto phase = phase_of(calls.stage(index)); phase && op.family != ops::Family::View) {
      marks.push_back({.start = event.start, .end = event.end, .phase = *phase});
      if (op.nesting != ops::Nesting::NoWork) running.push_back(marks.back());
    }
  }
  resume_phases(std::move(running), marks);
  const auto is_backward = [](const Segment& mark) { return mark.phase == Phase::Backward; };
  const Phase unmarked = std::ranges::any_of(marks, is_backward) ? Phase::Other : Phase::Forward;
  marks.push_back({.start = calls.start(), .phase = Phase::Other});
  for (const StepWindow& window : steps.windows()) marks.push_back({.start = window.start, .phase = Phase::Other});
  std::ranges::stable_sort(marks, {},
                           [](const Segment& mark) { return std::pair(mark.start, mark.phase != Phase::Other); });
  Segments timeline;
  for (std::size_t at = 0; at < marks.size(); ++at) {
    append(timeline, {.start = marks[at].start,
                      .end = at + 1 < marks.size() ? marks[at + 1].start : calls.end(),
                      .phase = marks[at].phase == Phase::Other ? unmarked : marks[at].phase});
  }
  return timeline;
}

}  // namespace

std::optional<Phase> phase_of(trace::NodeStage stage) {
  if (stage == trace::NodeStage::Forward) return Phase::Forward;
  if (stage == trace::NodeStage::Backward) return Phase::Backward;
  return stage == trace::NodeStage::Optimizer ? std::optional(Phase::Optimizer) : std::nullopt;
}

Phases::Phases(const Calls& calls, const Steps& steps) {
  if (calls.runs_graphs()) {
    timeline_ = graph_phases(calls, steps);
    return;
  }
  MarkedPhases marks = collect_marks(calls);
  if (marks.backward.empty()) {
    marks.backward = labelled(calls, "backward", Phase::Backward);
    if (marks.optimizer.empty()) marks.optimizer = labelled(calls, "optimizer", Phase::Optimizer);
  }
  const Segments passes = backward_passes(marks, steps);
  const Segments marked =
      overlay({passes, marks.input, marks.zero_grad, optimizer_phases(marks, passes, steps)}, covers);

  Times edges;
  for (const StepWindow& window : steps.windows()) edges.insert(edges.end(), {window.start, window.end});
  std::ranges::sort(edges);

  // An unmarked stretch is forward if it runs the model or leads into a backward pass; the rest is logging and the
  // like.
  Nanoseconds now = calls.start();
  const auto fill_until = [&](Nanoseconds limit, bool before_backward) {
    while (now < limit) {
      const auto edge = std::ranges::upper_bound(edges, now);
      const Nanoseconds end = edge == edges.end() ? limit : std::min(*edge, limit);
      const bool forward = (before_backward && end == limit) || any_between(marks.forward_work, now, end) ||
                           (passes.empty() && marks.optimizer.empty());
      append(timeline_, {.start = now, .end = end, .phase = forward ? Phase::Forward : Phase::Other});
      now = end;
    }
  };
  for (const Segment& segment : marked) {
    fill_until(segment.start, segment.phase == Phase::Backward);
    append(timeline_, segment);
    now = segment.end;
  }
  fill_until(calls.end(), false);
}

Phase Phases::at(Nanoseconds time) const {
  // Callers ask in order of time, so the last answer is usually right again.
  thread_local std::size_t last = 0;
  const auto holds = [&] {
    return last < timeline_.size() && timeline_[last].start <= time && time < timeline_[last].end;
  };
  if (!holds())
    last = static_cast<std::size_t>(std::ranges::upper_bound(timeline_, time, {}, &Segment::end) - timeline_.begin());
  return holds() ? timeline_[last].phase : Phase::Other;
}

}  // namespace eaves::analysis
