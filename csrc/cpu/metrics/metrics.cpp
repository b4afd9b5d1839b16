// The saliency metrics: two passes over an image give the counts that the scores follow from.
#include <algorithm>

#include "cpu/core/parallel.h"
#include "cpu/kernels.h"

namespace fastsod {
namespace {

struct Split {
  int64_t row, column;
};

Split find_split(const ImagePair& image, bool halves_go_up) {
  const int64_t width = image.width;
  std::vector<uint16_t> column_counts(width);
  uint64_t foreground = 0, row_sum = 0, column_sum = 0;
  for_blocks({0, image.height}, UINT16_MAX, 1, [&](Range rows) {
    uint16_t* __restrict counts = column_counts.data();
    std::fill_n(counts, width, 0);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const uint8_t* __restrict mask = image.mask + y * width;
      for_blocks({0, width}, 32 * 1024, 64, [&](Range columns) {
        uint16_t count = 0;
        for (int64_t x = columns.begin; x < columns.end; ++x) {
          const uint16_t is_set = mask[x] != 0;
          counts[x] += is_set;
          count += is_set;
        }
        foreground += count;
        row_sum += y * count;
      });
    }
    for (int64_t x = 0; x < width; ++x) column_sum += x * counts[x];
  });
  return {split_at(row_sum, foreground, halves_go_up),
          split_at(column_sum, foreground, halves_go_up)};
}

// Neighbouring pixels mostly share a bin. With copies of it, they do not wait for each other.
constexpr int kCopies = 4, kHalfBins = 2 * 2 * kLevels;
constexpr int kRun = 16;  // pixels counted at once when they are all alike

void count_bins(const uint16_t* bins, int64_t count, uint32_t (*copies)[kHalfBins]) {
  int64_t x = 0;
  for (; x + kRun <= count; x += kRun) {
    uint64_t words[kRun / 4], differences = 0;
    memcpy(words, bins + x, sizeof words);
    for (const uint64_t word : words) differences |= word ^ (bins[x] * 0x0001000100010001ull);
    if (differences == 0) {
      copies[x / kRun % kCopies][bins[x]] += kRun;
      continue;
    }
    for (int i = 0; i < kRun; ++i) ++copies[i % kCopies][bins[x + i]];
  }
  for (; x < count; ++x) ++copies[x % kCopies][bins[x]];
}

// Fills the two quadrants that share these rows.
void count_half(const ImagePair& image, Range rows, int64_t split_column,
                uint32_t (*quadrants)[2][kLevels]) {
  const int64_t width = image.width;
  uint32_t copies[kCopies][kHalfBins] = {};
  std::vector<uint16_t> sides(width, 0), row_bins(width);
  std::fill(sides.begin() + split_column, sides.end(), 2 * kLevels);
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const uint8_t *pred = image.pred + y * width, *mask = image.mask + y * width;
    const uint16_t* side = sides.data();
    uint16_t* bins = row_bins.data();
#pragma omp simd
    for (int64_t x = 0; x < width; ++x) bins[x] = side[x] + (mask[x] ? kLevels : 0) + pred[x];
    count_bins(bins, width, copies);
  }
  for (int copy = 1; copy < kCopies; ++copy) {
    for (int bin = 0; bin < kHalfBins; ++bin) copies[0][bin] += copies[copy][bin];
  }
  memcpy(quadrants, copies[0], sizeof copies[0]);
}

}  // namespace

void metrics(const std::vector<ImagePair>& images, double* rows, Protocol protocol, int threads) {
  const auto score = [&](int64_t index) {
    const ImagePair& image = images[index];
    const Split split = find_split(image, protocol.matlab);
    Counts counts;
    count_half(image, {0, split.row}, split.column, counts.of);
    count_half(image, {split.row, image.height}, split.column, counts.of + 2);

    Summary summary;
    for (int level = 0; level < kLevels; ++level) summary.count_level(counts, level);
    summary.accumulate(protocol.normalise);
    for (int level = 0; level < kLevels; ++level) summary.stretch_level(level);
    Moments regions[kRegions];
    for (int region = 0; region < kRegions; ++region)
      regions[region] = moments(counts, summary, region);
    double* row = rows + index * kColumns;
    write_scalars(regions, summary, protocol.matlab, row);
    for (int point = 0; point < kLevels; ++point) {
      write_curve_point(summary, protocol.matlab, point, row);
    }
    row[kWeightedF] = protocol.weighted_f ? image_weighted_f(image, summary) : NAN;
  };
  const TeamScope scope(true);  // People spread scoring over forked processes, which hang OpenMP.
  parallel_for(threads, images.size(), score);
}

void score_confusions(const Confusion* counts, double* scores, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    write_decided(counts[index], counts[index], scores + index * kDecided, 1);
  }
}

}  // namespace fastsod
