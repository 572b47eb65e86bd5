// A layout as the settings of training frameworks. tests/python/plan/test_settings.py gives them to the real parsers.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eaves/estimate/estimate.h"

namespace eaves::report::estimated {

struct FrameworkSettings {
  std::string_view key;
  std::string_view name;
  std::string_view version;
  std::vector<std::string> flags;  ///< Each with its value, quoted for a shell; or each a Python statement.
  std::vector<std::string> notes;  ///< What is left to the user, and where the framework can only come near.
  const estimate::Prediction* layout = nullptr;  ///< Null if it can run none of the estimate's.
};

FrameworkSettings torchtitan_settings(const estimate::Estimation& estimation, const estimate::Prediction& prediction);
FrameworkSettings megatron_settings(const estimate::Estimation& estimation, const estimate::Prediction& prediction);

/// For the job's framework or, if that is plain PyTorch, for both: the best layout that each can run. Empty for a model
/// with no transformer layers.
std::vector<FrameworkSettings> framework_settings(const estimate::Estimation& estimation);

}  // namespace eaves::report::estimated
