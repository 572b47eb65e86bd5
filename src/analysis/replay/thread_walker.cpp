#include "thread_walker.h"

#include <algorithm>

#include "budget/activity.h"

namespace eaves::analysis {
namespace {

/// Python between two calls with one of these marks belongs to the same work.
constexpr MarkSet kSpanningMarks = mark::kRecomputed | mark::kBufferBroadcast | mark::kAttentionScores | mark::kLoss;

class ThreadWalker {
 public:
  ThreadWalker(TaskBuilder& builder, Lanes& lanes, Lane& lane, MainLane* main, const std::map<Index, Moment>& batches,
               std::vector<DeviceCall>& device_calls)
      : builder_(builder),
        calls_(builder.facts.calls),
        lanes_(lanes),
        lane_(lane),
        main_(main),
        batches_(batches),
        device_calls_(device_calls),
        drives_gpu_(!calls_.trace().gpu.empty()),
        now_(calls_.start()) {}

  void walk(ThreadEvents thread, std::optional<Nanoseconds> until) && {
    for (Index index = thread.first; index < thread.end;) {
      const trace::HostEvent& event = calls_.event(index);
      close_until(event.parent);
      if (!is_part_of_its_caller(index)) {
        fill(event.start, index);
        open(index);
      }
      index = skip_ != kNone ? std::exchange(skip_, kNone) : index + 1;
    }
    close_until(kNone);
    if (until) fill(*until, kNone);
    lanes_.close(lane_);
  }

 private:
  struct Open {
    Index event = kNone;
    Paint paint;
    bool may_sleep = false;  // Its own time may be a wait for other threads.
    Index activity = kNone;
  };

  /// On a GPU the calls inside an operator only lead to its launches, so they need no tasks of their own.
  [[nodiscard]] bool is_part_of_its_caller(Index index) const {
    const Call& call = calls_[index];
    if (call.blocks || (call.has_gpu_work && calls_.event(index).kind == trace::HostKind::Runtime)) return false;
    if (calls_.event(index).kind == trace::HostKind::Runtime && !open_.empty() && !open_.back().may_sleep) return true;
    if (open_.empty() || is_host_collective(calls_, index)) return false;
    const Open& outer = open_.back();
    if (outer.paint.line == Line::Input) return true;
    const Role role = calls_[outer.event].role;
    return drives_gpu_ && !outer.may_sleep && role != Role::Compiled && !calls_.is_range(index) &&
           builder_.facts.marks[index] == builder_.facts.marks[outer.event];
  }

  /// Events are in pre-order, so an open call that comes after `parent` has ended.
  void close_until(Index parent) {
    while (!open_.empty() && (parent == kNone || open_.back().event > parent)) {
      const Index event = open_.back().event;
      if (is_host_collective(calls_, event)) meet(event);
      fill(calls_.event(event).end, kNone);
      open_.pop_back();
      previous_ = event;
    }
  }

  void open(Index index) {
    const trace::HostEvent& event = calls_.event(index);
    const Call& call = calls_[index];
    const bool inside_work = !open_.empty() && open_.back().paint.opaque && !call.blocks;
    Paint paint = inside_work ? open_.back().paint : paint_of(calls_, index, drives_gpu_);
    const bool communicates = paint.line == Line::Communication;
    if (communicates) paint = {Line::Launching};  // It only hands the collective over, or waits for it.
    const bool graph_range = calls_.runs_graphs() && event.kind != trace::HostKind::Runtime && !paint.opaque &&
                             calls_.info(index).op.nesting == ops::Nesting::NoWork;
    open_.push_back(
        {index, paint, paint.line == Line::Python || graph_range || (communicates && !calls_.runs_graphs())});
    previous_ = kNone;
    if (call.blocks || (call.has_gpu_work && event.kind == trace::HostKind::Runtime)) add_device_call(index);
    if (const auto batch = batches_.find(index); batch != batches_.end()) {
      be_awake();
      lanes_.block(lane_, batch->second, batch->second.time);
      now_ = batch->second.time;
    }
  }

  void add_device_call(Index index) {
    const trace::HostEvent& event = calls_.event(index);
    DeviceCall call{index, skip_ = calls_.end_of(index)};
    if (calls_[index].blocks) {
      be_awake();
      call.queued = lanes_.pause(lane_);
      lanes_.run(lane_, event.start, event.end, activity_of(open_.back()));
      call.waiting = lanes_.pause(lane_).task;
      now_ = event.end;
    } else {
      // A launch is the end of its operator's task.
      if (open_.size() > 1 && !open_.end()[-2].may_sleep) open_.back().activity = activity_of(open_.end()[-2]);
      fill(event.end, kNone);
      be_awake();
      lane_.open = kNone;
      call.queued = {event.end, lane_.resource.last};
    }
    device_calls_.push_back(call);
  }

  /// The rest of a collective that runs on this thread.
  void meet(Index event) {
    const Nanoseconds end = calls_.event(event).end;
    be_awake();
    lanes_.pause(lane_);
    builder_.add_collective(lane_.resource, {event, false}, builder_.context_of(event), now_, end,
                            builder_.facts.steps.at(now_));
    now_ = lane_.now = end;
    lanes_.pause(lane_);
  }

  /// Gives the lane a task that ends now.
  void be_awake() {
    if (lane_.now < now_ || !lane_.awaited.empty()) lanes_.run(lane_, now_, now_, RankTasks::kMarkerActivity);
  }

  /// Accounts for the time up to `end`, where the event `next` may begin.
  void fill(Nanoseconds end, Index next) {
    const Nanoseconds start = std::exchange(now_, std::max(now_, end));
    if (start >= end) return;
    const Marks& marks = builder_.facts.marks;
    const MarkSet spanning = marks[previous_] & marks[next] & kSpanningMarks;
    if (!open_.empty() && !open_.back().may_sleep) {
      run(start, end, with(activity_of(open_.back()), spanning));
    } else if (main_ != nullptr) {
      const MarkSet more = spanning | (end - start <= kLongestBrief ? mark::kBrief : 0);
      main_->find_awake(start, end, [this, more](Nanoseconds from, Nanoseconds to) { run_python(from, to, more); });
    } else if (!calls_.runs_graphs() && (!open_.empty() || keeps_working(start, end, next))) {
      Activity between = builder_.context_of(open_.empty() ? next : open_.back().event);
      between = {.line = Line::Launching, .phase = between.phase, .marks = spanning, .frame = between.frame};
      between.name =
          builder_.tasks.names.intern(between.phase == Phase::Backward ? "the autograd engine" : "another thread");
      between.call = builder_.range_around(open_.empty() ? next : open_.back().event);
      run(start, end, builder_.id_of(between));
    }
  }

  /// The autograd engine goes from node to node while the main thread waits.
  [[nodiscard]] bool keeps_working(Nanoseconds start, Nanoseconds end, Index next) const {
    if (previous_ == kNone || next == kNone) return false;
    if (end - start <= kLongestBrief) return true;
    const Index main_call = calls_.first_from(calls_.main_thread(), start);
    return builder_.facts.phases.at(start) == Phase::Backward &&
           (main_call == kNone || calls_.event(main_call).start >= end);
  }

  void run_python(Nanoseconds start, Nanoseconds end, MarkSet more) {
    if (!open_.empty() && open_.back().paint.line != Line::Python) return run(start, end, activity_of(open_.back()));
    const Index range = open_.empty() ? kNone : open_.back().event;
    run_line_by_line(start, end, [&](Nanoseconds time) {
      Activity activity = builder_.context_at(range, time);
      activity.marks |= more;
      if (range != kNone) activity.name = builder_.name_of(calls_.event(range).name);
      return builder_.id_of(activity);
    });
  }

  void run_line_by_line(Nanoseconds start, Nanoseconds end, auto activity_at) {
    while (start < end) {
      const Nanoseconds until = std::min(end, builder_.facts.sources.at(calls_.main_thread(), start).until);
      main_->run(start, until, activity_at(start));
      start = until;
    }
  }

  void run(Nanoseconds start, Nanoseconds end, Index activity) {
    if (main_ == nullptr) return lanes_.run(lane_, start, end, activity);
    if (builder_.tasks.activities[activity].line != Line::Input) return main_->run(start, end, activity);
    run_line_by_line(start, end, [&](Nanoseconds time) {
      Activity loading = builder_.tasks.activities[activity];
      loading.frame = builder_.facts.sources.at(calls_.main_thread(), time).frame;
      return builder_.id_of(loading);
    });
  }

  Index with(Index activity, MarkSet more) {
    if (more == 0) return activity;
    Activity marked = builder_.tasks.activities[activity];
    marked.marks |= more;
    return builder_.id_of(marked);
  }

  Index activity_of(Open& call) {
    if (call.activity != kNone) return call.activity;
    Activity activity = builder_.context_of(call.event);
    activity.line = call.paint.line;
    if (calls_[call.event].has_gpu_work) activity.marks |= mark::kLaunches;
    if (!drives_gpu_ && activity.line <= Line::Copies) activity.row = builder_.rows.of_event[call.event];
    if (activity.row != kNone) {
      constexpr double kLongestSmallCall = 60 * kMicrosecond;
      const WorkRow& row = builder_.rows.rows[activity.row];
      if (static_cast<double>(row.time) < row.calls * kLongestSmallCall) activity.marks |= mark::kSmall;
      activity.name = builder_.name_of_row(activity.row);
    } else {
      activity.name = builder_.name_of(calls_.event(calls_.outermost_operator(call.event)).name);
    }
    return call.activity = builder_.id_of(activity);
  }

  TaskBuilder& builder_;
  const Calls& calls_;
  Lanes& lanes_;
  Lane& lane_;
  MainLane* main_;  // Null on a worker.
  const std::map<Index, Moment>& batches_;
  std::vector<DeviceCall>& device_calls_;
  bool drives_gpu_;
  Nanoseconds now_;
  std::vector<Open> open_;
  Index previous_ = kNone;  // The sibling that ended last.
  Index skip_ = kNone;      // The next event to look at, after a call that was taken whole.
};

}  // namespace

void walk_worker(TaskBuilder& builder, Lanes& lanes, ThreadEvents thread, const std::map<Index, Moment>& batches,
                 std::vector<DeviceCall>& calls) {
  Lane lane = lanes.open(false);
  ThreadWalker(builder, lanes, lane, nullptr, batches, calls).walk(thread, std::nullopt);
}

void walk_main(TaskBuilder& builder, Lanes& lanes, MainLane& main, ThreadEvents thread, Nanoseconds until,
               const std::map<Index, Moment>& batches, std::vector<DeviceCall>& calls) {
  ThreadWalker(builder, lanes, main.lane(), &main, batches, calls).walk(thread, until);
}

}  // namespace eaves::analysis
