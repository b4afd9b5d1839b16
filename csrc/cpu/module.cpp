// The Python module. setup.py builds this folder once for each instruction set, as a module of its
// own, so that the linker cannot mix one build's instructions into another's.
#include <string>

#include "common/bindings.h"
#include "cpu/kernels.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace fastsod {
namespace {

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
#ifdef FASTSOD_BUILDS_AVX512BF16
      if (__builtin_cpu_supports("avx512bf16")) names.push_back("avx512bf16");
#endif
      names.push_back("avx512");
    }
    names.push_back("avx2");
  }
#endif
  names.push_back("portable");
  return names;
}

// glibc returns each large freed block to the system, so a training step pays a page fault for
// every page of its activations. This makes the process keep them.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);  // never
#endif
}

}  // namespace

PYBIND11_MODULE(FASTSOD_MODULE, module) {
  expose(module, "instruction_sets", instruction_sets);
  expose(module, "keep_freed_memory", keep_freed_memory);
  expose(module, "multiply_in_registers", multiply_in_registers);
  expose(module, "attention_forward", attention_forward);
  expose(module, "attention_backward", attention_backward);
  expose(module, "wgi_forward", wgi_forward);
  expose(module, "wgi_backward", wgi_backward);
  expose(module, "ranking_forward", ranking_forward);
  expose(module, "ranking_backward", ranking_backward);
  expose(module, "metrics", metrics);
  expose(module, "score_confusions", score_confusions);
  expose(module, "resize_levels", resize_levels);
  expose(module, "packed_filter_words", packed_filter_words);
  expose(module, "pack_filter", pack_filter);
  expose(module, "convolve", convolve);
  expose(module, "filter_gradient", filter_gradient);
  expose(module, "find_statistics", find_statistics);
  expose(module, "normalise", normalise);
  expose(module, "normalise_backward", normalise_backward);
  expose(module, "max_pool", max_pool);
  expose(module, "max_pool_backward", max_pool_backward);
  expose(module, "resample", resample);
}

}  // namespace fastsod
