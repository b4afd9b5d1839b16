// The fastest that this build can multiply: what benchmarks compare every kernel with.
#include "cpu/core/micro_kernel.h"
#include "cpu/core/parallel.h"
#include "cpu/kernels.h"

namespace fastsod {
namespace {

constexpr int kSums = kTileRows * kPanelVectors;

template <Precision kPrecision>
void spin(int64_t steps) {
  volatile float unknown = 0;  // to the compiler, which could otherwise skip the work
  const float left = unknown;
  const Vector right = Vector{} + unknown;
  Vector sums[kSums];
#pragma GCC unroll 24
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Vector& sum : sums) multiply_add<kPrecision>(left, right, sum);
  }
#pragma GCC unroll 24
  for (int index = 1; index < kSums; ++index) sums[0] += sums[index];
  for (int lane = 0; lane < kLanes; ++lane) unknown = sums[0][lane];
}

}  // namespace

int64_t multiply_in_registers(int64_t steps, bool is_bfloat, int threads) {
  const bool is_paired = precision_for(is_bfloat) == Precision::kBfloat;
  parallel_for(threads, threads, [=](int64_t) {
    is_paired ? spin<precision_for(true)>(steps) : spin<Precision::kFloat>(steps);
  });
  return threads * steps * kSums * kLanes * (is_paired ? 4 : 2);
}

}  // namespace fastsod
