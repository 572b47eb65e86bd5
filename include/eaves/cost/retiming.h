// What a recorded kernel would take on another device or in another precision. docs/methods/cost.md gives the rules.
#pragma once

#include "eaves/cost/estimate.h"
#include "eaves/cost/kernel_time.h"

namespace eaves::cost {

/// A device and its model. The ceilings must satisfy DeviceSpeed::can_model.
struct Processor {
  explicit Processor(Ceilings limits) : ceilings(std::move(limits)), speed(ceilings) {}

  Ceilings ceilings;
  DeviceSpeed speed;
};

/// One call's work on a processor, which must outlive it.
struct Placed {
  KernelWork work;
  const Processor& processor;
};

/// How much better or worse other kernels may do at the same work: another architecture's, or another precision's.
inline constexpr double kLibrarySpread = 1.25;

/// The seconds of a call that took `seconds` as `before`. What it took beyond the model either changes as the model
/// does, or is latency and stays. The same work on the same processor with a `spread` of 1 gives `seconds` exactly.
Estimate retimed(double seconds, const Placed& before, const Placed& after, double spread);

/// The same where only the kernel's family and type are known, so the works' sizes are ignored. It may follow the
/// model for large kernels of its family, or not change.
Estimate retimed_by_kind(double seconds, const Placed& before, const Placed& after, double spread);

/// With no recording on a like device to start from. The likely time is the model's.
Estimate modelled(const Placed& call);

/// `work` with its floating-point tensors in `dtype`.
KernelWork in_precision(KernelWork work, DType dtype, bool tf32);

/// The host's time to dispatch an operator and launch its kernels. Those that go through cuBLAS or cuDNN take longer.
Estimate launch_seconds(ops::Family family);

}  // namespace eaves::cost
