// What attention's forward pass leaves for its backward pass, and how both share out images.
//
// Unscaled logits over hundreds of channels spread so widely that nearly all of a softmax's weights
// are negligible. Such a sparse query has a list of the others; a dense one takes matrix products.
#pragma once

#include <algorithm>
#include <numeric>

#include "cpu/core/matmul.h"
#include "cpu/core/parallel.h"
#include "cpu/kernels.h"

namespace fastsod {

constexpr int64_t kBlockQueries = 32 * kTileRows;

struct __attribute__((may_alias)) Entry {
  uint32_t key;
  float weight;
};

// Each query has `sizes.kept_words` of `kept`. A dense one keeps its first weights there, not yet
// divided by their total. A block of sparse ones pools them for its lists, each in order of key.
struct Softmax {
  float largest, inverse_total;
  int32_t list_offset;  // in words, from the query's own
  int32_t list_size;    // zero if dense

  bool is_dense() const { return list_size == 0; }
};

// The exponent of a weight. A fused multiply-add can leave the largest a rounding above zero.
inline float below_largest(float logit, float scale, float largest) {
  return lesser(logit * scale - largest, 0.f);
}

// target = the sum of the rows of `matrix` that `entries` name, each times weight(index).
template <class Weight>
void combine_rows(const Entry* entries, int64_t count, Weight weight, const float* matrix,
                  int64_t width, float* target, int64_t stride = 0) {
  if (stride == 0) stride = width;
  std::fill_n(target, width, 0.f);
  int64_t at = 0;
  for (; at + 4 <= count; at += 4) {
    const auto row = [=](int index) { return matrix + entries[at + index].key * stride; };
    const float *a = row(0), *b = row(1), *c = row(2), *d = row(3);
    const float of_a = weight(at), of_b = weight(at + 1);
    const float of_c = weight(at + 2), of_d = weight(at + 3);
    for_lanes(width, [=](int64_t i) {
      target[i] += of_a * a[i] + of_b * b[i] + of_c * c[i] + of_d * d[i];
    });
  }
  for (; at < count; ++at) add_scaled(weight(at), matrix + entries[at].key * stride, width, target);
}

// Into how many parts each image is cut, so that every thread gets the same amount of work.
inline int64_t parts_per_image(int64_t batch, int64_t tokens, int threads) {
  return lesser(threads / std::gcd<int64_t>(batch, threads), divide_up(tokens, 32));
}

// Waking other threads takes longer than a small call does.
inline int useful_threads(AttentionSizes sizes, int threads) {
  const double products = double(sizes.batch) * sizes.queries * sizes.keys;
  return products * (sizes.key_width + sizes.value_width + 64) < 2e5 ? 1 : threads;
}

}  // namespace fastsod
