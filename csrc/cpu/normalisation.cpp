// BatchNorm fused with the activation after it, on channels-last maps.
#include "cpu/lanes.h"

namespace fastsod {
namespace {

constexpr int64_t kBlockPixels = 32;  // summed in fp32, before a total in float64

// A block is walked down its columns, which the processor's own prefetching cannot follow.
template <class Element>
FASTSOD_SHARED void read_ahead(const Element* place, int64_t channels) {
  const uintptr_t distance = kBlockPixels * channels * sizeof(Element);
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + distance),
                     0, 2);
}

// Sums kCount terms over all pixels for each channel, as (kCount, channels). prepare(at, count)
// returns a function that adds the terms at an offset, for those channels.
template <int kCount, class Prepare>
std::vector<double> sum_over_pixels(PixelSizes sizes, int threads, Prepare prepare) {
  const int64_t channels = sizes.channels, stride = round_up(channels, kLanes);
  std::vector<std::vector<double>> by_worker(threads);
  share_rows(sizes.pixels, channels, threads, [&](Range pixels, int64_t worker) {
    std::vector<double> own(kCount * stride);
    for (int64_t first = pixels.begin; first < pixels.end; first += kBlockPixels) {
      const int64_t end = lesser(first + kBlockPixels, pixels.end) * channels;
      for (int64_t at = 0; at < channels; at += kLanes) {
        const auto add = prepare(at, channels - at);
        Vector sums[kCount] = {};
        for (int64_t place = first * channels + at; place < end; place += channels)
          add(place, sums);
        for (int which = 0; which < kCount; ++which) {
          double* totals = own.data() + which * stride + at;
          const float* values = reinterpret_cast<const float*>(sums + which);
          for_lanes(kLanes, [=](int64_t i) { totals[i] += values[i]; });
        }
      }
    }
    by_worker[worker] = std::move(own);
  });
  std::vector<double> totals(kCount * channels);
  for (const auto& own : by_worker) {
    for (int64_t i = 0; !own.empty() && i < kCount * channels; ++i) {
      totals[i] += own[i / channels * stride + i % channels];
    }
  }
  return totals;
}

FASTSOD_SHARED Vector derivative(Vector x, float slope, bool is_hard_swish) {
  const Vector one = Vector{} + 1;
  if (is_hard_swish) return x <= -3 ? Vector{} : x < 3 ? x * (1.f / 3) + 0.5f : one;
  return x > 0 ? one : one * slope;
}

}  // namespace

void find_statistics(const void* map, const float* weight, const float* bias, double epsilon,
                     float* statistics, PixelSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    const auto* values = static_cast<const decltype(element)*>(map);
    const int64_t channels = sizes.channels, samples = lesser<int64_t>(sizes.pixels, 16);
    // Squares are taken about the mean of a few pixels, so that a large mean cancels nothing.
    std::vector<float> centres(channels);
    for (int64_t sample = 0; sample < samples; ++sample) {
      const auto* pixel = values + (2 * sample + 1) * sizes.pixels / (2 * samples) * channels;
      for (int64_t i = 0; i < channels; ++i) centres[i] += widen(pixel[i]) / samples;
    }
    const auto sums = sum_over_pixels<2>(sizes, threads, [&](int64_t at, int64_t count) {
      const Vector centre = load(centres.data() + at, count);
      return [=](int64_t place, Vector* sums) FASTSOD_INLINE {
        read_ahead(values + place, channels);
        const Vector offset = load(values + place, count) - centre;
        sums[0] += offset, sums[1] += offset * offset;
      };
    });
    for (int64_t i = 0; i < channels; ++i) {
      const double offset = sums[i] / sizes.pixels;
      const double variance = greater(sums[channels + i] / sizes.pixels - offset * offset, 0.);
      statistics[i] = centres[i] + offset;
      statistics[channels + i] = weight[i] / sqrt(variance + epsilon);
      statistics[2 * channels + i] = bias[i];
      statistics[3 * channels + i] = variance;
    }
  });
}

void normalise(const void* map, const float* statistics, Activation activation, void* out,
               PixelSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    const auto* values = static_cast<const decltype(element)*>(map);
    auto* target = static_cast<decltype(element)*>(out);
    const float *means = statistics, *scales = means + sizes.channels,
                *biases = scales + sizes.channels;
    const float slope = *activation.slope;
    const bool is_hard_swish = activation.is_hard_swish;
    for_vectors(sizes, threads, [=](int64_t place, int64_t at, int64_t count) FASTSOD_INLINE {
      const Vector centred = load(values + place, count) - load(means + at, count);
      const Vector x = centred * load(scales + at, count) + load(biases + at, count);
      store(activate(x, slope, is_hard_swish), target + place, count);
    });
  });
}

void normalise_backward(const void* grad_out, const void* map, const float* statistics,
                        Activation activation, double epsilon, void* grad_map, float* gradients,
                        PixelSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    using Element = decltype(element);
    const auto *values = static_cast<const Element*>(map),
               *grads = static_cast<const Element*>(grad_out);
    const int64_t channels = sizes.channels;
    const float *means = statistics, *scales = means + channels, *biases = scales + channels;
    const float slope = *activation.slope;
    const bool is_hard_swish = activation.is_hard_swish;
    const auto sums = sum_over_pixels<3>(sizes, threads, [=](int64_t at, int64_t count) {
      const Vector mean = load(means + at, count), scale = load(scales + at, count);
      const Vector bias = load(biases + at, count);
      return [=](int64_t place, Vector* sums) FASTSOD_INLINE {
        read_ahead(values + place, channels), read_ahead(grads + place, channels);
        const Vector centred = load(values + place, count) - mean, x = centred * scale + bias;
        const Vector grad = load(grads + place, count),
                     inner = grad * derivative(x, slope, is_hard_swish);
        sums[0] += inner * centred, sums[1] += inner, sums[2] += x < 0 ? grad * x : Vector{};
      };
    });
    std::vector<float> corrections(2 * channels);
    for (int64_t i = 0; i < channels; ++i) {
      const double variance = statistics[3 * channels + i] + epsilon;
      gradients[i] = sums[i] / sqrt(variance);
      gradients[channels + i] = sums[channels + i];
      gradients[2 * channels + i] = sums[2 * channels + i];
      corrections[i] = sums[i] / variance / sizes.pixels;
      corrections[channels + i] = sums[channels + i] / sizes.pixels;
    }
    const float *by_variance = corrections.data(), *by_mean = by_variance + channels;
    Element* target = static_cast<Element*>(grad_map);
    for_vectors(sizes, threads, [=](int64_t place, int64_t at, int64_t count) FASTSOD_INLINE {
      const Vector centred = load(values + place, count) - load(means + at, count);
      const Vector scale = load(scales + at, count), x = centred * scale + load(biases + at, count);
      const Vector inner = load(grads + place, count) * derivative(x, slope, is_hard_swish);
      const Vector shared = centred * load(by_variance + at, count) + load(by_mean + at, count);
      store((inner - shared) * scale, target + place, count);
    });
  });
}

}  // namespace fastsod
