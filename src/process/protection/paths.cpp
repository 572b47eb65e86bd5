#include "paths.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <tuple>
#include <vector>

#include "descriptor.h"

namespace eaves::process {

std::optional<FileStatus> status_of(const fs::path& path) {
  FileStatus status{};
  return lstat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

Nanoseconds nanoseconds_of(const timespec& time) { return time.tv_sec * kSecond + time.tv_nsec; }

fs::path from_here(const fs::path& path) {
  std::error_code error;
  const fs::path here = fs::current_path(error);
  return !error && is_within(path, here) ? path.lexically_relative(here) : path;
}

void check_call(std::int64_t result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
}

void copy_content(const fs::path& from, const fs::path& to) {
  const Descriptor source(open(from.c_str(), O_RDONLY | O_CLOEXEC));
  check_call(source.get());
  const Descriptor target(open(to.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
  check_call(target.get());
  if (ioctl(target.get(), FICLONE, source.get()) == 0) return;
  std::vector<char> block(1 << 20);
  while (const ssize_t count = read(source.get(), block.data(), block.size())) {
    check_call(count);
    for (ssize_t done = 0, written = 0; done < count; done += written) {
      written = write(target.get(), block.data() + done, static_cast<std::size_t>(count - done));
      check_call(written);
    }
  }
  check_call(close(dup(target.get())));  // A network file system may report a full disk no sooner.
}

void clone_file(const fs::path& from, const fs::path& to) {
  FileStatus status{};
  check_call(lstat(from.c_str(), &status));
  if (S_ISLNK(status.st_mode)) {
    fs::copy_symlink(from, to);
  } else {
    try {
      copy_content(from, to);
    } catch (const std::system_error&) {
      unlink(to.c_str());
      throw;
    }
    chmod(to.c_str(), status.st_mode & ALLPERMS);
  }
  std::ignore = lchown(to.c_str(), status.st_uid, status.st_gid);  // Only root can give a file away.
  const std::array times{status.st_atim, status.st_mtim};
  utimensat(AT_FDCWD, to.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

void move_file(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  if (rename(from.c_str(), to.c_str()) == 0) return;
  if (errno != EXDEV) check_call(-1);
  fs::remove(to);
  clone_file(from, to);
  fs::remove(from);
}

}  // namespace eaves::process
