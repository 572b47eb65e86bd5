// Ranks the layouts that training frameworks offer. docs/methods/estimate.md describes the model.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eaves/hardware/cluster.h"
#include "eaves/plan/prediction.h"

namespace eaves::estimate {

// Jobs, layouts and predictions are the planner's.
using namespace plan;

/// The layouts that were simulated on one cluster, fastest first.
struct Ranking {
  Cluster cluster;
  std::optional<double> memory_limit;
  /// Those that fit with room to spare. If none does, those that fit; if none does, all of them.
  std::vector<Prediction> layouts;
  std::vector<Prediction> too_large;
  std::string refusal;            ///< Why there is no layout at all.
  std::vector<Prediction> tight;  ///< The others: they fit, but with less room than the estimate's error.
  std::int64_t candidates = 0;    ///< How many layouts were sifted to find these.

  /// The first of `layouts` or, if none fits, the one that comes nearest.
  [[nodiscard]] const Prediction& winner() const;
};

struct Estimation {
  std::string model;
  bool from_config = false;
  std::int64_t parameter_count = 0;
  int layers = 0;
  DType dtype = DType::Unknown;  ///< Of most of the matrix work.
  DType gradient_dtype = DType::Unknown;
  bool plain_attention = false;
  std::int64_t batch = 0;
  std::optional<std::int64_t> sequence;  ///< Absent for a model that does not read tokens.
  std::optional<double> tokens;
  double matrix_flops = 0;  ///< Of a step.
  std::vector<Ranking> rankings;
  std::vector<std::string> warnings;
  double state_bytes = 0;  ///< One whole copy of the weights, their gradients and the optimizer's state.

  std::optional<DType> loss_dtype;                ///< If the job named one.
  ops::Family family = ops::Family::Contraction;  ///< Of most of the matrix work.
  std::int64_t active_parameter_count = 0;
  std::int64_t experts = 0;
  bool latent_attention = false;
  Trainer trainer = Trainer::PyTorch;
  Fp8 fp8 = Fp8::Off;
  Routing routing = Routing::Dropless;
  bool compiled = false;
  TransformerOptions options;
  plan::Optimizer optimizer = plan::Optimizer::Adam;
  /// If nothing fits: changes to the job with which something would, as flags, and the best layout under each.
  std::vector<std::pair<std::string, Prediction>> remedies;

  /// The largest cluster's, of those that have a layout.
  [[nodiscard]] const Ranking& principal() const;
};

/// `clusters` differ only in their node counts, which ascend.
/// Throws UsageError, with the reason, if `choices` leave no layout on any of them.
Estimation estimate_job(const TrainingJob& job, std::span<const Cluster> clusters, const LayoutChoices& choices,
                        int threads = 1);

}  // namespace eaves::estimate
