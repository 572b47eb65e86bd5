// The table of events as one timeline, in which each rank is a process.
#include <fmt/core.h>

#include <map>
#include <string>
#include <tuple>

#include "eaves/base/json_writer.h"
#include "event_table.h"

namespace eaves::analysis {
namespace {

class TimelineWriter {
 public:
  TimelineWriter() {
    json_.begin_object();
    json_.field("format", "eaves.timeline");
    json_.key("traceEvents").begin_array();
  }

  /// The row's columns are rank, device, lane and start_us.
  void begin(std::string_view phase, std::string_view name, const Statement& row, int first_column = 0) {
    const std::int64_t rank = row.integer(first_column).value_or(0);
    const std::int64_t track = track_of(rank, row.text(first_column + 1), row.integer(first_column + 2).value_or(0));
    open(phase, name, rank, track);
    json_.field("ts", row.number(first_column + 3));
  }

  void slice(const Statement& row) {
    begin("X", row.text(4), row);
    json_.field("dur", row.number(5));
    json_.field("cat", row.text(6));
    json_.key("args").begin_object(JsonWriter::Layout::OneLine);
    for (int column = 7; const char* key : {"step", "phase", "module", "source", "shapes", "flops", "bytes"}) {
      if (const std::string_view value = row.text(column++); !value.empty()) json_.field(key, value);
    }
    json_.end_object();
    json_.end_object();
  }

  /// From a launch, in columns 0 to 3, to its work, in 4 to 7.
  void arrow(const Statement& row) {
    for (const bool arrives : {false, true}) {
      begin(arrives ? "f" : "s", "launch", row, arrives ? 4 : 0);
      json_.field("cat", "launch");
      json_.field("id", row.integer(8));
      if (arrives) json_.field("bp", "e");
      json_.end_object();
    }
  }

  std::string take() {
    json_.end_array();
    json_.end_object();
    return json_.take();
  }

 private:
  /// Perfetto takes 0 for no process.
  void open(std::string_view phase, std::string_view name, std::int64_t rank, std::int64_t track) {
    json_.begin_object(JsonWriter::Layout::OneLine);
    json_.field("ph", phase);
    json_.field("name", name);
    json_.field("pid", rank + 1);
    json_.field("tid", track);
  }

  void label(std::string_view what, std::int64_t rank, std::int64_t track, const std::string& name) {
    open("M", what, rank, track);
    json_.key("args").begin_object(JsonWriter::Layout::OneLine);
    json_.field("name", name);
    json_.end_object();
    json_.end_object();
  }

  std::int64_t track_of(std::int64_t rank, std::string_view device, std::int64_t lane) {
    constexpr std::int64_t kFirstTrack = 1 << 21;  // Above every process's number, which would be its main thread.
    const auto [known, added] =
        tracks_.try_emplace({rank, std::string(device), lane}, kFirstTrack + std::ssize(tracks_));
    if (added) {
      label("process_name", rank, known->second, fmt::format("rank {}", rank));
      label("thread_name", rank, known->second,
            fmt::format("{} {} {}", device, device == "cpu" ? "thread" : "stream", lane));
    }
    return known->second;
  }

  JsonWriter json_;
  std::map<std::tuple<std::int64_t, std::string, std::int64_t>, std::int64_t> tracks_;
};

}  // namespace

void EventTable::save_for_perfetto(const std::filesystem::path& path) const {
  TimelineWriter timeline;
  Statement row = database_.prepare(
      "SELECT rank, device, lane, start_us, name, duration_us, kind, step, phase, module, source, shapes, flops, bytes "
      "FROM events");
  while (row.next()) timeline.slice(row);
  row = database_.prepare(
      "SELECT launch.rank, launch.device, launch.lane, launch.start_us, work.rank, work.device, work.lane, "
      "work.start_us, work.id "
      "FROM events work JOIN events launch ON launch.id = work.parent WHERE work.device != 'cpu'");
  while (row.next()) timeline.arrow(row);
  write_file(path, timeline.take());
}

}  // namespace eaves::analysis
