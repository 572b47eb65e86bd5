#include <malloc.h>

#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <vector>

#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"

namespace {

/// Messages quote paths and names from files, so each line is made safe for a terminal.
int fail(std::string_view message, int status) {
  std::string text = "eaves: ";
  for (std::size_t end = message.find('\n'); end != std::string_view::npos; end = message.find('\n')) {
    text += eaves::printable(message.substr(0, end)) + '\n';
    message.remove_prefix(end + 1);
  }
  text += eaves::printable(message) + '\n';
  static_cast<void>(std::fputs(text.c_str(), stderr));
  return status;
}

}  // namespace

std::vector<eaves::cli::Command> eaves::cli::all_commands() {
  return {profile_command(),    analyze_command(),   whatif_command(), memory_command(),   compare_command(),
          sweep_command(),      tune_command(),      graph_command(),  machine_command(),  cluster_command(),
          collective_command(), plan_command(),      verify_command(), estimate_command(), demo_command(),
          mask_command(),       completion_command()};
}

int main(int argc, char** argv) {
  using namespace eaves::cli;
#ifdef M_MMAP_THRESHOLD
  // glibc would raise this as large blocks are freed, and then keep them.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  // Setting that also fixes this at 128 KiB, and then each part of a long trace faults its pages in anew.
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
#endif
  try {
    const int status = run_command_line(all_commands(), {argv + 1, argv + argc});
    return std::fflush(stdout) == 0 ? status : fail("cannot write to standard output", 1);
  } catch (const eaves::Error& error) {
    return fail(error.what(), error.exit_status());
  } catch (const std::bad_alloc&) {
    return fail("out of memory", 1);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
}
