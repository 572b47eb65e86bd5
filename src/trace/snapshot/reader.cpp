#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/trace/snapshot.h"
#include "library_frames.h"
#include "pickle.h"

namespace eaves::trace {
namespace {

using pickle::Value;

class SnapshotReader {
 public:
  explicit SnapshotReader(Source& source)
      : document_(source), rows_left_(static_cast<std::int64_t>(document_.containers())) {}

  Snapshot read() && {
    const Value root = document_.root();
    // `torch.cuda.memory_snapshot()` gives the segments alone.
    const Value segments = root.kind() == Value::Kind::List ? root : get(root, "segments");
    if (segments.kind() != Value::Kind::List) throw Error("not a memory snapshot: it is a pickle with no `segments`");
    for (const Value segment : rows(segments)) add_segment(segment);
    for (std::int64_t device = 0; const Value history : document_.items(get(root, "device_traces")))
      add_history(device++, rows(history));
    for (const Value annotation : rows(get(root, "external_annotations"))) add_annotation(annotation);
    for (auto& [number, device] : devices_) {
      if (device.segments.empty() && device.history.empty()) continue;
      std::ranges::sort(device.segments, {}, &AllocatorSegment::address);
      std::ranges::sort(device.step_ends_us);
      snapshot_.devices.push_back(std::move(device));
    }
    if (snapshot_.devices.empty()) throw Error("the snapshot is empty: the process had no memory on a GPU");
    return std::move(snapshot_);
  }

 private:
  Value get(Value dictionary, std::string_view key) { return document_.member(dictionary, document_.word(key)); }

  /// Each row is a dictionary of its own, so there are no more of them than containers, however lists are shared.
  std::span<const Value> rows(Value list) {
    rows_left_ -= std::ssize(document_.items(list));
    if (rows_left_ < 0) throw Error("not a memory snapshot: its lists repeat the same entries");
    return document_.items(list);
  }

  /// All sizes together stay far within 64 bits.
  Bytes size_of(Value value, std::string_view name) {
    constexpr Bytes kLargest = Bytes{1} << 50;
    const Bytes size = value.integer().value_or(-1);
    if (size < 0 || size > kLargest)
      throw Error(fmt::format("not a memory snapshot: a `{}` is missing or impossible", name));
    bytes_left_ -= size;
    if (bytes_left_ < 0) throw Error("not a memory snapshot: its sizes add up to more than 2 EiB");
    return size;
  }

  DeviceSnapshot& device_of(std::int64_t number) {
    constexpr std::int64_t kMostDevices = 1024;
    if (number < 0 || number >= kMostDevices)
      throw Error(fmt::format("not a memory snapshot: it names GPU {}", number));
    DeviceSnapshot& device = devices_[number];
    device.device = static_cast<int>(number);
    return device;
  }

  void add_segment(Value row) {
    const auto pool = document_.items(get(row, "segment_pool_id"));
    AllocatorSegment segment{.address = get(row, "address").integer().value_or(0),
                             .size = size_of(get(row, "total_size"), "total_size"),
                             .stream = get(row, "stream").integer().value_or(0),
                             .expandable = get(row, "is_expandable").integer() == 1,
                             .in_private_pool = pool.size() == 2 && (pool[0].integer() > 0 || pool[1].integer() > 0)};
    std::int64_t address = segment.address;
    for (const Value own : rows(get(row, "blocks"))) {
      const std::string_view state = document_.text(get(own, "state"));
      // Before PyTorch 2.1, a block's request is the first of its history.
      const auto history = document_.items(get(own, "history"));
      const Value request = history.empty() ? own : history.front();
      const Value requested = get(request, history.empty() ? "requested_size" : "real_size");
      Block block{.address = get(own, "address").integer().value_or(address),
                  .size = size_of(get(own, "size"), "size")};
      block.requested = requested.integer() ? size_of(requested, "requested_size") : block.size;
      if (state != "inactive") {
        block.state = state == "active_allocated" ? BlockState::Live : BlockState::AwaitingStream;
        block.site = site_of(document_.member(request, frames_));
      }
      address += block.size;
      segment.blocks.push_back(block);
    }
    device_of(get(row, "device").integer().value_or(0)).segments.push_back(std::move(segment));
  }

  void add_history(std::int64_t device, std::span<const Value> entries) {
    if (entries.empty()) return;
    const auto word = [this](std::string_view text) { return document_.word(text); };
    const std::vector<std::pair<Value, Action>> actions{{word("alloc"), Action::Allocate},
                                                        {word("free_requested"), Action::Free},
                                                        {word("segment_alloc"), Action::Reserve},
                                                        {word("segment_map"), Action::Reserve},
                                                        {word("segment_free"), Action::Release},
                                                        {word("segment_unmap"), Action::Release},
                                                        {word("oom"), Action::Fail}};
    const Value action_key = word("action");
    const Value address_key = word("addr");
    const Value size_key = word("size");
    const Value time_key = word("time_us");
    Column<AllocatorEntry>& history = device_of(device).history;
    for (const Value row : entries) {
      const auto known =
          std::ranges::find(actions, document_.member(row, action_key), &std::pair<Value, Action>::first);
      if (known == actions.end()) continue;
      const Action action = known->second;
      const bool asks = action == Action::Allocate || action == Action::Fail;
      const Value address = action == Action::Fail ? get(row, "device_free") : document_.member(row, address_key);
      history.push_back(
          {.address = address.integer().value_or(-1),
           .size = size_of(document_.member(row, size_key), "size"),
           .time_us = std::clamp<std::int64_t>(document_.member(row, time_key).integer().value_or(0), 0, kLatestTime),
           .site = asks ? site_of(document_.member(row, frames_)) : kNone,
           .action = action});
    }
  }

  /// With several optimizers, only the first one's steps count.
  void add_annotation(Value row) {
    const Value name = get(row, "name");
    if (!document_.text(name).starts_with("Optimizer.step#") || document_.text(get(row, "stage")) != "END") return;
    if (optimizer_ == Value()) optimizer_ = name;
    if (const auto time = get(row, "time_us").integer(); time && name == optimizer_)
      device_of(get(row, "device").integer().value_or(0)).step_ends_us.push_back(*time);
  }

  /// How much a frame says of where memory was asked for.
  enum class Worth : std::uint8_t { Nothing, BackwardNode, Python, Users };
  struct Frame {
    Worth worth = Worth::Nothing;
    Index site = kNone;
  };

  Frame judge(Value row) {
    const Value file = document_.member(row, file_key_);
    const Value name = document_.member(row, name_key_);
    const std::int64_t line = document_.member(row, line_key_).integer().value_or(0);
    const auto [known, added] = frames_by_place_.try_emplace({file.payload(), name.payload(), line});
    if (!added) return known->second;
    constexpr std::size_t kLongest = 1024;
    Site site{printable(document_.text(file).substr(0, kLongest)), line,
              printable(document_.text(name).substr(0, kLongest))};
    Frame& frame = known->second;
    if (site.file.ends_with(".py") || site.file.starts_with("<ipython")) {
      frame.worth = is_users_frame(site.file + "(0): ") || site.file.starts_with('<') ? Worth::Users : Worth::Python;
    } else if (const std::string_view kNode = "torch::autograd::generated::"; site.function.starts_with(kNode)) {
      frame.worth = Worth::BackwardNode;
      site = {.function =
                  site.function.substr(kNode.size(), site.function.find_first_of(":_(", kNode.size()) - kNode.size())};
    } else {
      return frame;
    }
    frame.site = sites_.try_emplace(site, static_cast<Index>(snapshot_.sites.size())).first->second;
    if (frame.site == snapshot_.sites.size()) snapshot_.sites.push_back(std::move(site));
    return frame;
  }

  /// Frames and whole stacks are shared, so each is judged once.
  Frame judged(Value value, const auto& find) {
    if (judged_.empty()) judged_.resize(document_.containers());
    std::optional<Frame>& known = judged_[static_cast<std::size_t>(value.payload())];
    if (!known) known = find();
    return *known;
  }

  Index site_of(Value stack) {
    if (document_.items(stack).empty()) return kNone;
    const auto innermost_of_most_worth = [&] {
      Frame best;
      for (const Value row : document_.items(stack)) {
        if (row.kind() != Value::Kind::Dictionary) continue;
        if (const Frame frame = judged(row, [&] { return judge(row); }); frame.worth > best.worth) best = frame;
        if (best.worth == Worth::Users) break;
      }
      return best;
    };
    return judged(stack, innermost_of_most_worth).site;
  }

  static constexpr std::int64_t kLatestTime = std::int64_t{1} << 52;

  pickle::Document document_;
  Value frames_ = document_.word("frames");
  Value file_key_ = document_.word("filename");
  Value name_key_ = document_.word("name");
  Value line_key_ = document_.word("line");
  Value optimizer_;
  std::int64_t rows_left_;
  Bytes bytes_left_ = Bytes{1} << 61;
  std::vector<std::optional<Frame>> judged_;
  std::map<std::array<std::int64_t, 3>, Frame> frames_by_place_;
  std::map<Site, Index> sites_;
  std::map<std::int64_t, DeviceSnapshot> devices_;
  Snapshot snapshot_;
};

Snapshot read_pickle(std::unique_ptr<Source> raw) {
  constexpr std::size_t kMostPadding = std::size_t{16} << 20U;
  const std::unique_ptr<Source> source = limit_padding(unpack(std::move(raw)), kMostPadding);
  if (const std::string_view start = source->peek(2); !start.starts_with('\x80')) {
    throw Error(fmt::format("not a memory snapshot, which `torch.cuda.memory._dump_snapshot` writes as a pickle{}",
                            start == "PK" ? "; it is a zip archive or a checkpoint"
                                          : "; `eaves analyze` shows the memory of a profiler's trace"));
  }
  return SnapshotReader(*source).read();
}

}  // namespace

Snapshot read_snapshot(const std::filesystem::path& path) {
  try {
    return read_pickle(open_file(path));
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
}

Snapshot parse_snapshot(std::string_view content) { return read_pickle(open_memory(content)); }

}  // namespace eaves::trace
