// The ranking loss: a thread scores each pair, then one block cuts and averages them.
#include <cassert>

#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace fastsod {
namespace {

constexpr int kThreads = 256, kCutThreads = 1024;

__device__ int64_t global_thread() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// One block an image. Each thread packs a stretch of words, then adds the counts before it.
__global__ void index_valid_pixels(const uint8_t* valid, int64_t pixels, RankingScratch scratch) {
  __shared__ uint32_t stretch_counts[kThreads];
  const int64_t image = blockIdx.x, stretch = divide_up(scratch.words, kThreads);
  const int64_t begin = threadIdx.x * stretch, end = lesser(begin + stretch, scratch.words);
  uint64_t* bits = scratch.valid_bits + image * scratch.words;
  uint32_t count = 0;
  for (int64_t word = begin; word < end; ++word) {
    bits[word] = pack_flags(valid + image * pixels + 64 * word, pixels - 64 * word);
    count += count_bits(bits[word]);
  }
  stretch_counts[threadIdx.x] = count;
  __syncthreads();
  uint32_t so_far = 0;
  for (unsigned earlier = 0; earlier < threadIdx.x; ++earlier) so_far += stretch_counts[earlier];
  for (int64_t word = begin; word < end; ++word) {
    scratch.valid_so_far[image * scratch.words + word] = so_far += count_bits(bits[word]);
  }
}

__global__ void score_pairs(const float* pred, const float* target, const uint8_t* valid,
                            const int64_t* pairs, const uint64_t* seed, PairEnds* ends,
                            float* slopes, RankingScratch scratch, RankingSizes sizes, double ratio,
                            uint32_t equal_key) {
  const int64_t pair = global_thread();
  if (pair >= sizes.batch * sizes.pairs) return;
  const int64_t image = pair / sizes.pairs, start = image * sizes.pixels;
  assert((seed || is_inside(pairs + 2 * pair, sizes.pixels)) && "pairs must lie in [0, H*W)");
  const PairEnds own =
      seed ? draw_pair(*seed, image, pair, sizes.pixels, scratch)
           : given_pair(pairs + 2 * pair, sizes.pixels, valid ? valid + start : valid);
  const PairDepths depths = read_pair(own, pred + start, target + start);
  const PairLoss scored = pair_loss(depths, own.a != kNoPixel, ratio, equal_key);
  ends[pair] = own;
  slopes[pair] = scored.slope;
  scratch.losses[pair] = scored.loss;
  scratch.keys[pair] = scored.key;
}

__global__ void __launch_bounds__(kCutThreads)
    cut_and_average(RankingScratch scratch, int64_t total, double drop, float* slopes,
                    float* loss) {
  __shared__ uint32_t histogram[Cut::kBins];
  __shared__ Cut cut;
  for (int pass = 0; pass < Cut::kPasses; ++pass) {
    if (threadIdx.x < Cut::kBins) histogram[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t pair = threadIdx.x; pair < total; pair += kCutThreads) {
      const uint32_t key = scratch.keys[pair];
      if (cut.is_undecided(key, pass)) atomicAdd(&histogram[Cut::digit(key, pass)], 1u);
    }
    __syncthreads();
    if (threadIdx.x == 0) cut.narrow(histogram, pass, uint32_t(total), drop);
    __syncthreads();
  }
  double mean = 0;
  for (int64_t pair = threadIdx.x; pair < total; pair += kCutThreads) {
    const float weight = cut.weight(scratch.keys[pair]);
    mean += weight * scratch.losses[pair];
    slopes[pair] *= weight;
  }
  mean = block_sum<kCutThreads>(mean);
  if (threadIdx.x == 0) *loss = float(mean);
}

// A thread takes `run` pairs in order. A whole image's worth makes the sums reproducible.
__global__ void scatter_slopes(const PairEnds* ends, const float* slopes, const float* grad_loss,
                               float* grad_pred, RankingSizes sizes, int64_t run) {
  const int64_t first = global_thread() * run;
  if (first >= sizes.batch * sizes.pairs) return;
  float* grad = grad_pred + first / sizes.pairs * sizes.pixels;
  for (int64_t pair = first; pair < first + run; ++pair) {
    if (slopes[pair] == 0) continue;  // dropped by the cut, or ignored
    const float change = *grad_loss * slopes[pair];
    atomicAdd(grad + ends[pair].a, change);
    atomicAdd(grad + ends[pair].b, -change);
  }
}

}  // namespace

void ranking_forward(const float* pred, const float* target, const uint8_t* valid,
                     const int64_t* pairs, const uint64_t* seed, float* loss, PairEnds* ends,
                     float* slopes, uint32_t* scratch_memory, RankingSizes sizes, double delta,
                     double drop, bool trim_equal, cudaStream_t stream) {
  const RankingScratch scratch(scratch_memory, sizes, valid != nullptr);
  const int64_t total = sizes.batch * sizes.pairs;
  if (valid && seed) {
    launch(index_valid_pixels, dim3(sizes.batch), kThreads, stream, valid, sizes.pixels, scratch);
  }
  launch(score_pairs, dim3(divide_up(total, kThreads)), kThreads, stream, pred, target, valid,
         pairs, seed, ends, slopes, scratch, sizes, 1 + delta, trim_equal ? 0u : kAlwaysKeptKey);
  launch(cut_and_average, dim3(1), kCutThreads, stream, scratch, total, drop, slopes, loss);
}

void ranking_backward(const PairEnds* ends, const float* slopes, const float* grad_loss,
                      float* grad_pred, RankingSizes sizes, bool in_order, cudaStream_t stream) {
  check(cudaMemsetAsync(grad_pred, 0, sizes.batch * sizes.pixels * sizeof(float), stream));
  const int64_t run = in_order ? sizes.pairs : 1, threads = sizes.batch * sizes.pairs / run;
  launch(scatter_slopes, dim3(divide_up(threads, kThreads)), kThreads, stream, ends, slopes,
         grad_loss, grad_pred, sizes, run);
}

}  // namespace fastsod
