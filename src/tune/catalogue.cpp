// The table of settings. To add one, add a row; if the row has script lines, also add the function that applies it to
// python/eaves/recorder/tuning/settings.py.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "eaves/base/environment.h"
#include "eaves/base/text.h"
#include "eaves/record/tensorflow_threads.h"
#include "settings.h"

namespace eaves::tune {
namespace {

using Kind = analysis::FindingKind;
using Variables = std::map<std::string, std::string>;

/// A part of the step that is smaller cannot repay a setting.
constexpr double kNegligibleShare = 0.01;
/// A minor fault and the zeroing of its page, between bare metal and a virtual machine. It only orders the search.
constexpr double kPageFaultNanoseconds = 1000;
constexpr int kMostWorkers = 8;
constexpr const char* kNoGpu = "the job does not use a GPU";
constexpr const char* kOnGpu = "the job computes on a GPU";
constexpr const char* kSetByScript = "the script sets the thread count itself";
constexpr std::string_view kChangesNumerics = "it changes the numerics";
constexpr const char* kOnRequest = "this machine gives huge pages only on request";

std::string when(bool condition, const std::string& reason) { return condition ? reason : ""; }

/// What decides whether a setting is worth trying. A reason is empty if it does not apply.
struct Situation {
  const JobTraits& job;
  const Trial& first;
  const Host& host;
  const TuneRequest& request;
  int local_ranks = std::max(1, first.ranks / first.nodes);
  int cpus = std::max(1, host.cpus / local_ranks);  ///< For each rank.
  double fault_share = first.page_faults * kPageFaultNanoseconds / static_cast<double>(first.step.value_or(1));

  std::string faults = format_count(std::llround(first.page_faults)) + " page faults per step";
  std::string few_faults = when(fault_share < kNegligibleShare / 10, "only " + faults);
  std::string few_faults_on_gpu = when(job.on_gpu, few_faults);
  std::string no_huge_pages =
      when(host.huge_page_mode != "always" && host.huge_page_mode != "madvise", "transparent huge pages are off");
  std::string convolutions = seen("convolutions are", job.convolutions);
  std::string few_convolutions = when(job.convolutions < kNegligibleShare, convolutions);

  [[nodiscard]] std::string seen(std::string_view subject, double share) const {
    return job.profiled ? fmt::format("{} {} of the step", subject, format_share(share)) : "there is no profile";
  }
};

/// What a row offers to one job.
struct Offer {
  std::vector<Setting> settings;  ///< One for each value to try. One with no name takes the row's.
  std::string impossible;         ///< A reason to leave the row out.
  std::string pointless;          ///< The same, but naming the row in --only overrides it.
};

Offer threads_offer(const Situation& at) {
  const JobTraits& job = at.job;
  const int threads = at.first.threads;
  Offer offer{.impossible = when(job.tensorflow && job.tensorflow->script_sets_threads, kSetByScript)};
  if (job.jax) return offer;  // XLA takes every CPU, and has no variable for fewer.
  for (const int count : std::set{threads / 4, threads / 2, at.cpus / 2, at.cpus}) {
    if (count < 1 || count == threads) continue;
    // Too many threads are certain to hurt, and many suit only large operators.
    const double usual = threads > at.cpus || count > threads || threads > 8 ? 0.3 : 0.03;
    // Threads that wait for a CPU make the others spin at every barrier.
    const double promise = count < threads ? std::max(usual, job.cpu_wait) : usual;
    offer.settings.push_back(
        {.name = fmt::format("threads={}", count),
         .group = "threads",
         .summary = fmt::format("{} in each process", counted(count, job.tensorflow ? "intra-op thread" : "thread")),
         .reason = fmt::format("the job has {} on {}", counted(threads, "thread"), counted(at.cpus, "CPU")),
         .environment = job.tensorflow ? Variables{{record::kIntraOpVariable, std::to_string(count)}}
                                       : record::thread_environment(count),
         .promise = job.on_gpu ? 0.01 : promise,
         .switchable = !job.tensorflow});
  }
  return offer;
}

/// The same cores, shared by half or twice as many ranks.
Offer ranks_offer(const Situation& at) {
  Offer offer{.impossible = at.job.on_gpu
                                ? kOnGpu
                                : when(!ranks_word(at.request.command), "the command has no --nproc-per-node")};
  for (const int count : {at.local_ranks / 2, 2 * at.local_ranks}) {
    if (count < 1 || count > at.host.cpus) continue;
    const int threads = at.host.cpus / count;
    offer.settings.push_back(
        {.name = fmt::format("ranks={}", count),
         .group = "threads",
         .summary = fmt::format("{} on each node, with {}", counted(count, "rank"), counted(threads, "thread")),
         .environment = record::thread_environment(threads),
         .parameters = {{kRanksPerNode, std::to_string(count)}}});
  }
  return offer;
}

Offer no_checkpointing_offer(const Situation& at) {
  // Later batches may be longer, and the estimate leaves out the allocator's waste.
  constexpr double kUsable = 0.7;
  const double gain = at.job.gain(Kind::Recomputation);
  const Bytes room = at.job.on_gpu ? at.job.gpu_capacity.value_or(0) : at.host.memory / at.local_ranks;
  const Bytes limit = at.request.memory.value_or(std::llround(kUsable * static_cast<double>(room)));
  const std::optional<Bytes> needed = at.job.peak_without_checkpointing;
  const std::string too_large =
      needed ? when(*needed > limit, fmt::format("the job would need about {}", format_bytes(*needed)))
             : "the memory that the job would need is unknown";
  return {.settings = {{.summary = "activations are kept instead of being computed again",
                        .reason = at.seen("keeping them would gain", gain),
                        .script = {"output = block(x)  # in place of checkpoint(block, x)"},
                        .promise = gain,
                        .likely = true,
                        .switchable = true}},
          .pointless = gain == 0 ? "nothing is recomputed" : too_large};
}

Offer xla_offer(const std::string& flag, const std::string& summary, const std::string& reason,
                const std::string& impossible) {
  const std::string inherited = environment_variable("XLA_FLAGS").value_or("");
  return {.settings = {{.group = "xla",
                        .summary = summary,
                        .reason = reason,
                        .environment = {{"XLA_FLAGS", std::string(trim(flag + ' ' + inherited))}},
                        .promise = 0.05}},
          .impossible = impossible};
}

Offer inter_op_offer(const Situation& at) {
  const int threads = at.job.tensorflow->inter_op_threads;
  Offer offer{.impossible = when(at.job.tensorflow->script_sets_inter_op_threads, kSetByScript)};
  for (const int count : std::set{1, std::min(2, at.cpus), at.cpus}) {
    if (count == threads) continue;
    offer.settings.push_back(
        {.name = fmt::format("inter-op-threads={}", count),
         .group = "inter-op-threads",
         .summary = fmt::format("at most {} at a time", counted(count, "operator")),
         .reason = fmt::format("the job runs up to {} at once on {}", threads, counted(at.cpus, "CPU")),
         .environment = {{record::kInterOpVariable, std::to_string(count)}},
         .promise = at.job.on_gpu ? 0.01 : 0.1});
  }
  return offer;
}

Offer workers_offer(const Situation& at) {
  const std::string input = at.seen("waiting for input is", at.job.input);
  const int most = std::clamp(at.cpus, 2, kMostWorkers);
  Offer offer{.pointless = when(at.job.input < 3 * kNegligibleShare, input)};
  for (const int count : {most / 2, most}) {
    offer.settings.push_back({.name = fmt::format("workers={}", count),
                              .group = "workers",
                              .summary = fmt::format("each DataLoader has at least {}", counted(count, "worker")),
                              .reason = input,
                              .script = {fmt::format("loader = DataLoader(..., num_workers={})", count)},
                              .promise = std::max(at.job.input / 2, at.job.gain(Kind::InputPipeline)),
                              .likely = at.job.input_bound && at.job.input > 0.2 && count == most,
                              .needs_check = true});
  }
  return offer;
}

/// `options` keep the allocator from handing a freed tensor's pages back to the system.
Offer allocator_offer(const Situation& at, const std::string& name, Variables options = {}) {
  const bool installed = at.host.allocators.contains(name);
  return {.settings = {{.group = "allocator",
                        .summary = name + " instead of the C library's allocator",
                        .reason = at.faults,
                        .environment = std::move(options),
                        .prepended = {{"LD_PRELOAD", installed ? at.host.allocators.at(name) : ""}},
                        .promise = 0.06}},
          .impossible = when(!installed, "it is not installed"),
          .pointless = at.few_faults_on_gpu};
}

Offer optimizer_offer(const Situation& at, bool fused) {
  const std::string optimizer = at.seen("the optimizer is", at.job.optimizer);
  return {
      .settings = {{.group = "optimizer",
                    .summary = fused ? "one kernel updates each weight" : "one call updates all the weights",
                    .reason = optimizer,
                    .script = {fmt::format("optimizer = torch.optim.AdamW(..., {}=True)  # or the one that you use",
                                           fused ? "fused" : "foreach")},
                    .promise = std::max(at.job.optimizer / 8, at.job.gain(Kind::UnfusedOptimizer)) * (fused ? 1 : 0.8),
                    .likely = fused,
                    .switchable = true}},
      .impossible = when(!at.job.trains, "the job has no optimizer"),
      .pointless = when(at.job.optimizer < kNegligibleShare, optimizer)};
}

Offer ddp_offer(const Situation& at, const std::string& summary, const std::string& option, double promise) {
  return {.settings = {{.summary = summary,
                        .reason = fmt::format("the job has {}", counted(at.first.ranks, "rank")),
                        .script = {fmt::format("model = DistributedDataParallel(model, {})", option)},
                        .promise = promise}},
          .impossible = when(at.first.ranks < 2, "the job has one rank")};
}

Offer buckets_offer(const Situation& at) {
  const double gain = at.job.gain(Kind::ExposedCommunication);
  Offer offer;
  for (const int megabytes : {5, 100}) {
    const Offer one = ddp_offer(at, fmt::format("DDP reduces gradients {} MiB at a time", megabytes),
                                fmt::format("bucket_cap_mb={}", megabytes), gain / 2);
    offer.impossible = one.impossible;
    Setting& setting = offer.settings.emplace_back(one.settings.front());
    setting.name = fmt::format("ddp-buckets={}", megabytes);
    setting.group = "ddp-buckets";
  }
  offer.pointless = when(gain == 0, "no collective holds the step up");
  return offer;
}

struct Row {
  std::string_view name;
  std::optional<Framework> only_for;
  std::string_view risk;  ///< Why the user has to allow it; empty for a setting that is safe.
  Offer (*offer)(const Situation& at) = nullptr;
};

// Of settings with equal promise, the earlier is tried first.
// clang-format off
constexpr auto kRows = std::to_array<Row>({
    {.name = "threads", .offer = threads_offer},
    {.name = "pin-threads", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "each OpenMP thread stays on one core",
                                  .reason = "a thread that moves to another core loses its cache",
                                  .environment = {{"OMP_PROC_BIND", "close"}, {"OMP_PLACES", "cores"}},
                                  .promise = 0.05}},
                    .impossible = when(at.first.ranks > 1, "every rank would be pinned to the same cores"),
                    .pointless = when(at.job.on_gpu || at.first.threads < 2, "the job uses one thread or a GPU")}; }},
    {.name = "keep-heap", .offer = [](const Situation& at) {
       return Offer{.settings = {{.group = "allocator",
                                  .summary = "glibc keeps freed memory for the next step",
                                  .reason = at.faults,
                                  .environment = {{"MALLOC_MMAP_MAX_", "0"},
                                                  {"MALLOC_TRIM_THRESHOLD_", "1099511627776"}},
                                  .promise = 0.01,
                                  .likely = true}},
                    .impossible = when(!at.host.glibc, "the C library is not glibc"),
                    .pointless = at.few_faults}; }},
    {.name = "jemalloc", .offer = [](const Situation& at) {
       return allocator_offer(at, "jemalloc",
                              {{"MALLOC_CONF", "oversize_threshold:0,dirty_decay_ms:-1,muzzy_decay_ms:-1"}}); }},
    {.name = "tcmalloc", .offer = [](const Situation& at) { return allocator_offer(at, "tcmalloc"); }},
    {.name = "mimalloc", .offer = [](const Situation& at) {
       return allocator_offer(at, "mimalloc", {{"MIMALLOC_PURGE_DELAY", "-1"}}); }},
    {.name = "huge-heap", .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "glibc asks for transparent huge pages",
                                  .reason = kOnRequest,
                                  .prepended = {{"GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"}},
                                  .promise = 0.08}},
                    .impossible = at.host.glibc_huge_pages ? at.no_huge_pages : "it needs glibc 2.35",
                    .pointless = at.host.huge_page_mode == "always" ? "transparent huge pages are already always on"
                                                                    : at.few_faults_on_gpu}; }},
    {.name = "huge-tensors", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "PyTorch asks for transparent huge pages for large tensors",
                                  .reason = at.host.huge_page_mode == "madvise" ? kOnRequest : at.faults,
                                  .environment = {{"THP_MEM_ALLOC_ENABLE", "1"}},
                                  .promise = 0.04}},
                    .impossible = at.no_huge_pages,
                    .pointless = at.few_faults_on_gpu}; }},
    {.name = "inter-op-threads", .only_for = Framework::TensorFlow, .offer = inter_op_offer},
    {.name = "onednn", .only_for = Framework::TensorFlow, .offer = [](const Situation& at) {
       const bool on = at.job.tensorflow->onednn;
       return Offer{.settings = {{.name = on ? "onednn=off" : "onednn=on",
                                  .summary = on ? "Eigen's kernels, not oneDNN's" : "oneDNN's kernels, not Eigen's",
                                  .reason = on ? "oneDNN is on, and is slower for some shapes" : "oneDNN is off",
                                  .environment = {{"TF_ENABLE_ONEDNN_OPTS", on ? "0" : "1"}},
                                  .promise = on ? 0.09 : 0.4,
                                  .likely = !on}},
                    .pointless = when(at.job.on_gpu, kOnGpu)}; }},
    {.name = "channels-last", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "convolutions work on NHWC tensors",
                                  .reason = at.convolutions,
                                  .script = {"model = model.to(memory_format=torch.channels_last)"},
                                  .promise = at.job.convolutions / 5,
                                  .likely = true,
                                  .switchable = at.first.ranks == 1}},  // DDP's buckets keep the first layout.
                    .pointless = at.few_convolutions}; }},
    {.name = "onednn-linear", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       const std::string products = at.seen("matrix products are", at.job.products);
       return Offer{.settings = {{.summary = "fp32 linear layers use oneDNN for the shapes where it is faster",
                                  .reason = products,
                                  .script = {R"(eaves.apply_settings("onednn-linear"))"},
                                  .promise = at.job.products / 3,
                                  .likely = at.job.products > 0.3,
                                  .switchable = true}},
                    .impossible = when(at.job.on_gpu, kOnGpu),
                    .pointless = when(at.job.products < 5 * kNegligibleShare, products)}; }},
    {.name = "cudnn-autotune", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "cuDNN times its algorithms and takes the fastest",
                                  .reason = at.convolutions,
                                  .script = {"torch.backends.cudnn.benchmark = True"},
                                  .promise = at.job.convolutions / 10,
                                  .likely = true}},
                    .impossible = when(!at.job.on_gpu, kNoGpu),
                    .pointless = at.few_convolutions}; }},
    {.name = "fused-optimizer", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return optimizer_offer(at, /*fused=*/true); }},
    {.name = "foreach-optimizer", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return optimizer_offer(at, /*fused=*/false); }},
    {.name = "workers", .only_for = Framework::PyTorch, .offer = workers_offer},
    {.name = "pin-memory", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "each DataLoader puts its batches in pinned memory",
                                  .reason = at.seen("copies to the GPU can gain", at.job.gain(Kind::HostTransfer)),
                                  .script = {"loader = DataLoader(..., pin_memory=True)"},
                                  .promise = at.job.gain(Kind::HostTransfer)}},
                    .impossible = when(!at.job.on_gpu, kNoGpu),
                    .pointless = when(at.job.gain(Kind::HostTransfer) == 0, "no copy to the GPU holds the step up")}; }},
    {.name = "prefetch", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       const std::string input = at.seen("waiting for input is", at.job.input);
       return Offer{.settings = {{.summary = "each DataLoader worker keeps six batches ready",
                                  .reason = input,
                                  .script = {"loader = DataLoader(..., prefetch_factor=6)"},
                                  .promise = at.job.input / 8}},
                    .pointless = when(at.job.input < 3 * kNegligibleShare, input)}; }},
    {.name = "no-checkpointing", .only_for = Framework::PyTorch, .offer = no_checkpointing_offer},
    {.name = "ranks", .only_for = Framework::PyTorch, .risk = "it may change the global batch", .offer = ranks_offer},
    {.name = "pin-ranks", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "each rank keeps to its own cores, and so to their NUMA node's memory",
                                  .reason = fmt::format("{} share a machine", counted(at.local_ranks, "rank")),
                                  .script = {R"(eaves.apply_settings("pin-ranks")  # before any use of torch)"},
                                  .promise = 0.05}},
                    .impossible = at.local_ranks < 2 ? "no two ranks share a machine"
                                                     : when(at.local_ranks > at.host.cpus, "ranks outnumber CPUs")}; }},
    {.name = "ddp-no-buffer-broadcast", .only_for = Framework::PyTorch,
     .risk = "batch-norm statistics would differ by rank", .offer = [](const Situation& at) {
       return ddp_offer(at, "each rank keeps its own buffers", "broadcast_buffers=False", 1); }},
    {.name = "ddp-static-graph", .only_for = Framework::PyTorch,
     .risk = "later steps must use the same weights", .offer = [](const Situation& at) {
       return ddp_offer(at, "DDP takes every step to use the same weights", "static_graph=True", 1); }},
    {.name = "ddp-no-sync", .only_for = Framework::PyTorch,
     .risk = "a short step would clip before averaging", .offer = [](const Situation& at) {
       Offer offer = ddp_offer(at, "only the last micro-batch reduces the gradients", "", 1);
       offer.settings.front().script = {"with model.no_sync(): ...  # around every micro-batch but the last"};
       if (offer.impossible.empty() && at.first.model_calls < 2) offer.impossible = "the job does not accumulate gradients";
       return offer; }},
    {.name = "ddp-bucket-view", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return ddp_offer(at, "gradients live in DDP's buckets, and are not copied", "gradient_as_bucket_view=True", 0.03); }},
    {.name = "ddp-buckets", .only_for = Framework::PyTorch, .offer = buckets_offer},
    {.name = "flush-denormals", .only_for = Framework::PyTorch, .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "numbers below 1e-38 count as zero",
                                  .reason = "arithmetic on denormal numbers is slow on many CPUs",
                                  .script = {"torch.set_flush_denormal(True)  # before any other use of torch"},
                                  .promise = 0.02}},
                    .pointless = when(at.job.on_gpu, kOnGpu)}; }},
    {.name = "xla-one-thread", .only_for = Framework::Jax, .offer = [](const Situation& at) {
       return xla_offer("--xla_cpu_multi_thread_eigen=false", "each of XLA's operators runs on one thread",
                        "small operators lose more to their threads than they gain", when(at.job.on_gpu, kOnGpu)); }},
    {.name = "xla-latency-hiding", .only_for = Framework::Jax, .offer = [](const Situation& at) {
       return xla_offer("--xla_gpu_enable_latency_hiding_scheduler=true", "XLA overlaps collectives with compute",
                        "it is off by default", when(!at.job.on_gpu, kNoGpu)); }},
    {.name = "tf32", .only_for = Framework::PyTorch, .risk = kChangesNumerics, .offer = [](const Situation& at) {
       return Offer{.settings = {{.summary = "fp32 matrix multiplications round their inputs to 10 mantissa bits",
                                  .script = {R"(torch.set_float32_matmul_precision("high"))"},
                                  .switchable = true}},
                    .impossible = when(!at.job.on_gpu, kNoGpu)}; }},
    {.name = "bf16", .only_for = Framework::PyTorch, .risk = kChangesNumerics, .offer = [](const Situation& at) {
       const std::string line = fmt::format(R"(with torch.autocast("{}", torch.bfloat16): output = model(...).float())",
                                            at.job.on_gpu ? "cuda" : "cpu");
       return Offer{.settings = {{.summary = "the forward pass runs under bfloat16 autocast",
                                  .script = {line},
                                  .switchable = true}}}; }},
    {.name = "compile", .only_for = Framework::PyTorch, .risk = kChangesNumerics, .offer = [](const Situation&) {
       return Offer{.settings = {{.summary = "torch.compile", .script = {"model.compile()"}, .slow_start = true}}}; }},
});
// clang-format on

std::vector<std::string_view> row_names(bool only_risky) {
  std::vector<std::string_view> names;
  for (const Row& row : kRows) {
    if (!row.risk.empty() || !only_risky) names.push_back(row.name);
  }
  return names;
}

/// Why the search does not get this row; empty if it does.
std::string objection(const Row& row, const Offer& offer, const SettingFilter& filter) {
  const std::string name(row.name);
  if (!offer.impossible.empty() || filter.only.contains(name)) return offer.impossible;
  if (row.risk.empty() || filter.allowed.contains(name)) return offer.pointless;
  return fmt::format("{}; pass --allow {} to try it", row.risk, name);
}

/// Fills in what follows from the row.
Setting completed(Setting setting, const Row& row) {
  if (setting.name.empty()) setting.name = row.name;
  setting.injected = !setting.script.empty();
  if (!row.risk.empty()) {
    setting.lossy = row.risk == kChangesNumerics;
    setting.reason = "you allowed it";
    setting.promise = 1;
  }
  return setting;
}

std::vector<Setting> parameter_settings(std::span<const record::Parameter> parameters) {
  std::vector<Setting> settings;
  for (const record::Parameter& parameter : parameters) {
    for (const std::string& value : std::span(parameter.values).subspan(1)) {
      settings.push_back({.name = parameter.name + '=' + value,
                          .group = '{' + parameter.name + '}',
                          .summary = fmt::format("in place of {}", parameter.values.front()),
                          .reason = "it was given with --param",
                          .parameters = {{parameter.name, value}},
                          .promise = 2});
    }
  }
  return settings;
}

}  // namespace

std::span<const std::string_view> setting_names() {
  static const std::vector<std::string_view> kAll = row_names(false);
  return kAll;
}

std::span<const std::string_view> opt_in_setting_names() {
  static const std::vector<std::string_view> kOptIn = row_names(true);
  return kOptIn;
}

Candidates candidates(const JobTraits& job, const Trial& first, const Host& host, const TuneRequest& request) {
  const Situation situation{job, first, host, request};
  const SettingFilter& filter = request.filter;
  Candidates found{.settings = parameter_settings(request.parameters)};
  std::vector<Exclusion> foreign;
  for (const Row& row : kRows) {
    const std::string name(row.name);
    if (row.only_for && row.only_for != job.framework()) {
      // Other frameworks' settings are passed over in silence, unless the user names them.
      if (filter.only.contains(name) || filter.allowed.contains(name))
        foreign.push_back({name, fmt::format("it is for {} jobs", std::array{"PyTorch", "TensorFlow", "JAX"}.at(
                                                                      static_cast<std::size_t>(*row.only_for)))});
      continue;
    }
    if (filter.without.contains(name) || (!filter.only.empty() && !filter.only.contains(name))) continue;
    const Offer offer = row.offer(situation);
    if (const std::string reason = objection(row, offer, filter); reason.empty()) {
      for (const Setting& setting : offer.settings) found.settings.push_back(completed(setting, row));
    } else if (!offer.settings.empty()) {
      found.excluded.push_back({name, reason});
    }
  }
  found.excluded.insert(found.excluded.end(), foreign.begin(), foreign.end());
  std::ranges::stable_sort(found.settings, std::greater(), &Setting::promise);
  return found;
}

}  // namespace eaves::tune
