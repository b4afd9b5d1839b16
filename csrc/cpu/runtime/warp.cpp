// Training's zoom, crop, rotation and mirroring. fastsod/data/warping.py has the reference.
#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

constexpr int64_t kRun = 256;  // pixels of a row

// The two neighbours along an axis of `length`, for a place from -1 to 1. The border is repeated.
struct Between {
  int32_t first;
  float share;  // of the second

  FASTSOD_SHARED Between(float place, int32_t length) {
    const float inside = lesser(greater(0.f, ((place + 1) * length - 1) / 2), length - 1.f);
    first = lesser(int32_t(inside), length - 2), share = inside - first;
  }
};

// A pixel is one word: four bytes, or a float.
template <bool kIsBytes>
void warp_run(const uint32_t* image, Size size, const float* view, int64_t side, int64_t y,
              Range columns, float* out) {
  alignas(64) int32_t corners[kRun];
  alignas(64) float rights[kRun], lows[kRun];
  alignas(64) uint32_t above[2 * kRun], below[2 * kRun];
  const int32_t height = size.height, width = size.width, first = columns.begin;
  const float step = 2.f / side, start = step / 2 - 1, down = start + y * step;
  const float x_slope = view[0], x_shift = down * view[1] + view[2];
  const float y_slope = view[3], y_shift = down * view[4] + view[5];
  const int32_t count = columns.size();
#pragma omp simd
  for (int32_t i = 0; i < count; ++i) {
    const float across = start + (first + i) * step;
    const Between column(across * x_slope + x_shift, width),
        row(across * y_slope + y_shift, height);
    corners[i] = row.first * width + column.first, rights[i] = column.share, lows[i] = row.share;
  }
  // Gather instructions are slower than these loads of two words each.
  for (int64_t i = 0; i < count; ++i) {
    memcpy(above + 2 * i, image + corners[i], 8);
    memcpy(below + 2 * i, image + corners[i] + width, 8);
  }
  for (int channel = 0; channel < (kIsBytes ? 4 : 1); ++channel, out += side * side) {
    const auto value = [=](uint32_t word) FASTSOD_INLINE {
      return kIsBytes ? float(int32_t(word >> 8 * channel & 255)) : same_bits<float>(word);
    };
    const auto mix = [](float a, float b, float share)
                         FASTSOD_INLINE { return a + (b - a) * share; };
    for_lanes(count, [&](int64_t i) FASTSOD_INLINE {
      const float top = mix(value(above[2 * i]), value(above[2 * i + 1]), rights[i]);
      const float bottom = mix(value(below[2 * i]), value(below[2 * i + 1]), rights[i]);
      out[i] = mix(top, bottom, lows[i]) / (kIsBytes ? 255 : 1);
    });
  }
}

}  // namespace

void warp(Picture pictures, int64_t count, const float* views, float* out, int64_t side,
          int threads) {
  const Size size = pictures.size;
  const int64_t channels = pictures.is_bytes ? 4 : 1;
  const auto run = pictures.is_bytes ? warp_run<true> : warp_run<false>;
  share_rows(count * side, channels * side, threads, [=](Range rows, int64_t) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t index = row / side, y = row % side;
      const auto* image = static_cast<const uint32_t*>(pictures.data);
      float* line = out + (index * channels * side + y) * side;
      for_blocks({0, side}, kRun, kLanes, [&](Range columns) {
        run(image + index * size.height * size.width, size, views + 6 * index, side, y, columns,
            line + columns.begin);
      });
    }
  });
}

}  // namespace fastsod
