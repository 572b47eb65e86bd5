// How long a kernel takes on a device. The roofline, the what-ifs and the planner all ask here.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "eaves/hardware/ceilings.h"
#include "eaves/ops/kernel_work.h"

namespace eaves::cost {

using ops::KernelWork;

/// A device's time for a call with next to no work.
inline constexpr double kShortestKernelSeconds = 3e-6;

/// The least time that the device's limits allow. A part is 0 if its limit is unknown.
struct Roof {
  std::optional<Peak> peak;
  double computing = 0;  ///< Seconds.
  double moving = 0;

  [[nodiscard]] double seconds() const { return std::max(computing, moving); }
};

/// Not every TF32 kernel says so in its name, so work that beat the fp32 roof in `recorded_seconds` gets TF32's.
Roof roof_of(const KernelWork& kernel, const Ceilings& device, std::optional<double> recorded_seconds = {});

/// How far a GPU's kernels stay below its datasheet. docs/methods/estimate.md describes the fit to published training
/// runs.
struct KernelConstants {
  /// The share of the matrix peak that a product sustains while it has its operands, which power and clocks decide.
  double matrix_efficiency = 0;  ///< Ampere's, which stands for any architecture that has none of its own.
  double hopper_efficiency = 0;
  double blackwell_efficiency = 0;
  double cdna_efficiency = 0;
  double fp8_efficiency = 0;     ///< A further share in 8 bits.
  double matrix_reuse = 0;       ///< A large 16-bit product's FLOPs for each byte that it waits for.
  double attention_reuse = 0;    ///< The same for fused attention.
  double memory_efficiency = 0;  ///< The share of memory bandwidth that any other kernel reaches.
  double kernel_seconds = 0;     ///< Filling and draining the device.

  static KernelConstants fitted();
};

class DeviceSpeed {
 public:
  /// Measured ceilings are rates that kernels have reached, so they are taken as they are.
  /// Throws Error unless `can_model(device)`.
  explicit DeviceSpeed(const Ceilings& device, const KernelConstants& constants = KernelConstants::fitted());
  /// Whether the device has a memory bandwidth and an fp32 peak.
  static bool can_model(const Ceilings& device);

  [[nodiscard]] double seconds(const KernelWork& kernel) const;
  [[nodiscard]] double seconds(std::span<const KernelWork> kernels) const;
  [[nodiscard]] double start_seconds(const KernelWork& kernel) const;
  /// The part of `seconds` that grows with the work.
  [[nodiscard]] double working_seconds(const KernelWork& kernel) const;
  /// The roof for matrix work. A type that the device has no peak for runs at its fp32 rate.
  [[nodiscard]] double matrix_flops_per_second(DType dtype, ops::Family family = ops::Family::Contraction,
                                               std::optional<bool> tf32 = {}) const;
  /// How long the matrix work would take at that roof. Utilisation is this over the time that it does take.
  [[nodiscard]] double seconds_at_peak(const KernelWork& kernel) const {
    return kernel.matrix_flops / matrix_flops_per_second(kernel.dtype, kernel.family, kernel.tf32);
  }

 private:
  struct Rates {
    double matrix = 0;
    double vector = 0;
    double tf32 = 0;
  };
  std::array<Rates, static_cast<int>(DType::Float4x2) + 1> rates_;
  double bytes_per_second_ = 0;
  KernelConstants constants_;
  double efficiency_ = 0;
  bool measured_ = false;
  bool has_cudnn_ = false;
};

}  // namespace eaves::cost
