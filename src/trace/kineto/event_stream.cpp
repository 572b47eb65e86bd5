#include "event_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <utility>

#include "eaves/base/parallel.h"
#include "json_tokens.h"
#include "repair.h"

namespace eaves::trace {
namespace {

[[noreturn]] void refuse_long_event(std::uint64_t offset) {
  throw Error(
      fmt::format("the event or string at byte {} is longer than the limit of {} MiB", offset, kMaxEventBytes >> 20U));
}

/// A piece of the stream, and the parser that reads it.
struct Worker {
  std::string buffer;  // One spare byte, the text, then padding.
  std::size_t size = 0;
  std::uint64_t offset = 0;
  std::uint64_t number = 0;
  bool ends_in_comma = false;

  BatchParser parser;
  Translation translation;
  std::optional<RepairedEvents> repair;  // Set if the last parse needed it.

  [[nodiscard]] std::string_view text() const { return std::string_view(buffer).substr(1, size); }

  void parse_piece() {
    repair.reset();
    if (ends_in_comma) {
      buffer[0] = '[';
      buffer[size] = ']';
      std::fill_n(&buffer[size + 1], kParserPadding, ' ');
      const bool valid = parser.parse({buffer.data(), size + 1});
      buffer[size] = ',';
      if (valid) return;
    }
    parse_damaged(text(), offset);
  }

  void parse_damaged(std::string_view damaged, std::uint64_t at) {
    std::string& json = repair.emplace(repair_events(damaged)).json;
    const std::size_t length = json.size();
    json.append(kParserPadding, ' ');
    if (!parser.parse({json.data(), length})) throw Error(fmt::format("corrupt beyond repair after byte {}", at));
  }
};

class EventStream {
 public:
  EventStream(Source& source, std::uint64_t offset, const ReadOptions& options, Builder& builder)
      : source_(source), offset_(offset), options_(options), builder_(builder) {}

  StreamEnd run() && {
    parallel_for(static_cast<std::size_t>(options_.threads), options_.threads, [this](std::size_t) { work(); });
    if (failure_) std::rethrow_exception(failure_);
    return std::move(end_);
  }

 private:
  void work() {
    Worker worker;
    if (options_.launch_configs) worker.parser.keep_launch_configs();
    for (;;) {
      std::exception_ptr read_failure;
      std::exception_ptr parse_failure;
      if (!take_piece(worker, read_failure)) return;
      try {
        if (!read_failure) worker.parse_piece();
      } catch (...) {
        parse_failure = std::current_exception();  // It counts only if the piece really began between events.
      }
      for (std::uint64_t turn = turn_; turn != worker.number; turn = turn_) turn_.wait(turn);
      try {
        if (!failure_ && read_failure) std::rethrow_exception(read_failure);
        if (!failure_) commit(worker, parse_failure);
      } catch (...) {
        failure_ = std::current_exception();
        exhausted_ = true;
      }
      ++turn_;
      turn_.notify_all();
    }
  }

  bool take_piece(Worker& worker, std::exception_ptr& failure) {
    const std::scoped_lock hold(source_lock_);
    if (exhausted_) return false;
    worker.number = pieces_++;
    try {
      read_piece(worker);
    } catch (...) {
      failure = std::current_exception();
      exhausted_ = true;
    }
    return true;
  }

  void read_piece(Worker& worker) {
    worker.offset = offset_;
    worker.size = 0;
    for (std::size_t wanted = options_.batch_bytes;; wanted *= 2) {
      if (worker.buffer.size() < wanted + 1 + kParserPadding) worker.buffer.resize(wanted + 1 + kParserPadding);
      worker.size += source_.read(&worker.buffer[1 + worker.size], wanted - worker.size);
      const std::size_t comma = last_event_gap(worker.text());
      worker.ends_in_comma = comma != kNowhere;
      if (worker.ends_in_comma) {
        source_.unread(worker.text().substr(comma + 1));
        worker.size = comma + 1;
        break;
      }
      if (worker.size < wanted) {
        exhausted_ = true;
        break;
      }
      if (worker.size >= kMaxEventBytes) {
        repair_events(worker.text());  // Names the cause if it is nesting or a string.
        refuse_long_event(offset_);
      }
    }
    offset_ += worker.size;
  }

  /// Runs for one piece at a time, in file order.
  void commit(Worker& worker, const std::exception_ptr& parse_failure) {
    if (end_.array_closed) {
      // Past the limit this is no footer, and its start is enough to say what it is.
      if (end_.rest.size() <= kMaxHeaderBytes) end_.rest += worker.text();
      return;
    }
    std::string_view text = worker.text();
    std::uint64_t offset = worker.offset;
    const bool continues = !end_.rest.empty();
    if (continues) {
      const std::size_t known = end_.rest.size();
      text = end_.rest += text;
      offset = end_.rest_offset;
      // Reading the joined text again only when it has grown by half keeps the work linear.
      if (worker.ends_in_comma && text.size() < retry_size_ && known > options_.batch_bytes) return;
      worker.parse_damaged(text, offset);
    } else if (parse_failure) {
      std::rethrow_exception(parse_failure);
    }

    end_.events += worker.parser.batch().events;
    if (end_.events > options_.max_events)
      throw Error(fmt::format("more events than the limit of {}", options_.max_events));
    builder_.add(worker.parser.batch(), worker.parser.vocabulary(), worker.translation);
    if (worker.repair) commit_repair(*worker.repair, text, offset);
  }

  void commit_repair(const RepairedEvents& repair, std::string_view text, std::uint64_t offset) {
    builder_.diagnostics().add(repair.diagnostics);
    if (repair.first_corrupt != kNowhere && !end_.first_corrupt) end_.first_corrupt = offset + repair.first_corrupt;
    end_.array_closed = repair.array_closed;
    end_.rest_offset = offset + repair.consumed;
    end_.rest = std::string(text.substr(repair.consumed));
    retry_size_ = end_.rest.size() + end_.rest.size() / 2;
    if (!end_.array_closed && end_.rest.size() >= kMaxEventBytes) refuse_long_event(end_.rest_offset);
  }

  std::mutex source_lock_;  // Guards the next three.
  Source& source_;
  std::uint64_t offset_;
  std::uint64_t pieces_ = 0;
  std::atomic<bool> exhausted_ = false;

  const ReadOptions& options_;

  std::atomic<std::uint64_t> turn_ = 0;  // The piece whose worker may touch what follows.
  Builder& builder_;
  StreamEnd end_;
  std::size_t retry_size_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

StreamEnd read_events(Source& source, std::uint64_t offset, const ReadOptions& options, Builder& builder) {
  return EventStream(source, offset, options, builder).run();
}

}  // namespace eaves::trace
