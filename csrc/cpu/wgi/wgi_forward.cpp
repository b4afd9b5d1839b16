// WGI fusion. A patch's convolution is gated and mixed while it is still in the cache.
#include "cpu/wgi/wgi.h"

namespace fastsod {

void wgi_forward(FeatureMap rgb_map, FeatureMap depth_map, FeatureMap residual_map,
                 WgiWeights weights, FeatureMap out_map, float* conv_means, WgiSizes sizes,
                 int threads) {
  const int64_t channels = sizes.channels, outputs = sizes.out_channels;
  const MapAccess rgb(rgb_map, sizes, channels), depth(depth_map, sizes, channels);
  const MapAccess residual(residual_map, sizes, outputs), out(out_map, sizes, outputs);
  threads = useful_threads(sizes, threads);
  const Patches patches(sizes, depth_map.is_planar, threads);
  find_conv_means(depth, weights, conv_means, sizes, threads);
  const Buffer gates = find_gates(conv_means, weights, sizes, threads);
  const Filters filters(weights.conv_weight, sizes, false, threads);
  const PackedB mix =
      pack_mix(weights.mix_weight, sizes, false, precision_for(rgb_map.is_bfloat), threads);

  parallel_for(threads, patches.workers(), [&](int64_t worker) {
    MixInputs inputs(sizes, patches);
    const int64_t stride = padded_stride(outputs);
    const Buffer mixed(patches.most_pixels() * stride);
    Lookahead lookahead;
    patches.for_each(worker, [&](const Patch& patch, const Patch& next) {
      lookahead.clear();
      out.announce(patch, lookahead);
      depth.announce(depth.with_border(next), lookahead);
      rgb.announce(next, lookahead);
      residual.announce(next, lookahead);

      inputs.compute(rgb, depth, filters, weights.conv_bias, gates.data(), patch);
      if (residual.exists()) residual.load(patch, mixed.data(), stride);
      multiply(rows_of(inputs.data(), patch.pixels(), 2 * channels, inputs.stride()), mix,
               {mixed.data(), stride, residual.exists() ? Mode::kAdd : Mode::kOverwrite},
               &lookahead);
      out.store(patch, out.channels(), mixed.data(), stride,
                [bias = weights.mix_bias](float value, int64_t i) { return value + bias[i]; });
    });
  });
}

}  // namespace fastsod
