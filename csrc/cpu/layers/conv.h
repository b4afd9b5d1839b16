// What a convolution and its gradient share. A scheme turns each tile of a map into values at its
// points, where convolving is one matrix product over channels for each point.
#pragma once

#include "cpu/core/activation.h"
#include "cpu/core/matmul.h"
#include "cpu/core/winograd.h"
#include "cpu/layers/maps.h"

namespace fastsod {

constexpr int kMostPoints = 49;

// T X T' for a square X. load(index) and store(index, values) count along rows.
template <const auto& kTransform, class Load, class Store>
FASTSOD_SHARED void sandwich(Load load, Store store) {
  constexpr int kRows = kTransform.kRows, kColumns = kTransform.kColumns;
  // As a template argument, a Vector loses its leave to be unaligned.
  alignas(sizeof(Vector)) Vector half[kRows][kColumns];
#pragma GCC unroll 7
  for (int column = 0; column < kColumns; ++column) {
    alignas(sizeof(Vector)) Vector values[kColumns];
#pragma GCC unroll 7
    for (int row = 0; row < kColumns; ++row) values[row] = load(row * kColumns + column);
#pragma GCC unroll 7
    for (int row = 0; row < kRows; ++row) {
      half[row][column] = winograd::combine<kTransform>(row, values);
    }
  }
#pragma GCC unroll 7
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 7
    for (int column = 0; column < kRows; ++column) {
      store(row * kRows + column, winograd::combine<kTransform>(column, half[row]));
    }
  }
}

template <const auto& kInputs, const auto& kFilter, const auto& kOutputs>
struct Winograd {
  static constexpr bool kIsDirect = false;
  static constexpr int tile = kOutputs.kRows, side = kInputs.kColumns;
  static constexpr int points = kInputs.kRows * kInputs.kRows, products = points;
  static constexpr auto kFilterGradient = kFilter.transposed();
  static constexpr auto kOutputGradients = kOutputs.transposed();

  template <class... Access>
  FASTSOD_SHARED void inputs(Access... access) const {
    sandwich<kInputs>(access...);
  }
  template <class... Access>
  FASTSOD_SHARED void filter(Access... access) const {
    sandwich<kFilter>(access...);
  }
  template <class... Access>
  FASTSOD_SHARED void outputs(Access... access) const {
    sandwich<kOutputs>(access...);
  }
  template <class... Access>
  FASTSOD_SHARED void filter_gradient(Access... access) const {
    sandwich<kFilterGradient>(access...);
  }
  template <class... Access>
  FASTSOD_SHARED void output_gradients(Access... access) const {
    sandwich<kOutputGradients>(access...);
  }
};

// The plain way: a tile is one pixel, the points are the taps, and their products are summed.
struct Direct {
  static constexpr bool kIsDirect = true;
  static constexpr int tile = 1, products = 1;
  int side, points = side * side;

  template <class Load, class Store>
  FASTSOD_SHARED void inputs(Load load, Store store) const {
    for (int point = 0; point < points; ++point) store(point, load(point));
  }
  template <class Load, class Store>
  FASTSOD_SHARED void outputs(Load load, Store store) const {
    store(0, load(0));
  }
  template <class... Access>
  FASTSOD_SHARED void filter(Access... access) const {
    inputs(access...);
  }
  template <class... Access>
  FASTSOD_SHARED void filter_gradient(Access... access) const {
    inputs(access...);
  }
  template <class... Access>
  FASTSOD_SHARED void output_gradients(Access... access) const {
    outputs(access...);
  }
};

// Calls work(scheme, Element{}). The schemes of six points round too much for bf16 maps.
template <class Work>
void with_scheme(ConvSizes sizes, Work work) {
  using namespace winograd;
  with_element(sizes.is_bfloat, [&](auto element) {
    if (sizes.tile == 1) return work(Direct{int(sizes.side)}, element);
    if constexpr (std::is_same_v<decltype(element), float>) {
      if (sizes.side == 5) return work(Winograd<kInputs, kFiveTaps, kTwoOutputs>{}, element);
      if (sizes.tile == 4) return work(Winograd<kInputs, kFilter, kOutputs>{}, element);
    } else if (sizes.side == 5) {
      return work(Winograd<kSplitInputs, kSplitFilter, kSplitOutputs>{}, element);
    }
    work(Winograd<kSmallInputs, kSmallFilter, kSmallOutputs>{}, element);
  });
}

template <class Element>
constexpr Precision kPrecisionOf = precision_for(std::is_same_v<Element, Bfloat>);
template <class Element>  // how many factors share a 32-bit word
constexpr int kPerWord = kPrecisionOf<Element> == Precision::kBfloat ? 2 : 1;

enum class Side { kInput, kOutput };

// The tiles of a batch. A dilated convolution is a plain one on each of the interleaved grids, and
// no tile is spent on the padding between them.
class Tiling {
 public:
  Tiling(ConvSizes sizes)
      : sizes_(sizes),
        rows_(starts(divide_up(sizes.height, sizes.stride))),
        columns_(starts(divide_up(sizes.width, sizes.stride))) {}

  int64_t count() const { return sizes_.batch * rows_.size() * columns_.size(); }

  // Calls visit(index in `tiles`, image, y, x) with the first pixel of each tile of the result.
  template <class Visit>
  FASTSOD_SHARED void for_corners(Range tiles, Visit visit) const {
    const int64_t across = columns_.size(), down = rows_.size();
    int64_t column = tiles.begin % across, row = tiles.begin / across % down;
    int64_t image = tiles.begin / across / down;
    for (int64_t index = 0; index < tiles.size(); ++index) {
      visit(index, image, rows_[row], columns_[column]);
      if (++column < across) continue;
      column = 0;
      if (++row == down) row = 0, ++image;
    }
  }

  // Calls visit(index in `tiles`, pixels) with each tile's pixel numbers, -1 outside the map. They
  // cover `side` by `side` of the input, padding included, or of the output.
  template <class Visit>
  FASTSOD_SHARED void for_each(Range tiles, Side of, int side, Visit visit) const {
    int64_t pixels[kMostPoints] = {};
    if (side == 1 && (of == Side::kOutput || sizes_.stride == 1)) {
      for (int64_t index = 0; index < tiles.size(); ++index) {
        pixels[0] = tiles.begin + index;
        visit(index, pixels);
      }
      return;
    }
    const int64_t step = sizes_.dilation, stride = sizes_.stride;
    const int64_t before = of == Side::kInput ? sizes_.side / 2 : 0;
    const uint64_t height = sizes_.height, width = sizes_.width;
    for_corners(tiles, [&](int64_t index, int64_t image, int64_t top, int64_t left) FASTSOD_INLINE {
      for (int i = 0; i < side; ++i) {
        const uint64_t y = top * stride + (i - before) * step;  // Negative ones wrap round.
        for (int j = 0; j < side; ++j) {
          const uint64_t x = left * stride + (j - before) * step;
          pixels[i * side + j] = y < height && x < width ? (image * height + y) * width + x : -1;
        }
      }
      visit(index, pixels);
    });
  }

 private:
  std::vector<int64_t> starts(int64_t length) const {
    std::vector<int64_t> found;
    for (int64_t at = 0; at < length; ++at) {
      if (at / sizes_.dilation % sizes_.tile == 0) found.push_back(at);
    }
    return found;
  }

  ConvSizes sizes_;
  std::vector<int64_t> rows_, columns_;
};

// Reads a map's tiles, with zeros outside it.
template <class Element>
struct TileReader {
  const Element* map;
  int64_t channels;
  std::vector<Element> zeros = std::vector<Element>(channels);

  FASTSOD_SHARED void point_at(const int64_t* pixels, int count, const Element** sources) const {
    for (int i = 0; i < count; ++i) {
      sources[i] = pixels[i] < 0 ? zeros.data() : map + pixels[i] * channels;
    }
  }
};

}  // namespace fastsod
