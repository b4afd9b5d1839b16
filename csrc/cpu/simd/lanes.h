// Vectors to and from fp32, bf16 or byte memory. Only the first `count` lanes are touched, and the
// others read as zero. No file outside this folder uses an intrinsic.
#pragma once

#if defined(__AVX512F__)
#include "cpu/simd/avx512.h"
#elif defined(__AVX2__) && !defined(FASTSOD_EMULATE_AVX512BF16)
#include "cpu/simd/avx2.h"
#elif defined(__aarch64__) && !defined(FASTSOD_EMULATE_AVX512BF16)
#include "cpu/simd/neon.h"
#else
#include "cpu/simd/generic.h"
#endif
#ifdef __AVX512BF16__
#include "cpu/simd/avx512bf16.h"
#else
#include "cpu/simd/generic_bf16.h"
#endif

namespace fastsod {

using isa::paired;

// Lambdas in the innermost loops must dissolve into them.
#define FASTSOD_INLINE __attribute__((always_inline))

template <class Packed, class Element>
FASTSOD_SHARED Packed read_lanes(const Element* source, int64_t count) {
  Packed whole;
  if (__builtin_expect(count >= kLanes, 1)) return memcpy(&whole, source, sizeof whole), whole;
  return isa::read_first<Packed>(source, count);
}

template <class Packed, class Element>
FASTSOD_SHARED void write_lanes(Packed values, Element* target, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return void(memcpy(target, &values, sizeof values));
  isa::write_first(values, target, count);
}

FASTSOD_SHARED Vector load(const float* source, int64_t count = kLanes) {
  return (Vector)read_lanes<Words>(source, count);
}

FASTSOD_SHARED Vector load(const Bfloat* source, int64_t count = kLanes) {
  return (Vector)(isa::to_words(read_lanes<Halves>(source, count)) << 16);
}

FASTSOD_SHARED Words load(const uint8_t* source, int64_t count) {
  return isa::to_words(read_lanes<Bytes>(source, count));
}

FASTSOD_SHARED void store(Vector values, float* target, int64_t count = kLanes) {
  write_lanes((Words)values, target, count);
}

FASTSOD_SHARED void store(Vector values, Bfloat* target, int64_t count = kLanes) {
  write_lanes(isa::to_bfloat(values), target, count);
}

// With `others` in the lanes from `count` on.
FASTSOD_SHARED Vector only_first(Vector values, int64_t count, float others = 0) {
  Vector places;
  for (int lane = 0; lane < kLanes; ++lane) places[lane] = lane;
  return count >= kLanes ? values : places < float(count) ? values : Vector{} + others;
}

template <class Fold>
FASTSOD_SHARED float fold_lanes(Vector values, Fold fold) {
  alignas(64) float lanes[kLanes];
  store(values, lanes);
#pragma GCC unroll 4
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for_lanes(half, [&](int64_t i) { lanes[i] = fold(lanes[i], lanes[i + half]); });
  }
  return lanes[0];
}

// Calls visit(at, count) for each vector of a pixel. For whole ones the compiler knows the count.
template <class Visit>
FASTSOD_SHARED void for_channels(int64_t channels, Visit visit) {
  int64_t at = 0;
  for (; at + kLanes <= channels; at += kLanes) visit(at, int64_t{kLanes});
  if (at < channels) visit(at, channels - at);
}

}  // namespace fastsod
