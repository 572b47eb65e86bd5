#include "eaves/analysis/recording_advice.h"

namespace eaves::analysis {
namespace {

struct RecordingAdvice {
  std::string_view shapes, steps, modules, memory, kernels, ceilings;
};

constexpr RecordingAdvice kPyTorchAdvice{
    .shapes = "record with record_shapes=True, or with `eaves profile`",
    .steps =
        "give the profiler a schedule and call its step(), or record with `eaves profile`; under Nsight Systems, put "
        "an NVTX range named `step` around each",
    .modules = "record with with_stack=True, or with `eaves profile`",
    .memory = "record with profile_memory=True, or with `eaves profile`",
    .kernels = "record with ProfilerActivity.CUDA, or with `eaves profile`",
    .ceilings = "run `eaves machine --json m.json` there and pass --machine m.json, or record with `eaves profile`"};

constexpr RecordingAdvice kTensorFlowAdvice{
    .shapes = "record with `eaves profile`, or with ProfilerOptions(host_tracer_level=3)",
    .steps = R"(put tf.profiler.experimental.Trace("train", step_num=n) around each, or record with `eaves profile`)",
    .modules = "only PyTorch's traces have them",
    .memory = "TensorFlow records it on a GPU, and on a CPU only for oneDNN's large blocks",
    .kernels = "record with device_tracer_level=1, and check that CUPTI can be loaded",
    .ceilings = kPyTorchAdvice.ceilings};

constexpr RecordingAdvice kJaxAdvice{
    .shapes = "record with jax.profiler.trace and enable_hlo_proto left on",
    .steps = R"(put jax.profiler.StepTraceAnnotation("train", step_num=n) around each)",
    .modules = kTensorFlowAdvice.modules,
    .memory = "JAX records it only on a GPU or a TPU, with host tracing on",
    .kernels = "record with device tracing on, and check that CUPTI can be loaded",
    .ceilings = "run `eaves machine --json m.json` there and pass --machine m.json"};

const RecordingAdvice& recording_advice(Framework framework) {
  switch (framework) {
    case Framework::PyTorch: break;
    case Framework::TensorFlow: return kTensorFlowAdvice;
    case Framework::Jax: return kJaxAdvice;
  }
  return kPyTorchAdvice;
}

}  // namespace

std::string_view how_to_record_shapes(Framework framework) { return recording_advice(framework).shapes; }
std::string_view how_to_record_steps(Framework framework) { return recording_advice(framework).steps; }
std::string_view how_to_record_modules(Framework framework) { return recording_advice(framework).modules; }
std::string_view how_to_record_memory(Framework framework) { return recording_advice(framework).memory; }
std::string_view how_to_record_kernels(Framework framework) { return recording_advice(framework).kernels; }
std::string_view how_to_record_ceilings(Framework framework) { return recording_advice(framework).ceilings; }

}  // namespace eaves::analysis
