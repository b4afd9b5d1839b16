// The steps of weighted F: an exact distance transform, columns first, and the error weights.
#pragma once

#include "common/metrics.h"

namespace fastsod {

// Distances saturate here, where the weight 2 - 2^(-D/5) is within two roundings of 2. So a
// distance fits a byte and its square 16 bits.
constexpr int kFar = 255;
constexpr int kFarSquared = kFar * kFar;

constexpr int kBlurRadius = 3;
// Background further than this from the foreground is outside every foreground pixel's blur.
constexpr int kNearSquared = 2 * kBlurRadius * kBlurRadius;

// One step of a sweep along a column: a pixel's distance, given its neighbour's and its own so far.
FASTSOD_SHARED uint8_t sweep(uint8_t neighbour, uint8_t own) {
  return lesser<uint8_t>(own, lesser<uint8_t>(neighbour, kFar - 1) + 1);
}

// One step of the search along a row, given the squared vertical distance `step` columns away.
FASTSOD_SHARED uint16_t closer(uint16_t best, uint16_t step, uint16_t vertical_squared) {
  const uint16_t horizontal_squared = step * step;
  const uint16_t room = kFarSquared - horizontal_squared;
  return lesser<uint16_t>(best, lesser(vertical_squared, room) + horizontal_squared);
}

// Where a pixel without error starts that search: it only needs to know whether it is near.
FASTSOD_SHARED uint16_t search_start(uint16_t vertical_squared, bool has_error) {
  return lesser<uint16_t>(vertical_squared, has_error ? kFarSquared : kNearSquared + 1);
}

// The raw level at the foreground pixel closest to a near one. Ties go left, then up.
FASTSOD_SHARED uint8_t closest_level(const ImagePair& image, const uint8_t* vertical, int64_t y,
                                     int64_t x, int distance_squared) {
  int64_t column = greater<int64_t>(x - kBlurRadius - 1, 0);
  int64_t rise = vertical[y * image.width + column];
  while ((column - x) * (column - x) + rise * rise != distance_squared) {
    rise = vertical[y * image.width + ++column];
  }
  const bool is_above = y >= rise && image.mask[(y - rise) * image.width + column];
  return image.pred[(is_above ? y - rise : y + rise) * image.width + column];
}

FASTSOD_SHARED double false_alarm_weight(int distance_squared) {
  return distance_squared == 0 ? 0 : 2 - exp2(-sqrt(double(distance_squared)) / 5);
}

// One axis of the 7x7 Gaussian of deviation 5.
struct BlurTaps {
  double at[2 * kBlurRadius + 1];

  BlurTaps() {
    double total = 0;
    for (int i = -kBlurRadius; i <= kBlurRadius; ++i) {
      total += at[i + kBlurRadius] = exp(-i * i / 50.);
    }
    for (double& tap : at) tap /= total;
  }
};

FASTSOD_SHARED double weighted_f(double foreground, double misses, double false_alarms) {
  if (foreground == 0) return 0;
  const double hits = foreground - misses, recall = 1 - misses / foreground;
  const double precision = hits / (hits + false_alarms + kEpsilon);
  return 2 * recall * precision / (recall + precision + kEpsilon);
}

}  // namespace fastsod
