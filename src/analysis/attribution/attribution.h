#pragma once

#include "facts/phases.h"
#include "marks.h"
#include "modules.h"
#include "sources.h"

namespace eaves::analysis {

/// All that is known of what a trace's events work for.
struct Attribution {
  const Calls& calls;
  const Steps& steps;
  const Phases& phases;
  const Modules& modules;
  const Sources& sources;
  const Marks& marks;
};

}  // namespace eaves::analysis
