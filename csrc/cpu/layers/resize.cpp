// A sparse linear map down a channels-last map and another across it. Bilinear resizing is one
// such pair, and its gradient is their transposes.
#include "cpu/layers/maps.h"

namespace fastsod {

void resample(const void* map, Taps down, Taps across, void* out, ResampleSizes sizes,
              int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    using Element = decltype(element);
    const int64_t work = (sizes.source.width + sizes.target.width) * sizes.channels;
    share_rows(sizes.batch * sizes.target.height, work, threads, [=](Range rows, int64_t) {
      const int64_t channels = sizes.channels, length = sizes.source.width * channels;
      float* mixed = thread_scratch(length);
      Element* target = static_cast<Element*>(out) + rows.begin * sizes.target.width * channels;
      // Adds up `count` values of each tap's source, which lie `stride` apart.
      const auto mix = [](Taps taps, int64_t index, const auto* sources, int64_t stride,
                          int64_t count, auto* sums) FASTSOD_INLINE {
        const int64_t first = taps.starts[index], end = taps.starts[index + 1];
        if (end == first + 2) {  // as nearly all of an interpolation's are
          const auto *a = sources + taps.sources[first] * stride,
                     *b = sources + taps.sources[first + 1] * stride;
          const float of_a = taps.weights[first], of_b = taps.weights[first + 1];
          return for_channels(count, [=](int64_t at, int64_t lanes) FASTSOD_INLINE {
            store(of_a * load(a + at, lanes) + of_b * load(b + at, lanes), sums + at, lanes);
          });
        }
        for (int64_t at = 0; at < count; at += kLanes) {
          Vector total{};
          for (int64_t tap = first; tap < end; ++tap) {
            total +=
                taps.weights[tap] * load(sources + taps.sources[tap] * stride + at, count - at);
          }
          store(total, sums + at, count - at);
        }
      };
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const Element* image = static_cast<const Element*>(map) +
                               row / sizes.target.height * sizes.source.height * length;
        mix(down, row % sizes.target.height, image, length, length, mixed);
        const Taps own = across;  // which no store can then alias
        for (int64_t x = 0, width = sizes.target.width; x < width; ++x, target += channels) {
          mix(own, x, mixed, channels, channels, target);
        }
      }
    });
  });
}

}  // namespace fastsod
