#include "pricing.h"

#include <algorithm>
#include <cmath>

#include "eaves/hardware/device_memory.h"

namespace eaves::plan {
namespace {

/// The expected largest of n normal values lies about this many deviations above their mean.
double largest_of(int count) { return std::sqrt(2 * std::log(count)); }

double kernel_seconds(const Pricing& pricing, const Kernel& kernel, double imbalance) {
  const JobConstants& constants = pricing.constants;
  const TrainingJob& job = pricing.job;
  const double working = pricing.speed.working_seconds(kernel.work);
  double speed = kernel.routed ? 1 / imbalance : 1;
  const std::optional<double> scale = job.measured.kernel_scales.at(Measurements::class_of(kernel.work));
  if (pricing.cluster.device.provenance != Provenance::Measured) {
    if (kernel.work.family == ops::Family::Attention && pricing.is_tuned() && !scale)
      speed *= job.trainer == Trainer::Megatron ? constants.megatron_attention_speedup
                                                : constants.torchtitan_attention_speedup;
    if (kernel.routed && kernel.work.matrix_flops > 0) speed *= constants.grouped_efficiency;
    if (kernel.work.dtype == DType::Float8 && (job.fp8 == Fp8::Rowwise || job.fp8 == Fp8::Block))
      speed *= constants.fine_scaling_efficiency;
  }
  return scale.value_or(1) * (pricing.speed.start_seconds(kernel.work) +
                              std::max(working / speed, pricing.speed.seconds_at_peak(kernel.work)));
}

/// Megatron-LM's flexible dispatchers send a token to a node once, however many of its experts are there. They do not
/// take fixed capacities.
Sending sending_of(const Pricing& pricing, const Exchange& exchange) {
  const Links links(pricing);
  const GroupAxis ranks = exchange.group.front();
  const int near = std::max(1, linked_devices(pricing.cluster) / ranks.stride);
  const bool forwards = pricing.job.trainer == Trainer::Megatron && pricing.job.routing != Routing::Drop;
  if (exchange.copies == 1 || !forwards || ranks.size <= near)
    return links.collective(exchange.kind, exchange.bytes, exchange.group);
  const double nodes = static_cast<double>(ranks.size) / near;
  const double reached = nodes * (1 - std::pow(1 - (1 / nodes), exchange.copies));
  Sending across = links.collective(exchange.kind, exchange.bytes * reached / exchange.copies, exchange.group);
  const Sending inside = links.collective(exchange.kind, exchange.bytes, std::array{GroupAxis{near, ranks.stride}});
  across.seconds = std::max(across.seconds, inside.seconds);
  return across;
}

PassTime time_of(const Pricing& pricing, const PassLoad& load, double imbalance) {
  const double routing = pricing.constants.routing_host_seconds *
                         (pricing.job.routing == Routing::Drop ? pricing.constants.fixed_routing_share : 1);
  PassTime time{.host = pricing.launching(load.kernels.size(), load.exchanges.size()) +
                        pricing.on_gpu(load.routings * routing)};
  for (const Kernel& kernel : load.kernels) {
    const double seconds = kernel_seconds(pricing, kernel, imbalance);
    time.compute += seconds;
    if (kernel.work.family == ops::Family::Attention) time.attention += seconds;
    if (kernel.work.family == ops::Family::Contraction && !kernel.routed) time.products += seconds;
    if (kernel.weight_gradient) time.weight_gradients += seconds;
    if (kernel.hides_exchange) time.cover += seconds;
    time.traffic_bytes += kernel.work.bytes;
  }
  if (std::ranges::any_of(load.exchanges,
                          [](const Exchange& each) { return each.purpose != Exchange::Purpose::Expert; }))
    (is_of_cpus(pricing.cluster) ? time.compute : time.host) += pricing.dispatching(load.kernels.size());
  Sending all;
  for (const Exchange& exchange : load.exchanges) {
    const Sending own = sending_of(pricing, exchange);
    const double skew = exchange.purpose == Exchange::Purpose::Expert ? imbalance : 1;
    time.exchanges[static_cast<int>(exchange.purpose)] += own.seconds * skew;
    all.add(own);
  }
  time.sent = all.traffic;
  return time;
}

}  // namespace

std::optional<double> Pricing::memory_limit_of(const TrainingJob& job, const Cluster& cluster) {
  const std::optional<Bytes> limit = job.memory ? job.memory : tensor_memory_limit(cluster.device);
  return limit ? std::optional(static_cast<double>(*limit)) : std::nullopt;
}

double Pricing::streaming(double bytes) const {
  return speed.seconds({.family = ops::Family::Foreach, .dtype = DType::Float32, .bytes = bytes});
}

double Pricing::launching(std::size_t kernels, std::size_t collectives) const {
  return on_gpu((job.measured.launch_seconds.value_or(constants.operator_host_seconds) * static_cast<double>(kernels)) +
                (constants.collective_host_seconds * static_cast<double>(collectives)));
}

double Pricing::dispatching(std::size_t operators) const {
  // From profiles of the runtime on CPUs, where it takes about half as long as the launch of a collective.
  constexpr double kOnAQuietCore = 100e-6;
  if (!job.attached) return 0;
  return static_cast<double>(operators) * (is_of_cpus(cluster) ? cluster.launch_seconds / 2 : kOnAQuietCore);
}

double Pricing::imbalance(int ep) const {
  if (job.routing != Routing::Dropless || ep == 1) return 1;
  return 1 + (constants.load_spread * largest_of(ep) / std::sqrt(static_cast<double>(outline.experts) / ep));
}

double Pricing::allowance(double seconds, const JobLayout& layout) const {
  const double spread = is_tuned() ? constants.tuned_replica_spread : constants.replica_spread;
  return (seconds * spread * largest_of(layout.dp * layout.cp)) +
         on_gpu(job.measured.step
                    ? 0
                    : constants.layer_update_seconds * static_cast<double>(outline.blocks.size()) / layout.pp);
}

void Sending::add(const Sending& more, double times) {
  seconds += more.seconds * times;
  traffic.sent_bytes += more.traffic.sent_bytes * times;
  traffic.intra_bytes += more.traffic.intra_bytes * times;
  traffic.inter_bytes += more.traffic.inter_bytes * times;
}

Sending Links::collective(CollectiveKind kind, double bytes, std::span<const GroupAxis> group) const {
  int members = 1;
  for (const GroupAxis& axis : group) members *= axis.size;
  if (members == 1 || bytes == 0) return {};
  const CollectiveCost cost = collective_cost(pricing_.cluster, kind, bytes, group, pricing_.method);
  if (pricing_.cluster.backend != Backend::Nccl)
    return {cost.seconds, {cost.sent_bytes, cost.intra_bytes, cost.inter_bytes}};
  const JobConstants& constants = pricing_.constants;
  const double network = pricing_.is_tuned() ? constants.tuned_network_share : constants.network_share;
  return {cost.seconds / (cost.inter_bytes > 0 ? network : constants.link_share),
          {bytes * bus_factor(kind, members), cost.intra_bytes, cost.inter_bytes}};
}

Sending Links::between_replicas(CollectiveKind kind, double bytes, std::span<const GroupAxis> group) {
  // This is gloo's own reduce-scatter, which sends as much as an all-reduce. The runtime replaces it.
  if (kind == CollectiveKind::ReduceScatter && pricing_.cluster.backend == Backend::Gloo && !pricing_.job.attached)
    kind = CollectiveKind::AllReduce;
  const auto price = [&] {
    const double bucket = std::max(bytes, kReplicaBucketBytes);
    Sending share;
    share.add(collective(kind, bucket, group), bytes / bucket);
    return share;
  };
  if (group.size() != 1) return price();
  if (group.front().size == 1) return {};
  const auto [found, added] = known_.try_emplace({bytes, kind, group.front().size, group.front().stride});
  if (added) found->second = price();
  return found->second;
}

PricedWork price_work(const Pricing& pricing, std::span<const BlockWork> work, int ep) {
  const double imbalance = pricing.imbalance(ep);
  PricedWork priced{.work = work, .counts = std::vector<int>(work.size())};
  for (const BlockWork& each : work) {
    BlockTime& time = priced.times.emplace_back(
        BlockTime{time_of(pricing, each.forward, imbalance), time_of(pricing, each.backward, imbalance)});
    if (const std::optional<RecordedStep>& step = pricing.job.measured.step; step && !each.weights.empty()) {
      const double layers = pricing.outline.layers();
      time.forward = {.compute = step->forward / layers, .traffic_bytes = time.forward.traffic_bytes};
      time.backward = {.compute = step->backward / layers, .traffic_bytes = time.backward.traffic_bytes};
    }
    for (std::size_t policy = 0; policy < time.again.size(); ++policy)
      time.again.at(policy) = time_of(pricing, each.recomputation.at(policy).again, imbalance);
  }
  const std::vector<Block>& blocks = pricing.outline.blocks;
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    priced.kinds.push_back(work.size() == blocks.size() ? static_cast<int>(index) : blocks[index].kind);
    ++priced.counts[priced.kinds.back()];
  }
  return priced;
}

}  // namespace eaves::plan
