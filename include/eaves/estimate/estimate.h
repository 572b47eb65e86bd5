// Predicts a training job under each of the usual layouts. docs/methods/estimate.md describes the model.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eaves/estimate/layout.h"
#include "eaves/hardware/cluster.h"
#include "eaves/model/transformer.h"
#include "eaves/plan/optimizer.h"

namespace eaves::estimate {

struct TrainingJob {
  model::Graph graph;                              ///< Of the batch over all the devices.
  std::optional<model::TransformerConfig> config;  ///< If the graph was built from one.
  std::optional<DType> gradient_dtype;             ///< By default each weight's own.
  plan::Optimizer optimizer = plan::Optimizer::Adam;
  std::optional<Bytes> memory;   ///< For each device; by default its tensor_memory_limit.
  std::optional<double> tokens;  ///< To train on.
};

/// The layouts on one cluster, fastest first.
struct Ranking {
  Cluster cluster;
  std::optional<double> memory_limit;
  /// Those that fit. If none does, all of them.
  std::vector<Prediction> layouts;
  std::vector<Prediction> too_large;  ///< The others.
  std::string refusal;                ///< Why there is no layout at all.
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

  /// The largest cluster's, of those that have a layout.
  [[nodiscard]] const Ranking& principal() const;
};

/// `clusters` differ only in their node counts, which ascend.
/// Throws UsageError, with the reason, if `choices` leave no layout on any of them.
Estimation estimate_job(const TrainingJob& job, std::span<const Cluster> clusters, const LayoutChoices& choices,
                        int threads = 1);

/// Of the published runs, with each one's model size left out of the fit, these shares were not exceeded by half of the
/// errors, and by nine in ten.
struct ExpectedError {
  double median = 0;
  double ninth_decile = 0;
};
ExpectedError expected_time_error();
ExpectedError expected_memory_error();

}  // namespace eaves::estimate
