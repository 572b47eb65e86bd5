#include "names.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>
#include <utility>

#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

using Words = std::initializer_list<std::string_view>;

bool starts_with_any(std::string_view name, Words prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool contains_any(std::string_view name, Words parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(name, part); });
}

bool is_any(std::string_view name, Words names) { return std::ranges::find(names, name) != names.end(); }

/// Besides the DataLoader's own range, the labels that Lightning, torchrec and hand-written loops put on loading.
bool names_input(std::string_view name, bool is_label) {
  if (starts_with_any(name, {"enumerate(DataLoader)", "enumerate(DataPipe)"})) return true;
  return is_label &&
         contains_any(to_lower(name), {"dataloader_next", "data_load", "dataload", "load_batch", "next_batch"});
}

Role role_of(std::string_view name, bool is_annotation, const ops::OpInfo& op) {
  const bool is_label = is_annotation || (op.nesting != ops::Nesting::Work && !contains(name, "::") &&
                                          name.find_first_of(" #.[(") != std::string_view::npos);
  if (name.starts_with("Optimizer.step#")) return Role::OptimizerStep;
  if (name.starts_with("Optimizer.zero_grad#")) return Role::ZeroGrad;
  if (starts_with_any(name, {"nccl:", "gloo:", "mpi:", "ucc:", "xccl:"})) return Role::CollectiveLabel;
  if (starts_with_any(name, {"autograd::engine::", "torch::autograd::", "torch::distributed::reducer::",
                             "torch.distributed.ddp.reducer::"})) {
    return Role::Backward;
  }
  if (starts_with_any(name, {"## Call CompiledFxGraph", "Torch-Compiled Region", "CompiledFunction"})) {
    return Role::Compiled;
  }
  if (names_input(name, is_label)) return Role::Input;
  if (op.nesting == ops::Nesting::Communication) return Role::Collective;
  if (is_label) return Role::Label;
  return is_any(name, {"aten::copy_", "aten::_to_copy", "aten::clone", "aten::pin_memory"}) ? Role::Copy
                                                                                            : Role::Operator;
}

ops::Family family_in_name(std::string_view kernel) {
  using enum ops::Family;
  if (contains_any(kernel, {"flash", "fmha", "attn"})) return Attention;
  if (contains_any(kernel, {"fprop", "dgrad", "wgrad", "conv2d", "convolve", "scudnn", "winograd"})) return Convolution;
  if (contains_any(kernel, {"gemm", "cijk_", "nvjet", "matmul"})) return Contraction;
  if (contains_any(kernel, {"norm", "softmax", "reduce", "bn_fw", "bn_bw", "triton_red", "triton_per"}))
    return Reduction;
  return contains_any(kernel, {"elementwise", "multi_tensor", "triton_poi", "copy", "memset"}) ? Pointwise : Other;
}

DType dtype_in_name(std::string_view kernel) {
  if (contains_any(kernel, {"e4m3", "e5m2", "fp8", "_f8", "qqtst", "qrtst", "rqtst"})) return DType::Float8;
  if (contains_any(kernel, {"bf16", "bfloat16", "_bbs_", "nvjet_tst"})) return DType::BFloat16;
  if (contains_any(kernel, {"f16", "fp16", "half", "hgemm", "h884", "h1688", "h16816", "_hhs_", "nvjet_hsh"}))
    return DType::Float16;
  return contains_any(kernel, {"f32", "fp32", "sgemm", "scudnn", "s1688", "float"}) ? DType::Float32 : DType::Unknown;
}

}  // namespace

NameInfo classify_host_name(std::string_view name, bool is_annotation) {
  NameInfo info{.op = ops::classify(name), .accumulates_gradient = name.ends_with("::AccumulateGrad")};
  info.data_parallel = starts_with_any(
      name, {"torch::distributed::reducer::", "torch.distributed.ddp.reducer::", "FSDP::", "FullyShardedDataParallel._",
             "FullyShardedDataParallel.rate_limiter"});
  info.role = role_of(name, is_annotation, info.op);
  if (is_label(info.role)) info.op = {.nesting = ops::Nesting::NoWork};
  if (info.role == Role::CollectiveLabel) info.op = {ops::Family::Collective, ops::Nesting::Communication};
  return info;
}

NameInfo classify_graph_name(std::string_view name, std::string_view operation) {
  if (starts_with_any(name, {"IteratorGetNext", "MultiDeviceIteratorGetNext"}) ||
      (operation.empty() && names_input(name, true)))
    return {.role = Role::Input, .op = {.nesting = ops::Nesting::NoWork}};
  // A user's range cannot be told from the framework's own, which are far more.
  if (operation.empty()) return {.role = Role::Runtime, .op = {.nesting = ops::Nesting::NoWork}};
  const ops::OpInfo op = ops::classify(operation);
  return {.role = op.nesting == ops::Nesting::Communication ? Role::Collective : Role::Operator, .op = op};
}

NameInfo classify_runtime_name(std::string_view name) {
  NameInfo info{.role = Role::Runtime, .op = {.nesting = ops::Nesting::NoWork}};
  if (contains(name, "GraphLaunch")) {
    info.role = Role::GraphLaunch;
  } else if (contains(name, "Launch") && contains(name, "Kernel")) {
    info.role = Role::KernelLaunch;
  } else if (contains(name, "StreamWaitEvent")) {
    info.role = Role::StreamWait;
  } else if (contains_any(name, {"Synchronize", "synchronize"}) ||
             is_any(name, {"cudaFree", "hipFree", "urEventWait", "urQueueFinish"}) ||
             (contains(name, "Memcpy") && !contains_any(name, {"Async", "Enqueue"}))) {
    info.role = Role::Wait;
  }
  return info;
}

KernelInfo classify_kernel_name(std::string_view name) {
  if (name.starts_with("Memcpy")) {
    return {.crosses_to_host = contains_any(name, {"HtoD", "DtoH", "HtoH", "H2D", "D2H", "Host"}),
            .pageable = contains(name, "Pageable")};
  }
  std::string function = to_lower(name.substr(0, 200));
  // FBGEMM is a library of embedding kernels, whatever its name says.
  for (std::size_t at = function.find("fbgemm"); at != std::string::npos; at = function.find("fbgemm"))
    function.erase(at, 6);
  return {
      .tf32 = contains_any(function, {"tf32", "tensorop_s1688", "xf32"}),
      .looks_like_matrix_work = contains_any(function, {"gemm", "cijk_", "nvjet", "flash", "fmha", "attn", "matmul"}),
      .family = family_in_name(function),
      .dtype = dtype_in_name(function)};
}

std::string_view collective_kind(std::string_view name) {
  // Longer marks come before those that they contain.
  constexpr std::array<std::pair<std::string_view, std::string_view>, 17> kKinds{{
      {"allreduce", "all_reduce"},
      {"crossdevicereduce", "all_reduce"},
      {"allgather", "all_gather"},
      {"reducescatter", "reduce_scatter"},
      {"alltoall", "all_to_all"},
      {"all2all", "all_to_all"},
      {"dispatch", "all_to_all"},
      {"combine", "all_to_all"},
      {"broadcast", "broadcast"},
      {"barrier", "barrier"},
      {"sendrecv", "send_recv"},
      {"permute", "send_recv"},
      {"send", "send_recv"},
      {"recv", "send_recv"},
      {"reduce", "reduce"},
      {"gather", "gather"},
      {"scatter", "scatter"},
  }};
  std::string folded = to_lower(name);
  std::erase_if(folded, [](char letter) { return letter == '_' || letter == '-'; });
  for (const auto& [mark, kind] : kKinds) {
    if (contains(folded, mark)) return kind;
  }
  return {};
}

}  // namespace eaves::analysis
