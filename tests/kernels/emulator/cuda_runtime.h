// Just enough of CUDA to run csrc/cuda on a CPU. Blocks run one after another. A block's threads
// are coroutines, each running alone up to the next barrier, so a missing barrier shows as a wrong
// result in one order or the other. The stream argument picks the order: odd runs them backwards.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

struct dim3 {
  unsigned x, y;
  dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

using cudaStream_t = struct Stream*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }
inline cudaError_t cudaGetDeviceCount(int*) { return cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t) {
  memset(memory, value, bytes);
  return cudaSuccess;
}

template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}
inline void __threadfence() {}

namespace emulator {

constexpr size_t kMostThreads = 1024, kStackBytes = 64 * 1024;
inline ucontext_t scheduler, threads[kMostThreads];
inline bool is_finished[kMostThreads];
inline std::function<void()> kernel;

inline void run_thread() {
  kernel();
  is_finished[threadIdx.x] = true;
}

inline void run_block(bool backwards) {
  static const std::unique_ptr<char[]> stacks(new char[kMostThreads * kStackBytes]);
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    getcontext(&threads[thread]);
    threads[thread].uc_stack = {stacks.get() + thread * kStackBytes, 0, kStackBytes};
    threads[thread].uc_link = &scheduler;
    makecontext(&threads[thread], run_thread, 0);
    is_finished[thread] = false;
  }
  for (bool is_running = true; is_running;) {
    is_running = false;
    for (unsigned turn = 0; turn < blockDim.x; ++turn) {
      threadIdx.x = backwards ? blockDim.x - 1 - turn : turn;
      if (!is_finished[threadIdx.x]) swapcontext(&scheduler, &threads[threadIdx.x]);
      is_running |= !is_finished[threadIdx.x];
    }
  }
}

}  // namespace emulator

inline void __syncthreads() { swapcontext(&emulator::threads[threadIdx.x], &emulator::scheduler); }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "too many bytes of kernel arguments");
  gridDim = config->gridDim, blockDim = config->blockDim;
  if (!gridDim.x || !gridDim.y || gridDim.y > 65535 || blockDim.x > emulator::kMostThreads) {
    return cudaErrorInvalidConfiguration;
  }
  emulator::kernel = [&] { kernel(arguments...); };
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
      emulator::run_block(reinterpret_cast<uintptr_t>(config->stream) % 2);
    }
  }
  return cudaSuccess;
}
