// What WGI fusion's forward and backward passes share.
#pragma once

#include "cpu/wgi/grouped_conv.h"

namespace fastsod {

// The mean of each image's convolution, (batch, channels), and the gates that follow from it.
void find_conv_means(const MapAccess& depth, const WgiWeights& weights, float* conv_means,
                     WgiSizes sizes, int threads);
Buffer find_gates(const float* conv_means, const WgiWeights& weights, WgiSizes sizes, int threads);

// Per image and channel, the sums of the gated convolution's gradient, and of their product.
enum GateSum { kGradient, kProduct, kGateSums };

// Writes the gradients of the gates' weight and bias, and of the convolution's bias. Returns what
// every pixel of the convolution owes through its mean, (batch, channels).
Buffer differentiate_gates(const double* sums, const float* conv_means, const float* gates,
                           const WgiWeights& weights, const WgiWeights& gradients, WgiSizes sizes,
                           int threads);

// The mix as a right factor for [rgb, gated] pixels, or, transposed, for its outputs' gradients.
inline PackedB pack_mix(const float* weight, WgiSizes sizes, bool is_transposed,
                        Precision precision, int threads) {
  const int64_t channels = sizes.channels, outputs = sizes.out_channels, g = sizes.group_width;
  PackedB mix = is_transposed ? PackedB(outputs, 2 * channels, precision)
                              : PackedB(2 * channels, outputs, precision);
  parallel_for(threads, divide_up(outputs, kPanelWidth), [&](int64_t panel) {
    const int64_t first = panel * kPanelWidth, rows = lesser<int64_t>(kPanelWidth, outputs - first);
    const int64_t stride = padded_stride(2 * channels);
    const Buffer slab(rows * stride);
    // In the weight, groups of RGB and of depth alternate.
    for (int64_t half = 0; half < 2 * rows; ++half) {
      copy_matrix(weight + (first + half / 2) * 2 * channels + half % 2 * g, 2 * g, channels / g, g,
                  slab.data() + half / 2 * stride + half % 2 * channels, g);
    }
    if (is_transposed) {
      mix.fill(columns_of(slab.data(), rows, 2 * channels, stride), 0, first);
    } else {
      mix.fill(rows_of(slab.data(), rows, 2 * channels, stride), first, 0);
    }
  });
  return mix;
}

// One worker's input to the mix: each pixel's RGB, then its convolved and gated depth.
class MixInputs {
 public:
  MixInputs(WgiSizes sizes, const Patches& patches)
      : channels_(sizes.channels),
        stride_(padded_stride(2 * channels_)),
        chunks_(channel_chunks(sizes)),
        convolution_(sizes, patches),
        values_((patches.most_pixels() + PatchConvolution::kSlackPixels) * stride_) {}

  const float* data() const { return values_.data(); }
  int64_t stride() const { return stride_; }

  // `gates` is (batch, channels).
  void compute(const MapAccess& rgb, const MapAccess& depth, const Filters& filters,
               const float* conv_bias, const float* gates, const Patch& patch) {
    for (const Range chunk : chunks_) {
      convolution_.load(depth, patch, chunk);
      const winograd::Gating gating{conv_bias + chunk.begin,
                                    gates + patch.image * channels_ + chunk.begin};
      convolution_.convolve(filters, values_.data() + channels_ + chunk.begin, stride_, gating,
                            nullptr);
    }
    rgb.load(patch, values_.data(), stride_);
  }

 private:
  int64_t channels_, stride_;
  std::vector<Range> chunks_;
  PatchConvolution convolution_;
  Buffer values_;
};

}  // namespace fastsod
