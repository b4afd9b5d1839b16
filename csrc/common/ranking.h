// The ranking loss's arithmetic: drawing pairs, their labels and losses, and the cut.
#pragma once

#include "common/elementary.h"

namespace fastsod {

struct RankingSizes {
  int64_t batch, pixels, pairs;  // pixels and pairs are per image
};

// A pair's sort key is its loss's bits, which order as the loss does and put NaN last. Two keys
// above those, each with a leading byte of its own, mark the pairs that the cut does not rank.
constexpr uint32_t kIgnoredKey = 0xFE000000u;
constexpr uint32_t kAlwaysKeptKey = 0xFF000000u;

// The caller's scratch memory, divided up. The last two exist only with a validity mask.
struct RankingScratch {
  uint32_t* keys;          // (batch, pairs)
  float* losses;           // (batch, pairs)
  uint64_t* valid_bits;    // (batch, words): 64 pixels each
  uint32_t* valid_so_far;  // (batch, words): the valid pixels up to each word's end
  int64_t words;

  RankingScratch(uint32_t* memory, RankingSizes sizes, bool has_mask)
      : words(has_mask ? divide_up(sizes.pixels, 64) : 0) {
    keys = memory;
    losses = reinterpret_cast<float*>(keys + sizes.batch * sizes.pairs);
    valid_bits = reinterpret_cast<uint64_t*>(losses + sizes.batch * sizes.pairs);
    valid_so_far = reinterpret_cast<uint32_t*>(valid_bits + sizes.batch * words);
  }
};

FASTSOD_SHARED uint32_t count_bits(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return __popcll(bits);
#else
  return __builtin_popcountll(bits);
#endif
}

// The offset of an image's valid pixel number `rank`.
FASTSOD_SHARED uint32_t find_valid(const RankingScratch& scratch, int64_t image, uint32_t rank) {
  const uint32_t* so_far = scratch.valid_so_far + image * scratch.words;
  uint32_t word = 0;
  for (uint32_t span = scratch.words; span > 1; span -= span / 2) {
    word += so_far[word + span / 2 - 1] <= rank ? span / 2 : 0;
  }
  const uint64_t bits = scratch.valid_bits[image * scratch.words + word];
  rank -= so_far[word] - count_bits(bits);
  uint32_t bit = 0;
  for (uint32_t step = 32; step > 0; step /= 2) {
    bit += count_bits(bits << (64 - bit - step)) <= rank ? step : 0;
  }
  return word * 64 + bit;
}

// SplitMix64's output number `index`.
FASTSOD_SHARED uint64_t random_bits(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
  return bits ^ (bits >> 31);
}

// Offsets into one image. A pair that does not count is (kNoPixel, kNoPixel).
struct PairEnds {
  int32_t a, b;
};
constexpr int32_t kNoPixel = -1;

// Pair number `pair` of the batch, uniform over its image's valid pixels.
FASTSOD_SHARED PairEnds draw_pair(uint64_t seed, int64_t image, int64_t pair, int64_t pixels,
                                  const RankingScratch& scratch) {
  const int64_t count =
      scratch.words ? scratch.valid_so_far[(image + 1) * scratch.words - 1] : pixels;
  if (count == 0) return {kNoPixel, kNoPixel};
  const uint64_t bits = random_bits(seed, pair);
  const uint32_t a = (bits >> 32) * count >> 32, b = (bits & 0xFFFFFFFFu) * count >> 32;
  if (count == pixels) return {int32_t(a), int32_t(b)};
  return {int32_t(find_valid(scratch, image, a)), int32_t(find_valid(scratch, image, b))};
}

FASTSOD_SHARED bool is_inside(const int64_t* ends, int64_t pixels) {
  return uint64_t(ends[0]) < uint64_t(pixels) && uint64_t(ends[1]) < uint64_t(pixels);
}

// A pair from the caller. `valid` is its image's mask, or null.
FASTSOD_SHARED PairEnds given_pair(const int64_t* ends, int64_t pixels, const uint8_t* valid) {
  if (!is_inside(ends, pixels) || (valid && !(valid[ends[0]] && valid[ends[1]]))) {
    return {kNoPixel, kNoPixel};
  }
  return {int32_t(ends[0]), int32_t(ends[1])};
}

struct PairDepths {
  float gap, target_a, target_b;  // gap is the predicted a - b
};

FASTSOD_SHARED PairDepths read_pair(PairEnds ends, const float* pred, const float* target) {
  if (ends.a == kNoPixel) return {0, 0, 0};
  return {pred[ends.a] - pred[ends.b], target[ends.a], target[ends.b]};
}

struct PairLoss {
  float loss, slope;  // slope is d loss / d gap
  uint32_t key;
};

// `equal_key` is the least key of a pair of equal depths: 0 lets the cut rank such pairs.
FASTSOD_SHARED PairLoss pair_loss(PairDepths depths, bool counts, double ratio,
                                  uint32_t equal_key) {
  // In double, so that a ratio of exactly 1 + delta gets the same label at every precision.
  const double a = depths.target_a, b = depths.target_b;
  const float label = float(a > ratio * b ? 1. : b > ratio * a ? -1. : 0.);
  const bool is_nan = (depths.target_a != depths.target_a) | (depths.target_b != depths.target_b);
  const float gap = is_nan ? NAN : depths.gap;

  const float disorder = -label * gap;
  const float decay = exp_nonpositive(-fabsf(disorder));
  const float softplus = (disorder > 0 ? disorder : 0) + log1p_unit(decay);
  const float sigmoid = (disorder > 0 ? 1 : decay) / (1 + decay);

  const float loss = label == 0 ? gap * gap : softplus;
  const uint32_t key = greater(same_bits<uint32_t>(loss) & 0x7FFFFFFFu, label == 0 ? equal_key : 0);
  return {loss, label == 0 ? 2 * gap : -label * sigmoid, counts ? key : kIgnoredKey};
}

// Finds the lowest key that survives the cut by radix selection, a byte at a time from the top.
struct Cut {
  static constexpr int kPasses = 4, kBins = 256;

  uint32_t key;      // as many of its bytes as are known
  uint32_t to_drop;  // among the keys that start with those bytes
  uint32_t survivors;
  float kept_weight, tied_weight;

  static FASTSOD_SHARED uint32_t digit(uint32_t candidate, int pass) {
    return candidate >> (24 - 8 * pass) & 0xFF;
  }

  FASTSOD_SHARED bool is_undecided(uint32_t candidate, int pass) const {
    return pass == 0 || (candidate ^ key) >> (32 - 8 * pass) == 0;
  }

  // Takes the histogram of `digit` over the keys that were undecided before this pass.
  FASTSOD_SHARED void narrow(const uint32_t* histogram, int pass, uint32_t total, double drop) {
    if (pass == 0) {
      const uint32_t counted = total - histogram[digit(kIgnoredKey, 0)];
      key = 0;
      to_drop = uint32_t((counted - histogram[digit(kAlwaysKeptKey, 0)]) * drop);
      survivors = counted - to_drop;
    }
    uint32_t bin = 0;
    while (bin < kBins - 1 && histogram[bin] <= to_drop) to_drop -= histogram[bin++];
    key |= bin << (24 - 8 * pass);
    kept_weight = 1.f / greater(survivors, 1u);
    tied_weight = kept_weight * (histogram[bin] - to_drop) / histogram[bin];
  }

  // A pair's share of the mean. Ignored pairs get one too, but their loss and slope are zero.
  FASTSOD_SHARED float weight(uint32_t candidate) const {
    return candidate > key ? kept_weight : candidate == key ? tied_weight : 0.f;
  }
};

}  // namespace fastsod
