// The filters that pictures are resized with, and interpolation a row at a time.
#pragma once

#include <algorithm>

#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {

// For each target pixel along an axis, `span` weights from the source pixel `firsts` on.
struct Filter {
  int64_t span = 0;
  std::vector<int64_t> firsts;
  std::vector<float> weights;

  Filter(int64_t count, int64_t length, Resampling resampling) : firsts(length) {
    // Distances between centres are in units of 1 / (2 length) source pixels, so ties are exact.
    const int64_t unit = 2 * length;
    const int64_t reach = resampling == kInterpolated ? unit : greater(2 * count, unit);
    const int64_t radius = resampling == kArea ? reach / 2 : reach;
    span = lesser(divide_up(2 * radius, unit), count);
    weights.resize(length * span);
    for (int64_t index = 0, after = 0; index < length; ++index) {
      const int64_t centre = (2 * index + 1) * count;
      while ((2 * after + 1) * length - centre <= -radius) ++after;
      const int64_t first = firsts[index] = lesser(after, count - span);
      float *own = weights.data() + index * span, total = 0;
      for (int64_t tap = 0; tap < span; ++tap) {
        const int64_t offset = (2 * (first + tap) + 1) * length - centre;
        total += own[tap] = resampling == kArea ? offset > -radius && offset <= radius
                                                : greater<int64_t>(radius - std::abs(offset), 0);
      }
      for (int64_t tap = 0; tap < span; ++tap) own[tap] /= total;
    }
  }
};

// Interpolates rows of one channel. Where they get longer, a vector of results comes from one
// vector of values; else each lane is fetched.
class Widener {
 public:
  Widener(int64_t count, int64_t length)
      : count_(count), length_(length), places_(round_up(length, kLanes)), shares_(places_.size()) {
    const Filter filter(count, length, kInterpolated);
    for (int64_t x = 0; x < int64_t(places_.size()); ++x) {
      const int64_t own = lesser(x, length - 1);
      places_[x] = filter.firsts[own];
      shares_[x] = filter.span == 2 ? filter.weights[2 * own + 1] : 0;
    }
  }

  // `wide` has room for whole vectors.
  void operator()(const float* row, float* wide) const {
    const int64_t step = count_ > 1;
    for (int64_t x = 0; x < length_; x += kLanes) {
      const uint32_t first = places_[x];
      Vector left, right;
      if (places_[x + kLanes - 1] - first < kLanes) {
        const Words places = read_lanes<Words>(places_.data() + x, kLanes) - first;
        left = isa::look_up(load(row + first, count_ - first), places);
        right = isa::look_up(load(row + first + step, count_ - first - step), places);
      } else {
        left = right = Vector{};
        for (int i = 0; i < kLanes; ++i) {
          left[i] = row[places_[x + i]], right[i] = row[places_[x + i] + step];
        }
      }
      store(left + (right - left) * load(shares_.data() + x), wide + x);
    }
  }

 private:
  int64_t count_, length_;
  std::vector<uint32_t> places_;
  std::vector<float> shares_;
};

// Interpolates `count` maps of one channel to `to`. For each row y, it calls visit(y, value), where
// value(map, x) is a vector from column x on.
template <class Visit>
void for_enlarged_rows(const float* maps, int64_t count, Size from, Size to, int threads,
                       Visit visit) {
  const Filter down(from.height, to.height, kInterpolated);
  const Widener widen_row(from.width, to.width);
  const int64_t stride = round_up(to.width, kLanes), plane = from.height * from.width;
  share_rows(to.height, to.width * count, threads, [&](Range rows, int64_t) {
    // Neighbouring source rows take different slots, so each is widened once.
    float* slots = thread_scratch(2 * count * stride);
    int64_t held[] = {-1, -1};
    const auto widened = [&](int64_t line) {
      float* slot = slots + line % 2 * count * stride;
      for (int64_t map = 0; held[line % 2] != line && map < count; ++map) {
        widen_row(maps + map * plane + line * from.width, slot + map * stride);
      }
      held[line % 2] = line;
      return slot;
    };
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const float *above = widened(down.firsts[y]),
                  *below = widened(down.firsts[y] + down.span - 1);
      const float share = down.span == 2 ? down.weights[2 * y + 1] : 0;
      visit(y, [=](int64_t map, int64_t x) FASTSOD_INLINE {
        const Vector top = load(above + map * stride + x);
        return top + (load(below + map * stride + x) - top) * share;
      });
    }
  });
}

}  // namespace fastsod
