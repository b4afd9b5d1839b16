// The unit of work of WGI's kernels, a band of whole image rows, and the grouped 3x3 over it.
#pragma once

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/matmul.h"
#include "cpu/parallel.h"

namespace fastsod {

struct Band {
  int64_t image, top, rows;
  int64_t first_pixel, pixels;  // counted through the batch
};

// Cuts a batch into bands whose features fit the L2 cache, and deals them out to workers in a fixed
// way, so that sums over workers are reproducible.
class Bands {
 public:
  Bands(WgiSizes sizes, int threads) : sizes_(sizes) {
    const int64_t pixels = greater<int64_t>(32 * 1024 / sizes.channels, 128);
    per_image_ = divide_up(sizes.height, greater<int64_t>(pixels / sizes.width, 1));
    per_image_ = lesser(sizes.height, greater(per_image_, divide_up(threads, sizes.batch)));
    workers_ = lesser<int64_t>(threads, sizes.batch * per_image_);
  }

  int64_t workers() const { return workers_; }
  int64_t most_rows() const { return divide_up(sizes_.height, per_image_); }
  int64_t most_pixels() const { return most_rows() * sizes_.width; }

  template <class Visit>
  void for_each(int64_t worker, Visit visit) const {
    const Range bands = share(sizes_.batch * per_image_, worker, workers_);
    for (int64_t index = bands.begin; index < bands.end; ++index) {
      const int64_t image = index / per_image_;
      const Range rows = share(sizes_.height, index % per_image_, per_image_);
      visit(Band{image, rows.begin, rows.size(),
                 (image * sizes_.height + rows.begin) * sizes_.width, rows.size() * sizes_.width});
    }
  }

 private:
  WgiSizes sizes_;
  int64_t per_image_, workers_;
};

// Each group's nine taps as one right factor.
class PackedTaps {
 public:
  PackedTaps(const float* taps, WgiSizes sizes, int threads) {
    const int64_t g = sizes.group_width;
    for (int64_t first = 0; first < sizes.channels; first += g) groups_.emplace_back(9 * g, g);
    parallel_for(threads, groups_.size(), [&](int64_t group) {
      groups_[group].pack(taps + group * 9 * g * g, 9 * g, g, g);
    });
  }

  const Right& operator[](int64_t group) const { return groups_[group]; }

 private:
  std::vector<Right> groups_;
};

// A band of a feature map with a border of one pixel, zero outside the image.
class Window {
 public:
  Window(WgiSizes sizes, int64_t most_rows)
      : sizes_(sizes),
        pixel_stride_(padded_stride(sizes.channels)),
        row_stride_((sizes.width + 2) * pixel_stride_),
        values_((most_rows + 2) * row_stride_) {
    std::fill_n(values_.data(), (most_rows + 2) * row_stride_, 0.f);
  }

  int64_t pixel_stride() const { return pixel_stride_; }

  // What tap `tap` reads for the first pixel of the band's row `row`. Tap 4 is the pixel itself.
  const float* at(int64_t row, int tap) const {
    return values_.data() + (row + tap / 3) * row_stride_ + tap % 3 * pixel_stride_;
  }

  // value(index, channel) gives the element at that index of the whole feature map.
  template <class Value>
  void load(const Band& band, Value value) {
    const int64_t channels = sizes_.channels;
    for (int64_t row = -1; row <= band.rows; ++row) {
      float* target = values_.data() + (row + 1) * row_stride_;
      if (band.top + row < 0 || band.top + row >= sizes_.height) {
        std::fill_n(target, row_stride_, 0.f);
        continue;
      }
      for (int64_t x = 0; x < sizes_.width; ++x) {
        const int64_t start = (band.first_pixel + row * sizes_.width + x) * channels;
        target += pixel_stride_;
#pragma omp simd
        for (int64_t channel = 0; channel < channels; ++channel) {
          target[channel] = value(start + channel, channel);
        }
      }
    }
  }

  // Writes the band's dense (pixels, channels) convolution.
  void convolve(const Band& band, const PackedTaps& taps, float* out) const {
    const int64_t g = sizes_.group_width, channels = sizes_.channels;
    for (int64_t first = 0; first < channels; first += g) {
      for (int64_t row = 0; row < band.rows; ++row) {
        const float* runs[9];
        for (int tap = 0; tap < 9; ++tap) runs[tap] = at(row, tap) + first;
        multiply(Left{runs, 9, g, pixel_stride_, 1}, taps[first / g],
                 {out + row * sizes_.width * channels + first, sizes_.width, channels,
                  Mode::kOverwrite});
      }
    }
  }

 private:
  WgiSizes sizes_;
  int64_t pixel_stride_, row_stride_;
  Buffer values_;
};

// An array that every worker adds to. The first uses the result itself, the others copies.
class SharedSum {
 public:
  SharedSum(float* result, int64_t size, int64_t workers)
      : result_(result), size_(size), workers_(workers), copies_((workers - 1) * size) {}

  float* zeroed_for(int64_t worker) const {
    float* sums = worker ? copies_.data() + (worker - 1) * size_ : result_;
    std::fill_n(sums, size_, 0.f);
    return sums;
  }

  void finish(int threads) const {
    const int64_t parts = divide_up(size_, 16 * 1024);
    parallel_for(threads, parts, [&](int64_t part) {
      const Range range = share(size_, part, parts);
      for (int64_t worker = 1; worker < workers_; ++worker) {
        const float* copy = copies_.data() + (worker - 1) * size_;
#pragma omp simd
        for (int64_t i = range.begin; i < range.end; ++i) result_[i] += copy[i];
      }
    });
  }

 private:
  float* result_;
  int64_t size_, workers_;
  Buffer copies_;
};

}  // namespace fastsod
