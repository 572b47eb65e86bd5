#include "device_tasks.h"

#include <algorithm>

#include "budget/activity.h"
#include "launch_queue.h"
#include "stream_waits.h"

namespace eaves::analysis {
namespace {

using trace::GpuEvent;

/// How long after its cause work usually starts. A dependency that did not bind in the recording gets this lag.
struct UsualLags {
  Nanoseconds launch = 4 * kMicrosecond;
  Nanoseconds stream = kMicrosecond;
};

UsualLags usual_lags(const Calls& calls, const Streams& streams) {
  constexpr Index kSamples = 4096;
  const Column<GpuEvent>& gpu = calls.trace().gpu;
  std::vector<Nanoseconds> launches;
  std::vector<Nanoseconds> gaps;
  for (Index index = 0; index < gpu.size(); index += gpu.size() / kSamples + 1) {
    const Index previous = streams.before(index);
    if (gpu[index].launch == kNone || previous == kNone) continue;
    const Nanoseconds launched = calls.event(gpu[index].launch).end;
    const Nanoseconds lag = gpu[index].start - std::max(launched, gpu[previous].end);
    if (lag > kLongestHandOff) continue;
    if (launched > gpu[previous].end) launches.push_back(lag);
    if (launched + kLongestHandOff < gpu[previous].end) gaps.push_back(lag);
  }
  const auto median_or = [](std::vector<Nanoseconds>& lags, Nanoseconds otherwise) {
    std::ranges::nth_element(lags, lags.begin() + std::ssize(lags) / 2);
    return lags.empty() ? otherwise : std::max<Nanoseconds>(0, lags[lags.size() / 2]);
  };
  return {median_or(launches, UsualLags().launch), median_or(gaps, UsualLags().stream)};
}

class DeviceTasks {
 public:
  DeviceTasks(TaskBuilder& builder, const Streams& streams, const HostTasks& host)
      : builder_(builder),
        calls_(builder.facts.calls),
        gpu_(calls_.trace().gpu),
        streams_(streams),
        host_(host),
        lags_(usual_lags(calls_, streams)),
        waits_(find_stream_waits(calls_, streams, host)),
        resources_(streams.size(), {RankTasks::kOrigin}),
        launched_like_(calls_.trace().names.size(), kNone) {}

  std::vector<Task> add() && {
    for (auto index = static_cast<Index>(gpu_.size()); index-- > 0;) {
      if (gpu_[index].launch != kNone) launched_like_[gpu_[index].name] = index;
    }
    tasks_.reserve(gpu_.size());
    auto wait = waits_.of_gpu_events.begin();
    for (Index index = 0; index < gpu_.size(); ++index) {
      list_causes(index);
      for (; wait != waits_.of_gpu_events.end() && wait->waiter == index; ++wait) add_cause(wait->on);
      add_event(index);
    }
    add_host_waits();
    limit_launch_queues(builder_, streams_, host_, tasks_);
    for (const auto& [event, marker] : host_.awaited_work) builder_.tasks.graph.wait(marker, tasks_[event]);
    return std::move(tasks_);
  }

 private:
  /// Something that a GPU event waited for. The first is its stream.
  struct Cause {
    Moment moment;
    Nanoseconds lag = 0;

    [[nodiscard]] Nanoseconds ready() const { return moment.time + lag; }
  };

  void list_causes(Index index) {
    causes_.clear();
    if (const Index previous = streams_.before(index); previous != kNone) {
      add_cause(previous);
    } else {
      causes_.push_back({{calls_.start(), RankTasks::kOrigin}});
    }
    launch_ = host_.launch_of(index);
    if (launch_ == nullptr) return;
    causes_.push_back({launch_->queued, lags_.launch});
    if (launch_->waiting != kNone) waits_.of_device_calls.push_back({host_.launches[index], index});
  }

  void add_cause(Index event) { causes_.push_back({{gpu_[event].end, tasks_[event]}, lags_.stream}); }

  /// The cause that was ready last explains the start, if that followed closely. Otherwise the wait in between becomes
  /// a task of its own, which no change shortens.
  void add_event(Index index) {
    const GpuEvent& event = gpu_[index];
    const auto latest = [&] { return std::ranges::max_element(causes_, {}, &Cause::ready); };
    if (event.start - latest()->ready() > kLongestHandOff / 4) {
      const Index other =
          streams_.just_finished(event.start, std::max(streams_.launched(index), calls_.start()), streams_.of(index));
      if (other < index && gpu_[other].end > latest()->ready()) add_cause(other);
    }
    // A copy that blocks is staged inside its call.
    const bool staged = launch_ != nullptr && launch_->waiting != kNone && latest() == causes_.begin() + 1;
    const Nanoseconds idle = event.start - latest()->ready();
    const Nanoseconds unexplained = idle > kLongestHandOff && !staged ? idle : 0;
    if (unexplained == 0) latest()->lag += idle;
    for (Cause& cause : causes_) cause.lag = std::min(cause.lag, event.start - cause.moment.time);

    Activity activity = activity_of(index);
    simulate::Resource& stream = resources_[streams_.of(index)];
    const Index step = builder_.facts.steps.of_gpu_event(index);
    const Task first = builder_.tasks.graph.size();
    Nanoseconds gap = causes_.front().lag;
    if (unexplained > 0) {
      const Activity waiting{.line = Line::DeviceGaps,
                             .phase = activity.phase,
                             .marks = activity.marks & (mark::kOnDevice | mark::kFromGraph),
                             .name = builder_.tasks.names.intern("idle with work queued"),
                             .frame = activity.frame};
      builder_.add(stream, builder_.id_of(waiting), unexplained, step, std::exchange(gap, 0));
    }
    if (event.kind == trace::GpuKind::Communication) {
      builder_.add_collective(stream, {index, true}, activity, event.start, event.end, step, gap);
    } else {
      builder_.add(stream, builder_.id_of(activity), event.duration(), step, gap);
    }
    for (const Cause& cause : std::span(causes_).subspan(1))
      builder_.tasks.graph.wait(first, cause.moment.task, cause.lag);
    tasks_.push_back(stream.last);
  }

  /// Work that was queued before the recording is taken for the later work of its name, so that both change alike.
  Activity activity_of(Index index) {
    const Index like = gpu_[index].launch == kNone && launched_like_[gpu_[index].name] != kNone
                           ? launched_like_[gpu_[index].name]
                           : index;
    const GpuEvent& event = gpu_[like];
    const KernelInfo& kernel = calls_.kernel(event.name);
    Activity activity = builder_.context_of(calls_.owner(event));
    activity.line = line_of(event.kind);
    activity.marks |=
        mark::kOnDevice | (kernel.crosses_to_host ? mark::kTransfer : 0) | (kernel.pageable ? mark::kPageable : 0);
    if (event.launch != kNone && calls_[event.launch].role == Role::GraphLaunch) activity.marks |= mark::kFromGraph;
    activity.kernel = builder_.name_of(event.name);
    activity.row = builder_.rows.of_event[like];
    if (activity.row != kNone) activity.name = builder_.name_of_row(activity.row);
    return activity;
  }

  /// A call that blocks keeps only the time that it took after the last of its work had ended.
  void add_host_waits() {
    std::vector<Dependency>& waits = waits_.of_device_calls;
    std::ranges::sort(waits);
    for (auto wait = waits.begin(); wait != waits.end();) {
      const Index at = wait->waiter;
      const DeviceCall& call = host_.device_calls[at];
      const trace::HostEvent& event = calls_.event(call.event);
      Nanoseconds released = event.start;
      for (; wait != waits.end() && wait->waiter == at; ++wait) {
        const Nanoseconds done = std::min(gpu_[wait->on].end, event.end);
        builder_.tasks.graph.wait(call.waiting, tasks_[wait->on], done - gpu_[wait->on].end);
        released = std::max(released, done);
      }
      builder_.remove_wait(call.waiting, released - event.start, builder_.facts.steps.at(event.start));
    }
  }

  TaskBuilder& builder_;
  const Calls& calls_;
  const Column<GpuEvent>& gpu_;
  const Streams& streams_;
  const HostTasks& host_;
  UsualLags lags_;
  StreamWaits waits_;
  std::vector<simulate::Resource> resources_;
  std::vector<Index> launched_like_;  // By name.
  std::vector<Task> tasks_;
  std::vector<Cause> causes_;
  const DeviceCall* launch_ = nullptr;
};

}  // namespace

std::vector<Task> add_device_tasks(TaskBuilder& builder, const Streams& streams, const HostTasks& host) {
  return DeviceTasks(builder, streams, host).add();
}

}  // namespace eaves::analysis
