// A stream of bytes, with its compression undone.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace eaves::trace {

class Source {
 public:
  Source() = default;
  virtual ~Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  /// Fills `size` bytes; fewer only at the end. Throws Error.
  std::size_t read(char* into, std::size_t size);
  /// Up to `size` of the coming bytes, which stay unread.
  std::string_view peek(std::size_t size);
  /// Puts bytes back, to be read next.
  void unread(std::string_view bytes);

  /// At the end: whether a compressed stream stopped before its trailer.
  [[nodiscard]] virtual bool cut_short() const { return false; }
  /// The ordinary file that holds just these bytes, or empty.
  [[nodiscard]] virtual std::filesystem::path file() const { return {}; }

 private:
  /// At least one byte, or 0 at the end.
  virtual std::size_t produce(char* into, std::size_t size) = 0;

  std::string ahead_;
  std::size_t ahead_used_ = 0;
};

std::unique_ptr<Source> open_file(const std::filesystem::path& path);
std::unique_ptr<Source> open_memory(std::string_view content);

/// Undoes gzip, going by content and never by name, and skips a byte-order mark. Throws Error if nothing is left.
std::unique_ptr<Source> unpack(std::unique_ptr<Source> source);

/// Throws Error once `source` has given over `limit` zeros, or other bytes of one blank kind, in a row.
std::unique_ptr<Source> limit_padding(std::unique_ptr<Source> source, std::size_t limit);

}  // namespace eaves::trace
