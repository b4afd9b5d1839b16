// Threading. Beside torch the kernels share its OpenMP pool, and else they use their own team.
#pragma once

#include <atomic>
#include <exception>
#include <vector>

#include "common/elementary.h"
#include "cpu/core/team.h"

// What GCC turns `omp parallel` into. Clang's own OpenMP would start a second pool beside torch's,
// and each pool's spinning would halve the other's speed.
extern "C" void GOMP_parallel(void (*work)(void*), void* context, unsigned threads, unsigned flags);

namespace fastsod {

// Calls task(0) to task(count - 1), each on whichever thread is free.
template <class Task>
void parallel_for(int threads, int64_t count, Task task) {
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto attempt = [&](int64_t index) __attribute__((noinline)) {
    try {
      task(index);
    } catch (...) {  // Leaving a thread, an exception would end the process.
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  if (threads <= 1 || count <= 1) {
    for (int64_t index = 0; index < count; ++index) attempt(index);
#ifdef FASTSOD_GNU_OPENMP
  } else if (!TeamScope::is_active) {
    std::atomic<int64_t> next{0};
    auto work = [&] {
      for (int64_t index; (index = next++) < count;) attempt(index);
    };
    // All of them, because a team of another size than torch's would end and start threads.
    GOMP_parallel([](void* own) { (*static_cast<decltype(work)*>(own))(); }, &work, threads, 0);
#endif
  } else {
    const auto run = [](const void* context, int64_t index) {
      (*static_cast<decltype(&attempt)>(context))(index);
    };
    run_on_team(threads, {count, run, &attempt});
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
  if (range.size() <= 0) return;
  if (range.size() <= largest) return void(visit(range));  // spares small products the divisions
  const int64_t blocks = divide_up(range.size(), largest);
  for (int64_t index = 0; index < blocks; ++index) {
    const Range block = share(range.size(), index, blocks, grain);
    visit(Range{range.begin + block.begin, range.begin + block.end});
  }
}

}  // namespace fastsod
