// What a trace can tell, where formats differ. Its reader sets these, and the analysis asks them and never the
// framework, which only chooses the wording of advice. Whether it has shapes, steps or memory shows in its tables.
#pragma once

namespace eaves::trace {

/// The defaults describe eager execution, as PyTorch records it.
struct Capabilities {
  /// Operators are the nodes of a graph. They run on a pool of threads, inside ranges that mostly wait for them, and
  /// each states its operation and its stage in Details. Otherwise they are calls, nested on the calling thread.
  bool runs_graphs = false;
  /// Its CPU memory events state the allocator's allocated and reserved totals, as a GPU's do.
  bool has_cpu_allocator_totals = false;
  /// Only large CPU allocations are recorded, so the CPU's peak is a lower bound.
  bool omits_small_cpu_blocks = false;
  /// One process drives all the devices of its host, so they have no traces of their own to ask for.
  bool covers_all_local_devices = false;
  /// Operators' arguments have sizes but no types, so those are taken from the names of their kernels.
  bool omits_dtypes = false;
};

}  // namespace eaves::trace
