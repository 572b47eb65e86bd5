// Detects lines of the user's code that take time and do not train the model.
#include <map>

#include "evidence.h"

namespace eaves::analysis {
namespace {

constexpr std::size_t kMostLines = 3;

/// A frame with all that it calls.
struct FrameUse {
  double time = 0;
  double python = 0;
  bool trains = false;
  bool in_forward_pass = false;  // It has operators there, which may make the batch or feed the loss.
  bool reads_values = false;

  /// Python may be anywhere. Operators count if they follow the passes, or if their result leaves the framework.
  [[nodiscard]] bool is_beside_training(bool job_trains) const {
    return !trains && (python == time || (job_trains && (!in_forward_pass || reads_values)));
  }
  void add(const FrameUse& other) {
    *this = {time + other.time, python + other.python, trains || other.trains, in_forward_pass || other.in_forward_pass,
             reads_values || other.reads_values};
  }
};

/// The first ATen operator of the call stack, which is the one that the user's line asked for.
std::string_view called_operator(const RankTasks& tasks, Index call) {
  std::string_view found;
  for (; call != kNone; call = tasks.calls[call].parent) {
    const std::string_view name = tasks.names[tasks.calls[call].name];
    if (name.starts_with("aten::") || name.starts_with("Optimizer.")) found = name;
  }
  return found;
}

FrameUse use_of(const RankTasks& tasks, const Activity& activity, double time) {
  const std::string_view name = called_operator(tasks, activity.call);
  const bool python = activity.line == Line::Python;
  // A line that changes tensors in place, as clipping or averaging weights does, has an effect on training.
  const bool mutates =
      (name.ends_with('_') && name != "aten::detach_" && activity.module == kNone) || name.starts_with("Optimizer.");
  const bool trains = activity.phase == Phase::Backward || activity.line == Line::Input ||
                      activity.line == Line::Communication || activity.has(mark::kCompilation) || mutates ||
                      name == "aten::ones_like";
  return {time, python ? time : 0, trains, !python && activity.phase == Phase::Forward,
          name == "aten::item" || name == "aten::resolve_conj" || name == "aten::is_nonzero" ||
              activity.line == Line::Synchronization};
}

/// Each outermost frame that is beside training, or the line inside it that has most of its time.
std::map<std::string, SlowCode> slow_lines(const JobRank& rank) {
  const RankTasks& tasks = rank.tasks;
  std::vector<FrameUse> uses(tasks.frames.size());
  for (Index at = 0; at < tasks.activities.size(); ++at) {
    const Activity& activity = tasks.activities[at];
    if (activity.frame != kNone && tasks.usage[at].tasks > 0)
      uses[activity.frame].add(use_of(tasks, activity, rank.a_step(static_cast<double>(tasks.usage[at].time))));
  }
  std::vector<Index> main_callee(uses.size(), kNone);
  for (auto frame = static_cast<Index>(uses.size()); frame-- > 0;) {
    const Index caller = tasks.frames[frame].caller;
    if (caller == kNone) continue;
    uses[caller].add(uses[frame]);
    if (main_callee[caller] == kNone || uses[frame].time > uses[main_callee[caller]].time) main_callee[caller] = frame;
  }
  // A what-if names a line wherever it is called from.
  std::map<std::string, FrameUse> by_line;
  for (Index frame = 0; frame < uses.size(); ++frame) by_line[tasks.frames[frame].line.place()].add(uses[frame]);
  const bool job_trains = std::ranges::count(tasks.activities, Phase::Backward, &Activity::phase) > 0;
  const auto is_beside = [&](Index frame) {
    return by_line[tasks.frames[frame].line.place()].is_beside_training(job_trains);
  };
  std::map<std::string, SlowCode> lines;
  for (Index frame = 0; frame < uses.size(); ++frame) {
    const Index caller = tasks.frames[frame].caller;
    if (!is_beside(frame) || (caller != kNone && is_beside(caller))) continue;
    Index exact = frame;
    for (Index inner = main_callee[frame];
         inner != kNone && uses[inner].time > 0.8 * uses[frame].time && is_beside(inner); inner = main_callee[inner])
      exact = inner;
    const std::string place = tasks.frames[exact].line.place();
    lines[place] = {place, by_line[place].time, 2 * by_line[place].python > by_line[place].time};
  }
  return lines;
}

}  // namespace

void detect_slow_code(const JobStep& step, std::vector<Problem>& problems) {
  std::map<std::string, SlowCode> by_place;
  for (const JobRank& rank : step.job.ranks()) {
    if (!rank.profile->sources.exact) continue;
    for (const auto& [place, line] : slow_lines(rank)) {
      if (line.time > by_place[place].time) by_place[place] = line;
    }
  }
  std::vector<SlowCode> lines;
  for (const auto& [place, line] : by_place) {
    if (step.is_worth(line.time)) lines.push_back(line);
  }
  std::ranges::stable_sort(lines, std::greater(), &SlowCode::time);
  lines.resize(std::min(lines.size(), kMostLines));
  double named = 0;
  for (const SlowCode& line : lines) {
    named += line.time;
    problems.push_back({.kind = line.in_python ? FindingKind::LaunchBound : FindingKind::SideWork,
                        .evidence = line,
                        .change = faster("source:" + line.place, Estimate::exactly(kGone)),
                        .source = line.place});
  }
  constexpr double kNotablePython = 0.05;
  // In PyTorch's backward pass, such time is more likely a wait for a CPU or a backend.
  const double python = step.time_in([&](const Activity& activity) {
    return is_long_python(activity) &&
           (activity.phase != Phase::Backward || step.first().framework != Framework::PyTorch);
  });
  if (2 * named < python && step.share(python) >= kNotablePython)
    problems.push_back(
        {FindingKind::LaunchBound, SlowCode{.time = python, .in_python = true}, faster("python", {1, 2, kGone})});
}

}  // namespace eaves::analysis
