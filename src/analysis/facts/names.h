// What the names of events mean. Each distinct name is classified once.
#pragma once

#include <cstdint>
#include <string_view>

#include "eaves/ops/operators.h"

namespace eaves::analysis {

enum class Role : std::uint8_t {
  Operator,
  Copy,      ///< An operator that only moves data.
  Label,     ///< A range that a user or a library named; its own time is Python's.
  Compiled,  ///< Runs generated code, whose CPU kernels leave no events.
  Input,
  Loading,  ///< Prepares batches on a thread of its own, and holds nothing up.
  OptimizerStep,
  ZeroGrad,
  Backward,  ///< The autograd engine's work, and DDP's on its behalf.
  Collective,
  CollectiveLabel,  ///< The backend's own range: "nccl:all_reduce".
  // Runtime calls:
  Runtime,
  KernelLaunch,
  GraphLaunch,
  Wait,
  StreamWait,  ///< Makes a stream wait for an event.
};

struct NameInfo {
  Role role = Role::Operator;
  ops::OpInfo op;
  bool accumulates_gradient = false;
  bool data_parallel = false;  ///< A range of DDP's reducer or of FSDP's hooks.
};

/// Traces before 2022 file annotations as operators, so only the name tells them apart.
NameInfo classify_host_name(std::string_view name, bool is_annotation);
/// For TensorFlow and JAX. `operation` is the name in the operator table, or empty for a range that is no operator.
NameInfo classify_graph_name(std::string_view name, std::string_view operation);
NameInfo classify_runtime_name(std::string_view name);

/// Whether the role's own time is spent in Python rather than in the framework.
inline bool is_label(Role role) {
  return role == Role::Label || role == Role::Input || role == Role::Loading || role == Role::OptimizerStep ||
         role == Role::ZeroGrad;
}

struct KernelInfo {
  bool crosses_to_host = false;
  bool pageable = false;
  bool tf32 = false;
  bool looks_like_matrix_work = false;
  // Guesses, for a kernel whose operator or shapes are unknown:
  ops::Family family = ops::Family::Other;
  DType dtype = DType::Unknown;
};
KernelInfo classify_kernel_name(std::string_view name);

/// "all_reduce" for any spelling of it in an operator's or a kernel's name; empty if it names no collective.
std::string_view collective_kind(std::string_view name);

}  // namespace eaves::analysis
