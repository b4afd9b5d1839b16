// A convolution, and the packing of its weight as (panel, point, step, column).
#include <algorithm>
#include <numeric>

#include "cpu/layers/conv.h"
#include "cpu/layers/pointwise.h"

namespace fastsod {
namespace {

// A block's transformed inputs and one panel of its products should stay in the L2 cache, but each
// block streams the whole weight, so it must not be small either.
constexpr int64_t kBlockWords = 128 * 1024, kMostTiles = 192;
// With a small weight, memory sets the pace. Tiny blocks let it overlap the arithmetic.
constexpr int64_t kLightWords = 8 * 1024, kLightTiles = 4 * kTileRows;
constexpr int64_t kPackedChannels = 16;

int64_t steps_of(ConvSizes sizes) {
  const bool is_paired = precision_for(sizes.is_bfloat) == Precision::kBfloat;
  return divide_up(sizes.inputs, is_paired ? 2 : 1);
}

// Copies a block of the weight into (tap, kPackedChannels, kPanelWidth).
void gather_taps(const float* weight, ConvSizes sizes, bool is_transposed, Range inputs,
                 Range outputs, float* block) {
  const int64_t taps = sizes.side * sizes.side, plane = kPackedChannels * kPanelWidth;
  if (inputs.size() % 2 || outputs.size() % kLanes) std::fill_n(block, taps * plane, 0.f);
  for (int64_t tap = 0; tap < taps; ++tap, block += plane) {
    if (is_transposed) {
      const int64_t first = (inputs.begin * taps + taps - 1 - tap) * sizes.outputs + outputs.begin;
      copy_matrix(weight + first, taps * sizes.outputs, inputs.size(), outputs.size(), block,
                  kPanelWidth);
    } else {
      transpose(weight + (outputs.begin * taps + tap) * sizes.inputs + inputs.begin,
                taps * sizes.inputs, outputs.size(), inputs.size(), block, kPanelWidth);
    }
  }
}

template <class Element, class Scheme>
void pack_panel(Scheme scheme, const float* weight, ConvSizes sizes, bool is_transposed,
                int64_t column, float* packed) {
  const int64_t steps = steps_of(sizes), width = panel_width(sizes.outputs, column);
  const Range outputs{column, lesser(column + width, sizes.outputs)};
  constexpr int64_t kPlane = kPackedChannels * kPanelWidth;
  float* block = thread_scratch(sizes.side * sizes.side * kPlane);
  float* panel = packed + column * scheme.points * steps;
  for (int64_t first = 0; first < sizes.inputs; first += kPackedChannels) {
    const Range inputs{first, lesser(first + kPackedChannels, sizes.inputs)};
    gather_taps(weight, sizes, is_transposed, inputs, outputs, block);
    for (int64_t input = 0; input < inputs.size(); input += kPerWord<Element>) {
      for (int64_t lane = 0; lane < width; lane += kLanes) {
        float* target = panel + (first + input) / kPerWord<Element> * width + lane;
        Vector earlier[kMostPoints];
#pragma GCC unroll 1
        for (int half = 0; half < kPerWord<Element>; ++half) {
          const float* taps = block + (input + half) * kPanelWidth + lane;
          scheme.filter([=](int tap) FASTSOD_INLINE { return load(taps + tap * kPlane); },
                        [&](int point, Vector values) FASTSOD_INLINE {
                          if (half + 1 < kPerWord<Element>) return void(earlier[point] = values);
                          if (kPerWord<Element> == 2) values = paired(earlier[point], values);
                          store(values, target + point * steps * width);
                        });
        }
      }
    }
  }
}

template <class Element, class Scheme>
struct Convolution {
  using Factor = std::conditional_t<kPerWord<Element> == 2, Bfloat, float>;

  Scheme scheme;
  ConvSizes sizes;
  std::vector<Part> inputs;
  const float *packed, *bias;
  const Element* residual;
  Element* out;
  Activation activation;
  Tiling tiling{sizes};
  int64_t steps = steps_of(sizes);
  // A direct tile's points lie end to end, and make one long row of one product.
  int64_t inner = steps * scheme.points / scheme.products, row_stride = padded_stride(inner);
  int64_t point_width = panel_width(sizes.outputs, 0);
  int64_t product_stride = padded_stride(scheme.products * point_width);

  // One tile, whose pixels lie evenly. An odd last channel is followed by a zero.
  __attribute__((noinline)) static void transform_tile(Scheme scheme, const Element* corner,
                                                       int64_t down, int64_t across,
                                                       int64_t channels, int64_t padded,
                                                       Factor* row, int64_t point_stride) {
    if constexpr (Scheme::kIsDirect) {
      for (int i = 0; i < scheme.side; ++i, corner += down) {
        for (int j = 0; j < scheme.side; ++j, row += point_stride) {
          for_channels(channels, [=](int64_t at, int64_t count) FASTSOD_INLINE {
            store(load(corner + j * across + at, count), row + at, count);
          });
          if (padded > channels) row[channels] = Factor{};
        }
      }
    } else {
      const auto transform = [=](int64_t at, int64_t read, int64_t written) FASTSOD_INLINE {
        // Opaque, or the compiler would keep every address of the tile, on the stack.
        int64_t own_down = down, own_across = across;
        Factor* target = row + at;
        asm("" : "+r"(own_down), "+r"(own_across), "+r"(target));
        const Element* source = corner + at;
        scheme.inputs(
            [=](int i) FASTSOD_INLINE {
              return load(source + i / scheme.side * own_down + i % scheme.side * own_across, read);
            },
            [&](int, Vector values) FASTSOD_INLINE {
              store(values, target, written);
              asm("" : "+r"(target += point_stride));
            });
      };
      int64_t at = 0;
      for (; at + kLanes <= channels; at += kLanes) transform(at, kLanes, kLanes);
      if (at < padded) transform(at, channels - at, padded - at);
    }
  }

  void transform_inputs(Part input, int64_t first, Range tiles, float* words, int64_t plane) const {
    const int64_t point_stride = (scheme.kIsDirect ? steps : plane) * kPerWord<Element>;
    // The zero after an odd last channel is overwritten by a later part.
    const int64_t channels = input.channels;
    const int64_t padded = round_up(first + channels, kPerWord<Element>) - first;
    const int64_t side = scheme.side, step = sizes.dilation, reach = (side - 1) * step;
    const int64_t height = sizes.height, width = sizes.width;
    const Element* map = static_cast<const Element*>(input.map);
    thread_local std::vector<Element> edge;  // a tile that reaches past the map, with its zeros
    edge.resize(greater<size_t>(edge.size(), side * side * channels));
    Element* copy = edge.data();
    tiling.for_corners(tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
      const int64_t top = y * sizes.stride - sizes.side / 2 * step;
      const int64_t left = x * sizes.stride - sizes.side / 2 * step;
      const auto pixel = [&](int64_t y, int64_t x) {
        return map + ((image * height + y) * width + x) * channels;
      };
      Factor* row = reinterpret_cast<Factor*>(words + tile * row_stride) + first;
      if (top >= 0 && left >= 0 && top + reach < height && left + reach < width) {
        return transform_tile(scheme, pixel(top, left), step * width * channels, step * channels,
                              channels, padded, row, point_stride);
      }
      Element* target = copy;
      for (int64_t i = top; i <= top + reach; i += step) {
        for (int64_t j = left; j <= left + reach; j += step, target += channels) {
          const bool is_inside = i >= 0 && i < height && j >= 0 && j < width;
          is_inside ? memcpy(target, pixel(i, j), channels * sizeof(Element))
                    : memset(target, 0, channels * sizeof(Element));
        }
      }
      transform_tile(scheme, copy, side * channels, channels, channels, padded, row, point_stride);
    });
  }

  void write_outputs(Range tiles, const float* products, Range columns) const {
    constexpr int kTile = Scheme::tile;
    const int64_t channels = sizes.outputs, step = sizes.dilation, point_stride = point_width;
    const int64_t height = divide_up(sizes.height, sizes.stride);
    const int64_t width = divide_up(sizes.width, sizes.stride);
    const int64_t down = step * width * channels, across = step * channels, stride = product_stride;
    const Activation fused = activation;
    const bool is_relu = fused.kind == kLeaky && fused.slope == 0;
    const Element* addends = residual;
    const float* shifts = bias;
    Element* target = out;
    const Scheme own = scheme;
    tiling.for_corners(
        tiles, [=](int64_t tile, int64_t image, int64_t y, int64_t x) FASTSOD_INLINE {
          const int64_t corner = ((image * height + y) * width + x) * channels;
          const bool is_whole = y + (kTile - 1) * step < height && x + (kTile - 1) * step < width;
          const auto write = [=](int64_t at, int64_t count, auto is_usual) FASTSOD_INLINE {
            const float* sums = products + tile * stride + at - columns.begin;
            int64_t own_stride = point_stride, own_down = down, own_across = across;
            asm("" : "+r"(own_stride), "+r"(own_down), "+r"(own_across) : "r"(sums));
            const Vector shift = shifts ? load(shifts + at, count) : Vector{};
            own.outputs([=](int point) FASTSOD_INLINE { return load(sums + point * own_stride); },
                        [=](int i, Vector values) FASTSOD_INLINE {
                          const int64_t row = i / kTile, column = i % kTile;
                          const int64_t place = corner + at + row * own_down + column * own_across;
                          if (is_usual)
                            return store(isa::at_least(values + shift, Vector{}), target + place);
                          if (y + row * step >= height || x + column * step >= width) return;
                          values += addends ? shift + load(addends + place, count) : shift;
                          store(activate_piecewise(values, fused), target + place, count);
                        });
          };
          int64_t at = columns.begin;
          if (is_whole && is_relu && !addends) {
            for (; at + kLanes <= columns.end; at += kLanes) write(at, kLanes, std::true_type{});
          }
          for (; at < columns.end; at += kLanes) write(at, channels - at, std::false_type{});
        });
  }

  void run_block(Range tiles, Range columns) const {
    const int64_t plane = (tiles.size() | 1) * row_stride;
    float* words = thread_scratch(scheme.products * plane + tiles.size() * product_stride);
    float* products = words + scheme.products * plane;
    int64_t first = 0;
    for (const auto& input : inputs) {
      transform_inputs(input, first, tiles, words, plane);
      first += input.channels;
    }
    const float* end = packed + round_up(columns.end, kLanes) * scheme.points * steps;
    const bool is_streamed = columns.size() * scheme.points * steps > kBlockWords;
    Lookahead lookahead;
    for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
      const int64_t width = panel_width(sizes.outputs, column);
      const float* panel = packed + column * scheme.points * steps;
      for (int point = 0; point < scheme.products; ++point, panel += inner * width) {
        const float* next = panel + inner * width;
        lookahead.clear();
        if (is_streamed) lookahead.add(next, 4 * lesser<int64_t>(inner * width, end - next));
        multiply_panel(rows_of(words + point * plane, tiles.size(), inner, row_stride), panel,
                       width, kPrecisionOf<Element>,
                       {products + point * point_width, product_stride},
                       is_streamed ? &lookahead : nullptr);
      }
      write_outputs(tiles, products, {column, lesser(column + width, columns.end)});
    }
  }

  void prefetch(Range pixels) const {
    const auto of = [=](const Element* map, int64_t channels) {
      for (int64_t at = pixels.begin * channels; map && at < pixels.end * channels;
           at += 64 / sizeof(Element)) {
        __builtin_prefetch(map + at, 0, 2);
      }
    };
    for (const auto& input : inputs) of(static_cast<const Element*>(input.map), input.channels);
    of(residual, sizes.outputs), of(out, sizes.outputs);
  }

  void run(int threads) const {
    const int64_t tiles = tiling.count(), panels = divide_up(sizes.outputs, kPanelWidth);
    const int64_t weight_words = scheme.points * steps * sizes.outputs;
    const int64_t fewest = weight_words > 2 * kBlockWords ? kMostTiles * 2 / 3 : 4 * kTileRows;
    const int64_t fitting = kBlockWords / (scheme.products * row_stride + product_stride);
    int64_t blocks = divide_up(tiles, std::clamp(fitting, fewest, kMostTiles));
    // Threads share out a few large blocks by columns, so that each reads only part of the weight.
    int64_t groups = lesser(panels / 2, threads / std::gcd<int64_t>(threads, blocks));
    if (blocks >= 2 * threads || groups < 2 || panels % groups) {
      groups = 1, blocks = lesser(round_up(blocks, threads), divide_up(tiles, kTileRows));
    }
    // Neighbouring blocks go to one thread, so that it reads long runs of memory.
    const int64_t runs = lesser<int64_t>(blocks, 4 * threads);
    const bool is_light = scheme.kIsDirect && sizes.stride == 1 && weight_words <= kLightWords;
    parallel_for(threads, runs * groups, [&](int64_t task) {
      const Range own = share(tiles, task / groups, runs, kTileRows);
      const int64_t most = is_light ? kLightTiles : round_up(divide_up(tiles, blocks), kTileRows);
      for_blocks(own, most, kTileRows, [&](Range block) {
        if (is_light) prefetch({block.end, lesser(block.end + most, tiles)});
        run_block(block, share(sizes.outputs, task % groups, groups, kPanelWidth));
      });
    });
  }
};

}  // namespace

int64_t packed_filter_words(ConvSizes sizes) {
  int64_t points = 0;
  with_scheme(sizes, [&](auto scheme, auto) { points = scheme.points; });
  return points * steps_of(sizes) * round_up(sizes.outputs, kLanes);
}

void pack_filter(const float* weight, bool is_transposed, float* packed, ConvSizes sizes,
                 int threads) {
  with_scheme(sizes, [&](auto scheme, auto element) {
    parallel_for(threads, divide_up(sizes.outputs, kPanelWidth), [&](int64_t panel) {
      pack_panel<decltype(element)>(scheme, weight, sizes, is_transposed, panel * kPanelWidth,
                                    packed);
    });
  });
}

void convolve(const std::vector<Part>& parts, const float* packed, const float* bias,
              const void* residual, Activation activation, void* out, ConvSizes sizes,
              int threads) {
  const PackedWeight weight{packed, sizes.side * sizes.side * steps_of(sizes), sizes.outputs,
                            precision_for(sizes.is_bfloat)};
  const bool writes_bfloat = sizes.is_bfloat && !sizes.writes_floats;
  const Finish finish{bias, residual, out, sizes.outputs, 0, activation, writes_bfloat};
  if (is_pointwise_in_place(parts, sizes)) {
    return convolve_pointwise(parts, weight, finish, sizes, threads);
  }
  if (is_stem(parts, sizes)) return convolve_stem(parts[0].map, weight, finish, sizes, threads);
  with_scheme(sizes, [&](auto scheme, auto element) {
    using Element = decltype(element);
    Convolution<Element, decltype(scheme)>{scheme,
                                           sizes,
                                           parts,
                                           packed,
                                           bias,
                                           static_cast<const Element*>(residual),
                                           static_cast<Element*>(out),
                                           activation}
        .run(threads);
  });
}

}  // namespace fastsod
