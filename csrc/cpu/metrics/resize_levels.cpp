// Resizing a map to its mask; `resize_bilinear` in fastsod/metrics/inputs.py is the reference.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/simd/vectors.h"

namespace fastsod {
namespace {

// A target pixel lies `weight` / (2 length) of the way from one source pixel to the other.
struct Tap {
  int64_t before, after;
  double weight;
};

Tap tap_for(int64_t index, int64_t count, int64_t length) {
  const int64_t unit = 2 * length;
  const int64_t position =
      std::clamp<int64_t>((2 * index + 1) * count - length, 0, (count - 1) * unit);
  return {position / unit, lesser(position / unit + 1, count - 1), double(position % unit)};
}

}  // namespace

void resize_levels(const uint8_t* source, Size from, uint8_t* target, Size to) {
  std::vector<Tap> across(to.width);
  for (int64_t x = 0; x < to.width; ++x) across[x] = tap_for(x, from.width, to.width);
  const double across_unit = 2 * to.width, down_unit = 2 * to.height;

  // Source rows at the target's width. Neighbours take different places, so each is made once.
  std::vector<double> widened(2 * to.width);
  int64_t held[2] = {-1, -1};
  const auto widened_row = [&](int64_t y) {
    double* row = widened.data() + y % 2 * to.width;
    const uint8_t* levels = source + y * from.width;
    for (int64_t x = 0; held[y % 2] != y && x < to.width; ++x) {
      const Tap tap = across[x];
      row[x] = levels[tap.before] * (across_unit - tap.weight) + levels[tap.after] * tap.weight;
    }
    held[y % 2] = y;
    return row;
  };
  for (int64_t y = 0; y < to.height; ++y, target += to.width) {
    const Tap tap = tap_for(y, from.height, to.height);
    const double *above = widened_row(tap.before), *below = widened_row(tap.after);
    for_lanes(to.width, [=](int64_t x) {
      const double total = above[x] * (down_unit - tap.weight) + below[x] * tap.weight;
      // Adding 2^52 rounds to the nearest whole number, and leaves it in the low bits.
      target[x] = uint8_t(same_bits<uint64_t>(total / (across_unit * down_unit) + 0x1p52));
    });
  }
}

}  // namespace fastsod
