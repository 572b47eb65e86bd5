// A job that stays alive while its settings are switched. The other end is python/eaves/recorder/tuning/switcher.py.
#pragma once

#include <string>

#include "runner.h"

namespace eaves::tune {

class WarmJob {
 public:
  /// `switches` lists the settings that it may be asked to turn on, as EAVES_SETTINGS would.
  WarmJob(process::Launch job, const std::string& switches, const Window& window,
          const std::filesystem::path& run_folder);

  /// Times the window's steps with only the settings `on`, and leaves the job waiting. After a trial that is not Ok,
  /// the job has ended.
  TimedRun time(const std::string& on, Nanoseconds limit);
  process::ProtectedFiles end();

 private:
  TemporaryFolder exchange_;
  RunningJob job_;
  int requests_ = 0;
};

}  // namespace eaves::tune
