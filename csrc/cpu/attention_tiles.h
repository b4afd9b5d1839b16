// How attention is cut into tiles, and how a tile's few weights that matter are found.
#pragma once

#include <numeric>

#include "cpu/kernels.h"
#include "cpu/matmul.h"
#include "cpu/parallel.h"

namespace fastsod {

// A tile's sides. Its columns are cut at whole panels of the matrix product.
constexpr int64_t kBlockColumns = 256, kBlockRows = 32 * kTileRows;
constexpr int64_t kTileStride = padded_stride(kBlockColumns);

// Into how many parts each image is cut, so that every thread gets the same amount of work.
inline int64_t parts_per_image(int64_t batch, int64_t tokens, int threads) {
  return lesser(threads / std::gcd<int64_t>(batch, threads), divide_up(tokens, 64));
}

// One part's tokens, counted through the batch.
inline Range tokens_of(int64_t image, int64_t tokens, int64_t part, int64_t parts) {
  const Range range = share(tokens, part, parts, kPanelWidth);
  return {image * tokens + range.begin, image * tokens + range.end};
}

inline void add_scaled(float factor, const float* source, int64_t width, float* target) {
#pragma omp simd
  for (int64_t i = 0; i < width; ++i) target[i] += factor * source[i];
}

// Unscaled logits over hundreds of channels spread so widely that nearly all of a softmax's weights
// are negligible: together they stay under 2^-26 of the total, a quarter of one fp32 rounding.
// Where few others remain, adding those one by one beats the tile's matrix products.
class SignificantEntries {
 public:
  struct Entry {
    uint16_t row, column;
  };

  explicit SignificantEntries(int64_t keys) : cutoff_(std::log(0x1p-26f / keys)) {}

  // below_largest(row, column) is a logit less its softmax's largest. Returns whether so few are
  // significant that they have been listed. NaN is significant.
  template <class BelowLargest>
  bool collect(int64_t rows, int64_t columns, BelowLargest below_largest) {
    const float cutoff = cutoff_;
    int64_t count = 0;
    for (uint16_t row = 0; row < rows; ++row) {
      uint8_t flags[kBlockColumns];
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) flags[i] = !(below_largest(row, i) < cutoff);
      for (int64_t first = 0; first < columns; first += 64) {
        for (uint64_t bits = pack_flags(flags + first, columns - first); bits; bits &= bits - 1) {
          entries_[count++] = {row, uint16_t(first + __builtin_ctzll(bits))};
        }
      }
      if (count * kSparsity > rows * columns) return false;
    }
    count_ = count;
    return true;
  }

  const Entry* begin() const { return entries_; }
  const Entry* end() const { return entries_ + count_; }

 private:
  static constexpr int64_t kSparsity =
      6;  // An entry costs four to five times its share of a product.
  float cutoff_;
  int64_t count_ = 0;
  Entry entries_[kBlockRows * kBlockColumns / kSparsity + kBlockColumns];
};

}  // namespace fastsod
