// Whole-file input and output. Failures throw Error, naming the path and the system's reason.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace eaves {

/// The most that one kind of file may hold.
struct SizeLimit {
  std::string_view kind;  ///< As a message names it: "an nccl-tests log".
  std::size_t mebibytes = 0;
};

/// For the files that eaves writes itself.
inline constexpr SizeLimit kOwnFileLimit{"a file of this kind", 1024};

/// A larger file is refused unread, and a pipe as soon as it passes the limit.
std::string read_file(const std::filesystem::path& path, const SizeLimit& limit = kOwnFileLimit);

/// Replaces `path` in one step, creating its folders, so that no reader sees half a file. A device or a pipe is
/// written in place.
void write_file(const std::filesystem::path& path, std::string_view content);

/// Throws as write_file would on `path`, or on a file in `folder`. Neither leaves anything behind.
void check_file_writable(const std::filesystem::path& path);
void check_folder_writable(const std::filesystem::path& folder);

/// Whether `path` is `folder` or lies in it, going by their names alone.
bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder);

/// The system's words for an errno value.
std::string system_message(int error_number);

/// A new private folder, removed with its content on destruction.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace eaves
