// The ranking loss: pairs are drawn and scored in parallel, then cut by selection.
#include <algorithm>
#include <memory>

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace fastsod {
namespace {

constexpr int64_t kChunk = 512;  // pairs that are gathered, then scored as vectors

void index_valid_pixels(const uint8_t* valid, int64_t image, int64_t pixels,
                        const RankingScratch& scratch) {
  uint32_t so_far = 0;
  for (int64_t word = 0; word < scratch.words; ++word) {
    const uint64_t bits = pack_flags(valid + image * pixels + 64 * word, pixels - 64 * word);
    scratch.valid_bits[image * scratch.words + word] = bits;
    scratch.valid_so_far[image * scratch.words + word] = so_far += count_bits(bits);
  }
}

void score_pairs(const float* pred, const float* target, const PairEnds* ends, Range pairs,
                 double ratio, bool trim_equal, const RankingScratch& scratch, float* slopes) {
  float gaps[kChunk], targets_a[kChunk], targets_b[kChunk];
  int32_t counts[kChunk];
  const int64_t count = pairs.size();
  for (int64_t i = 0; i < count; ++i) {
    const PairDepths depths = read_pair(ends[pairs.begin + i], pred, target);
    gaps[i] = depths.gap, targets_a[i] = depths.target_a, targets_b[i] = depths.target_b;
    counts[i] = ends[pairs.begin + i].a != kNoPixel;
  }
  float* __restrict losses = scratch.losses + pairs.begin;
  float* __restrict pair_slopes = slopes + pairs.begin;
  uint32_t* __restrict keys = scratch.keys + pairs.begin;
  const uint32_t equal_key = trim_equal ? 0 : kAlwaysKeptKey;
  for (int64_t i = 0; i < count; ++i) {
    const PairLoss pair =
        pair_loss({gaps[i], targets_a[i], targets_b[i]}, counts[i], ratio, equal_key);
    losses[i] = pair.loss, pair_slopes[i] = pair.slope, keys[i] = pair.key;
  }
}

Cut find_cut(const uint32_t* keys, int64_t total, double drop) {
  Cut cut{};
  const std::unique_ptr<uint32_t[]> undecided(new uint32_t[total]);
  int64_t count = total;
  for (int pass = 0; pass < Cut::kPasses; ++pass) {
    // Neighbours mostly share a bin; with copies of it, they do not wait for each other's update.
    uint32_t histograms[4][Cut::kBins] = {};
    for (int64_t i = 0; i < count; ++i) ++histograms[i & 3][Cut::digit(keys[i], pass)];
    for (int bin = 0; bin < Cut::kBins; ++bin) {
      histograms[0][bin] += histograms[1][bin] + histograms[2][bin] + histograms[3][bin];
    }
    cut.narrow(histograms[0], pass, total, drop);

    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t key = undecided[kept] = keys[i];
      kept += cut.is_undecided(key, pass + 1);
    }
    keys = undecided.get(), count = kept;
  }
  return cut;
}

}  // namespace

void ranking_forward(const float* pred, const float* target, const uint8_t* valid,
                     const int64_t* pairs, const uint64_t* seed, float* loss, PairEnds* ends,
                     float* slopes, uint32_t* scratch_memory, RankingSizes sizes, double delta,
                     double drop, bool trim_equal, int threads) {
  const RankingScratch scratch(scratch_memory, sizes, valid != nullptr);
  parallel_for(threads, sizes.batch, [&](int64_t image) {
    const int64_t start = image * sizes.pixels;
    if (valid && seed) index_valid_pixels(valid, image, sizes.pixels, scratch);
    for_blocks({image * sizes.pairs, (image + 1) * sizes.pairs}, kChunk, 16, [&](Range chunk) {
      for (int64_t pair = chunk.begin; pair < chunk.end; ++pair) {
        ends[pair] =
            seed ? draw_pair(*seed, image, pair, sizes.pixels, scratch)
                 : given_pair(pairs + 2 * pair, sizes.pixels, valid ? valid + start : valid);
      }
      score_pairs(pred + start, target + start, ends, chunk, 1 + delta, trim_equal, scratch,
                  slopes);
    });
  });

  const int64_t total = sizes.batch * sizes.pairs;
  const Cut cut = find_cut(scratch.keys, total, drop);
  double mean = 0;
#pragma omp simd reduction(+ : mean)
  for (int64_t pair = 0; pair < total; ++pair) {
    const float weight = cut.weight(scratch.keys[pair]);
    mean += weight * scratch.losses[pair];
    slopes[pair] *= weight;
  }
  *loss = float(mean);
}

// An image's pairs are always added in order here, asked for or not.
void ranking_backward(const PairEnds* ends, const float* slopes, const float* grad_loss,
                      float* grad_pred, RankingSizes sizes, bool /*in_order*/, int threads) {
  const float factor = *grad_loss;
  parallel_for(threads, sizes.batch, [&](int64_t image) {
    float* grad = grad_pred + image * sizes.pixels;
    std::fill_n(grad, sizes.pixels, 0.f);
    for (int64_t pair = image * sizes.pairs; pair < (image + 1) * sizes.pairs; ++pair) {
      if (ends[pair].a == kNoPixel) continue;
      const float change = factor * slopes[pair];
      grad[ends[pair].a] += change;
      grad[ends[pair].b] -= change;
    }
  });
}

}  // namespace fastsod
