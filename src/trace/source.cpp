#include "source.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/igzip_lib.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <vector>

#include "eaves/base/encoding.h"
#include "eaves/base/error.h"
#include "eaves/base/files.h"

namespace eaves::trace {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";

class FileSource final : public Source {
 public:
  explicit FileSource(const std::filesystem::path& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)), path_(path) {
    if (descriptor_ < 0) throw Error("cannot open: " + system_message(errno));
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_SEQUENTIAL);
  }
  ~FileSource() override { close(descriptor_); }
  FileSource(const FileSource&) = delete;
  FileSource& operator=(const FileSource&) = delete;
  [[nodiscard]] std::filesystem::path file() const override {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path_, ignored) ? std::filesystem::canonical(path_, ignored) : "";
  }

 private:
  std::size_t produce(char* into, std::size_t size) override {
    for (;;) {
      if (const ssize_t got = ::read(descriptor_, into, size); got >= 0) return static_cast<std::size_t>(got);
      if (errno != EINTR) throw Error("cannot read: " + system_message(errno));
    }
  }
  int descriptor_;
  std::filesystem::path path_;
};

class MemorySource final : public Source {
 public:
  explicit MemorySource(std::string_view content) : rest_(content) {}

 private:
  std::size_t produce(char* into, std::size_t size) override {
    const std::size_t count = rest_.copy(into, size);
    rest_.remove_prefix(count);
    return count;
  }
  std::string_view rest_;
};

class GzipSource final : public Source {
 public:
  explicit GzipSource(std::unique_ptr<Source> packed) : packed_(std::move(packed)) { begin_member(); }
  [[nodiscard]] bool cut_short() const override { return cut_short_ || packed_->cut_short(); }

 private:
  void begin_member() {
    isal_inflate_init(&state_);
    state_.crc_flag = ISAL_GZIP_NO_HDR_VER;
    // ISA-L 2.30 loses its place in a header that spans two inputs, so the header is read here, whole.
    isal_gzip_header header{};
    isal_gzip_header_init(&header);
    refill();
    const int status = isal_read_gzip_header(&state_, &header);
    cut_short_ = status == ISAL_END_INPUT;
    if (status != ISAL_DECOMP_OK && !cut_short_) throw Error("the gzip header is corrupt");
  }

  bool refill() {
    state_.next_in = reinterpret_cast<std::uint8_t*>(input_.data());
    state_.avail_in = static_cast<std::uint32_t>(packed_->read(input_.data(), input_.size()));
    return state_.avail_in > 0;
  }

  /// `cat a.gz b.gz` and parallel compressors write several members. Other trailing bytes are padding.
  bool next_member() {
    packed_->unread({reinterpret_cast<const char*>(state_.next_in), state_.avail_in});
    state_.avail_in = 0;
    if (packed_->peek(2) != kGzipMagic) return false;
    begin_member();
    return true;
  }

  std::size_t produce(char* into, std::size_t size) override {
    while (!cut_short_) {
      if (state_.block_state == ISAL_BLOCK_FINISH) {
        if (!next_member()) break;
        continue;
      }
      const bool has_input = state_.avail_in > 0 || refill();
      const auto room = static_cast<std::uint32_t>(std::min<std::size_t>(size, 1U << 30U));
      state_.next_out = reinterpret_cast<std::uint8_t*>(into);
      state_.avail_out = room;
      const int status = isal_inflate(&state_);
      if (status == ISAL_INCORRECT_CHECKSUM) throw Error("the gzip data is corrupt: its checksum is wrong");
      if (status < 0) throw Error("the gzip data is corrupt");
      if (state_.avail_out < room) return room - state_.avail_out;
      cut_short_ = !has_input && state_.block_state != ISAL_BLOCK_FINISH;
    }
    return 0;
  }

  std::unique_ptr<Source> packed_;
  std::vector<char> input_ = std::vector<char>(std::size_t{128} << 10U);
  inflate_state state_{};
  bool cut_short_ = false;
};

/// Gigabytes of padding gzip to a few megabytes, and would take long to unpack and fill the memory.
class PaddingLimit final : public Source {
 public:
  PaddingLimit(std::unique_ptr<Source> source, std::size_t limit) : source_(std::move(source)), limit_(limit) {}
  [[nodiscard]] bool cut_short() const override { return source_->cut_short(); }
  [[nodiscard]] std::filesystem::path file() const override { return source_->file(); }

 private:
  std::size_t produce(char* into, std::size_t size) override {
    constexpr std::size_t kPiece = std::size_t{1} << 20U;
    const std::string_view piece(into, source_->read(into, std::min(size, kPiece)));
    if (piece.empty()) return 0;
    const char last = piece.back();
    const std::size_t run = last > ' ' && last <= '~' ? 0 : piece.size() - (piece.find_last_not_of(last) + 1);
    run_ = run == piece.size() && last == repeated_ ? run_ + run : run;
    repeated_ = last;
    if (run_ > limit_) {
      throw Error(fmt::format("padded with more {} in a row than the limit of {} MiB",
                              last == '\0' ? "zeros" : "equal bytes", limit_ >> 20U));
    }
    return piece.size();
  }

  std::unique_ptr<Source> source_;
  std::size_t limit_;
  std::size_t run_ = 0;
  char repeated_ = '\0';
};

}  // namespace

std::size_t Source::read(char* into, std::size_t size) {
  std::size_t filled = ahead_.copy(into, size, ahead_used_);
  ahead_used_ += filled;
  while (filled < size) {
    const std::size_t got = produce(into + filled, size - filled);
    if (got == 0) break;
    filled += got;
  }
  return filled;
}

std::string_view Source::peek(std::size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(read(bytes.data(), size));
  unread(bytes);
  return std::string_view(ahead_).substr(0, bytes.size());
}

void Source::unread(std::string_view bytes) {
  ahead_.replace(0, ahead_used_, bytes);
  ahead_used_ = 0;
}

std::unique_ptr<Source> open_file(const std::filesystem::path& path) { return std::make_unique<FileSource>(path); }

std::unique_ptr<Source> open_memory(std::string_view content) { return std::make_unique<MemorySource>(content); }

std::unique_ptr<Source> limit_padding(std::unique_ptr<Source> source, std::size_t limit) {
  return std::make_unique<PaddingLimit>(std::move(source), limit);
}

std::unique_ptr<Source> unpack(std::unique_ptr<Source> source) {
  constexpr int kMaxLayers = 2;  // A download sometimes gzips a gzipped file.
  int layers = 0;
  for (; layers < kMaxLayers && source->peek(2) == kGzipMagic; ++layers) {
    source = std::make_unique<GzipSource>(std::move(source));
  }
  if (std::array<char, kByteOrderMark.size()> mark{}; source->peek(mark.size()) == kByteOrderMark) {
    source->read(mark.data(), mark.size());
  }
  if (source->peek(1).empty()) {
    if (source->cut_short()) throw Error("the gzip archive is truncated before its first event");
    throw Error(layers > 0 ? "the gzip archive is empty" : "the file is empty");
  }
  return source;
}

}  // namespace eaves::trace
