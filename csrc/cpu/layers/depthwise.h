// One row of a depthwise convolution, for kernels that keep only a few rows of its input.
#pragma once

#include "cpu/kernels.h"

namespace fastsod {

// Some channels of a map. Row y lies at y & ring_mask, so a mask of -1 is a whole map.
struct Ring {
  const void* data;
  int64_t pixel_stride, ring_mask;
};

// `weight` and `bias` start at the first of the `channels`, and `sizes` is the whole layer's.
struct DepthwiseRow {
  Ring from;
  Layer layer;
  int64_t channels, y;
  void* row;
  int64_t pixel_stride;
};

using DepthwiseKernel = void (*)(const DepthwiseRow& row, const WindowSizes& sizes);
// It writes the layer's type, and reads that or floats.
DepthwiseKernel depthwise_kernel(WindowSizes sizes, bool reads_floats);

}  // namespace fastsod
