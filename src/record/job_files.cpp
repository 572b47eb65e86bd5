#include "eaves/record/job_files.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "eaves/base/environment.h"
#include "eaves/base/files.h"
#include "eaves/base/text.h"
#include "eaves/record/folder_lock.h"
#include "eaves/record/run_folder.h"

namespace eaves::record {
namespace fs = std::filesystem;
namespace {

/// Parts of paths that belong to bytecode, compiled kernels and downloads from a hub.
constexpr std::array kRegenerable = std::to_array<std::string_view>(
    {"/__pycache__/", "/.cache/torch_extensions/", "/.triton/cache/", "/.nv/ComputeCache/", "/.cache/miopen/",
     "/.config/miopen/", "/.cache/torch/kernels/", "/.cache/huggingface/hub/", "/.cache/huggingface/xet/",
     "/.cache/huggingface/datasets/", "/.cache/matplotlib/", "/.cache/fontconfig/"});

/// How the names begin of the frameworks' own caches and scratch files in the temporary folder.
constexpr std::array kScratch = std::to_array<std::string_view>(
    {"torchinductor_", "pymp-", "torchelastic_", "torch-shm-dir-", "__autograph_generated_file"});

/// These may name any folder, with other files in it, so only what is new there is left alone.
constexpr std::array kCacheVariables{
    "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR",          "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH",
    "PYTHONPYCACHEPREFIX",     "JAX_COMPILATION_CACHE_DIR", "HF_HUB_CACHE",         "HF_DATASETS_CACHE"};

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

/// The run folder may be the user's own, as with `-o .`, so only the recorder's own files are meant.
bool is_result(const fs::path& path, const fs::path& run_folder) {
  return path.parent_path() == run_folder && (rank_of_trace(path) || is_snapshot(path) || is_claim(path));
}

std::vector<fs::path> named_caches(const process::Launch& job) {
  std::vector<fs::path> caches;
  for (const char* name : kCacheVariables) {
    const auto own = job.environment.find(name);
    const std::string value = own != job.environment.end() ? own->second : environment_variable(name).value_or("");
    if (!value.empty() && !is_within(resolved("."), resolved(value))) caches.push_back(resolved(value));
  }
  return caches;
}

}  // namespace

process::Launch with_protection(process::Launch job, const fs::path& versions, std::function<bool()> preparing) {
  const fs::path run_folder = resolved(job.environment.at("EAVES_RECORD_INTO"));
  std::vector<fs::path> own{resolved(job.environment.at("EAVES_RECORD_CHANNEL"))};
  if (!job.log.empty()) own.push_back(resolved(job.log));
  // A trial has a scratch folder for its results and its log.
  if (job.environment.contains("EAVES_TIME_SECONDS")) own.push_back(run_folder);
  const std::string temporary = resolved(fs::temp_directory_path()) / "";
  const auto exempt = [own, run_folder, temporary](const fs::path& path) {
    const std::string text = path / "";
    const auto is_scratch = [&](std::string_view name) { return text.starts_with(temporary + std::string(name)); };
    return std::ranges::any_of(kScratch, is_scratch) ||
           std::ranges::any_of(own, [&](const fs::path& folder) { return is_within(path, folder); }) ||
           std::ranges::any_of(kRegenerable, [&](std::string_view part) { return contains(text, part); }) ||
           is_result(path, run_folder);
  };
  const auto may_stay = [caches = named_caches(job), preparing = std::move(preparing)](const fs::path& path) {
    return std::ranges::any_of(caches, [&](const fs::path& cache) { return is_within(path, cache); }) || preparing();
  };
  job.protection = {.versions = versions, .exempt = exempt, .may_stay = may_stay};
  return job;
}

}  // namespace eaves::record
