// Max pooling. The backward pass needs only one byte for each result.
#include "cpu/layers/windows.h"

namespace fastsod {
namespace {

// Tells a pixel from the others of any window of up to 16 by 16.
uint32_t mark(int64_t y, int64_t x) { return (y & 15) << 4 | (x & 15); }

}  // namespace

void max_pool(const void* map, void* out, uint8_t* argmax, WindowSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    const auto* source = static_cast<const decltype(element)*>(map);
    auto* target = static_cast<decltype(element)*>(out);
    const auto pool = [=](const ReceptiveField& pixel, int64_t at, int64_t count) FASTSOD_INLINE {
      Vector best = Vector{} - INFINITY;
      pixel.for_each([&](int64_t offset, int64_t, int64_t) FASTSOD_INLINE {
        const Vector values = load(source + offset + at, count);
        best = values != values ? values : isa::at_least(best, values);
      });
      store(best, target + pixel.offset + at, count);
    };
    if (!argmax) return for_receptive_fields<false>(sizes, threads, pool);
    for_receptive_fields<false>(
        sizes, threads, [=](const ReceptiveField& pixel, int64_t at, int64_t count) FASTSOD_INLINE {
          Vector best = Vector{} - INFINITY;
          Words where = Words{} + mark(pixel.rows.begin, pixel.columns.begin);
          pixel.for_each([&](int64_t offset, int64_t y, int64_t x) FASTSOD_INLINE {
            const Vector values = load(source + offset + at, count);
            const Words here = Words{} + mark(y, x);
            where = values > best ? here : where, best = values > best ? values : best;
            where = values != values ? here : where, best = values != values ? values : best;
          });
          store(best, target + pixel.offset + at, count);
          write_lanes(__builtin_convertvector(where, Bytes), argmax + pixel.offset + at, count);
        });
  });
}

void max_pool_backward(const void* grad_out, const uint8_t* argmax, void* grad_map,
                       WindowSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    const auto* grads = static_cast<const decltype(element)*>(grad_out);
    auto* target = static_cast<decltype(element)*>(grad_map);
    for_receptive_fields<true>(
        sizes, threads, [=](const ReceptiveField& pixel, int64_t at, int64_t count) FASTSOD_INLINE {
          Vector total{};
          pixel.for_each([&](int64_t offset, int64_t, int64_t) FASTSOD_INLINE {
            const Vector grad = load(grads + offset + at, count);
            total += load(argmax + offset + at, count) == mark(pixel.y, pixel.x) ? grad : Vector{};
          });
          store(total, target + pixel.offset + at, count);
        });
  });
}

}  // namespace fastsod
