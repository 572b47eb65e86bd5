#include "eaves/cost/kernel_time.h"

#include <cmath>

#include "eaves/base/error.h"

namespace eaves::cost {
namespace {

bool has_cudnn(const Ceilings& device) { return device.name.starts_with("NVIDIA"); }

bool may_use_tf32(std::optional<bool> stated, ops::Family family, bool cudnn) {
  return stated.value_or(cudnn && (family == ops::Family::Convolution || family == ops::Family::Recurrent));
}

double efficiency_of(const Ceilings& device, const KernelConstants& constants) {
  const std::string& architecture = device.architecture;
  if (architecture == "hopper") return constants.hopper_efficiency;
  if (architecture == "blackwell" || architecture == "blackwell-ultra") return constants.blackwell_efficiency;
  return architecture == "cdna3" || architecture == "cdna4" ? constants.cdna_efficiency : constants.matrix_efficiency;
}

}  // namespace

Roof roof_of(const KernelWork& kernel, const Ceilings& device, std::optional<double> recorded_seconds) {
  const auto roof_with = [&](bool tf32) {
    const ComputeUnit unit = kernel.matrix_flops > 0 ? ComputeUnit::Matrix : ComputeUnit::Vector;
    Roof roof{find_peak(device, kernel.dtype, unit, tf32)};
    if (roof.peak && roof.peak->flops_per_second > 0)
      roof.computing = (kernel.matrix_flops + kernel.vector_flops) / roof.peak->flops_per_second;
    if (device.bytes_per_second > 0) roof.moving = kernel.bytes / device.bytes_per_second.value_or(1);
    return roof;
  };
  Roof roof = roof_with(may_use_tf32(kernel.tf32, kernel.family, has_cudnn(device)));
  if (recorded_seconds && roof.computing > *recorded_seconds) roof = roof_with(true);
  return roof;
}

bool DeviceSpeed::can_model(const Ceilings& device) {
  return device.bytes_per_second > 0 && find_peak(device, DType::Float32, ComputeUnit::Vector);
}

DeviceSpeed::DeviceSpeed(const Ceilings& device, const KernelConstants& constants)
    : bytes_per_second_(device.bytes_per_second.value_or(0)),
      constants_(constants),
      efficiency_(efficiency_of(device, constants)),
      measured_(device.provenance == Provenance::Measured),
      has_cudnn_(has_cudnn(device)) {
  if (device.threads) constants_.kernel_seconds = 0;  // A CPU launches nothing.
  if (!can_model(device)) {
    throw Error(device.name + " has no fp32 peak or no memory bandwidth, so its compute time cannot be estimated");
  }
  const Peak fp32 = find_peak(device, DType::Float32, ComputeUnit::Vector).value_or(Peak());
  for (std::size_t i = 0; i < rates_.size(); ++i) {
    const auto rate = [&](ComputeUnit unit, bool tf32 = false) {
      return find_peak(device, static_cast<DType>(i), unit, tf32).value_or(fp32).flops_per_second;
    };
    rates_[i] = {rate(ComputeUnit::Matrix), rate(ComputeUnit::Vector), rate(ComputeUnit::Matrix, true)};
  }
}

double DeviceSpeed::matrix_flops_per_second(DType dtype, ops::Family family, std::optional<bool> tf32) const {
  const Rates& rates = rates_[static_cast<int>(dtype)];
  return may_use_tf32(tf32, family, has_cudnn_) ? rates.tf32 : rates.matrix;
}

double DeviceSpeed::working_seconds(const KernelWork& kernel) const {
  const double vector = kernel.vector_flops / rates_[static_cast<int>(kernel.dtype)].vector;
  const double traffic = kernel.bytes / bytes_per_second_;
  if (measured_) return std::max({seconds_at_peak(kernel), vector, traffic});
  if (kernel.matrix_flops == 0) return std::max(vector, traffic / constants_.memory_efficiency);

  // Tiles read their operands again and again, which holds back most the GPUs with many FLOPs to a byte of bandwidth.
  // A thin product spends more of its time on its compulsory traffic.
  const bool attention = kernel.family == ops::Family::Attention;
  const double reuse = (attention ? constants_.attention_reuse : constants_.matrix_reuse) * 2 /
                       element_size(kernel.dtype).value_or(sizeof(float));
  const double arithmetic =
      seconds_at_peak(kernel) / efficiency_ / (kernel.dtype == DType::Float8 ? constants_.fp8_efficiency : 1);
  return traffic + std::hypot(arithmetic, kernel.matrix_flops / reuse / bytes_per_second_);
}

double DeviceSpeed::start_seconds(const KernelWork& kernel) const {
  // One launch of a foreach kernel serves many tensors.
  return kernel.family == ops::Family::Foreach ? 0 : constants_.kernel_seconds;
}

double DeviceSpeed::seconds(const KernelWork& kernel) const { return start_seconds(kernel) + working_seconds(kernel); }

double DeviceSpeed::seconds(std::span<const KernelWork> kernels) const {
  double total = 0;
  for (const KernelWork& kernel : kernels) total += seconds(kernel);
  return total;
}

}  // namespace eaves::cost
