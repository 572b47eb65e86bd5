#include "eaves/cost/retiming.h"

#include <gtest/gtest.h>

#include <random>

#include "eaves/hardware/catalogue.h"

namespace eaves::cost {
namespace {

Processor gpu(std::string_view id) { return Processor(ceilings_of(find_device(id))); }

KernelWork product(double size, DType dtype) {
  return {.family = ops::Family::Contraction,
          .dtype = dtype,
          .matrix_flops = 2 * size * size * size,
          .bytes = 3 * size * size * element_size(dtype).value(),
          .tf32 = false};
}

TEST(Roof, IsTheDatasheetsArithmetic) {
  const Ceilings a100 = gpu("a100-sxm-80gb").ceilings;
  const KernelWork work = product(4096, DType::Float32);
  EXPECT_NEAR(roof_of(work, a100).computing, work.matrix_flops / 19.5e12, 1e-5);
  EXPECT_NEAR(roof_of(work, a100).moving, work.bytes / 2039e9, 1e-9);
  EXPECT_NEAR(roof_of(work, a100, 2e-3).computing, work.matrix_flops / 156e12, 1e-5) << "only TF32 is that fast";
}

TEST(Retiming, AKernelThatTookTheModelsTimeTakesTheModelsTimeElsewhere) {
  const Processor from = gpu("a100-sxm-80gb");
  const Processor to = gpu("h100-sxm-80gb");
  const KernelWork work = product(8192, DType::BFloat16);
  const double planned = to.speed.seconds(work);
  EXPECT_NEAR(retimed(from.speed.seconds(work), {work, from}, {work, to}, 1).likely, planned, 0.005 * planned);
  EXPECT_EQ(modelled({work, to}).likely, planned);
}

TEST(Retiming, WithoutShapesProductsFollowTheMatrixUnitsAndTheRestTheBandwidth) {
  const Processor from = gpu("h100-sxm-80gb");
  const Processor to = gpu("h200-sxm-141gb");  // The same chip, with 4.8 TB/s for 3.35.
  const auto by_kind = [&](ops::Family family) {
    const KernelWork work{.family = family, .dtype = DType::BFloat16};
    return retimed_by_kind(1, {work, from}, {work, to}, 1);
  };
  EXPECT_NEAR(by_kind(ops::Family::Pointwise).low, 3.35 / 4.8, 0.005);
  EXPECT_EQ(by_kind(ops::Family::Pointwise).high, 1);
  EXPECT_GT(by_kind(ops::Family::Contraction).likely, by_kind(ops::Family::Pointwise).likely);
}

TEST(Retiming, RangesAreOrderedAndNeverBeatTheRoof) {
  std::mt19937 random(2);
  const auto devices = device_catalogue();
  for (int round = 0; round < 300; ++round) {
    const Processor from(ceilings_of(devices[random() % devices.size()]));
    const Processor to(ceilings_of(devices[random() % devices.size()]));
    const KernelWork work = product(16 << random() % 10, round % 2 == 0 ? DType::Float16 : DType::Float32);
    const double seconds = from.speed.seconds(work) * (1 + static_cast<double>(random() % 30) / 10);
    for (const Estimate& time : {retimed(seconds, {work, from}, {work, to}, kLibrarySpread), modelled({work, to})}) {
      EXPECT_LE(time.low, time.likely);
      EXPECT_LE(time.likely, time.high);
      EXPECT_GE(time.low, 0.999 * roof_of(work, to.ceilings).seconds());
    }
    EXPECT_EQ(retimed(seconds, {work, from}, {work, from}, 1), Estimate::exactly(seconds));
  }
}

}  // namespace
}  // namespace eaves::cost
