// Square windows that slide over a channels-last map, for pooling.
#pragma once

#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {

// The part of window `index` that lies inside an axis.
inline Range window(int64_t index, int64_t length, WindowSizes sizes) {
  const int64_t first = index * sizes.stride - sizes.padding;
  return {greater<int64_t>(first, 0), lesser(first + sizes.side, length)};
}

// The windows that cover a place.
inline Range covering(int64_t place, int64_t windows, WindowSizes sizes) {
  const int64_t padded = place + sizes.padding;
  return {divide_up(greater<int64_t>(padded - sizes.side + 1, 0), sizes.stride),
          lesser(padded / sizes.stride + 1, windows)};
}

// A pixel on one side of the layer, and those that it meets on the other.
struct ReceptiveField {
  int64_t offset, y, x;
  Range rows, columns;
  int64_t image, width, channels;  // of the other side; `image` is its first row

  // Calls visit(offset, y, x) for each.
  template <class Visit>
  FASTSOD_SHARED void for_each(Visit visit) const {
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      for (int64_t j = columns.begin; j < columns.end; ++j) {
        visit(((image + i) * width + j) * channels, i, j);
      }
    }
  }
};

// Calls visit(field, at, count) for every vector of the layer's output, or of its input.
template <bool kOfInput, class Visit>
void for_receptive_fields(WindowSizes sizes, int threads, Visit visit) {
  const Size own = kOfInput ? sizes.source : sizes.target,
             other = kOfInput ? sizes.target : sizes.source;
  const auto reach = kOfInput ? covering : window;
  std::vector<Range> across(own.width);
  for (int64_t x = 0; x < own.width; ++x) across[x] = reach(x, other.width, sizes);
  const int64_t row_work = own.width * sizes.channels * sizes.side;
  share_rows(sizes.batch * own.height, row_work, threads, [&](Range rows, int64_t) {
    const Visit local = visit;  // whose captures no store can then alias
    const int64_t channels = sizes.channels, width = own.width;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t y = row % own.height, image = row / own.height * other.height;
      const Range down = reach(y, other.height, sizes);
      for (int64_t x = 0; x < width; ++x) {
        const ReceptiveField field{
            (row * width + x) * channels, y, x, down, across[x], image, other.width, channels};
        for (int64_t at = 0; at < channels; at += kLanes) local(field, at, channels - at);
      }
    }
  });
}

}  // namespace fastsod
