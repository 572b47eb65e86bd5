#include "catalogue_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "eaves/base/embedded.h"
#include "eaves/base/json_field.h"

namespace eaves {

std::span<const EmbeddedFile> hardware_files();

namespace {

/// Where a group of figures comes from.
struct Origin {
  bool assumed = false;
  std::string text;
};

Origin origin_of(const Json& root, const JsonField& group) {
  if (group["assumed"].present()) return {true, group["assumed"].text()};
  const auto source = root["sources"][group["source"].text("")].text();
  if (!source) group["source"].must_be("a key of `sources`, unless the figures are marked `assumed`");
  return {false, *source};
}

/// The group's `vector` and `matrix` tables, each figure times `scale`.
std::vector<Peak> read_peaks(const JsonField& group, double scale, Provenance provenance, const std::string& source) {
  std::vector<Peak> peaks;
  for (const ComputeUnit unit : {ComputeUnit::Vector, ComputeUnit::Matrix}) {
    const JsonField table = group[unit == ComputeUnit::Vector ? "vector" : "matrix"];
    for (const std::string& precision : table.keys()) {
      const bool tf32 = precision == "tf32";
      const DType dtype = tf32 ? DType::Float32 : parse_dtype(precision);
      if (dtype == DType::Unknown) table[precision].refuse("is not a data type");
      peaks.push_back({dtype, unit, tf32, table[precision].positive() * scale, provenance, source});
    }
  }
  return peaks;
}

std::vector<Peak> derived_peaks(const Json& root, const JsonField& chip, const JsonField& architecture) {
  const double multiprocessors = chip["multiprocessors"].positive();
  const double mhz = chip["mhz"].positive();
  const Origin clock = origin_of(root, chip);
  const Origin rates = origin_of(root, architecture);
  return read_peaks(architecture, multiprocessors * mhz * 1e6,
                    clock.assumed || rates.assumed ? Provenance::Assumed : Provenance::Derived,
                    fmt::format("{} multiprocessors at {} MHz ({}), times the rate a clock ({})", multiprocessors, mhz,
                                clock.text, rates.text));
}

/// Prefers the printed figure, once the derived one has vouched for it.
void adopt(std::vector<Peak>& peaks, const Peak& printed, const JsonField& entry) {
  const auto derived = std::ranges::find_if(peaks, [&](const Peak& peak) {
    return peak.dtype == printed.dtype && peak.unit == printed.unit && peak.tf32 == printed.tf32;
  });
  if (derived == peaks.end()) {
    peaks.push_back(printed);
    return;
  }
  if (std::abs(printed.flops_per_second / derived->flops_per_second - 1) > 0.02) {
    entry.refuse(fmt::format("the {} peak is {}, but its clock gives {}", precision_name(printed.dtype, printed.tf32),
                             format_si(printed.flops_per_second, "FLOP/s"),
                             format_si(derived->flops_per_second, "FLOP/s")));
  }
  *derived = printed;
}

void read_chip(Device& device, const Json& root, const JsonField& entry) {
  const JsonField chip = entry["chip"];
  const JsonField architecture = JsonField(root, "devices.json")["architectures"][chip["architecture"].text()];
  const std::vector<JsonField> compute = architecture["compute"].items();
  if (compute.size() != 2) chip["architecture"].must_be("a key of `architectures`, with a compute capability");
  device.architecture = chip["architecture"].text();
  device.compute_major = static_cast<int>(compute[0].integer(0, 99));
  device.compute_minor = static_cast<int>(compute[1].integer(0, 99));
  device.multiprocessors = static_cast<int>(chip["multiprocessors"].positive());
  device.peaks = derived_peaks(root, chip, architecture);
  if (!entry["tflops"].present()) return;
  const Origin origin = origin_of(root, entry["tflops"]);
  const Provenance provenance = origin.assumed ? Provenance::Assumed : Provenance::Datasheet;
  for (const Peak& printed : read_peaks(entry["tflops"], 1e12, provenance, origin.text))
    adopt(device.peaks, printed, entry);
}

void read_memory(Device& device, const Json& root, const JsonField& memory) {
  const Origin origin = origin_of(root, memory);
  device.memory_bytes = static_cast<Bytes>(memory["gib"].positive()) << 30;
  device.bytes_per_second = memory["gbps"].positive() * 1e9;
  device.memory_provenance = origin.assumed ? Provenance::Assumed : Provenance::Datasheet;
  device.memory_source = origin.text;
}

void read_usable_memory(Device& device, const Json& root, const JsonField& usable) {
  if (!usable.present()) usable.must_be("the memory that the runtime reports");
  const Origin origin = origin_of(root, usable);
  device.usable_bytes = static_cast<Bytes>(std::ldexp(usable["gib"].positive(), 30));
  device.usable_provenance = origin.assumed ? Provenance::Assumed : Provenance::Measured;
  device.usable_source = origin.text;
  if (device.usable_bytes > device.memory_bytes) usable["gib"].refuse("is more than the device has");
}

Device read_device(const Json& root, const JsonField& entry, const std::vector<Device>& earlier) {
  Device device;
  const std::string like = entry["like"].text("");
  if (!like.empty()) {
    const auto model = std::ranges::find(earlier, like, &Device::id);
    if (model == earlier.end()) entry["like"].must_be("the id of an earlier device");
    device = *model;
  } else {
    read_chip(device, root, entry);
  }
  if (like.empty() || entry["memory"].present()) read_memory(device, root, entry["memory"]);
  read_usable_memory(device, root, entry["usable"]);
  if (const auto reason = entry["assumed"].json().text()) {
    for (Peak& peak : device.peaks)
      peak = {peak.dtype, peak.unit, peak.tf32, peak.flops_per_second, Provenance::Assumed, *reason};
  }
  device.id = entry["id"].text();
  device.name = entry["name"].text();
  if (std::ranges::count(earlier, device.id, &Device::id) > 0) entry.refuse("the id is taken");
  device.reported_names.clear();
  for (const JsonField& name : entry["reported"].items()) device.reported_names.push_back(name.text());
  return device;
}

}  // namespace

std::string_view catalogue_text() { return embedded_content(hardware_files(), "devices.json"); }

std::vector<Device> parse_catalogue(std::string_view json) {
  const Json root = Json::parse(json, "devices.json");
  std::vector<Device> devices;
  for (const Json& entry : root["devices"].items()) {
    const std::string source = "devices.json: " + entry["id"].text().value_or("a device");
    devices.push_back(read_device(root, {entry, source}, devices));
  }
  return devices;
}

}  // namespace eaves
