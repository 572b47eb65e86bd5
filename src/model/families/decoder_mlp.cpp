#include "decoder.h"

namespace eaves::model {

int Decoder::activate(int x) {
  return out_.map(config_.activation, x,
                  config_.activation == "gelu" ? std::vector{literal("tanh")} : std::vector<NodeArgument>{});
}

int Decoder::mlp(const std::string& path, int x, std::int64_t width) {
  const auto linear = [&](const char* name, int from, std::int64_t features) {
    const int result = adapted_linear(path + name, from, features, config_.mlp_bias);
    out_.enter(path, "MLP");
    return result;
  };
  const char* up = gpt2_ ? ".c_fc" : ".up_proj";
  int inner = activate(linear(config_.gated ? ".gate_proj" : up, x, width));
  if (config_.gated) inner = out_.map("mul", inner, {tensor(linear(up, x, width))});
  return out_.dropout(linear(gpt2_ ? ".c_proj" : ".down_proj", inner, config_.hidden), config_.residual_dropout);
}

int Decoder::mixture(const std::string& path, int x, const MixtureOfExperts& experts) {
  const auto each_copy = [&](std::int64_t width) { return Shape{batch_, sequence_, experts.active, width}; };
  const auto linear = [&](const char* name, int from, std::int64_t features) {
    const std::string own = path + ".experts" + name;
    const int weight = out_.parameter(own + ".weight", {experts.count, features, out_.shape(from).back()});
    NodeArgument bias =
        experts.bias ? tensor(out_.parameter(own + ".bias", {experts.count, features})) : literal("None");
    out_.enter(own, "Experts");
    const int result = out_.call(kExpertLinear, {tensor(from), tensor(weight), std::move(bias)}, each_copy(features));
    out_.enter(path, "MixtureOfExperts");
    return result;
  };
  const int scores = out_.linear(path + ".gate", x, experts.count, experts.bias);
  out_.enter(path, "MixtureOfExperts");
  const int weights = out_.call("eaves::route", {tensor(scores)}, {batch_, sequence_, experts.active});
  const int copies = out_.call(kDispatch, {tensor(x)}, each_copy(config_.hidden));
  const int gate = activate(linear(".gate_proj", copies, experts.ffn));
  const int inner = out_.map("mul", gate, {tensor(linear(".up_proj", copies, experts.ffn))});
  const int routed =
      out_.call(kCombine, {tensor(linear(".down_proj", inner, config_.hidden)), tensor(weights)}, out_.shape(x));
  if (experts.shared_ffn == 0) return routed;

  int shared = mlp(path + ".shared_experts", x, experts.shared_ffn);
  if (experts.shared_gate) {
    const int score = out_.linear(path + ".shared_expert_gate", x, 1, false);
    shared = out_.map("mul", shared, {tensor(out_.map("sigmoid", score))});
  }
  out_.enter(path, "MixtureOfExperts");
  return out_.add(routed, shared);
}

}  // namespace eaves::model
