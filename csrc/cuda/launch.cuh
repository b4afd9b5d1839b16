// Launching, and the sum over a thread block.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/elementary.h"

namespace fastsod {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("a fastsod CUDA kernel failed: ") +
                             cudaGetErrorString(status));
  }
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 blocks, unsigned threads, cudaStream_t stream,
            const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = dim3(threads);
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Every thread's `value` added in a fixed order. All threads of the block must call it.
template <int kThreads, class T>
__device__ T block_sum(T value) {
  __shared__ T partial[kThreads];
  __syncthreads();  // An earlier call's total may still be being read.
  partial[threadIdx.x] = value;
  for (unsigned span = kThreads / 2; span > 0; span /= 2) {
    __syncthreads();
    if (threadIdx.x < span) partial[threadIdx.x] += partial[threadIdx.x + span];
  }
  __syncthreads();
  return partial[0];
}

}  // namespace fastsod
