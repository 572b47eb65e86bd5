// A critical path in the reports of `analyze` and `whatif`.
#pragma once

#include <string>

#include "eaves/analysis/replay.h"
#include "eaves/base/keys.h"
#include "eaves/render/document.h"

namespace eaves::report {

std::string_view label_of(analysis::PathKind kind);
render::Colour colour_of(analysis::PathKind kind);

/// "62% compute, 30% host work and 8% input".
std::string path_shares(const analysis::CriticalPath& path);

/// Its longest entries, with their ranks if `by_rank`.
void path_table(render::Writer& out, std::string title, const analysis::CriticalPath& path, bool by_rank);

/// How closely the step replays, and how much of it no dependency explains.
std::string replay_sentence(const analysis::Replay& replay);

void path_entry_keys(KeyVisitor& out, const analysis::PathEntry& entry);
/// All but the critical path.
void replay_keys(KeyVisitor& out, const analysis::Replay& replay);

}  // namespace eaves::report
