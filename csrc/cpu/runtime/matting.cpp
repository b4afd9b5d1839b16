// A cut-out's opacity and colours. fastsod/runtime/matting.py has the references, and the method.
#include <memory>

#include "cpu/runtime/resampling.h"

namespace fastsod {
namespace {

constexpr int64_t kRun = 256;  // pixels of a row that are taken apart into planes at a time
// Of a pixel's opacity a, b = 1 - a and colour c: aa, ab, bb, then ac and bc for each colour.
constexpr int kMoments = 9, kColours = 6;
constexpr float kCellPull = 0.02f, kForegroundPull = 0.01f, kBackgroundPull = 0.02f;

struct Planes {
  Size size;
  std::unique_ptr<float[]> values;

  Planes(Size size, int count) : size(size), values(new float[count * size.height * size.width]) {}
  float* row(int plane, int64_t y) const {
    return values.get() + (plane * size.height + y) * size.width;
  }
};

void write_moments(const uint8_t* pixels, const uint8_t* alpha, int64_t count,
                   float (*moments)[kRun]) {
  for_lanes(count, [=](int64_t i) {
    const float a = alpha[i] * (1.f / 255), b = 1 - a;
    moments[0][i] = a * a, moments[1][i] = a * b, moments[2][i] = b * b;
    for (int colour = 0; colour < 3; ++colour) {
      moments[3 + colour][i] = a * pixels[3 * i + colour];
      moments[6 + colour][i] = b * pixels[3 * i + colour];
    }
  });
}

// The means over squares of kCell. read(y, first, count, moments) gives a run of the source.
template <int kCell, class Read>
Planes cell_means(Size from, int threads, Read read) {
  Planes means({divide_up(from.height, kCell), divide_up(from.width, kCell)}, kMoments);
  share_rows(means.size.height, kCell * from.width * kMoments, threads, [&](Range rows, int64_t) {
    alignas(64) float moments[kMoments][kRun], sums[kMoments][kRun];
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const int64_t height = lesser<int64_t>(kCell, from.height - y * kCell);
      for (int64_t first = 0; first < from.width; first += kRun) {
        const int64_t count = lesser(kRun, from.width - first), cells = divide_up(count, kCell);
        for (auto& sum : sums) std::fill_n(sum, cells * kCell, 0.f);
        for (int64_t line = 0; line < height; ++line) {
          read(y * kCell + line, first, count, moments);
          for (int plane = 0; plane < kMoments; ++plane) {
            for_lanes(count, [&](int64_t i) { sums[plane][i] += moments[plane][i]; });
          }
        }
        for (int plane = 0; plane < kMoments; ++plane) {
          float* out = means.row(plane, y) + first / kCell;
          for_lanes(cells, [&](int64_t i) {
            float total = 0;
            for (int x = 0; x < kCell; ++x) total += sums[plane][i * kCell + x];
            out[i] = total * (1.f / (height * kCell));
          });
          out[cells - 1] *= float(kCell) / (count - (cells - 1) * kCell);
        }
      }
    }
  });
  return means;
}

struct Layers {
  Vector fore, back;
};

// The foreground's and the background's level of one colour, each pulled towards its `prior`.
template <class Moment, class Prior>
FASTSOD_SHARED Layers solve(Moment moment, Prior prior, int colour, float fore_pull,
                            float back_pull) {
  const Vector aa = moment(0) + fore_pull, ab = moment(1), bb = moment(2) + back_pull;
  const Vector fore = moment(3 + colour) + fore_pull * prior(colour);
  const Vector back = moment(6 + colour) + back_pull * prior(3 + colour);
  const Vector inverse = 1.f / (aa * bb - ab * ab);
  return {clamp((bb * fore - ab * back) * inverse, 0, 255),
          clamp((aa * back - ab * fore) * inverse, 0, 255)};
}

// Each cell's foreground and background, from its moments and from cells twice as large.
Planes cell_colours(const Planes& moments, int threads) {
  Planes coarse({1, 1}, kColours), colours(moments.size, kColours);
  std::fill_n(coarse.values.get(), kColours, 128.f);
  if (moments.size.height * moments.size.width > 1) {
    const auto read = [&](int64_t y, int64_t first, int64_t count, float (*run)[kRun]) {
      for (int plane = 0; plane < kMoments; ++plane) {
        std::copy_n(moments.row(plane, y) + first, count, run[plane]);
      }
    };
    coarse = cell_colours(cell_means<2>(moments.size, threads, read), threads);
  }
  const auto solve_row = [&](int64_t y, auto value) FASTSOD_INLINE {
    for_channels(moments.size.width, [&](int64_t x, int64_t count) FASTSOD_INLINE {
      const auto moment = [&](int plane) { return load(moments.row(plane, y) + x, count); };
      const auto prior = [&](int plane) { return value(plane, x); };
      for (int colour = 0; colour < 3; ++colour) {
        const auto [fore, back] = solve(moment, prior, colour, kCellPull, kCellPull);
        store(fore, colours.row(colour, y) + x, count);
        store(back, colours.row(3 + colour, y) + x, count);
      }
    });
  };
  for_enlarged_rows(coarse.values.get(), kColours, coarse.size, moments.size, threads, solve_row);
  return colours;
}

}  // namespace

void apply_colour_rules(const float* rules, Size from, const uint8_t* photo, uint8_t* out, Size to,
                        int threads) {
  for_enlarged_rows(rules, 4, from, to, threads, [=](int64_t y, auto value) FASTSOD_INLINE {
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

void estimate_foreground(const uint8_t* photo, const uint8_t* alpha, uint8_t* rgba, Size size,
                         int64_t cell, int threads) {
  const auto read = [=](int64_t y, int64_t first, int64_t count, float (*moments)[kRun]) {
    const int64_t start = y * size.width + first;
    write_moments(photo + 3 * start, alpha + start, count, moments);
  };
  const Planes cells = cell_colours(
      cell == 2 ? cell_means<2>(size, threads, read) : cell_means<4>(size, threads, read), threads);

  const auto write_row = [&](int64_t y, auto value) FASTSOD_INLINE {
    alignas(64) float moments[kMoments][kRun] = {}, levels[3][kRun];
    for (int64_t first = 0; first < size.width; first += kRun) {
      const int64_t count = lesser(kRun, size.width - first), start = y * size.width + first;
      const uint8_t *pixels = photo + 3 * start, *opacity = alpha + start;
      uint8_t *out = rgba + 4 * start, is_mixed = 0;
      for (int64_t i = 0; i < count; ++i) is_mixed |= uint8_t(opacity[i] + 1) >> 1;  // not 0 or 255
      for_lanes(count, [=](int64_t i) {
        const uint8_t shown = opacity[i] ? 255 : 0;
        for (int colour = 0; colour < 3; ++colour)
          out[4 * i + colour] = pixels[3 * i + colour] & shown;
        out[4 * i + 3] = opacity[i];
      });
      if (!is_mixed) continue;
      read(y, first, count, moments);
      for (int64_t x = 0; x < count; x += kLanes) {
        const auto moment = [&](int plane) { return load(moments[plane] + x); };
        const auto prior = [&](int plane) { return value(plane, first + x); };
        for (int colour = 0; colour < 3; ++colour) {
          const Vector fore = solve(moment, prior, colour, kForegroundPull, kBackgroundPull).fore;
          store(fore + kRounder, levels[colour] + x);
        }
      }
      for_lanes(count, [&](int64_t i) {
        for (int colour = 0; colour < 3; ++colour) {
          const uint8_t level = same_bits<uint32_t>(levels[colour][i]);
          out[4 * i + colour] = uint8_t(opacity[i] + 1) > 1 ? level : out[4 * i + colour];
        }
      });
    }
  };
  for_enlarged_rows(cells.values.get(), kColours, cells.size, size, threads, write_row);
}

void composite(const uint8_t* rgba, uint8_t* ground, Size size, int threads) {
  share_rows(size.height, 4 * size.width, threads, [=](Range rows, int64_t) {
    const uint8_t* cut = rgba + 4 * rows.begin * size.width;
    uint8_t* out = ground + 3 * rows.begin * size.width;
    for_lanes((rows.end - rows.begin) * size.width, [=](int64_t i) {
      const uint16_t opacity = cut[4 * i + 3], rest = 255 - opacity;
#pragma GCC unroll 3
      for (int colour = 0; colour < 3; ++colour) {
        const uint16_t sum = cut[4 * i + colour] * opacity + out[3 * i + colour] * rest + 128;
        out[3 * i + colour] = uint16_t(sum + (sum >> 8)) >> 8;  // a rounded division by 255
      }
    });
  });
}

}  // namespace fastsod
