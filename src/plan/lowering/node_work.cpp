#include "node_work.h"

#include <algorithm>
#include <utility>

#include "eaves/plan/reshard.h"

namespace eaves::plan {
namespace {

using Purpose = Exchange::Purpose;

/// A cross-entropy over split classes exchanges each token's largest score, and then its sums.
constexpr int kLossExchanges = 2;
/// An 8-bit product reads two operands of one byte, and writes two bytes.
constexpr double kFp8Traffic = 4.0 / 6;

Kernel streaming_kernel(double bytes, bool routed) {
  return {{.family = ops::Family::Pointwise, .dtype = DType::Float32, .bytes = bytes}, routed};
}

bool holds_factor(const Port& port, int factor) {
  return std::ranges::any_of(port.dims, [&](const ops::Product& dim) { return std::ranges::count(dim, factor) > 0; });
}

}  // namespace

Strategy NodeLowering::strategy_of(int node) const {
  const int site = outline_.nodes[node].site;
  return site == TensorFacts::kNowhere ? Strategy{} : sharding_.strategies[site];
}

std::vector<std::int64_t> NodeLowering::parts_of(int node) const {
  const NodeFacts& facts = outline_.nodes[node];
  std::vector<std::int64_t> parts(facts.operation.model.factors.size(), 1);
  for (const int factor : facts.batch_factors) parts[factor] = size_.batch_parts;
  const Strategy strategy = strategy_of(node);
  for (int axis = 0; axis < sharding_.mesh.rank(); ++axis) {
    if (const Placement factor = strategy.factors.axes[axis]; factor >= 0) parts[factor] *= sharding_.mesh.sizes[axis];
  }
  return parts;
}

Layout NodeLowering::made_layout(int value) const {
  const int maker = outline_.tensors[value].maker;
  if (maker == TensorFacts::kNowhere || outline_.nodes[maker].site == TensorFacts::kNowhere) return {};
  const Site& site = program_.sites[outline_.nodes[maker].site];
  const auto port = std::ranges::find(site.outputs, value) - site.outputs.begin();
  return output_layout(program_, site, static_cast<int>(port), strategy_of(maker));
}

Layout NodeLowering::source_of(const Link& link) const {
  return output_layout(program_, program_.sites[link.site], link.port, sharding_.strategies[link.site]);
}

double NodeLowering::micro_batch_bytes(int value, double elements) const {
  return elements * element_bytes(outline_.value(value).dtype) /
         static_cast<double>(outline_.tensors[value].batch ? size_.batch_parts : 1);
}

double NodeLowering::made_bytes(int value) const {
  const std::int64_t elements = local_elements(outline_.value(value).shape, sharding_.mesh, made_layout(value));
  return micro_batch_bytes(value, static_cast<double>(elements));
}

double NodeLowering::kept_bytes(int value) const {
  const int reader = outline_.tensors[value].first_reader;
  const AxisSet summed = made_layout(value).where(kPartial);
  if (summed == 0 || reader == TensorFacts::kNowhere) return made_bytes(value);
  return made_bytes(value) / sharding_.mesh.size_of(summed & ~strategy_of(reader).factors.where(kReplicated));
}

std::pair<double, std::optional<DeviceGroup>> NodeLowering::weight_use(int node, int port) const {
  const NodeFacts& facts = outline_.nodes[node];
  const Port& weight = facts.operation.inputs[port];
  const Strategy strategy = strategy_of(node);
  double elements = elements_of(outline_.value(outline_.tensors[weight.value].storage));
  AxisSet replicas = 0;
  for (int axis = 0; axis < sharding_.mesh.rank(); ++axis) {
    const Placement factor = strategy.factors.axes[axis];
    if (factor >= 0 && holds_factor(weight, factor)) {
      elements /= sharding_.mesh.sizes[axis];
    } else if (factor != kReplicated) {
      replicas |= 1U << axis;
    }
  }
  if (facts.routed) elements /= size_.ep * size_.etp;
  return {elements, sharding_.usual ? std::nullopt : std::optional(sharding_.mesh.group(replicas))};
}

std::vector<Exchange> NodeLowering::route(int value, const Layout& from, const Layout& to) const {
  std::vector<Exchange> exchanges;
  const Shape& shape = outline_.value(value).shape;
  if (shape.empty()) return exchanges;  // A loss is reduced only to be logged.
  for_each_move(from, to, [&](const Move& move, const Layout& before) {
    const std::optional<CollectiveKind> kind = collective_of(move.kind);
    if (!kind || sharding_.mesh.size_of(move.axes) == 1) return;
    const auto elements = static_cast<double>(moved_elements(move, shape, sharding_.mesh, before));
    const bool of_context = sharding_.usual && holds(move.axes, kContextAxis);
    exchanges.push_back({*kind, micro_batch_bytes(value, elements), sharding_.mesh.group(move.axes),
                         of_context ? Purpose::Context : Purpose::Tensor});
  });
  return exchanges;
}

void NodeLowering::add_kernels(int node, NodeWork& work) const {
  const NodeFacts& facts = outline_.nodes[node];
  const Operation& operation = facts.operation;
  const std::vector<std::int64_t> parts = parts_of(node);
  const PassWork kernels = work_of(*outline_.graph, operation, parts);
  // A mask's pairs are one factor, which a split of the queries does not reach. Each rank gets early and late ones.
  double share = 1;
  if (operation.model.family == ops::Family::Attention && facts.sequence_factor &&
      operation.model.factors[*facts.sequence_factor].kind == ops::FactorKind::Unsplittable) {
    const auto ranks = static_cast<double>(parts[*facts.sequence_factor]);
    // The runtime's ranks take one piece each, and the last one's queries see the most keys.
    share = (job_.attached ? 2 - (1 / ranks) : 1) / ranks;
  }
  const double others_experts =
      facts.routed && facts.weight
          ? whole_bytes(outline_.value(operation.inputs[*facts.weight].value)) * (1 - (1.0 / size_.ep / size_.etp))
          : 0;
  const auto kernel_of = [&](KernelWork each) {
    each.matrix_flops *= share;
    each.vector_flops *= share;
    if (each.matrix_flops > 0) each.bytes -= others_experts;
    return Kernel{each, facts.routed};
  };
  for (const KernelWork& each : kernels.forward) work.forward.kernels.push_back(kernel_of(each));
  for (const KernelWork& each : kernels.backward) work.backward.kernels.push_back(kernel_of(each));

  // A product has a kernel for each operand that needs a gradient.
  auto kernel = work.backward.kernels.begin();
  for (const Port& port : operation.inputs) {
    if (!facts.matrix || !outline_.value(port.value).needs_gradient || kernel == work.backward.kernels.end()) continue;
    (kernel++)->weight_gradient = !facts.attention && outline_.is_weight(port.value);
  }
  for (const Operation::Kept& kept : operation.kept) {
    double bytes = element_bytes(kept.dtype);
    for (const int factor : kept.elements)
      bytes *= static_cast<double>(operation.model.factors[factor].size) / static_cast<double>(parts[factor]);
    work.kept_bytes += bytes;
  }
}

void NodeLowering::add_link(const Link& link, const Layout& to, std::vector<Exchange>& forward, NodeWork& work) const {
  const Layout from = source_of(link);
  std::ranges::move(route(link.value, from.of_value(), to.of_value()), std::back_inserter(forward));
  if (!link.gradient) return;
  for (Exchange& exchange : route(link.value, to.of_gradient(), from.of_gradient())) {
    // Where the runtime gathered the batch, it sums the whole gradient and then takes its part.
    if (job_.attached && !sharding_.usual && exchange.kind == CollectiveKind::ReduceScatter)
      exchange.kind = CollectiveKind::AllReduce;
    const bool reduces = exchange.kind == CollectiveKind::AllReduce || exchange.kind == CollectiveKind::ReduceScatter;
    if (reduces && !job_.attached && exchange.purpose == Purpose::Tensor) exchange.purpose = Purpose::BesideGradient;
    work.backward.exchanges.push_back(std::move(exchange));
  }
}

void NodeLowering::add_exchanges(int node, NodeWork& work) {
  const NodeFacts& facts = outline_.nodes[node];
  const Site& site = program_.sites[facts.site];
  for (int port = 0; const Link& link : site.inputs) {
    const Layout to = input_layout(program_, site, port++, strategy_of(node));
    if (link.site == Link::kWhole || !outline_.tensors[link.value].from_inputs) continue;
    add_link(link, to, work.gathers, work);
    // Only a part of a gathered input is kept, so the backward pass gathers it again.
    std::vector<Exchange> again =
        link.saved ? route(link.value, made_layout(link.value).of_value(), to.of_value()) : std::vector<Exchange>{};
    std::erase_if(again, [](const Exchange& each) { return each.kind != CollectiveKind::AllGather; });
    for (Kernel& kernel : work.backward.kernels) {
      if (facts.weight && to.where(kBroadcast) != 0) kernel.hides_exchange = kernel.weight_gradient || !again.empty();
    }
    if (again.empty() || !regathered_.insert(outline_.tensors[link.value].storage).second) continue;
    for (Exchange& exchange : again) {
      if (job_.attached) {
        work.kept_bytes += exchange.bytes;
        continue;
      }
      if (exchange.purpose == Purpose::Tensor) exchange.purpose = Purpose::BesideGradient;
      regathered_bytes_ += exchange.bytes;
      work.backward.exchanges.push_back(std::move(exchange));
    }
  }
  for (std::size_t index = facts.site + 1; index < program_.sites.size() && program_.sites[index].node < 0; ++index) {
    const Site& share = program_.sites[index];
    if (program_.pattern_of(share).kind != SiteKind::Share || !outline_.tensors[share.outputs[0]].from_inputs) break;
    add_link(share.inputs[0], input_layout(program_, share, 0, sharding_.strategies[index]), work.gathers, work);
  }
  if (!facts.loss) return;
  const Port& scores = facts.operation.inputs[0];
  const AxisSet classes = made_layout(scores.value).where(1);
  if (classes == 0 || scores.dims.size() < 2) return;
  const auto each_class = static_cast<double>(outline_.value(scores.value).shape[1]) / sharding_.mesh.size_of(classes);
  work.forward.exchanges.insert(
      work.forward.exchanges.end(), kLossExchanges,
      {CollectiveKind::AllReduce, made_bytes(scores.value) / each_class, sharding_.mesh.group(classes)});
}

/// Tokens go to the rank that has their expert, and from there to the ranks that share its matrices.
void NodeLowering::add_expert_exchanges(int node, NodeWork& work) const {
  const Node& own = outline_.graph->nodes[node];
  const bool leaves = own.op == kDispatch;
  if (!outline_.nodes[node].routed || (!leaves && own.op != kCombine)) return;
  const Operation& operation = outline_.nodes[node].operation;
  const int routed = (leaves ? operation.outputs : operation.inputs).front().value;
  const double bytes = made_bytes(routed);
  const auto copies = static_cast<int>(outline_.value(routed).shape.end()[-2]);
  work.forward.routings = leaves ? 1 : 0;
  for (PassLoad* pass : {&work.forward, &work.backward}) {
    if (pass->kernels.empty()) continue;
    if (size_.ep > 1)
      pass->exchanges.push_back({CollectiveKind::AllToAll, bytes, {{size_.ep, size_.etp}}, Purpose::Expert, copies});
    if (size_.etp > 1) {
      const bool gathers = leaves == (pass == &work.forward);
      pass->exchanges.push_back({gathers ? CollectiveKind::AllGather : CollectiveKind::ReduceScatter,
                                 bytes * size_.etp,
                                 {{size_.etp, 1}},
                                 Purpose::Expert});
    }
    // What arrives is in the order of its senders, and is sorted by expert.
    if (size_.ep * size_.etp > 1) pass->kernels.push_back(streaming_kernel(2 * bytes * size_.etp, true));
  }
}

/// An operand is cast to 8 bits twice, as it is and transposed. A scale for a whole tensor or row takes a pass of its
/// own.
void NodeLowering::add_casts(int node, NodeWork& work) {
  const NodeFacts& facts = outline_.nodes[node];
  const Operation& operation = facts.operation;
  const bool megatron = job_.trainer == Trainer::Megatron;
  const double passes = (job_.fp8 == Fp8::Tensor || job_.fp8 == Fp8::Rowwise) && !megatron ? 3 : 2;
  work.in_fp8 = true;
  for (PassLoad* pass : {&work.forward, &work.backward}) {
    for (Kernel& kernel : pass->kernels) {
      if (kernel.work.matrix_flops == 0) continue;
      kernel.work.dtype = DType::Float8;
      kernel.work.bytes *= kFp8Traffic;
    }
  }
  for (int index = 0; const Port& port : operation.inputs) {
    const int at = index++;
    if (outline_.tensors[port.value].from_inputs && cast_.insert(outline_.tensors[port.value].storage).second) {
      work.forward.kernels.push_back(streaming_kernel(passes * made_bytes(port.value), facts.routed));
    } else if (at == facts.weight && !megatron) {  // Transformer Engine casts a weight once a step.
      const double bytes = weight_use(node, at).first * element_bytes(outline_.value(port.value).dtype);
      work.forward.kernels.push_back(streaming_kernel(passes * bytes, false));
    }
  }
  if (!work.backward.kernels.empty())
    work.backward.kernels.push_back(streaming_kernel(passes * kept_bytes(operation.outputs[0].value), facts.routed));
}

NodeWork NodeLowering::lower(int node) {
  const NodeFacts& facts = outline_.nodes[node];
  NodeWork work;
  add_kernels(node, work);
  if (facts.site != TensorFacts::kNowhere) add_exchanges(node, work);
  add_expert_exchanges(node, work);
  if (job_.fp8 != Fp8::Off && outline_.takes_fp8(node)) add_casts(node, work);
  if (job_.fuses() && facts.fusable) work.forward.kernels = work.backward.kernels = {};
  return work;
}

}  // namespace eaves::plan
