#include "eaves/base/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <tuple>

#include "eaves/base/error.h"

namespace eaves {
namespace fs = std::filesystem;
namespace {

struct Close {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, Close>;

/// Returns 0 or an errno value.
int write_in_place(const fs::path& path, std::string_view content) {
  const File file(std::fopen(path.c_str(), "wbe"));
  if (!file) return errno;
  const bool whole = content.empty() || std::fwrite(content.data(), 1, content.size(), file.get()) == content.size();
  return whole && std::fflush(file.get()) == 0 ? 0 : errno;
}

/// Starts `draft` with the owner, mode and access list of the file that it will replace. Returns 0 or an errno value.
int copy_permissions(const fs::path& original, const fs::path& draft) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  struct stat status{};
  if (stat(original.c_str(), &status) != 0) return 0;
  if (access(original.c_str(), W_OK) != 0) return errno;
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) return errno;
  // Only root can give a file away, and some file systems have no permissions to keep.
  if (fchown(descriptor, status.st_uid, status.st_gid) != 0) std::ignore = fchown(descriptor, -1, status.st_gid);
  fchmod(descriptor, status.st_mode);
  std::array<char, 4096> list{};
  const ssize_t size = getxattr(original.c_str(), kAccessList, list.data(), list.size());
  if (size > 0) fsetxattr(descriptor, kAccessList, list.data(), size, 0);
  close(descriptor);
  return 0;
}

int write_and_rename(const fs::path& path, std::string_view content) {
  std::error_code error;
  // Renaming onto a symbolic link would replace the link, not the file that it names.
  const fs::path target = fs::weakly_canonical(path, error);
  if (!error && target.has_parent_path()) fs::create_directories(target.parent_path(), error);
  if (error) return error.value();
  const fs::path draft = fmt::format("{}.{}.tmp", target.string(), getpid());
  int failure = copy_permissions(target, draft);
  if (failure == 0) failure = write_in_place(draft, content);
  if (failure == 0 && std::rename(draft.c_str(), target.c_str()) != 0) failure = errno;
  if (failure != 0) fs::remove(draft, error);
  return failure;
}

/// Tries to make a file in `folder` or, if that is yet to be made, in the nearest one above it. Permissions alone do
/// not tell: root passes them all. Returns 0 or an errno value.
int try_folder(const fs::path& folder) {
  std::error_code error;
  fs::path nearest = fs::weakly_canonical(fs::absolute(folder, error), error);
  if (error) return error.value();
  while (nearest.has_relative_path() && !fs::exists(fs::symlink_status(nearest, error)))
    nearest = nearest.parent_path();
  std::string probe = (nearest / ".eaves-XXXXXX").string();
  const int descriptor = mkstemp(probe.data());
  if (descriptor < 0) return errno;
  close(descriptor);
  unlink(probe.c_str());
  return 0;
}

void throw_if_unwritten(const fs::path& path, int failure) {
  if (failure != 0) throw Error(fmt::format("{}: cannot write: {}", path.string(), system_message(failure)));
}

}  // namespace

bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return (path / "").native().starts_with((folder / "").native());
}

std::string system_message(int error_number) { return std::generic_category().message(error_number); }

std::string read_file(const fs::path& path, const SizeLimit& limit) {
  const auto check_size = [&](std::uintmax_t bytes) {
    if (bytes <= limit.mebibytes << 20U) return;
    throw Error(fmt::format("{}: larger than {} MiB, the limit for {}", path.string(), limit.mebibytes, limit.kind));
  };
  std::error_code not_regular;
  if (const std::uintmax_t size = fs::file_size(path, not_regular); !not_regular) check_size(size);
  const File file(std::fopen(path.c_str(), "rbe"));
  std::string content;
  std::array<char, 1 << 16> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    content.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    check_size(content.size());
  }
  if (!file || std::ferror(file.get()) != 0) {
    throw Error(fmt::format("{}: cannot read: {}", path.string(), system_message(errno)));
  }
  return content;
}

void write_file(const fs::path& path, std::string_view content) {
  std::error_code ignored;
  const bool special = fs::is_other(fs::status(path, ignored));
  throw_if_unwritten(path, special ? write_in_place(path, content) : write_and_rename(path, content));
}

void check_file_writable(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_other(status)) return;  // Opening a pipe would wait for its reader, and then end its input.
  if (fs::is_directory(status) || !path.has_filename()) throw_if_unwritten(path, EISDIR);
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) throw_if_unwritten(path, errno);
  const fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  throw_if_unwritten(path, error ? error.value() : try_folder(target.parent_path()));
}

void check_folder_writable(const fs::path& folder) { throw_if_unwritten(folder, try_folder(folder)); }

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  std::string name = ((error ? "/tmp" : parent) / "eaves-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) {
    throw Error(fmt::format("{}: cannot make a temporary folder: {}", name, system_message(errno)));
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace eaves
