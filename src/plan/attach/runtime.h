// What `eaves.parallelize` can run of a job, and the instructions for it.
#pragma once

#include "batch_split.h"
#include "eaves/plan/attachment.h"
#include "layers.h"
#include "layouts/usual_sharding.h"

namespace eaves::plan {

class Runtime {
 public:
  /// It refers to both.
  Runtime(const TrainingJob& job, const Outline& outline);

  /// Why it cannot run the layout; empty if it can.
  [[nodiscard]] std::string why_not(const JobLayout& layout, const LayoutChoices& choices) const;
  [[nodiscard]] const BatchFacts& batch() const { return batch_; }

  /// `sharding` is the layout's usual one.
  [[nodiscard]] Attachment attach(const Prediction& step, const Sharding& sharding) const;

  /// A way to use all of `devices` on one axis: by the batch first and, after a cut, by features or not at all.
  struct OneAxis {
    Sharding sharding;
    Attachment attachment;
  };
  [[nodiscard]] std::vector<OneAxis> on_one_axis(int devices) const;

 private:
  [[nodiscard]] Attachment with_inputs(const BatchCut* cut) const;
  [[nodiscard]] OneAxis with_cut(const BatchCut* cut, int devices, bool by_features) const;

  const TrainingJob& job_;
  const Outline& outline_;
  BatchFacts batch_;
  LayerFacts layers_;
  bool has_scalar_weight_ = false;
};

}  // namespace eaves::plan
