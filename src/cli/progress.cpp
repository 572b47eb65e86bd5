#include "progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace eaves::cli {

Progress::Progress(std::string activity) {
  if (isatty(STDERR_FILENO) == 0) return;
  ticker_ = std::jthread([activity = std::move(activity)](const std::stop_token& stop) {
    constexpr int kQuietSeconds = 2;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any woken;
    std::string shown;
    for (int seconds = 1; !woken.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); });
         ++seconds) {
      if (seconds < kQuietSeconds) continue;
      shown = fmt::format("eaves: {}, {} s", activity, seconds);
      fmt::print(stderr, "\r{}", shown);
    }
    if (!shown.empty()) fmt::print(stderr, "\r{:{}}\r", "", shown.size());
  });
}

}  // namespace eaves::cli
