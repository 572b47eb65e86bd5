// Turns a JSON array of Kineto events into rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "detail_keys.h"
#include "eaves/trace/trace.h"

namespace eaves::trace {

/// A parser may read this far past the end of its input.
inline constexpr std::size_t kParserPadding = 128;

/// Separates the process from the thread in a thread's key.
inline constexpr char kThreadKeySeparator = '\x1f';
inline constexpr std::string_view kModulePrefix = "nn.Module: ";

/// One parser's strings. They outlive a batch, so that only new ones have to be merged into the trace.
struct Vocabulary {
  StringPool names;
  StringPool details;
  StringPool threads;
};

/// Rows in file order, whose ids refer to the parser's Vocabulary.
struct Batch {
  std::vector<HostEvent> host;
  std::vector<GpuEvent> gpu;
  std::vector<MemoryEvent> memory;
  std::vector<Range> frames;
  std::vector<SyncRecord> syncs;
  bool exact_lines = false;
  std::int64_t events = 0;        ///< All of them, used or not.
  Nanoseconds recording_end = 0;  ///< If the batch held the profiler's own span.
  Diagnostics diagnostics;
};

/// For one thread at a time.
class BatchParser {
 public:
  /// The short cut of plain_scanner.h changes nothing but the speed.
  explicit BatchParser(bool short_cut = true);
  ~BatchParser();
  BatchParser(const BatchParser&) = delete;
  BatchParser& operator=(const BatchParser&) = delete;

  void keep_launch_configs();

  /// Returns false unless `json`, followed by kParserPadding blanks, is a wholly valid array of objects. Throws Error
  /// past a limit.
  bool parse(std::string_view json);

  [[nodiscard]] const Batch& batch() const;
  [[nodiscard]] const Vocabulary& vocabulary() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace eaves::trace
