#include "nsight/packed_rows.h"

#include <gtest/gtest.h>

#include <random>

namespace eaves::trace::nsight {
namespace {

struct Triple {
  std::int64_t rising = 0;
  std::int64_t scattered = 0;
  std::int64_t constant = 0;

  bool operator==(const Triple&) const = default;
};

TEST(PackedRows, GiveBackWhatWasPutInAtEveryWidth) {
  std::mt19937_64 generator(1);
  for (int bits = 0; bits <= 52; ++bits) {
    const std::int64_t most = (std::int64_t{1} << bits) - 1;
    std::uniform_int_distribution<std::int64_t> any(-most, most);
    std::vector<Triple> rows(1 + (generator() % 3000));
    PackedRows<Triple> packed;
    for (std::int64_t time = -most; Triple & row : rows) {
      time += std::abs(any(generator)) / 4096;
      packed.push_back(row = {time, any(generator), most});
    }
    packed.flush();
    std::vector<Triple> all;
    packed.each([&](const Triple& row) { all.push_back(row); });
    EXPECT_EQ(all, rows) << bits;

    const std::int64_t wanted = rows[rows.size() / 2].rising;
    std::int64_t found = 0;
    packed.each([&](const Triple& low, const Triple& high) { return low.rising <= wanted && wanted <= high.rising; },
                [&](const Triple& row) { found += row.rising == wanted ? 1 : 0; });
    EXPECT_EQ(found, std::ranges::count(rows, wanted, &Triple::rising)) << bits;
  }
}

}  // namespace
}  // namespace eaves::trace::nsight
