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

struct Protocol {
  int64_t weighted_f;  // Without it, that column is NaN.
  int64_t normalise;   // whether a map is stretched to [0, 1]
  int64_t matlab;      // whether halves, thresholds and ties go as in Fan's MATLAB scripts
};

// The scores of a yes-or-no decision for every pixel.
enum Decided : int {
  kPrecision,
  kRecall,
  kF,
  kE,
  kIou,
  kDice,
  kSpecificity,
  kFpr,
  kBer,
  kAccuracy,
  kKappa,
  kDecided,
};

struct Confusion {
  double hits, false_alarms, foreground, pixels;
};

// An image's row of results; fastsod/score_rows.py reads it. Curves run from threshold 255 to 0.
enum Column : int {
  kMae,
  kS,
  kWeightedF,
  kIsEmpty,
  kOne,
  kBinaryConfusion,
  kAdaptive = kBinaryConfusion + sizeof(Confusion) / sizeof(double),
  kBinary = kAdaptive + kDecided,
  kCurves = kBinary + kDecided,
  kColumns = kCurves + kDecided * kLevels,
};

// Pixels by quadrant (top left, top right, bottom left, bottom right), truth and raw level.
struct Counts {
  uint32_t of[4][2][kLevels];
};

// The first row or column past the foreground's centroid, whose halves round to even, or up.
FASTSOD_SHARED int64_t split_at(uint64_t coordinate_sum, uint64_t foreground, bool halves_go_up) {
  if (foreground == 0) return 0;
  const uint64_t whole = coordinate_sum / foreground, twice_rest = coordinate_sum % foreground * 2;
  const bool is_half = twice_rest == foreground;
  return whole + (twice_rest > foreground || (is_half && (halves_go_up || whole % 2))) + 1;
}

// From a raw level to its saliency in [0, 1].
struct Stretch {
  int zero, one;  // the raw levels that stand for those

  FASTSOD_SHARED Stretch(int lowest, int highest, bool normalises)
      : zero(normalises && lowest < highest ? lowest : 0),
        one(normalises && lowest < highest ? highest : 255) {}

  // These divisions must stay as they are: threshold bins truncate the result, and any other
  // order of operations moves some levels into the neighbouring bin.
  FASTSOD_SHARED double operator()(int level) const {
    const double low = zero / 255., range = one / 255. - low;
    return (level / 255. - low) / range;
  }
};

FASTSOD_SHARED bool is_salient_when_binary(double saliency) { return saliency > 0.5; }

struct Summary {
  uint32_t at_least[2][kLevels + 1];  // pixels of each truth at or above a raw level
  double saliency[kLevels];           // a raw level after min-max stretching
  int lowest, highest;
  int zero, one;  // the raw levels that stand for those

  FASTSOD_SHARED double foreground() const { return at_least[1][0]; }
  FASTSOD_SHARED double pixels() const { return foreground() + at_least[0][0]; }
  FASTSOD_SHARED uint32_t count(int truth, int level) const {
    return at_least[truth][level] - at_least[truth][level + 1];
  }

  // It is built in three steps. A GPU gives each level of the first and the last to a thread.
  FASTSOD_SHARED void count_level(const Counts& counts, int level) {
    for (int truth = 0; truth < 2; ++truth) {
      uint32_t total = 0;
      for (const auto& quadrant : counts.of) total += quadrant[truth][level];
      at_least[truth][level] = total;
    }
  }

  FASTSOD_SHARED void accumulate(bool normalises) {
    uint32_t back = at_least[0][kLevels] = 0, fore = at_least[1][kLevels] = 0;
    int low = -1, high = -1;
    for (int level = kLevels - 1; level >= 0; --level) {
      if (at_least[0][level] | at_least[1][level]) low = level, high = greater(high, level);
      at_least[0][level] = back += at_least[0][level];
      at_least[1][level] = fore += at_least[1][level];
    }
    const Stretch stretch(lowest = low, highest = high, normalises);
    zero = stretch.zero, one = stretch.one;
  }

  FASTSOD_SHARED void stretch_level(int level) {
    saliency[level] = Stretch(zero, one, true)(level);
  }
};

FASTSOD_SHARED double ratio_or_zero(double a, double b) { return b == 0 ? 0 : a / b; }

FASTSOD_SHARED double f_measure(double precision, double recall) {
  return ratio_or_zero(1.3 * precision * recall, 0.3 * precision + recall);
}

FASTSOD_SHARED double alignment(double decision, double truth) {
  const double enhanced =
      1 + 2 * decision * truth / (decision * decision + truth * truth + kEpsilon);
  return enhanced * enhanced / 4;
}

FASTSOD_SHARED double e_measure(const Confusion& counts) {
  const auto [hits, false_alarms, n1, n] = counts;
  const double positives = hits + false_alarms;
  double aligned = n1 == 0 ? n - positives : positives;
  if (n1 != 0 && n1 != n) {
    const double decided = positives / n, truth = n1 / n;
    aligned = hits * alignment(1 - decided, 1 - truth) +
              false_alarms * alignment(1 - decided, -truth) +
              (n1 - hits) * alignment(-decided, 1 - truth) +
              (n - n1 - false_alarms) * alignment(-decided, -truth);
  }
  return aligned / (n - 1 + kEpsilon);
}

// Writes the kDecided scores, `stride` apart. E may have counts of its own.
FASTSOD_SHARED void write_decided(const Confusion& counts, const Confusion& for_e, double* scores,
                                  int stride) {
  const auto [hits, false_alarms, n1, n] = counts;
  const double n0 = n - n1, misses = n1 - hits, rejections = n0 - false_alarms;
  const double precision = ratio_or_zero(hits, hits + false_alarms);
  const double recall = ratio_or_zero(hits, n1), specificity = ratio_or_zero(rejections, n0);
  scores[kPrecision * stride] = precision;
  scores[kRecall * stride] = recall;
  scores[kF * stride] = f_measure(precision, recall);
  scores[kE * stride] = e_measure(for_e);
  scores[kIou * stride] = ratio_or_zero(hits, n1 + false_alarms);
  scores[kDice * stride] = ratio_or_zero(2 * hits, n1 + hits + false_alarms);
  scores[kSpecificity * stride] = specificity;
  scores[kFpr * stride] = ratio_or_zero(false_alarms, n0);
  scores[kBer * stride] = 1 - (recall + specificity) / 2;
  scores[kAccuracy * stride] = (hits + rejections) / n;
  // Cohen's, multiplied through by n^2, so that nothing cancels when chance agreement is near 1.
  scores[kKappa * stride] = ratio_or_zero(2 * (hits * rejections - misses * false_alarms),
                                          (hits + false_alarms) * n0 + (misses + rejections) * n1);
}

// The counts when raw levels from `first_positive` up are called salient.
FASTSOD_SHARED Confusion confusion_from(const Summary& summary, int first_positive) {
  return {double(summary.at_least[1][first_positive]), double(summary.at_least[0][first_positive]),
          summary.foreground(), summary.pixels()};
}

// The same, for a rule that holds from some saliency up.
template <class IsSalient>
FASTSOD_SHARED Confusion confusion_where(const Summary& summary, IsSalient is_salient) {
  int first_positive = summary.lowest;
  for (int step = kLevels; step > 0; step /= 2) {
    const int level = first_positive + step - 1;
    if (level <= summary.highest && !is_salient(summary.saliency[level])) first_positive += step;
  }
  return confusion_from(summary, first_positive);
}

// A point of MATLAB's 1:-1/255:0, which it counts from both ends.
FASTSOD_SHARED double matlab_threshold(int point) {
  // Volatile, or it would be fused with the subtraction and rounded once.
  const volatile double from_end = lesser(point, 255 - point) * (1. / 255);
  return point < 128 ? 1 - from_end : from_end;
}

FASTSOD_SHARED void write_curve_point(const Summary& summary, bool is_matlab, int point,
                                      double* row) {
  Confusion counts, for_e;
  if (is_matlab) {
    const double threshold = matlab_threshold(point);
    counts = confusion_where(summary, [=](double p) { return p >= threshold; });
    for_e = confusion_where(summary, [=](double p) { return p > threshold; });
  } else {
    counts = for_e =
        confusion_where(summary, [=](double p) { return int(p * 255) >= 255 - point; });
  }
  write_decided(counts, for_e, row + kCurves + point, kLevels);
}

// The first level that reaches, or if strict passes, the lesser of twice the mean and 1. In
// integers, so that exact ties are not left to chance.
FASTSOD_SHARED int adaptive_level(const Summary& summary, bool is_strict) {
  int64_t total = 0;
  for (int level = summary.lowest; level <= summary.highest; ++level) {
    total += int64_t(level - summary.zero) * (summary.count(0, level) + summary.count(1, level));
  }
  const int64_t pixels = int64_t(summary.pixels());
  const int64_t threshold = lesser(2 * total, (summary.one - summary.zero) * pixels);
  return summary.zero + int(divide_up(threshold + is_strict, pixels));
}

struct Moments {
  double count, mean, squares;  // squares is the sum of squared deviations
  int distinct_levels;
};

// The sets of pixels whose moments the S-measure needs: each quadrant whole, each quadrant's
// foreground, and the image's background and foreground.
enum Region : int { kQuadrants, kQuadrantObjects = 4, kBackground = 8, kForeground, kRegions };

FASTSOD_SHARED Moments moments(const Counts& counts, const Summary& summary, int region) {
  const uint32_t (*quadrant)[kLevels] = counts.of[region % 4];
  const auto count_at = [&](int level) {
    if (region >= kBackground) return summary.count(region - kBackground, level);
    return quadrant[1][level] + (region < kQuadrantObjects ? quadrant[0][level] : 0);
  };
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

FASTSOD_SHARED double region_term(const Moments& all, const Moments& object) {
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
FASTSOD_SHARED void write_scalars(const Moments* regions, const Summary& summary, bool is_matlab,
                                  double* row) {
  const Moments back = regions[kBackground], fore = regions[kForeground];
  row[kMae] = (back.count * back.mean + fore.count * (1 - fore.mean)) / summary.pixels();
  row[kIsEmpty] = fore.count == 0;
  row[kOne] = 1;

  if (fore.count == 0 || back.count == 0) {
    row[kS] = fore.count == 0 ? 1 - back.mean : fore.mean;
  } else {
    double total = object_term(fore.mean, fore) + object_term(1 - back.mean, back);
    for (int quadrant = 0; quadrant < 4; ++quadrant) {
      total += region_term(regions[kQuadrants + quadrant], regions[kQuadrantObjects + quadrant]);
    }
    row[kS] = greater(0., total / (2 * summary.pixels()));
  }

  write_decided(confusion_from(summary, adaptive_level(summary, false)),
                confusion_from(summary, adaptive_level(summary, is_matlab)), row + kAdaptive, 1);
  const Confusion binary =
      confusion_where(summary, [](double p) { return is_salient_when_binary(p); });
  write_decided(binary, binary, row + kBinary, 1);
  memcpy(row + kBinaryConfusion, &binary, sizeof binary);
}

}  // namespace fastsod
