#include "eaves/plan/job.h"

#include <array>

namespace eaves::plan {
namespace {

template <class... Names>
std::string_view name_among(auto value, Names... names) {
  return std::array{names...}.at(static_cast<std::size_t>(value));
}

std::string_view refused_by_megatron(const JobLayout& layout, bool has_experts) {
  if (layout.schedule != Schedule::OneForwardOneBackward) return "its only schedules are 1F1B and interleaved 1F1B";
  if (layout.zero >= 2 && layout.pp > 1) return "its FSDP does not run in a pipeline";
  if (layout.tp > 1 && !layout.sequence_parallel && (has_experts || layout.tp_overlap))
    return "it needs sequence parallelism beside experts and for --tp-overlap";
  if (layout.ep_overlap && layout.ep == 1) return "it needs --ep for --ep-overlap";
  if (layout.ep_overlap && layout.pp > 1 && layout.interleave == 1)
    return "it overlaps the experts' all-to-all only in an interleaved pipeline";
  if (layout.ep_overlap && layout.recompute == Recompute::Full)
    return "it does not overlap the experts' all-to-all under full recomputation";
  return {};
}

std::string_view refused_by_pytorch(const JobLayout& layout, int micro_batches) {
  const bool v_shaped = layout.schedule == Schedule::DualPipe && layout.interleave == 2;
  if (layout.schedule != Schedule::OneForwardOneBackward && layout.schedule != Schedule::ZeroBubbleV && !v_shaped)
    return "of the other schedules it has only zb-v, and dualpipe with --interleave 2";
  if (layout.ep_overlap && !v_shaped) return "it overlaps the experts' all-to-all only under dualpipe";
  if (micro_batches < layout.pp) return "it needs at least as many micro-batches as pipeline ranks";
  return {};
}

}  // namespace

std::string_view to_string(Trainer trainer) { return name_among(trainer, "pytorch", "megatron", "torchtitan"); }
std::string_view to_string(Fp8 fp8) { return name_among(fp8, "off", "tensor", "rowwise", "block", "mx"); }
std::string_view to_string(Routing routing) { return name_among(routing, "balanced", "drop", "dropless"); }
std::string_view to_string(Recompute recompute) { return name_among(recompute, "none", "selective", "full"); }
std::string_view to_string(Schedule schedule) {
  return name_among(schedule, "1f1b", "zb-1p", "zb-2p", "zb-v", "dualpipe");
}

std::optional<DType> TrainingJob::reduced_dtype() const {
  return gradient_dtype || trainer == Trainer::PyTorch ? gradient_dtype : DType::Float32;
}

std::string_view why_not_offered(Trainer trainer, const JobLayout& layout, bool has_experts, int micro_batches) {
  if (trainer == Trainer::Megatron) return refused_by_megatron(layout, has_experts);
  if (trainer == Trainer::PyTorch) {
    return layout.tp_overlap ? "it does not overlap tensor parallelism's collectives"
                             : refused_by_pytorch(layout, micro_batches);
  }
  if (layout.zero == 1 && layout.dp * layout.cp > 1) return "it shards with FSDP, which has no ZeRO-1";
  if (layout.shards() % layout.cp != 0) return "its FSDP always shards over the context-parallel ranks";
  if (has_experts && layout.ep < layout.tp) return "it needs --ep to be at least --tp";
  if (layout.etp > 1) return "it does not split an expert's matrices";
  if (layout.tp_overlap && !layout.sequence_parallel) return "it needs sequence parallelism for --tp-overlap";
  return refused_by_pytorch(layout, micro_batches);
}

std::vector<int> layers_by_stage(int layers, int stages, EndWeights ends) {
  const int all = layers + ends.embedding + ends.head;
  std::vector<int> counts(stages, all / stages);
  for (int stage = 0; stage < all % stages; ++stage) ++counts[stage];
  counts.front() -= ends.embedding;
  counts.back() -= ends.head;
  return counts;
}

}  // namespace eaves::plan
