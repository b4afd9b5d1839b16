#include "cpu/matmul.h"

#include <array>
#include <utility>

#include "cpu/parallel.h"

namespace fastsod {
namespace {

// Typedefs, because Clang ignores the alignment in an alias declaration.
typedef float Vector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));

// Two multiply-add units with a latency of four need eight independent sums.
constexpr int kNarrowTileRows = 8;
// The part of a right factor that every left tile passes over should stay in the L2 cache.
constexpr int64_t kRightBlockFloats = 32 * 1024;

// A sum's rounding error grows with its length, so a longer inner axis is added up in stretches.
constexpr int64_t kLongestSum = 256;

// One tile of the product, kRows by up to kVectors vectors, held in registers throughout. Its left
// factor starts `offset` floats into each run.
template <int kRows, int kVectors>
void micro_kernel(const Left& left, int64_t offset, const float* panel, const Product& product,
                  float* tile, int64_t columns) {
  const int64_t row_stride = left.row_stride, inner_stride = left.inner_stride;
  const int64_t stride = product.stride, run_length = left.run_length;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    __builtin_prefetch(tile + row * stride, 1);
    __builtin_prefetch(tile + row * stride + columns - 1, 1);
#pragma GCC unroll 4
    for (int part = 0; part < kVectors; ++part) sums[row][part] = Vector{};
  }

  const Vector* right = reinterpret_cast<const Vector*>(panel);
  for (int64_t run = 0; run < left.run_count; ++run) {
    const float* values = left.runs[run] + offset;
#pragma GCC unroll 4
    for (int64_t step = 0; step < run_length; ++step, right += kVectors) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const float value = values[row * row_stride + step * inner_stride];
#pragma GCC unroll 4
        for (int part = 0; part < kVectors; ++part) sums[row][part] += value * right[part];
      }
    }
  }

  const bool add = product.mode == Mode::kAdd, is_whole = columns == kVectors * kLanes;
  float edge[kRows][kVectors * kLanes];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    Vector* target = reinterpret_cast<Vector*>(is_whole ? tile + row * stride : edge[row]);
#pragma GCC unroll 4
    for (int part = 0; part < kVectors; ++part) {
      target[part] = add && is_whole ? target[part] + sums[row][part] : sums[row][part];
    }
  }
  if (is_whole) return;
  for (int row = 0; row < kRows; ++row, tile += stride) {
    for (int64_t column = 0; column < columns; ++column) {
      tile[column] = add ? tile[column] + edge[row][column] : edge[row][column];
    }
  }
}

template <size_t... kIndex>
constexpr auto tabulate(std::index_sequence<kIndex...>) {
  return std::array{&micro_kernel<kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
}
constexpr auto kMicroKernels =
    tabulate(std::make_index_sequence<kNarrowTileRows * kPanelVectors>());

void multiply_stretch(const Left& left, int64_t offset, const Right& right, int64_t first_inner,
                      const Product& product) {
  const int64_t tile_rows = right.columns() <= kLanes ? kNarrowTileRows : kTileRows;
  const int64_t block_columns =
      round_up(divide_up(kRightBlockFloats, left.run_count * left.run_length), kPanelWidth);
  for_blocks({0, right.columns()}, block_columns, kPanelWidth, [&](Range block) {
    for (int64_t row = 0, rows; row < product.rows; row += rows) {
      // The last two tiles share their rows evenly: a tile of one or two runs at half speed.
      const int64_t rest = product.rows - row;
      rows = rest <= tile_rows ? rest : lesser(tile_rows, (rest + 1) / 2);
      for (int64_t column = block.begin; column < block.end; column += kPanelWidth) {
        const int64_t columns = right.panel_columns(column), vectors = divide_up(columns, kLanes);
        kMicroKernels[(rows - 1) * kPanelVectors + vectors - 1](
            left, offset + row * left.row_stride,
            right.panel(column) + first_inner * vectors * kLanes, product,
            product.data + row * product.stride + column, columns);
      }
    }
  });
}

void transpose_quads(const float* source, int64_t source_stride, float* target, int64_t stride) {
  const auto row = [=](int index) {
    return *reinterpret_cast<const Quad*>(source + index * source_stride);
  };
  const Quad a = row(0), b = row(1), c = row(2), d = row(3);
  for (int index = 0; index < 4; ++index) {
    *reinterpret_cast<Quad*>(target + index * stride) =
        Quad{a[index], b[index], c[index], d[index]};
  }
}

}  // namespace

void Right::fill(int64_t first, int64_t count, const float* source, int64_t stride) {
  const int64_t whole = columns_ / kPanelWidth * kPanelWidth;
  const int64_t rest = columns_ - whole, rest_width = round_up(rest, kLanes);
  for (int64_t row = first; row < first + count; ++row, source += stride) {
    for (int64_t column = 0; column < whole; column += kPanelWidth) {
      Vector* target = reinterpret_cast<Vector*>(panel(column) + row * kPanelWidth);
      for (int part = 0; part < kPanelVectors; ++part) {
        target[part] = reinterpret_cast<const Vector*>(source + column)[part];
      }
    }
    float* target = panel(whole) + row * rest_width;
    for (int64_t column = 0; column < rest; column += kLanes) {
      Vector values{};
      if (column + kLanes <= rest) {
        values = *reinterpret_cast<const Vector*>(source + whole + column);
      } else {
        memcpy(&values, source + whole + column, (rest - column) * sizeof(float));
      }
      *reinterpret_cast<Vector*>(target + column) = values;
    }
  }
}

void Right::fill_transposed(int64_t first, int64_t count, const float* source, int64_t stride) {
  for (int64_t start = 0; start < columns_; start += kPanelWidth) {
    const int64_t columns = panel_columns(start), width = round_up(columns, kLanes);
    float* target = panel(start) + first * width;
    for (int64_t quad = 0; quad < width; quad += 4) {
      int64_t row = 0;
      for (; quad + 4 <= columns && row + 4 <= count; row += 4) {
        transpose_quads(source + (start + quad) * stride + row, stride, target + row * width + quad,
                        width);
      }
      for (; row < count; ++row) {
        for (int64_t column = quad; column < quad + 4; ++column) {
          target[row * width + column] =
              column < columns ? source[(start + column) * stride + row] : 0;
        }
      }
    }
  }
}

void multiply(const Left& left, const Right& right, const Product& product) {
  const int64_t most_runs = greater<int64_t>(kLongestSum / left.run_length, 1);
  for_blocks({0, left.run_count}, most_runs, 1, [&](Range runs) {
    for_blocks({0, left.run_length}, kLongestSum, 1, [&](Range steps) {
      const Left stretch{left.runs + runs.begin, runs.size(), steps.size(), left.row_stride,
                         left.inner_stride};
      const int64_t first_inner = runs.begin * left.run_length + steps.begin;
      multiply_stretch(stretch, steps.begin * left.inner_stride, right, first_inner,
                       {product.data, product.rows, product.stride,
                        first_inner == 0 ? product.mode : Mode::kAdd});
    });
  });
}

}  // namespace fastsod
