// BatchNorm fused with the activation after it, on channels-last maps.
#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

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

// Calls work(Element{}, known, adds), where known() gives the activation with a kind that the
// compiler can see, and adds() whether there is a residual, so that no loop branches on either.
template <class Work>
void with_variant(bool is_bfloat, Activation activation, bool has_residual, Work work) {
  with_element(is_bfloat, [&](auto element) {
    const auto with_kind = [&](auto kind) {
      const auto known = [slope = activation.slope]()
                             FASTSOD_INLINE { return Activation{decltype(kind)::value, slope}; };
      has_residual ? work(element, known, std::true_type{})
                   : work(element, known, std::false_type{});
    };
    switch (activation.kind) {
      case kLeaky:
        return with_kind(std::integral_constant<int64_t, kLeaky>{});
      case kRelu6:
        return with_kind(std::integral_constant<int64_t, kRelu6>{});
      case kHardSwish:
        return with_kind(std::integral_constant<int64_t, kHardSwish>{});
      default:
        return with_kind(std::integral_constant<int64_t, kSilu>{});
    }
  });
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

void batch_norm_act(const void* map, const float* statistics, const void* residual,
                    Activation activation, void* out, PixelSizes sizes, int threads) {
  with_variant(sizes.is_bfloat, activation, residual, [&](auto element, auto known, auto adds) {
    using Element = decltype(element);
    const auto *values = static_cast<const Element*>(map),
               *addends = static_cast<const Element*>(residual);
    auto* target = static_cast<Element*>(out);
    const float *means = statistics, *scales = means + sizes.channels,
                *biases = scales + sizes.channels;
    for_vectors(sizes, threads, [=](int64_t place, int64_t at, int64_t count) FASTSOD_INLINE {
      const Vector centred = load(values + place, count) - load(means + at, count);
      Vector x = centred * load(scales + at, count) + load(biases + at, count);
      if (adds()) x += load(addends + place, count);
      store(activate(x, known()), target + place, count);
    });
  });
}

void batch_norm_act_backward(const void* grad_out, const void* map, const float* statistics,
                             const void* residual, Activation activation, double epsilon,
                             void* grad_map, void* grad_residual, float* gradients,
                             PixelSizes sizes, int threads) {
  with_variant(sizes.is_bfloat, activation, residual, [&](auto element, auto known, auto adds) {
    using Element = decltype(element);
    const auto *values = static_cast<const Element*>(map),
               *addends = static_cast<const Element*>(residual),
               *grads = static_cast<const Element*>(grad_out);
    Element* inner_grads = static_cast<Element*>(grad_residual);  // those before the activation
    const int64_t channels = sizes.channels;
    const float *means = statistics, *scales = means + channels, *biases = scales + channels;
    const auto sums = sum_over_pixels<3>(sizes, threads, [=](int64_t at, int64_t count) {
      const Vector mean = load(means + at, count), scale = load(scales + at, count);
      const Vector bias = load(biases + at, count);
      return [=](int64_t place, Vector* sums) FASTSOD_INLINE {
        read_ahead(values + place, channels), read_ahead(grads + place, channels);
        const Vector centred = load(values + place, count) - mean;
        Vector x = centred * scale + bias;
        if (adds()) read_ahead(addends + place, channels), x += load(addends + place, count);
        const Vector grad = load(grads + place, count), inner = grad * derivative(x, known());
        if (adds())
          read_ahead(inner_grads + place, channels), store(inner, inner_grads + place, count);
        sums[0] += inner * centred, sums[1] += inner;
        if (known().kind == kLeaky) sums[2] += x < 0 ? grad * x : Vector{};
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
      const Vector inner = adds() ? load(inner_grads + place, count)
                                  : load(grads + place, count) * derivative(x, known());
      const Vector shared = centred * load(by_variance + at, count) + load(by_mean + at, count);
      store((inner - shared) * scale, target + place, count);
    });
  });
}

}  // namespace fastsod
