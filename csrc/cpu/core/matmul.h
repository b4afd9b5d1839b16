// The matrix product under attention and the convolutions: one register-tiled micro-kernel, written
// with the compilers' vector types so that it serves AVX-512, AVX2, SSE and NEON.
#pragma once

#include "cpu/core/lookahead.h"
#include "cpu/kernels.h"
#include "cpu/simd/vectors.h"

namespace fastsod {

constexpr int kPanelVectors = kRegisters / 8, kPanelWidth = kLanes * kPanelVectors;
constexpr int kTileRows = 6;

// What factors are rounded to. Sums are always fp32.
enum class Precision { kFloat, kBfloat };

constexpr Precision precision_for(bool inputs_are_bfloat) {
  return kMultipliesBfloat && inputs_are_bfloat ? Precision::kBfloat : Precision::kFloat;
}

// The rows of a left factor or the columns of a right one, each `inner` long. One stride is 1.
struct MatrixView {
  const float* data;
  int64_t count, inner, stride, inner_stride;
  // An fp32 left factor may go on in further runs of `inner`, as a convolution's taps do.
  int64_t runs = 1, run_stride = 0;

  MatrixView part(int64_t first, int64_t lines, int64_t first_inner, int64_t length) const {
    MatrixView part = *this;
    part.data += first * stride + first_inner * inner_stride;
    part.count = lines, part.inner = length;
    return part;
  }
};

inline MatrixView rows_of(const float* matrix, int64_t rows, int64_t columns, int64_t stride) {
  return {matrix, rows, columns, stride, 1};
}

inline MatrixView columns_of(const float* matrix, int64_t rows, int64_t columns, int64_t stride) {
  return {matrix, columns, rows, 1, stride};
}

inline int64_t panel_width(int64_t columns, int64_t first) {
  return lesser<int64_t>(round_up(columns - first, kLanes), kPanelWidth);
}

// A right factor, copied into panels of kPanelWidth columns that the micro-kernel reads in order.
// A step down a panel holds one float, or two bf16, of each column.
class PackedB {
 public:
  // The sizes are also the largest that `pack` takes.
  PackedB(int64_t inner, int64_t columns, Precision precision = Precision::kFloat)
      : precision_(precision),
        inner_(inner),
        columns_(columns),
        panels_(steps(inner) * round_up(columns, kLanes)) {}

  // Sets part of it. `first_column` starts a panel, and `first_inner` is even for bf16.
  void fill(const MatrixView& columns, int64_t first_column, int64_t first_inner);

  void pack(const MatrixView& columns) {
    inner_ = columns.inner, columns_ = columns.count;
    fill(columns, 0, 0);
  }

  bool is_bfloat() const { return kMultipliesBfloat && precision_ == Precision::kBfloat; }
  int64_t columns() const { return columns_; }
  int64_t steps(int64_t inner) const { return is_bfloat() ? (inner + 1) / 2 : inner; }
  int64_t panel_width(int64_t column) const { return fastsod::panel_width(columns_, column); }
  float* at(int64_t column, int64_t first_inner) const {
    return panels_.data() + column * steps(inner_) + steps(first_inner) * panel_width(column);
  }

 private:
  Precision precision_;
  int64_t inner_, columns_;
  Buffer panels_;
};

enum class Mode { kOverwrite, kAdd };

// What a layer does with finished sums while they are in registers: out = activation(sums + bias +
// residual), for `columns` of a panel. The residual has the layout and the type of `out`.
struct Finish {
  const float* bias;
  const void* residual;
  void* out;
  int64_t stride, columns;
  Activation activation;  // piecewise
  bool is_bfloat;         // only with bf16 factors

  Finish from(int64_t row, int64_t column) const {
    const int64_t bytes = (row * stride + column) * (is_bfloat ? 2 : 4);
    Finish part = *this;
    if (bias) part.bias += column;
    if (residual) part.residual = static_cast<const char*>(residual) + bytes;
    part.out = static_cast<char*>(out) + bytes;
    return part;
  }
};

struct Product {
  float* data;
  int64_t stride;
  Mode mode = Mode::kOverwrite;
  bool may_overrun = false;  // whether each row may be written up to a whole number of vectors
  // For `multiply_panel` with row-major factors. `data` then only holds partial sums.
  const Finish* finish = nullptr;
};

void multiply(const MatrixView& rows, const PackedB& right, const Product& product,
              Lookahead* lookahead = nullptr);

// For factors that are ready: `panel` is `width` words a step, and `rows` counts its inner axis in
// words too. The product's rows are written whole.
void multiply_panel(const MatrixView& rows, const float* panel, int64_t width, Precision precision,
                    Product product, Lookahead* lookahead = nullptr);

}  // namespace fastsod
