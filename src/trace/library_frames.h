#pragma once

#include <string_view>

namespace eaves::trace {

/// Whether a frame of PyTorch's Python tracer, such as "train.py(12): main", is in the user's own code. The tracer
/// strips the folders of `sys.path` from paths, so the standard library and the usual packages are known by name.
bool is_users_frame(std::string_view frame);

}  // namespace eaves::trace
