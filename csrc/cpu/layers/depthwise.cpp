// A convolution of each channel by itself.
#include <algorithm>

#include "cpu/layers/windows.h"

namespace fastsod {
namespace {

// Where the weights are that join an input pixel to an output one.
FASTSOD_SHARED int64_t tap(const WindowSizes& sizes, int64_t y, int64_t x, int64_t out_y,
                           int64_t out_x) {
  const int64_t row = y + sizes.padding - out_y * sizes.stride;
  return (row * sizes.side + x + sizes.padding - out_x * sizes.stride) * sizes.channels;
}

}  // namespace

void depthwise(const void* map, const float* weight, const float* bias, Activation activation,
               void* out, WindowSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    const auto* source = static_cast<const decltype(element)*>(map);
    auto* target = static_cast<decltype(element)*>(out);
    for_receptive_fields<false>(
        sizes, threads, [=](const ReceptiveField& pixel, int64_t at, int64_t count) FASTSOD_INLINE {
          Vector total = bias ? load(bias + at, count) : Vector{};
          pixel.for_each([&](int64_t offset, int64_t y, int64_t x) FASTSOD_INLINE {
            total += load(source + offset + at, count) *
                     load(weight + tap(sizes, y, x, pixel.y, pixel.x) + at, count);
          });
          store(activate(total, activation), target + pixel.offset + at, count);
        });
  });
}

void depthwise_backward(const void* grad_out, const void* map, const float* weight, void* grad_map,
                        float* grad_weight, WindowSizes sizes, int threads) {
  // A worker sums one row of the map in fp32, and the rows in float64.
  const int64_t weights = sizes.side * sizes.side * sizes.channels, stride = padded_stride(weights);
  std::vector<float> row_sums(threads * stride);
  std::vector<double> sums(threads * stride);
  with_element(sizes.is_bfloat, [&](auto element) {
    using Element = decltype(element);
    const auto *grads = static_cast<const Element*>(grad_out),
               *source = static_cast<const Element*>(map);
    for_receptive_fields<true>(
        sizes, threads,
        [=, rows = row_sums.data(), totals = sums.data()](const ReceptiveField& pixel, int64_t at,
                                                          int64_t count) FASTSOD_INLINE {
          const Vector values = load(source + pixel.offset + at, count);
          float* own = rows + pixel.worker * stride;
          Vector total{};
          pixel.for_each([&](int64_t offset, int64_t y, int64_t x) FASTSOD_INLINE {
            const int64_t place = tap(sizes, pixel.y, pixel.x, y, x) + at;
            const Vector grad = load(grads + offset + at, count);
            total += grad * load(weight + place, count);
            store(load(own + place, count) + grad * values, own + place, count);
          });
          store(total, static_cast<Element*>(grad_map) + pixel.offset + at, count);
          if (count > kLanes || pixel.x + 1 < sizes.source.width) return;
          double* own_totals = totals + pixel.worker * stride;
          for_lanes(weights, [=](int64_t i) { own_totals[i] += own[i], own[i] = 0; });
        });
  });
  for (int64_t i = stride; i < threads * stride; i += stride) {
    for (int64_t place = 0; place < weights; ++place) sums[place] += sums[i + place];
  }
  std::copy_n(sums.data(), weights, grad_weight);
}

}  // namespace fastsod
