// The limits of one device, in the one form that the roofline uses whether they were measured or looked up.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/tensor.h"
#include "eaves/base/units.h"

namespace eaves {

enum class Provenance : std::uint8_t {
  Measured,
  Datasheet,  ///< Printed by the maker.
  Derived,    ///< Arithmetic on the maker's figures, such as multiprocessors times clock.
  Assumed,
};
/// "measured", "datasheet", "derived" or "assumed".
std::string_view to_string(Provenance provenance);

enum class ComputeUnit : std::uint8_t {
  Vector,  ///< SIMD lanes and CUDA cores: everything but matrix products.
  Matrix,  ///< Tensor and matrix cores; on a measured device, whatever PyTorch's matrix product runs on.
};

/// A dense arithmetic rate; a multiply-add is 2.
struct Peak {
  DType dtype = DType::Unknown;
  ComputeUnit unit = ComputeUnit::Vector;
  bool tf32 = false;  ///< fp32 operands, rounded to TF32 by the matrix units.
  double flops_per_second = 0;
  Provenance provenance = Provenance::Datasheet;
  std::string source;  ///< The document or the kernel that the figure comes from.
};

/// "tf32", or the dtype's short name.
std::string_view precision_name(DType dtype, bool tf32);

struct CacheCeiling {
  std::string level;   ///< "L1", "L2", "L3".
  Bytes capacity = 0;  ///< The most data that the threads can keep at this level and those inside it.
  double bytes_per_second = 0;
};

struct Ceilings {
  std::string name;                               ///< "NVIDIA A100 SXM 80GB", or the CPU's model.
  Provenance provenance = Provenance::Datasheet;  ///< Measured or Datasheet; each peak also has its own.
  std::optional<int> threads;                     ///< How many threads a CPU's figures are for.
  std::vector<Peak> peaks;
  /// Main memory, reads plus writes. When measured, the best of every access mix that was tried.
  std::optional<double> bytes_per_second;
  std::optional<Bytes> memory_bytes;
  std::vector<CacheCeiling> caches;  ///< Innermost first. Only a measured CPU has them.
  bool maybe_low = false;            ///< They were measured on a busy machine.
  std::string architecture;          ///< A catalogue GPU's: "hopper", "blackwell-ultra", "cdna3".
};

/// The roof for work of this kind, or nothing when it is unknown. The result names the unit that sets the roof:
///  - matrix work gets the faster of the matrix and the vector units, so fp32 without `allow_tf32` on an A100 gets
///    the vector peak; `allow_tf32` adds the TF32 peak as a candidate for fp32 and means nothing for other types;
///  - vector work on fp16, bf16 and fp8 gets at least the fp32 peak, because kernels widen such values to fp32;
///  - complex types get the peak of their real type.
std::optional<Peak> find_peak(const Ceilings& ceilings, DType dtype, ComputeUnit unit, bool allow_tf32 = false);

/// The innermost cache that can hold `bytes`, or null if only main memory can.
const CacheCeiling* cache_holding(const Ceilings& ceilings, Bytes bytes);

}  // namespace eaves
