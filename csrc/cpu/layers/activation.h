// The activations that kernels apply to their results, and their derivatives.
#pragma once

#include "cpu/layers/maps.h"

namespace fastsod {

template <class Function>
FASTSOD_SHARED Vector of_each(Vector x, Function function) {
  alignas(64) float values[kLanes];
  store(x, values);
  for_lanes(kLanes, [&](int64_t i) FASTSOD_INLINE { values[i] = function(values[i]); });
  return load(values);
}

FASTSOD_SHARED Vector sigmoid(Vector x) {
  const Vector small =
      of_each(x, [](float value) FASTSOD_INLINE { return exp_nonpositive(-fabsf(value)); });
  return (x < 0 ? small : Vector{} + 1) / (1 + small);
}

FASTSOD_SHARED bool is_identity(Activation activation) {
  return activation.kind == kLeaky && activation.slope == 1;
}

// Any but SiLU, whose exponential would be copied into every unrolled store of a convolution.
FASTSOD_SHARED Vector activate_piecewise(Vector x, Activation activation) {
  const Vector one = Vector{} + 1;
  if (activation.kind == kLeaky) return x < 0 ? x * activation.slope : x;
  if (activation.kind == kRelu6) return x < 0 ? Vector{} : x > 6 ? 6 * one : x;
  return x * (x < -3 ? Vector{} : x > 3 ? one : x * (1.f / 6) + 0.5f);
}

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

}  // namespace fastsod
