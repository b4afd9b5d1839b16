// The steps that differ between instruction sets, in the compilers' own vector types.
#pragma once

#include "cpu/simd/vectors.h"

namespace fastsod::isa {

// The first `count` lanes, which are fewer than all; the others are zero.
template <class Packed, class Element>
FASTSOD_SHARED Packed read_first(const Element* source, int64_t count) {
  return copy_first<Packed>(source, count);
}

template <class Packed, class Element>
FASTSOD_SHARED void write_first(Packed values, Element* target, int64_t count) {
  const Packed part = values;
  memcpy(target, &part, count * sizeof(Element));
}

FASTSOD_SHARED Words to_words(Halves halves) { return __builtin_convertvector(halves, Words); }
FASTSOD_SHARED Words to_words(Bytes bytes) { return __builtin_convertvector(bytes, Words); }

FASTSOD_SHARED Vector fused_multiply_add(float left, Vector right, Vector sum) {
  return sum + left * right;  // in one step only where the processor has one
}

// A NaN in `x` stays.
FASTSOD_SHARED Vector at_least(Vector x, Vector low) { return x < low ? low : x; }
FASTSOD_SHARED Vector at_most(Vector x, Vector high) { return x > high ? high : x; }

// Each lane gets the lane of `table` that it names.
FASTSOD_SHARED Vector look_up(Vector table, Words places) {
  Vector found{};
  for (int lane = 0; lane < kLanes; ++lane) found[lane] = table[places[lane]];
  return found;
}

// Tells the processor that this thread is spinning.
FASTSOD_SHARED void pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace fastsod::isa
