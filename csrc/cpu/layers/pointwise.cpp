#include "cpu/layers/pointwise.h"

#include <algorithm>

#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

// A block of rows meets every panel, so it should stay in the L1 cache if the weight is light, and
// else in the L2 cache, with enough rows to repay streaming the weight.
constexpr int64_t kLightWords = 16 * 1024, kBlockWords = 144 * 1024;
constexpr int64_t kFewestRows = 8 * kTileRows, kMostRows = 32 * kTileRows;
constexpr int64_t kCachedBytes = 4 << 20;          // Larger maps are fetched ahead.
constexpr int64_t kProductsPerThread = 96 * 1024;  // With fewer, a helper costs more than it saves.

void activate_late(const Finish& finish, int64_t rows, Activation activation) {
  with_element(finish.is_bfloat, [&](auto element) {
    activate_in_place(static_cast<decltype(element)*>(finish.out), rows, finish.columns,
                      finish.stride, activation);
  });
}

void multiply_block(const Factor* factors, int64_t factor_count, Range rows, PackedWeight weight,
                    int64_t column, Finish finish, Lookahead* lookahead) {
  alignas(64) float partial_sums[kMostRows * kPanelWidth];
  const Activation activation = finish.activation;
  if (!is_piecewise(activation)) finish.activation = kNoActivation;
  const int64_t width = panel_width(weight.outputs, column);
  const float* panel = weight.panels + column * weight.steps;
  Product product{partial_sums, width};
  for (const Factor* factor = factors; factor < factors + factor_count; ++factor) {
    if (factor + 1 == factors + factor_count) product.finish = &finish;
    const float* left = factor->data + rows.begin * factor->stride;
    multiply_panel(rows_of(left, rows.size(), factor->words, factor->stride), panel, width,
                   weight.precision, product, lookahead);
    panel += factor->words * width, product.mode = Mode::kAdd;
  }
  if (!is_piecewise(activation)) activate_late(finish, rows.size(), activation);
}

void multiply_blocks(const Factor* factors, int64_t factor_count, Range rows, PackedWeight weight,
                     Range columns, const Finish& finish, bool is_uncached) {
  const int64_t words = weight.steps * columns.size();
  const bool is_light = words <= kLightWords;
  const int64_t fitting = (is_light ? kLightWords / 4 : kBlockWords) / weight.steps;
  const int64_t most = is_light && is_uncached
                           ? kFewestRows / 2
                           : std::clamp(fitting / kFewestRows * kFewestRows,
                                        is_light ? kFewestRows : 2 * kFewestRows, kMostRows);
  const int64_t grain = columns.size() <= kLanes ? 8 : kTileRows;
  thread_local Lookahead own_lookahead;
  Lookahead* lookahead = is_uncached || !is_light ? &own_lookahead : nullptr;
  for_blocks(rows, most, grain, [&](Range block) {
    const bool is_streamed = !is_light && (block.begin == rows.begin || words > kBlockWords);
    if (lookahead) lookahead->clear();
    if (is_uncached && !is_streamed) {
      const int64_t next = lesser(block.size(), rows.end - block.end);
      for (const Factor* factor = factors; factor < factors + factor_count; ++factor) {
        lookahead->add(factor->data + block.end * factor->stride, 4 * next * factor->stride);
      }
      const Finish later = finish.from(block.end, 0);
      const int64_t bytes = next * finish.stride * (finish.is_bfloat ? 2 : 4);
      if (later.residual) lookahead->add(later.residual, bytes);
      lookahead->add(later.out, bytes);
    }
    for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
      if (is_streamed) {
        const int64_t next =
            column + kPanelWidth < columns.end ? column + kPanelWidth : columns.begin;
        lookahead->clear();
        lookahead->add(weight.panels + next * weight.steps,
                       4 * weight.steps * panel_width(weight.outputs, next));
      }
      Finish own = finish.from(block.begin, column - columns.begin);
      own.columns = lesser<int64_t>(kPanelWidth, columns.end - column);
      multiply_block(factors, factor_count, block, weight, column, own, lookahead);
    }
  });
}

// Whether the micro-kernel can take a map's values as they are, and write the result's.
bool are_factors(ConvSizes sizes) { return !sizes.is_bfloat || kMultipliesBfloat; }

}  // namespace

void multiply_rows(const Factor* factors, int64_t factor_count, int64_t rows, PackedWeight weight,
                   Range columns, const Finish& finish) {
  multiply_blocks(factors, factor_count, {0, rows}, weight, columns, finish, false);
}

bool is_pointwise_in_place(const std::vector<Part>& parts, ConvSizes sizes) {
  const auto fills_words = [&](Part part) { return !sizes.is_bfloat || part.channels % 2 == 0; };
  return sizes.side == 1 && sizes.stride == 1 && are_factors(sizes) &&
         std::all_of(parts.begin(), parts.end(), fills_words);
}

void convolve_pointwise(const std::vector<Part>& parts, PackedWeight weight, const Finish& finish,
                        ConvSizes sizes, int threads) {
  std::vector<Factor> factors;
  for (const Part& part : parts) {
    const int64_t words = sizes.is_bfloat ? part.channels / 2 : part.channels;
    factors.push_back({static_cast<const float*>(part.map), words, words});
  }
  const int64_t pixels = sizes.batch * sizes.height * sizes.width;
  const int64_t panels = divide_up(sizes.outputs, kPanelWidth);
  // Reading the weight costs as much as multiplying a few rows by it.
  const int64_t products = (pixels + 8) * weight.steps * round_up(sizes.outputs, kLanes);
  const int64_t workers = lesser<int64_t>(threads, products / kProductsPerThread + 1);
  // Threads share out the larger factor, unless the columns do not divide evenly.
  const int64_t widest = divide_up(panels, workers) * kPanelWidth;
  const bool by_columns = sizes.outputs > pixels &&
                          (pixels < 2 * kTileRows || 8 * widest * workers <= 9 * sizes.outputs);
  const int64_t groups = by_columns ? lesser(workers, panels) : 1;
  // Long work is cut finer, so that a thread that is held up can be relieved.
  const int64_t shares =
      by_columns ? 1 : workers * std::clamp<int64_t>(pixels / workers / 1024, 1, 4);
  const bool is_uncached = 4 * pixels * (weight.steps + sizes.outputs) > kCachedBytes;
  parallel_for(threads, shares * groups, [&](int64_t task) {
    const Range columns = share(sizes.outputs, task % groups, groups, kPanelWidth);
    const Range rows = share(pixels, task / groups, shares, 2);
    multiply_blocks(factors.data(), factors.size(), rows, weight, columns,
                    finish.from(0, columns.begin), is_uncached);
  });
}

bool is_stem(const std::vector<Part>& parts, ConvSizes sizes) {
  return parts.size() == 1 && sizes.tile == 1 && sizes.dilation == 1 && sizes.inputs <= 4 &&
         are_factors(sizes);
}

void convolve_stem(const void* map, PackedWeight weight, const Finish& finish, ConvSizes sizes,
                   int threads) {
  const int64_t side = sizes.side, padding = side / 2, words = weight.steps / (side * side);
  const int64_t height = divide_up(sizes.height, sizes.stride);
  const int64_t width = divide_up(sizes.width, sizes.stride);
  const int64_t line_words = (sizes.width + 2 * padding) * words;
  const int64_t pixel_bytes = sizes.inputs * (sizes.is_bfloat ? 2 : 4);
  constexpr int64_t kBandRows = 8;
  // Copies a line between the zeros that pad it. In bf16, an odd last channel gets a zero too.
  const auto copy_line = [=](const char* source, float* line) {
    if (pixel_bytes == 4 * words) return void(memcpy(line, source, sizes.width * pixel_bytes));
    for (int64_t x = 0; x < sizes.width; ++x, line += words, source += pixel_bytes) {
      words == 1 ? memcpy(line, source, 2) : memcpy(line, source, 6);
    }
  };
  share_rows(sizes.batch * height, width * sizes.outputs, threads, [&](Range rows, int64_t) {
    std::vector<float> band(((kBandRows - 1) * sizes.stride + side) * line_words);
    for (int64_t row = rows.begin, count; row < rows.end; row += count) {
      const int64_t image = row / height, y = row % height;
      count = std::min({kBandRows, rows.end - row, height - y});
      for (int64_t line = 0; line < (count - 1) * sizes.stride + side; ++line) {
        const int64_t place = y * sizes.stride - padding + line;
        float* target = band.data() + line * line_words;
        if (place < 0 || place >= sizes.height) {
          std::fill_n(target, line_words, 0.f);
        } else {
          const int64_t first = (image * sizes.height + place) * sizes.width;
          copy_line(static_cast<const char*>(map) + first * pixel_bytes, target + padding * words);
        }
      }
      for (int64_t own = 0; own < count; ++own) {
        MatrixView windows = rows_of(band.data() + own * sizes.stride * line_words, width,
                                     side * words, sizes.stride * words);
        windows.runs = side, windows.run_stride = line_words;
        for (int64_t column = 0; column < sizes.outputs; column += kPanelWidth) {
          Finish part = finish.from((row + own) * width, column);
          part.columns = lesser<int64_t>(kPanelWidth, sizes.outputs - column);
          multiply_panel(windows, weight.panels + column * weight.steps,
                         panel_width(sizes.outputs, column), weight.precision,
                         {nullptr, 0, Mode::kOverwrite, false, &part});
        }
      }
    }
  });
}

}  // namespace fastsod
