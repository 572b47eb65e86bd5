#include "wording.h"

#include "eaves/base/text.h"

namespace eaves::report {

LineWords words_for(analysis::Line line, bool on_gpu) {
  using enum analysis::Line;
  switch (line) {
    case Compute: return {"compute", "compute"};
    case Communication: return {"exposed communication", "exposed comm"};
    case Copies: return {"memory copies", "copies"};
    case DeviceGaps: return {"gaps between queued kernels", "kernel gaps"};
    case Input: return {"waiting for input", "input"};
    case Synchronization: return {"synchronization", "sync"};
    case Launching:
      return on_gpu ? LineWords{"kernel launch overhead", "launches"} : LineWords{"operator dispatch", "dispatch"};
    case Python: return {"Python", "Python"};
  }
  return {};
}

render::Document one_section(const std::string& kind, std::string headline,
                             std::function<void(render::Writer&)> write) {
  return {
      .kind = kind, .headline = std::move(headline), .sections = {{kind, kind, std::move(write)}}, .summary = {{kind}}};
}

render::Section more_section(std::span<const std::string_view> parts) {
  return {.id = "more", .write = [parts](render::Writer& out) { out.fact("--show", joined(parts)); }};
}

}  // namespace eaves::report
