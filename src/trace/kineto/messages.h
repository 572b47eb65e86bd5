// gloo's range for a send or a receive runs on the caller's thread, from the call until the end of the wait for it.
// The thread does other work meanwhile, so the range is no part of its call tree.
#pragma once

#include "nesting.h"

namespace eaves::trace {

inline bool is_gloo_message(std::string_view name) { return name == "gloo:send" || name.starts_with("gloo:recv"); }

/// Adds each message to its thread as the wait alone, which follows whatever the thread recorded last.
void add_message_waits(const Column<HostEvent>& messages, std::vector<ThreadEvents>& threads, Trace& trace);

}  // namespace eaves::trace
