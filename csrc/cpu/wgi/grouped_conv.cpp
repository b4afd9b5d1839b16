#include "cpu/wgi/grouped_conv.h"

namespace fastsod {

using winograd::kPoints, winograd::kTile;
static_assert(Patches::kColumnGrain == kTile, "only an image's last tile may be cut short");

Filters::Filters(const float* weight, WgiSizes sizes, bool is_transposed, int threads) {
  const int64_t g = sizes.group_width, groups = sizes.channels / g;
  factors_.reserve(groups * kPoints);
  for (int64_t index = 0; index < groups * kPoints; ++index) factors_.emplace_back(3 * g, g);
  parallel_for(threads, groups, [&](int64_t group) {
    // Either way, the convolution's outputs come last: (9, g, g) or (g, 9, g).
    const Buffer taps(9 * g * g), points(kPoints * g * g);
    const int64_t rows = is_transposed ? g * g : g, columns = is_transposed ? 9 : 9 * g;
    transpose(weight + group * 9 * g * g, columns, rows, columns, taps.data(), rows);
    const int64_t tap_stride = is_transposed ? -g * g : g, input_stride = is_transposed ? g : 9 * g;
    for (int tap_row = 0; tap_row < 3; ++tap_row) {
      const float* first = taps.data() + (is_transposed ? 8 * g * g : 0) + 3 * tap_row * tap_stride;
      for (int64_t input = 0; input < g; ++input) {
        winograd::apply<winograd::kFilter>(first + input * input_stride, tap_stride, g,
                                           points.data() + input * g, g * g);
      }
      for (int point = 0; point < kPoints; ++point) {
        factors_[group * kPoints + point].fill(columns_of(points.data() + point * g * g, g, g, g),
                                               0, tap_row * g);
      }
    }
  });
}

FilterGradient::FilterGradient(WgiSizes sizes, int64_t workers)
    : groups_(sizes.channels / sizes.group_width),
      group_width_(sizes.group_width),
      stride_(round_up(group_width_, kLanes)),
      sums_(offset(groups_, 0, 0), workers) {}

void FilterGradient::write(float* grad_weight, int threads) const {
  const int64_t g = group_width_;
  parallel_for(threads, groups_, [&](int64_t group) {
    // The sums belong to the transposed convolution, so its last tap is the weight's first.
    const float* totals = sums_.total(offset(group, 0, 0), offset(1, 0, 0));
    const Buffer taps(9 * g * g);
    for (int tap_row = 0; tap_row < 3; ++tap_row) {
      for (int64_t output = 0; output < g; ++output) {
        winograd::apply<winograd::kFilterGradient>(
            totals + offset(0, 0, tap_row) + output * stride_, offset(0, 1, 0), g,
            taps.data() + ((8 - 3 * tap_row) * g + output) * g, -g * g);
      }
    }
    transpose(taps.data(), g * g, 9, g * g, grad_weight + group * 9 * g * g, 9);
  });
}

PatchConvolution::PatchConvolution(WgiSizes sizes, const Patches& patches)
    : sizes_(sizes),
      // The last group's product is written in whole vectors too.
      stride_(padded_stride(widest_chunk(sizes) - sizes.group_width +
                            round_up(sizes.group_width, kLanes))),
      input_plane_(
          padded_stride((patches.most_rows() + 2) * patches.most_columns() / kTile * stride_)),
      product_plane_(padded_stride(patches.most_pixels() / kTile * stride_)),
      row_((patches.most_columns() + 2) * stride_),
      inputs_(kPoints * input_plane_),
      products_(kPoints * product_plane_),
      packed_(patches.most_pixels() / kTile, sizes.group_width) {}

// Puts one row of pixels into `row_` from `first_column` on, with zeros on both sides.
void PatchConvolution::load_row(const MapAccess& map, const Patch& row, int64_t first_column) {
  float* first = row_.data() + first_column * stride_;
  std::fill(row_.data(), first, 0.f);
  map.load(row, channels_, first, stride_, 0);
  std::fill(first + row.columns * stride_, row_.data() + (tiles() * kTile + 2) * stride_, 0.f);
}

void PatchConvolution::load(const MapAccess& map, const Patch& patch, Range chunk,
                            const float* factors, const float* shifts) {
  patch_ = patch, channels_ = chunk;
  const Patch inside = map.with_border(patch);
  const int64_t width = chunk.size(), first_column = inside.left - patch.left + 1;
  for (int64_t y = patch.top - 1; y <= patch.top + patch.rows; ++y) {
    float* target = inputs_.data() + (y - patch.top + 1) * tiles() * stride_;
    if (y < 0 || y >= sizes_.height) {
      for (int point = 0; point < kPoints; ++point) {
        std::fill_n(target + point * input_plane_, tiles() * stride_, 0.f);
      }
      continue;
    }
    load_row(map, {patch.image, y, inside.left, 1, inside.columns}, first_column);
    for (int64_t x = 0; factors && x < inside.columns; ++x) {
      float* values = row_.data() + (first_column + x) * stride_;
      for_lanes(width, [=, first = chunk.begin](int64_t i) {
        values[i] = values[i] * factors[first + i] + shifts[first + i];
      });
    }
    for (int64_t tile = 0; tile < tiles(); ++tile) {
      winograd::apply<winograd::kInputs>(row_.data() + tile * kTile * stride_, stride_, width,
                                         target + tile * stride_, input_plane_);
    }
  }
}

void PatchConvolution::convolve(const Filters& filters, float* out, int64_t stride,
                                winograd::Gating gating, Lookahead* lookahead) {
  const int64_t g = sizes_.group_width, width = channels_.size(), tiles = this->tiles();
  for (int point = 0; point < kPoints; ++point) {
    // In this order, each group overwrites what the one before it overran.
    for (int64_t first = 0, group = channels_.begin / g; first < width; first += g, ++group) {
      MatrixView rows =
          rows_of(inputs_.data() + point * input_plane_ + first, patch_.rows * tiles, g, stride_);
      rows.runs = 3, rows.run_stride = tiles * stride_;
      multiply(rows, filters.at(group, point),
               {products_.data() + point * product_plane_ + first, stride_, Mode::kOverwrite, true},
               lookahead);
    }
  }
  for (int64_t row = 0; row < patch_.rows; ++row) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      winograd::apply<winograd::kOutputs>(
          products_.data() + (row * tiles + tile) * stride_, product_plane_, width,
          out + (row * patch_.columns + tile * kTile) * stride, stride, gating);
    }
  }
}

void PatchConvolution::add_filter_gradient(const MapAccess& input, const FilterGradient& layout,
                                           float* sums, Lookahead* lookahead) {
  const int64_t g = sizes_.group_width, width = channels_.size(), tiles = this->tiles();
  for (int64_t row = 0; row < patch_.rows; ++row) {
    load_row(input, {patch_.image, patch_.top + row, patch_.left, 1, patch_.columns}, 0);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      winograd::apply<winograd::kOutputGradients>(
          row_.data() + tile * kTile * stride_, stride_, width,
          products_.data() + (row * tiles + tile) * stride_, product_plane_);
    }
  }
  const int64_t inner = patch_.rows * tiles;
  for (int point = 0; point < kPoints; ++point) {
    for (int64_t first = 0, group = channels_.begin / g; first < width; first += g, ++group) {
      packed_.pack(
          columns_of(products_.data() + point * product_plane_ + first, inner, g, stride_));
      for (int tap_row = 0; tap_row < 3; ++tap_row) {
        const float* rows = inputs_.data() + point * input_plane_ + tap_row * tiles * stride_;
        multiply(columns_of(rows + first, inner, g, stride_), packed_,
                 {sums + layout.offset(group, point, tap_row), layout.stride(), Mode::kAdd, true},
                 lookahead);
      }
    }
  }
}

}  // namespace fastsod
