// The sentences of findings: what is wrong, and what to change in the job's own framework.
#pragma once

#include "evidence.h"

namespace eaves::analysis {

/// One piece of advice, for the users of each framework.
struct Wordings {
  std::string_view pytorch;
  std::string_view tensorflow;
  std::string_view jax = tensorflow;
};

inline std::string_view in_terms_of(Framework framework, const Wordings& wordings) {
  switch (framework) {
    case Framework::PyTorch: return wordings.pytorch;
    case Framework::TensorFlow: return wordings.tensorflow;
    case Framework::Jax: return wordings.jax;
  }
  return {};
}

struct Explanation {
  std::string message;
  std::string advice;
};
Explanation explain(const Problem& problem, const JobStep& step);

}  // namespace eaves::analysis
