// Vectors of a pixel's channels, to and from fp32 or bf16 memory. Only the first `count` lanes are
// touched, and the others read as zero.
#pragma once

#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/vectors.h"

#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace fastsod {

typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));
typedef uint8_t Bytes __attribute__((vector_size(kLanes)));

// Lambdas in the innermost loops must dissolve into them.
#define FASTSOD_INLINE __attribute__((always_inline))

template <class Packed, class Element>
FASTSOD_SHARED Packed read_lanes(const Element* source, int64_t count) {
  Packed whole;
  if (__builtin_expect(count >= kLanes, 1)) return memcpy(&whole, source, sizeof whole), whole;
#ifdef __AVX512F__
  const __mmask16 mask = (1u << count) - 1;
  if constexpr (sizeof(Element) == 4) return (Packed)_mm512_maskz_loadu_ps(mask, source);
  if constexpr (sizeof(Element) == 2) return (Packed)_mm256_maskz_loadu_epi16(mask, source);
  if constexpr (sizeof(Element) == 1) return (Packed)_mm_maskz_loadu_epi8(mask, source);
#else
  Packed part{};
  memcpy(&part, source, count * sizeof(Element));
  return part;
#endif
}

template <class Packed, class Element>
FASTSOD_SHARED void write_lanes(Packed values, Element* target, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return void(memcpy(target, &values, sizeof values));
#ifdef __AVX512F__
  const __mmask16 mask = (1u << count) - 1;
  if constexpr (sizeof(Element) == 4) _mm512_mask_storeu_ps(target, mask, (__m512)values);
  if constexpr (sizeof(Element) == 2) _mm256_mask_storeu_epi16(target, mask, (__m256i)values);
  if constexpr (sizeof(Element) == 1) _mm_mask_storeu_epi8(target, mask, (__m128i)values);
#else
  const Packed part = values;
  memcpy(target, &part, count * sizeof(Element));
#endif
}

FASTSOD_SHARED Vector load(const float* source, int64_t count = kLanes) {
  return (Vector)read_lanes<Words>(source, count);
}

FASTSOD_SHARED Vector load(const Bfloat* source, int64_t count = kLanes) {
  const Halves halves = read_lanes<Halves>(source, count);
#ifdef __AVX512F__  // GCC 12 would convert it in two halves.
  return (Vector)((Words)_mm512_maskz_cvtepu16_epi32(0xFFFF, (__m256i)halves) << 16);
#else
  return (Vector)(__builtin_convertvector(halves, Words) << 16);
#endif
}

FASTSOD_SHARED Words load(const uint8_t* source, int64_t count) {
  const Bytes bytes = read_lanes<Bytes>(source, count);
#ifdef __AVX512F__
  return (Words)_mm512_maskz_cvtepu8_epi32(0xFFFF, (__m128i)bytes);
#else
  return __builtin_convertvector(bytes, Words);
#endif
}

// `bfloat_bits` of each lane.
FASTSOD_SHARED Words rounded_bits(Vector values) {
  const Words bits = (Words)values;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

FASTSOD_SHARED void store(Vector values, float* target, int64_t count = kLanes) {
  write_lanes((Words)values, target, count);
}

FASTSOD_SHARED void store(Vector values, Bfloat* target, int64_t count = kLanes) {
#ifdef __AVX512BF16__
  write_lanes((Halves)_mm512_cvtneps_pbh(values), target, count);
#else
  write_lanes(__builtin_convertvector(rounded_bits(values), Halves), target, count);
#endif
}

// Two bf16 in each lane, as the micro-kernel multiplies them.
FASTSOD_SHARED Vector paired(Vector low, Vector high) {
#ifdef __AVX512BF16__
  const Words order = Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001;
  const __m512i both = (__m512i)_mm512_cvtne2ps_pbh(high, low);
  return (Vector)_mm512_maskz_permutexvar_epi16(~0u, (__m512i)(order + (16 << 16)), both);
#else
  return (Vector)(rounded_bits(low) | rounded_bits(high) << 16);
#endif
}

FASTSOD_SHARED Vector activate(Vector x, float slope, bool is_hard_swish) {
  if (is_hard_swish) return x * (x < -3 ? Vector{} : x > 3 ? Vector{} + 1 : x * (1.f / 6) + 0.5f);
  return x < 0 ? x * slope : x;
}

// Calls work(Element{}) for the type of a map's values.
template <class Work>
void with_element(bool is_bfloat, Work work) {
  is_bfloat ? work(Bfloat{}) : work(float{});
}

// Below this many values, waking another thread costs more than it saves.
constexpr int64_t kValuesPerThread = 1 << 15;

// Calls visit(rows, worker) for nearly equal shares of `count` rows, each of `values` values.
template <class Visit>
void share_rows(int64_t count, int64_t values, int threads, Visit visit) {
  const int64_t workers = lesser<int64_t>(threads, count * values / kValuesPerThread + 1);
  parallel_for(threads, workers,
               [&](int64_t worker) { visit(share(count, worker, workers), worker); });
}

// Calls visit(offset, at, count) for every vector of a map.
template <class Visit>
void for_vectors(PixelSizes sizes, int threads, Visit visit) {
  share_rows(sizes.pixels, sizes.channels, threads, [=](Range pixels, int64_t) {
    const Visit own = visit;  // whose captures no store can then alias
    const int64_t channels = sizes.channels;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      for (int64_t at = 0; at < channels; at += kLanes)
        own(pixel * channels + at, at, channels - at);
    }
  });
}

}  // namespace fastsod
