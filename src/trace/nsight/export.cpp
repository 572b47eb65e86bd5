#include "export.h"

#include <fmt/core.h>

#include "eaves/base/text.h"
#include "eaves/trace/reader.h"

namespace eaves::trace::nsight {

Export::Export(const std::filesystem::path& path) : database_(Database::read_only(path)) {
  for (Statement names = database_.prepare("SELECT name FROM sqlite_master WHERE type = 'table'"); names.next();)
    tables_.emplace(names.text(0));
  if (!has("StringIds"))
    throw NotATrace("not a profiler trace: it is an SQLite database, but no export of Nsight Systems");
  bool has_key = false;
  for (Statement columns = database_.prepare("PRAGMA table_info(StringIds)"); columns.next();)
    has_key = has_key || (columns.text(1) == "id" && columns.integer(5) == 1);
  // Without it, each name would take a pass over the table.
  if (!has_key) throw Error("its table StringIds has lost its primary key; export the report again");
  lookup_ = database_.prepare(fmt::format("{} WHERE id = ?", select("StringIds", {"value"})));
}

std::string Export::select(const std::string& table, std::initializer_list<std::string_view> columns) const {
  // This leaves out generated columns, whose expressions would run.
  std::set<std::string, std::less<>> present;
  for (Statement listed = database_.prepare(fmt::format("PRAGMA table_info({})", table)); listed.next();)
    present.emplace(listed.text(1));
  const auto expression = [&](std::string_view name) {
    return present.contains(name) ? fmt::format("[{}]", name) : "NULL";
  };
  return fmt::format("SELECT {} FROM {}", joined(columns, ", ", expression), table);
}

Statement Export::rows(const std::string& table, std::initializer_list<std::string_view> columns) const {
  return database_.prepare(has(table) ? select(table, columns) : "SELECT 0 WHERE 0");
}

std::string_view Export::text(std::optional<std::int64_t> id) {
  if (!lookup_) return {};
  lookup_->reset();
  return lookup_->with(id).next() ? lookup_->text(0) : "";
}

}  // namespace eaves::trace::nsight
