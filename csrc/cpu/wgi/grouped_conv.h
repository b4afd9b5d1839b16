// The grouped 3x3 convolution of a patch. Along a row it is Winograd's F(4, 3), which halves the
// multiplications; the three rows of taps are three runs of one matrix product.
#pragma once

#include "cpu/core/matmul.h"
#include "cpu/core/winograd.h"
#include "cpu/wgi/patches.h"

namespace fastsod {

// How many channels are convolved at a time: whole groups, and few enough to stay in the cache.
inline int64_t widest_chunk(WgiSizes sizes) {
  return lesser(sizes.channels, round_up(64, sizes.group_width));
}

inline std::vector<Range> channel_chunks(WgiSizes sizes) {
  std::vector<Range> chunks;
  for_blocks({0, sizes.channels}, widest_chunk(sizes), sizes.group_width,
             [&](Range chunk) { chunks.push_back(chunk); });
  return chunks;
}

// A (channels, g, 3, 3) weight as one (3 g, g) right factor for each group and point.
class Filters {
 public:
  // The transposed convolution has the taps reversed, and inputs and outputs exchanged.
  Filters(const float* weight, WgiSizes sizes, bool is_transposed, int threads);

  const PackedB& at(int64_t group, int point) const {
    return factors_[group * winograd::kPoints + point];
  }

 private:
  std::vector<PackedB> factors_;
};

// The weight's gradient, summed at Winograd's points by every worker.
class FilterGradient {
 public:
  FilterGradient(WgiSizes sizes, int64_t workers);

  // A worker's sums, with those of one chunk zeroed.
  float* zeroed_for(int64_t worker, Range chunk) const {
    return sums_.zeroed_for(
        worker, {offset(chunk.begin / group_width_, 0, 0), offset(chunk.end / group_width_, 0, 0)});
  }
  // Where in a worker's sums one (g, g) matrix is, and its row stride.
  int64_t offset(int64_t group, int point, int tap_row) const {
    return ((group * winograd::kPoints + point) * 3 + tap_row) * group_width_ * stride_;
  }
  int64_t stride() const { return stride_; }
  void write(float* grad_weight, int threads) const;

 private:
  int64_t groups_, group_width_, stride_;
  WorkerSums<float> sums_;
};

// One worker's scratch memory. It holds one chunk of a patch at a time.
class PatchConvolution {
 public:
  PatchConvolution(WgiSizes sizes, const Patches& patches);

  // Takes in the chunk and its border. Given `factors`, each channel's values inside the image are
  // first multiplied by its factor and shifted by its shift.
  void load(const MapAccess& map, const Patch& patch, Range chunk, const float* factors = nullptr,
            const float* shifts = nullptr);

  // Writes the chunk's channels of the patch's pixels, which are `stride` apart, and spoils them
  // in up to kSlackPixels more.
  void convolve(const Filters& filters, float* out, int64_t stride, winograd::Gating gating,
                Lookahead* lookahead);
  static constexpr int64_t kSlackPixels = winograd::kTile - 1;

  // What is loaded is the gradient of the convolution of `input`.
  void add_filter_gradient(const MapAccess& input, const FilterGradient& layout, float* sums,
                           Lookahead* lookahead);

 private:
  int64_t tiles() const { return divide_up(patch_.columns, winograd::kTile); }
  void load_row(const MapAccess& map, const Patch& row, int64_t first_column);

  WgiSizes sizes_;
  int64_t stride_, input_plane_, product_plane_;
  Buffer row_;       // (columns + 2, chunk)
  Buffer inputs_;    // (points, rows + 2, tiles, chunk)
  Buffer products_;  // (points, rows, tiles, chunk)
  PackedB packed_;
  Patch patch_;
  Range channels_;
};

}  // namespace fastsod
