// The steps for which AVX-512 has instructions that compilers do not find. generic.h has the same.
#pragma once

#include <immintrin.h>

#include "cpu/simd/vectors.h"

namespace fastsod::isa {

// The first `count` lanes, which are fewer than all; the others are zero.
template <class Packed, class Element>
FASTSOD_SHARED Packed read_first(const Element* source, int64_t count) {
  const __mmask16 mask = (1u << count) - 1;
  if constexpr (sizeof(Element) == 4) return (Packed)_mm512_maskz_loadu_ps(mask, source);
  if constexpr (sizeof(Element) == 2) return (Packed)_mm256_maskz_loadu_epi16(mask, source);
  if constexpr (sizeof(Element) == 1) return (Packed)_mm_maskz_loadu_epi8(mask, source);
}

template <class Packed, class Element>
FASTSOD_SHARED void write_first(Packed values, Element* target, int64_t count) {
  const __mmask16 mask = (1u << count) - 1;
  if constexpr (sizeof(Element) == 4) _mm512_mask_storeu_ps(target, mask, (__m512)values);
  if constexpr (sizeof(Element) == 2) _mm256_mask_storeu_epi16(target, mask, (__m256i)values);
  if constexpr (sizeof(Element) == 1) _mm_mask_storeu_epi8(target, mask, (__m128i)values);
}

// GCC 12 would convert these in two halves.
FASTSOD_SHARED Words to_words(Halves halves) {
  return (Words)_mm512_maskz_cvtepu16_epi32(0xFFFF, (__m256i)halves);
}
FASTSOD_SHARED Words to_words(Bytes bytes) {
  return (Words)_mm512_maskz_cvtepu8_epi32(0xFFFF, (__m128i)bytes);
}

FASTSOD_SHARED Vector fused_multiply_add(float left, Vector right, Vector sum) {
  return _mm512_fmadd_ps(_mm512_set1_ps(left), right, sum);
}

FASTSOD_SHARED Vector at_least(Vector x, Vector low) { return _mm512_maskz_max_ps(0xFFFF, low, x); }
FASTSOD_SHARED Vector at_most(Vector x, Vector high) {
  return _mm512_maskz_min_ps(0xFFFF, high, x);
}

FASTSOD_SHARED Vector look_up(Vector table, Words places) {
  return _mm512_maskz_permutexvar_ps(0xFFFF, (__m512i)places, table);
}

FASTSOD_SHARED void pause() { _mm_pause(); }

}  // namespace fastsod::isa
