// From one image's integer counts to its scores. docs/evaluation.md has the definitions.
#pragma once

#include "common/elementary.h"

namespace fastsod {

struct ImagePair {
  const uint8_t* pred;
  const uint8_t* mask;  // nonzero on the foreground
  int64_t height, width;
};

constexpr int kLevels = 256;
constexpr double kEpsilon = 0x1p-52;

// An image's row of results; fastsod/score_rows.py reads it. Curves run from threshold 255 to 0.
enum Column : int {
  kMae,
  kS,
  kAdaptiveF,
  kAdaptiveE,
  kWeightedF,
  kIsEmpty,
  kPrecisionCurve,
  kRecallCurve = kPrecisionCurve + kLevels,
  kFCurve = kRecallCurve + kLevels,
  kECurve = kFCurve + kLevels,
  kColumns = kECurve + kLevels,
};

// Pixels by quadrant (top left, top right, bottom left, bottom right), truth and raw level.
struct Counts {
  uint32_t of[4][2][kLevels];
};

// The first row or column past the foreground's centroid, whose halves round to even.
FASTSOD_SHARED int64_t split_at(uint64_t coordinate_sum, uint64_t foreground) {
  if (foreground == 0) return 0;
  const uint64_t whole = coordinate_sum / foreground, twice_rest = coordinate_sum % foreground * 2;
  return whole + (twice_rest > foreground || (twice_rest == foreground && whole % 2)) + 1;
}

struct Summary {
  uint32_t at_least[2][kLevels + 1];  // pixels of each truth at or above a raw level
  double saliency[kLevels];           // a raw level after min-max stretching
  int lowest, highest;

  FASTSOD_SHARED double foreground() const { return at_least[1][0]; }
  FASTSOD_SHARED double pixels() const { return foreground() + at_least[0][0]; }
  FASTSOD_SHARED uint32_t count(int truth, int level) const {
    return at_least[truth][level] - at_least[truth][level + 1];
  }

  FASTSOD_SHARED void build(const Counts& counts) {
    lowest = highest = -1;
    at_least[0][kLevels] = at_least[1][kLevels] = 0;
    for (int level = kLevels - 1; level >= 0; --level) {
      for (int truth = 0; truth < 2; ++truth) {
        uint32_t total = at_least[truth][level + 1];
        for (const auto& quadrant : counts.of) total += quadrant[truth][level];
        at_least[truth][level] = total;
      }
      if (count(0, level) + count(1, level) == 0) continue;
      lowest = level;
      highest = greater(highest, level);
    }
    // These divisions must stay as they are: threshold bins truncate the result, and any other
    // order of operations moves some levels into the neighbouring bin.
    const double low = lowest / 255., range = highest / 255. - low;
    for (int level = 0; level < kLevels; ++level) {
      saliency[level] = lowest == highest ? level / 255. : (level / 255. - low) / range;
    }
  }
};

FASTSOD_SHARED double ratio_or_zero(double a, double b) { return b == 0 ? 0 : a / b; }

struct BinaryScores {
  double precision, recall, f, e;
};

FASTSOD_SHARED double alignment(double decision, double truth) {
  const double enhanced =
      1 + 2 * decision * truth / (decision * decision + truth * truth + kEpsilon);
  return enhanced * enhanced / 4;
}

// The scores when raw levels from `first_positive` up are called salient.
FASTSOD_SHARED BinaryScores binary_scores(const Summary& summary, int first_positive) {
  const double hits = summary.at_least[1][first_positive];
  const double false_alarms = summary.at_least[0][first_positive];
  const double positives = hits + false_alarms, n = summary.pixels(), n1 = summary.foreground();
  const double precision = ratio_or_zero(hits, positives), recall = ratio_or_zero(hits, n1);

  double aligned = n1 == 0 ? n - positives : positives;
  if (n1 != 0 && n1 != n) {
    const double decided = positives / n, truth = n1 / n;
    aligned = hits * alignment(1 - decided, 1 - truth) +
              false_alarms * alignment(1 - decided, -truth) +
              (n1 - hits) * alignment(-decided, 1 - truth) +
              (n - n1 - false_alarms) * alignment(-decided, -truth);
  }
  const double f = ratio_or_zero(1.3 * precision * recall, 0.3 * precision + recall);
  return {precision, recall, f, aligned / (n - 1 + kEpsilon)};
}

FASTSOD_SHARED void write_curve_point(const Summary& summary, int point, double* row) {
  const int threshold = kLevels - 1 - point;
  int first_positive = summary.lowest;
  for (int step = kLevels; step > 0; step /= 2) {
    const int level = first_positive + step - 1;
    if (level <= summary.highest && int(summary.saliency[level] * 255) < threshold) {
      first_positive += step;
    }
  }
  const BinaryScores scores = binary_scores(summary, first_positive);
  row[kPrecisionCurve + point] = scores.precision;
  row[kRecallCurve + point] = scores.recall;
  row[kFCurve + point] = scores.f;
  row[kECurve + point] = scores.e;
}

// The first level at or above twice the mean. In integers, so that exact ties are not left to
// chance.
FASTSOD_SHARED int adaptive_level(const Summary& summary) {
  const bool is_constant = summary.lowest == summary.highest;
  const int zero = is_constant ? 0 : summary.lowest, one = is_constant ? 255 : summary.highest;
  int64_t total = 0;
  for (int level = summary.lowest; level <= summary.highest; ++level) {
    total += int64_t(level - zero) * (summary.count(0, level) + summary.count(1, level));
  }
  return int(lesser<int64_t>(zero + divide_up(2 * total, int64_t(summary.pixels())), one));
}

struct Moments {
  double count, mean, squares;  // squares is the sum of squared deviations
  int distinct_levels;
};

template <class CountAt>
FASTSOD_SHARED Moments moments(const Summary& summary, CountAt count_at) {
  Moments result{0, 0, 0, 0};
  for (int level = summary.lowest; level <= summary.highest; ++level) {
    const double count = count_at(level);
    result.count += count;
    result.mean += count * summary.saliency[level];
    result.distinct_levels += count > 0;
  }
  result.mean = ratio_or_zero(result.mean, result.count);
  for (int level = summary.lowest; level <= summary.highest; ++level) {
    const double deviation = summary.saliency[level] - result.mean;
    result.squares += count_at(level) * deviation * deviation;
  }
  return result;
}

// This and the next return a similarity times the number of pixels that it covers.
FASTSOD_SHARED double object_term(double mean, const Moments& values) {
  const double deviation = sqrt(ratio_or_zero(values.squares, values.count - 1));
  return values.count * 2 * mean / (mean * mean + 1 + deviation + kEpsilon);
}

FASTSOD_SHARED double region_term(const Summary& summary, const uint32_t (*quadrant)[kLevels]) {
  const Moments all =
      moments(summary, [=](int level) { return quadrant[0][level] + quadrant[1][level]; });
  const Moments object = moments(summary, [=](int level) { return quadrant[1][level]; });
  const bool flat_pred = all.distinct_levels <= 1;
  const bool flat_mask = object.count == 0 || object.count == all.count;
  if (flat_pred || flat_mask) return flat_pred && flat_mask ? all.count : 0;

  const double truth = object.count / all.count, divisor = all.count - 1 + kEpsilon;
  const double covariance = object.count * (object.mean - all.mean) / divisor;
  const double variances = (all.squares + object.count * (1 - truth)) / divisor;
  return all.count * 4 * all.mean * truth * covariance /
         ((all.mean * all.mean + truth * truth) * variances + kEpsilon);
}

// Every single-valued column but weighted F.
FASTSOD_SHARED void write_scalars(const Counts& counts, const Summary& summary, double* row) {
  const Moments back = moments(summary, [&](int level) { return summary.count(0, level); });
  const Moments fore = moments(summary, [&](int level) { return summary.count(1, level); });
  row[kMae] = (back.count * back.mean + fore.count * (1 - fore.mean)) / summary.pixels();
  row[kIsEmpty] = fore.count == 0;

  if (fore.count == 0 || back.count == 0) {
    row[kS] = fore.count == 0 ? 1 - back.mean : fore.mean;
  } else {
    double total = object_term(fore.mean, fore) + object_term(1 - back.mean, back);
    for (const auto& quadrant : counts.of) total += region_term(summary, quadrant);
    row[kS] = greater(0., total / (2 * summary.pixels()));
  }

  const BinaryScores adaptive = binary_scores(summary, adaptive_level(summary));
  row[kAdaptiveF] = adaptive.f;
  row[kAdaptiveE] = adaptive.e;
}

}  // namespace fastsod
