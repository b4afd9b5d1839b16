// A queue of cache lines that the next piece of work will touch. The micro-kernel asks for one
// every few steps, so that waiting for main memory overlaps its arithmetic.
#pragma once

#include <vector>

#include "cpu/simd/vectors.h"

namespace fastsod {

class Lookahead {
 public:
  static constexpr int64_t kStepsPerLine = 4, kMostTaken = 64;

  void clear() { next_ = size_ = 0; }

  void add(const void* start, int64_t bytes) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(start), first = address / kLine * kLine;
    const int64_t count = divide_up(address + bytes - first, kLine);
    if (size_t(size_ + count + kMostTaken) > lines_.size()) {
      lines_.resize(2 * (size_ + count) + kMostTaken, first);
    }
    uintptr_t* lines = lines_.data() + size_;
    for_lanes(count, [=](int64_t i) { lines[i] = first + i * kLine; });
    size_ += count;
  }

  // The next `count` lines, or null if none is left. Stale ones may follow the last: asking for a
  // line never faults.
  const uintptr_t* take(int64_t count) {
    if (next_ >= size_) return nullptr;
    next_ += count;
    return lines_.data() + next_ - count;
  }

 private:
  static constexpr int64_t kLine = 64;
  std::vector<uintptr_t> lines_;
  int64_t next_ = 0, size_ = 0;
};

}  // namespace fastsod
