#include "vision.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "eaves/model/graph_builder.h"

namespace eaves::model {
namespace {

constexpr std::int64_t kImageSize = 224;
constexpr std::int64_t kClasses = 1000;

struct Window {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
};

NodeArgument twice(std::int64_t value) { return literal(Shape{value, value}); }

class Classifier {
 public:
  Classifier(std::string name, std::int64_t batch, DType dtype)
      : out_(std::move(name), dtype),
        dtype_(dtype),
        images_(out_.source(Role::Input, "images", {batch, 3, kImageSize, kImageSize}, dtype)),
        labels_(out_.source(Role::Input, "labels", {batch}, DType::Int64)) {}

  Graph alexnet() && {
    int x = relu("features.1", convolve("features.0", images_, 64, {11, 4, 2}, true));
    x = max_pool("features.2", x, {3, 2});
    x = relu("features.4", convolve("features.3", x, 192, {5, 1, 2}, true));
    x = max_pool("features.5", x, {3, 2});
    x = relu("features.7", convolve("features.6", x, 384, {3, 1, 1}, true));
    x = relu("features.9", convolve("features.8", x, 256, {3, 1, 1}, true));
    x = relu("features.11", convolve("features.10", x, 256, {3, 1, 1}, true));
    x = average_and_flatten(max_pool("features.12", x, {3, 2}), 6);
    for (const int first : {0, 3}) {
      out_.enter(fmt::format("classifier.{}", first), "Dropout");
      x = out_.linear(fmt::format("classifier.{}", first + 1), out_.dropout(x, 0.5), 4096, true);
      x = relu(fmt::format("classifier.{}", first + 2), x);
    }
    x = out_.linear("classifier.6", x, kClasses, true);
    const int loss = out_.cross_entropy(x, labels_);
    return std::move(out_).finish(loss);
  }

  Graph resnet50() && {
    int x = relu("relu", normalise("bn1", convolve("conv1", images_, 64, {7, 2, 3})));
    x = max_pool("maxpool", x, {3, 2, 1});
    for (int stage = 0; const int blocks : std::array{3, 4, 6, 3}) {
      for (int block = 0; block < blocks; ++block) {
        x = bottleneck(fmt::format("layer{}.{}", stage + 1, block), x, 64 << stage, block == 0 && stage > 0 ? 2 : 1);
      }
      ++stage;
    }
    x = out_.linear("fc", average_and_flatten(x, 1), kClasses, true);
    const int loss = out_.cross_entropy(x, labels_);
    return std::move(out_).finish(loss);
  }

 private:
  [[nodiscard]] Shape after(int x, std::int64_t channels, Window window) const {
    const Shape shape = out_.shape(x);
    const std::int64_t side = ((shape[2] + (2 * window.padding) - window.size) / window.stride) + 1;
    return {shape[0], channels, side, side};
  }

  int convolve(const std::string& path, int x, std::int64_t channels, Window window, bool bias = false) {
    const int weight = out_.parameter(path + ".weight", {channels, out_.shape(x)[1], window.size, window.size});
    out_.enter(path, "Conv2d");
    return out_.call(
        "conv2d",
        {tensor(x), tensor(weight), bias ? tensor(out_.parameter(path + ".bias", {channels})) : literal("None"),
         twice(window.stride), twice(window.padding), twice(1), literal("1")},
        after(x, channels, window));
  }

  int max_pool(const std::string& path, int x, Window window) {
    out_.enter(path, "MaxPool2d");
    return out_.call(
        "max_pool2d",
        {tensor(x), twice(window.size), twice(window.stride), twice(window.padding), twice(1), literal("False")},
        after(x, out_.shape(x)[1], window));
  }

  int relu(const std::string& path, int x) {
    out_.enter(path, "ReLU");
    return out_.map("relu", x);
  }

  int normalise(const std::string& path, int x) {
    const Shape channels{out_.shape(x)[1]};
    out_.enter(path, "BatchNorm2d");
    return out_.map(
        "batch_norm", x,
        {tensor(out_.parameter(path + ".weight", channels)), tensor(out_.parameter(path + ".bias", channels)),
         tensor(out_.source(Role::Buffer, path + ".running_mean", channels, dtype_)),
         tensor(out_.source(Role::Buffer, path + ".running_var", channels, dtype_)), literal("True"), literal("0.1"),
         literal("1e-05"), literal("True")});
  }

  int average_and_flatten(int x, std::int64_t side) {
    const Shape shape = out_.shape(x);
    out_.enter("avgpool", "AdaptiveAvgPool2d");
    x = out_.call("adaptive_avg_pool2d", {tensor(x), twice(side)}, {shape[0], shape[1], side, side});
    out_.enter("", "");
    return out_.call("flatten", {tensor(x), literal("1"), literal("-1")}, {shape[0], shape[1] * side * side});
  }

  int bottleneck(const std::string& path, int x, std::int64_t width, std::int64_t stride) {
    int y = relu(path + ".relu", normalise(path + ".bn1", convolve(path + ".conv1", x, width, {})));
    y = relu(path + ".relu", normalise(path + ".bn2", convolve(path + ".conv2", y, width, {3, stride, 1})));
    y = normalise(path + ".bn3", convolve(path + ".conv3", y, 4 * width, {}));
    if (out_.shape(x) != out_.shape(y)) {
      x = normalise(path + ".downsample.1", convolve(path + ".downsample.0", x, 4 * width, {1, stride}));
    }
    out_.enter(path, "Bottleneck");
    return relu(path + ".relu", out_.add(y, x));
  }

  GraphBuilder out_;
  DType dtype_;
  int images_;
  int labels_;
};

}  // namespace

Graph alexnet_graph(std::int64_t batch, DType dtype) { return Classifier("alexnet", batch, dtype).alexnet(); }

Graph resnet50_graph(std::int64_t batch, DType dtype) { return Classifier("resnet50", batch, dtype).resnet50(); }

}  // namespace eaves::model
