// The ranking loss: pairs are drawn and scored in parallel, then cut by selection.
#include <algorithm>

#include "cpu/core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/simd/vectors.h"

namespace fastsod {
namespace {

constexpr int64_t kChunk = 512;  // pairs that are gathered, then scored as vectors
using CpuCut = Cut<11>;          // One digit decides most pairs.

void index_valid_pixels(const uint8_t* valid, int64_t image, int64_t pixels,
                        const RankingScratch& scratch) {
  uint32_t so_far = 0;
  for (int64_t word = 0; word < scratch.words; ++word) {
    const uint64_t bits = pack_flags(valid + image * pixels + 64 * word, pixels - 64 * word);
    scratch.valid_bits[image * scratch.words + word] = bits;
    scratch.valid_so_far[image * scratch.words + word] = so_far += count_bits(bits);
  }
}

struct Problem {
  const float *pred, *target;
  const uint8_t* valid;
  const int64_t* pairs;
  const uint64_t* seed;
  PairEnds* ends;
  float* slopes;
  RankingScratch scratch;
  RankingSizes sizes;
  double ratio;
  uint32_t equal_key;
};

void choose_pairs(const Problem& problem, int64_t image, Range pairs) {
  constexpr int kTogether = 4;
  const int64_t pixels = problem.sizes.pixels;
  PairEnds* __restrict ends = problem.ends;
  int64_t pair = pairs.begin;
  if (!problem.seed) {
    const uint8_t* valid = problem.valid ? problem.valid + image * pixels : nullptr;
    for (; pair < pairs.end; ++pair) {
      ends[pair] = given_pair(problem.pairs + 2 * pair, pixels, valid);
    }
    return;
  }
  const uint64_t seed = *problem.seed;
  const RankingScratch scratch = problem.scratch;
  if (scratch.words == 0) {
    for (; pair < pairs.end; ++pair) ends[pair] = draw_ranks(seed, pair, pixels);
  }
  for (; pair + kTogether <= pairs.end; pair += kTogether) {
    draw_pairs<kTogether>(seed, image, pair, pixels, scratch, ends + pair);
  }
  for (; pair < pairs.end; ++pair) draw_pairs<1>(seed, image, pair, pixels, scratch, ends + pair);
}

void score_pairs(const Problem& problem, int64_t image, Range pairs) {
  const int64_t count = pairs.size(), start = image * problem.sizes.pixels;
  const PairEnds* ends = problem.ends + pairs.begin;
  const float *pred = problem.pred + start, *target = problem.target + start;
  // The depths lie scattered. Short loops keep the most reads under way at once.
  float gaps[kChunk], targets_a[kChunk], targets_b[kChunk];
  const auto read = [](const float* map, int32_t pixel) { return map[greater(pixel, 0)]; };
  for (int64_t i = 0; i < count; ++i) gaps[i] = read(pred, ends[i].a) - read(pred, ends[i].b);
  for (int64_t i = 0; i < count; ++i) {
    targets_a[i] = read(target, ends[i].a), targets_b[i] = read(target, ends[i].b);
  }
  float* __restrict losses = problem.scratch.losses + pairs.begin;
  float* __restrict slopes = problem.slopes + pairs.begin;
  uint32_t* __restrict keys = problem.scratch.keys + pairs.begin;
  const double ratio = problem.ratio;
  const uint32_t equal_key = problem.equal_key;
  for (int64_t i = 0; i < count; ++i) {
    const PairLoss pair =
        pair_loss({gaps[i], targets_a[i], targets_b[i]}, ends[i].a != kNoPixel, ratio, equal_key);
    losses[i] = pair.loss, slopes[i] = pair.slope, keys[i] = pair.key;
  }
}

// Scores a stretch of the batch's pairs, and counts their keys' first digits.
void score_and_count(const Problem& problem, Range pairs, uint32_t* __restrict histogram) {
  const int64_t per_image = problem.sizes.pairs;
  const uint32_t* keys = problem.scratch.keys;
  for (int64_t first = pairs.begin, end; first < pairs.end; first = end) {
    const int64_t image = first / per_image;
    end = std::min({first + kChunk, (image + 1) * per_image, pairs.end});
    choose_pairs(problem, image, {first, end});
    score_pairs(problem, image, {first, end});
    for (int64_t pair = first; pair < end; ++pair) ++histogram[CpuCut::digit(keys[pair], 0)];
  }
}

struct Undecided {
  uint32_t index, key;
};

// Weighs the pairs that the cut's first digit decides, and lists the others. Returns the former's
// part of the mean.
double weigh_decided(const Problem& problem, const CpuCut cut, Range pairs,
                     std::vector<Undecided>& undecided) {
  double mean = 0;
  const uint32_t open_digit = CpuCut::digit(cut.key, 0);
  const float kept_weight = cut.kept_weight;
  for (int64_t first = pairs.begin; first < pairs.end; first += 64) {
    const uint32_t* keys = problem.scratch.keys + first;
    float* slopes = problem.slopes + first;
    const int64_t count = lesser<int64_t>(64, pairs.end - first);
    uint8_t flags[64];
    float weights[64];
    for_lanes(count, [&](int64_t i) { flags[i] = CpuCut::digit(keys[i], 0) == open_digit; });
    for_lanes(count, [&](int64_t i) {
      const uint32_t digit = CpuCut::digit(keys[i], 0);
      const float weight = weights[i] = digit > open_digit ? kept_weight : 0.f;
      slopes[i] *= weight + (digit == open_digit ? 1.f : 0.f);
    });
    mean += dot(weights, problem.scratch.losses + first, count);
    for (uint64_t bits = pack_flags(flags, count); bits; bits &= bits - 1) {
      const int i = __builtin_ctzll(bits);
      undecided.push_back({uint32_t(first + i), keys[i]});
    }
  }
  return mean;
}

}  // namespace

void ranking_forward(const float* pred, const float* target, const uint8_t* valid,
                     const int64_t* pairs, const uint64_t* seed, float* loss, PairEnds* ends,
                     float* slopes, uint32_t* scratch_memory, RankingSizes sizes, double delta,
                     double drop, bool trim_equal, int threads) {
  const RankingScratch scratch(scratch_memory, sizes, valid != nullptr);
  const Problem problem{pred,
                        target,
                        valid,
                        pairs,
                        seed,
                        ends,
                        slopes,
                        scratch,
                        sizes,
                        1 + delta,
                        trim_equal ? 0 : kAlwaysKeptKey};
  if (valid && seed) {
    parallel_for(threads, sizes.batch,
                 [&](int64_t image) { index_valid_pixels(valid, image, sizes.pixels, scratch); });
  }

  struct Part {
    uint32_t histogram[CpuCut::kBins];
    std::vector<Undecided> undecided;
    double mean;
  };
  const int64_t total = sizes.batch * sizes.pairs;
  const int64_t count = lesser<int64_t>(threads, divide_up(total, 1024));
  std::vector<Part> parts(count);
  parallel_for(threads, count, [&](int64_t part) {
    score_and_count(problem, share(total, part, count, 64), parts[part].histogram);
  });
  uint32_t* histogram = parts[0].histogram;
  for (int64_t part = 1; part < count; ++part) {
    for_lanes(CpuCut::kBins, [&](int64_t bin) { histogram[bin] += parts[part].histogram[bin]; });
  }
  CpuCut cut{};
  cut.narrow(histogram, 0, total, drop);
  parallel_for(threads, count, [&](int64_t part) {
    parts[part].mean =
        weigh_decided(problem, cut, share(total, part, count, 64), parts[part].undecided);
  });

  for (int pass = 1; pass < CpuCut::kPasses; ++pass) {
    std::fill_n(histogram, CpuCut::kBins, 0);
    for (const Part& part : parts) {
      for (const Undecided pair : part.undecided) {
        if (cut.is_undecided(pair.key, pass)) ++histogram[CpuCut::digit(pair.key, pass)];
      }
    }
    cut.narrow(histogram, pass, total, drop);
  }
  parallel_for(threads, count, [&, cut](int64_t part) {
    double mean = 0;
    for (const Undecided pair : parts[part].undecided) {
      const float weight = cut.weight(pair.key);
      mean += weight * scratch.losses[pair.index], slopes[pair.index] *= weight;
    }
    parts[part].mean += mean;
  });
  double mean = 0;
  for (const Part& part : parts) mean += part.mean;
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
