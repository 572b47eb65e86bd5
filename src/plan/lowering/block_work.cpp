#include "block_work.h"

#include <algorithm>
#include <set>
#include <utility>

#include "node_work.h"

namespace eaves::plan {
namespace {

/// A product that widens its input this many times, as latent attention's do, is cheap to run again.
constexpr double kWideningProduct = 8;

bool is_same_group(const std::optional<DeviceGroup>& one, const std::optional<DeviceGroup>& other) {
  const auto axis = [](const GroupAxis& each) { return std::pair(each.size, each.stride); };
  return one && other ? std::ranges::equal(*one, *other, {}, axis, axis) : !one && !other;
}

class BlockLowering {
 public:
  BlockLowering(const TrainingJob& job, const Outline& outline, int block, const Sharding& sharding,
                const WorkSize& size)
      : job_(job),
        outline_(outline),
        index_(block),
        block_(outline.blocks[block]),
        size_(size),
        lowering_(job, outline, sharding, size) {}

  BlockWork run() && {
    nodes_.reserve(block_.end - block_.first);
    for (int node = block_.first; node < block_.end; ++node) add_node(node);
    narrow_fp8_inputs();
    for (const NodeWork& node : nodes_) {
      work_.forward.add(node.forward);
      work_.forward.add({.exchanges = node.gathers});
      work_.backward.add(node.backward);
    }
    work_.is_layer = outline_.is_layer(index_);
    work_.regathered_bytes = lowering_.regathered_bytes();
    for (const Recompute policy : {Recompute::None, Recompute::Selective, Recompute::Full})
      work_.recomputation[static_cast<int>(policy)] =
          recomputation(outline_.is_layer(index_) ? policy : Recompute::None);
    return std::move(work_);
  }

 private:
  void add_parameter(int node, int port, int storage) {
    if (!parameters_.insert(storage).second) return;
    const Value& value = outline_.value(storage);
    ParameterBytes each = parameter_bytes(value.dtype, value.needs_gradient, job_.optimizer);
    if (const std::optional<DType> dtype = job_.reduced_dtype(); dtype && value.needs_gradient)
      each.gradient = static_cast<int>(element_bytes(*dtype));
    auto [count, replicas] = lowering_.weight_use(node, port);
    WeightGroup own{.sizes = {.weights = count * each.weight},
                    .experts = outline_.nodes[node].routed,
                    .borrowed = outline_.tensors[storage].home != index_,
                    .replicas = std::move(replicas)};
    if (value.needs_gradient) {
      own.sizes = {own.sizes.weights, own.sizes.weights, count * each.gradient, count * each.optimizer,
                   update_work(count, each).bytes};
    }
    const auto group = std::ranges::find_if(work_.weights, [&](const WeightGroup& other) {
      return other.experts == own.experts && other.borrowed == own.borrowed &&
             is_same_group(other.replicas, own.replicas);
    });
    if (group == work_.weights.end()) {
      work_.weights.push_back(std::move(own));
    } else {
      group->sizes += own.sizes;
    }
  }

  void add_node(int node) {
    const NodeFacts& facts = outline_.nodes[node];
    const Operation& operation = facts.operation;
    nodes_.push_back(lowering_.lower(node));
    if (operation.aliases) return;
    for (int port = 0; const Port& input : operation.inputs) {
      if (outline_.is_weight(input.value)) add_parameter(node, port, outline_.tensors[input.value].storage);
      ++port;
    }
    for (const Port& port : operation.outputs)
      work_.largest_bytes = std::max(work_.largest_bytes, lowering_.made_bytes(port.value));
    if (facts.weight && ++products_ % 2 == 0) alternate_products_.insert(node);
  }

  /// Transformer Engine keeps a product's input in 8 bits. It also gathers it so.
  void narrow_fp8_inputs() {
    for (int node = block_.first; job_.trainer == Trainer::Megatron && node < block_.end; ++node) {
      if (!work_at(node).in_fp8) continue;
      for (const Port& port : outline_.nodes[node].operation.inputs) {
        const int storage = outline_.tensors[port.value].storage;
        const int maker = outline_.tensors[storage].maker;
        if (maker < block_.first || outline_.nodes[maker].attention || !in_fp8_.insert(storage).second) continue;
        for (Exchange& exchange : nodes_[maker - block_.first].gathers) {
          if (exchange.kind == CollectiveKind::AllGather) exchange.bytes /= 2;
        }
      }
    }
  }

  [[nodiscard]] const NodeWork& work_at(int node) const { return nodes_[node - block_.first]; }

  [[nodiscard]] bool is_cheap_for_its_size(int node) const {
    const NodeFacts& facts = outline_.nodes[node];
    if (job_.attached) return !facts.matrix && work_at(node).forward.routings == 0;
    if (block_.has_scores) return facts.scores;
    if (!facts.matrix) return work_at(node).forward.exchanges.empty() && work_at(node).forward.routings == 0;
    if (!facts.weight) return false;
    // torchtitan's policy keeps the result of every second product.
    if (job_.trainer == Trainer::TorchTitan) return alternate_products_.contains(node);
    const Shape& weight = outline_.value(facts.operation.inputs[*facts.weight].value).shape;
    return weight.size() == 2 && static_cast<double>(weight[0]) >= kWideningProduct * static_cast<double>(weight[1]);
  }

  /// Notes that the backward pass needs `value`, if this block makes it.
  void need(int value, std::set<int>& needed) const {
    const int storage = outline_.tensors[value].storage;
    const Role role = outline_.value(storage).role;
    if (outline_.tensors[storage].home == index_ && (role == Role::Activation || role == Role::Input)) {
      needed.insert(storage);
    }
  }

  /// Whether `node` runs again in the backward pass. If so, its outputs need not be kept, and leave `needed`.
  bool runs_again(Recompute policy, int node, std::set<int>& needed) const {
    const NodeFacts& facts = outline_.nodes[node];
    const bool chosen = policy == Recompute::Full || (policy == Recompute::Selective && is_cheap_for_its_size(node));
    if (!chosen && !(job_.fuses() && facts.fusable)) return false;
    std::size_t remade = 0;
    for (const Port& port : facts.operation.outputs) remade += facts.operation.aliases ? 0 : needed.erase(port.value);
    return remade > 0 || (chosen && (policy == Recompute::Full || facts.scores || work_at(node).kept_bytes > 0));
  }

  /// Walks back from what the backward pass needs to what must be kept in order to make it.
  [[nodiscard]] Recomputation recomputation(Recompute policy) const {
    Recomputation result;
    std::set<int> needed;
    for (int node = block_.end; node-- > block_.first;) {
      const Operation& operation = outline_.nodes[node].operation;
      const NodeWork& work = work_at(node);
      for (const Port& port : operation.outputs) {
        if (outline_.tensors[port.value].saved) need(port.value, needed);
      }
      const bool again = runs_again(policy, node, needed);
      for (const Port& port : operation.inputs) {
        if (again || outline_.storage_of(port.value).saved) need(port.value, needed);
      }
      if (again) result.again.add(work.forward);
      // The runtime's checkpoints run the layer's Python again, and skip only kernels.
      if (policy == Recompute::Full || (job_.attached && policy == Recompute::Selective))
        result.again.add({.exchanges = work.gathers});
      if (!again) result.kept_bytes += work.kept_bytes;
    }
    for (const int storage : needed) {
      const int maker = outline_.tensors[storage].maker;
      const bool dispatched = maker != TensorFacts::kNowhere && outline_.graph->nodes[maker].op == kDispatch;
      const double bytes =
          lowering_.kept_bytes(storage) * (dispatched ? size_.etp : 1) / (in_fp8_.contains(storage) ? 2 : 1);
      result.kept_bytes += bytes;
      if (maker != TensorFacts::kNowhere && outline_.nodes[maker].routed) result.routed_bytes += bytes;
    }
    return result;
  }

  const TrainingJob& job_;
  const Outline& outline_;
  int index_;
  const Block& block_;
  const WorkSize& size_;
  NodeLowering lowering_;
  BlockWork work_;
  std::vector<NodeWork> nodes_;
  std::set<int> parameters_;
  std::set<int> in_fp8_;
  std::set<int> alternate_products_;
  int products_ = 0;
};

}  // namespace

void PassLoad::add(const PassLoad& more) {
  kernels.insert(kernels.end(), more.kernels.begin(), more.kernels.end());
  exchanges.insert(exchanges.end(), more.exchanges.begin(), more.exchanges.end());
  routings += more.routings;
}

ParameterSizes& ParameterSizes::operator+=(const ParameterSizes& more) {
  weights += more.weights;
  trained_weights += more.trained_weights;
  gradients += more.gradients;
  optimizer += more.optimizer;
  update_traffic += more.update_traffic;
  return *this;
}

BlockWork block_work(const TrainingJob& job, const Outline& outline, int block, const Sharding& sharding,
                     const WorkSize& size) {
  return BlockLowering(job, outline, block, sharding, size).run();
}

}  // namespace eaves::plan
