#pragma once

#include <string>
#include <thread>

namespace eaves::cli {

/// While it lives, a terminal shows that `activity` goes on, and for how long. Work of a second or two shows nothing.
class Progress {
 public:
  explicit Progress(std::string activity);

 private:
  std::jthread ticker_;
};

}  // namespace eaves::cli
