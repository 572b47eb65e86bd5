#include "builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>

#include "eaves/base/parallel.h"
#include "eaves/trace/reader.h"
#include "gpu_events.h"
#include "messages.h"
#include "sorting.h"

namespace eaves::trace {
namespace {

constexpr Nanoseconds kNearZero = kSecond;
constexpr Nanoseconds kFarFromZero = 600 * kSecond;
constexpr Nanoseconds kHostOverrun = 100 * kMillisecond;

/// Ids are handed out as rows use them, so they do not depend on which parser saw which batch.
StringId translate(StringId local, const StringPool& from, StringPool& to, std::vector<Index>& known) {
  if (local >= known.size()) known.resize(from.size(), kNone);
  if (known[local] == kNone) known[local] = to.intern(from[local]);
  return known[local];
}

void sort_rows(auto& rows, auto before) { sort_nearly_sorted(rows.begin(), rows.end(), before); }

bool has_repeated_name(const Column<Range>& steps) {
  std::set<StringId> seen;
  return !std::ranges::all_of(steps, [&](const Range& step) { return seen.insert(step.name).second; });
}

}  // namespace

StringId Builder::name_of(StringId local, const Vocabulary& vocabulary, Translation& translation) {
  const StringId id = translate(local, vocabulary.names, trace_.names, translation.names);
  while (uses_.size() <= id) {
    const auto next = static_cast<StringId>(uses_.size());
    const std::string_view name = trace_.names[next];
    NameUse use{Use::Event, next};
    if (name.starts_with("ProfilerStep#")) use.use = Use::Step;
    if (name.starts_with("eaves.census#")) use.use = Use::Census;
    if (is_gloo_message(name)) use.use = Use::Message;
    if (name.starts_with(kModulePrefix)) use = {Use::Module, trace_.names.intern(name.substr(kModulePrefix.size()))};
    uses_.push_back(use);
  }
  return id;
}

ThreadId Builder::thread_of(ThreadId local, const Vocabulary& vocabulary, Translation& translation) {
  const StringId key = translate(local, vocabulary.threads, thread_keys_, translation.threads);
  if (key > kMaxThreads) throw Error(fmt::format("more threads than the limit of {}", kMaxThreads));
  if (key > threads_.size()) threads_.resize(key);
  return static_cast<ThreadId>(key - 1);  // The pool's id 0 is the empty string, which is no thread's key.
}

void Builder::add(const Batch& batch, const Vocabulary& vocabulary, Translation& translation) {
  for (HostEvent event : batch.host) {
    event.name = name_of(event.name, vocabulary, translation);
    event.details = translate(event.details, vocabulary.details, trace_.details, translation.details);
    event.thread = thread_of(event.thread, vocabulary, translation);
    add_host(event);
    earliest_ = std::min(earliest_, event.start);
    latest_host_end_ = std::max(latest_host_end_, event.end);
  }
  for (GpuEvent event : batch.gpu) {
    event.name = name_of(event.name, vocabulary, translation);
    event.details = translate(event.details, vocabulary.details, trace_.details, translation.details);
    trace_.gpu.push_back(event);
    earliest_ = std::min(earliest_, event.start);
  }
  for (MemoryEvent event : batch.memory) {
    event.thread = thread_of(event.thread, vocabulary, translation);
    trace_.memory.push_back(event);
    earliest_ = std::min(earliest_, event.time);
  }
  for (const Range& frame : batch.frames) {
    trace_.frames.push_back({frame.start, frame.end, name_of(frame.name, vocabulary, translation),
                             thread_of(frame.thread, vocabulary, translation)});
  }
  for (const SyncRecord& sync : batch.syncs) trace_.syncs.push_back(sync);
  trace_.exact_lines = trace_.exact_lines || batch.exact_lines;
  recording_end_ = std::max(recording_end_, batch.recording_end);
  trace_.diagnostics.add(batch.diagnostics);
}

void Builder::add_host(const HostEvent& event) {
  const NameUse use = uses_[event.name];
  const Range range{event.start, event.end, use.label, event.thread};
  switch (use.use) {
    case Use::Step: trace_.steps.push_back(range); break;
    case Use::Module: trace_.modules.push_back(range); break;
    case Use::Census: trace_.censuses.push_back(range); break;
    case Use::Message: messages_.push_back(event); break;
    case Use::Event:
      ThreadEvents& thread = threads_[event.thread];
      (event.kind == HostKind::Runtime ? thread.runtime : thread.operators).push_back(event);
  }
}

void Builder::each_host_table(auto visit) {
  for (ThreadEvents& thread : threads_) {
    visit(thread.operators);
    visit(thread.runtime);
  }
  visit(messages_);
  visit(trace_.steps);
  visit(trace_.modules);
}

/// A time near 0 is real in a trace that counts from its own start, and lost in one that counts from the epoch.
void Builder::drop_events_without_time() {
  const auto near_zero = [](const auto& event) { return event.start < kNearZero; };
  std::ptrdiff_t near = 0;
  std::ptrdiff_t far = 0;
  std::ptrdiff_t all = 0;
  each_host_table([&](const auto& events) {
    near += std::ranges::count_if(events, near_zero);
    far += std::ranges::count_if(events, [](const auto& event) { return event.start >= kFarFromZero; });
    all += std::ssize(events);
  });
  if (near + far < all || far <= near) return;
  const auto count = [this](Fault fault, std::size_t dropped) {
    trace_.diagnostics.add(fault, static_cast<std::int64_t>(dropped));
  };
  each_host_table([&](auto& events) { count(Fault::HostEventWithoutTime, events.erase_if(near_zero)); });
  count(Fault::GpuEventWithoutTime, trace_.gpu.erase_if(near_zero));
  count(Fault::UnreadableMemoryEvent,
        trace_.memory.erase_if([](const MemoryEvent& event) { return event.time < kNearZero; }));
}

void Builder::clip_to_recording() {
  each_host_table([this](auto& events) {
    for (auto& event : events) {
      if (event.start >= recording_end_ || event.end - recording_end_ <= kHostOverrun) continue;
      event.end = recording_end_;
      trace_.diagnostics.add(Fault::ImpossibleDuration);
    }
  });
}

std::size_t Builder::count_processes() const {
  std::set<std::string_view> processes;
  for (StringId key = 1; key <= threads_.size(); ++key) {
    const ThreadEvents& thread = threads_[key - 1];
    const std::string_view process = thread_keys_[key].substr(0, thread_keys_[key].find(kThreadKeySeparator));
    if (!process.empty() && !thread.operators.empty()) processes.insert(process);
  }
  return processes.size();
}

Trace Builder::finish(Mixture& mixture, int cores) && {
  if (earliest_ < kNearZero) drop_events_without_time();
  if (recording_end_ > 0 && latest_host_end_ - recording_end_ > kHostOverrun) clip_to_recording();
  add_message_waits(messages_, threads_, trace_);
  mixture.processes = count_processes();
  trace_.thread_count = threads_.size();
  parallel_for(2, cores, [&](std::size_t table) {
    if (table == 0) {
      trace_.host = nest(std::move(threads_), trace_.diagnostics, cores);
    } else {
      sort_rows(trace_.gpu, [](const GpuEvent& a, const GpuEvent& b) {
        return std::tie(a.device, a.start) < std::tie(b.device, b.start);
      });
    }
  });

  const auto by_start = [](const Range& a, const Range& b) { return a.start < b.start; };
  sort_rows(trace_.steps, by_start);
  sort_rows(trace_.censuses, by_start);
  const auto outer_first = [](const Range& a, const Range& b) {
    return std::tie(a.thread, a.start, b.end) < std::tie(b.thread, b.start, a.end);
  };
  sort_rows(trace_.modules, outer_first);
  sort_rows(trace_.frames, outer_first);
  sort_rows(trace_.memory, [](const MemoryEvent& a, const MemoryEvent& b) { return a.time < b.time; });

  mark_communication(trace_);
  clip_impossible_durations(trace_, recording_end_);
  const bool launches_unique = link_launches(trace_);
  mixture.repeats = !launches_unique || has_repeated_name(trace_.steps);
  return std::move(trace_);
}

}  // namespace eaves::trace
