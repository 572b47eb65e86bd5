// The format eaves.whatif.
#include "../data.h"

#include <algorithm>

#include "../critical_path.h"
#include "eaves/report/whatif_report.h"

namespace eaves::report {

void whatif_keys(KeyVisitor& out, const analysis::WhatIf& result) {
  const analysis::Replay& replay = result.recorded.replay;
  const auto time = [](double nanoseconds) { return us(std::llround(nanoseconds)); };
  const auto over = [&](double step) { return if_finite(static_cast<double>(replay.replayed) / step); };
  const analysis::CriticalPath kinds = by_kind(result.critical_path);
  const auto limit =
      std::ranges::find_if(kinds, [](const auto& kind) { return kind.kind != analysis::PathKind::Profiler; });
  out.record("whatif.WhatIf", "An estimate of a recorded job's step after a change. `eaves whatif` writes it");
  out.format({"eaves.whatif", 1});
  out.key("partial", result.recorded.partial, "Whether some events or files are missing from the recording");
  out.table("warnings", result.recorded.warnings, "What is missing or in doubt", warning_keys);
  out.key("whatif", result.change.arguments(), "The change, as the command's arguments");
  replay_keys(out, replay);
  out.key("step_us", time(result.step.likely), "The estimated mean step of the mean rank after the change");
  out.key("step_low_us", time(result.step.low), "The low end of that estimate");
  out.key("step_high_us", time(result.step.high), "The high end of that estimate");
  out.key("gain_us", time(static_cast<double>(replay.replayed) - result.step.likely), "`replayed_us` less `step_us`");
  out.key("speedup", over(result.step.likely), "`replayed_us` over `step_us`; null if no time is left");
  out.key("limited_by", limit == kinds.end() ? std::nullopt : std::optional(limit->kind),
          "The kind of work with most of the new critical path");
  out.table("critical_path", result.critical_path,
            "The critical path after the change, the largest entry first. It sums to `step_us`", path_entry_keys);
  out.table("critical_path_before", replay.critical_path, "The same with no change. It sums to `replayed_us`",
            path_entry_keys);
  out.key("assumptions", result.assumptions, "What the estimate assumes, as sentences");
}

void whatif_tables(KeyVisitor& out, const analysis::WhatIf& result) {
  out.csv("whatif", std::span(&result, 1), whatif_keys);
  out.csv("warnings", result.recorded.warnings, warning_keys);
  out.csv("critical_path", result.critical_path, path_entry_keys);
  out.csv("critical_path_before", result.recorded.replay.critical_path, path_entry_keys);
}

std::string to_json(const analysis::WhatIf& result) { return json_of(whatif_keys, result); }
std::vector<CsvFile> to_csv(const analysis::WhatIf& result) { return csv_of(whatif_tables, result); }

}  // namespace eaves::report
