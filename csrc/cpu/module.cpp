// The Python module. setup.py builds this folder once for each instruction set, as a module of its
// own, so that the linker cannot mix one build's instructions into another's.
#include <string>

#include "common/bindings.h"
#include "cpu/kernels.h"

#ifdef __GLIBC__
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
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
// every page of its activations. This makes the process keep them: up to `most_bytes`, or all for
// -1.
void keep_freed_memory([[maybe_unused]] int most_bytes) {
#ifdef __GLIBC__
  mallopt(M_TRIM_THRESHOLD, most_bytes);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // the largest allowed
  if (most_bytes >= 0) return;
  mallopt(M_MMAP_MAX, 0);
  // It also asks for huge pages on the heap's next stretch, which stays untouched until it is used.
  rlimit addresses;
  if (getrlimit(RLIMIT_AS, &addresses) || addresses.rlim_cur != RLIM_INFINITY) return;
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t bytes = lesser<size_t>(size_t{1} << 32, sysconf(_SC_PHYS_PAGES) / 4 * page);
  if (void* stretch = aligned_alloc(page, bytes)) {
    madvise(stretch, bytes, MADV_HUGEPAGE);
    free(stretch);
  }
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
  expose(module, "depthwise", depthwise);
  expose(module, "depthwise_backward", depthwise_backward);
  expose(module, "lstm_gates", lstm_gates);
  expose(module, "lstm_gates_backward", lstm_gates_backward);
}

}  // namespace fastsod
