#include "trajectory_verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "eaves/analysis/cpu_wait.h"
#include "eaves/base/text.h"

namespace eaves::sweep {
namespace {

constexpr double kIdealEfficiency = 0.8;
/// Scaling goes on while throughput rises at least as this power of concurrency: 1.32 times for a doubling.
constexpr double kLeastExponent = 0.4;
/// The least change, in throughput or in intensity, that is called one.
constexpr double kNoticeable = 1.1;
constexpr double kOnRoof = 0.7;
constexpr double kFarUnderRoof = 0.1;
/// The distance between the quartiles of step time, over the median.
constexpr double kNoisy = 0.25;
/// Of the step.
constexpr double kLeastBlame = 0.02;
constexpr std::size_t kMostBlamed = 3;

/// A point that ran.
struct Station {
  std::string value;
  std::string name;  ///< "4 threads", "batch=16".
  double number = 0;
  const StepFigures* figures = nullptr;
  double work = 0;  ///< In any unit that the whole trajectory shares.

  [[nodiscard]] double rate() const { return work / static_cast<double>(figures->step); }
};

std::vector<Station> stations_of(const Trajectory& trajectory, AxisKind kind, std::span<const SweepPoint> points) {
  std::vector<Station> stations;
  for (const std::size_t index : trajectory.points) {
    const SweepPoint& point = points[index];
    if (!point.figures) continue;
    const std::string value = value_on(point.settings, trajectory.axis).value_or("");
    const std::string name =
        kind == AxisKind::Concurrency
            ? counted(parse_integer(value).value_or(0), trajectory.axis.substr(0, trajectory.axis.size() - 1))
            : fmt::format("{}={}", trajectory.axis, value);
    stations.push_back({value, name, parse_number(value).value_or(0), &*point.figures});
  }
  return stations;
}

/// Returns whether work is in FLOPs. Otherwise each rank's step is taken for one unit.
bool weigh(std::vector<Station>& stations) {
  const bool known = std::ranges::all_of(stations, [](const Station& at) { return at.figures->flops > 0; });
  for (Station& at : stations) at.work = known ? at.figures->flops.value_or(0) : at.figures->ranks;
  return known;
}

/// The first station that no later one improves on enough; the last, if there is no other.
std::size_t stop_of(std::span<const Station> stations, AxisKind kind) {
  for (std::size_t index = 0;; ++index) {
    const Station& here = stations[index];
    const auto improves = [&](const Station& later) {
      // The second node brings in the network, which later ones do not pay for again.
      const bool leaves_node = here.figures->nodes == 1 && later.figures->nodes > 1;
      const double needed = kind == AxisKind::Concurrency && !leaves_node
                                ? std::pow(later.number / here.number, kLeastExponent)
                                : kNoticeable;
      return later.rate() >= needed * here.rate();
    };
    if (std::ranges::none_of(stations.subspan(index + 1), improves)) return index;
  }
}

std::string times(double ratio) { return fmt::format("{:.{}f} times", ratio, ratio < 10 ? 2 : 0); }

std::string listed(std::span<const TimeUse> uses) {
  return joined(uses, ", ", [](const TimeUse& use) { return fmt::format("{} {}", use.name, format_time(use.time)); });
}

class Reader {
 public:
  Reader(Trajectory& trajectory, AxisKind kind, std::span<const SweepPoint> points)
      : out_(&trajectory), kind_(kind), stations_(stations_of(trajectory, kind, points)), in_flops_(weigh(stations_)) {}

  void read() {
    for (const Station& at : stations_) out_->speedups.push_back(at.rate() / stations_.front().rate());
    if (stations_.size() < 2) {
      say(Shape::TooFewPoints,
          fmt::format("There is nothing to compare: {} of these points ran.", stations_.empty() ? "none" : "only one"));
      return;
    }
    switch (kind_) {
      case AxisKind::Concurrency: read_scaling(); break;
      case AxisKind::Number: read_trend(); break;
      case AxisKind::Label: read_ranking(); break;
    }
    if (kind_ != AxisKind::Label) {
      read_bend();
      read_start();
    }
    if (kind_ == AxisKind::Concurrency && out_->axis != kThreadsAxis) split_losses();
    excuse_starved_points();
    if (!in_flops_) add("FLOPs are unknown, so this compares steps per second and assumes equal work per rank.");
    const auto spread = [](const Station& at) {
      return static_cast<double>(at.figures->step_high - at.figures->step_low) / static_cast<double>(at.figures->step);
    };
    if (const Station& worst = *std::ranges::max_element(stations_, {}, spread); spread(worst) > kNoisy) {
      add(fmt::format("Step times vary by {} at {}, so these figures are rough.", format_share(spread(worst)),
                      worst.name));
    }
  }

 private:
  void add(const std::string& sentence) {
    if (out_->summary.empty()) out_->summary = sentence;
    out_->verdict += (out_->verdict.empty() ? "" : " ") + sentence;
  }
  void say(Shape shape, const std::string& sentence) {
    out_->shapes.push_back(shape);
    add(sentence);
  }

  static std::string gain(const Station& from, const Station& to) {
    return fmt::format("{} the throughput from {} to {}", times(to.rate() / from.rate()), from.name, to.name);
  }

  void read_scaling() {
    const Station& first = stations_.front();
    const Station& last = stations_.back();
    const Station& stop = stations_[stop_of(stations_, kind_)];
    const Station& from = &stop == &last ? first : stop;
    const double efficiency = last.rate() / from.rate() / (last.number / from.number);
    const std::string result = fmt::format("{}, {} of ideal", gain(from, last), format_share(efficiency));
    if (&stop != &last) {
      out_->stops_at = stop.value;
      add(fmt::format("Scaling stops at {}: {}.", stop.name, result));
      explain_flattening(stop, last);
    } else if (efficiency >= kIdealEfficiency) {
      say(Shape::Ideal, fmt::format("{} scaling: {}.", efficiency >= 1 ? "Ideal" : "Near-ideal", result));
      return;
    } else {
      say(Shape::Sublinear, fmt::format("Sublinear scaling: {}.", result));
    }
    blame(from, last, last.work / from.work * from.number / last.number,
          fmt::format("Time lost at {} compared with ideal scaling from {}", last.name, from.name));
  }

  [[nodiscard]] const Station* starved() const {
    const auto found = std::ranges::find_if(stations_, [](const Station& at) {
      return at.figures->busy_machine || at.figures->cpu_wait_share >= analysis::kNotableCpuWait;
    });
    return found == stations_.end() ? nullptr : &*found;
  }

  /// A thread that waits for a CPU makes whichever operator it is in look slow.
  void excuse_starved_points() {
    const Station* at = starved();
    if (at == nullptr) return;
    add(fmt::format("At {} the job was short of CPUs, {}, so this says nothing about its own code.", at->name,
                    at->figures->busy_machine ? "which other programs took"
                                              : "as when it has more threads than the machine has free"));
    out_->blame.clear();
    out_->responsible.clear();
    out_->losses.clear();
  }

  void split_losses() {
    const Station& first = stations_.front();
    const Station& last = stations_.back();
    const double work = last.work / first.work;
    const double growth = last.number / first.number;
    if (in_flops_) out_->scaling = work * work < growth ? Scaling::Strong : Scaling::Weak;
    for (std::size_t at = 0; at < std::min(first.figures->causes.size(), last.figures->causes.size()); ++at) {
      const double ideal = static_cast<double>(first.figures->causes[at].time) * work / growth;
      out_->losses.push_back(
          {last.figures->causes[at].name, last.figures->causes[at].time - std::llround(std::min(ideal, 1e18))});
    }
  }

  void explain_flattening(const Station& stop, const Station& last) {
    const StepFigures& end = *last.figures;
    const std::optional<JobRoofs>& before = stop.figures->roofs;
    if (!end.roofs || !before || !end.share_of_roof()) {
      say(Shape::FlatUnderRoofs,
          "The device's peaks are unknown, so the cause may be a hardware limit or serial work.");
      return;
    }
    const double share = end.share_of_roof().value_or(0);
    const bool on_slope = end.intensity().value_or(0) * end.roofs->bytes_per_second < end.roofs->flops_per_second;
    if (!end.on_gpu && end.roofs->hardware == before->hardware &&
        end.threads.value_or(1) * end.ranks > stop.figures->threads.value_or(1) * stop.figures->ranks) {
      say(Shape::OutOfCores, fmt::format("The hardware's peak stops rising too: the machine can run only {} at once.",
                                         end.roofs->hardware));
    } else if (end.threads && end.threads == stop.figures->threads && end.ranks == stop.figures->ranks) {
      say(Shape::OutOfCores, fmt::format("The job used {} at both points.", counted(*end.threads, "thread")));
    } else if (starved() != nullptr) {
      out_->shapes.push_back(Shape::FlatUnderRoofs);
    } else if (share >= kOnRoof && on_slope) {
      say(Shape::BandwidthSaturated,
          fmt::format("Memory bandwidth is saturated: the job reaches {} of the peak.", format_share(share)));
    } else if (share >= kOnRoof) {
      say(Shape::ComputeSaturated,
          fmt::format("The compute units are saturated: the job reaches {} of peak FLOP/s.", format_share(share)));
    } else {
      say(Shape::FlatUnderRoofs, fmt::format("The job reaches only {} of its roofline, so the limit is serial work, "
                                             "load imbalance, synchronization or data loading.",
                                             format_share(share)));
    }
  }

  void read_trend() {
    const Station& first = stations_.front();
    const Station& last = stations_.back();
    const Station& stop = stations_[stop_of(stations_, kind_)];
    if (&stop == &last) {
      say(Shape::Rises, fmt::format("Throughput is still rising: {}.", gain(first, last)));
      blame(last, first, first.work / last.work,
            fmt::format("Time lost at {} compared with {}", first.name, last.name));
      return;
    }
    out_->stops_at = stop.value;
    const std::string before = &stop == &first ? "" : gain(first, stop) + ", then ";
    say(Shape::LevelsOff, fmt::format("Little is gained beyond {}: {}{}.", stop.name, before, gain(stop, last)));
    if (const auto share = last.figures->share_of_roof(); share >= kOnRoof) {
      add(fmt::format("The last point reaches {} of its roofline.", format_share(*share)));
    }
    blame(stop, last, 1, fmt::format("Time added from {} to {}", stop.name, last.name));
  }

  void read_ranking() {
    const auto [slowest, fastest] = std::ranges::minmax_element(stations_, {}, &Station::rate);
    const double ratio = fastest->rate() / slowest->rate();
    if (ratio < kNoticeable) {
      say(Shape::Ranked,
          fmt::format("All are about equally fast: throughput differs by {} at most.", format_share(ratio - 1)));
      return;
    }
    say(Shape::Ranked,
        fmt::format("{} is fastest, with {} the throughput of {}.", fastest->name, times(ratio), slowest->name));
    blame(*fastest, *slowest, slowest->work / fastest->work,
          fmt::format("Time lost at {} compared with {}", slowest->name, fastest->name));
  }

  void read_bend() {
    const StepFigures& first = *stations_.front().figures;
    const StepFigures& last = *stations_.back().figures;
    const double from = first.intensity().value_or(0);
    const double to = last.intensity().value_or(0);
    if (from <= 0 || to <= 0) return;
    // Modelled bytes know nothing of caches.
    const bool counted_bytes = first.dram_bytes && last.dram_bytes;
    const std::string move = fmt::format("from {:.3g} to {:.3g} FLOP/byte", from, to);
    if (from >= kNoticeable * to) {
      const std::string cause = counted_bytes                    ? ", from cache contention or replicated weights"
                                : kind_ == AxisKind::Concurrency ? ", as with replicated weights"
                                                                 : "";
      say(Shape::BendsLeft,
          fmt::format("Arithmetic intensity falls {}: the same work moves more data{}.", move, cause));
    } else if (to >= kNoticeable * from) {
      say(Shape::BendsRight, fmt::format("Arithmetic intensity rises {}: data is reused more{}.", move,
                                         counted_bytes ? ", or more cache is available" : ""));
    }
  }

  void read_start() {
    const StepFigures& first = *stations_.front().figures;
    const double share = first.share_of_roof().value_or(1);
    if (share >= kFarUnderRoof || !first.flops_complete || starved() != nullptr) return;
    say(Shape::FarUnderRoof, fmt::format("The first point reaches only {} of its roofline, which suggests inefficient "
                                         "kernels or framework overhead.",
                                         format_share(share)));
    if (!out_->responsible.empty()) return;
    std::vector<TimeUse> losses;
    losses.reserve(first.operators.size());
    for (const OperatorWork& work : first.operators) losses.push_back({work.name, work.above_bound});
    keep_largest(std::move(losses), first, "Time above the roofline's bound at " + stations_.front().name);
  }

  /// Blames whatever takes longer at `to` than `factor` times its time at `from`.
  void blame(const Station& from, const Station& to, double factor, const std::string& lead) {
    std::map<std::string_view, Nanoseconds> before;
    for (const TimeUse& use : from.figures->uses) before[use.name] = use.time;
    std::vector<TimeUse> losses = to.figures->uses;
    for (TimeUse& loss : losses)
      loss.time -= std::llround(std::min(factor * static_cast<double>(before[loss.name]), 1e18));
    keep_largest(std::move(losses), *to.figures, lead);
  }

  void keep_largest(std::vector<TimeUse> losses, const StepFigures& at, const std::string& lead) {
    std::erase_if(losses, [&](const TimeUse& loss) {
      return static_cast<double>(loss.time) < kLeastBlame * static_cast<double>(at.step);
    });
    std::ranges::stable_sort(losses, std::greater(), &TimeUse::time);
    losses.resize(std::min(losses.size(), kMostBlamed));
    if (!losses.empty()) out_->blame = fmt::format("{}, in a profiled step: {}.", lead, listed(losses));
    out_->responsible = std::move(losses);
  }

  Trajectory* out_;
  AxisKind kind_;
  std::vector<Station> stations_;
  bool in_flops_;
};

}  // namespace

void give_verdict(Trajectory& trajectory, AxisKind kind, std::span<const SweepPoint> points) {
  Reader(trajectory, kind, points).read();
}

}  // namespace eaves::sweep
