// An inverted bottleneck, a few rows at a time: a 1x1 convolution that widens the map, a depthwise
// one, and a 1x1 that narrows it. The wide maps exist only as those rows, which stay in the cache.
#include <algorithm>

#include "cpu/layers/depthwise.h"
#include "cpu/layers/maps.h"
#include "cpu/layers/pointwise.h"

namespace fastsod {
namespace {

constexpr int64_t kChunkPixels = 48;  // A product needs about so many to repay reading its weight.

struct Bottleneck {
  const void* map;
  Layer expand, depthwise, project;
  const void* residual;
  void* out;
  BottleneckSizes sizes;
  WindowSizes window = sizes.window;
  Precision precision = precision_for(window.is_bfloat);
  int64_t per_word = window.is_bfloat ? 2 : 1, value_bytes = 4 / per_word;
  DepthwiseKernel convolve_row = depthwise_kernel(window, expand.weight != nullptr);

  void expand_lines(Range lines, Range channels, float* ring, Ring layout) const {
    const int64_t width = window.source.width, words = sizes.inputs / per_word;
    for (int64_t line = lines.begin, count; line < lines.end; line += count) {
      const int64_t slot = line & layout.ring_mask;
      count = lesser(lines.end - line, layout.ring_mask + 1 - slot);
      const Factor factor{static_cast<const float*>(map) + line * width * words, words, words};
      multiply_rows(
          &factor, 1, count * width, {expand.weight, words, window.channels, precision}, channels,
          {expand.bias + channels.begin, nullptr, ring + slot * width * layout.pixel_stride,
           layout.pixel_stride, 0, expand.activation, false});
    }
  }

  void project_rows(Range rows, const float* wide, int64_t stride) const {
    const int64_t width = window.target.width, words = window.channels / per_word;
    const Factor factor{wide, words, stride / per_word};
    const Finish finish{project.bias,          residual, out, sizes.outputs, 0, project.activation,
                        bool(window.is_bfloat)};
    multiply_rows(&factor, 1, rows.size() * width,
                  {project.weight, words, sizes.outputs, precision}, {0, sizes.outputs},
                  finish.from(rows.begin * width, 0));
  }

  void run(Range rows, Range channels) const {
    const int64_t width = window.target.width, stride = round_up(channels.size(), 16);
    const int64_t chunk = divide_up(kChunkPixels, width);
    int64_t ring_rows = 1;
    while (ring_rows < (chunk - 1) * window.stride + window.side) ring_rows *= 2;
    const int64_t ring_words = expand.weight ? ring_rows * window.source.width * stride : 0;
    float* ring = thread_scratch(ring_words + chunk * width * stride);
    float* wide = ring + ring_words;
    const Ring from =
        expand.weight ? Ring{ring, stride, ring_rows - 1} : Ring{map, window.channels, -1};
    const Layer taps{depthwise.weight + channels.begin, depthwise.bias + channels.begin,
                     depthwise.activation};
    int64_t expanded = greater<int64_t>(rows.begin * window.stride - window.padding, 0);
    for (int64_t first = rows.begin; first < rows.end; first += chunk) {
      const Range own{first, lesser(first + chunk, rows.end)};
      const int64_t needed =
          lesser((own.end - 1) * window.stride + window.padding + 1, window.source.height);
      if (expand.weight) expand_lines({expanded, needed}, channels, ring, from);
      expanded = needed;
      for (int64_t y = own.begin; y < own.end; ++y) {
        char* row = project.weight
                        ? reinterpret_cast<char*>(wide) + (y - first) * width * stride * value_bytes
                        : static_cast<char*>(out) +
                              (y * width * window.channels + channels.begin) * value_bytes;
        convolve_row(
            {from, taps, channels.size(), y, row, project.weight ? stride : window.channels},
            window);
      }
      if (project.weight) project_rows(own, wide, stride);
    }
  }
};

}  // namespace

void bottleneck(const void* map, Layer expand, Layer depthwise, Layer project, const void* residual,
                void* out, BottleneckSizes sizes, int threads) {
  const Bottleneck block{map, expand, depthwise, project, residual, out, sizes};
  const int64_t height = sizes.window.target.height, channels = sizes.window.channels;
  // Bands of rows each expand their neighbours' edges again. Without a projection, the channels are
  // independent, and are shared out first.
  const int64_t slabs = project.weight ? 1 : divide_up(channels, kPanelWidth);
  const int64_t bands = slabs >= 3 * threads ? 1 : std::clamp<int64_t>(height / 4, 1, threads);
  parallel_for(threads, bands * slabs, [&](int64_t task) {
    block.run(share(height, task / slabs, bands),
              share(channels, task % slabs, slabs, kPanelWidth));
  });
}

}  // namespace fastsod
