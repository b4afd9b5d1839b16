// Walking channels-last maps of fp32 or bf16, a vector of a pixel's channels at a time.
#pragma once

#include <type_traits>

#include "cpu/core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/simd/lanes.h"

namespace fastsod {

// Calls work(Element{}) for the type of a map's values.
template <class Work>
void with_element(bool is_bfloat, Work work) {
  is_bfloat ? work(Bfloat{}) : work(float{});
}

// Below this many values, waking another thread costs more than it saves.
constexpr int64_t kValuesPerThread = 1 << 15;

// Calls visit(rows, worker) for nearly equal shares of `count` rows, each of `values` values.
template <class Visit>
void share_rows(int64_t count, int64_t values, int threads, Visit visit) {
  const int64_t workers = lesser<int64_t>(threads, count * values / kValuesPerThread + 1);
  parallel_for(threads, workers,
               [&](int64_t worker) { visit(share(count, worker, workers), worker); });
}

// Calls visit(offset, at, count) for every vector of a map.
template <class Visit>
void for_vectors(PixelSizes sizes, int threads, Visit visit) {
  share_rows(sizes.pixels, sizes.channels, threads, [=](Range pixels, int64_t) {
    const Visit own = visit;  // whose captures no store can then alias
    const int64_t channels = sizes.channels;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      for_channels(channels, [&](int64_t at, int64_t count)
                                 FASTSOD_INLINE { own(pixel * channels + at, at, count); });
    }
  });
}

}  // namespace fastsod
