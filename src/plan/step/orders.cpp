#include "orders.h"

#include <algorithm>
#include <array>
#include <deque>

namespace eaves::plan {
namespace {

using enum Pass::Kind;

/// Megatron-LM's order: after a warm-up, passes alternate, and each stage in turn takes a micro-batch for every device.
std::vector<Pass> alternating_order(const PipelineShape& shape, int device) {
  const int count = shape.micro_batches * shape.chunks;
  const int later = shape.devices - device - 1;
  const int warm_up = std::min(count, shape.chunks == 1 ? later : (2 * later) + ((shape.chunks - 1) * shape.devices));
  const auto pass = [&](Pass::Kind kind, int at) {
    const int turn = at / shape.devices % shape.chunks;
    const int chunk = kind == Forward ? turn : shape.chunks - 1 - turn;
    return Pass{kind, (chunk * shape.devices) + device, (at / shape.stages() * shape.devices) + (at % shape.devices)};
  };
  std::vector<Pass> order;
  for (int at = 0; at < count + warm_up; ++at) {
    if (at < count) order.push_back(pass(Forward, at));
    if (at >= warm_up) order.push_back(pass(Backward, at - warm_up));
  }
  return order;
}

/// Hands out one device's passes, each stage's in the order of the micro-batches. Those past the last are left out.
class OrderWriter {
 public:
  explicit OrderWriter(const PipelineShape& shape)
      : micro_batches_(shape.micro_batches), forwards_(shape.stages()), backwards_(shape.stages()) {}

  void forward(int stage) { add({Forward, stage, forwards_[stage]++}); }
  /// Its weight gradients are put off.
  void backward(int stage) {
    put_off_.push_back({Weights, stage, backwards_[stage]});
    add({Backward, stage, backwards_[stage]++});
  }
  void whole_backward(int stage) {
    backward(stage);
    add(put_off_.back());
    put_off_.pop_back();
  }
  /// Runs the oldest weight gradients, until at most `most` are put off.
  void catch_up(int most) {
    for (; std::ssize(put_off_) > std::max(most, 0); put_off_.pop_front()) add(put_off_.front());
  }

  [[nodiscard]] int forwards(int stage) const { return forwards_[stage]; }
  [[nodiscard]] int backwards(int stage) const { return backwards_[stage]; }
  [[nodiscard]] int put_off() const { return static_cast<int>(put_off_.size()); }
  std::vector<Pass> finish() && {
    catch_up(0);
    return std::move(order_);
  }

 private:
  void add(const Pass& pass) {
    if (pass.micro_batch < micro_batches_) order_.push_back(pass);
  }

  int micro_batches_;
  std::vector<int> forwards_;
  std::vector<int> backwards_;
  std::deque<Pass> put_off_;
  std::vector<Pass> order_;
};

/// Qi et al.'s ZB-H1 and ZB-H2. Each device puts off as many weight gradients as the first device's memory would hold.
std::vector<Pass> zero_bubble_order(const PipelineShape& shape, int device) {
  const int depth = shape.schedule == Schedule::ZeroBubble2P ? 2 : 1;
  OrderWriter out(shape);
  for (int at = 0; at < depth * (shape.devices - device - 1); ++at) out.forward(device);
  for (int at = 0; at < shape.micro_batches; ++at) {
    out.forward(device);
    out.backward(device);
    out.catch_up(depth * device);
  }
  return std::move(out).finish();
}

/// Their ZB-V.
std::vector<Pass> v_order(const PipelineShape& shape, int device) {
  const int down = device;
  const int up = shape.stages() - 1 - device;
  const int count = std::max(shape.micro_batches, shape.stages() - 1);
  OrderWriter out(shape);
  for (int at = 1; at < 2 * (shape.devices - device); ++at) out.forward(down);
  for (int at = 0; at < device; ++at) {
    out.forward(up);
    out.forward(down);
  }
  while (out.forwards(up) < count) {
    if (out.backwards(up) >= shape.devices - device) {
      out.forward(down);
      out.whole_backward(down);
    }
    out.forward(up);
    out.whole_backward(up);
  }
  while (out.backwards(down) < count) {
    out.backward(down);
    out.backwards(up) < count ? out.backward(up) : out.catch_up(out.put_off() - 1);
  }
  return std::move(out).finish();
}

/// DeepSeek's DualPipeV. In the steady state a forward pass of one stage runs beside a backward pass of the other.
std::vector<Pass> dual_order(const PipelineShape& shape, int device) {
  const int down = device;
  const int up = shape.stages() - 1 - device;
  const int later = shape.devices - device - 1;
  OrderWriter out(shape);
  for (int at = 0; at < 2 * later; ++at) out.forward(down);
  for (int at = 0; at <= device; ++at) {
    out.forward(down);
    out.forward(up);
  }
  while (out.forwards(up) < shape.micro_batches) {
    const bool filling = out.backwards(up) < later;
    if (!filling) out.forward(down);
    out.whole_backward(up);
    out.forward(up);
    if (!filling) out.whole_backward(down);
  }
  while (out.backwards(up) < shape.micro_batches) {
    const bool puts_off = 2 * (shape.micro_batches - out.backwards(up)) <= device + 2;
    for (const int stage : {up, down}) puts_off ? out.backward(stage) : out.whole_backward(stage);
  }
  while (out.backwards(down) < shape.micro_batches) {
    out.catch_up(out.put_off() - 1);
    out.backward(down);
  }
  return std::move(out).finish();
}

}  // namespace

PipelineShape shape_of(const JobLayout& layout, int micro_batches) {
  if (layout.schedule == Schedule::DualPipe && layout.interleave == 1)
    return {layout.schedule, layout.pp / 2, 2, micro_batches / 2};
  return {layout.schedule, layout.pp, layout.interleave, micro_batches};
}

std::vector<std::vector<Pass>> orders_of(const PipelineShape& shape) {
  constexpr std::array kOrders{alternating_order, zero_bubble_order, zero_bubble_order, v_order, dual_order};
  std::vector<std::vector<Pass>> orders;
  orders.reserve(shape.devices);
  for (int device = 0; device < shape.devices; ++device)
    orders.push_back(kOrders.at(static_cast<std::size_t>(shape.schedule))(shape, device));
  return orders;
}

}  // namespace eaves::plan
