// Why job B's step takes more or less time than job A's. docs/methods/comparison.md defines every figure.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/analysis/analyze.h"
#include "eaves/analysis/verdict.h"

namespace eaves::analysis {

/// What does not depend on the clock. All but the memory are for the mean rank's step.
enum class Count : std::uint8_t { Memory, Flops, Kernels, Synchronizations };
inline constexpr std::array kCounts{Count::Memory, Count::Flops, Count::Kernels, Count::Synchronizations};
/// As in --fail-memory.
std::string_view to_string(Count count);

struct CountGate {
  Count count = Count::Memory;
  double limit = 0;  ///< A fraction.
  double a = 0;
  double b = 0;

  [[nodiscard]] bool tripped() const;
};

/// One of the two jobs. A job's step is the mean, over its ranks, of that step.
struct ComparedJob {
  std::string path;
  std::string device;  ///< Its model, if that is known; else its processor.
  bool on_gpu = false;
  bool partial = false;
  int ranks = 0;
  StepSource step_source = StepSource::None;
  std::vector<Nanoseconds> steps;
  Nanoseconds mean = 0;
  Spread spread;
  std::optional<Nanoseconds> unprofiled_step;
  /// Of the device that computes, on the fullest rank.
  std::optional<Bytes> peak;
  bool peak_counts_older_blocks = true;
  /// The mean rank's, with a point for each operator and shape under its portable name.
  Roofline roofline;
  std::optional<double> cpu_wait_share;  ///< The largest of its ranks.
  int unprofiled_steps = 0;              ///< How many `unprofiled_step` is the median of.
  std::string_view processor = "CPU";    ///< Or "GPU" or "TPU".
  EnumArray<Count, std::optional<double>, kCounts.size()> counts;
};

enum class ChangeKind : std::uint8_t {
  Line,
  Phase,
  Operator,
  Transfers,   ///< Between host and GPU.
  NoOperator,  ///< Kernels from graphs, from outside any operator or with no launch.
  Overlap,     ///< What the budget gives compute and copies, less the sum of the work in them.
};
std::string_view to_string(ChangeKind kind);

/// A row's part in one job's mean step.
struct Share {
  Nanoseconds time = 0;
  double calls = 0;
  std::optional<RooflinePoint> point;  ///< Its modelled calls, taken together.
};

struct Change {
  ChangeKind kind = ChangeKind::Line;
  std::string name;    ///< The same on every backend.
  std::string shapes;  ///< Without types. For a kernel under no operator, its name.
  Share a;
  Share b;
  std::optional<Nanoseconds> noise;  ///< Only lines and phases have it.

  [[nodiscard]] Nanoseconds delta() const { return b.time - a.time; }
  /// A's time over B's, if both have some.
  [[nodiscard]] std::optional<double> speedup() const;
};

/// A device's peak, or the part of it that has one role. Unknown where a job's trace does not say.
struct MemoryChange {
  std::string name;
  std::optional<Bytes> a;
  std::optional<Bytes> b;

  [[nodiscard]] std::optional<Bytes> delta() const { return a && b ? std::optional(*b - *a) : std::nullopt; }
};

struct Comparison {
  ComparedJob a;
  ComparedJob b;
  double step_ratio = 1;  ///< B's median step over A's.
  /// Half the width of the 95% interval around delta(). Unknown unless each job has two steps or more.
  std::optional<Nanoseconds> noise;
  std::optional<double> slower_limit;  ///< The gate, as a fraction. The caller sets it.
  Evidence evidence;
  std::vector<CountGate> gates;

  // Each list sums exactly to delta(), and is largest in size first. Beside a saved result, the last two are empty.
  std::vector<Change> lines;
  std::vector<Change> phases;
  std::vector<Change> operators;
  std::vector<Change> shapes;

  std::vector<MemoryChange> memory;  ///< "peak" first, then its roles if both jobs have them.
  std::vector<Warning> warnings;

  /// Between the means, because medians do not add up.
  [[nodiscard]] Nanoseconds delta() const { return b.mean - a.mean; }
  [[nodiscard]] std::optional<bool> beyond_noise() const;
  [[nodiscard]] Verdict verdict() const { return evidence.verdict(slower_limit); }
  /// Whether any gate did.
  [[nodiscard]] bool gate_tripped() const;
  /// Throws Error if a job's count is unknown, or cannot be compared with the other's.
  void add_gate(Count count, double limit);
};

/// Both profiles must have been made with Options::step_work. Throws Error if either one's step takes no time.
Comparison compare(const Profile& a, const Profile& b);
/// The same for several runs of each. All count as evidence, and the one with the median step is explained.
Comparison compare(std::span<const Profile> a, std::span<const Profile> b);

/// `path` is what `analyze` takes, a folder of several run folders, or the JSON of an analysis.
std::vector<Profile> read_runs(const std::filesystem::path& path, Options options);

}  // namespace eaves::analysis
