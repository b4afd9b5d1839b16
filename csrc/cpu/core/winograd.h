// Winograd's F(4, 3): four outputs of a three-tap filter from six products, not twelve. Likewise
// F(2, 5) from six, not ten, and F(2, 3) from four, not six.
//
//   outputs = kOutputs ((kFilter taps) * (kInputs inputs))
#pragma once

#include "cpu/simd/vectors.h"

namespace fastsod::winograd {

constexpr int kTile = 4, kPoints = 6;

template <int kRowCount, int kColumnCount>
struct Transform {
  static constexpr int kRows = kRowCount, kColumns = kColumnCount;
  float at[kRows][kColumns];

  constexpr Transform<kColumns, kRows> transposed() const {
    Transform<kColumns, kRows> result{};
    for (int row = 0; row < kRows; ++row) {
      for (int column = 0; column < kColumns; ++column) result.at[column][row] = at[row][column];
    }
    return result;
  }
};

// The points are 0, ±a, ±b and infinity. These amplify rounding half as much as 1 and 2 do.
constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;
constexpr float of_a = 1 / (2 * aa * (aa - bb)), of_b = 1 / (2 * bb * (bb - aa));

inline constexpr Transform<6, 6> kInputs{{{aa * bb, 0, -aa - bb, 0, 1, 0},
                                          {0, -a * bb, -bb, a, 1, 0},
                                          {0, a * bb, -bb, -a, 1, 0},
                                          {0, -b * aa, -aa, b, 1, 0},
                                          {0, b * aa, -aa, -b, 1, 0},
                                          {0, aa * bb, 0, -aa - bb, 0, 1}}};
inline constexpr Transform<6, 3> kFilter{{{1 / (aa * bb), 0, 0},
                                          {of_a, of_a * a, of_a * aa},
                                          {of_a, -of_a * a, of_a * aa},
                                          {of_b, of_b * b, of_b * bb},
                                          {of_b, -of_b * b, of_b * bb},
                                          {0, 0, 1}}};
inline constexpr Transform<4, 6> kOutputs{{{1, 1, 1, 1, 1, 0},
                                           {0, a, -a, b, -b, 0},
                                           {0, aa, aa, bb, bb, 0},
                                           {0, a * aa, -a * aa, b * bb, -b * bb, 1}}};
inline constexpr auto kFilterGradient = kFilter.transposed();
inline constexpr auto kOutputGradients = kOutputs.transposed();

// F(2, 5) has the same points, and so the same kInputs.
inline constexpr Transform<6, 5> kFiveTaps{
    {{1 / (aa * bb), 0, 0, 0, 0},
     {of_a, of_a * a, of_a * aa, of_a * a * aa, of_a * aa * aa},
     {of_a, -of_a * a, of_a * aa, -of_a * a * aa, of_a * aa * aa},
     {of_b, of_b * b, of_b * bb, of_b * b * bb, of_b * bb * bb},
     {of_b, -of_b * b, of_b * bb, -of_b * b * bb, of_b * bb * bb},
     {0, 0, 0, 0, 1}}};
inline constexpr Transform<2, 6> kTwoOutputs{{{1, 1, 1, 1, 1, 0}, {0, a, -a, b, -b, 1}}};

// F(2, 3), at 0, ±1 and infinity.
inline constexpr Transform<4, 4> kSmallInputs{
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}}};
inline constexpr Transform<4, 3> kSmallFilter{
    {{1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}}};
inline constexpr Transform<2, 4> kSmallOutputs{{{1, 1, 1, 0}, {0, 1, -1, 1}}};

// Five taps as F(2, 3) on the first three plus F(2, 2) on the others: a point more than F(2, 5),
// but it rounds as little as F(2, 3).
inline constexpr Transform<7, 6> kSplitInputs{{{1, 0, -1, 0, 0, 0},
                                               {0, 1, 1, 0, 0, 0},
                                               {0, -1, 1, 0, 0, 0},
                                               {0, -1, 0, 1, 0, 0},
                                               {0, 0, 0, 1, -1, 0},
                                               {0, 0, 0, 0, 1, 0},
                                               {0, 0, 0, 0, -1, 1}}};
inline constexpr Transform<7, 5> kSplitFilter{{{1, 0, 0, 0, 0},
                                               {0.5f, 0.5f, 0.5f, 0, 0},
                                               {0.5f, -0.5f, 0.5f, 0, 0},
                                               {0, 0, 1, 0, 0},
                                               {0, 0, 0, 1, 0},
                                               {0, 0, 0, 1, 1},
                                               {0, 0, 0, 0, 1}}};
inline constexpr Transform<2, 7> kSplitOutputs{{{1, 1, 1, 0, 1, 1, 0}, {0, 1, -1, 1, 0, 1, 1}}};

// One row of a transform, applied to floats or vectors.
template <const auto& kTransform, class Value>
FASTSOD_SHARED Value combine(int row, const Value* values) {
  Value sum = -Value{};  // which, unlike +0, the compiler may drop from a sum
#pragma GCC unroll 7
  for (int column = kTransform.kColumns - 1; column >= 0; --column) {
    if (kTransform.at[row][column] != 0) sum += kTransform.at[row][column] * values[column];
  }
  return sum;
}

// (value + bias) * factor for each column, or nothing if they are null.
struct Gating {
  const float *biases = nullptr, *factors = nullptr;
};

// Applies a transform to rows of `width` values.
template <const auto& kTransform>
FASTSOD_SHARED void apply(const float* source, int64_t source_stride, int64_t width, float* target,
                          int64_t stride, Gating gating = {}) {
  constexpr int kRows = kTransform.kRows, kColumns = kTransform.kColumns;
  const auto apply_to = [=](int64_t first, auto zero) __attribute__((always_inline)) {
    decltype(zero) values[kColumns];
#pragma GCC unroll 6
    for (int column = 0; column < kColumns; ++column) {
      memcpy(&values[column], source + column * source_stride + first, sizeof zero);
    }
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      auto sum = combine<kTransform>(row, values);
      if (gating.factors) {
        decltype(zero) bias, factor;
        memcpy(&bias, gating.biases + first, sizeof zero);
        memcpy(&factor, gating.factors + first, sizeof zero);
        sum = (sum + bias) * factor;
      }
      memcpy(target + row * stride + first, &sum, sizeof sum);
    }
  };
  if (width < kLanes) {
    for (int64_t first = 0; first < width; ++first) apply_to(first, 0.f);
    return;
  }
  // The last vector overlaps the one before it.
  for (int64_t first = 0; first < width; first += kLanes) {
    apply_to(lesser(first, width - kLanes), Vector{});
  }
}

}  // namespace fastsod::winograd
