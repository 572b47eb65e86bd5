#include <gtest/gtest.h>

#include "analyzed.h"
#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

using namespace test;

/// Operators one after another on a GPU that is never idle.
class Job {
 public:
  Job() { text_.device("NVIDIA H100 80GB HBM3").step(1, 0, 1000); }

  /// `tensors` are the dimensions of its tensor arguments. A softmax also has its dimension.
  Job& op(std::string_view name, const std::vector<std::string_view>& tensors, int time,
          std::string_view dimension = "") {
    std::string arguments = backward_ ? R"("External id": 0)" : fmt::format(R"("Sequence number": {})", ++sequence_);
    if (shapes_) {
      arguments +=
          fmt::format(R"(, "Input Dims": [{}, []], "Input type": [{}, "Scalar"], "Concrete Inputs": [{}, "{}"])",
                      joined(tensors), joined(tensors, ", ", [](auto) { return R"("c10::BFloat16")"; }),
                      joined(tensors, ", ", [](auto) { return R"("")"; }), dimension);
    }
    text_.op(name, host_ + 1, host_ + 9, arguments).launch(host_ + 2, host_ + 3).kernel("work", gpu_, gpu_ + time);
    host_ += 10;
    gpu_ += time;
    return *this;
  }
  /// The next operator is the backward pass of the n-th.
  Job& backward_of(int sequence) {
    backward_ = true;
    text_.thread(TraceText::kAutograd).backward("SomeBackward0", sequence, host_, host_ + 10);
    return *this;
  }
  Job& without_shapes() {
    shapes_ = false;
    return *this;
  }
  Job& inside(std::string_view name) {
    text_.op(name, 0, 500);
    return *this;
  }

  [[nodiscard]] std::vector<Finding> findings() const { return analyzed({text_}).findings; }
  [[nodiscard]] std::optional<Finding> finding() const {
    const std::vector<Finding> all = findings();
    const auto found = std::ranges::find(all, FindingKind::UnfusedAttention, &Finding::kind);
    return found == all.end() ? std::nullopt : std::optional(*found);
  }

 private:
  TraceText text_;
  int host_ = 0;
  int gpu_ = 5;
  int sequence_ = 0;
  bool backward_ = false;
  bool shapes_ = true;
};

constexpr std::string_view kQueries = "[16, 1024, 64]";
constexpr std::string_view kKeys = "[16, 64, 2048]";
constexpr std::string_view kScores = "[16, 1024, 2048]";
constexpr std::string_view kHeads = "[2, 8, 1024, 2048]";
constexpr std::string_view kValues = "[16, 2048, 64]";

Job plain(Job job, std::string_view dimension = "-1") {
  job.op("aten::bmm", {kQueries, kKeys}, 700).op("aten::_softmax", {kScores}, 2000, dimension);
  return job.op("aten::bmm", {kScores, kValues}, 600);
}

TEST(UnfusedAttention, ClaimsThePassesOverTheScoresForwardAndBackward) {
  Job job;
  job.op("aten::baddbmm", {kScores, kQueries, kKeys}, 700).op("aten::div", {kHeads}, 300);
  job.op("aten::tril", {"[1024, 2048]"}, 50).op("aten::masked_fill", {kHeads, "[1024, 2048]"}, 400);
  job.op("aten::_softmax", {kHeads}, 2000, "3").op("aten::native_dropout", {kHeads}, 500);
  job.op("aten::mm", {"[4096, 512]", "[512, 512]"}, 90).op("aten::bmm", {kScores, kValues}, 600);
  job.op("aten::gelu", {kQueries}, 70);
  job.backward_of(9).op("aten::gelu_backward", {kQueries, kQueries}, 80);
  job.backward_of(8).op("aten::bmm", {kQueries, kKeys}, 1100);
  job.backward_of(5).op("aten::_softmax_backward_data", {kHeads, kHeads}, 1500);
  const Finding finding = job.finding().value();
  EXPECT_EQ(finding.recoverable, 300_us + 400_us + 2000_us + 500_us + 1500_us);
  EXPECT_TRUE(contains(finding.message, "1 call and takes 7.10 ms")) << finding.message;
  EXPECT_TRUE(contains(finding.advice, "Call torch.nn.functional.scaled_dot_product_attention"));
}

TEST(UnfusedAttention, IsFoundInItsOtherForms) {
  EXPECT_EQ(plain(Job().without_shapes()).finding().value().recoverable, 2000_us);
  Job broadcast;  // One key head for eight query heads.
  broadcast.op("aten::matmul", {"[2, 8, 1024, 64]", "[2, 1, 64, 2048]"}, 700).op("aten::softmax", {kHeads}, 900, "-1");
  EXPECT_EQ(broadcast.op("aten::matmul", {kHeads, "[2, 1, 2048, 64]"}, 600).finding().value().recoverable, 900_us);
  Job values_first;
  values_first.op("aten::bmm", {kQueries, kKeys}, 700).op("triton_per_fused__softmax_0", {kHeads, kHeads}, 800);
  EXPECT_EQ(values_first.op("aten::bmm", {kKeys, "[16, 2048, 1024]"}, 600).finding().value().recoverable, 800_us);
  const Finding fallback = plain(Job().inside("aten::_scaled_dot_product_attention_math")).finding().value();
  EXPECT_TRUE(contains(fallback.advice, "math backend"));
}

TEST(UnfusedAttention, IsNotSeenInLookAlikes) {
  EXPECT_FALSE(plain(Job(), "1").finding()) << "a softmax over the queries";
  Job router;
  router.op("aten::mm", {"[4096, 512]", "[512, 8]"}, 700).op("aten::_softmax", {"[4096, 8]"}, 2000, "-1");
  EXPECT_FALSE(Job(router).op("aten::bmm", {"[4096, 1, 8]", "[4096, 8, 512]"}, 600).finding());
  EXPECT_FALSE(router.op("aten::mm", {"[4096, 8]", "[8, 512]"}, 600).finding());
  Job scores;
  scores.op("aten::bmm", {kQueries, kKeys}, 700);
  const auto then = [&](std::string_view first, std::string_view second) {
    return Job(scores)
        .op(first, {kScores}, 2000, "-1")
        .op(second, {kScores}, 10)
        .op("aten::bmm", {kScores, kValues}, 600);
  };
  EXPECT_TRUE(then("aten::_softmax", "aten::neg").finding());
  EXPECT_FALSE(then("aten::_log_softmax", "aten::neg").finding());
  EXPECT_FALSE(then("aten::_softmax", "aten::topk").finding());
  EXPECT_FALSE(
      Job(scores).op("aten::_softmax", {kScores}, 2000, "-1").op("aten::bmm", {kQueries, kKeys}, 600).finding());
  EXPECT_FALSE(scores.op("aten::_softmax", {kQueries}, 2000, "-1").op("aten::bmm", {kScores, kValues}, 600).finding());
}

}  // namespace
}  // namespace eaves::analysis
