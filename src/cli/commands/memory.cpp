#include "commands.h"
#include "eaves/analysis/snapshot_use.h"
#include "eaves/report/memory_report.h"
#include "output.h"

namespace eaves::cli {
namespace {

int run_memory(const Invocation& invocation) {
  const OutputRequest output = parse_output_request(invocation, report::memory_detail_names());
  const std::vector<std::filesystem::path> paths(invocation.operands.begin(), invocation.operands.end());
  deliver_result(analysis::analyze_snapshots(paths), output);
  return 0;
}

}  // namespace

Command memory_command() {
  return {.name = "memory",
          .summary = "Show who holds a GPU's memory, and why it ran out, from PyTorch's memory snapshot",
          .examples =
              "eaves memory snapshot.pickle --html memory.html\n"
              "eaves memory before.pickle after.pickle",
          .operand_name = "SNAPSHOT...",
          .options = output_options(report::memory_detail_names()),
          .run = &run_memory};
}

}  // namespace eaves::cli
