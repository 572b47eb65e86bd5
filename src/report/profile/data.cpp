// The format eaves.profile: what concerns the whole job.
#include "data.h"

#include "../critical_path.h"

namespace eaves::report {
namespace {

using namespace analysis;

void gain_range_keys(KeyVisitor& out, const Gain& gain) {
  out.key("gain_low_us", us(gain.low), "The low end of the gain's range");
  out.key("gain_high_us", us(gain.high), "The high end of that range");
  out.key("whatif", gain.whatif, "The arguments of `eaves whatif` that give the gain");
}

void gain_keys(KeyVisitor& out, const Gain& gain) {
  out.record("profile.Gain", "An estimate of what a change saves in the mean step of the mean rank");
  out.key("gain_us", us(gain.likely), "The likely gain, by replay. It is negative if the step gets longer");
  gain_range_keys(out, gain);
}

void memory_trade_keys(KeyVisitor& out, const MemoryTrade& trade) {
  out.record("profile.MemoryTrade",
             "An estimate of what one of the usual trades does to the memory peak and to the step");
  out.extend(trade.gain, gain_keys);
  out.key("trade", trade.peak.trade, "`checkpointing_on`, `checkpointing_off`, `half_micro_batch` or `chunked_loss`");
  out.key("peak_change_bytes", trade.peak.change, "The change of the peak, negative for a saving");
  out.key("peak_bytes", trade.new_peak, "The new peak; null in a trace without the allocator's totals");
}

void finding_keys(KeyVisitor& out, const Finding& finding) {
  out.record("profile.Finding", "Something to change in the job");
  out.key("kind", finding.kind, "What was found, as a name that stays the same between releases");
  out.key("message", finding.message + ' ' + finding.advice, "The evidence and the advice together");
  out.key("evidence", finding.message, "What is wrong, with the figures that show it");
  out.key("advice", finding.advice, "The change to make");
  out.key("recoverable_us", us(finding.recoverable),
          "An estimate of what this change alone would save in the mean step of the mean rank, by replay. The gains of "
          "several findings do not add up; null if no gain can be promised");
  out.key("rank", finding.rank, "The rank that it concerns; null if it concerns several alike");
  out.added_later([&] {
    out.known_if(finding.gain, gain_range_keys);
    out.key("later_gain_us", us(finding.later_gain),
            "For a change that gains nothing alone, its gain once the other findings' changes are made");
    out.key("headroom_us", us(finding.headroom),
            "For `below_roof`, the operator's distance to its roof. It is a limit, and not a gain");
    out.key("source", unless_empty(finding.source),
            "The line of the user's code that it concerns most, as `file:line`");
  });
}

void lateness_keys(KeyVisitor& out, const std::optional<Lateness>& known) {
  out.known_if(known, [&](const Lateness& lateness) {
    out.key("cause", lateness.line ? to_string(*lateness.line) : "started_late",
            "The budget line on which the late rank lost most against the median rank, or `started_late` if it was "
            "already behind");
    out.key("cause_us", us(lateness.excess), "The time that it lost there");
  });
}

void straggler_keys(KeyVisitor& out, const Straggler& straggler) {
  out.record("profile.Straggler", "A rank that keeps the others waiting. Times are for one step");
  out.key("rank", straggler.rank, "The rank");
  out.key("times_late", straggler.times_late, "The number of collectives at which it arrived last");
  out.key("collectives", straggler.collectives, "The number of collectives in which a late rank could be named");
  out.key("waiting_us", us(straggler.waiting), "How long it made the mean rank wait");
  out.key("exposed_waiting_us", us(straggler.exposed), "The part of that wait which no computation hid");
  lateness_keys(out, straggler.lateness);
}

void collective_keys(KeyVisitor& out, const Collective& collective) {
  out.record("profile.Collective", "One collective, as its ranks saw it together. Times are means over the ranks");
  out.key("kind", collective.kind, "`all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `broadcast` and so on");
  out.key("step", collective.step, "The number of the step that launched it");
  out.key("group", unless_empty(collective.group), "The process group, if the trace names it");
  out.key("group_size", collective.group_size, "The number of ranks in the group");
  out.key(
      "ranks_seen", collective.ranks_seen,
      "The number of ranks whose traces have it. With fewer than `group_size`, waiting and bandwidth are lower bounds");
  out.key("bytes", collective.bytes,
          "Its size as nccl-tests counts it: the whole buffer, gathered or not yet scattered");
  out.key("duration_us", us(collective.duration), "From its start to its end");
  out.key("waiting_us", us(collective.waiting),
          "The part spent waiting for the last rank to start; null with only one rank's trace");
  out.key("transfer_us", us(collective.transfer), "The rest of the duration");
  out.key("bytes_per_second", collective.bytes_per_second,
          "Algorithm bandwidth: the size over the transfer time or, if that is unknown, over the duration");
  out.key("bus_bytes_per_second", collective.bus_bytes_per_second,
          "Bus bandwidth as nccl-tests defines it, which can be compared with a link's speed");
  out.key("late_rank", collective.late_rank, "The rank that arrived last");
  lateness_keys(out, collective.lateness);
}

Microseconds nearest_us(double nanoseconds) { return us(std::llround(nanoseconds)); }

void projected_part_keys(KeyVisitor& out, const ProjectedPart& part) {
  out.record("profile.ProjectedPart", "A part of the step, or one operator, as recorded and as estimated");
  out.key("name", part.name, "The part or the operator");
  out.key("recorded_us", us(part.recorded), "Its recorded time in a step");
  out.key("time_us", nearest_us(part.nanoseconds.likely), "Its estimated time on the other GPU");
  out.key("low_us", nearest_us(part.nanoseconds.low), "The low end of that estimate");
  out.key("high_us", nearest_us(part.nanoseconds.high), "The high end of that estimate");
}

void projected_memory_keys(KeyVisitor& out, const ProjectedMemory& memory) {
  out.key("tensor_bytes", memory.tensors, "The recorded peak of tensors on the fullest rank");
  out.known_if(memory.bytes, [&](const Estimate& peak) {
    out.key("peak_bytes", Rounded{peak.likely},
            "The estimated peak, with the allocator's slack and the runtime's context");
    out.key("peak_low_bytes", Rounded{peak.low}, "The low end of that estimate");
    out.key("peak_high_bytes", Rounded{peak.high}, "The high end of that estimate");
  });
  out.key("peak_is_lower_bound", memory.lower_bound, "Whether the recording saw only some of the tensors");
  out.key("capacity_bytes", memory.capacity, "The GPU's usable memory");
  out.key("fit", memory.fit,
          "`yes` if the high end fits, `no` if even the low end does not, `maybe` in between, and `unknown` if the "
          "trace missed tensors");
  out.key("fits", if_known(memory.fit == Fit::Yes || memory.fit == Fit::No, memory.fit == Fit::Yes),
          "`fit` as a flag; null for `maybe` and `unknown`");
}

void projection_keys(KeyVisitor& out, const Projection& projection) {
  out.record("profile.Projection",
             "An estimate of the job on another GPU. A range takes every assumption at its best and then at its worst; "
             "it is not a confidence interval");
  out.key("estimate", true, "Always true, as a reminder that nothing here was measured on that GPU");
  out.key("device", projection.device_id, "The GPU's id in the catalogue");
  out.key("device_name", projection.device_name, "The GPU's name");
  out.key("rank", projection.rank, "The rank that would be slowest, whose step this is");
  out.key("baseline_us", us(projection.baseline),
          "That rank's mean step, less the profiler's overhead where that is known");
  out.known_if(projection.step, [&](const ProjectedStep& step) {
    out.key("step_us", nearest_us(step.nanoseconds.likely), "The estimated step");
    out.key("step_low_us", nearest_us(step.nanoseconds.low), "The low end of that estimate");
    out.key("step_high_us", nearest_us(step.nanoseconds.high), "The high end of that estimate");
    out.key("speedup", step.speedup.likely, "The baseline over the estimated step");
    out.key("speedup_low", step.speedup.low, "The baseline over the step's high end");
    out.key("speedup_high", step.speedup.high, "The baseline over the step's low end");
    out.key("bound_by", step.host_bound ? "host" : "device", "Which would be busy for longer: `host` or `device`");
  });
  out.key("no_step_reason", unless_empty(projection.no_step_reason), "Why the step could not be estimated");
  projected_memory_keys(out, projection.memory);
  const ProjectedStep step = projection.step.value_or(ProjectedStep());
  out.table("parts", step.parts,
            "The parts that sum to the step: `operators`, `unmodelled`, `transfers`, `device_gaps`, `communication`, "
            "`input`, `host`, and `overlap`, which is negative",
            projected_part_keys);
  out.table("operators", step.operators, "Device time by operator, the longest estimate first", projected_part_keys);
  out.key("assumptions", projection.assumptions, "What the estimate assumes, as sentences");
}

}  // namespace

void warning_keys(KeyVisitor& out, const Warning& warning) {
  out.record("profile.Caveat", "A warning about the input");
  out.key("code", warning.code, "The kind of warning, as a name that stays the same between releases");
  out.key("message", warning.message, "The warning as it was printed");
  out.key("count", warning.count, "How many times it arose");
}

void profile_keys(KeyVisitor& out, const Profile& profile) {
  out.record("profile.Profile", "Where a job's time and memory go. `eaves analyze`, `profile` and `demo` write it");
  out.format(kProfileFormat);
  out.key("partial", profile.partial, "Whether some events or files are missing from the result");
  out.table("warnings", profile.warnings, "What is missing or in doubt", warning_keys);
  out.table("findings", profile.findings, "What to change, the largest gain first", finding_keys);
  out.added_later([&] {
    out.object("total_gain", profile.total_gain,
               "The gain of all the findings' changes, replayed together; null if there is none", gain_keys);
    replay_keys(out, profile.replay);
    out.table("critical_path", profile.replay.critical_path,
              "The critical path, the largest entry first. It sums to `replayed_us`", path_entry_keys);
    out.table("memory_trades", profile.memory_trades,
              "The trades of memory for time that apply to the rank with the highest peak", memory_trade_keys);
  });
  budget_key(out, job_budget(profile), "The mean step of the mean rank, line by line");
  out.object("projection", profile.projection, "The job on another GPU; null without `--project`", projection_keys);
  out.key("missing_ranks", profile.missing_ranks, "The ranks that have no trace");
  out.table("stragglers", profile.stragglers, "The ranks that arrive late, the costliest first", straggler_keys);
  out.table("collectives", profile.collectives, "Each collective, matched across the ranks", collective_keys);
  out.table("ranks", profile.ranks, "Each rank that has a trace, in order", rank_keys, KeyVisitor::Rows::Long);
  out.known_if(!profile.resources.nodes.empty(), [&] {
    out.object("resources", profile.resources, "What `eaves profile` sampled while the job ran; null without samples",
               resources_keys);
  });
}

void profile_tables(KeyVisitor& out, const Profile& profile) {
  out.csv("warnings", profile.warnings, warning_keys);
  out.csv("findings", profile.findings, finding_keys);
  out.csv("critical_path", profile.replay.critical_path, path_entry_keys);
  out.csv("memory_trades", profile.memory_trades, memory_trade_keys);
  out.csv("stragglers", profile.stragglers, straggler_keys);
  out.csv("collectives", profile.collectives, collective_keys);
  const Projection projection = profile.projection.value_or(Projection());
  const ProjectedStep step = projection.step.value_or(ProjectedStep());
  out.csv("projection", std::span(&projection, profile.projection ? 1 : 0), projection_keys);
  out.csv("projection_parts", step.parts, projected_part_keys);
  out.csv("projection_operators", step.operators, projected_part_keys);
  out.csv("ranks", profile.ranks, rank_summary_keys);
  out.each(profile.ranks, rank_tables);
  resources_tables(out, profile.resources);
}

std::string to_json(const Profile& profile) { return json_of(profile_keys, profile); }
std::vector<CsvFile> to_csv(const Profile& profile) { return csv_of(profile_tables, profile); }

}  // namespace eaves::report
