// The ranking loss: a thread scores each pair, then each launch finds a digit of the cut.
#include <cassert>

#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace fastsod {
namespace {

using GpuCut = Cut<8>;
constexpr int kThreads = GpuCut::kBins, kMostBlocks = kThreads;

// Zeroed at the start.
struct State {
  double means[kMostBlocks];  // by block, to be added in a fixed order
  uint32_t histograms[GpuCut::kPasses][GpuCut::kBins];
  uint32_t finished[GpuCut::kPasses + 1];  // how many blocks of each launch have
  GpuCut cut;
};
static_assert(sizeof(State) <= 4 * RankingScratch::kStateWords);

__device__ State& state_of(const RankingScratch& scratch) {
  return *reinterpret_cast<State*>(scratch.state);
}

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

// Whether every other block has finished, and what they wrote can be read.
__device__ bool is_last_block(uint32_t* finished) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicAdd(finished, 1u) == gridDim.x - 1;
  __syncthreads();
  __threadfence();
  return is_last;
}

// Counts one digit of key(pair) over the batch's pairs. The last block narrows the cut by it.
template <class Key>
__device__ void count_digit(State& state, int pass, int64_t total, double drop, Key key) {
  __shared__ uint32_t histogram[kThreads];
  histogram[threadIdx.x] = 0;
  __syncthreads();
  GpuCut cut = state.cut;
  for (int64_t pair = global_thread(); pair < total; pair += gridDim.x * kThreads) {
    const uint32_t own = key(pair);
    if (cut.is_undecided(own, pass)) atomicAdd(&histogram[GpuCut::digit(own, pass)], 1u);
  }
  __syncthreads();
  uint32_t* bin = &state.histograms[pass][threadIdx.x];
  if (histogram[threadIdx.x]) atomicAdd(bin, histogram[threadIdx.x]);
  if (!is_last_block(&state.finished[pass])) return;
  histogram[threadIdx.x] = *static_cast<volatile uint32_t*>(bin);
  __syncthreads();
  if (threadIdx.x != 0) return;
  cut.narrow(histogram, pass, uint32_t(total), drop);
  state.cut = cut;
}

__global__ void score_pairs(const float* pred, const float* target, const uint8_t* valid,
                            const int64_t* pairs, const uint64_t* seed, PairEnds* ends,
                            float* slopes, RankingScratch scratch, RankingSizes sizes, double ratio,
                            uint32_t equal_key, double drop) {
  count_digit(state_of(scratch), 0, sizes.batch * sizes.pairs, drop, [=](int64_t pair) {
    const int64_t image = uint32_t(pair) / uint32_t(sizes.pairs), start = image * sizes.pixels;
    PairEnds own;
    if (seed) {
      draw_pairs<1>(*seed, image, pair, sizes.pixels, scratch, &own);
    } else {
      assert(is_inside(pairs + 2 * pair, sizes.pixels) && "pairs must lie in [0, H*W)");
      own = given_pair(pairs + 2 * pair, sizes.pixels, valid ? valid + start : valid);
    }
    const int64_t a = start + greater(own.a, 0), b = start + greater(own.b, 0);
    const PairLoss scored =
        pair_loss({pred[a] - pred[b], target[a], target[b]}, own.a != kNoPixel, ratio, equal_key);
    ends[pair] = own;
    slopes[pair] = scored.slope;
    scratch.losses[pair] = scored.loss;
    return scratch.keys[pair] = scored.key;
  });
}

__global__ void narrow_cut(RankingScratch scratch, int pass, int64_t total, double drop) {
  count_digit(state_of(scratch), pass, total, drop,
              [=](int64_t pair) { return scratch.keys[pair]; });
}

__global__ void average(RankingScratch scratch, int64_t total, float* slopes, float* loss) {
  State& state = state_of(scratch);
  const GpuCut cut = state.cut;
  double mean = 0;
  for (int64_t pair = global_thread(); pair < total; pair += gridDim.x * kThreads) {
    const float weight = cut.weight(scratch.keys[pair]);
    mean += weight * scratch.losses[pair];
    slopes[pair] *= weight;
  }
  mean = block_sum<kThreads>(mean);
  if (threadIdx.x == 0) state.means[blockIdx.x] = mean;
  if (!is_last_block(&state.finished[GpuCut::kPasses])) return;
  mean = block_sum<kThreads>(double(static_cast<volatile double*>(state.means)[threadIdx.x]));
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
  check(cudaMemsetAsync(scratch.state, 0, sizeof(State), stream));
  const dim3 blocks(lesser<int64_t>(divide_up(total, kThreads), kMostBlocks));
  launch(score_pairs, blocks, kThreads, stream, pred, target, valid, pairs, seed, ends, slopes,
         scratch, sizes, 1 + delta, trim_equal ? 0u : kAlwaysKeptKey, drop);
  for (int pass = 1; pass < GpuCut::kPasses; ++pass) {
    launch(narrow_cut, blocks, kThreads, stream, scratch, pass, total, drop);
  }
  launch(average, blocks, kThreads, stream, scratch, total, slopes, loss);
}

void ranking_backward(const PairEnds* ends, const float* slopes, const float* grad_loss,
                      float* grad_pred, RankingSizes sizes, bool in_order, cudaStream_t stream) {
  check(cudaMemsetAsync(grad_pred, 0, sizes.batch * sizes.pixels * sizeof(float), stream));
  const int64_t run = in_order ? sizes.pairs : 1, threads = sizes.batch * sizes.pairs / run;
  launch(scatter_slopes, dim3(divide_up(threads, kThreads)), kThreads, stream, ends, slopes,
         grad_loss, grad_pred, sizes, run);
}

}  // namespace fastsod
