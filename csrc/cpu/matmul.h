// The matrix product under attention and WGI fusion: one register-tiled micro-kernel, written with
// the compilers' vector types so that it serves AVX-512, AVX2, SSE and NEON.
#pragma once

#include <memory>
#include <new>

#include "common/elementary.h"

namespace fastsod {

#if defined(__AVX512F__) || defined(FASTSOD_WIDE_VECTORS)
constexpr int kLanes = 16, kPanelVectors = 4;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kPanelVectors = 2;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kPanelVectors = 4;
#else
constexpr int kLanes = 4, kPanelVectors = 2;
#endif
constexpr int kPanelWidth = kLanes * kPanelVectors;
constexpr int kTileRows = 6;

// A row stride for scratch matrices: an odd number of cache lines, so that a walk down a column
// visits every cache set and not the same few.
constexpr int64_t padded_stride(int64_t columns) { return ((columns + 15) / 16 | 1) * 16; }

// Uninitialised floats, aligned to a cache line.
class Buffer {
 public:
  explicit Buffer(int64_t count) : data_(new (kAlignment) float[count]) {}
  float* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(float* data) const { operator delete[](data, kAlignment); }
  };
  std::unique_ptr<float[], Free> data_;
};

// A left factor, read where it lies. Its inner axis may be pieced together from several equal runs,
// which is how a convolution's taps or a concatenation get multiplied without being assembled.
struct Left {
  const float* const* runs;
  int64_t run_count, run_length, row_stride, inner_stride;
};

// A right factor, copied into panels of kPanelWidth columns that the micro-kernel reads in order.
class Right {
 public:
  Right(int64_t most_inner, int64_t most_columns)
      : panels_(most_inner * round_up(most_columns, kLanes)) {}

  void reshape(int64_t inner, int64_t columns) { inner_ = inner, columns_ = columns; }
  // Fill `count` inner rows from row `first`, given them as rows or as columns of `source`.
  void fill(int64_t first, int64_t count, const float* source, int64_t stride);
  void fill_transposed(int64_t first, int64_t count, const float* source, int64_t stride);

  void pack(const float* source, int64_t inner, int64_t columns, int64_t stride) {
    reshape(inner, columns);
    fill(0, inner, source, stride);
  }
  void pack_transposed(const float* source, int64_t inner, int64_t columns, int64_t stride) {
    reshape(inner, columns);
    fill_transposed(0, inner, source, stride);
  }

  int64_t inner() const { return inner_; }
  int64_t columns() const { return columns_; }
  // The panel that starts at `column`, and how many of its columns are real.
  float* panel(int64_t column) const { return panels_.data() + column * inner_; }
  int64_t panel_columns(int64_t column) const {
    return lesser<int64_t>(columns_ - column, kPanelWidth);
  }

 private:
  Buffer panels_;
  int64_t inner_ = 0, columns_ = 0;
};

enum class Mode { kOverwrite, kAdd };

struct Product {
  float* data;
  int64_t rows, stride;
  Mode mode;
};

void multiply(const Left& left, const Right& right, const Product& product);

inline void multiply(const float* left, int64_t stride, const Right& right,
                     const Product& product) {
  multiply(Left{&left, 1, right.inner(), stride, 1}, right, product);
}

inline void multiply_transposed(const float* left, int64_t stride, const Right& right,
                                const Product& product) {
  multiply(Left{&left, 1, right.inner(), 1, stride}, right, product);
}

}  // namespace fastsod
