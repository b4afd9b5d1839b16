// Rounding to bf16 and multiplying it, in integer and fp32 instructions.
#pragma once

#include "cpu/simd/vectors.h"

namespace fastsod::isa {

// `bfloat_bits` of each lane.
FASTSOD_SHARED Words rounded_bits(Vector values) {
  const Words bits = (Words)values;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

FASTSOD_SHARED Halves to_bfloat(Vector values) {
  return __builtin_convertvector(rounded_bits(values), Halves);
}

// Two bf16 in each lane, as the micro-kernel multiplies them.
FASTSOD_SHARED Vector paired(Vector low, Vector high) {
  return (Vector)(rounded_bits(low) | rounded_bits(high) << 16);
}

// Adds both products of the pairs in `left` and in each lane of `right`.
FASTSOD_SHARED void add_pair_products(float left, const Vector& right, Vector& sum) {
  const uint32_t word = same_bits<uint32_t>(left);
  sum += same_bits<float>(word & 0xFFFF0000u) * (Vector)((Words)right & 0xFFFF0000u);
  sum += same_bits<float>(word << 16) * (Vector)((Words)right << 16);
}

}  // namespace fastsod::isa
