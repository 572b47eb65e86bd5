// Every event of a job's traces as a row of an SQLite table. docs/reference/events.md describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>

#include "attribution/attribution.h"
#include "eaves/analysis/profile.h"
#include "eaves/base/files.h"
#include "eaves/base/sqlite.h"
#include "facts/costs.h"
#include "facts/shape_text.h"

namespace eaves::analysis {

/// The ids of one trace's rows.
struct EventRows {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// A trace's rank and its place on the job's clock are known only once all are read, so its rows are added first and
/// settled later.
class EventTable {
 public:
  EventTable();

  /// From any thread.
  EventRows add(const Attribution& facts, const Costs& costs, const ShapeTexts& shapes);
  void settle(EventRows rows, int rank, Nanoseconds start);
  /// Drops the rows that were not settled.
  void finish();

  void save(const std::filesystem::path& path) const;
  /// As JSON in Chrome's trace event format.
  void save_for_perfetto(const std::filesystem::path& path) const;

 private:
  TemporaryFolder folder_;
  Database database_;
  std::mutex mutex_;
  std::int64_t count_ = 0;
};

}  // namespace eaves::analysis
