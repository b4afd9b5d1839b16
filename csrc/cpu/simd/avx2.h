// The steps for which AVX2 has instructions that compilers do not find. generic.h has the same.
#pragma once

#include <immintrin.h>

#include "cpu/simd/vectors.h"

namespace fastsod::isa {

FASTSOD_SHARED __m256i first_lanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// The first `count` lanes, which are fewer than all; the others are zero.
template <class Packed, class Element>
FASTSOD_SHARED Packed read_first(const Element* source, int64_t count) {
  if constexpr (sizeof(Element) == 4) {
    return (Packed)_mm256_maskload_ps(reinterpret_cast<const float*>(source), first_lanes(count));
  } else {
    return copy_first<Packed>(source, count);
  }
}

// A masked store takes some 40 steps on AMD's processors, so it goes by halves.
template <class Packed, class Element>
FASTSOD_SHARED void write_first(Packed values, Element* target, int64_t count) {
  const Packed part = values;
  const char* from = reinterpret_cast<const char*>(&part);
#pragma GCC unroll 3
  for (int piece = 4; piece > 0; piece /= 2) {
    if (!(count & piece)) continue;
    memcpy(target, from, piece * sizeof(Element));
    target += piece, from += piece * sizeof(Element);
  }
}

FASTSOD_SHARED Words to_words(Halves halves) {
  return (Words)_mm256_cvtepu16_epi32((__m128i)halves);
}
FASTSOD_SHARED Words to_words(Bytes bytes) {
  return (Words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(same_bits<int64_t>(bytes)));
}

FASTSOD_SHARED Vector fused_multiply_add(float left, Vector right, Vector sum) {
  return _mm256_fmadd_ps(_mm256_set1_ps(left), right, sum);
}

FASTSOD_SHARED Vector at_least(Vector x, Vector low) { return _mm256_max_ps(low, x); }
FASTSOD_SHARED Vector at_most(Vector x, Vector high) { return _mm256_min_ps(high, x); }

FASTSOD_SHARED Vector look_up(Vector table, Words places) {
  return _mm256_permutevar8x32_ps(table, (__m256i)places);
}

FASTSOD_SHARED void pause() { _mm_pause(); }

}  // namespace fastsod::isa
