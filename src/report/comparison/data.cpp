// The format eaves.comparison.
#include "../data.h"

#include "eaves/base/statistics.h"
#include "eaves/report/comparison_report.h"

namespace eaves::report {
namespace {

using namespace analysis;

void compared_job_keys(KeyVisitor& out, const ComparedJob& job) {
  out.record("comparison.ComparedJob",
             "One of the two jobs. With several ranks, a step is the mean of that step over the ranks");
  out.key("path", job.path, "The trace or folder");
  out.key("device", job.device, "The model of the device that computes or, if that is unknown, its kind");
  out.key("on_gpu", job.on_gpu, "Whether it computes on an accelerator");
  out.key("partial", job.partial, "Whether some of its events or files are missing");
  out.key("ranks", job.ranks, "The number of ranks that were read");
  out.key("step_source", job.step_source, "Where its steps come from: `profiler`, `optimizer`, `function` or `none`");
  out.key("steps", job.steps.size(), "The number of steps that were compared");
  out.key("mean_us", us(job.mean), "The mean step");
  out.key("min_us", us(job.spread.minimum), "The shortest step");
  out.key("median_us", us(job.spread.median), "The median step");
  out.key("max_us", us(job.spread.maximum), "The longest step");
  out.key("unprofiled_step_us", us(job.unprofiled_step),
          "The median step without the profiler, if `eaves profile` timed some");
  out.key("peak_bytes", job.peak, "The peak memory of the device that computes, on the fullest rank");
  out.key("mfu", job.roofline.model_flop_utilization, "Model FLOP utilisation");
  out.key("no_roof_reason", unless_empty(job.roofline.no_roof_reason), "Why the device's limits are unknown");
  out.key("step_us", list_of(job.steps, [](Nanoseconds step) { return us(step); }), "The time of each step");
}

void times_keys(KeyVisitor& out, const Change& change) {
  out.key("delta_us", us(change.delta()), "B's time less A's");
  out.key("a_us", us(change.a.time), "The time in A's mean step");
  out.key("b_us", us(change.b.time), "The time in B's mean step");
}

void change_keys(KeyVisitor& out, const Change& change) {
  out.record("comparison.Change", "The change in a budget line or a phase");
  out.key("name", change.name, "The line or the phase");
  times_keys(out, change);
  out.key("noise_us", us(change.noise), "Half the width of the confidence interval around `delta_us`");
}

void share_keys(KeyVisitor& out, const std::string& job, const Share& share) {
  const RooflinePoint point = share.point.value_or(RooflinePoint());
  out.key(job + "_dtype", unless_empty(point.precision), "The data type whose peak applies in that job");
  out.key(job + "_intensity", point.intensity(), "Its arithmetic intensity there, in FLOPs a byte");
  out.key(job + "_flops_per_second", point.flops_per_second(), "The rate of arithmetic that it reached there");
  out.key(job + "_bytes_per_second", point.bytes_per_second(), "The bandwidth that it reached there");
  out.key(job + "_roof_flops_per_second", point.roof_flops_per_second(),
          "The highest rate that the roofline allows it there");
  out.key(job + "_bound_us", us(point.bound), "The least time that the roofline allows it there");
  out.key(job + "_bound_by", if_known(point.limit != Limit::Unknown, point.limit),
          "What limits it there: `compute`, `memory` or `overhead`");
}

void operator_change_keys(KeyVisitor& out, const Change& change) {
  out.record("comparison.OperatorChange",
             "The change in an operator's time on the device that computes, with all that runs beneath it");
  out.key("name", change.name, "The operator, under a name that is the same on every backend");
  out.key("shapes", unless_empty(change.shapes),
          "Its shapes, without types. For a kernel under no operator, the kernel's name");
  out.key("kind", change.kind,
          "`operator`; `transfers` for copies between host and GPU; `no_operator` for kernels from graphs, from "
          "outside any operator or with no launch; `overlap` for the budget's compute and copies less the work in "
          "them, which is negative when streams or threads ran side by side; or `line` for the other budget lines");
  times_keys(out, change);
  out.key("speedup", change.speedup(), "A's time over B's, if both have some");
  out.known_if(change.kind != ChangeKind::Line && change.kind != ChangeKind::Overlap, [&] {
    out.key("a_calls", change.a.calls, "The number of calls in A's mean step");
    out.key("b_calls", change.b.calls, "The number of calls in B's mean step");
  });
  share_keys(out, "a", change.a);
  share_keys(out, "b", change.b);
}

void memory_change_keys(KeyVisitor& out, const MemoryChange& change) {
  out.record("comparison.MemoryChange", "The change in peak memory, or in one role's part of it");
  out.key("name", change.name, "`peak`, or the role");
  out.key("delta_bytes", change.delta(), "B's bytes less A's");
  out.key("a_bytes", change.a, "The bytes in A");
  out.key("b_bytes", change.b, "The bytes in B");
}

/// Each of these is a table of the JSON and a CSV file.
void change_tables(KeyVisitor& out, const Comparison& comparison) {
  out.table("changes", comparison.lines,
            "The lines of the step budget. This list and the next three each sum to `delta_us`, and have the largest "
            "change first",
            change_keys);
  out.table("phases", comparison.phases, "The phases: `input`, `forward`, `backward`, `optimizer` and `other`",
            change_keys);
  out.table("operators", comparison.operators, "Operators by name; empty if a job is a saved result",
            operator_change_keys);
  out.table("shapes", comparison.shapes, "Operators by name and shapes, or by name alone if either trace has no shapes",
            operator_change_keys);
  out.table("memory", comparison.memory,
            "The peak of the device that computes, on the fullest rank; then its roles, if `eaves profile` recorded "
            "both jobs",
            memory_change_keys);
}

void count_gate_keys(KeyVisitor& out, const CountGate& gate) {
  out.record("comparison.Gate", "A limit on a figure that does not depend on the clock");
  out.key("name", gate.count, "`memory` in bytes, or `flops`, `kernels` or `syncs` in a step");
  out.key("limit", gate.limit, "The growth that is allowed, as a fraction");
  out.key("a", gate.a, "The figure in A");
  out.key("b", gate.b, "The figure in B");
  out.key("tripped", gate.tripped(), "Whether it grew by more than that");
}

void verdict_keys(KeyVisitor& out, const Comparison& comparison) {
  out.key("step_ratio", comparison.step_ratio, "B's median step over A's");
  out.key("median_delta_us", us(comparison.b.spread.median - comparison.a.spread.median), "B's median step less A's");
  out.key("delta_us", us(comparison.delta()),
          "B's mean step less A's. The lists explain this, because medians do not add up");
  out.key("noise_us", us(comparison.noise),
          "Half the width of Welch's t interval around `delta_us`, with each step as one sample; null if either job "
          "has one step");
  out.key("confidence", kConfidence, "The confidence level of that interval");
  out.key("beyond_noise", comparison.beyond_noise(), "Whether `delta_us` is larger than the noise");
  out.key("slower_limit", comparison.slower_limit, "The limit of `--fail-slower`, as a fraction");
  out.key("gate_tripped", if_known(comparison.slower_limit || !comparison.gates.empty(), comparison.gate_tripped()),
          "Whether `ratio_low` is over 1 plus that limit, or one of `gates` tripped");
  out.key("partial", comparison.a.partial || comparison.b.partial,
          "Whether events or files are missing from either job");
  out.added_later([&] {
    const Evidence& evidence = comparison.evidence;
    out.key("verdict", comparison.verdict(), "`faster`, `slower`, `same` or `inconclusive`");
    out.key("basis", evidence.basis,
            "The steps that it rests on: `profiled`, `unprofiled`, or `interleaved` under `--run`");
    out.key("ratio", evidence.ratio, "B's step over A's, in those steps");
    out.key("ratio_low", if_finite(evidence.low),
            "The low end of its interval, which allows for the difference between runs");
    out.key("ratio_high", if_finite(evidence.high), "The high end");
    out.key("a_runs", evidence.runs_a, "The number of A's runs behind it");
    out.key("b_runs", evidence.runs_b, "The number of B's runs behind it");
  });
}

}  // namespace

void comparison_keys(KeyVisitor& out, const Comparison& comparison) {
  out.record("comparison.Comparison",
             "Why job B's step takes more or less time than job A's. `eaves compare` writes it");
  out.format({"eaves.comparison", 1});
  verdict_keys(out, comparison);
  out.table("warnings", comparison.warnings, "What is missing or in doubt", warning_keys);
  out.added_later([&] { out.table("gates", comparison.gates, "The other limits that were given", count_gate_keys); });
  out.object("a", comparison.a, "The first job", compared_job_keys);
  out.object("b", comparison.b, "The second job", compared_job_keys);
  change_tables(out, comparison);
}

void comparison_tables(KeyVisitor& out, const Comparison& comparison) {
  out.csv("summary", std::span(&comparison, 1), verdict_keys);
  out.csv("warnings", comparison.warnings, warning_keys);
  out.csv("gates", comparison.gates, count_gate_keys);
  out.each(std::array{&comparison.a, &comparison.b}, [&](const ComparedJob* job) {
    out.key("job", job == &comparison.a ? "a" : "b", "`a` or `b`");
    out.csv("jobs", std::span(job, 1), compared_job_keys);
    out.csv("steps", job->steps, [&](Nanoseconds step) { out.key("step_us", us(step), "The time of one step"); });
  });
  change_tables(out, comparison);
}

std::string to_json(const Comparison& comparison) { return json_of(comparison_keys, comparison); }
std::vector<CsvFile> to_csv(const Comparison& comparison) { return csv_of(comparison_tables, comparison); }

}  // namespace eaves::report
