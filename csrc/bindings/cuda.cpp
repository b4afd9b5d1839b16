#include "bindings/arguments.h"
#include "cuda/kernels.h"

namespace fastsod {
namespace {

// This module has a CUDA runtime of its own, which may need a newer driver than torch's does.
std::string runtime_problem() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

}  // namespace

PYBIND11_MODULE(FASTSOD_MODULE, module) {
  expose(module, "runtime_problem", runtime_problem);
  expose(module, "ranking_forward", ranking_forward);
  expose(module, "ranking_backward", ranking_backward);
  expose(module, "metrics_scratch_bytes", metrics_scratch_bytes);
  expose(module, "metrics", metrics);
}

}  // namespace fastsod
