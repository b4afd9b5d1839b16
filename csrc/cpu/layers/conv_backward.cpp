// The gradients of a convolution's weight and bias. That of its input is another convolution.
#include <algorithm>

#include "cpu/layers/conv.h"

namespace fastsod {
namespace {

// Past this many sums, threads share out the input channels in preference to keeping a copy each.
constexpr int64_t kMostCopiedSums = 512 * 1024;

// At each point, sums (outputs, inputs) = transformed gradients' (tiles, outputs), transposed,
// times transformed inputs (tiles, inputs). Both factors are stored as (panel, point, step,
// column).
template <class Element, class Scheme>
struct FilterDifferentiator {
  Scheme scheme;
  ConvSizes sizes;
  TileReader<Element> input, grad_out;
  Tiling tiling{sizes};
  int64_t padded_outputs = round_up(sizes.outputs, kLanes);

  // transform(load, store, at) takes a tile to `points` values, for the channels from `at`.
  template <class Transform>
  FASTSOD_SHARED void fill(const TileReader<Element>& map, Range tiles, Range channels, Side of,
                           int side, int points, int64_t plane_steps, float* panels,
                           Transform transform) const {
    const Element* sources[kPerWord<Element>][kMostPoints];
    const int64_t total = map.channels;
    tiling.for_each(tiles, of, side, [&](int64_t tile, const int64_t* pixels) FASTSOD_INLINE {
      const int own = tile % kPerWord<Element>;
      map.point_at(pixels, side * side, sources[own]);
      if (own + 1 < kPerWord<Element>) {
        if (tile + 1 < tiles.size()) return;
        std::fill_n(sources[kPerWord<Element> - 1], side * side, map.zeros.data());
      }
      for (int64_t at = channels.begin; at < channels.end; at += kLanes) {
        const int64_t column = at / kPanelWidth * kPanelWidth, width = panel_width(total, column);
        float* target = panels + (column - channels.begin) * points * plane_steps +
                        tile / kPerWord<Element> * width + at - column;
        Vector earlier[kMostPoints];
#pragma GCC unroll 2
        for (int half = 0; half < kPerWord<Element>; ++half) {
          transform([&](int i) FASTSOD_INLINE { return load(sources[half][i] + at, total - at); },
                    [&](int point, Vector values) FASTSOD_INLINE {
                      if (half + 1 < kPerWord<Element>) return void(earlier[point] = values);
                      if (kPerWord<Element> == 2) values = paired(earlier[point], values);
                      store(values, target + point * plane_steps * width);
                    },
                    at);
        }
      }
    });
  }

  // `sums` is (panel of inputs, output, point, column).
  void add_block(Range tiles, Range inputs, Mode mode, float* sums, double* bias_sums,
                 Lookahead* lookahead) const {
    const int64_t steps = divide_up(tiles.size(), kPerWord<Element>), plane_steps = steps | 1;
    const int64_t left_words = scheme.products * plane_steps * padded_outputs;
    float* lefts =
        thread_scratch(left_words + scheme.points * plane_steps * kPanelWidth + padded_outputs);
    float *totals = lefts + left_words, *right = totals + padded_outputs;
    std::fill_n(totals, padded_outputs, 0.f);
    fill(grad_out, tiles, {0, sizes.outputs}, Side::kOutput, scheme.tile, scheme.products,
         plane_steps, lefts, [&](auto read, auto write, int64_t at) FASTSOD_INLINE {
           Vector total = load(totals + at);
           scheme.output_gradients(
               [&](int i) FASTSOD_INLINE {
                 const Vector values = read(i);
                 return total += values, values;
               },
               write);
           store(total, totals + at);
         });
    for (int64_t i = 0; bias_sums && i < sizes.outputs; ++i) bias_sums[i] += totals[i];

    for (int64_t column = inputs.begin; column < inputs.end; column += kPanelWidth) {
      const int64_t width = panel_width(sizes.inputs, column), stride = row_stride(width);
      fill(input, tiles, {column, lesser(column + width, inputs.end)}, Side::kInput, scheme.side,
           scheme.points, plane_steps, right,
           [&](auto read, auto write, int64_t) FASTSOD_INLINE { scheme.inputs(read, write); });
      for (int point = 0; point < scheme.points; ++point) {
        for (int64_t row = 0; row < sizes.outputs; row += kPanelWidth) {
          const int64_t left_width = panel_width(sizes.outputs, row);
          const float* left =
              lefts + (row * scheme.products + point % scheme.products * left_width) * plane_steps;
          multiply_panel(
              columns_of(left, steps, lesser(left_width, sizes.outputs - row), left_width),
              right + point * plane_steps * width, width, kPrecisionOf<Element>,
              {sums + panel_start(column) + row * stride + point * width, stride, mode}, lookahead);
        }
      }
    }
  }

  int64_t row_stride(int64_t width) const { return padded_stride(scheme.points * width); }
  int64_t panel_start(int64_t column) const {
    return column / kPanelWidth * sizes.outputs * row_stride(kPanelWidth);
  }

  void write_row(const float* sums, int64_t shards, int64_t shard_stride, int64_t output,
                 float* grad_weight) const {
    const int64_t channels = sizes.inputs;
    float* row = grad_weight + output * sizes.side * sizes.side * channels;
    for (int64_t at = 0; at < channels; at += kLanes) {
      const int64_t column = at / kPanelWidth * kPanelWidth, width = panel_width(channels, column);
      const float* first = sums + panel_start(column) + output * row_stride(width) + at - column;
      scheme.filter_gradient(
          [=](int point) FASTSOD_INLINE {
            Vector total = load(first + point * width);
            for (int64_t shard = 1; shard < shards; ++shard) {
              total += load(first + shard * shard_stride + point * width);
            }
            return total;
          },
          [=](int tap, Vector values)
              FASTSOD_INLINE { store(values, row + tap * channels + at, channels - at); });
    }
  }

  void run(float* grad_weight, float* grad_bias, int threads) const {
    const int64_t tiles = tiling.count(), panels = divide_up(sizes.inputs, kPanelWidth);
    const int64_t sum_count = panel_start(panels * kPanelWidth);
    const bool is_large = sum_count > kMostCopiedSums;
    const int64_t groups = is_large ? lesser<int64_t>(threads, panels) : 1;
    const int64_t shards = lesser(threads / groups, divide_up(tiles, 32));
    const int64_t block_tiles = (is_large ? 256 : 64) * kPerWord<Element>;
    const Buffer sums(shards * sum_count);
    std::vector<double> bias_sums(shards * sizes.outputs);
    parallel_for(threads, shards * groups, [&](int64_t task) {
      const int64_t shard = task / groups, group = task % groups;
      Mode mode = Mode::kOverwrite;
      Lookahead lookahead;
      for_blocks(share(tiles, shard, shards), block_tiles, 2, [&](Range block) {
        // A 1x1 convolution has so little arithmetic that it would wait for its next pixels.
        const bool looks_ahead = sizes.side == 1 && sizes.stride == 1 && !is_large;
        lookahead.clear();
        for (const auto* map : {&input, &grad_out}) {
          const int64_t values = lesser(block_tiles, tiles - block.end) * map->channels;
          if (looks_ahead)
            lookahead.add(map->map + block.end * map->channels, values * sizeof(Element));
        }
        add_block(block, share(sizes.inputs, group, groups, kPanelWidth), mode,
                  sums.data() + shard * sum_count,
                  group ? nullptr : &bias_sums[shard * sizes.outputs],
                  looks_ahead ? &lookahead : nullptr);
        mode = Mode::kAdd;
      });
    });
    share_rows(sizes.outputs, scheme.points * sizes.inputs, threads, [&](Range outputs, int64_t) {
      for (int64_t output = outputs.begin; output < outputs.end; ++output) {
        write_row(sums.data(), shards, sum_count, output, grad_weight);
        double total = 0;
        for (int64_t shard = 0; shard < shards; ++shard)
          total += bias_sums[shard * sizes.outputs + output];
        grad_bias[output] = total;
      }
    });
  }
};

}  // namespace

void filter_gradient(const void* input, const void* grad_out, float* grad_weight, float* grad_bias,
                     ConvSizes sizes, int threads) {
  with_scheme(sizes, [&](auto scheme, auto element) {
    using Element = decltype(element);
    FilterDifferentiator<Element, decltype(scheme)>{
        scheme,
        sizes,
        {static_cast<const Element*>(input), sizes.inputs},
        {static_cast<const Element*>(grad_out), sizes.outputs}}
        .run(grad_weight, grad_bias, threads);
  });
}

}  // namespace fastsod
