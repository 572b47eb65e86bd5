// An SQLite database. Failures throw Error with SQLite's reason, and without the file's name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace eaves {

/// The `application_id` of the databases that eaves writes, as it stands at byte 68 of the file.
inline constexpr std::string_view kOwnDatabaseId = "eave";

/// It must not outlive its database. Columns and parameters count from 0.
class Statement {
 public:
  /// Moves to the next row. After the last, it returns false and the statement can run again.
  bool next();
  void reset();

  /// Nothing for a value of another type.
  [[nodiscard]] std::optional<std::int64_t> integer(int column) const {
    // Inline, because a returned optional passes through memory, and that stalls a reader of millions of rows.
    std::int64_t value = 0;
    return read_integer(column, value) ? std::optional(value) : std::nullopt;
  }
  [[nodiscard]] double number(int column) const;
  /// Empty for NULL. It lasts until the next row.
  [[nodiscard]] std::string_view text(int column) const;

  /// Binds all the parameters. An empty optional or text is NULL, and a text must outlive the run.
  Statement& with(const auto&... values) {
    int index = 0;
    (bind(++index, values), ...);
    return *this;
  }

 private:
  friend class Database;
  explicit Statement(sqlite3_stmt* statement);
  bool read_integer(int column, std::int64_t& integer) const;
  void bind(int index, std::optional<std::int64_t> value);
  void bind(int index, std::int64_t value) { bind(index, std::optional(value)); }
  void bind(int index, double value);
  void bind(int index, std::string_view value);

  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
};

/// For one thread at a time.
class Database {
 public:
  /// For someone else's file: nothing is written, locked or made beside it, and none of its views, triggers or virtual
  /// tables runs.
  static Database read_only(const std::filesystem::path& path);
  /// With no journal, so a failure leaves a broken file.
  static Database create(const std::filesystem::path& path);

  [[nodiscard]] Statement prepare(std::string_view sql) const;
  void execute(const std::string& sql);

 private:
  Database(const std::string& name, int flags);

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
};

}  // namespace eaves
