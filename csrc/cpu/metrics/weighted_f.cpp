// Weighted F of one image. Distances are searched outwards from each pixel, a vector at a time.
#include "common/weighted_f.h"

#include <algorithm>
#include <memory>

#include "cpu/core/parallel.h"
#include "cpu/kernels.h"

namespace fastsod {
namespace {

constexpr int kBlock = 32;         // pixels that search together
constexpr int kStepsPerCheck = 8;  // between looks at whether all of them are done
constexpr int kTaps = 2 * kBlurRadius + 1;

const double* false_alarm_weights() {
  static const std::vector<double> table = [] {
    std::vector<double> weights(kFarSquared + 1);
    for (int squared = 0; squared <= kFarSquared; ++squared) {
      weights[squared] = false_alarm_weight(squared);
    }
    return weights;
  }();
  return table.data();
}

// Each pixel's distance to the foreground within its column.
void sweep_columns(const ImagePair& image, uint8_t* vertical) {
  const int64_t width = image.width, pixels = image.height * width;
  const uint8_t* mask = image.mask;
#pragma omp simd
  for (int64_t i = 0; i < pixels; ++i) vertical[i] = mask[i] ? 0 : kFar;
  const auto sweep_row = [=](uint8_t* row, const uint8_t* neighbour) {
#pragma omp simd
    for (int64_t x = 0; x < width; ++x) row[x] = sweep(neighbour[x], row[x]);
  };
  for (int64_t i = width; i < pixels; i += width) sweep_row(vertical + i, vertical + i - width);
  for (int64_t i = pixels - width; i > 0; i -= width) sweep_row(vertical + i - width, vertical + i);
}

// From the first to the last byte that differs from `blank`.
Range extent(const uint8_t* bytes, int64_t count, uint8_t blank) {
  const uint64_t blanks = blank * 0x0101010101010101ull;
  Range range{0, count};
  while (range.size() >= 8 && !memcmp(bytes + range.begin, &blanks, 8)) range.begin += 8;
  while (range.size() >= 8 && !memcmp(bytes + range.end - 8, &blanks, 8)) range.end -= 8;
  while (range.size() > 0 && bytes[range.begin] == blank) ++range.begin;
  while (range.size() > 0 && bytes[range.end - 1] == blank) --range.end;
  return range;
}

// Lowers a block's squared distances to the true ones. Nothing is closer than `step` columns.
void search_block(const uint16_t* __restrict vertical_squared, int step,
                  uint16_t* __restrict best) {
  for (; step < kFar; step += kStepsPerCheck) {
    uint16_t furthest = 0;
#pragma GCC unroll 1
    for (int i = 0; i < kBlock; ++i) furthest = greater(furthest, best[i]);
    if (step * step >= furthest) return;
    for (int offset = step; offset < lesser(step + kStepsPerCheck, kFar); ++offset) {
#pragma omp simd
      for (int i = 0; i < kBlock; ++i) {
        const uint16_t nearer = lesser(vertical_squared[i - offset], vertical_squared[i + offset]);
        best[i] = closer(best[i], offset, nearer);
      }
    }
  }
}

// Sums the background's weighted errors. In `levels`, a copy of the prediction, it gives the
// background near the object the level of the closest foreground pixel.
double sum_false_alarms(const ImagePair& image, const Summary& summary, const uint8_t* vertical,
                        uint8_t* levels) {
  const int64_t width = image.width;
  const double *weights = false_alarm_weights(), *saliency = summary.saliency;
  const int errorless_level = saliency[summary.lowest] == 0 ? summary.lowest : -1;
  std::vector<uint16_t> padded_row(width + kBlock + 2 * kFar, kFarSquared);
  std::vector<uint16_t> row_distances(width + kBlock, 0);
  uint16_t *squared = padded_row.data() + kFar, *distances = row_distances.data();
  double total = 0;
  for (int64_t y = 0; y < image.height; ++y) {
    const uint8_t *rises = vertical + y * width, *pred = image.pred + y * width;
#pragma omp simd
    for (int64_t x = 0; x < width; ++x) {
      squared[x] = rises[x] * rises[x];
      distances[x] = search_start(squared[x], pred[x] != errorless_level);
    }
    const Range sources = extent(rises, width, kFar);
    for (int64_t x = 0; x < width; x += kBlock) {
      const int64_t gap = greater(sources.begin - (x + kBlock - 1), x - (sources.end - 1));
      search_block(squared + x, std::clamp<int64_t>(gap, 1, kFar), distances + x);

      const int64_t end = lesser(x + kBlock, width);
      uint16_t has_near = 0, has_error = 0;
      for (int64_t i = x; i < end; ++i) {
        has_near |= uint16_t(distances[i] - 1) < kNearSquared;
        has_error |= (distances[i] != 0) & (pred[i] != errorless_level);
      }
      for (int64_t i = x; has_near && i < end; ++i) {
        if (distances[i] == 0 || distances[i] > kNearSquared) continue;
        levels[y * width + i] = closest_level(image, vertical, y, i, distances[i]);
      }
      double block_total = 0;
      for (int64_t i = x; has_error && i < end; ++i) {
        block_total += saliency[pred[i]] * weights[distances[i]];
      }
      total += block_total;
    }
  }
  return total;
}

// Sums the foreground's errors, each lowered to its blurred neighbourhood's where that is less.
double sum_misses(const ImagePair& image, const Summary& summary, const uint8_t* levels) {
  const int64_t width = image.width, stride = width + 2 * kBlurRadius;
  std::vector<Range> objects(image.height);
  for (int64_t y = 0; y < image.height; ++y) objects[y] = extent(image.mask + y * width, width, 0);

  // The errors of the last seven rows, zero outside the image, filled in where a blur reads them.
  std::vector<double> recent(kTaps * stride, 0.), blurred_down(stride, 0.);
  const auto errors_of = [&](int64_t y) {
    return recent.data() + (y + kTaps) % kTaps * stride + kBlurRadius;
  };
  const BlurTaps taps;
  double total = 0;
  for (int64_t y = -kBlurRadius; y < image.height; ++y) {
    const int64_t newest = y + kBlurRadius;
    Range needed{width, 0};
    for (int64_t reader = greater<int64_t>(y, 0); reader < lesser(y + kTaps, image.height);
         ++reader) {
      if (objects[reader].size() == 0) continue;
      needed.begin = lesser(needed.begin, greater<int64_t>(objects[reader].begin - kBlurRadius, 0));
      needed.end = greater(needed.end, lesser(objects[reader].end + kBlurRadius, width));
    }
    double* newest_errors = errors_of(newest);
    for (int64_t x = needed.begin; x < needed.end; ++x) {
      newest_errors[x] =
          newest < image.height ? 1 - summary.saliency[levels[newest * width + x]] : 0;
    }
    if (y < 0 || objects[y].size() == 0) continue;

    const int64_t begin = objects[y].begin, end = objects[y].end;
    const double* rows[kTaps];
    for (int tap = 0; tap < kTaps; ++tap) rows[tap] = errors_of(y + tap - kBlurRadius);
    double* column_sums = blurred_down.data() + kBlurRadius;
#pragma omp simd
    for (int64_t x = begin - kBlurRadius; x < end + kBlurRadius; ++x) {
      double sum = 0;
      for (int tap = 0; tap < kTaps; ++tap) sum += taps.at[tap] * rows[tap][x];
      column_sums[x] = sum;
    }
    const uint8_t* mask = image.mask + y * width;
    const double* own = rows[kBlurRadius];
    double row_total = 0;
#pragma omp simd reduction(+ : row_total)
    for (int64_t x = begin; x < end; ++x) {
      double sum = 0;
      for (int tap = 0; tap < kTaps; ++tap)
        sum += taps.at[tap] * column_sums[x + tap - kBlurRadius];
      row_total += lesser(own[x], sum) * (mask[x] != 0);
    }
    total += row_total;
  }
  return total;
}

}  // namespace

double image_weighted_f(const ImagePair& image, const Summary& summary) {
  const int64_t pixels = image.height * image.width;
  const std::unique_ptr<uint8_t[]> vertical(new uint8_t[pixels]), levels(new uint8_t[pixels]);
  sweep_columns(image, vertical.get());
  std::copy_n(image.pred, pixels, levels.get());
  const double false_alarms = sum_false_alarms(image, summary, vertical.get(), levels.get());
  return weighted_f(summary.foreground(), sum_misses(image, summary, levels.get()), false_alarms);
}

}  // namespace fastsod
