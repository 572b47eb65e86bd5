#include "block_cost.h"

#include <algorithm>
#include <numeric>

namespace eaves::plan {
namespace {

using enum Exchange::Purpose;

/// The devices that hold the same weights: those that share one copy of ZeRO's state, and the groups that each have
/// one.
struct Replicas {
  std::span<const GroupAxis> sharing;
  std::span<const GroupAxis> copies;

  [[nodiscard]] double shards() const { return members_of(sharing); }
  [[nodiscard]] double count() const { return shards() * members_of(copies); }

  static double members_of(std::span<const GroupAxis> group) {
    double count = 1;
    for (const GroupAxis& axis : group) count *= axis.size;
    return count;
  }
};

class BlockPricer {
 public:
  BlockPricer(const Pricing& pricing, Links& links, const JobLayout& layout, int micro_batches)
      : pricing_(pricing),
        constants_(pricing.constants),
        links_(links),
        layout_(layout),
        micro_batches_(micro_batches),
        dense_(split_replicas(layout.tp)),
        sparse_(split_replicas(layout.ep * layout.etp)) {}

  BlockCost cost_of(const BlockWork& work, const BlockTime& time) {
    const auto policy = static_cast<int>(layout_.recompute);
    BlockCost cost{.weight_gradients = time.backward.weight_gradients};
    cost.forward = with_overlaps(time.forward, &StepBudget::forward, cost);
    cost.backward = with_overlaps(time.backward, &StepBudget::backward, cost);
    const PassCost again = with_overlaps(time.again.at(policy), &StepBudget::recompute, cost);
    cost.backward.busy.add(again.busy);
    cost.backward.host += again.host;
    hide_all_to_all(cost);
    add_activations(work, work.recomputation.at(policy), cost);
    for (const WeightGroup& group : work.weights) {
      if (group.borrowed && layout_.pp == 1) continue;
      add_weights(group, work.is_layer, cost);
    }
    return cost;
  }

 private:
  /// For weights that `width` neighbouring devices split.
  [[nodiscard]] std::array<GroupAxis, 2> split_replicas(int width) const {
    const int replicas = layout_.stage_devices() / width;
    const int shards = layout_.zero == 0 ? 1 : std::gcd(replicas, std::max(1, layout_.shards() * layout_.tp / width));
    return {GroupAxis{shards, width}, GroupAxis{replicas / shards, width * shards}};
  }

  [[nodiscard]] Replicas replicas_of(const WeightGroup& group) const {
    if (group.replicas) return layout_.zero == 0 ? Replicas{{}, *group.replicas} : Replicas{*group.replicas, {}};
    const std::span axes = group.experts ? sparse_ : dense_;
    return {axes.first(1), axes.last(1)};
  }

  PassCost with_overlaps(const PassTime& time, double StepBudget::* part, BlockCost& cost) const {
    PassCost pass{.host = time.host};
    pass.busy.*part = time.compute;
    pass.busy.tensor = time.of(Tensor) + exposed(time.of(BesideGradient), time.cover, constants_.contention);
    if (layout_.tp_overlap) {
      const double all = time.of(Tensor) + time.of(BesideGradient);
      pass.busy.tensor = std::min(pass.busy.tensor, exposed(all, time.products, constants_.tp_overlap_cost));
    }
    pass.busy.context = exposed(time.of(Context), pricing_.job.attached ? 0 : time.attention, constants_.contention);
    pass.busy.expert = time.of(Expert);
    cost.traffic_bytes += time.traffic_bytes * micro_batches_;
    cost.sent.add({.traffic = time.sent}, micro_batches_);
    return pass;
  }

  /// One micro-batch's forward pass runs beside another's backward pass. The first and the last have no partner.
  void hide_all_to_all(BlockCost& cost) const {
    const double all = cost.forward.busy.expert + cost.backward.busy.expert;
    if (!layout_.ep_overlap || all == 0) return;
    const double compute = cost.forward.busy.forward + cost.backward.busy.backward + cost.backward.busy.recompute;
    const double paired = exposed(all, compute, constants_.ep_overlap_cost) / all;
    for (PassCost* pass : {&cost.forward, &cost.backward})
      pass->busy.expert *= (1 + (paired * (micro_batches_ - 1))) / micro_batches_;
  }

  void add_activations(const BlockWork& work, const Recomputation& recomputation, BlockCost& cost) const {
    const double surplus = pricing_.imbalance(layout_.ep) - 1;
    const auto kept = [&](const Recomputation& each) { return each.kept_bytes + (surplus * each.routed_bytes); };
    cost.kept_bytes = kept(recomputation);
    // The largest activation's gradient, and the one that is made from it. A fused kernel writes that one in place.
    cost.working_bytes = std::max(0.0, kept(work.recomputation.front()) - cost.kept_bytes) +
                         ((pricing_.job.fuses() ? 1 : 2) * work.largest_bytes);
    cost.cached_bytes = constants_.cache_share * cost.kept_bytes;
    if (recomputation.again.kernels.empty()) cost.cached_bytes += constants_.gather_cache_share * work.regathered_bytes;
  }

  void stream(double bytes, double& seconds, BlockCost& cost) const {
    seconds += pricing_.streaming(bytes);
    cost.traffic_bytes += bytes * micro_batches_;
  }

  double send(CollectiveKind kind, double bytes, std::span<const GroupAxis> group, int times, BlockCost& cost) {
    const Sending sending = links_.between_replicas(kind, bytes, group);
    cost.sent.add(sending, times);
    return sending.seconds;
  }

  void gather_in(PassCost& pass, const ParameterSizes& sizes, const Replicas& replicas, BlockCost& cost) {
    const double bytes = pricing_.job.fp8 == Fp8::Tensor ? sizes.weights / 2 : sizes.weights;
    stream(2 * bytes, pass.busy.data, cost);
    pass.data += send(CollectiveKind::AllGather, bytes, replicas.sharing, micro_batches_, cost);
    pass.host += pricing_.launching(0, 1);
  }

  void add_weights(const WeightGroup& group, bool in_layer, BlockCost& cost) {
    const ParameterSizes& sizes = group.sizes;
    const Replicas replicas = replicas_of(group);
    const double shards = replicas.shards();
    const bool attached = pricing_.job.attached;
    // Under FSDP, what belongs to no layer stays gathered through the step.
    const int zero = shards > 1 ? std::min(layout_.zero, attached && !in_layer ? 2 : 3) : 0;
    const Trainer trainer = pricing_.job.trainer;
    // In a pipeline, PyTorch's FSDP keeps whole weights and gradients until the last micro-batch.
    const bool keeps_whole = (zero >= 2 && layout_.pp > 1 && trainer != Trainer::Megatron) || (attached && zero == 1);
    const bool gathers = !keeps_whole && (zero == 3 || (zero == 2 && (trainer == Trainer::TorchTitan || attached)));
    const bool scatters = !keeps_whole && zero >= 2;

    if (scatters && sizes.gradients > 0) {
      stream(sizes.trained_weights + sizes.gradients, cost.backward.busy.data, cost);
      if (micro_batches_ > 1) stream(3 * sizes.gradients / shards, cost.backward.busy.optimizer, cost);
      cost.backward.data +=
          send(CollectiveKind::ReduceScatter, sizes.gradients, replicas.sharing, micro_batches_, cost);
      cost.backward.host += pricing_.launching(0, 1);
    } else {
      // As in Megatron-LM, a gradient's kernel reads and writes the sum, in place of writing the gradient.
      const double shown = trainer == Trainer::Megatron ? constants_.accumulation_share : 1;
      if (micro_batches_ > 1 || sizes.gradients != sizes.trained_weights)
        stream(shown * ((2 * sizes.gradients) - sizes.trained_weights), cost.backward.busy.optimizer, cost);
      cost.reduce += send(CollectiveKind::ReduceScatter, sizes.gradients, replicas.sharing, 1, cost);
    }
    cost.reduce += send(CollectiveKind::AllReduce, sizes.gradients / shards, replicas.copies, 1, cost);
    if (gathers && attached && layout_.zero == 2 && micro_batches_ > 1) {
      // The runtime keeps them gathered from one micro-batch to the next.
      cost.refresh += send(CollectiveKind::AllGather, sizes.weights, replicas.sharing, 1, cost);
    } else if (gathers) {
      gather_in(cost.forward, sizes, replicas, cost);
    }
    if (gathers && zero == 3) gather_in(cost.backward, sizes, replicas, cost);
    if (!gathers) cost.refresh += send(CollectiveKind::AllGather, sizes.trained_weights, replicas.sharing, 1, cost);
    // Clipping reads the gradients for their norm and then scales them, and a buffer that sums them is cleared.
    // The runtime also copies them into buckets or out of FSDP's buffers.
    if (attached && !scatters && replicas.count() > 1) cost.update += pricing_.streaming(2 * sizes.gradients);
    const double update = ((sizes.update_traffic + (3 * sizes.gradients)) / shards) +
                          (scatters || micro_batches_ == 1 ? 0 : sizes.gradients);
    const std::optional<RecordedStep>& recorded = pricing_.job.measured.step;
    cost.update += recorded ? recorded->optimizer / pricing_.outline.layers() / shards : pricing_.streaming(update);
    cost.traffic_bytes += update;
    if (group.borrowed) cost.borrowed_gradients += sizes.gradients / (scatters ? shards : 1);

    MemoryByRole& state = cost.state;
    const bool stores_shards = gathers || keeps_whole;
    // torchtitan's shards are the fp32 master weights themselves.
    const bool only_masters =
        stores_shards && trainer == Trainer::TorchTitan && element_size(pricing_.outline.dtype) == 2;
    const double masters = only_masters ? 2 * sizes.trained_weights : 0;
    state.weights += (sizes.weights + (masters / 2)) / (stores_shards ? shards : 1);
    state.gradients += sizes.gradients / (zero >= 2 || keeps_whole ? shards : 1);
    state.optimizer += (sizes.optimizer - masters) / shards;
    if (keeps_whole) state.gathered += sizes.weights + sizes.gradients;
    if (gathers && zero == 2) state.gathered += sizes.weights;
    if (gathers && zero == 3) cost.gathered_weights += sizes.weights;
    if (scatters) cost.made_gradients += sizes.trained_weights;
    if (scatters) cost.reduced_gradients += sizes.gradients;
    // Gradients that are accumulated in another type are first made in the weights' own. Megatron-LM's are not.
    if (!scatters && sizes.gradients != sizes.trained_weights && trainer != Trainer::Megatron)
      cost.settled_bytes += sizes.trained_weights;
  }

  const Pricing& pricing_;
  const JobConstants& constants_;
  Links& links_;
  const JobLayout& layout_;
  int micro_batches_;
  std::array<GroupAxis, 2> dense_;
  std::array<GroupAxis, 2> sparse_;
};

}  // namespace

double exposed(double collectives, double compute, double cost) {
  const double hidden = std::min(collectives, compute);
  return collectives - hidden + (cost * hidden);
}

void BlockCost::add(const BlockCost& more, double times) {
  for (const auto pass : {&BlockCost::forward, &BlockCost::backward}) {
    (this->*pass).busy.add((more.*pass).busy, times);
    (this->*pass).data += (more.*pass).data * times;
    (this->*pass).host += (more.*pass).host * times;
  }
  for (const auto part :
       {&BlockCost::weight_gradients, &BlockCost::reduce, &BlockCost::update, &BlockCost::refresh,
        &BlockCost::kept_bytes, &BlockCost::cached_bytes, &BlockCost::settled_bytes, &BlockCost::traffic_bytes})
    this->*part += more.*part * times;
  for (const auto part :
       {&MemoryByRole::weights, &MemoryByRole::gradients, &MemoryByRole::optimizer, &MemoryByRole::gathered})
    state.*part += more.state.*part * times;
  sent.add(more.sent, times);
  for (const auto part : {&BlockCost::working_bytes, &BlockCost::borrowed_gradients, &BlockCost::gathered_weights,
                          &BlockCost::made_gradients, &BlockCost::reduced_gradients})
    this->*part = std::max(this->*part, more.*part);
}

std::vector<BlockCost> block_costs(const Pricing& pricing, Links& links, const PricedWork& work,
                                   const JobLayout& layout, int micro_batches) {
  BlockPricer pricer(pricing, links, layout, micro_batches);
  std::vector<BlockCost> costs;
  costs.reserve(work.work.size());
  for (std::size_t kind = 0; kind < work.work.size(); ++kind)
    costs.push_back(pricer.cost_of(work.work[kind], work.times[kind]));
  return costs;
}

}  // namespace eaves::plan
