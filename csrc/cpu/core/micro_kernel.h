// One tile of a matrix product, held in registers throughout.
#pragma once

#include "cpu/core/activation.h"
#include "cpu/core/matmul.h"

namespace fastsod {

// sum += left * right. With kBfloat, each lane holds two bf16 and both products are added.
template <Precision kPrecision>
FASTSOD_SHARED void multiply_add(float left, const Vector& right, Vector& sum) {
  if constexpr (kPrecision == Precision::kFloat) {
    sum = isa::fused_multiply_add(left, right, sum);
  } else {
    isa::add_pair_products(left, right, sum);
  }
}

// Writes the `columns` of a tile that reaches past the product's last one.
__attribute__((noinline)) inline void write_edge(const float* sums, int64_t width, int64_t rows,
                                                 int64_t columns, const Product& product,
                                                 float* tile) {
  if (product.mode == Mode::kOverwrite) {
    return copy_matrix(sums, width, rows, columns, tile, product.stride);
  }
  for (int64_t row = 0; row < rows; ++row) {
    add_scaled(1, sums + row * width, columns, tile + row * product.stride);
  }
}

// A run of `count` tiles down one panel, of whose columns the first `columns` are written.
struct Tiles {
  const float *values, *panel;  // where they start in the left and the right factor
  float* data;
  int64_t count, columns;
  int64_t row = 0;  // the first, for a `Finish`
};

template <int kRows, int kVectors, class Visit>
FASTSOD_SHARED void for_tile(Visit visit) {
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int part = 0; part < kVectors; ++part) visit(row, part);
  }
}

template <class Element, int kRows, int kVectors>
FASTSOD_SHARED void finish_tile(Vector (&sums)[kRows][kVectors], const Finish& finish,
                                int64_t first_row) {
  const int64_t stride = finish.stride, last = finish.columns - (kVectors - 1) * kLanes;
  const auto count = [=](int part) FASTSOD_INLINE { return part + 1 < kVectors ? kLanes : last; };
  if (finish.bias) {
#pragma GCC unroll 4
    for (int part = 0; part < kVectors; ++part) {
      const Vector shift = load(finish.bias + part * kLanes, count(part));
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) sums[row][part] += shift;
    }
  }
  if (finish.residual) {
    const Element* addends = static_cast<const Element*>(finish.residual) + first_row * stride;
    for_tile<kRows, kVectors>([&](int row, int part) FASTSOD_INLINE {
      sums[row][part] += load(addends + row * stride + part * kLanes, count(part));
    });
  }
  with_piecewise(finish.activation, [&](auto function) FASTSOD_INLINE {
    for_tile<kRows, kVectors>([&](int row, int part)
                                  FASTSOD_INLINE { sums[row][part] = function(sums[row][part]); });
  });
  Element* out = static_cast<Element*>(finish.out) + first_row * stride;
  for_tile<kRows, kVectors>([&](int row, int part) FASTSOD_INLINE {
    store(sums[row][part], out + row * stride + part * kLanes, count(part));
  });
}

// kIsRowMajor says which stride of `left` is 1, which makes most addresses constants.
template <Precision kPrecision, bool kIsRowMajor, int kRows, int kVectors>
void micro_kernel(const MatrixView& left, const Product& product, const Tiles& tiles,
                  Lookahead* lookahead) {
  constexpr int kUnrolled = Lookahead::kStepsPerLine, kWidth = kVectors * kLanes;
  const int64_t row_stride = kIsRowMajor ? left.stride : 1;
  const int64_t inner_stride = kIsRowMajor ? 1 : left.inner_stride;
  const int64_t stride = product.stride, inner = left.inner, runs = left.runs;
  const int64_t next_run = left.run_stride - inner * inner_stride;
  const Finish* finish = kIsRowMajor ? product.finish : nullptr;
  for (int64_t index = 0; index < tiles.count; ++index) {
    const float* values = tiles.values + index * kRows * row_stride;
    float* tile = tiles.data + index * kRows * stride;
    const uintptr_t* ahead = lookahead ? lookahead->take(inner / kUnrolled * runs) : nullptr;
    Vector sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      for (int line = 0; kVectors > 1 && !finish && line < kWidth; line += 16) {
        __builtin_prefetch(tile + row * stride + line, 1);
      }
#pragma GCC unroll 4
      for (int part = 0; part < kVectors; ++part) sums[row][part] = Vector{};
    }

    const Vector* right = reinterpret_cast<const Vector*>(tiles.panel);
    const auto add_step = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
        for (int part = 0; part < kVectors; ++part) {
          multiply_add<kPrecision>(values[row * row_stride], right[part], sums[row][part]);
        }
      }
      right += kVectors, values += inner_stride;
    };
    for (int64_t run = 0; run < runs; ++run, values += run < runs ? next_run : 0) {
      int64_t steps = inner;
      for (; steps >= kUnrolled; steps -= kUnrolled) {
        if (ahead) __builtin_prefetch(reinterpret_cast<const void*>(*ahead++), 0, 2);
#pragma GCC unroll 4
        for (int step = 0; step < kUnrolled; ++step) add_step();
      }
#pragma GCC unroll 1
      for (; steps > 0; --steps) add_step();
    }

    if (finish) {
      if (product.mode == Mode::kAdd) {
        for_tile<kRows, kVectors>([&](int row, int part) FASTSOD_INLINE {
          sums[row][part] += load(tile + row * stride + part * kLanes);
        });
      }
      if (kPrecision == Precision::kBfloat && finish->is_bfloat) {
        finish_tile<Bfloat, kRows, kVectors>(sums, *finish, tiles.row + index * kRows);
      } else {
        finish_tile<float, kRows, kVectors>(sums, *finish, tiles.row + index * kRows);
      }
      continue;
    }
    const auto write = [&](float* rows, int64_t target_stride,
                           bool adds) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        Vector* target = reinterpret_cast<Vector*>(rows + row * target_stride);
#pragma GCC unroll 4
        for (int part = 0; part < kVectors; ++part) {
          target[part] = adds ? target[part] + sums[row][part] : sums[row][part];
        }
      }
    };
    if (tiles.columns < kWidth) {
      float edge[kRows * kWidth];
      write(edge, kWidth, false);
      write_edge(edge, kWidth, kRows, tiles.columns, product, tile);
    } else if (product.mode == Mode::kAdd) {
      write(tile, stride, true);
    } else {
      write(tile, stride, false);
    }
  }
}

}  // namespace fastsod
