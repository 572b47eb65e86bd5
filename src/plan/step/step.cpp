#include "step.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace eaves::plan {
namespace {

int micro_batches_of(const Pricing& pricing, const JobLayout& layout) {
  return std::max(1, static_cast<int>(pricing.outline.batch / layout.dp / layout.micro_batch));
}

/// One place in the pipeline.
struct DeviceCost {
  BlockCost blocks;
  StepBudget each;         ///< For a micro-batch.
  double last_reduce = 0;  ///< Of the gradients that are ready last, with no compute left to hide it.
  double first_refresh = 0;
  std::optional<MemoryByRole> surge;  ///< At its fullest moment, against its state and all its kept activations.
};

class StepPredictor {
 public:
  StepPredictor(const Pricing& pricing, Links& links, const JobLayout& layout, const PricedWork& work)
      : pricing_(pricing),
        outline_(pricing.outline),
        links_(links),
        layout_(layout),
        work_(work),
        result_{.layout = layout, .micro_batches = micro_batches_of(pricing, layout)},
        shape_(shape_of(layout, result_.micro_batches)),
        costs_(block_costs(pricing, links, work, layout, shape_.micro_batches)),
        devices_(shape_.devices) {}

  Prediction run() && {
    result_.ends = balanced_ends();
    std::vector<StageLoad> stages;
    stages.reserve(shape_.stages());
    for (int first = 0, stage = 0;
         const int count : layers_by_stage(outline_.layers(), shape_.stages(), result_.ends)) {
      const int end = first + count + (stage == 0 ? 1 : 0) + (stage == shape_.stages() - 1 ? 1 : 0);
      stages.push_back(add_stage(stage++, first, end));
      first = end;
    }
    const std::vector<DeviceRun> runs = pricing_.pipelines.run(shape_, stages);
    add_up_time(runs);
    add_up_memory(runs);
    for (const KernelWork& work : outline_.model_work)
      result_.mfu += pricing_.speed.seconds_at_peak(work) / (result_.time.total() * pricing_.cluster.devices());
    return result_;
  }

 private:
  [[nodiscard]] const BlockCost& block(int index) const { return costs_[work_.kinds[index]]; }
  [[nodiscard]] double hidden_behind(double collectives, double compute) const {
    return exposed(collectives, compute, pricing_.constants.contention);
  }

  [[nodiscard]] Sending between_stages(double bytes) const {
    return links_.collective(CollectiveKind::SendReceive, bytes,
                             std::array{GroupAxis{layout_.pp, layout_.stage_devices()}});
  }

  /// The weights that leave the busiest device the least to do.
  [[nodiscard]] EndWeights balanced_ends() const {
    const int layers = outline_.layers();
    const int stages = shape_.stages();
    if (stages == 1) return {};
    std::vector<double> seconds;
    seconds.reserve(costs_.size());
    for (const BlockCost& cost : costs_) seconds.push_back(cost.seconds());
    std::vector<double> before(layers + 1);
    for (int layer = 0; layer < layers; ++layer) before[layer + 1] = before[layer] + seconds[work_.kinds[layer + 1]];
    const double head = seconds[work_.kinds.back()];
    const int heaviest_head = static_cast<int>(std::min<double>(layers, head * layers / before.back())) + 1;

    constexpr double kClearGain = 1 - 1e-9;
    EndWeights best;
    std::optional<double> least;
    for (EndWeights ends; ends.embedding <= 1; ++ends.embedding) {
      for (ends.head = 0; ends.head <= heaviest_head; ++ends.head) {
        if ((layers + ends.embedding + ends.head) / stages < std::max(1, ends.head)) continue;
        std::vector<double> busy(shape_.devices);
        busy.front() += seconds[work_.kinds.front()];
        busy[shape_.device_of(stages - 1)] += head;
        for (int stage = 0, first = 0; const int count : layers_by_stage(layers, stages, ends)) {
          busy[shape_.device_of(stage++)] += before[first + count] - before[first];
          first += count;
        }
        const double most = std::ranges::max(busy);
        if (!least || most < *least * kClearGain) std::tie(best, least) = std::pair(ends, most);
      }
    }
    return best;
  }

  /// Each of a layer's devices sends its part of the activations between `stage` and the next.
  Sending send_after(int stage, int index) {
    if (stage < 0 || stage + 1 == shape_.stages() || shape_.device_of(stage) == shape_.device_of(stage + 1)) return {};
    const double bytes =
        outline_.blocks[index].crossing_bytes * layout_.micro_batch / static_cast<double>(outline_.batch) / layout_.cp;
    if (bytes != last_send_.first) {
      const bool in_parts = layout_.sequence_parallel || !pricing_.job.attached;
      last_send_ = {bytes, between_stages(in_parts ? bytes / layout_.tp : bytes)};
      if (in_parts && !layout_.sequence_parallel)
        last_send_.second.add(
            links_.collective(CollectiveKind::AllGather, bytes, std::array{GroupAxis{layout_.tp, 1}}));
    }
    return last_send_.second;
  }

  [[nodiscard]] bool overlaps_sends() const {
    return shape_.splits_backward() || (pricing_.is_tuned() && layout_.interleave > 1);
  }

  /// Follows a stage's backward pass, in which each block's activations go and its gradients come.
  [[nodiscard]] MemoryByRole surge_of(int first, int end) const {
    // With no sum to add to, a gradient takes memory only once it is made.
    const bool gradients_late = layout_.zero >= 2 && layout_.shards() > 1 && result_.micro_batches == 1 &&
                                layout_.pp == 1 && pricing_.job.trainer != Trainer::Megatron;
    MemoryByRole now;
    for (int index = first; gradients_late && index < end; ++index) now.gradients -= block(index).state.gradients;
    MemoryByRole most = now;
    const auto consider = [&](double gathered, double working) {
      now.gathered = gathered;
      now.working = working;
      if (now.tensors() > most.tensors()) most = now;
    };
    for (int index = end; index-- > first;) {
      const BlockCost& own = block(index);
      const double prefetched = index > first ? block(index - 1).gathered_weights : 0;
      const double around =
          own.gathered_weights + prefetched + (index + 1 < end ? block(index + 1).reduced_gradients : 0);
      // The loss has its gradient before the head's weights are gathered.
      consider(outline_.is_layer(index) ? around : 0, own.working_bytes);
      now.activations -= own.kept_bytes;
      consider(around + own.made_gradients, 0);
      now.gradients += gradients_late ? own.state.gradients : 0;
      consider(prefetched + own.made_gradients + own.reduced_gradients, 0);
    }
    return most;
  }

  StageLoad add_stage(int stage, int first, int end) {
    BlockCost all;
    const BlockCost* leading = &block(first);
    for (int index = end; index > first;) {
      int alike = 1;
      while (index - alike > first && work_.kinds[index - alike - 1] == work_.kinds[index - 1]) ++alike;
      index -= alike;
      if (block(index).state.weights > 0) leading = &block(index);
      all.add(block(index), alike);
    }
    // Nothing hides the first block's collectives: they start the forward pass and end the backward one.
    const auto with_waits = [&](const PassCost& pass, const PassCost& alone, const Sending& send) {
      StepBudget time = pass.busy;
      // A CPU has no second stream, on which FSDP could prefetch.
      time.data += alone.data + hidden_behind(pass.data - alone.data, pricing_.on_gpu(pass.busy.total()));
      // Each stage of the runtime's goes through the module's forward, and through the schedule's Python.
      constexpr std::size_t kOperatorsOfAPass = 12;
      if (layout_.pp > 1 && is_of_cpus(pricing_.cluster)) time.host += pricing_.dispatching(kOperatorsOfAPass);
      time.sends = overlaps_sends() ? 0 : send.seconds;
      all.sent.add(send, shape_.micro_batches);
      return time;
    };
    const std::array sends{send_after(stage, end - 1), send_after(stage - 1, first - 1)};
    const StepBudget forward = with_waits(all.forward, leading->forward, sends[0]);
    const StepBudget backward = with_waits(all.backward, leading->backward, sends[1]);
    // The host runs ahead of the device, so it holds the stage back only if it is slower over both passes.
    const double both = forward.total() + backward.total();
    const double launches = all.forward.host + all.backward.host +
                            pricing_.launching(0, (sends[0].seconds > 0 ? 1 : 0) + (sends[1].seconds > 0 ? 1 : 0));
    const double idle = std::max(0.0, launches - both);
    const double stretch = both > 0 ? 1 + (idle / both) : 1;

    DeviceCost& device = devices_[shape_.device_of(stage)];
    if (stage < shape_.devices)
      std::tie(device.last_reduce, device.first_refresh) = std::pair(leading->reduce, leading->refresh);
    if (const MemoryByRole surge = surge_of(first, end); !device.surge || surge.tensors() > device.surge->tensors())
      device.surge = surge;
    device.blocks.add(all);
    device.each.add(forward);
    device.each.add(backward);
    device.each.host += both > 0 ? idle : 0;
    return {.forward = forward.total() * stretch,
            .backward = backward.total() * stretch,
            .kept_bytes = all.kept_bytes,
            .weights = all.weight_gradients * stretch,
            .send = overlaps_sends() ? sends[0].seconds : 0};
  }

  void add_up_time(const std::vector<DeviceRun>& runs) {
    // A stage's gradients are reduced during the last backward passes, and its weights gathered during the first
    // forward ones. When stages take turns, a whole round of micro-batches passes in that time.
    const double window = std::max(1.0, std::min(shape_.micro_batches, shape_.devices) * (1 - (1.0 / shape_.chunks)));
    double drained = 0;
    double reduced = 0;
    double refresh = 0;
    double update = 0;
    double tied = 0;
    for (std::size_t index = 0; index < runs.size(); ++index) {
      const DeviceCost& device = devices_[index];
      const BlockCost& blocks = device.blocks;
      // ZB-2p lets each device step its optimizer without waiting for the others.
      const double end =
          runs[index].end_seconds - (layout_.schedule == Schedule::ZeroBubble2P ? runs[index].start_seconds : 0);
      drained = std::max(drained, end);
      // Nothing is sent until the first bucket is full.
      // The runtime reduces a pipeline's gradients after it has drained, and FSDP on a CPU waits for each collective.
      const bool waits =
          pricing_.job.attached && (layout_.pp > 1 || (layout_.zero > 0 && is_of_cpus(pricing_.cluster)));
      const double sending =
          waits ? 0 : 1 - (kReplicaBucketBytes / std::max(kReplicaBucketBytes, blocks.state.gradients));
      reduced = std::max(reduced, end + device.last_reduce +
                                      hidden_behind(blocks.reduce - device.last_reduce,
                                                    window * sending * blocks.backward.busy.total()));
      const double cover = pricing_.is_tuned() ? window * blocks.forward.busy.total() : 0;
      refresh = std::max(refresh, device.first_refresh + hidden_behind(blocks.refresh - device.first_refresh, cover));
      update = std::max(update, blocks.update);
      // The two copies of a tied embedding exchange their gradients, as do DualPipe's two copies of each stage.
      tied = std::max(tied, shape_.devices < layout_.pp ? blocks.state.gradients : blocks.borrowed_gradients);
      result_.traffic_bytes += blocks.traffic_bytes * pricing_.cluster.devices() / shape_.devices;
    }
    const DeviceCost& busiest =
        *std::ranges::max_element(devices_, {}, [](const DeviceCost& device) { return device.each.total(); });
    StepBudget& time = result_.time;
    time.add(busiest.each, shape_.micro_batches);
    if (layout_.pp > 1) time.bubble = std::max(0.0, drained - time.total());
    time.data += reduced - drained + refresh;
    time.sends += between_stages(tied).seconds;
    time.optimizer += update;
    const Measurements& measured = pricing_.job.measured;
    time.input = measured.input_seconds * result_.micro_batches;
    if (measured.step) time.host += measured.step->host * result_.micro_batches;
    time.stragglers = pricing_.allowance(drained, layout_);
    for (std::size_t index = 0; index < devices_.size(); ++index) {
      Sending sent = devices_[index].blocks.sent;
      if (index == 0 || index + 1 == devices_.size() || shape_.devices < layout_.pp) sent.add(between_stages(tied));
      if (index == 0 || sent.traffic.sent_bytes > result_.sent.sent_bytes) result_.sent = sent.traffic;
    }
  }

  [[nodiscard]] double reserve_of(const BlockCost& blocks, double kept_bytes, const MemoryByRole& memory) const {
    const JobConstants& constants = pricing_.constants;
    const double cached = blocks.kept_bytes > 0 ? blocks.cached_bytes * kept_bytes / blocks.kept_bytes : 0;
    const double wanted =
        pricing_.on_gpu(blocks.settled_bytes + cached + (constants.working_cache_share * blocks.working_bytes) +
                        constants.workspace_bytes);
    if (!pricing_.memory_limit) return wanted;
    // The less room there is, the more often the allocator frees its cache.
    const double room = *pricing_.memory_limit - memory.tensors();
    return room > 0 ? wanted * room / std::hypot(wanted, room) : 0;
  }

  void add_up_memory(const std::vector<DeviceRun>& runs) {
    for (int index = 0; index < shape_.devices; ++index) {
      const BlockCost& blocks = devices_[index].blocks;
      MemoryByRole memory = blocks.state;
      const MemoryByRole surge = devices_[index].surge.value_or(MemoryByRole{});
      memory.activations = std::max(0.0, runs[index].peak_bytes + surge.activations);
      memory.gradients = std::max(0.0, memory.gradients + surge.gradients);
      memory.gathered += surge.gathered;
      memory.working = surge.working;
      if (memory.tensors() <= result_.memory.tensors()) continue;
      memory.reserve = reserve_of(blocks, runs[index].peak_bytes, memory);
      result_.memory = memory;
      result_.fullest_stage = index;
      result_.in_flight = runs[index].in_flight;
    }
    const double limit = pricing_.memory_limit.value_or(HUGE_VAL);
    result_.fits = result_.memory.tensors() <= limit;
    result_.has_room = result_.memory.total() * (1 + memory_margin()) <= limit;
  }

  const Pricing& pricing_;
  const Outline& outline_;
  Links& links_;
  const JobLayout& layout_;
  const PricedWork& work_;
  Prediction result_;
  PipelineShape shape_;
  std::vector<BlockCost> costs_;
  std::vector<DeviceCost> devices_;
  std::pair<double, Sending> last_send_;  // Most stages send the same bytes.
};

/// In micro-batches: the published bubble of each schedule, and what its first device holds.
std::pair<double, double> bubble_and_in_flight(const PipelineShape& shape) {
  const double later = shape.devices - 1;
  switch (shape.schedule) {
    case Schedule::OneForwardOneBackward: break;
    case Schedule::ZeroBubble1P: return {later / 3, shape.devices};
    case Schedule::ZeroBubble2P: return {0, shape.devices + later};
    case Schedule::ZeroBubbleV: return {later / 6, shape.devices};
    case Schedule::DualPipe: return {later / 3, shape.devices + 0.5};
  }
  return {later / shape.chunks, shape.devices + (shape.chunks > 1 ? later / shape.chunks : 0)};
}

}  // namespace

Prediction predict(const Pricing& pricing, Links& links, const JobLayout& layout, const PricedWork& work) {
  return StepPredictor(pricing, links, layout, work).run();
}

RoughCost rough_cost(const Pricing& pricing, Links& links, const JobLayout& layout, const PricedWork& work) {
  const PipelineShape shape = shape_of(layout, micro_batches_of(pricing, layout));
  const std::vector<BlockCost> costs = block_costs(pricing, links, work, layout, shape.micro_batches);
  BlockCost mean;
  for (std::size_t kind = 0; kind < costs.size(); ++kind)
    mean.add(costs[kind], static_cast<double>(work.counts[kind]) / shape.devices);
  const BlockCost& head = costs[work.kinds.back()];
  const double contention = pricing.constants.contention;
  double each = mean.seconds() + (contention * (mean.forward.data + mean.backward.data));
  double kept = mean.kept_bytes;
  if (layout.pp > 1) {
    // Layers are dealt whole.
    const double layer = costs[work.kinds.end()[-2]].seconds();
    each = std::max({each, head.seconds(), layer * std::ceil((each / layer) - 0.5)});
    const auto [bubble, in_flight] = bubble_and_in_flight(shape);
    kept =
        std::max(kept, (kept - (head.kept_bytes / shape.devices)) * std::min<double>(in_flight, shape.micro_batches));
    each *= 1 + (bubble / shape.micro_batches);
  }
  const double passes = each * shape.micro_batches;
  return {passes + exposed(mean.reduce, mean.backward.busy.total(), contention) + mean.update + mean.refresh +
              pricing.allowance(passes, layout) + (pricing.job.measured.input_seconds * shape.micro_batches),
          mean.state.tensors() + kept +
              std::max(mean.working_bytes, mean.gathered_weights + mean.made_gradients + mean.reduced_gradients)};
}

}  // namespace eaves::plan
