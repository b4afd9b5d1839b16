// The activations that kernels apply to their results, and their derivatives.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/lanes.h"

namespace fastsod {

template <class Function>
FASTSOD_SHARED Vector of_each(Vector x, Function function) {
  alignas(64) float values[kLanes];
  store(x, values);
  for_lanes(kLanes, [&](int64_t i) FASTSOD_INLINE { values[i] = function(values[i]); });
  return load(values);
}

FASTSOD_SHARED Vector exp_nonpositive(Vector x) {
  return of_each(x, [](float value) FASTSOD_INLINE { return exp_nonpositive(value); });
}

FASTSOD_SHARED Vector magnitude(Vector x) { return (Vector)((Words)x & 0x7FFFFFFFu); }

// NaN stays NaN.
FASTSOD_SHARED Vector clamp(Vector x, float low, float high) {
  return isa::at_most(isa::at_least(x, Vector{} + low), Vector{} + high);
}

FASTSOD_SHARED Vector hard_sigmoid(Vector x) { return clamp(x * (1.f / 6) + 0.5f, 0, 1); }

FASTSOD_SHARED Vector sigmoid(Vector x) {
  const Vector small = exp_nonpositive(-magnitude(x));
  return (x < 0 ? small : Vector{} + 1) / (1 + small);
}

FASTSOD_SHARED Vector tanh(Vector x) {
  // Near zero, 2 sigmoid(2x) - 1 would cancel. There, the series is exact to a rounding.
  const Vector square = x * x;
  const Vector series =
      x * (1 + square * (-1.f / 3 +
                         square * (2.f / 15 + square * (-17.f / 315 + square * (62.f / 2835)))));
  return square < 1.f / 16 ? series : 2 * sigmoid(2 * x) - 1;
}

// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, which is within 7.5e-8.
FASTSOD_SHARED Vector gelu(Vector x) {
  const Vector t = 1 / (1 + 0.2316419f * magnitude(x));
  const Vector series =
      t * (0.319381530f +
           t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
  const Vector tail = 0.3989422804f * series * exp_nonpositive(-0.5f * x * x);
  return x * (x < 0 ? tail : 1 - tail);
}

FASTSOD_SHARED bool is_identity(Activation activation) {
  return activation.kind == kLeaky && activation.slope == 1;
}

// These are short enough to be copied into every unrolled store of a convolution.
FASTSOD_SHARED bool is_piecewise(Activation activation) { return activation.kind <= kHardSwish; }

// Calls work(function) with a piecewise activation, so that its loops do not branch on the kind.
// For the identity it does nothing.
template <class Work>
FASTSOD_SHARED void with_piecewise(Activation activation, Work work) {
  if (activation.kind == kHardSwish) {
    work([](Vector x) FASTSOD_INLINE { return x * hard_sigmoid(x); });
  } else if (activation.kind == kRelu6) {
    work([](Vector x) FASTSOD_INLINE { return clamp(x, 0, 6); });
  } else if (activation.slope == 0) {
    work([](Vector x) FASTSOD_INLINE { return isa::at_least(x, Vector{}); });
  } else if (activation.slope != 1) {
    work([slope = activation.slope](Vector x) FASTSOD_INLINE { return x < 0 ? x * slope : x; });
  }
}

FASTSOD_SHARED Vector activate_piecewise(Vector x, Activation activation) {
  if (activation.kind == kLeaky) return x < 0 ? x * activation.slope : x;
  return activation.kind == kRelu6 ? clamp(x, 0, 6) : x * hard_sigmoid(x);
}

// One that has a gradient: piecewise, or SiLU.
FASTSOD_SHARED Vector activate(Vector x, Activation activation) {
  return activation.kind == kSilu ? x * sigmoid(x) : activate_piecewise(x, activation);
}

FASTSOD_SHARED Vector derivative(Vector x, Activation activation) {
  const Vector one = Vector{} + 1;
  if (activation.kind == kLeaky) return x > 0 ? one : one * activation.slope;
  if (activation.kind == kRelu6) return x <= 0 ? Vector{} : x >= 6 ? Vector{} : one;
  if (activation.kind == kHardSwish) return x <= -3 ? Vector{} : x < 3 ? x * (1.f / 3) + 0.5f : one;
  const Vector gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

// Any activation, on `rows` of `columns` values that have just been written and are in the cache.
template <class Element>
void activate_in_place(Element* values, int64_t rows, int64_t columns, int64_t stride,
                       Activation activation) {
  if (columns == stride) stride = columns *= rows, rows = 1;
  const auto apply = [=](auto function) FASTSOD_INLINE {
    for (Element* row = values; row < values + rows * stride; row += stride) {
      for_channels(columns, [=](int64_t at, int64_t count) FASTSOD_INLINE {
        store(function(load(row + at, count)), row + at, count);
      });
    }
  };
  switch (activation.kind) {
    case kSilu:
      return apply([](Vector x) FASTSOD_INLINE { return x * sigmoid(x); });
    case kGelu:
      return apply([](Vector x) FASTSOD_INLINE { return gelu(x); });
    case kSigmoid:
      return apply([](Vector x) FASTSOD_INLINE { return sigmoid(x); });
    case kHardSigmoid:
      return apply([](Vector x) FASTSOD_INLINE { return hard_sigmoid(x); });
    case kTanh:
      return apply([](Vector x) FASTSOD_INLINE { return tanh(x); });
    default:
      return with_piecewise(activation, apply);
  }
}

}  // namespace fastsod
