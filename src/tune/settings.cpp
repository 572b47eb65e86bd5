#include "settings.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <sstream>

#include "eaves/analysis/cpu_wait.h"
#include "eaves/base/environment.h"
#include "eaves/base/parallel.h"
#include "eaves/base/text.h"

namespace eaves::tune {
namespace fs = std::filesystem;
namespace {

std::optional<std::string> find_library(std::initializer_list<const char*> files) {
  std::string folders = environment_variable("LD_LIBRARY_PATH").value_or("");
  if (const std::string conda = environment_variable("CONDA_PREFIX").value_or(""); !conda.empty())
    folders += ":" + conda + "/lib";
  folders += ":/usr/local/lib:/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/lib";
  std::istringstream list(folders);
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.starts_with('/') || contains(folder, " ")) continue;  // LD_PRELOAD cannot hold a space.
    for (const char* file : files) {
      if (std::error_code ignored; fs::is_regular_file(fs::path(folder) / file, ignored)) return folder + '/' + file;
    }
  }
  return std::nullopt;
}

}  // namespace

JobTraits traits_of(const analysis::Profile& profile) {
  const analysis::RankProfile& rank = profile.ranks.front();
  const analysis::Budget budget = analysis::job_budget(profile);
  const auto step = static_cast<double>(std::max<Nanoseconds>(1, analysis::total(budget.lines())));
  const bool on_gpu = rank.mean_step.on_gpu();
  Nanoseconds convolutions = 0;
  Nanoseconds products = 0;
  for (const analysis::OperatorRow& row : rank.operators) {
    if (row.kind == "operator" && (contains(row.name, "convolution") || contains(row.name, "conv2d") ||
                                   contains(row.name, "conv_depthwise") || contains(row.name, "conv_transpose"))) {
      convolutions += row.step_self.on(on_gpu);
    }
    if (row.name == "aten::mm" || row.name == "aten::addmm") products += row.step_self.on(on_gpu);
  }
  const auto optimizer = static_cast<double>(analysis::total(budget.phases[analysis::Phase::Optimizer]));
  const auto input = static_cast<double>(
      std::max(budget.lines()[analysis::Line::Input], analysis::total(budget.phases[analysis::Phase::Input])));
  // Only PyTorch's recorder takes forward calls for steps unasked.
  JobTraits traits{.on_gpu = on_gpu,
                   .trains = optimizer > 0 || rank.framework != Framework::PyTorch,
                   .input_bound = std::ranges::count(profile.findings, analysis::FindingKind::InputPipeline,
                                                     &analysis::Finding::kind) > 0,
                   .profiled = true,
                   .convolutions = static_cast<double>(convolutions) / step,
                   .optimizer = optimizer / step,
                   .input = input / step,
                   .cpu_wait = analysis::longest_cpu_wait(profile).value_or(0),
                   .products = static_cast<double>(products) / step,
                   .jax = rank.framework == Framework::Jax};
  for (const analysis::Finding& finding : profile.findings) {
    if (finding.recoverable)
      traits.gains[finding.kind] =
          std::max(traits.gain(finding.kind), static_cast<double>(*finding.recoverable) / step);
  }
  for (const analysis::MemoryTrade& trade : profile.memory_trades) {
    if (trade.peak.trade == analysis::Trade::CheckpointingOff) traits.peak_without_checkpointing = trade.new_peak;
  }
  if (const analysis::DeviceMemory* memory = analysis::fullest_memory(profile); memory != nullptr && on_gpu)
    traits.gpu_capacity = memory->capacity;
  return traits;
}

Host inspect_host() {
  Host host{.cpus = usable_cpus(), .memory = Bytes{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE)};
#ifdef _CS_GNU_LIBC_VERSION
  std::array<char, 64> version{};
  host.glibc = confstr(_CS_GNU_LIBC_VERSION, version.data(), version.size()) > 0;
  host.glibc_huge_pages = host.glibc && strverscmp(version.data(), "glibc 2.35") >= 0;
#endif
  std::ifstream modes("/sys/kernel/mm/transparent_hugepage/enabled");
  for (std::string word; modes >> word;) {
    if (word.starts_with('[')) host.huge_page_mode = word.substr(1, word.size() - 2);
  }
  if (auto path = find_library({"libjemalloc.so.2"})) host.allocators["jemalloc"] = *path;
  if (auto path = find_library({"libtcmalloc_minimal.so.4", "libtcmalloc.so.4"})) host.allocators["tcmalloc"] = *path;
  if (auto path = find_library({"libmimalloc.so.3", "libmimalloc.so.2"})) host.allocators["mimalloc"] = *path;
  return host;
}

std::optional<std::size_t> ranks_word(std::span<const std::string> argv) {
  for (std::size_t at = 0; at < argv.size(); ++at) {
    std::string flag = argv[at].substr(0, argv[at].find('='));
    std::ranges::replace(flag, '_', '-');
    const std::size_t word = contains(argv[at], "=") ? at : at + 1;
    if (flag == kRanksPerNode && word < argv.size()) return word;
  }
  return std::nullopt;
}

TunedJob tuned_job(const TuneRequest& request, std::span<const Setting> settings, const Choice& choice) {
  record::Assignment values;
  for (const record::Parameter& parameter : request.parameters) values[parameter.name] = parameter.values.front();
  TunedJob job;
  for (const std::size_t index : choice) {
    const Setting& setting = settings[index];
    for (const auto& [name, value] : setting.parameters) values[name] = value;
    job.environment.insert(setting.environment.begin(), setting.environment.end());
    job.prepended.insert(setting.prepended.begin(), setting.prepended.end());
    if (setting.injected) job.injected += (job.injected.empty() ? "" : ",") + setting.name;
  }
  job.argv = record::substitute(request.command, values);
  if (const auto at = ranks_word(job.argv); at && values.contains(kRanksPerNode)) {
    std::string& word = job.argv[*at];
    word = word.substr(0, word.find('=') + 1) + values[kRanksPerNode];
  }
  return job;
}

process::Launch TunedJob::launch() const {
  process::Launch result{.argv = argv, .environment = environment};
  for (const auto& [name, value] : prepended) {
    const std::string inherited = environment_variable(name).value_or("");
    result.environment[name] = inherited.empty() ? value : fmt::format("{}:{}", value, inherited);
  }
  if (!injected.empty()) result.environment["EAVES_SETTINGS"] = injected;
  return result;
}

std::string TunedJob::line(const std::optional<fs::path>& site) const {
  process::Launch plain{.argv = argv, .environment = environment};
  auto lists = prepended;
  if (site && !injected.empty()) {
    plain.environment["EAVES_SETTINGS"] = injected;
    lists["PYTHONPATH"] = site->string();
  }
  // `env` lets the line follow `time`, `nohup` or `srun`, but would take a program with `=` in its name for a variable.
  const bool with_env = !(plain.environment.empty() && lists.empty()) && !contains(argv.front(), "=");
  std::string text = with_env ? "env " : "";
  for (const auto& [name, value] : lists) {
    text += fmt::format(R"({0}={1}"${{{0}:+:${0}}}" )", name, process::shell_line(std::array{value}));
  }
  return text + record::command_line(plain);
}

}  // namespace eaves::tune
