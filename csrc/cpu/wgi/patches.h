// The unit of work of WGI's kernels, a rectangle of one image, and moving one between a feature
// map of any dtype and layout and fp32 scratch memory, where a pixel's channels lie together.
#pragma once

#include <algorithm>

#include "cpu/core/lookahead.h"
#include "cpu/core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/simd/vectors.h"

namespace fastsod {

struct Patch {
  int64_t image, top, left, rows, columns;
  int64_t pixels() const { return rows * columns; }
};

// Waking other threads takes longer than a small call does.
inline int useful_threads(WgiSizes sizes, int threads) {
  const double pixels = double(sizes.batch) * sizes.height * sizes.width;
  return (pixels + 16) * sizes.channels * (sizes.out_channels + 32) < 3e5 ? 1 : threads;
}

// Cuts a batch into patches whose features fit the L2 cache, and deals them out to workers in a
// fixed way, so that sums over workers are reproducible.
class Patches {
 public:
  static constexpr int64_t kColumnGrain = 4;  // the convolution's tile

  Patches(WgiSizes sizes, bool is_planar, int64_t threads) : sizes_(sizes) {
    // A planar map is read a row of one channel at a time, which had better be long.
    across_ = divide_up(sizes.width, is_planar ? 128 : 32);
    most_columns_ = divide_up(divide_up(sizes.width, kColumnGrain), across_) * kColumnGrain;
    down_ = divide_up(sizes.height, (is_planar ? 512 : 256) / most_columns_);
    // Few patches must come out even among the threads.
    const int64_t per_row = sizes.batch * across_;
    if (down_ * per_row < 8 * threads) {
      down_ = lesser(sizes.height, divide_up(round_up(down_ * per_row, threads), per_row));
    }
    workers_ = lesser<int64_t>(threads, count());
  }

  int64_t workers() const { return workers_; }
  int64_t most_rows() const { return divide_up(sizes_.height, down_); }
  int64_t most_columns() const { return most_columns_; }
  int64_t most_pixels() const { return most_rows() * most_columns_; }

  // Calls visit(patch, next); the worker's last patch is followed by an empty one.
  template <class Visit>
  void for_each(int64_t worker, Visit visit) const {
    const Range own = share(count(), worker, workers_);
    for (int64_t index = own.begin; index < own.end; ++index) {
      visit(at(index), index + 1 < own.end ? at(index + 1) : Patch{});
    }
  }

 private:
  int64_t count() const { return sizes_.batch * down_ * across_; }

  Patch at(int64_t index) const {
    const Range rows = share(sizes_.height, index / across_ % down_, down_);
    const Range columns = share(sizes_.width, index % across_, across_, kColumnGrain);
    return {index / across_ / down_, rows.begin, columns.begin, rows.size(), columns.size()};
  }

  WgiSizes sizes_;
  int64_t across_, down_, most_columns_, workers_;
};

class MapAccess {
 public:
  MapAccess(FeatureMap map, WgiSizes sizes, int64_t channels)
      : map_(map), height_(sizes.height), width_(sizes.width), channels_(channels) {}

  bool exists() const { return map_.data != nullptr; }
  Range channels() const { return {0, channels_}; }

  // The patch with as much of a border of one pixel as lies inside the image.
  Patch with_border(const Patch& patch) const {
    if (patch.rows == 0) return patch;
    const int64_t top = greater<int64_t>(patch.top - 1, 0);
    const int64_t left = greater<int64_t>(patch.left - 1, 0);
    return {patch.image, top, left, lesser(patch.top + patch.rows + 1, height_) - top,
            lesser(patch.left + patch.columns + 1, width_) - left};
  }

  // Pixels go `stride` apart, and rows `row_pixels` of those.
  void load(const Patch& patch, Range channels, float* target, int64_t stride,
            int64_t row_pixels) const {
    with_elements([&](const auto* data) {
      for (int64_t row = 0; row < patch.rows; ++row, target += row_pixels * stride) {
        const auto* source = data + offset(patch, row, channels.begin);
        if (map_.is_planar) {
          transpose(source, height_ * width_, channels.size(), patch.columns, target, stride);
        } else {
          copy_matrix(source, channels_, patch.columns, channels.size(), target, stride);
        }
      }
    });
  }

  void load(const Patch& patch, float* target, int64_t stride) const {
    load(patch, channels(), target, stride, patch.columns);
  }

  // Writes finish(value, channel). The map is not planar.
  template <class Finish>
  void store(const Patch& patch, Range channels, const float* source, int64_t stride,
             Finish finish) const {
    with_elements([&](auto* data) {
      for (int64_t row = 0; row < patch.rows; ++row) {
        auto* target = data + offset(patch, row, channels.begin);
        for (int64_t x = 0; x < patch.columns; ++x, source += stride, target += channels_) {
          for_lanes(channels.size(),
                    [=, from = source](int64_t i) { narrow(finish(from[i], i), target[i]); });
        }
      }
    });
  }

  void store(const Patch& patch, Range channels, const float* source, int64_t stride) const {
    store(patch, channels, source, stride, [](float value, int64_t) { return value; });
  }

  void announce(const Patch& patch, Range channels, Lookahead& lookahead) const {
    if (!exists()) return;
    // A row of the patch is one run of memory, one for each channel, or one for each pixel.
    const bool is_whole = !map_.is_planar && channels.size() == channels_;
    const int64_t runs = is_whole ? 1 : map_.is_planar ? channels.size() : patch.columns;
    const int64_t step = map_.is_planar ? height_ * width_ : channels_;
    const int64_t length = patch.columns * channels.size() / greater<int64_t>(runs, 1);
    with_elements([&](const auto* data) {
      for (int64_t row = 0; row < patch.rows; ++row) {
        const auto* first = data + offset(patch, row, channels.begin);
        for (int64_t run = 0; run < runs; ++run)
          lookahead.add(first + run * step, length * sizeof *data);
      }
    });
  }

  void announce(const Patch& patch, Lookahead& lookahead) const {
    announce(patch, channels(), lookahead);
  }

 private:
  template <class Use>
  void with_elements(Use use) const {
    map_.is_bfloat ? use(static_cast<Bfloat*>(map_.data)) : use(static_cast<float*>(map_.data));
  }

  int64_t offset(const Patch& patch, int64_t row, int64_t channel) const {
    const int64_t area = height_ * width_, pixel = (patch.top + row) * width_ + patch.left;
    return patch.image * area * channels_ +
           (map_.is_planar ? channel * area + pixel : pixel * channels_ + channel);
  }

  FeatureMap map_;
  int64_t height_, width_, channels_;
};

// An array that every worker has a copy of to add to.
template <class T>
class WorkerSums {
 public:
  WorkerSums(int64_t size, int64_t workers)
      : size_(size),
        workers_(workers),
        stride_(round_up(size, 16)),
        copies_(new T[workers * stride_]) {}

  T* zeroed_for(int64_t worker, Range part) const {
    T* sums = copies_.get() + worker * stride_;
    std::fill(sums + part.begin, sums + part.end, T{});
    return sums;
  }

  T* zeroed_for(int64_t worker) const { return zeroed_for(worker, {0, size_}); }

  // Adds up part of the copies, once, and returns where that part's totals are.
  const T* total(int64_t first, int64_t count) const {
    T* totals = copies_.get() + first;
    for (int64_t worker = 1; worker < workers_; ++worker) {
      const T* copy = totals + worker * stride_;
      for_lanes(count, [=](int64_t i) { totals[i] += copy[i]; });
    }
    return totals;
  }

 private:
  int64_t size_, workers_, stride_;
  std::unique_ptr<T[]> copies_;
};

}  // namespace fastsod
