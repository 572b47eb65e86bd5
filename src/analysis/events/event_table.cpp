#include "event_table.h"

#include <fmt/core.h>

#include <array>
#include <optional>

namespace eaves::analysis {
namespace {

using Count = std::optional<std::int64_t>;

constexpr const char* kDatabaseName = "events.sqlite";
constexpr const char* kSchema = R"(
CREATE TABLE events (
  id INTEGER PRIMARY KEY, rank INTEGER, device TEXT, lane INTEGER, kind TEXT, name TEXT,
  start_us REAL, duration_us REAL, self_us REAL, parent INTEGER, operator TEXT,
  step INTEGER, phase TEXT, module TEXT, source TEXT, shapes TEXT,
  flops INTEGER, matrix_flops INTEGER, bytes INTEGER);
BEGIN)";

double microseconds_of(Nanoseconds time) { return static_cast<double>(time) / kMicrosecond; }

class RowWriter {
 public:
  RowWriter(const Database& database, const Attribution& facts, const Costs& costs, const ShapeTexts& shapes,
            std::int64_t first)
      : insert_(
            database.prepare("INSERT INTO events VALUES (?, NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")),
        facts_(facts),
        calls_(facts.calls),
        costs_(costs),
        shapes_(shapes),
        first_(first),
        has_cost_above_(calls_.size()) {}

  void add_host(Index index) {
    const trace::HostEvent& event = calls_.event(index);
    // A cost is given once, to the outermost call that has one, so that the columns can be summed.
    const bool counted = event.parent != kNone && has_cost_above_[event.parent];
    has_cost_above_[index] = counted || costs_.id_of(index) != kNone;
    const ops::Cost cost = has_cost_above_[index] && !counted ? costs_[costs_.id_of(index)] : ops::Cost();
    const bool is_runtime = event.kind == trace::HostKind::Runtime;
    add({.id = index,
         .lane = event.thread,
         .kind = is_runtime               ? "runtime"
                 : calls_.is_range(index) ? "range"
                                          : "operator",
         .name = calls_.name(index),
         .start = event.start,
         .duration = event.duration(),
         .self = calls_.self(index).cpu,
         .parent = event.parent,
         .owner = is_runtime ? event.parent : index,
         .step = facts_.steps.at(event.start)},
        cost);
  }

  void add_gpu(Index index) {
    constexpr std::array<std::string_view, 4> kKinds{"kernel", "communication", "copy", "memset"};
    const trace::GpuEvent& event = calls_.trace().gpu[index];
    add({.id = std::int64_t{calls_.size()} + index,
         .device = event.device,
         .lane = event.stream,
         .kind = kKinds.at(static_cast<std::size_t>(event.kind)),
         .name = calls_.trace().names[event.name],
         .start = event.start,
         .duration = event.duration(),
         .self = event.duration(),
         .parent = event.caller(),
         .owner = calls_.owner(event),
         .step = facts_.steps.of_gpu_event(index)},
        {.bytes = event.bytes == trace::kAbsent ? Count() : event.bytes});
  }

 private:
  struct Row {
    std::int64_t id = 0;
    trace::DeviceId device = trace::kCpu;
    std::int64_t lane = 0;
    std::string_view kind;
    std::string_view name;
    Nanoseconds start = 0;
    Nanoseconds duration = 0;
    Nanoseconds self = 0;
    Index parent = kNone;
    Index owner = kNone;  // The host event that it works for.
    Index step = kNone;
  };

  void add(const Row& row, const ops::Cost& cost) {
    const bool owned = row.owner != kNone;
    const bool in_step = row.step != kNone && facts_.steps.source() != StepSource::None;
    const Index module = owned ? facts_.modules.of_event(row.owner) : kNone;
    const Index timed = row.device == trace::kCpu ? static_cast<Index>(row.id) : row.parent;
    const std::string device = trace::device_name(row.device);
    const std::string source = facts_.sources.place(owned ? facts_.sources.of_event(row.owner) : kNone);
    insert_
        .with(first_ + row.id, device, row.lane, row.kind, row.name, microseconds_of(row.start - calls_.start()),
              microseconds_of(row.duration), microseconds_of(row.self),
              row.parent == kNone ? Count() : first_ + row.parent, owned ? calls_.name(row.owner) : "",
              in_step ? facts_.steps.windows()[row.step].number : Count(),
              timed == kNone ? "" : to_string(facts_.phases.at(calls_.event(timed).start)),
              module == kNone ? "" : facts_.modules.name(module), source,
              owned ? shapes_[shapes_.id_of(calls_.event(row.owner).details)] : "", cost.flops, cost.matrix_flops,
              cost.bytes)
        .next();
  }

  Statement insert_;
  const Attribution& facts_;
  const Calls& calls_;
  const Costs& costs_;
  const ShapeTexts& shapes_;
  std::int64_t first_;
  std::vector<bool> has_cost_above_;
};

}  // namespace

EventTable::EventTable() : database_(Database::create(folder_.path() / kDatabaseName)) { database_.execute(kSchema); }

EventRows EventTable::add(const Attribution& facts, const Costs& costs, const ShapeTexts& shapes) {
  const std::scoped_lock lock(mutex_);
  const std::int64_t first = count_;
  const trace::Trace& trace = facts.calls.trace();
  RowWriter writer(database_, facts, costs, shapes, first);
  for (Index index = 0; index < trace.host.size(); ++index) writer.add_host(index);
  for (Index index = 0; index < trace.gpu.size(); ++index) writer.add_gpu(index);
  count_ += static_cast<std::int64_t>(trace.host.size() + trace.gpu.size());
  return {first, count_};
}

void EventTable::settle(EventRows rows, int rank, Nanoseconds start) {
  database_.prepare("UPDATE events SET rank = ?, start_us = round(start_us + ?, 3) WHERE id >= ? AND id < ?")
      .with(std::int64_t{rank}, microseconds_of(start), rows.first, rows.end)
      .next();
}

void EventTable::finish() {
  database_.execute("PRAGMA secure_delete = ON; DELETE FROM events WHERE rank IS NULL; COMMIT");
}

void EventTable::save(const std::filesystem::path& path) const {
  write_file(path, read_file(folder_.path() / kDatabaseName, {"a table of events", std::size_t{64} << 10U}));
}

}  // namespace eaves::analysis
