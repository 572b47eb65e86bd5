// The settings worth trying on a job, and the commands that apply them.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eaves/analysis/profile.h"
#include "eaves/tune/tune.h"

namespace eaves::tune {

/// How a TensorFlow job ran by default.
struct TensorFlowSetup {
  int inter_op_threads = 1;
  bool onednn = false;
  /// What the script sets through tf.config overrides the environment.
  bool script_sets_threads = false;
  bool script_sets_inter_op_threads = false;
};

/// What the first profile showed. Shares are of the mean step; without a profile each is a guess that prunes nothing.
struct JobTraits {
  bool on_gpu = false;
  bool trains = true;
  bool input_bound = false;  ///< The profile has an `input_pipeline` finding.
  bool profiled = false;
  double convolutions = 0.2;
  double optimizer = 0.05;
  double input = 0.05;
  double cpu_wait = 0;                        ///< Of the rank that waited longest for a CPU.
  std::optional<TensorFlowSetup> tensorflow;  ///< From the first timed run; nothing for a PyTorch job.
  double products = 0.2;
  bool jax = false;
  std::optional<Bytes> peak_without_checkpointing;  ///< An estimate, for the fullest rank.
  std::optional<Bytes> gpu_capacity;
  std::map<analysis::FindingKind, double> gains;  ///< Of each finding's change, by replay.

  [[nodiscard]] Framework framework() const {
    if (tensorflow) return Framework::TensorFlow;
    return jax ? Framework::Jax : Framework::PyTorch;
  }
  [[nodiscard]] double gain(analysis::FindingKind kind) const { return gains.contains(kind) ? gains.at(kind) : 0; }
};

JobTraits traits_of(const analysis::Profile& profile);

struct Host {
  int cpus = 1;                                   ///< That the affinity mask and the cgroup's quota allow.
  bool glibc = false;                             ///< The C library, whose heap has options.
  bool glibc_huge_pages = false;                  ///< It is 2.35 or later.
  std::string huge_page_mode;                     ///< "always", "madvise" or "never"; empty if unknown.
  std::map<std::string, std::string> allocators;  ///< The libraries that are installed, by name.
  Bytes memory = 0;
};

/// Only reads: no setting of the system is ever changed.
Host inspect_host();

struct Candidates {
  std::vector<Setting> settings;  ///< The most promising first.
  std::vector<Exclusion> excluded;
};

/// `first` is a run of the default.
Candidates candidates(const JobTraits& job, const Trial& first, const Host& host, const TuneRequest& request);

/// The job under some settings.
struct TunedJob {
  std::vector<std::string> argv;
  std::map<std::string, std::string> environment;
  std::map<std::string, std::string> prepended;
  std::string injected;  ///< The value of EAVES_SETTINGS.

  /// Lacks only the injection's PYTHONPATH.
  [[nodiscard]] process::Launch launch() const;
  /// One shell line. The injected settings are applied by the code in `site`, and without it are left out.
  [[nodiscard]] std::string line(const std::optional<std::filesystem::path>& site) const;
};

/// Stands in Setting::parameters for the value of torchrun's flag of this name.
inline constexpr const char* kRanksPerNode = "--nproc-per-node";

/// The index of the word that ends in that flag's value, if the command has one.
std::optional<std::size_t> ranks_word(std::span<const std::string> argv);

TunedJob tuned_job(const TuneRequest& request, std::span<const Setting> settings, const Choice& choice);

}  // namespace eaves::tune
