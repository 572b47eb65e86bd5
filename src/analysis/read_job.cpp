#include "read_job.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "eaves/base/files.h"
#include "eaves/base/parallel.h"
#include "eaves/base/text.h"
#include "eaves/trace/formats.h"
#include "eaves/trace/graph_captures.h"
#include "inputs/inputs.h"
#include "inputs/nsight_reports.h"
#include "inputs/warnings.h"
#include "parts/packed_ranks.h"
#include "rank.h"
#include "ranks/stragglers.h"

namespace eaves::analysis {
namespace {

/// What became of one file, or of one process in it.
struct Outcome {
  std::size_t input = 0;
  bool read = false;
  std::optional<int> rank;
  bool rank_declared = false;  // By the header, rather than by the file's name.
  std::optional<AnalyzedTrace> analyzed;
  std::string failure;
  bool foreign = false;
  std::optional<trace::Trace> capture;  // The trace itself, if it only captures graphs.
  std::optional<trace::Trace> packed;   // In place of `analyzed`, until all ranks are read.
};

/// Several files are read at once only while together they stay modest, since each is held whole until it is analysed.
int files_at_once(const std::vector<Input>& inputs, int threads) {
  constexpr std::uintmax_t kTogether = std::uintmax_t{8} << 30U;
  constexpr std::uintmax_t kGzipRatio = 20;
  std::uintmax_t largest = 1;
  for (const Input& input : inputs) {
    std::error_code error;
    const std::uintmax_t size = std::filesystem::file_size(input.path, error);
    if (!error) largest = std::max(largest, input.path.extension() == ".gz" ? size * kGzipRatio : size);
  }
  const std::uintmax_t most = std::min<std::uintmax_t>(inputs.size(), static_cast<std::uintmax_t>(threads));
  return static_cast<int>(std::clamp<std::uintmax_t>(kTogether / largest, 1, most));
}

/// Where each input can be read. Only one child may run at a time, so this comes before the reading.
std::vector<std::filesystem::path> readable_paths(const std::vector<Input>& inputs,
                                                  std::optional<TemporaryFolder>& exports) {
  std::vector<std::filesystem::path> paths;
  for (const Input& input : inputs) {
    paths.push_back(input.path);
    if (!trace::is_nsight_report(input.path)) continue;
    paths.back() = (exports ? *exports : exports.emplace()).path() / fmt::format("{}.sqlite", paths.size());
    export_nsight_report(input.path, paths.back());
  }
  return paths;
}

/// Those of the trace's rank or, if there are none, all of them.
std::vector<const trace::Trace*> captures_for(const trace::Trace& trace, const std::vector<trace::Trace>& captures) {
  std::vector<const trace::Trace*> own;
  std::vector<const trace::Trace*> all;
  for (const trace::Trace& capture : captures) {
    all.push_back(&capture);
    if (capture.header.rank == trace.header.rank) own.push_back(&capture);
  }
  return own.empty() ? all : own;
}

std::vector<Outcome> read_all(const std::vector<Input>& inputs, const std::vector<trace::Trace>& captures,
                              const Options& options, EventTable* events, Profile& profile) {
  // One thread reads the stream, which feeds no more parsers than this.
  constexpr int kMostParsers = 16;
  const int threads = options.threads > 0 ? options.threads : usable_cpus();
  const int files = files_at_once(inputs, threads);
  std::optional<TemporaryFolder> exports;
  const std::vector<std::filesystem::path> paths = readable_paths(inputs, exports);
  std::vector<std::vector<Outcome>> by_file(inputs.size());
  parallel_for(inputs.size(), files, [&](std::size_t index) {
    const Input& input = inputs[index];
    std::vector<trace::Trace> traces;
    try {
      traces = trace::read_traces(paths[index], {.threads = std::min(kMostParsers, threads / files),
                                                 .salvage = options.salvage,
                                                 .launch_configs = options.timeline,
                                                 .in_parts = events == nullptr && captures.empty()});
    } catch (const Error& error) {
      // The user knows a report by its own name, and not by that of its export.
      std::string failure = error.what();
      if (paths[index] != input.path) failure.replace(0, paths[index].string().size(), input.path.string());
      if (input.named && paths[index] != input.path) throw Error(failure);
      if (input.named) throw;
      by_file[index].push_back({.input = index,
                                .failure = std::move(failure),
                                .foreign = dynamic_cast<const trace::NotATrace*>(&error) != nullptr});
    }
    for (trace::Trace& held : traces) {
      trace::Trace trace = std::move(held);  // Each is freed once it is analysed.
      Outcome& outcome =
          by_file[index].emplace_back(Outcome{index, true, trace.header.rank, trace.header.rank.has_value()});
      if (!outcome.rank && inputs.size() > 1 && traces.size() == 1) outcome.rank = rank_in_name(input.path);
      if (outcome.rank_declared && options.ranks && !options.ranks->contains(*outcome.rank)) continue;
      if (trace.parts) {
        outcome.packed = std::move(trace);
        continue;
      }
      trace::add_captured_operators(trace, captures_for(trace, captures));
      const std::size_t ranks = std::max(inputs.size(), traces.size());
      outcome.analyzed = analyze_trace(trace, input.path, options, ranks, threads / files, events);
      if (inputs.size() > 1 && traces.size() == 1 && trace::only_captures(trace)) outcome.capture = std::move(trace);
    }
  });
  std::vector<Outcome> outcomes;
  for (std::vector<Outcome>& own : by_file) std::ranges::move(own, std::back_inserter(outcomes));
  std::vector<PackedRank> packed;
  for (Outcome& outcome : outcomes) {
    if (outcome.packed)
      packed.push_back({std::move(*outcome.packed), inputs[outcome.input].path, &outcome.analyzed.emplace()});
  }
  profile.warnings.clear();  // Those of a first reading, without the captures.
  if (auto warning = analyze_packed(std::move(packed), options, outcomes.size(), threads))
    profile.warnings.push_back(std::move(*warning));
  return outcomes;
}

/// A trace that only captures graphs is no rank if another replays graphs. Takes such traces out of `inputs`.
std::vector<trace::Trace> take_captures(std::vector<Outcome>& outcomes, std::vector<Input>& inputs) {
  std::vector<trace::Trace> captures;
  const auto replays = [](const Outcome& each) { return each.analyzed && each.analyzed->gaps.graph_kernels > 0; };
  if (std::ranges::none_of(outcomes, replays)) return captures;
  for (Outcome& outcome : std::views::reverse(outcomes)) {
    if (!outcome.capture) continue;
    captures.push_back(std::move(*outcome.capture));
    inputs.erase(inputs.begin() + static_cast<std::ptrdiff_t>(outcome.input));
  }
  return captures;
}

/// A bad file in a folder costs only its own rank, unless nothing else is there.
void report_failures(const std::vector<Outcome>& outcomes, Profile& profile) {
  if (std::ranges::none_of(outcomes, &Outcome::read)) {
    const auto damaged = std::ranges::find(outcomes, false, &Outcome::foreign);
    throw Error((damaged != outcomes.end() ? *damaged : outcomes.front()).failure);
  }
  for (const bool foreign : {false, true}) {
    std::vector<const Outcome*> failed;
    for (const Outcome& outcome : outcomes) {
      if (!outcome.read && outcome.foreign == foreign && !contains(outcome.failure, "eaves's own"))
        failed.push_back(&outcome);
    }
    if (failed.empty()) continue;
    const auto count = static_cast<std::int64_t>(failed.size());
    profile.partial = profile.partial || !foreign;
    profile.warnings.push_back(
        {foreign ? "not_a_trace" : "unreadable_file",
         fmt::format("{} left out{}: {}{}", counted(count, "file"), foreign ? "" : ", so the result is partial",
                     failed.front()->failure, count > 1 ? "; and others" : ""),
         count});
  }
}

void report_older_sessions(const std::vector<Input>& inputs, Profile& profile) {
  const Input& input = *std::ranges::max_element(inputs, {}, &Input::older_sessions);
  if (input.older_sessions == 0) return;
  profile.warnings.push_back(
      {"older_session",
       fmt::format("{} left out, and only the newest was read: {}; to read another, give its folder, or one folder for "
                   "each rank",
                   counted(input.older_sessions, "older profiling session was", "older profiling sessions were"),
                   input.path.parent_path().string()),
       input.older_sessions});
}

/// Gives each trace that was read a rank of its own, and returns them all.
std::set<int> assign_ranks(const std::vector<Input>& inputs, std::vector<Outcome>& outcomes, Profile& profile) {
  std::map<int, std::size_t> owners;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.rank_declared) continue;
    if (const auto [owner, added] = owners.try_emplace(*outcome.rank, outcome.input); !added) {
      throw Error(fmt::format("{} and {} are both rank {}; name the files of one recording",
                              inputs[owner->second].path.string(), inputs[outcome.input].path.string(), owner->first));
    }
  }
  std::set<int> ranks;
  for (const auto& [rank, index] : owners) ranks.insert(rank);
  for (Outcome& outcome : outcomes) {
    if (outcome.rank && !outcome.rank_declared && !ranks.insert(*outcome.rank).second) outcome.rank.reset();
  }
  std::int64_t guessed = 0;
  int next = 0;
  for (Outcome& outcome : outcomes) {
    if (!outcome.read || outcome.rank) continue;
    while (!ranks.insert(next).second) ++next;
    outcome.rank = next;
    ++guessed;
  }
  if (guessed > 0 && ranks.size() > 1) {
    profile.warnings.push_back(
        {"no_rank",
         fmt::format("{} not record a rank, so ranks were assigned in order of file name, and then of GPU",
                     counted(guessed, "trace does", "traces do")),
         guessed});
  }
  return ranks;
}

void report_missing_ranks(const std::set<int>& present, const Options& options, Profile& profile) {
  int world = 0;
  for (const RankProfile& rank : profile.ranks) world = std::max(world, rank.world_size.value_or(0));
  std::vector<std::int64_t> missing;
  for (int rank = 0; rank < world; ++rank) {
    if (!present.contains(rank) && (!options.ranks || options.ranks->contains(rank))) missing.push_back(rank);
  }
  if (missing.empty()) return;
  profile.missing_ranks.assign(missing.begin(), missing.end());
  profile.warnings.push_back({"missing_rank",
                              fmt::format("no trace for rank{} {} of {}; the wait time in collectives is a lower bound",
                                          missing.size() > 1 ? "s" : "", format_ranges(missing), world),
                              static_cast<std::int64_t>(missing.size())});
}

void save_events(EventTable& events, const std::vector<AnalyzedTrace>& traces, const Profile& profile,
                 const Options& options) {
  const Nanoseconds earliest = std::ranges::min_element(profile.ranks, {}, &RankProfile::aligned_start)->aligned_start;
  for (std::size_t at = 0; const RankProfile& rank : profile.ranks)
    events.settle(traces[at++].events, rank.rank, rank.aligned_start - earliest);
  events.finish();
  if (options.events) events.save(*options.events);
  if (options.perfetto) events.save_for_perfetto(*options.perfetto);
}

}  // namespace

JobTasks read_job(std::span<const std::filesystem::path> paths, const Options& options, Profile& profile) {
  std::vector<Input> inputs = list_inputs(paths);
  if (inputs.empty()) throw UsageError("no trace was given");
  std::optional<EventTable> events;
  const auto read = [&](const std::vector<trace::Trace>& captures) {
    return read_all(inputs, captures, options, options.events || options.perfetto ? &events.emplace() : nullptr,
                    profile);
  };
  std::vector<Outcome> outcomes = read({});
  if (const std::vector<trace::Trace> captures = take_captures(outcomes, inputs); !captures.empty())
    outcomes = read(captures);
  report_failures(outcomes, profile);
  report_older_sessions(inputs, profile);
  const std::set<int> present = assign_ranks(inputs, outcomes, profile);

  std::vector<AnalyzedTrace> traces;
  for (Outcome& outcome : outcomes) {
    if (!outcome.analyzed || (options.ranks && !options.ranks->contains(*outcome.rank))) continue;
    RankProfile& rank = traces.emplace_back(std::move(*outcome.analyzed)).profile;
    rank.rank = *outcome.rank;
  }
  if (traces.empty()) {
    const std::vector<std::int64_t> ranks(present.begin(), present.end());
    throw UsageError(fmt::format("--rank selects nothing: the ranks are {}", format_ranges(ranks)));
  }
  std::ranges::sort(traces, {}, [](const AnalyzedTrace& trace) { return trace.profile.rank; });
  std::ranges::move(trace_warnings(traces), std::back_inserter(profile.warnings));
  JobTasks tasks;
  for (AnalyzedTrace& trace : traces) {
    tasks.recorded.push_back(std::move(trace.tasks));
    if (trace.offloaded) tasks.offloaded.push_back(std::move(*trace.offloaded));
    profile.partial = profile.partial || trace.profile.partial;
    profile.ranks.push_back(std::move(trace.profile));
  }
  // One file on its own is a choice, not a gap.
  if (inputs.size() > 1 || !inputs.front().named) report_missing_ranks(present, options, profile);
  match_collectives(profile);
  if (events) save_events(*events, traces, profile, options);
  return tasks;
}

}  // namespace eaves::analysis
