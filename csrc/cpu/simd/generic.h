// Partial vectors and widening in the compilers' own vector types, for AVX2, SSE and NEON.
#pragma once

#include "cpu/simd/vectors.h"

namespace fastsod::isa {

// The first `count` lanes, which are fewer than all; the others are zero.
template <class Packed, class Element>
FASTSOD_SHARED Packed read_first(const Element* source, int64_t count) {
  Packed part{};
  memcpy(&part, source, count * sizeof(Element));
  return part;
}

template <class Packed, class Element>
FASTSOD_SHARED void write_first(Packed values, Element* target, int64_t count) {
  const Packed part = values;
  memcpy(target, &part, count * sizeof(Element));
}

FASTSOD_SHARED Words to_words(Halves halves) { return __builtin_convertvector(halves, Words); }
FASTSOD_SHARED Words to_words(Bytes bytes) { return __builtin_convertvector(bytes, Words); }

}  // namespace fastsod::isa
