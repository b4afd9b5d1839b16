// WGI fusion's gradients, in two passes, because the convolution's depend on the gates', which sum
// over a whole image. The first recomputes the convolution, so that it need not be kept.
#include <numeric>

#include "cpu/wgi/wgi.h"

namespace fastsod {
namespace {

class Differentiator {
 public:
  Differentiator(FeatureMap depth, const WgiWeights& weights, const float* conv_means,
                 FeatureMap grad_gated, const WgiWeights& gradients, WgiSizes sizes, int threads)
      : sizes_(sizes),
        is_planar_(depth.is_planar),
        threads_(useful_threads(sizes, threads)),
        depth_(depth, sizes, sizes.channels),
        grad_gated_(grad_gated, sizes, sizes.channels),
        weights_(weights),
        gradients_(gradients),
        conv_means_(conv_means),
        gates_(find_gates(conv_means, weights, sizes, threads_)) {}

  // Returns the shifts that `through_convolution` takes.
  Buffer through_mix(const MapAccess& grad_out, const MapAccess& rgb, const MapAccess& grad_rgb,
                     Precision precision) const {
    const int64_t channels = sizes_.channels, outputs = sizes_.out_channels;
    const Patches patches(sizes_, is_planar_, threads_);
    const int64_t workers = patches.workers(), stride = padded_stride(outputs);
    const Filters filters(weights_.conv_weight, sizes_, false, threads_);
    const PackedB mix = pack_mix(weights_.mix_weight, sizes_, true, precision, threads_);
    const WorkerSums<float> weight_sums(2 * channels * stride, workers);  // the weight, transposed
    const WorkerSums<double> bias_sums(outputs, workers);
    const WorkerSums<double> gate_sums(sizes_.batch * kGateSums * channels, workers);

    parallel_for(threads_, workers, [&](int64_t worker) {
      float* weight_sum = weight_sums.zeroed_for(worker);
      double *bias_sum = bias_sums.zeroed_for(worker), *gate_sum = gate_sums.zeroed_for(worker);
      MixInputs inputs(sizes_, patches);
      const int64_t input_stride = inputs.stride(), most_pixels = patches.most_pixels();
      const Buffer incoming(most_pixels * stride), outgoing(most_pixels * input_stride);
      PackedB packed_incoming(most_pixels, outputs, precision);
      Lookahead lookahead;
      patches.for_each(worker, [&](const Patch& patch, const Patch& next) {
        lookahead.clear();
        grad_rgb.announce(patch, lookahead);
        grad_gated_.announce(patch, lookahead);

        const int64_t pixels = patch.pixels();
        inputs.compute(rgb, depth_, filters, weights_.conv_bias, gates_.data(), patch);
        grad_out.load(patch, incoming.data(), stride);
        for_blocks({0, pixels}, 64, 1, [&](Range block) {  // Longer sums would round too much.
          sum_columns<1>(
              block.size(), outputs,
              [=, grads = incoming.data() + block.begin * stride](int64_t pixel, int64_t i) {
                return std::array{grads[pixel * stride + i]};
              },
              [=](int64_t i, int, float sum) { bias_sum[i] += sum; });
        });
        multiply(rows_of(incoming.data(), pixels, outputs, stride), mix,
                 {outgoing.data(), input_stride, Mode::kOverwrite, true}, &lookahead);
        grad_rgb.store(patch, rgb.channels(), outgoing.data(), input_stride);
        grad_gated_.store(patch, rgb.channels(), outgoing.data() + channels, input_stride);
        add_gate_sums(inputs.data() + channels, outgoing.data() + channels, pixels, input_stride,
                      gate_sum + patch.image * kGateSums * channels);

        lookahead.clear();
        depth_.announce(depth_.with_border(next), lookahead);
        rgb.announce(next, lookahead);
        grad_out.announce(next, lookahead);
        packed_incoming.pack(columns_of(incoming.data(), pixels, outputs, stride));
        multiply(columns_of(inputs.data(), pixels, 2 * channels, input_stride), packed_incoming,
                 {weight_sum, stride, Mode::kAdd, true}, &lookahead);
      });
    });

    const int64_t g = sizes_.group_width, groups = channels / g;
    parallel_for(threads_, groups, [&](int64_t group) {
      for (int64_t half = 0; half < 2; ++half) {
        transpose(weight_sums.total((half * channels + group * g) * stride, g * stride), stride, g,
                  outputs, gradients_.mix_weight + (2 * group + half) * g, 2 * channels);
      }
    });
    std::copy_n(bias_sums.total(0, outputs), outputs, gradients_.mix_bias);
    return differentiate_gates(gate_sums.total(0, sizes_.batch * kGateSums * channels), conv_means_,
                               gates_.data(), weights_, gradients_, sizes_, threads_);
  }

  // The convolution reaches the result directly and through its mean, so its gradient is
  // grad_gated * gates + shifts.
  void through_convolution(const Buffer& shifts, const MapAccess& grad_depth) const {
    const Filters filters(weights_.conv_weight, sizes_, true, threads_);
    // Chunks of channels are independent here. Where threads can take one each, they share no sums.
    const std::vector<Range> chunks = channel_chunks(sizes_);
    const Patches patches(sizes_, is_planar_,
                          threads_ / std::gcd<int64_t>(threads_, chunks.size()));
    const FilterGradient filter_gradient(sizes_, patches.workers());
    parallel_for(threads_, chunks.size() * patches.workers(), [&](int64_t task) {
      const Range chunk = chunks[task / patches.workers()];
      const int64_t worker = task % patches.workers(), stride = padded_stride(chunk.size());
      float* sums = filter_gradient.zeroed_for(worker, chunk);
      PatchConvolution convolution(sizes_, patches);
      const Buffer grads((patches.most_pixels() + PatchConvolution::kSlackPixels) * stride);
      Lookahead lookahead;
      patches.for_each(worker, [&](const Patch& patch, const Patch& next) {
        lookahead.clear();
        depth_.announce(patch, chunk, lookahead);
        grad_depth.announce(patch, chunk, lookahead);
        grad_gated_.announce(grad_gated_.with_border(next), chunk, lookahead);

        const int64_t image = patch.image * sizes_.channels;
        convolution.load(grad_gated_, patch, chunk, gates_.data() + image, shifts.data() + image);
        convolution.convolve(filters, grads.data(), stride, {}, &lookahead);
        convolution.add_filter_gradient(depth_, filter_gradient, sums, &lookahead);
        grad_depth.store(patch, chunk, grads.data(), stride);
      });
    });
    filter_gradient.write(gradients_.conv_weight, threads_);
  }

 private:
  void add_gate_sums(const float* gated, const float* grad_gated, int64_t pixels, int64_t stride,
                     double* sums) const {
    const int64_t channels = sizes_.channels;
    sum_columns<kGateSums>(
        pixels, channels,
        [=](int64_t pixel, int64_t i) {
          const float grad = grad_gated[pixel * stride + i];
          return std::array{grad, grad * gated[pixel * stride + i]};
        },
        [=](int64_t i, int which, float sum) { sums[which * channels + i] += sum; });
  }

  WgiSizes sizes_;
  bool is_planar_;
  int threads_;
  MapAccess depth_, grad_gated_;
  WgiWeights weights_, gradients_;
  const float* conv_means_;
  Buffer gates_;
};

}  // namespace

void wgi_backward(FeatureMap grad_out, FeatureMap rgb, FeatureMap depth, WgiWeights weights,
                  const float* conv_means, FeatureMap grad_rgb, FeatureMap grad_depth,
                  FeatureMap scratch, WgiWeights gradients, WgiSizes sizes, int threads) {
  const Differentiator differentiator(depth, weights, conv_means, scratch, gradients, sizes,
                                      threads);
  const Buffer shifts = differentiator.through_mix(
      {grad_out, sizes, sizes.out_channels}, {rgb, sizes, sizes.channels},
      {grad_rgb, sizes, sizes.channels}, precision_for(rgb.is_bfloat));
  differentiator.through_convolution(shifts, {grad_depth, sizes, sizes.channels});
}

}  // namespace fastsod
