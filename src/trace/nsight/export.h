// The tables of an export. Only what is asked for by name is read, since the rest holds the job's environment.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "eaves/base/sqlite.h"

namespace eaves::trace::nsight {

class Export {
 public:
  explicit Export(const std::filesystem::path& path);

  [[nodiscard]] bool has(const std::string& table) const { return tables_.contains(table); }
  /// A table with no rows is not created, and columns come and go. So a missing table has no rows, and a missing column
  /// is NULL.
  [[nodiscard]] Statement rows(const std::string& table, std::initializer_list<std::string_view> columns) const;
  /// An entry of StringIds, or empty. It lasts until the next call.
  std::string_view text(std::optional<std::int64_t> id);

 private:
  [[nodiscard]] std::string select(const std::string& table, std::initializer_list<std::string_view> columns) const;

  Database database_;
  std::set<std::string> tables_;
  std::optional<Statement> lookup_;
};

}  // namespace eaves::trace::nsight
