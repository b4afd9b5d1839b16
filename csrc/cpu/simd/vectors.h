// The build's vector type, scratch memory, and copies of small matrices.
#pragma once

#include <array>
#include <memory>
#include <new>
#include <type_traits>

#include "common/elementary.h"

namespace fastsod {

// FASTSOD_EMULATE_AVX512BF16 gives any processor that build's shapes and rounding, for tests.
#if defined(__AVX512F__) || defined(FASTSOD_EMULATE_AVX512BF16)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

// Typedefs, because Clang ignores the alignment in an alias declaration. `auto` drops it too.
typedef float Vector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));
typedef uint8_t Bytes __attribute__((vector_size(kLanes)));

// Whether matrix products take bf16 as it is, two to a lane.
#if defined(__AVX512BF16__) || defined(FASTSOD_EMULATE_AVX512BF16)
constexpr bool kMultipliesBfloat = true;
#else
constexpr bool kMultipliesBfloat = false;
#endif

// A row stride for scratch matrices: an odd number of cache lines, so that a walk down a column
// visits every cache set and not the same few.
constexpr int64_t padded_stride(int64_t columns) { return ((columns + 15) / 16 | 1) * 16; }

// Uninitialised floats, aligned to a cache line.
class Buffer {
 public:
  explicit Buffer(int64_t count) : data_(new (kAlignment) float[count]) {}
  float* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(float* data) const { operator delete[](data, kAlignment); }
  };
  std::unique_ptr<float[], Free> data_;
};

// This thread's scratch memory, which outlives the call: fresh pages would cost more than its work.
inline float* thread_scratch(int64_t count) {
  thread_local Buffer buffer(0);
  thread_local int64_t size = 0;
  if (count > size) buffer = Buffer(count), size = count;
  return buffer.data();
}

template <class Packed, class Element>
FASTSOD_SHARED Packed copy_first(const Element* source, int64_t count) {
  Packed part{};
  memcpy(&part, source, count * sizeof(Element));
  return part;
}

// The upper half of a float.
struct Bfloat {
  uint16_t bits;
};

inline float widen(float value) { return value; }
inline float widen(Bfloat value) { return same_bits<float>(uint32_t{value.bits} << 16); }

// The nearest bf16, ties to even. A NaN survives if its lower half is zero, as that of every NaN
// made by arithmetic on bf16 inputs is.
inline uint32_t bfloat_bits(float value) {
  const uint32_t bits = same_bits<uint32_t>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline void narrow(float value, float& target) { target = value; }
inline void narrow(float value, Bfloat& target) { target.bits = uint16_t(bfloat_bits(value)); }

// Calls visit(i) for i below `count`. The calls must be independent, and become vector operations.
template <class Visit>
FASTSOD_SHARED void for_lanes(int64_t count, Visit visit) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) visit(i);
}

template <class Source>
void copy_matrix(const Source* source, int64_t source_stride, int64_t rows, int64_t columns,
                 float* target, int64_t stride) {
  for (int64_t row = 0; row < rows; ++row, source += source_stride, target += stride) {
    for_lanes(columns, [=](int64_t i) { target[i] = widen(source[i]); });
  }
}

// `rows` and `columns` are the source's.
template <class Source>
void transpose(const Source* source, int64_t source_stride, int64_t rows, int64_t columns,
               float* target, int64_t stride) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4, source += 4 * source_stride) {
    int64_t column = 0;
    for (; column + 4 <= columns; column += 4) {
      const auto quad = [=](int index) {
        const Source* from = source + index * source_stride + column;
        return Quad{widen(from[0]), widen(from[1]), widen(from[2]), widen(from[3])};
      };
      const Quad a = quad(0), b = quad(1), c = quad(2), d = quad(3);
      const Quad ab_low{a[0], b[0], a[1], b[1]}, ab_high{a[2], b[2], a[3], b[3]};
      const Quad cd_low{c[0], d[0], c[1], d[1]}, cd_high{c[2], d[2], c[3], d[3]};
      const auto put = [=](int index, Quad values) {
        *reinterpret_cast<Quad*>(target + (column + index) * stride + row) = values;
      };
      put(0, Quad{ab_low[0], ab_low[1], cd_low[0], cd_low[1]});
      put(1, Quad{ab_low[2], ab_low[3], cd_low[2], cd_low[3]});
      put(2, Quad{ab_high[0], ab_high[1], cd_high[0], cd_high[1]});
      put(3, Quad{ab_high[2], ab_high[3], cd_high[2], cd_high[3]});
    }
    for (; column < columns; ++column) {
      for (int index = 0; index < 4; ++index) {
        target[column * stride + row + index] = widen(source[index * source_stride + column]);
      }
    }
  }
  for (; row < rows; ++row, source += source_stride) {
    for (int64_t column = 0; column < columns; ++column) {
      target[column * stride + row] = widen(source[column]);
    }
  }
}

// Sums down each column. terms(row, column) gives an array of kCount values, and take(column,
// which, sum) gets the totals.
template <int kCount, class Terms, class Take>
FASTSOD_SHARED void sum_columns(int64_t rows, int64_t columns, Terms terms, Take take) {
  constexpr int64_t kChunk = (kCount == 1 ? 8 : 2) * kLanes;  // what fits the registers
  const auto sum_chunk = [=](int64_t first, int64_t count) __attribute__((always_inline)) {
    float sums[kCount][kChunk] = {};
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < count; ++i) {
        const std::array<float, kCount> values = terms(row, first + i);
        for (int which = 0; which < kCount; ++which) sums[which][i] += values[which];
      }
    }
    for (int which = 0; which < kCount; ++which) {
      for (int64_t i = 0; i < count; ++i) take(first + i, which, sums[which][i]);
    }
  };
  int64_t first = 0;
  for (; first + kChunk <= columns; first += kChunk) sum_chunk(first, kChunk);
  if (first < columns) sum_chunk(first, columns - first);
}

inline float dot(const float* a, const float* b, int64_t count) {
  Vector sums[4] = {};  // independent, so that the additions overlap
  const auto product = [=](int64_t at, Vector& sum) {
    sum += *reinterpret_cast<const Vector*>(a + at) * *reinterpret_cast<const Vector*>(b + at);
  };
  int64_t at = 0;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
    for (int part = 0; part < 4; ++part) product(at + part * kLanes, sums[part]);
  }
  for (; at + kLanes <= count; at += kLanes) product(at, sums[0]);
  const Vector lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  Quad quad{};
  for (int part = 0; part < kLanes / 4; ++part) quad += reinterpret_cast<const Quad*>(&lanes)[part];
  float total = (quad[0] + quad[2]) + (quad[1] + quad[3]);
  for (; at < count; ++at) total += a[at] * b[at];
  return total;
}

inline void add_scaled(float factor, const float* source, int64_t count, float* target) {
  for_lanes(count, [=](int64_t i) { target[i] += factor * source[i]; });
}

}  // namespace fastsod
