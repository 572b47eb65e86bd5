// The format eaves.sweep.
#include "../data.h"

#include <algorithm>

#include "eaves/base/text.h"
#include "eaves/report/sweep_report.h"

namespace eaves::report {
namespace {

using namespace sweep;
using StoredValue = std::variant<std::int64_t, std::string>;

/// Values are numbers if the whole axis is of whole numbers in their plain form, and otherwise text as typed.
StoredValue stored_value(const Sweep& sweep, const AxisValue& setting) {
  const auto plain = [](const std::string& value) { return std::to_string(parse_integer(value).value_or(0)) == value; };
  const auto axis = std::ranges::find(sweep.axes, setting.axis, &record::Parameter::name);
  if (axis == sweep.axes.end() || !std::ranges::all_of(axis->values, plain)) return setting.value;
  return parse_integer(setting.value).value_or(0);
}

auto stored_values(const Sweep& sweep, const Settings& settings) {
  return list_of(settings, [&](const AxisValue& each) { return std::pair(each.axis, stored_value(sweep, each)); });
}

std::optional<double> in_billions(std::optional<double> rate) { return rate ? std::optional(*rate / 1e9) : rate; }

void operator_work_keys(KeyVisitor& out, const OperatorWork& work) {
  out.record("experiments.OperatorWork", "All the calls of one operator in a profiled step");
  out.key("name", work.name, "The operator");
  out.key("time_us", us(work.time), "Its time on the mean rank");
  out.key("flops", work.flops, "Its FLOPs on all ranks");
  out.key("bytes", work.bytes, "Its bytes on all ranks, computed from shapes");
  out.key("gflops", in_billions(work.flops_per_second()), "The rate that it reached, in GFLOP/s");
  out.key("intensity", work.intensity(), "Its arithmetic intensity, in FLOPs a byte");
}

void step_figures_keys(KeyVisitor& out, const StepFigures& figures) {
  out.key("step_us", us(figures.step), "The median step on the slowest rank");
  out.key("step_low_us", us(figures.step_low), "The lower quartile of the steps");
  out.key("step_high_us", us(figures.step_high), "The upper quartile of the steps");
  out.key("timed_steps", figures.timed_steps, "The number of steps that were timed");
  out.key("under_profiler", figures.under_profiler,
          "Whether they ran under the profiler, because none was timed without it");
  out.key("gflops", in_billions(figures.flops_per_second()), "The FLOPs of all ranks over the step time, in GFLOP/s");
  out.key("intensity", figures.intensity(), "Arithmetic intensity: `flops` over `bytes`");
  out.key("peak_bytes", figures.peak_bytes, "The allocator's peak on the fullest device");
  out.key("flops", figures.flops, "A step's FLOPs on all ranks");
  out.key("flops_complete", figures.flops_complete,
          "Whether all the work could be counted. If not, `flops` is a lower bound");
  out.key("bytes", figures.bytes(), "A step's memory traffic on all ranks");
  out.key("bytes_source", if_known(figures.bytes().has_value(), figures.dram_bytes ? "counters" : "modelled"),
          "`counters` for DRAM traffic from hardware counters, or `modelled` for bytes computed from shapes");
  out.key("on_gpu", figures.on_gpu, "Whether the job computed on an accelerator");
  out.key("world_size", figures.ranks, "The number of ranks");
  out.key("threads_used", figures.threads, "A rank's threads, as the framework reported them");
  out.known_if(figures.roofs, [&](const JobRoofs& roofs) {
    out.key("roof_hardware", roofs.hardware, "The threads or GPUs, of all ranks, whose limits follow");
    out.key("roof_gflops", in_billions(roofs.flops_per_second), "Their peak in the job's main precision, in GFLOP/s");
    out.key("roof_gbps", in_billions(roofs.bytes_per_second), "Their main memory's bandwidth, in GB/s");
  });
  out.key("share_of_roof", figures.share_of_roof(),
          "`gflops` over the highest rate that the roofline allows at this intensity");
  out.added_later([&] {
    out.key("samples_per_second", figures.a_second(figures.samples),
            "The first dimension of the model's first input, summed over the ranks, which assumes data parallelism");
    out.key("tokens_per_second", figures.a_second(figures.tokens),
            "The same for its elements, if it is a matrix of integers");
  });
}

std::span<const OperatorWork> operators_at(const SweepPoint& point) {
  return point.figures ? point.figures->operators : std::span<const OperatorWork>();
}

void sweep_point_keys(KeyVisitor& out, const Sweep& sweep, const SweepPoint& point) {
  out.record("experiments.SweepPoint", "The job at one combination of settings. Its figures are null unless it ran");
  out.key("status", point.status,
          "`ok`, `failed`, `out_of_memory`, `timed_out`, `no_steps` (it ended well with no step to measure), "
          "`wrong_device` (it ran on the CPU where a GPU was asked for, or the reverse), `unreadable` (its trace is) "
          "or `not_run` (the sweep was interrupted first)");
  out.key("settings", stored_values(sweep, point.settings),
          "The value on each axis: a number if the whole axis is of whole numbers, and otherwise text");
  out.key("message", unless_empty(point.message), "What went wrong");
  out.known_if(point.figures, step_figures_keys);
  out.key("resumed", point.resumed, "Whether the point was kept from an earlier run of the sweep");
  out.key("command", unless_empty(point.command), "The job as one shell line; null for a trace from elsewhere");
  out.key("path", unless_empty(point.path), "What to give to `eaves analyze` to see this point");
  out.table("operators", operators_at(point), "The operators that have a cost model, the longest first",
            operator_work_keys);
}

void lost_time_keys(KeyVisitor& out, const TimeUse& loss) {
  out.record("experiments.LostTime", "An operator or a budget line that holds scaling back");
  out.key("name", loss.name, "The operator or the line");
  out.key("lost_us", us(loss.time),
          "What it loses in a profiled step: against ideal scaling for threads and ranks, and in plain time for a "
          "parameter");
}

void forecast_keys(KeyVisitor& out, const Forecast& forecast) {
  out.record("experiments.Forecast", "The planner's estimate for more nodes than were measured");
  out.key("nodes", forecast.nodes, "The number of nodes");
  out.key("step_us", us(forecast.step), "The estimated step");
  out.key("speedup", if_finite(forecast.speedup), "The estimated throughput over the first point's");
}

void axis_key(KeyVisitor& out, const Trajectory& trajectory) {
  out.key("axis", trajectory.axis, "The axis that varies");
}

void trajectory_keys(KeyVisitor& out, const Sweep& sweep, const Trajectory& trajectory) {
  const auto& shapes = trajectory.shapes;
  out.record("experiments.Trajectory", "The points along one axis, at one setting of the others");
  axis_key(out, trajectory);
  out.key("verdict", trajectory.verdict, "How the job scales, in a few sentences");
  out.key("shape", shapes.empty() ? std::nullopt : std::optional(shapes.front()),
          "The verdict as a name: `ideal`, `sublinear`, `out_of_cores`, `bandwidth_saturated`, `compute_saturated`, "
          "`flat_under_roofs`, `rises`, `levels_off`, `ranked` or `too_few_points`");
  out.known_if(trajectory.stops_at, [&](const std::string& value) {
    out.key("stops_at", stored_value(sweep, {trajectory.axis, value}), "The value beyond which little is gained");
  });
  out.key("blame", unless_empty(trajectory.blame), "`responsible` as a sentence");
  out.known_if(trajectory.fit, [&](const LargestFit& fit) {
    out.key("estimated_largest", fit.largest, "The largest value that is estimated to fit in memory; 0 if none does");
    out.key("capacity_bytes", fit.capacity, "The memory that a rank may use");
    out.key("fixed_bytes", fit.fixed_bytes, "The intercept of the line through peak memory at the two largest values");
    out.key("bytes_per_unit", fit.bytes_per_unit, "The slope of that line");
    out.key("linearity_checked", fit.checked, "Whether a third point lies on the line");
  });
  out.key("memory_verdict", unless_empty(trajectory.fit_verdict), "That estimate as sentences");
  out.key("fixed", stored_values(sweep, trajectory.fixed), "The values on the other axes");
  out.key("shapes", shapes, "`shape`, and then any of `bends_left`, `bends_right` and `far_under_roof`");
  out.key("points", trajectory.points,
          "The indices in the sweep's `points` of those that ran, by rising value if the values are numbers");
  out.key("speedups", list_of(trajectory.speedups, if_finite), "Each one's throughput over the first one's");
  out.key("main_operators", main_operators(trajectory, sweep.points),
          "The operators that take most time and have a place on the roofline");
  out.table("responsible", trajectory.responsible, "What loses most time, the largest loss first", lost_time_keys);
  out.added_later([&] {
    out.key("scaling", trajectory.scaling,
            "Along ranks or nodes: `strong` if they divide a fixed amount of work, or `weak` if each brings its own");
    out.table("losses", trajectory.losses,
              "Along ranks or nodes, the last point's step beyond ideal scaling, split by replay into `communication`, "
              "`stragglers`, `input`, `kernels` and `host work`",
              lost_time_keys);
    out.table("forecast", trajectory.forecast, "The points of `--forecast`", forecast_keys);
  });
}

}  // namespace

void sweep_keys(KeyVisitor& out, const Sweep& sweep) {
  constexpr auto kLong = KeyVisitor::Rows::Long;
  out.record("experiments.Sweep",
             "A job at each of several settings. `eaves sweep` writes it, also as `sweep.json` in its folder");
  out.format({"eaves.sweep", 1});
  out.key("subject", sweep.subject, "The command or the traces as they were typed, with secrets masked");
  out.key("folder", sweep.folder ? std::optional(sweep.folder->string()) : std::nullopt,
          "The folder that holds the runs; null for traces from elsewhere");
  out.key("interrupted", sweep.interrupted, "Whether the sweep was stopped before its last point");
  out.key("axes", list_of(sweep.axes, [](const record::Parameter& axis) { return axis.name; }),
          "The names of the settings that vary");
  out.table("warnings", sweep.warnings, "What is missing or in doubt", warning_keys);
  out.table(
      "points", sweep.points, "Each combination of settings, with the last axis varying fastest",
      [&](const SweepPoint& point) { sweep_point_keys(out, sweep, point); }, kLong);
  out.table(
      "trajectories", sweep.trajectories, "One for each axis that has several values, at each setting of the others",
      [&](const Trajectory& trajectory) { trajectory_keys(out, sweep, trajectory); }, kLong);
}

void sweep_tables(KeyVisitor& out, const Sweep& sweep) {
  out.each(sweep.points, [&](const SweepPoint& point) {
    // An axis may have the name of another column.
    for (const AxisValue& setting : point.settings) {
      out.key("settings." + setting.axis, stored_value(sweep, setting),
              "The point's value on that axis. Each axis has such a column");
    }
    out.csv("points", std::span(&point, 1), [&](const SweepPoint& row) { sweep_point_keys(out, sweep, row); });
    out.csv("operators", operators_at(point), operator_work_keys);
  });
  out.each(sweep.trajectories, [&](const Trajectory& trajectory) {
    out.key("fixed", to_string(trajectory.fixed), "The values on the other axes, as in `threads=2 batch=16`");
    out.csv("trajectories", std::span(&trajectory, 1),
            [&](const Trajectory& row) { trajectory_keys(out, sweep, row); });
    axis_key(out, trajectory);
    out.csv("responsible", trajectory.responsible, lost_time_keys);
  });
}

std::string to_json(const Sweep& sweep) { return json_of(sweep_keys, sweep); }
std::vector<CsvFile> to_csv(const Sweep& sweep) { return csv_of(sweep_tables, sweep); }

}  // namespace eaves::report
