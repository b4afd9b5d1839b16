// Pictures of one to four channels, on their way to a network and back.
#include <algorithm>

#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits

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

FASTSOD_SHARED Vector read(const float* values, int64_t count) { return load(values, count); }
FASTSOD_SHARED Vector read(const uint8_t* levels, int64_t count) {
  typedef int32_t Integers __attribute__((vector_size(4 * kLanes)));
  return __builtin_convertvector((Integers)load(levels, count), Vector);
}

template <class Value>
void mix_rows(const Value* rows, int64_t length, const float* weights, int64_t span, float* mixed) {
  int64_t first = 0;
  for (; first + 4 * kLanes <= length; first += 4 * kLanes) {
    Vector sums[4] = {};
    for (int64_t tap = 0; tap < span; ++tap) {
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) {
        sums[part] += weights[tap] * read(rows + tap * length + first + part * kLanes, kLanes);
      }
    }
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) store(sums[part], mixed + first + part * kLanes);
  }
  for (; first < length; first += kLanes) {
    Vector sum{};
    for (int64_t tap = 0; tap < span; ++tap) {
      sum += weights[tap] * read(rows + tap * length + first, length - first);
    }
    store(sum, mixed + first, length - first);
  }
}

// A pixel is one short vector, whose spare lanes the next pixel overwrites. Four go together.
void mix_columns(const float* row, int64_t channels, const Filter& across, float* mixed) {
  const int64_t span = across.span, width = across.firsts.size();
  const auto mix = [&](int64_t x, auto count) FASTSOD_INLINE {
    constexpr int kCount = decltype(count)::value;
    Quad sums[kCount] = {};
    const float *pixels[kCount], *weights = across.weights.data() + x * span;
    for (int i = 0; i < kCount; ++i) pixels[i] = row + across.firsts[x + i] * channels;
    for (int64_t tap = 0; tap < span; ++tap) {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        sums[i] +=
            weights[i * span + tap] * *reinterpret_cast<const Quad*>(pixels[i] + tap * channels);
      }
    }
    for (int i = 0; i < kCount; ++i) *reinterpret_cast<Quad*>(mixed + (x + i) * channels) = sums[i];
  };
  int64_t x = 0;
  for (; x + 4 <= width; x += 4) mix(x, std::integral_constant<int, 4>{});
  for (; x < width; ++x) mix(x, std::integral_constant<int, 1>{});
}

void write_row(const float* values, int64_t length, bool are_levels, Picture target, int64_t y) {
  if (target.is_bytes) {
    uint8_t* row = static_cast<uint8_t*>(target.data) + y * length;
    return for_lanes(length,
                     [=](int64_t i) { row[i] = same_bits<uint32_t>(values[i] + kRounder); });
  }
  float* row = static_cast<float*>(target.data) + y * length;
  if (!are_levels) return void(std::copy_n(values, length, row));
  for_lanes(length, [=](int64_t i) { row[i] = (values[i] + kRounder - kRounder) / 255; });
}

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

}  // namespace

void shrink(Picture source, Picture target, int64_t channels, int64_t resampling, int threads) {
  const Filter down(source.size.height, target.size.height, Resampling(resampling));
  const Filter across(source.size.width, target.size.width, Resampling(resampling));
  const int64_t length = source.size.width * channels, narrow = target.size.width * channels;
  share_rows(target.size.height, length * down.span, threads, [&](Range rows, int64_t) {
    float *mixed = thread_scratch(length + narrow + 8), *result = mixed + length + 4;
    std::fill_n(mixed + length, 4, 0.f);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const auto mix = [&](const auto* values) {
        mix_rows(values + down.firsts[y] * length, length, &down.weights[y * down.span], down.span,
                 mixed);
      };
      source.is_bytes ? mix(static_cast<const uint8_t*>(source.data))
                      : mix(static_cast<const float*>(source.data));
      mix_columns(mixed, channels, across, result);
      write_row(result, narrow, source.is_bytes, target, y);
    }
  });
}

void enlarge(const float* map, Size from, float* out, Size to, int threads) {
  for_enlarged_rows(map, 1, from, to, threads, [=](int64_t y, auto value) FASTSOD_INLINE {
    for_channels(to.width, [=](int64_t x, int64_t count) FASTSOD_INLINE {
      store(value(0, x), out + y * to.width + x, count);
    });
  });
}

void apply_colour_rules(const float* rules, Size from, const uint8_t* photo, uint8_t* out, Size to,
                        int threads) {
  for_enlarged_rows(rules, 4, from, to, threads, [=](int64_t y, auto value) FASTSOD_INLINE {
    constexpr int64_t kRun = 256;
    alignas(64) float colours[3][kRun] = {}, levels[kRun];
    for (int64_t first = 0; first < to.width; first += kRun) {
      const int64_t count = lesser(kRun, to.width - first);
      const uint8_t* pixels = photo + 3 * (y * to.width + first);
      for_lanes(count, [&](int64_t i) {
        for (int colour = 0; colour < 3; ++colour) colours[colour][i] = pixels[3 * i + colour];
      });
      for (int64_t x = 0; x < count; x += kLanes) {
        Vector level = value(3, first + x);
        for (int colour = 0; colour < 3; ++colour) {
          level += value(colour, first + x) * load(colours[colour] + x);
        }
        store(clamp(level, 0, 255) + kRounder, levels + x);
      }
      uint8_t* row = out + y * to.width + first;
      for_lanes(count, [&](int64_t i) { row[i] = same_bits<uint32_t>(levels[i]); });
    }
  });
}

}  // namespace fastsod
