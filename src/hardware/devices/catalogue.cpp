#include "eaves/hardware/catalogue.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "catalogue_file.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"

namespace eaves {
namespace {

using Words = std::set<std::string>;
using Devices = std::vector<const Device*>;

constexpr std::string_view kDigits = "0123456789";

bool is_number(std::string_view word) { return !word.empty() && word.find_first_not_of(kDigits) == std::string::npos; }

void add_word(Words& words, std::string_view word) {
  static constexpr std::array<std::string_view, 15> kFiller{"nvidia",   "tesla",    "geforce", "amd",         "radeon",
                                                            "instinct", "graphics", "device",  "accelerator", "oam",
                                                            "vf",       "hf",       "gb",      "gib",         "rtx"};
  if (word.empty() || std::ranges::count(kFiller, word) > 0) return;
  if (word.starts_with("rtx")) word.remove_prefix(3);
  // SXM3 is left alone: that V100 runs faster than the one in the catalogue.
  if (word.size() == 4 && word.starts_with("sxm") && word != "sxm3") word = "sxm";
  const std::size_t digits = std::min(word.find_first_not_of(kDigits), word.size());
  const std::string_view suffix = word.substr(digits);
  if (digits > 0 && (suffix == "ti" || suffix == "super")) {
    words.emplace(suffix);
    word = word.substr(0, digits);
  } else if (digits > 0 && (suffix == "g" || suffix == "gb" || suffix == "gib")) {
    word = word.substr(0, digits);
  }
  words.emplace(word);
}

/// The words that tell one GPU from another, in one spelling: "Tesla V100-SXM2-32GB" is {v100, sxm, 32}.
Words words_of(std::string_view name) {
  const std::string lower = to_lower(name);
  constexpr std::string_view kSeparators = " \t-_/(),";
  Words words;
  for (std::size_t start = 0; start < lower.size();) {
    const std::size_t end = std::min(lower.find_first_of(kSeparators, start), lower.size());
    add_word(words, std::string_view(lower).substr(start, end - start));
    start = end + 1;
  }
  return words;
}

/// Form factors and memory sizes may be left out of a name. "Ti" may not: without it the card is another one.
bool is_variant(const std::string& word) {
  return word == "sxm" || word == "pcie" || word == "nvl" || (is_number(word) && word.size() < 4);
}

bool has_name(const Device& device, const Words& words) {
  const auto same = [&](const std::string& name) { return words_of(name) == words; };
  return same(device.id) || same(device.name) || std::ranges::any_of(device.reported_names, same);
}

bool has_model(const Device& device, const Words& words) {
  return std::ranges::all_of(words_of(device.id),
                             [&](const std::string& word) { return is_variant(word) || words.contains(word); });
}

bool has_all_words(const Device& device, const Words& words) {
  Words known = words_of(device.id);
  known.merge(words_of(device.name));
  for (const std::string& name : device.reported_names) known.merge(words_of(name));
  return has_model(device, words) && std::ranges::includes(known, words);
}

Devices devices_where(const auto& condition) {
  Devices devices;
  for (const Device& device : device_catalogue()) {
    if (condition(device)) devices.push_back(&device);
  }
  return devices;
}

std::string list_ids(const Devices& devices) { return joined(devices, ", ", &Device::id); }

/// The first fact in `seen` that rules out `device`, or nothing.
std::optional<std::string> contradiction(const Device& device, const DeviceDescription& seen) {
  if (seen.multiprocessors && *seen.multiprocessors != device.multiprocessors) {
    return fmt::format("{} multiprocessors, not {}", *seen.multiprocessors, device.multiprocessors);
  }
  // Error correction and the driver take up to an eighth of the memory.
  if (const Bytes nominal = device.memory_bytes;
      seen.memory_bytes && (*seen.memory_bytes < nominal / 100 * 85 || *seen.memory_bytes > nominal / 100 * 102)) {
    return fmt::format("{} of memory, not {}", format_bytes(*seen.memory_bytes), format_bytes(nominal));
  }
  if (seen.compute_major.value_or(device.compute_major) != device.compute_major ||
      seen.compute_minor.value_or(device.compute_minor) != device.compute_minor) {
    return fmt::format("a compute capability other than {}.{}", device.compute_major, device.compute_minor);
  }
  return std::nullopt;
}

DeviceMatch no_match(std::string_view problem) {
  return {nullptr, fmt::format("{}; name the GPU with --gpu, or give its measured figures with --machine", problem)};
}

DeviceMatch match_unnamed(const DeviceDescription& seen) {
  const std::string subject = trim(seen.name).empty() ? "the trace does not name its GPU"
                                                      : fmt::format("the trace calls its GPU only '{}'", seen.name);
  if (!seen.memory_bytes || !seen.multiprocessors || !seen.compute_major || !seen.compute_minor)
    return no_match(subject);
  const Devices fitting = devices_where([&](const Device& device) { return !contradiction(device, seen); });
  const std::string facts =
      fmt::format("{} multiprocessors and {}", *seen.multiprocessors, format_bytes(*seen.memory_bytes));
  if (fitting.empty()) return no_match(fmt::format("{}, and nothing in the catalogue has its {}", subject, facts));
  if (fitting.size() > 1) {
    return no_match(fmt::format("{}, and its {} fit each of {}", subject, facts, list_ids(fitting)));
  }
  return {fitting.front(),
          fmt::format("{}, but its {} fit only {}; --gpu overrides this", subject, facts, fitting.front()->id)};
}

}  // namespace

std::span<const Device> device_catalogue() {
  static const std::vector<Device> devices = parse_catalogue(catalogue_text());
  return devices;
}

const Device& find_device(std::string_view name) {
  const Words words = words_of(name);
  Devices found = devices_where([&](const Device& device) { return has_name(device, words); });
  if (found.empty()) found = devices_where([&](const Device& device) { return has_all_words(device, words); });
  if (found.size() == 1) return *found.front();
  if (!found.empty()) throw UsageError(fmt::format("--gpu '{}' could be any of {}", name, list_ids(found)));
  const Devices similar = devices_where([&](const Device& device) { return has_model(device, words); });
  throw UsageError(
      fmt::format("--gpu '{}' is not in the catalogue, which has {}", name,
                  list_ids(similar.empty() ? devices_where([](const Device&) { return true; }) : similar)));
}

DeviceMatch match_device(const DeviceDescription& description) {
  // Converters write 0 for what they do not know.
  DeviceDescription seen = description;
  if (seen.memory_bytes <= 0) seen.memory_bytes.reset();
  if (seen.multiprocessors <= 0) seen.multiprocessors.reset();
  if (seen.compute_major <= 0) seen.compute_major = seen.compute_minor = std::nullopt;

  const Words words = words_of(seen.name);
  if (words.empty()) return match_unnamed(seen);
  if (words.contains("mig")) return no_match(fmt::format("'{}' is a MIG instance, which has no datasheet", seen.name));

  Devices named = devices_where([&](const Device& device) { return has_name(device, words); });
  if (named.empty()) {
    // A name that leaves the variant open may be one that the catalogue lacks, so its properties must not decide.
    named = devices_where([&](const Device& device) { return has_all_words(device, words); });
    if (named.empty()) return no_match(fmt::format("'{}' is not in the catalogue", seen.name));
    if (named.size() > 1) return no_match(fmt::format("'{}' could be any of {}", seen.name, list_ids(named)));
  }
  Devices fitting = named;
  std::erase_if(fitting, [&](const Device* device) { return contradiction(*device, seen).has_value(); });
  if (fitting.size() == 1) return {fitting.front(), ""};
  if (!fitting.empty()) return no_match(fmt::format("'{}' could be any of {}", seen.name, list_ids(fitting)));
  return no_match(fmt::format("'{}' is not the catalogue's {}: it has {}", seen.name, named.front()->id,
                              contradiction(*named.front(), seen).value_or("")));
}

Ceilings ceilings_of(const Device& device) {
  return {.name = device.name,
          .provenance = Provenance::Datasheet,
          .peaks = device.peaks,
          .bytes_per_second = device.bytes_per_second,
          .memory_bytes = device.usable_bytes,
          .architecture = device.architecture};
}

}  // namespace eaves
