// Elementary functions for the CPU and CUDA kernels alike. They have no branch and no library call,
// so that a compiler vectorises the loops around them.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define FASTSOD_SHARED __host__ __device__ inline
#else
#define FASTSOD_SHARED inline __attribute__((always_inline))
#endif

namespace fastsod {

template <class T>
FASTSOD_SHARED T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
FASTSOD_SHARED T greater(T a, T b) {
  return b > a ? b : a;
}

FASTSOD_SHARED int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

FASTSOD_SHARED int64_t round_up(int64_t count, int64_t size) {
  return divide_up(count, size) * size;
}

template <class To, class From>
FASTSOD_SHARED To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// One bit for each of up to 64 boolean bytes.
FASTSOD_SHARED uint64_t pack_flags(const uint8_t* flags, int64_t count) {
  constexpr uint64_t kLowSeven = 0x7F7F7F7F7F7F7F7Full;
  uint64_t bits = 0;
  int index = 0;
  for (; index < 64 && index + 8 <= count; index += 8) {
    uint64_t bytes;
    memcpy(&bytes, flags + index, 8);
    const uint64_t is_set = (((bytes & kLowSeven) + kLowSeven) | bytes) & ~kLowSeven;
    bits |= (is_set * 0x0002040810204081ull >> 56) << index;  // gathers the eight top bits
  }
  for (; index < 64 && index < count; ++index) bits |= uint64_t{flags[index] != 0} << index;
  return bits;
}

constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits

// e^x for x <= 0, to about one unit in the last place; NaN stays NaN. Results below 1e-30 become
// zero, because their products would be subnormal, which is very slow on some processors.
FASTSOD_SHARED float exp_nonpositive(float x) {
  const float shifted = x * 1.44269504f + kRounder;
  const float twos = shifted - kRounder;
  const float r = (x - twos * 0.693359375f) + twos * 2.12194440e-4f;  // ln 2, in two parts
  float series = 1.f / 5040;
  series = series * r + 1.f / 720;
  series = series * r + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.f;
  series = series * r + 1.f;
  const float power = same_bits<float>((same_bits<uint32_t>(shifted) + 127) << 23);
  return x < -69.f ? 0.f : series * power;
}

// ln(1 + u) for u in [0, 1], as 2 atanh(u / (2 + u)).
FASTSOD_SHARED float log1p_unit(float u) {
  const float s = u / (2 + u), square = s * s;
  float series = 1.f / 13;
  series = series * square + 1.f / 11;
  series = series * square + 1.f / 9;
  series = series * square + 1.f / 7;
  series = series * square + 1.f / 5;
  series = series * square + 1.f / 3;
  return 2 * s * (series * square + 1);
}

}  // namespace fastsod
