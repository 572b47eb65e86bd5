#include "stream_waits.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

/// A call to cudaStreamWaitEvent names neither stream in the trace. It is taken to be for the next launch, and to wait
/// for one of the streams that were used last. Each place in the code where that is done is then judged by all its
/// instances, because a real dependency holds every time.
class WaitFinder {
 public:
  WaitFinder(const Calls& calls, const Streams& streams, const HostTasks& host)
      : calls_(calls), streams_(streams), host_(host), gpu_(calls.trace().gpu), recorded_(streams.size()) {
    const Column<trace::SyncRecord>& records = calls.trace().syncs;
    for (Index at = 0; at < records.size(); ++at) {
      if (records[at].correlation != trace::kAbsent) records_[records[at].correlation] = at;
    }
  }

  StreamWaits find() && {
    const std::vector<Request> requests = list_requests();
    auto request = requests.begin();
    const auto take_until = [&](Nanoseconds time) {
      for (; request != requests.end() && calls_.event(request->event).start <= time; ++request) take(*request);
    };
    for (const Index event : streams_.by_launch()) {
      take_until(streams_.launched(event));
      launch(event);
    }
    take_until(calls_.end());
    judge_guesses();
    std::ranges::sort(found_.of_gpu_events);
    std::ranges::sort(found_.of_device_calls);
    return std::move(found_);
  }

 private:
  /// A call that makes a stream wait or, with a `device_call`, the host.
  struct Request {
    Index event = kNone;
    Index device_call = kNone;
  };
  /// The operator that made the call, the stream that may have waited, and the one that it may have waited for.
  using Site = std::tuple<StringId, Index, Index>;
  struct Guess {
    Index waiter = kNone;
    Index latest = kNone;  // Launched on the other stream.
    Site site;
    int calls = 0;
  };
  struct Evidence {
    bool always_finished = true;
    std::optional<Index> proven_depth;  // How far behind the latest launch a wait that was seen to bind lay.
  };

  std::vector<Request> list_requests() {
    std::vector<Request> requests;
    for (Index index = 0; index < calls_.size(); ++index) {
      if (calls_[index].role == Role::StreamWait) requests.push_back({index});
      const trace::HostEvent& event = calls_.event(index);
      if (!calls_.trace().syncs.empty() && event.kind == trace::HostKind::Runtime && event.link != trace::kAbsent)
        by_correlation_[event.link] = index;
    }
    for (Index at = 0; at < host_.device_calls.size(); ++at) {
      if (host_.device_calls[at].waiting != kNone) requests.push_back({host_.device_calls[at].event, at});
    }
    std::ranges::stable_sort(requests, {}, [&](const Request& each) { return calls_.event(each.event).start; });
    return requests;
  }

  [[nodiscard]] const trace::SyncRecord* record_of(Index event) const {
    const Index at = records_.find(calls_.event(event).link);
    return at == kNone ? nullptr : &calls_.trace().syncs[at];
  }

  /// What the event in a record stands for: the stream's work until then, and what that stream was made to wait for.
  [[nodiscard]] std::vector<Index> work_before_event(const trace::SyncRecord& record, Index call) const {
    const Index stream = streams_.find(record.device, record.on_stream);
    if (stream == kNone) return {};
    const Index recorder = by_correlation_.find(record.recorded_by);
    std::vector<Index> work = recorded_[stream];
    work.push_back(streams_.last_launched(stream, calls_.event(recorder != kNone ? recorder : call).start));
    return work;
  }

  void take(const Request& request) {
    const trace::SyncRecord* record = record_of(request.event);
    if (request.device_call != kNone) return synchronize(request, record);
    if (record == nullptr || record->on_stream == trace::kAbsent) {
      ++pending_calls_;
      pending_site_ = calls_.event(calls_.outermost_call(request.event)).name;
    } else if (const Index stream = streams_.find(record->device, record->stream); stream != kNone) {
      for (const Index work : work_before_event(*record, request.event)) {
        if (work == kNone) continue;
        std::erase_if(recorded_[stream],
                      [&](Index old) { return streams_.of(old) == streams_.of(work) && old <= work; });
        recorded_[stream].push_back(work);
      }
    }
  }

  void launch(Index event) {
    const Index stream = streams_.of(event);
    const bool communicates = gpu_[event].kind == trace::GpuKind::Communication;
    for (const Index work : recorded_[stream]) depend(event, work);
    // A process group's stream always waits for the caller's.
    if (communicates && recorded_[stream].empty() && current_ != kNone) depend(event, current_);
    recorded_[stream].clear();
    for (const Index other : recent_) {
      if (pending_calls_ > 0 && streams_.of(other) != stream && gpu_[other].device == gpu_[event].device)
        guesses_.push_back({event, other, {pending_site_, stream, streams_.of(other)}, pending_calls_});
    }
    pending_calls_ = 0;
    if (!communicates) current_ = event;
    note_recent(event);
  }

  void note_recent(Index event) {
    constexpr std::size_t kMostStreams = 8;
    const auto own = std::ranges::find(recent_, streams_.of(event), [&](Index other) { return streams_.of(other); });
    if (own != recent_.end() || recent_.size() == kMostStreams) recent_.erase(own != recent_.end() ? own : own - 1);
    recent_.insert(recent_.begin(), event);
  }

  void depend(Index event, Index work) {
    const bool possible = streams_.of(work) != streams_.of(event) && gpu_[work].device == gpu_[event].device &&
                          work < event && streams_.last_finished(work, gpu_[event].start) == work;
    if (possible) found_.of_gpu_events.push_back({event, work});
  }

  void synchronize(const Request& request, const trace::SyncRecord* record) {
    const trace::HostEvent& call = calls_.event(request.event);
    const std::string_view name = calls_.name(request.event);
    if (calls_[request.event].has_gpu_work) return;  // A copy that blocks waits for itself.
    std::vector<Index> work;
    const Index stream = record == nullptr ? kNone : streams_.find(record->device, record->stream);
    if (record != nullptr && record->on_stream != trace::kAbsent) {
      work = work_before_event(*record, request.event);
    } else if (stream != kNone) {
      work = recorded_[stream];
      work.push_back(streams_.last_launched(stream, call.start));
    } else if (contains(name, "Stream") || contains(name, "Event")) {
      work = {current_};
      for (const Index other : recent_) {
        if (other != current_ && std::ssize(work) <= pending_calls_) work.push_back(other);
      }
    } else {
      work = recent_;
    }
    work.push_back(streams_.just_finished(call.end, call.start, kNone));
    for (const Index each : work) {
      if (each != kNone && streams_.last_finished(each, call.end) == each)
        found_.of_device_calls.push_back({request.device_call, each});
    }
  }

  /// Whether `work` ended last of all that `event` could have waited for, and just before it started.
  [[nodiscard]] bool binds(Index event, Index work) const {
    const Index previous = streams_.before(event);
    const Index launch = gpu_[event].launch;
    const Nanoseconds end = gpu_[work].end;
    return gpu_[event].start - end <= kLongestHandOff && (previous == kNone || gpu_[previous].end < end) &&
           (launch == kNone || calls_.event(launch).end + kLongestHandOff < end);
  }

  void judge_guesses() {
    std::map<Site, Evidence> sites;
    for (const Guess& guess : guesses_) {
      Evidence& evidence = sites[guess.site];
      const Index finished = streams_.last_finished(guess.latest, gpu_[guess.waiter].start);
      evidence.always_finished = evidence.always_finished && finished == guess.latest;
      if (finished == kNone || !binds(guess.waiter, finished)) continue;
      const Index depth = streams_.position(guess.latest) - streams_.position(finished);
      evidence.proven_depth = std::max(evidence.proven_depth.value_or(0), depth);
    }
    Index waiter = kNone;
    int used = 0;
    for (const Guess& guess : guesses_) {
      if (std::exchange(waiter, guess.waiter) != guess.waiter) used = 0;
      const Evidence& evidence = sites[guess.site];
      if (!evidence.proven_depth && (!evidence.always_finished || used >= guess.calls)) continue;
      const Index work = streams_.before(guess.latest, evidence.proven_depth.value_or(0));
      if (work != kNone) depend(waiter, work);
      ++used;
    }
  }

  const Calls& calls_;
  const Streams& streams_;
  const HostTasks& host_;
  const Column<trace::GpuEvent>& gpu_;
  IndexMap records_;
  IndexMap by_correlation_;
  std::vector<std::vector<Index>> recorded_;  // For each stream, what its next work must wait for.
  std::vector<Index> recent_;                 // The latest event of each stream, the latest first.
  Index current_ = kNone;                     // The latest event that is no communication.
  int pending_calls_ = 0;
  StringId pending_site_ = 0;
  std::vector<Guess> guesses_;
  StreamWaits found_;
};

}  // namespace

StreamWaits find_stream_waits(const Calls& calls, const Streams& streams, const HostTasks& host) {
  return WaitFinder(calls, streams, host).find();
}

}  // namespace eaves::analysis
