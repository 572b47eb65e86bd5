#include "eaves/base/sqlite.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <cctype>

#include "eaves/base/error.h"

namespace eaves {
namespace {

[[noreturn]] void throw_reason_of(sqlite3* database) {
  if (sqlite3_errcode(database) == SQLITE_CORRUPT)
    throw Error("the database is truncated or damaged, and SQLite cannot read a part of one; copy or export it again");
  throw Error(fmt::format("SQLite: {}", sqlite3_errmsg(database)));
}

std::string uri_of(const std::filesystem::path& path) {
  std::string uri = "file:";
  for (const char letter : std::filesystem::absolute(path).lexically_normal().string()) {
    const auto byte = static_cast<unsigned char>(letter);
    uri += std::isalnum(byte) != 0 || letter == '/' ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return uri;
}

}  // namespace

Statement::Statement(sqlite3_stmt* statement) : statement_(statement, sqlite3_finalize) {}

bool Statement::next() {
  const int status = sqlite3_step(statement_.get());
  if (status == SQLITE_ROW) return true;
  if (status != SQLITE_DONE) throw_reason_of(sqlite3_db_handle(statement_.get()));
  reset();
  return false;
}

void Statement::reset() { sqlite3_reset(statement_.get()); }

bool Statement::read_integer(int column, std::int64_t& integer) const {
  sqlite3_value* value = sqlite3_column_value(statement_.get(), column);
  if (sqlite3_value_type(value) != SQLITE_INTEGER) return false;
  integer = sqlite3_value_int64(value);
  return true;
}

double Statement::number(int column) const { return sqlite3_column_double(statement_.get(), column); }

std::string_view Statement::text(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_.get(), column));
  if (bytes == nullptr) return {};
  return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

void Statement::bind(int index, std::optional<std::int64_t> value) {
  value ? sqlite3_bind_int64(statement_.get(), index, *value) : sqlite3_bind_null(statement_.get(), index);
}

void Statement::bind(int index, double value) { sqlite3_bind_double(statement_.get(), index, value); }

void Statement::bind(int index, std::string_view value) {
  sqlite3_bind_text64(statement_.get(), index, value.empty() ? nullptr : value.data(), value.size(), SQLITE_STATIC,
                      SQLITE_UTF8);
}

Database::Database(const std::string& name, int flags) : database_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(name.c_str(), &opened, flags | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, nullptr);
  database_.reset(opened);
  if (status != SQLITE_OK) throw_reason_of(opened);
}

Database Database::read_only(const std::filesystem::path& path) {
  constexpr int kLongestValue = 16 << 20;
  Database result(uri_of(path) + "?immutable=1", SQLITE_OPEN_READONLY);
  sqlite3* database = result.database_.get();
  for (const int feature :
       {SQLITE_DBCONFIG_ENABLE_VIEW, SQLITE_DBCONFIG_ENABLE_TRIGGER, SQLITE_DBCONFIG_TRUSTED_SCHEMA})
    sqlite3_db_config(database, feature, 0, nullptr);
  sqlite3_db_config(database, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  sqlite3_drop_modules(database, nullptr);
  sqlite3_limit(database, SQLITE_LIMIT_LENGTH, kLongestValue);
  result.execute("PRAGMA cell_size_check = ON");
  return result;
}

Database Database::create(const std::filesystem::path& path) {
  std::uint32_t id = 0;
  for (const char letter : kOwnDatabaseId) id = (id << 8U) | static_cast<std::uint8_t>(letter);
  Database result(uri_of(path), SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
  result.execute(fmt::format("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA application_id = {}", id));
  return result;
}

Statement Database::prepare(std::string_view sql) const {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(database_.get(), sql.data(), static_cast<int>(sql.size()), &statement, nullptr) != SQLITE_OK)
    throw_reason_of(database_.get());
  return Statement(statement);
}

void Database::execute(const std::string& sql) {
  if (sqlite3_exec(database_.get(), sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK)
    throw_reason_of(database_.get());
}

}  // namespace eaves
