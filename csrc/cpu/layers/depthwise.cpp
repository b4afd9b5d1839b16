// A convolution of each channel by itself. A run of pixels along a row is kept in registers, so
// that each value and each tap is read once for all of them.
#include "cpu/layers/depthwise.h"

#include <algorithm>
#include <stdexcept>

#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

constexpr int kRun = 8;                // pixels; every stride divides it
constexpr int64_t kBlockPixels = 128;  // summed in fp32, before a total in float64

template <class Element, int kSide, int kStride>
struct Depthwise {
  static constexpr int kPadding = kSide / 2;
  WindowSizes sizes;

  // A row of one image's result or, transposed, of its input's gradient. It reads that image's
  // input, or its result's gradient.
  template <bool kTransposed, class Source = Element>
  static void convolve_row(const DepthwiseRow& call, const WindowSizes& sizes) {
    const Source* from = static_cast<const Source*>(call.from.data);
    const float *weight = call.layer.weight, *bias = call.layer.bias;
    const Activation activation =
        is_piecewise(call.layer.activation) ? call.layer.activation : kNoActivation;
    const int64_t y = call.y, step = call.from.pixel_stride, ring_mask = call.from.ring_mask;
    const int64_t stride = call.pixel_stride;
    Element* row = static_cast<Element*>(call.row);
    constexpr int kBefore = kTransposed ? kPadding / kStride : kPadding;  // columns left of a run
    constexpr int kColumns =
        kTransposed ? kBefore + (kRun - 1 + kPadding) / kStride + 1 : (kRun - 1) * kStride + kSide;
    const Size read = kTransposed ? sizes.target : sizes.source;
    const int64_t channels = sizes.channels;
    const int64_t width = kTransposed ? sizes.source.width : sizes.target.width;
    for (int64_t x = 0; x < width; x += kRun) {
      const int64_t first = (kTransposed ? x / kStride : x * kStride) - kBefore;
      const bool is_inside = first >= 0 && first + kColumns <= read.width;
      const auto convolve = [=](int64_t at, int64_t count, auto is_known_inside) FASTSOD_INLINE {
        Vector totals[kRun];
        const Vector shift = bias ? load(bias + at, count) : Vector{};
#pragma GCC unroll 8
        for (int i = 0; i < kRun; ++i) totals[i] = shift;
#pragma GCC unroll 1
        for (int down = 0; down < kSide; ++down) {
          const int64_t place = kTransposed ? y + kPadding - down : y * kStride - kPadding + down;
          const int64_t line = kTransposed ? place / kStride : place;
          if (place < 0 || line >= read.height || (kTransposed && place % kStride)) continue;
          Vector taps[kSide];
#pragma GCC unroll 7
          for (int tap = 0; tap < kSide; ++tap)
            taps[tap] = load(weight + (down * kSide + tap) * channels + at, count);
          const Source* values = from + (line & ring_mask) * read.width * step + at;
#pragma GCC unroll 32
          for (int column = 0; column < kColumns; ++column) {
            if (!is_known_inside && uint64_t(first + column) >= uint64_t(read.width)) continue;
            const Vector value = load(values + (first + column) * step, count);
#pragma GCC unroll 8
            for (int i = 0; i < kRun; ++i) {
              const int tap =
                  kTransposed ? i + kPadding - kStride * (column - kBefore) : column - i * kStride;
              if (tap >= 0 && tap < kSide) totals[i] += value * taps[tap];
            }
          }
        }
        if (!kTransposed) {
          with_piecewise(activation, [&](auto function) FASTSOD_INLINE {
#pragma GCC unroll 8
            for (int i = 0; i < kRun; ++i) totals[i] = function(totals[i]);
          });
        }
#pragma GCC unroll 8
        for (int i = 0; i < kRun; ++i) {
          if (is_known_inside || x + i < width)
            store(totals[i], row + (x + i) * stride + at, count);
        }
      };
      int64_t at = 0;
      if (is_inside && x + kRun <= width) {
        for (; at + kLanes <= call.channels; at += kLanes) convolve(at, kLanes, std::true_type{});
      } else {
        for (; at + kLanes <= call.channels; at += kLanes) convolve(at, kLanes, std::false_type{});
      }
      if (at < call.channels) convolve(at, call.channels - at, std::false_type{});
    }
    if (!kTransposed && !is_piecewise(call.layer.activation)) {
      activate_in_place(row, width, call.channels, stride, call.layer.activation);
    }
  }

  // Adds what row y of the result's gradient gives to `sums`: (side * side + 1, channels), for
  // the taps and then the bias.
  void add_tap_gradients(const Element* image, const Element* row, int64_t y, float* sums) const {
    const int64_t channels = sizes.channels, width = sizes.target.width;
    const Size read = sizes.source;
    for (int64_t x = 0; x < width; x += kRun) {
      const int64_t first = x * kStride - kPadding;
      for_channels(channels, [=](int64_t at, int64_t count) FASTSOD_INLINE {
        Vector grads[kRun];
#pragma GCC unroll 8
        for (int i = 0; i < kRun; ++i)
          grads[i] = x + i < width ? load(row + (x + i) * channels + at, count) : Vector{};
        float* of_bias = sums + kSide * kSide * channels + at;
        Vector total = load(of_bias, count);
#pragma GCC unroll 8
        for (int i = 0; i < kRun; ++i) total += grads[i];
        store(total, of_bias, count);
#pragma GCC unroll 1
        for (int down = 0; down < kSide; ++down) {
          const int64_t line = y * kStride - kPadding + down;
          if (line < 0 || line >= read.height) continue;
          const Element* values = image + line * read.width * channels + at;
          Vector totals[kSide] = {};
#pragma GCC unroll 32
          for (int column = 0; column < (kRun - 1) * kStride + kSide; ++column) {
            if (uint64_t(first + column) >= uint64_t(read.width)) continue;
            const Vector value = load(values + (first + column) * channels, count);
#pragma GCC unroll 8
            for (int i = 0; i < kRun; ++i) {
              const int tap = column - i * kStride;
              if (tap >= 0 && tap < kSide) totals[tap] += value * grads[i];
            }
          }
#pragma GCC unroll 7
          for (int tap = 0; tap < kSide; ++tap) {
            float* sum = sums + (down * kSide + tap) * channels + at;
            store(load(sum, count) + totals[tap], sum, count);
          }
        }
      });
    }
  }
};

// Calls work(layer, Element{}) with the side and the stride known to the compiler.
template <class Work>
void with_layer(WindowSizes sizes, Work work) {
  with_element(sizes.is_bfloat, [&](auto element) {
    const auto with_side = [&](auto side) {
      using Element = decltype(element);
      if (sizes.stride == 1) return work(Depthwise<Element, side(), 1>{sizes}, element);
      work(Depthwise<Element, side(), 2>{sizes}, element);
    };
    if (sizes.stride <= 2) {
      if (sizes.side == 3) return with_side(std::integral_constant<int, 3>{});
      if (sizes.side == 5) return with_side(std::integral_constant<int, 5>{});
      if (sizes.side == 7) return with_side(std::integral_constant<int, 7>{});
    }
    throw std::invalid_argument("a depthwise kernel has a side of 3, 5 or 7 and a stride up to 2");
  });
}

}  // namespace

DepthwiseKernel depthwise_kernel(WindowSizes sizes, bool reads_floats) {
  DepthwiseKernel kernel = nullptr;
  with_layer(sizes, [&](auto layer, auto element) {
    using Kind = decltype(layer);
    kernel = Kind::template convolve_row<false, decltype(element)>;
    // Only a build that multiplies bf16 has bottlenecks of it.
    if constexpr (kMultipliesBfloat) {
      if (reads_floats) kernel = Kind::template convolve_row<false, float>;
    }
  });
  return kernel;
}

void depthwise(const void* map, const float* weight, const float* bias, Activation activation,
               void* out, WindowSizes sizes, int threads) {
  const int64_t height = sizes.target.height, row_values = sizes.target.width * sizes.channels;
  const int64_t image_values = sizes.source.height * sizes.source.width * sizes.channels;
  with_layer(sizes, [&](auto layer, auto element) {
    const auto* source = static_cast<const decltype(element)*>(map);
    auto* target = static_cast<decltype(element)*>(out);
    share_rows(sizes.batch * height, row_values * sizes.side, threads, [&](Range rows, int64_t) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const Ring image{source + row / height * image_values, sizes.channels, -1};
        layer.template convolve_row<false>({image,
                                            {weight, bias, activation},
                                            sizes.channels,
                                            row % height,
                                            target + row * row_values,
                                            sizes.channels},
                                           sizes);
      }
    });
  });
}

void depthwise_backward(const void* grad_out, const void* map, const float* weight, void* grad_map,
                        float* grad_weight, WindowSizes sizes, int threads) {
  const int64_t weights = (sizes.side * sizes.side + 1) * sizes.channels,
                stride = padded_stride(weights);
  const int64_t height = sizes.target.height, row_values = sizes.target.width * sizes.channels;
  const int64_t line_values = sizes.source.width * sizes.channels;
  const int64_t block_rows = divide_up(kBlockPixels, sizes.target.width);
  std::vector<double> sums(threads * stride);
  with_layer(sizes, [&](auto layer, auto element) {
    using Element = decltype(element);
    const auto *grads = static_cast<const Element*>(grad_out),
               *source = static_cast<const Element*>(map);
    const auto differentiate = [&](int64_t row, float* block_sums) {
      const int64_t y = row % height, image = row / height * sizes.source.height * line_values;
      layer.add_tap_gradients(source + image, grads + row * row_values, y, block_sums);
      const int64_t end = lesser((y + 1) * sizes.stride, sizes.source.height);
      for (int64_t line = y * sizes.stride; line < end; ++line) {
        Element* target = static_cast<Element*>(grad_map) + image + line * line_values;
        const Ring from{grads + (row - y) * row_values, sizes.channels, -1};
        layer.template convolve_row<true>(
            {from, {weight, nullptr, kNoActivation}, sizes.channels, line, target, sizes.channels},
            sizes);
      }
    };
    const int64_t row_work = row_values * sizes.side;
    share_rows(sizes.batch * height, row_work, threads, [&](Range rows, int64_t worker) {
      const Buffer block_sums(weights);
      float* own = block_sums.data();
      double* totals = sums.data() + worker * stride;
      for_blocks(rows, block_rows, 1, [&](Range block) {
        std::fill_n(own, weights, 0.f);
        for (int64_t row = block.begin; row < block.end; ++row) differentiate(row, own);
        for_lanes(weights, [=](int64_t i) { totals[i] += own[i]; });
      });
    });
  });
  for (int64_t i = stride; i < threads * stride; i += stride) {
    for (int64_t place = 0; place < weights; ++place) sums[place] += sums[i + place];
  }
  std::copy_n(sums.data(), weights, grad_weight);
}

}  // namespace fastsod
