// What `eaves tune` tried and found. docs/methods/tune.md defines every figure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"

namespace eaves::tune {

/// One change to a job.
struct Setting {
  std::string name;     ///< "keep-heap", "threads=4", "batch=32".
  std::string group;    ///< Settings of one group exclude each other; empty for one that stands alone.
  std::string summary;  ///< What it does.
  std::string reason;   ///< What was seen that makes it worth trying.

  std::map<std::string, std::string> environment;
  std::map<std::string, std::string> prepended;   ///< To lists that the user may have set, such as LD_PRELOAD.
  std::map<std::string, std::string> parameters;  ///< Values for `{NAME}`.
  bool injected = false;                          ///< Applied by name inside the interpreter.
  std::vector<std::string> script;                ///< The Python that does the same as the injection.

  double promise = 0;        ///< A guess at the share of a step that hangs on it. It only orders the search.
  bool likely = false;       ///< Part of the first bundle.
  bool lossy = false;        ///< Changes the numerics, and so is held to looser limits.
  bool needs_check = false;  ///< Can change results silently, so a job that cannot be checked does not get it.
  bool switchable = false;   ///< Can be turned on and off between two steps of a running job.
  bool slow_start = false;   ///< Its first run may take minutes.
};

/// Indices of settings. The empty choice is the job as it was given.
using Choice = std::set<std::size_t>;

/// Samples of what a job computed, by part: "inputs", "gradients". NaN stands for any value that is not finite.
using Fingerprint = std::map<std::string, std::vector<double>>;

/// One run of the job.
struct Trial {
  enum class Stage : std::uint8_t { Search, Confirm };
  enum class Status : std::uint8_t { Ok, Failed, Changed, TimedOut, Interrupted };

  Choice choice;
  Stage stage = Stage::Search;
  Status status = Status::Ok;
  std::string problem;   ///< Empty when Ok.
  Nanoseconds wall = 0;  ///< Start-up included.

  // The rest is known if the job got its steps. With several ranks, the time is the slowest one's.
  std::optional<Nanoseconds> step;  ///< The mean of the timed steps.
  int steps = 0;
  double page_faults = 0;  ///< A step.
  Bytes peak_resident = 0;
  std::optional<Bytes> peak_reserved;  ///< On a GPU, by PyTorch's allocator.
  int threads = 0;
  int ranks = 1;
  int nodes = 1;
  std::vector<std::int64_t> input_shape;  ///< Of the model's first tensor.
  std::int64_t model_calls = 0;           ///< A step.
  double work = 1;                        ///< Samples a step, over the default's.
  std::set<std::string> applied;          ///< Injected settings that found something to change, without their values.
  Fingerprint fingerprint;
};

enum class Fate : std::uint8_t {
  NotTried,  ///< The budget ran out first.
  Kept,
  NotFaster,
  NoEffect,  ///< It found nothing to change.
  Dropped,   ///< It broke the job, changed its results or was far slower.
  Unconfirmed,
  LeftOut,  ///< The search never had it; see Tuning::excluded.
};

/// A ratio of speeds, with its 95% interval.
struct Speedup {
  double value = 1;
  double low = 1;
  double high = 1;
};

struct SettingResult {
  Setting setting;
  Fate fate = Fate::NotTried;
  std::string problem;            ///< Why it was dropped.
  std::optional<Speedup> effect;  ///< Speed with it over speed without, beside the best settings of that moment.
};

/// A setting that the search never had, and why.
struct Exclusion {
  std::string name;
  std::string reason;
};

struct Tuning {
  std::vector<SettingResult> settings;
  std::vector<Exclusion> excluded;
  std::vector<Trial> trials;  ///< In the order in which they ran.

  Choice candidate;                 ///< The best that the search found.
  std::optional<Speedup> measured;  ///< The candidate's, from at least two pairs of fresh runs.
  int pairs = 0;
  bool won = false;  ///< The whole interval says that the candidate is faster.
  /// Geometric means over those pairs; without any, the default's over all its runs.
  Nanoseconds default_step = 0;
  std::optional<Nanoseconds> candidate_step;
  double candidate_work = 1;

  std::vector<std::string> checked;  ///< The parts of the fingerprint that could be compared.
  std::vector<std::string> warnings;
  bool interrupted = false;
  Nanoseconds budget = 0;
  Nanoseconds elapsed = 0;

  std::string default_command;
  std::string command;              ///< One shell line; the default's unless the candidate won.
  std::vector<std::string> script;  ///< Lines that replace the injected settings.
  std::string script_command;       ///< The command for a script that has those lines.

  /// Exactly 1 unless the candidate won.
  [[nodiscard]] Speedup speedup() const { return won && measured ? *measured : Speedup{}; }
  /// "channels-last, keep-heap", or "default".
  [[nodiscard]] std::string describe(const Choice& choice) const;
};

// The names that scripts see: "confirm", "timed_out", "not_faster".
std::string_view to_string(Trial::Stage stage);
std::string_view to_string(Trial::Status status);
std::string_view to_string(Fate fate);

}  // namespace eaves::tune
