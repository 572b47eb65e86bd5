// Small questions about paths and files, and moving a file with all that belongs to it.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <optional>

#include "eaves/base/files.h"
#include "eaves/base/units.h"

namespace eaves::process {

namespace fs = std::filesystem;

using FileStatus = struct stat;

/// Of a symbolic link itself. Empty if nothing is there.
std::optional<FileStatus> status_of(const fs::path& path);

Nanoseconds nanoseconds_of(const timespec& time);

/// Relative to the working folder if it lies in it.
fs::path from_here(const fs::path& path);

/// Throws std::system_error, for errno, if a system call's `result` is negative.
void check_call(std::int64_t result);

/// Makes `to` from a file or a symbolic link, with its mode, owner and times. Where the file system can share their
/// blocks, it does. These three throw std::system_error, and this one then leaves no `to`.
void clone_file(const fs::path& from, const fs::path& to);

/// Overwrites `to` with the bytes of `from`.
void copy_content(const fs::path& from, const fs::path& to);

/// Renames, or else clones and removes. Makes the folders of `to`.
void move_file(const fs::path& from, const fs::path& to);

}  // namespace eaves::process
