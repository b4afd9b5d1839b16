// WGI fusion. A band's convolution is gated and mixed while it is still in the cache, and the
// backward pass recomputes it, so it never exists for a whole image.
#include "cpu/wgi_bands.h"

namespace fastsod {
namespace {

// Adds up `count` rows of `width` into `sums`. Short partial sums keep the rounding error down.
void add_rows(const float* rows, int64_t count, int64_t stride, int64_t width, float* sums) {
  constexpr int64_t kChunk = 64;
  for (int64_t first = 0; first < width; first += kChunk) {
    const int64_t columns = lesser(kChunk, width - first);
    float partial[kChunk] = {};
    for (int64_t row = 0; row < count; ++row) {
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) partial[i] += rows[row * stride + first + i];
    }
    for (int64_t i = 0; i < columns; ++i) sums[first + i] += partial[i];
  }
}

// The depth convolution of one band, without its bias.
class BandConvolution {
 public:
  BandConvolution(WgiSizes sizes, const Bands& bands)
      : window_(sizes, bands.most_rows()), values_(bands.most_pixels() * sizes.channels) {}

  float* compute(const Band& band, const float* depth, const PackedTaps& taps) {
    window_.load(band, [=](int64_t index, int64_t) { return depth[index]; });
    window_.convolve(band, taps, values_.data());
    return values_.data();
  }

 private:
  Window window_;
  Buffer values_;
};

void apply_gates(float* values, int64_t pixels, int64_t channels, const float* bias,
                 const float* gates) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel, values += channels) {
#pragma omp simd
    for (int64_t i = 0; i < channels; ++i) values[i] = (values[i] + bias[i]) * gates[i];
  }
}

}  // namespace

void wgi_rim_sums(const float* depth, float* sums, WgiSizes sizes, int threads) {
  const int64_t channels = sizes.channels, width = sizes.width, line = 3 * channels;
  // Each row's last pixel, sum and first pixel; then the same of those, down the image.
  const auto summarise = [](const float* items, int64_t count, int64_t size, float* summary) {
    std::copy_n(items + (count - 1) * size, size, summary);
    std::fill_n(summary + size, size, 0.f);
    add_rows(items, count, size, size, summary + size);
    std::copy_n(items, size, summary + 2 * size);
  };
  const Buffer row_summaries(sizes.batch * sizes.height * line);
  parallel_for(threads, threads, [&](int64_t part) {
    const Range rows = share(sizes.batch * sizes.height, part, threads);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      summarise(depth + row * width * channels, width, channels, row_summaries.data() + row * line);
    }
  });
  parallel_for(threads, sizes.batch, [&](int64_t image) {
    summarise(row_summaries.data() + image * sizes.height * line, sizes.height, line,
              sums + image * 3 * line);
  });
}

void wgi_forward(const float* rgb, const float* depth, const float* taps, const float* conv_bias,
                 const float* gates, const float* mix, const float* mix_bias, const float* residual,
                 float* out, WgiSizes sizes, int threads) {
  const int64_t channels = sizes.channels, outputs = sizes.out_channels;
  const PackedTaps packed_taps(taps, sizes, threads);
  Right packed_mix(2 * channels, outputs);
  packed_mix.reshape(2 * channels, outputs);
  parallel_for(threads, 2, [&](int64_t half) {
    packed_mix.fill_transposed(half * channels, channels, mix + half * outputs * channels,
                               channels);
  });

  const Bands bands(sizes, threads);
  parallel_for(threads, bands.workers(), [&](int64_t worker) {
    BandConvolution convolution(sizes, bands);
    bands.for_each(worker, [&](const Band& band) {
      float* gated = convolution.compute(band, depth, packed_taps);
      apply_gates(gated, band.pixels, channels, conv_bias, gates + band.image * channels);
      const float* runs[] = {rgb + band.first_pixel * channels, gated};
      multiply(Left{runs, 2, channels, channels, 1}, packed_mix,
               {out + band.first_pixel * outputs, band.pixels, outputs, Mode::kOverwrite});
      for (int64_t pixel = band.first_pixel; pixel < band.first_pixel + band.pixels; ++pixel) {
        float* values = out + pixel * outputs;
        if (residual) {
#pragma omp simd
          for (int64_t i = 0; i < outputs; ++i) {
            values[i] += mix_bias[i] + residual[pixel * outputs + i];
          }
        } else {
#pragma omp simd
          for (int64_t i = 0; i < outputs; ++i) values[i] += mix_bias[i];
        }
      }
    });
  });
}

void wgi_mix_backward(const float* rgb, const float* depth, const float* taps,
                      const float* conv_bias, const float* gates, const float* mix,
                      const float* grad_out, float* grad_rgb, float* grad_gated, float* grad_gates,
                      float* grad_mix, float* grad_mix_bias, WgiSizes sizes, int threads) {
  const int64_t channels = sizes.channels, outputs = sizes.out_channels, half = outputs * channels;
  const PackedTaps packed_taps(taps, sizes, threads);
  Right halves[] = {Right(outputs, channels), Right(outputs, channels)};
  parallel_for(threads, 2, [&](int64_t index) {
    halves[index].pack(mix + index * half, outputs, channels, channels);
  });

  const Bands bands(sizes, threads);
  const SharedSum gate_sums(grad_gates, sizes.batch * channels, bands.workers());
  const SharedSum weight_sums(grad_mix, 2 * half, bands.workers());
  const SharedSum bias_sums(grad_mix_bias, outputs, bands.workers());
  parallel_for(threads, bands.workers(), [&](int64_t worker) {
    float *gate_sum = gate_sums.zeroed_for(worker), *weight_sum = weight_sums.zeroed_for(worker);
    float* bias_sum = bias_sums.zeroed_for(worker);
    BandConvolution convolution(sizes, bands);
    const int64_t stride = padded_stride(outputs);  // because it is also read down its columns
    const Buffer incoming(bands.most_pixels() * stride), band_gate_sum(channels);
    Right inputs(bands.most_pixels(), channels);

    bands.for_each(worker, [&](const Band& band) {
      const int64_t start = band.first_pixel * channels;
      for (int64_t pixel = 0; pixel < band.pixels; ++pixel) {
        std::copy_n(grad_out + (band.first_pixel + pixel) * outputs, outputs,
                    incoming.data() + pixel * stride);
      }
      add_rows(incoming.data(), band.pixels, stride, outputs, bias_sum);
      const auto add_weight_gradient = [&](int index, const float* values) {
        inputs.pack(values, band.pixels, channels, channels);
        multiply_transposed(incoming.data(), stride, inputs,
                            {weight_sum + index * half, outputs, channels, Mode::kAdd});
      };
      multiply(incoming.data(), stride, halves[0],
               {grad_rgb + start, band.pixels, channels, Mode::kOverwrite});
      add_weight_gradient(0, rgb + start);

      float* refined = convolution.compute(band, depth, packed_taps);
      multiply(incoming.data(), stride, halves[1],
               {grad_gated + start, band.pixels, channels, Mode::kOverwrite});
      float* sums = band_gate_sum.data();
      std::fill_n(sums, channels, 0.f);
      for (int64_t offset = 0; offset < band.pixels * channels; offset += channels) {
#pragma omp simd
        for (int64_t i = 0; i < channels; ++i) {
          sums[i] += (refined[offset + i] + conv_bias[i]) * grad_gated[start + offset + i];
        }
      }
      add_rows(sums, 1, 0, channels, gate_sum + band.image * channels);
      apply_gates(refined, band.pixels, channels, conv_bias, gates + band.image * channels);
      add_weight_gradient(1, refined);
    });
  });
  for (const SharedSum* sums : {&gate_sums, &weight_sums, &bias_sums}) sums->finish(threads);
}

void wgi_conv_backward(const float* grad_gated, const float* gates, const float* shift,
                       const float* depth, const float* taps, float* grad_depth, float* grad_taps,
                       float* grad_bias, WgiSizes sizes, int threads) {
  const int64_t channels = sizes.channels, g = sizes.group_width;
  const PackedTaps packed_taps(taps, sizes, threads);
  const Bands bands(sizes, threads);
  const SharedSum tap_sums(grad_taps, 9 * channels * g, bands.workers());
  const SharedSum bias_sums(grad_bias, channels, bands.workers());
  parallel_for(threads, bands.workers(), [&](int64_t worker) {
    float *tap_sum = tap_sums.zeroed_for(worker), *bias_sum = bias_sums.zeroed_for(worker);
    Window incoming(sizes, bands.most_rows());
    Right inputs(bands.most_pixels(), g);
    std::vector<const float*> runs(bands.most_rows());

    bands.for_each(worker, [&](const Band& band) {
      const float *factors = gates + band.image * channels,
                  *offsets = shift + band.image * channels;
      incoming.load(band, [=](int64_t index, int64_t channel) {
        return grad_gated[index] * factors[channel] + offsets[channel];
      });
      incoming.convolve(band, packed_taps, grad_depth + band.first_pixel * channels);
      for (int64_t row = 0; row < band.rows; ++row) {
        add_rows(incoming.at(row, 4), sizes.width, incoming.pixel_stride(), channels, bias_sum);
      }
      for (int64_t first = 0; first < channels; first += g) {
        inputs.pack(depth + band.first_pixel * channels + first, band.pixels, g, channels);
        for (int tap = 0; tap < 9; ++tap) {
          for (int64_t row = 0; row < band.rows; ++row) runs[row] = incoming.at(row, tap) + first;
          multiply(Left{runs.data(), band.rows, sizes.width, 1, incoming.pixel_stride()}, inputs,
                   {tap_sum + (first * 9 + tap * g) * g, g, g, Mode::kAdd});
        }
      }
    });
  });
  tap_sums.finish(threads);
  bias_sums.finish(threads);
}

}  // namespace fastsod
