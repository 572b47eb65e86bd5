// Each command is defined in the file of its name.
#pragma once

#include "command.h"

namespace eaves::cli {

Command analyze_command();
Command cluster_command();
Command collective_command();
Command compare_command();
Command mask_command();
Command completion_command();
Command demo_command();
Command estimate_command();
Command graph_command();
Command machine_command();
Command memory_command();
Command plan_command();
Command profile_command();
Command sweep_command();
Command tune_command();
Command verify_command();
Command whatif_command();

/// In the order of the help. Defined in main.cpp.
std::vector<Command> all_commands();

}  // namespace eaves::cli
