// Layers that sum along an axis: LayerNorm and softmax over channels, and the mean over pixels.
#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

constexpr int64_t kBlockPixels = 64;  // summed apart, so that a long sum rounds less

// The sum of term(values) over a pixel's channels.
template <class Element, class Term>
FASTSOD_SHARED float sum_of(const Element* pixel, int64_t channels, Term term) {
  Vector sums{};
  for_channels(channels, [&](int64_t at, int64_t count) FASTSOD_INLINE {
    sums += only_first(term(load(pixel + at, count)), count);
  });
  return fold_lanes(sums, [](float a, float b) { return a + b; });
}

// Calls visit(pixel, its result) for each.
template <class Visit>
void for_pixels(const void* map, FeatureMap out, PixelSizes sizes, int threads, Visit visit) {
  with_element(sizes.is_bfloat, [&](auto source) {
    with_element(out.is_bfloat, [&](auto target) {
      share_rows(sizes.pixels, 2 * sizes.channels, threads, [=](Range pixels, int64_t) {
        for (int64_t at = pixels.begin; at < pixels.end; ++at) {
          visit(static_cast<const decltype(source)*>(map) + at * sizes.channels,
                static_cast<decltype(target)*>(out.data) + at * sizes.channels);
        }
      });
    });
  });
}

}  // namespace

void layer_norm(const void* map, const float* weight, const float* bias, float epsilon,
                FeatureMap out, PixelSizes sizes, int threads) {
  const int64_t channels = sizes.channels;
  for_pixels(map, out, sizes, threads, [=](const auto* pixel, auto* result) {
    const float mean = sum_of(pixel, channels, [](Vector x) { return x; }) / channels;
    const float squares =
        sum_of(pixel, channels, [=](Vector x) { return (x - mean) * (x - mean); });
    const float scale = 1 / std::sqrt(squares / channels + epsilon);
    for_channels(channels, [=](int64_t at, int64_t count) FASTSOD_INLINE {
      const Vector standard = (load(pixel + at, count) - mean) * scale;
      store(standard * load(weight + at, count) + load(bias + at, count), result + at, count);
    });
  });
}

void softmax(const void* map, FeatureMap out, PixelSizes sizes, int threads) {
  const int64_t channels = sizes.channels;
  for_pixels(map, out, sizes, threads, [=](const auto* pixel, auto* result) {
    Vector best = Vector{} - INFINITY;
    for_channels(channels, [&](int64_t at, int64_t count) FASTSOD_INLINE {
      best = isa::at_least(best, only_first(load(pixel + at, count), count, -INFINITY));
    });
    const float largest = fold_lanes(best, [](float a, float b) { return greater(a, b); });
    const auto weight = [=](Vector x) FASTSOD_INLINE { return exp_nonpositive(x - largest); };
    const float scale = 1 / sum_of(pixel, channels, weight);
    for_channels(channels, [=](int64_t at, int64_t count) FASTSOD_INLINE {
      store(weight(load(pixel + at, count)) * scale, result + at, count);
    });
  });
}

void mean_over_pixels(const void* map, void* out, PixelSizes sizes, int threads) {
  const int64_t channels = sizes.channels, pixels = sizes.pixels;
  with_element(sizes.is_bfloat, [&](auto element) {
    const auto* source = static_cast<const decltype(element)*>(map);
    // Threads share out the channels, so that the sums do not depend on how many there are.
    share_rows(divide_up(channels, 64), pixels * 64, threads, [=](Range groups, int64_t) {
      const int64_t first = groups.begin * 64, width = lesser(groups.end * 64, channels) - first;
      float *totals = thread_scratch(2 * round_up(width, 16)), *sums = totals + round_up(width, 16);
      for_lanes(round_up(width, 16), [=](int64_t i) { totals[i] = sums[i] = 0; });
      for (int64_t pixel = 0; pixel < pixels; pixel += 8) {
        const int64_t run = lesser<int64_t>(8, pixels - pixel);
        const bool ends_block = (pixel + 8) % kBlockPixels == 0 || pixel + 8 >= pixels;
        const auto* values = source + pixel * channels + first;
        for_channels(width, [=](int64_t at, int64_t count) FASTSOD_INLINE {
          Vector sum = load(sums + at);
          for (int64_t i = 0; i < run; ++i) sum += load(values + i * channels + at, count);
          if (ends_block) store(load(totals + at) + sum, totals + at);
          store(ends_block ? Vector{} : sum, sums + at);
        });
      }
      for_channels(width, [=](int64_t at, int64_t count) FASTSOD_INLINE {
        store(load(totals + at) / float(pixels), static_cast<decltype(element)*>(out) + first + at,
              count);
      });
    });
  });
}

}  // namespace fastsod
