// An export that is analysed in parts must give what it gives when it is analysed whole.
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <tuple>

#include "analyzed.h"
#include "eaves/analysis/comparison.h"
#include "eaves/analysis/whatif.h"
#include "eaves/base/error.h"
#include "eaves/base/sqlite.h"

namespace eaves::analysis {
namespace {

using namespace test;

struct MadeUpJob {
  int steps = 120;
  int layers = 40;
  int ranks = 1;
  bool marks_steps = true;
  int stalls_every = 0;          ///< Steps; the host then does nothing for 100 ms.
  bool changes_kernels = false;  ///< Halfway, for others that take as long.
};

/// The host runs ahead of two streams and now and then waits. Ranges and another thread's calls cross the steps' ends,
/// and some launches and kernels are lost.
class MadeUpExport {
 public:
  MadeUpExport(const MadeUpJob& job, unsigned seed) : database_(Database::create(path_)), generator_(seed) {
    database_.execute(R"(PRAGMA application_id = 0; BEGIN;
        CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
        INSERT INTO StringIds VALUES (0, 'cudaLaunchKernel'), (1, 'cudaStreamSynchronize'), (2, 'cudaEventQuery'),
            (3, 'ncclDevKernel_AllReduce_Sum_f32'), (4, 'start_up');
        CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, streamId, correlationId, demangledName);
        CREATE TABLE NVTX_EVENTS (start, end, globalTid, eventType, text);)");
    for (int layer = 0; layer < 2 * job.layers; ++layer)
      database_.execute(fmt::format("INSERT INTO StringIds VALUES ({0}, 'sgemm_{0}')", kFirstLayer + layer));
    calls_ = database_.prepare("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, ?, ?, ?)");
    kernels_ = database_.prepare("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, ?, ?, ?)");
    ranges_ = database_.prepare("INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, 59, ?)");
    for (int rank = 0; rank < job.ranks; ++rank) add_rank(job, rank);
    database_.execute("COMMIT");
  }

  [[nodiscard]] Profile analyzed_in_parts_of(std::int64_t events, Options options = {}) const {
    options.part_events = events;
    return analyze({&path_, 1}, options);
  }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  static constexpr std::int64_t kFirstLayer = 5;

  Nanoseconds up_to(Nanoseconds most) { return std::uniform_int_distribution<Nanoseconds>(most / 2, most)(generator_); }
  bool one_in(unsigned count) { return generator_() % count == 0; }

  void range(Nanoseconds start, const std::string& text) { ranges_->with(start, now_, process_, text).next(); }
  void call(std::int64_t name, Nanoseconds end) {
    calls_->with(std::exchange(now_, end), end, process_, ++correlation_, name).next();
  }
  void launch(std::int64_t kernel, std::int64_t stream, Nanoseconds most, bool may_be_lost) {
    if (may_be_lost && one_in(300)) {
      ++correlation_;
    } else {
      call(0, now_ + up_to(4_us));
    }
    Nanoseconds& free = streams_.at(static_cast<std::size_t>(stream));
    const Nanoseconds start = std::max(free, now_) + 1_us;
    free = start + up_to(most);
    if (!may_be_lost || !one_in(300)) kernels_->with(start, free, process_, stream, correlation_, kernel).next();
  }

  void add_step(const MadeUpJob& job, int step) {
    const Nanoseconds start = now_ += job.stalls_every > 0 && step % job.stalls_every == 1 ? 100'000_us : up_to(100_us);
    for (int layer = 0; layer < job.layers; ++layer) {
      if (layer + 1 == job.layers) launch(3, 1, 200_us, false);
      const Nanoseconds called = now_;
      now_ += up_to(8_us);
      launch(kFirstLayer + layer + (job.changes_kernels && 2 * step > job.steps ? job.layers : 0), 0, 30_us,
             job.marks_steps);
      now_ += 1_us;
      range(called, fmt::format("aten::mm, op_id = 1, sizes = [[8, {0}], [{0}, 16]]", 8 + (layer % 3)));
    }
    if (step % 2 == 0) call(1, std::max(now_, streams_[0]) + 1_us);
    range(start, job.marks_steps ? fmt::format("step {}", step) : "work");
    calls_->with(now_ - 50_us, now_ + 50_us, process_ + 1, ++correlation_, std::int64_t{2}).next();
  }

  void add_rank(const MadeUpJob& job, int rank) {
    process_ = std::int64_t{rank + 1} << 24;
    now_ = correlation_ = 0;
    streams_ = {};
    for (int kernel = 0; kernel < 1500; ++kernel) launch(4, 0, 3_us, false);
    call(1, streams_[0] + 1_us);
    Nanoseconds epoch = now_;
    for (int step = 0; step < job.steps; ++step) {
      add_step(job, step);
      if (step % 50 == 49) range(std::exchange(epoch, now_), "epoch");
    }
  }

  TemporaryFolder folder_;
  std::filesystem::path path_ = folder_.path() / "job.sqlite";
  Database database_;
  std::optional<Statement> calls_;
  std::optional<Statement> kernels_;
  std::optional<Statement> ranges_;
  std::mt19937 generator_;
  std::int64_t process_ = 0;
  std::int64_t correlation_ = 0;
  Nanoseconds now_ = 0;
  std::array<Nanoseconds, 2> streams_{};
};

constexpr std::int64_t kSmallParts = 512;
constexpr std::int64_t kOnePart = 1 << 30;

std::string totals_of(const RankProfile& rank) {
  std::vector<std::string> lines{fmt::format("{} {}", rank.known_matrix_flops, rank.matrix_flops_complete)};
  for (const Step& step : rank.steps) {
    lines.push_back(fmt::format("{} {} {} {}", step.name, step.start, step.duration, to_string(step.status)));
    for (const Nanoseconds time : step.budget.lines().values) lines.back() += fmt::format(" {}", time);
  }
  const Spread& spread = rank.mean_step.spread;
  lines.push_back(fmt::format("{} {} {}", spread.minimum, spread.median, spread.maximum));
  for (const GpuSummary& gpu : rank.gpus) {
    lines.push_back(fmt::format("{} {} {} {} {} {} {}", gpu.device, gpu.span, gpu.busy, gpu.exposed_communication,
                                gpu.kernel_count, gpu.kernel_time, gpu.unlaunched_time));
  }
  for (const std::vector<OperatorRow>* rows : {&rank.operators, &rank.shapes}) {
    for (const OperatorRow& row : *rows) {
      lines.push_back(fmt::format("{} {} {} {} {} {} {} {}", row.name, row.shapes, row.calls, row.self.cpu,
                                  row.self.gpu, row.total.cpu, row.total.gpu, row.work.matrix_flops.value_or(-1)));
    }
  }
  for (const KernelRow& row : rank.kernels)
    lines.push_back(fmt::format("{} {} {} {} {}", row.name, row.calls, row.time, row.shortest, row.longest));
  std::ranges::sort(lines);
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return text;
}

std::int64_t warned(const Profile& profile, std::string_view code) {
  const auto warning = std::ranges::find(profile.warnings, code, &Warning::code);
  return warning == profile.warnings.end() ? 0 : warning->count;
}

void expect_alike(const Profile& parts, const Profile& whole) {
  ASSERT_GT(warned(parts, "sampled_steps"), 0);
  ASSERT_EQ(warned(whole, "sampled_steps"), 0);
  ASSERT_EQ(parts.ranks.size(), whole.ranks.size());
  for (std::size_t at = 0; at < whole.ranks.size(); ++at) {
    EXPECT_EQ(totals_of(parts.ranks[at]), totals_of(whole.ranks[at]));
    EXPECT_EQ(std::ranges::count(parts.ranks[at].steps, true, &Step::budgeted), parts.ranks[at].mean_step.steps);
  }
  const auto step = static_cast<double>(whole.replay.recorded);
  EXPECT_NEAR(parts.replay.recorded, step, step / 100);
  EXPECT_NEAR(parts.replay.replayed, parts.replay.recorded, step / 1000);
}

TEST(LongExports, TotalsAndStepsAreThoseOfTheWhole) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    SCOPED_TRACE(seed);
    const MadeUpExport made({.ranks = seed < 2 ? 1 : 2, .marks_steps = seed % 2 == 0}, seed);
    const Profile parts = made.analyzed_in_parts_of(kSmallParts, {.threads = 3});
    const Profile whole = made.analyzed_in_parts_of(kOnePart);
    expect_alike(parts, whole);
    for (const char* code : {"kernel_without_launch", "launch_without_kernel"}) {
      EXPECT_EQ(warned(parts, code), warned(whole, code));
      EXPECT_EQ(warned(whole, code) > 0, seed % 2 == 0);
    }
  }
}

TEST(LongExports, RepetitionIsFoundFromTheFirstKernelToTheLast) {
  const MadeUpExport made({.steps = 70, .layers = 1000, .marks_steps = false}, 1);
  const RankProfile rank = made.analyzed_in_parts_of(8 * kSmallParts).ranks.front();
  EXPECT_NEAR(rank.steps.size(), 70, 1);
  EXPECT_EQ(rank.gpus.front().kernel_count, 1500 + (70 * 1001));
  EXPECT_EQ(named(rank.operators, "aten::mm").calls, 70'000);
}

TEST(LongExports, TheSampleGrowsUntilItHoldsItsShareOfRareStalls) {
  const MadeUpExport made({.steps = 200, .stalls_every = 50}, 1);
  const Profile parts = made.analyzed_in_parts_of(kSmallParts);
  expect_alike(parts, made.analyzed_in_parts_of(kOnePart));
  EXPECT_NEAR(parts.ranks.front().mean_step.steps, 50, 1);
}

TEST(LongExports, TheSampleHoldsItsShareOfEachKernel) {
  const MadeUpExport made({.steps = 400, .changes_kernels = true}, 1);
  const Profile parts = made.analyzed_in_parts_of(kSmallParts);
  const Profile whole = made.analyzed_in_parts_of(kOnePart);
  expect_alike(parts, whole);
  for (const KernelRow& row : whole.ranks[0].kernels)
    EXPECT_NEAR(named(parts.ranks[0].kernels, row.name).step_time, row.step_time,
                static_cast<double>(whole.replay.recorded) / 80);
}

TEST(LongExports, AComparisonTimesEveryStep) {
  const MadeUpExport made({}, 1);
  const Profile parts = made.analyzed_in_parts_of(kSmallParts);
  const Comparison comparison = compare(parts, made.analyzed_in_parts_of(kOnePart));
  EXPECT_LT(parts.ranks[0].mean_step.steps, 60);
  EXPECT_EQ(comparison.a.steps, comparison.b.steps);
}

TEST(LongExports, AllStepsAreTakenIfNoSampleStandsForThem) {
  const MadeUpExport made({.stalls_every = 1000}, 1);
  const Profile parts = made.analyzed_in_parts_of(kSmallParts);
  EXPECT_EQ(warned(parts, "sampled_steps"), 0);
  EXPECT_GT(warned(parts, "not_sampled"), 0);
  EXPECT_EQ(parts.replay.recorded, made.analyzed_in_parts_of(kOnePart).replay.recorded);
}

TEST(LongExports, ChosenStepsAreTheOnlyOnesThatCount) {
  const MadeUpExport made({.steps = 200}, 1);
  const auto choosing = [](std::string_view steps) { return Options{.steps = NumberSet::parse(steps, "--step")}; };
  expect_alike(made.analyzed_in_parts_of(kSmallParts, choosing("51-99,102-198")),
               made.analyzed_in_parts_of(kOnePart, choosing("51-99,102-198")));
  const Profile few = made.analyzed_in_parts_of(kSmallParts, choosing("120-123"));
  EXPECT_EQ(totals_of(few.ranks[0]), totals_of(made.analyzed_in_parts_of(kOnePart, choosing("120-123")).ranks[0]));
  EXPECT_EQ(few.ranks[0].mean_step.steps, 4);
  EXPECT_THROW(std::ignore = made.analyzed_in_parts_of(kSmallParts, choosing("900")), UsageError);
}

TEST(LongExports, AWhatIfOnTheSampleIsNearThatOnAllSteps) {
  const MadeUpExport made({}, 1);
  const Scenario change{.faster = {Speedup::parse("compute=2")}};
  const double whole = what_if({&made.path(), 1}, change).step.likely;
  const WhatIf sampled = what_if({&made.path(), 1}, change, {.part_events = kSmallParts});
  EXPECT_GT(warned(sampled.recorded, "sampled_steps"), 0);
  EXPECT_NEAR(sampled.step.likely, whole, 0.03 * whole);
  EXPECT_LT(whole, 0.8 * static_cast<double>(sampled.recorded.replay.recorded));
}

}  // namespace
}  // namespace eaves::analysis
