#include "eaves/analysis/analyze.h"

#include "eaves/base/parallel.h"
#include "findings/findings.h"
#include "resources/use.h"
#include "whatif/projection.h"
#include "whatif/replayed_job.h"

namespace eaves::analysis {

Profile analyze(std::span<const std::filesystem::path> paths, const Options& options) {
  Profile profile;
  const ReplayedJob job(read_job(paths, options, profile), profile);
  add_resources(profile, options.steps.has_value());
  add_findings(job.recorded(), options.threads > 0 ? options.threads : usable_cpus(), profile);
  if (options.project != nullptr) profile.projection = project(profile, job.recorded(), job.on_gpu(), *options.project);
  return profile;
}

}  // namespace eaves::analysis
