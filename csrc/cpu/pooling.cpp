// Max pooling of channels-last maps. The backward pass needs only one byte for each result.
#include "cpu/lanes.h"

namespace fastsod {
namespace {

// The part of window `index` that lies inside an axis.
Range window(int64_t index, int64_t length, PoolSizes sizes) {
  const int64_t first = index * sizes.stride - sizes.padding;
  return {greater<int64_t>(first, 0), lesser(first + sizes.side, length)};
}

// The windows that cover a place.
Range covering(int64_t place, int64_t windows, PoolSizes sizes) {
  const int64_t padded = place + sizes.padding;
  return {divide_up(greater<int64_t>(padded - sizes.side + 1, 0), sizes.stride),
          lesser(padded / sizes.stride + 1, windows)};
}

// Tells a pixel from the others of any window of up to 16 by 16.
uint32_t mark(int64_t y, int64_t x) { return (y & 15) << 4 | (x & 15); }

}  // namespace

void max_pool(const void* map, void* out, uint8_t* marks, PoolSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    share_rows(
        sizes.batch * sizes.to.height, sizes.from.width * sizes.channels, threads,
        [=](Range rows, int64_t) {
          const int64_t channels = sizes.channels, width = sizes.from.width;
          for (int64_t row = rows.begin; row < rows.end; ++row) {
            const auto* image = static_cast<const decltype(element)*>(map) +
                                row / sizes.to.height * sizes.from.height * width * channels;
            const Range ys = window(row % sizes.to.height, sizes.from.height, sizes);
            for (int64_t column = 0; column < sizes.to.width; ++column) {
              const Range xs = window(column, width, sizes);
              for (int64_t at = 0; at < channels; at += kLanes) {
                Vector best = Vector{} - INFINITY;
                Words where = Words{} + mark(ys.begin, xs.begin);
                for (int64_t y = ys.begin; y < ys.end; ++y) {
                  for (int64_t x = xs.begin; x < xs.end; ++x) {
                    const Vector values =
                        load(image + (y * width + x) * channels + at, channels - at);
                    const Words here = Words{} + mark(y, x);
                    where = values > best ? here : where, best = values > best ? values : best;
                    where = values != values ? here : where,
                    best = values != values ? values : best;
                  }
                }
                const int64_t place = (row * sizes.to.width + column) * channels + at;
                store(best, static_cast<decltype(element)*>(out) + place, channels - at);
                if (marks)
                  write_lanes(__builtin_convertvector(where, Bytes), marks + place, channels - at);
              }
            }
          }
        });
  });
}

void max_pool_backward(const void* grad_out, const uint8_t* marks, void* grad_map, PoolSizes sizes,
                       int threads) {
  std::vector<Range> across(sizes.from.width);
  for (int64_t x = 0; x < sizes.from.width; ++x) across[x] = covering(x, sizes.to.width, sizes);
  with_element(sizes.is_bfloat, [&](auto element) {
    const auto* grads = static_cast<const decltype(element)*>(grad_out);
    share_rows(sizes.batch * sizes.from.height, sizes.from.width * sizes.channels, threads,
               [&](Range rows, int64_t) {
                 const int64_t channels = sizes.channels, width = sizes.to.width;
                 auto* target = static_cast<decltype(element)*>(grad_map) +
                                rows.begin * sizes.from.width * channels;
                 for (int64_t row = rows.begin; row < rows.end; ++row) {
                   const int64_t y = row % sizes.from.height,
                                 top = row / sizes.from.height * sizes.to.height;
                   const Range down = covering(y, sizes.to.height, sizes);
                   for (int64_t x = 0; x < sizes.from.width; ++x, target += channels) {
                     const Range columns = across[x];
                     for (int64_t at = 0; at < channels; at += kLanes) {
                       Vector total{};
                       for (int64_t i = down.begin; i < down.end; ++i) {
                         for (int64_t j = columns.begin; j < columns.end; ++j) {
                           const int64_t place = ((top + i) * width + j) * channels + at;
                           total += load(marks + place, channels - at) == mark(y, x)
                                        ? load(grads + place, channels - at)
                                        : Vector{};
                         }
                       }
                       store(total, target + at, channels - at);
                     }
                   }
                 }
               });
  });
}

}  // namespace fastsod
