// The GPUs whose datasheet figures are built in (data/devices.json), and how a name or a trace picks one.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/base/units.h"
#include "eaves/hardware/ceilings.h"

namespace eaves {

/// One device as the runtime shows it: an MI250 card is two of these.
struct Device {
  std::string id;    ///< "a100-sxm-80gb".
  std::string name;  ///< "NVIDIA A100 SXM 80GB".
  std::vector<Peak> peaks;
  double bytes_per_second = 0;
  Bytes memory_bytes = 0;                                ///< As advertised.
  Provenance memory_provenance = Provenance::Datasheet;  ///< Of the bandwidth and the size.
  std::string memory_source;
  Bytes usable_bytes = 0;  ///< What CUDA or HIP reports as the total.
  Provenance usable_provenance = Provenance::Measured;
  std::string usable_source;

  std::string architecture;
  int multiprocessors = 0;  ///< SMs, or compute units.
  int compute_major = 0;
  int compute_minor = 0;
  std::vector<std::string> reported_names;  ///< What drivers call it, where that is not `name`.
};

std::span<const Device> device_catalogue();

/// The device that a user means by `name`: an id, a driver's name for it, or enough of their words to single it out
/// ("A100 SXM 80", "rtx4090"). Throws UsageError, listing the candidates, if it is unknown or ambiguous.
const Device& find_device(std::string_view name);

/// What a trace's `deviceProperties` say about a GPU. Any part may be missing.
struct DeviceDescription {
  std::string name;
  std::optional<Bytes> memory_bytes;
  std::optional<int> multiprocessors;
  std::optional<int> compute_major;
  std::optional<int> compute_minor;
};

struct DeviceMatch {
  const Device* device = nullptr;  ///< Points into the catalogue; null if the GPU is unknown or ambiguous.
  /// With no device: why, as a sentence that names `--gpu`. With one: empty, or how it was told without a name.
  std::string reason;
};

/// Never guesses: a MIG slice, a laptop part or a cut-down card does not match the full one.
DeviceMatch match_device(const DeviceDescription& description);

/// Their memory is the usable one.
Ceilings ceilings_of(const Device& device);

}  // namespace eaves
