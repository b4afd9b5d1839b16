// Pictures of one to four channels, on their way to a network and back.
#include <algorithm>

#include "cpu/runtime/resampling.h"

namespace fastsod {
namespace {

FASTSOD_SHARED Vector read(const float* values, int64_t count) { return load(values, count); }
FASTSOD_SHARED Vector read(const uint8_t* levels, int64_t count) {
  typedef int32_t Integers __attribute__((vector_size(4 * kLanes)));
  return __builtin_convertvector((Integers)load(levels, count), Vector);
}

template <class Value>
void mix_rows(const Value* rows, int64_t length, const float* weights, int64_t span, float* mixed) {
  int64_t first = 0;
  for (; first + 4 * kLanes <= length; first += 4 * kLanes) {
    Vector sums[4] = {};
    for (int64_t tap = 0; tap < span; ++tap) {
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) {
        sums[part] += weights[tap] * read(rows + tap * length + first + part * kLanes, kLanes);
      }
    }
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) store(sums[part], mixed + first + part * kLanes);
  }
  for (; first < length; first += kLanes) {
    Vector sum{};
    for (int64_t tap = 0; tap < span; ++tap) {
      sum += weights[tap] * read(rows + tap * length + first, length - first);
    }
    store(sum, mixed + first, length - first);
  }
}

// A pixel is one short vector, whose spare lanes the next pixel overwrites. Four go together.
void mix_columns(const float* row, int64_t channels, const Filter& across, float* mixed) {
  const int64_t span = across.span, width = across.firsts.size();
  const auto mix = [&](int64_t x, auto count) FASTSOD_INLINE {
    constexpr int kCount = decltype(count)::value;
    Quad sums[kCount] = {};
    const float *pixels[kCount], *weights = across.weights.data() + x * span;
    for (int i = 0; i < kCount; ++i) pixels[i] = row + across.firsts[x + i] * channels;
    for (int64_t tap = 0; tap < span; ++tap) {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        sums[i] +=
            weights[i * span + tap] * *reinterpret_cast<const Quad*>(pixels[i] + tap * channels);
      }
    }
    for (int i = 0; i < kCount; ++i) *reinterpret_cast<Quad*>(mixed + (x + i) * channels) = sums[i];
  };
  int64_t x = 0;
  for (; x + 4 <= width; x += 4) mix(x, std::integral_constant<int, 4>{});
  for (; x < width; ++x) mix(x, std::integral_constant<int, 1>{});
}

void write_row(const float* values, int64_t length, bool are_levels, Picture target, int64_t y) {
  if (target.is_bytes) {
    uint8_t* row = static_cast<uint8_t*>(target.data) + y * length;
    return for_lanes(length,
                     [=](int64_t i) { row[i] = same_bits<uint32_t>(values[i] + kRounder); });
  }
  float* row = static_cast<float*>(target.data) + y * length;
  if (!are_levels) return void(std::copy_n(values, length, row));
  for_lanes(length, [=](int64_t i) { row[i] = (values[i] + kRounder - kRounder) / 255; });
}

}  // namespace

void shrink(Picture source, Picture target, int64_t channels, int64_t resampling, int threads) {
  const Filter down(source.size.height, target.size.height, Resampling(resampling));
  const Filter across(source.size.width, target.size.width, Resampling(resampling));
  const int64_t length = source.size.width * channels, narrow = target.size.width * channels;
  share_rows(target.size.height, length * down.span, threads, [&](Range rows, int64_t) {
    float *mixed = thread_scratch(length + narrow + 8), *result = mixed + length + 4;
    std::fill_n(mixed + length, 4, 0.f);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const auto mix = [&](const auto* values) {
        mix_rows(values + down.firsts[y] * length, length, &down.weights[y * down.span], down.span,
                 mixed);
      };
      source.is_bytes ? mix(static_cast<const uint8_t*>(source.data))
                      : mix(static_cast<const float*>(source.data));
      mix_columns(mixed, channels, across, result);
      write_row(result, narrow, source.is_bytes, target, y);
    }
  });
}

void enlarge(const float* map, Size from, float* out, Size to, int threads) {
  for_enlarged_rows(map, 1, from, to, threads, [=](int64_t y, auto value) FASTSOD_INLINE {
    for_channels(to.width, [=](int64_t x, int64_t count) FASTSOD_INLINE {
      store(value(0, x), out + y * to.width + x, count);
    });
  });
}

}  // namespace fastsod
