#include "header.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "eaves/base/error.h"
#include "eaves/base/text.h"

namespace eaves::trace {
namespace {

constexpr std::int64_t kRecorderVersion = 1;
constexpr Bytes kLargestSize = Bytes{1} << 48;
constexpr std::int64_t kMostRanks = 1 << 24;

template <class Number>
std::optional<Number> in_range(const Json& json, std::int64_t limit = std::numeric_limits<Number>::max()) {
  const auto value = json.integer();
  return value && *value >= 0 && *value <= limit ? std::optional(static_cast<Number>(*value)) : std::nullopt;
}

std::vector<KnownBlock> census_of(const Json& json) {
  std::vector<KnownBlock> blocks;
  for (const Json& row : json.items()) {
    std::vector<Json> cells = row.items();
    cells.resize(5);
    const auto device = parse_device(cells[0].text().value_or(""));
    const auto address = cells[1].integer();
    const auto bytes = in_range<Bytes>(cells[2], kLargestSize);
    if (!device || !address || !bytes) continue;
    blocks.push_back({*device, static_cast<std::uint64_t>(*address), *bytes, cells[3].text().value_or(""),
                      cells[4].text().value_or("")});
  }
  return blocks;
}

RecorderNotes notes_of(const Json& json) {
  if (const std::int64_t version = json["version"].integer().value_or(0); version > kRecorderVersion) {
    throw Error(fmt::format("recorded by a newer eaves (recording version {}; this one reads up to {}); upgrade eaves",
                            version, kRecorderVersion));
  }
  RecorderNotes notes;
  notes.threads = in_range<int>(json["threads"]);
  if (const auto share = json["cpu_wait_share"].number(); share >= 0 && share <= 1) notes.cpu_wait_share = share;
  if (const auto count = json["samples"].number(); count > 0 && count < 1e15) notes.samples = count;
  if (const auto count = json["tokens"].number(); count > 0 && count < 1e15) notes.tokens = count;
  notes.cpu_has_bf16 = json["cpu_has_bf16"].boolean();
  notes.untracked_cpu_bytes = in_range<Bytes>(json["untracked_cpu_bytes"], kLargestSize).value_or(0);
  for (const Json& step : json["unprofiled_step_us"].items()) {
    if (const auto time = step.number(); time && *time > 0 && *time < 1e12) {
      notes.unprofiled_steps.push_back(std::llround(*time * kMicrosecond));
    }
  }
  const std::optional<double> planned = json["plan"]["step_us"].number();
  if (const auto bytes = json["plan"]["tensor_bytes"].number();
      planned > 0 && planned < 1e12 && bytes > 0 && bytes < 1e18)
    notes.planned = {std::llround(planned.value_or(0) * kMicrosecond), std::llround(bytes.value_or(0))};
  for (const Json& census : json["censuses"].items()) notes.censuses.push_back(census_of(census));
  return notes;
}

}  // namespace

std::string device_name(DeviceId device) { return device == kCpu ? "cpu" : fmt::format("gpu:{}", device); }

std::optional<DeviceId> parse_device(std::string_view name) {
  if (name == "cpu") return kCpu;
  const auto number = name.starts_with("gpu:") ? parse_integer(name.substr(4)) : std::nullopt;
  if (!number || *number < 0 || *number > std::numeric_limits<DeviceId>::max()) return std::nullopt;
  return static_cast<DeviceId>(*number);
}

const GpuProperties* Header::find_gpu(DeviceId device) const {
  if (device == kCpu || gpus.empty()) return nullptr;
  if (const auto own = std::ranges::find(gpus, device, &GpuProperties::id); own != gpus.end()) return &*own;
  // ROCm numbers a GPU's events after the CPUs, and its properties from 0. Among equal GPUs that does not matter.
  const auto like_first = [this](const GpuProperties& gpu) {
    return gpu.name == gpus[0].name && gpu.multiprocessors == gpus[0].multiprocessors;
  };
  return std::ranges::all_of(gpus, like_first) ? gpus.data() : nullptr;
}

Header decode_header(const std::function<Json(const std::string&)>& member) {
  Header header;
  const Json distributed = member("distributedInfo");
  header.rank = in_range<int>(distributed["rank"], kMostRanks);
  header.world_size = in_range<int>(distributed["world_size"], kMostRanks);
  for (const Json& group : distributed["pg_config"].items()) {
    std::vector<int>& ranks = header.groups.emplace_back();
    for (const Json& rank : group["ranks"].items()) ranks.push_back(in_range<int>(rank, kMostRanks).value_or(-1));
  }
  header.base_time = in_range<Nanoseconds>(member("baseTimeNanoseconds"), Nanoseconds{1} << 61).value_or(0);
  for (const Json& device : member("deviceProperties").items()) {
    header.gpus.push_back({
        .id = in_range<DeviceId>(device["id"]).value_or(static_cast<DeviceId>(header.gpus.size())),
        .name = device["name"].text().value_or(""),
        .memory = in_range<Bytes>(device["totalGlobalMem"], kLargestSize),
        .multiprocessors = in_range<int>(device["numSms"]),
        .compute_major = in_range<int>(device["computeMajor"]),
        .compute_minor = in_range<int>(device["computeMinor"]),
    });
  }
  if (const Json notes = member("eaves"); notes["version"].present()) header.recorder = notes_of(notes);
  return header;
}

}  // namespace eaves::trace
