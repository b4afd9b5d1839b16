// A convolution of each channel by itself, and its gradients. For those, a run of pixels along a
// row is kept in registers, so that each value and each tap is read once for all of them.
#include "cpu/layers/depthwise.h"

#include <algorithm>
#include <stdexcept>

#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

constexpr int kRun = 8;                // pixels; every stride divides it
constexpr int64_t kBlockPixels = 128;  // summed in fp32, before a total in float64

// A line of padding. It is never written, so it takes no memory.
template <class Element>
const Element* zeros(int64_t count) {
  thread_local std::unique_ptr<void, decltype(&free)> line(nullptr, free);
  thread_local int64_t size = 0;
  if (count > size) {
    void* longer = calloc(count, sizeof(Element));
    if (!longer) throw std::bad_alloc();
    line.reset(longer), size = count;
  }
  return static_cast<const Element*>(line.get());
}

template <class Element, int kSide, int kStride>
struct Depthwise {
  static constexpr int kPadding = kSide / 2;
  WindowSizes sizes;

  // A row of one image's result. For a vector of channels, the taps stay in registers while the
  // window slides along the row, and each column that it meets is added to the sums still open.
  template <class Source>
  static void convolve_row(const DepthwiseRow& call, const WindowSizes& sizes) {
    constexpr int kOpen = (kSide + kStride - 1) / kStride;
    const int64_t step = call.from.pixel_stride, stride = call.pixel_stride;
    const int64_t columns = sizes.source.width, width = sizes.target.width,
                  channels = sizes.channels;
    const Source* lines[kSide];
    for (int down = 0; down < kSide; ++down) {
      const int64_t line = call.y * kStride - kPadding + down;
      const auto* first = static_cast<const Source*>(call.from.data);
      lines[down] = line < 0 || line >= sizes.source.height
                        ? zeros<Source>(columns * step)
                        : first + (line & call.from.ring_mask) * columns * step;
    }
    const float *weight = call.layer.weight, *bias = call.layer.bias;
    Element* row = static_cast<Element*>(call.row);
    const auto slide = [=](int64_t at, int64_t count, auto activate) FASTSOD_INLINE {
      Vector taps[kSide][kSide], sums[kOpen];
      const Vector shift = bias ? load(bias + at, count) : Vector{};
#pragma GCC unroll 49
      for (int tap = 0; tap < kSide * kSide; ++tap) {
        taps[tap / kSide][tap % kSide] = load(weight + tap * channels + at, count);
      }
#pragma GCC unroll 7
      for (int open = 0; open < kOpen; ++open) sums[open] = shift;
      // sums[open] is for the result's column x - open.
      for (int64_t x = 0; x < width + kOpen - 1; ++x) {
#pragma GCC unroll 2
        for (int phase = 0; phase < kStride; ++phase) {
          const int64_t column = x * kStride - kPadding + phase;
          if (uint64_t(column) >= uint64_t(columns)) continue;
#pragma GCC unroll 7
          for (int down = 0; down < kSide; ++down) {
            const Vector value = load(lines[down] + column * step + at, count);
#pragma GCC unroll 7
            for (int tap = phase; tap < kSide; tap += kStride) {
              sums[tap / kStride] += value * taps[down][tap];
            }
          }
        }
        if (x >= kOpen - 1)
          store(activate(sums[kOpen - 1]), row + (x - kOpen + 1) * stride + at, count);
#pragma GCC unroll 7
        for (int open = kOpen - 1; open > 0; --open) sums[open] = sums[open - 1];
        sums[0] = shift;
      }
    };
    // The two usual activations are applied in registers, and the others to the finished row.
    const Activation activation = call.layer.activation;
    const bool is_relu = activation.kind == kLeaky && activation.slope == 0;
    const float low = is_relu ? 0 : -INFINITY;
    for_channels(call.channels, [=](int64_t at, int64_t count) FASTSOD_INLINE {
      if (activation.kind == kHardSwish) {
        return slide(at, count, [](Vector x) FASTSOD_INLINE { return x * hard_sigmoid(x); });
      }
      slide(at, count, [=](Vector x) FASTSOD_INLINE { return isa::at_least(x, Vector{} + low); });
    });
    if (!is_relu && activation.kind != kHardSwish) {
      activate_in_place(row, width, call.channels, stride, activation);
    }
  }

  // Row y of the gradient of one image's input, from that of its result.
  void differentiate_row(const Element* from, const float* weight, int64_t y, Element* row) const {
    constexpr int kBefore = kPadding / kStride;  // columns left of a run
    constexpr int kColumns = kBefore + (kRun - 1 + kPadding) / kStride + 1;
    const Size read = sizes.target;
    const int64_t channels = sizes.channels, width = sizes.source.width;
    for (int64_t x = 0; x < width; x += kRun) {
      const int64_t first = x / kStride - kBefore;
      for_channels(channels, [=](int64_t at, int64_t count) FASTSOD_INLINE {
        Vector totals[kRun] = {};
#pragma GCC unroll 1
        for (int down = 0; down < kSide; ++down) {
          const int64_t place = y + kPadding - down, line = place / kStride;
          if (place < 0 || line >= read.height || place % kStride) continue;
          Vector taps[kSide];
#pragma GCC unroll 7
          for (int tap = 0; tap < kSide; ++tap)
            taps[tap] = load(weight + (down * kSide + tap) * channels + at, count);
          const Element* values = from + line * read.width * channels + at;
#pragma GCC unroll 32
          for (int column = 0; column < kColumns; ++column) {
            if (uint64_t(first + column) >= uint64_t(read.width)) continue;
            const Vector value = load(values + (first + column) * channels, count);
#pragma GCC unroll 8
            for (int i = 0; i < kRun; ++i) {
              const int tap = i + kPadding - kStride * (column - kBefore);
              if (tap >= 0 && tap < kSide) totals[i] += value * taps[tap];
            }
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kRun; ++i) {
          if (x + i < width) store(totals[i], row + (x + i) * channels + at, count);
        }
      });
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
    kernel = Kind::template convolve_row<decltype(element)>;
    // Only a build that multiplies bf16 has bottlenecks of it.
    if constexpr (kMultipliesBfloat) {
      if (reads_floats) kernel = Kind::template convolve_row<float>;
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
        layer.template convolve_row<decltype(element)>({image,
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
        layer.differentiate_row(grads + (row - y) * row_values, weight, line, target);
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
