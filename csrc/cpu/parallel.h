// Threading. With OpenMP the kernels share torch's thread pool; without it they start their own.
#pragma once

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "common/elementary.h"

namespace fastsod {

// Calls task(0) to task(count - 1), each on whichever thread is free.
template <class Task>
void parallel_for(int threads, int64_t count, Task task) {
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (int64_t index; (index = next++) < count;) task(index);
    } catch (...) {  // Leaving a thread, an exception would end the process.
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  if (threads < 2 || count < 2) {
    work();
  } else {
#ifdef _OPENMP
#pragma omp parallel num_threads(threads)
    work();
#else
    std::vector<std::thread> helpers;
    for (int helper = 1; helper < lesser<int64_t>(threads, count); ++helper) {
      helpers.emplace_back(work);
    }
    work();
    for (std::thread& helper : helpers) helper.join();
#endif
  }
  if (failure) std::rethrow_exception(failure);
}

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// Part `part` of [0, count) cut into `parts` nearly equal ones, at multiples of `grain`.
inline Range share(int64_t count, int64_t part, int64_t parts, int64_t grain = 1) {
  const int64_t grains = divide_up(count, grain);
  return {lesser(count, grains * part / parts * grain),
          lesser(count, grains * (part + 1) / parts * grain)};
}

// Calls visit(block) for nearly equal blocks of `range`. `largest` is a multiple of `grain`.
template <class Visit>
void for_blocks(Range range, int64_t largest, int64_t grain, Visit visit) {
  const int64_t blocks = divide_up(range.size(), largest);
  for (int64_t index = 0; index < blocks; ++index) {
    const Range block = share(range.size(), index, blocks, grain);
    visit(Range{range.begin + block.begin, range.begin + block.end});
  }
}

}  // namespace fastsod
