// Threading. With OpenMP the kernels share torch's thread pool; without it they start their own.
#pragma once

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "common/elementary.h"

namespace fastsod {

// OpenMP's pool is the quicker to wake, but it hangs in a process forked after its first use.
enum class Pool { kOpenMp, kOwn };

// Runs `work` on up to `threads` threads at once, of which `useful` can be kept busy.
template <class Work>
void run_together(int threads, int64_t useful, [[maybe_unused]] Pool pool, const Work& work) {
#ifdef _OPENMP
  if (pool == Pool::kOpenMp && useful > 1) {
    // All of them, because a team of another size than torch's would end and start threads.
#pragma omp parallel num_threads(threads)
    work();
    return;
  }
#endif
  std::vector<std::thread> helpers;
  for (int helper = 1; helper < lesser<int64_t>(threads, useful); ++helper) {
    helpers.emplace_back(work);
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

// Calls task(0) to task(count - 1), each on whichever thread is free.
template <class Task>
void parallel_for(int threads, int64_t count, Task task, Pool pool = Pool::kOpenMp) {
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  run_together(threads, count, pool, [&] {
    try {
      for (int64_t index; (index = next++) < count;) task(index);
    } catch (...) {  // Leaving a thread, an exception would end the process.
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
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
  if (range.size() <= 0) return;
  if (range.size() <= largest) return void(visit(range));  // spares small products the divisions
  const int64_t blocks = divide_up(range.size(), largest);
  for (int64_t index = 0; index < blocks; ++index) {
    const Range block = share(range.size(), index, blocks, grain);
    visit(Range{range.begin + block.begin, range.begin + block.end});
  }
}

}  // namespace fastsod
