#include "cpu/core/matmul.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/core/micro_kernel.h"
#include "cpu/core/parallel.h"

namespace fastsod {
namespace {

// Two multiply-add units with a latency of four need eight independent sums.
constexpr int kNarrowTileRows = 8;
// A sum's rounding error grows with its length, so a longer inner axis is added up in stretches.
// The portable build may lack fused multiply-adds, and then rounds twice a step.
constexpr int64_t kMostSteps = kLanes > 4 ? 256 : 128;
static_assert(kMostSteps <= Lookahead::kMostTaken * Lookahead::kStepsPerLine);
// The part of a right factor that every left tile passes over should stay in the L2 cache.
constexpr int64_t kBlockColumns = 32 * kLanes;
// How many lines are rounded to bf16 at a time.
constexpr int64_t kPairedLines = 8 * kTileRows, kPairedStride = padded_stride(kMostSteps);

// Only a tile one vector wide has more than kTileRows rows.
template <Precision kPrecision, bool kIsRowMajor, size_t... kIndex>
constexpr auto tabulate(std::index_sequence<kIndex...>) {
  return std::array{
      &micro_kernel<kPrecision, kIsRowMajor, kIndex / kPanelVectors + 1,
                    (kIndex / kPanelVectors < kTileRows ? kIndex % kPanelVectors + 1 : 1)>...};
}
template <Precision kPrecision, bool kIsRowMajor>
constexpr auto kMicroKernels =
    tabulate<kPrecision, kIsRowMajor>(std::make_index_sequence<kNarrowTileRows * kPanelVectors>());

// Rounds to bf16, with neighbours along the inner axis in one word. An odd last one gets a zero.
// `words` has room for lines.count by padded_stride(steps).
MatrixView pair_up(const MatrixView& lines, float* words) {
  const auto pair = [](float low, float high) {
    return same_bits<float>(bfloat_bits(low) | bfloat_bits(high) << 16);
  };
  const int64_t whole = lines.inner / 2, steps = divide_up(lines.inner, 2);
  const MatrixView paired = lines.inner_stride == 1
                                ? rows_of(words, lines.count, steps, padded_stride(steps))
                                : columns_of(words, steps, lines.count, lines.count);
  if (lines.inner_stride == 1) {
    for (int64_t line = 0; line < lines.count; ++line) {
      const float* source = lines.data + line * lines.stride;
      float* target = words + line * paired.stride;
      for_channels(2 * whole, [=](int64_t at, int64_t count) FASTSOD_INLINE {
        store(load(source + at, count), reinterpret_cast<Bfloat*>(target) + at, count);
      });
    }
  } else {
    for (int64_t step = 0; step < whole; ++step) {
      const float *low = lines.data + 2 * step * lines.inner_stride,
                  *high = low + lines.inner_stride;
      float* target = words + step * lines.count;
      for_lanes(lines.count, [=](int64_t i) { target[i] = pair(low[i], high[i]); });
    }
  }
  for (int64_t line = 0; line < lines.count && whole < steps; ++line) {
    words[line * paired.stride + whole * paired.inner_stride] =
        pair(*lines.part(line, 1, 2 * whole, 1).data, 0);
  }
  return paired;
}

// Copies up to a panel's columns into `panel`, with zeros up to its `width`.
void fill_panel(const MatrixView& columns, float* panel, int64_t width) {
  if (columns.count < width) std::fill_n(panel, columns.inner * width, 0.f);
  if (columns.stride != 1) {
    return transpose(columns.data, columns.stride, columns.count, columns.inner, panel, width);
  }
  if (columns.count < width) {
    return copy_matrix(columns.data, columns.inner_stride, columns.inner, columns.count, panel,
                       width);
  }
  for (int64_t step = 0; step < columns.inner; ++step, panel += width) {
    const float* source = columns.data + step * columns.inner_stride;
    for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
      if (lane >= width) break;
      *reinterpret_cast<Vector*>(panel + lane) = *reinterpret_cast<const Vector*>(source + lane);
    }
  }
}

// Calls visit(first row, tile count, kernel_for), where kernel_for(width) suits those tiles.
template <Precision kPrecision, class Visit>
void for_tiles(const MatrixView& left, int64_t columns, bool has_one_panel, Visit visit) {
  const auto& kernels =
      left.inner_stride == 1 ? kMicroKernels<kPrecision, true> : kMicroKernels<kPrecision, false>;
  const int64_t tile_rows = columns <= kLanes ? kNarrowTileRows : kTileRows;
  for (int64_t row = 0; row < left.count;) {
    // The last two tiles share their rows evenly: a tile of one or two runs at half speed.
    const int64_t rest = left.count - row;
    const int64_t rows = rest <= tile_rows ? rest : lesser(tile_rows, (rest + 1) / 2);
    // A tile's rows meet every panel while they are in the L1 cache. With one, tiles go together.
    const bool has_more = has_one_panel && rest >= 2 * tile_rows;
    const int64_t count = has_more ? rest / tile_rows - (rest % tile_rows != 0) : 1;
    visit(row, count,
          [&](int64_t width) { return kernels[(rows - 1) * kPanelVectors + width / kLanes - 1]; });
    row += count * rows;
  }
}

template <Precision kPrecision>
void multiply_block(const MatrixView& left, const PackedB& right, Range block, int64_t first_inner,
                    const Product& product, Lookahead* lookahead) {
  const auto visit = [&](int64_t row, int64_t count, auto kernel_for) {
    for (int64_t column = block.begin; column < block.end; column += kPanelWidth) {
      const int64_t width = right.panel_width(column);
      const Tiles tiles{left.data + row * left.stride, right.at(column, first_inner),
                        product.data + row * product.stride + column, count,
                        product.may_overrun ? width : lesser(width, block.end - column)};
      kernel_for(width)(left, product, tiles, lookahead);
    }
  };
  for_tiles<kPrecision>(left, right.columns(), block.size() <= kPanelWidth, visit);
}

void multiply_stretch(const MatrixView& left, const PackedB& right, Range block,
                      int64_t first_inner, Product product, Lookahead* lookahead) {
  if (first_inner > 0) product.mode = Mode::kAdd;
  if constexpr (kMultipliesBfloat) {
    if (right.is_bfloat()) {
      alignas(64) float words[kPairedLines * kPairedStride];
      for (int64_t first = 0; first < left.count; first += kPairedLines) {
        const int64_t count = lesser(kPairedLines, left.count - first);
        Product rows = product;
        rows.data += first * product.stride;
        multiply_block<Precision::kBfloat>(pair_up(left.part(first, count, 0, left.inner), words),
                                           right, block, first_inner, rows, lookahead);
      }
      return;
    }
  }
  multiply_block<Precision::kFloat>(left, right, block, first_inner, product, lookahead);
}

}  // namespace

void PackedB::fill(const MatrixView& columns, int64_t first_column, int64_t first_inner) {
  // A few steps of every panel at a time, so that a row-major source is read nearly in order.
  const int64_t most_inner = columns.stride == 1 && columns.count > kPanelWidth ? 16 : 128;
  for (int64_t first = 0; first < columns.inner; first += most_inner) {
    for (int64_t column = 0; column < columns.count; column += kPanelWidth) {
      const MatrixView part =
          columns.part(column, lesser<int64_t>(kPanelWidth, columns.count - column), first,
                       lesser(most_inner, columns.inner - first));
      alignas(64) float words[kPanelWidth * padded_stride(64)];
      fill_panel(is_bfloat() ? pair_up(part, words) : part,
                 at(first_column + column, first_inner + first),
                 panel_width(first_column + column));
    }
  }
}

void multiply_panel(const MatrixView& rows, const float* panel, int64_t width, Precision precision,
                    Product product, Lookahead* lookahead) {
  const Finish* finish = product.finish;
  for_blocks({0, rows.inner}, kMostSteps, 4, [&](Range inner) {
    product.finish = inner.end == rows.inner ? finish : nullptr;
    const MatrixView left = rows.part(0, rows.count, inner.begin, inner.size());
    const auto visit = [&](int64_t row, int64_t count, auto kernel_for) {
      const Tiles tiles{left.data + row * left.stride,
                        panel + inner.begin * width,
                        product.data + row * product.stride,
                        count,
                        width,
                        row};
      kernel_for(width)(left, product, tiles, lookahead);
    };
    precision == Precision::kFloat ? for_tiles<Precision::kFloat>(left, width, true, visit)
                                   : for_tiles<precision_for(true)>(left, width, true, visit);
    product.mode = Mode::kAdd;
  });
}

void multiply(const MatrixView& rows, const PackedB& right, const Product& product,
              Lookahead* lookahead) {
  const int64_t longest = right.is_bfloat() ? 2 * kMostSteps : kMostSteps;
  for_blocks({0, right.columns()}, kBlockColumns, kPanelWidth, [&](Range block) {
    // Several runs are Winograd's, whose output transform amplifies the rounding.
    if (rows.runs * rows.inner <= (rows.runs > 1 ? longest / 2 : longest)) {
      return multiply_stretch(rows, right, block, 0, product, lookahead);
    }
    for (int64_t run = 0; run < rows.runs; ++run) {
      for_blocks({0, rows.inner}, longest, 2, [&](Range inner) {
        MatrixView stretch = rows.part(0, rows.count, inner.begin, inner.size());
        stretch.data += run * rows.run_stride, stretch.runs = 1;
        multiply_stretch(stretch, right, block, run * rows.inner + inner.begin, product, lookahead);
      });
    }
  });
}

}  // namespace fastsod
