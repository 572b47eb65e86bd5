#include <gtest/gtest.h>

#include "analyzed.h"
#include "eaves/base/error.h"

namespace eaves::analysis {
namespace {

using namespace test;

/// Three steps that each compute, then all-reduce 4 MB in 100 us once every rank is there. Rank 2 loads 300 us longer.
std::vector<TraceText> job(std::int64_t skew = 0) {
  std::vector<TraceText> ranks(4);
  for (int rank = 0; rank < 4; ++rank) {
    TraceText& text = ranks[static_cast<std::size_t>(rank)].rank(rank, 4);
    const int loaded = rank == 2 ? 350 : 50;
    for (int step = 0; step < 3; ++step) {
      text.at(1000 * step + skew * rank).step(step, 0, 1000).label("enumerate(DataLoader)#_Iter", 0, loaded);
      text.launch(loaded, loaded + 5).kernel("gemm", loaded + 10, loaded + 210).launch(loaded + 20, loaded + 25);
      text.kernel("ncclDevKernel_Generic", loaded + 210, 660, 20,
                  R"(, "Collective name": "allreduce", "In msg nelems": 1000000, "dtype": "Float", "Group size": 4)");
      text.runtime("cudaDeviceSynchronize", loaded + 25, 660);
    }
  }
  return ranks;
}

void expect_rank_2_is_late(const Profile& profile) {
  ASSERT_EQ(profile.collectives.size(), 3U);
  const Collective& collective = profile.collectives[1];
  EXPECT_EQ(collective.kind, "all_reduce");
  EXPECT_EQ(collective.transfer, 100_us);
  EXPECT_EQ(collective.waiting, 225_us);
  EXPECT_EQ(collective.late_rank, 2);
  EXPECT_DOUBLE_EQ(collective.bytes_per_second.value(), 40e9);
  EXPECT_DOUBLE_EQ(collective.bus_bytes_per_second.value(), 60e9);
  EXPECT_EQ(profile.ranks[0].collectives[1].waiting, 300_us);
  ASSERT_EQ(profile.stragglers.size(), 1U);
  EXPECT_EQ(profile.stragglers[0].lateness.line, Line::Input);
  EXPECT_EQ(profile.stragglers[0].lateness.excess, 300_us);
  const auto finding = std::ranges::find(profile.findings, FindingKind::Straggler, &Finding::kind);
  ASSERT_NE(finding, profile.findings.end());
  EXPECT_EQ(finding->rank, 2);
  EXPECT_NEAR(finding->recoverable.value(), 300_us, 10) << "every rank's step ends that much sooner";
}

TEST(Ranks, WaitingIsToldFromTransfer) { expect_rank_2_is_late(analyzed(job())); }

TEST(Ranks, ClocksThatDisagreeChangeNothing) {
  expect_rank_2_is_late(analyzed(job(-70)));
  expect_rank_2_is_late(analyzed(job(5'000'000)));
}

TEST(Ranks, LateEndsOnABusyMachineAreNotSkew) {
  // From two gloo ranks on one clock.
  const std::vector<std::vector<std::pair<int, int>>> calls{{{3565, 5878}, {7120, 13992}, {21865, 22200}},
                                                            {{5667, 7065}, {13695, 15423}, {16725, 22149}}};
  std::vector<TraceText> ranks(2);
  for (std::size_t rank = 0; rank < 2; ++rank) {
    TraceText& text = ranks[rank].rank(static_cast<int>(rank), 2).step(0, 0, 25000);
    for (const auto& [start, end] : calls[rank]) {
      text.launch(start - 10, start - 5)
          .kernel("ncclDevKernel_Generic", start, end, 20, R"(, "Collective name": "allreduce")");
    }
  }
  const Profile profile = analyzed(ranks);
  EXPECT_EQ(profile.ranks.at(0).collectives.at(0).waiting, 2102_us);
  EXPECT_EQ(profile.ranks.at(1).collectives.at(2).waiting, 5140_us);
}

TEST(Ranks, OneRankCannotTellThemApart) {
  const Profile profile = analyzed(job(), {.ranks = NumberSet::parse("1", "--rank")});
  EXPECT_EQ(profile.ranks.at(0).rank, 1);
  EXPECT_EQ(profile.collectives.at(0).waiting, std::nullopt);
  EXPECT_TRUE(profile.missing_ranks.empty());
  EXPECT_THROW(analyzed(job(), {.ranks = NumberSet::parse("9", "--rank")}), UsageError);
}

TEST(Ranks, ABadFileCostsOnlyItsRank) {
  const TemporaryFolder folder;
  const std::vector<TraceText> ranks = job();
  write_file(folder.path() / "b.json", ranks[0].text());
  write_file(folder.path() / "a.json", ranks[3].text());
  write_file(folder.path() / "config.json", R"({"lr": 0.1})");
  write_file(folder.path() / "result.json", R"({"format": "eaves.profile"})");
  const Profile whole = analyze({&folder.path(), 1});
  EXPECT_FALSE(whole.partial);
  EXPECT_EQ(whole.ranks.at(1).rank, 3);
  EXPECT_EQ(whole.missing_ranks, (std::vector{1, 2}));
  EXPECT_EQ(std::ranges::find(whole.warnings, "not_a_trace", &Warning::code)->count, 1);

  write_file(folder.path() / "c.json", "");
  EXPECT_TRUE(analyze({&folder.path(), 1}).partial);
}

TEST(Ranks, TwoFilesForOneRankAreRefused) { EXPECT_THROW(analyzed({job()[0], job()[0]}), Error); }

}  // namespace
}  // namespace eaves::analysis
