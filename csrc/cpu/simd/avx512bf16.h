// Rounding to bf16 and multiplying it, in hardware. generic_bf16.h has the same.
#pragma once

#include <immintrin.h>

#include "cpu/simd/vectors.h"

namespace fastsod::isa {

FASTSOD_SHARED Halves to_bfloat(Vector values) { return (Halves)_mm512_cvtneps_pbh(values); }

// Two bf16 in each lane, as the micro-kernel multiplies them.
FASTSOD_SHARED Vector paired(Vector low, Vector high) {
  const Words order = Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001;
  const __m512i both = (__m512i)_mm512_cvtne2ps_pbh(high, low);
  return (Vector)_mm512_maskz_permutexvar_epi16(~0u, (__m512i)(order + (16 << 16)), both);
}

// Adds both products of the pairs in `left` and in each lane of `right`.
FASTSOD_SHARED void add_pair_products(float left, const Vector& right, Vector& sum) {
  sum = _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_ps(left), (__m512bh)right);
}

}  // namespace fastsod::isa
