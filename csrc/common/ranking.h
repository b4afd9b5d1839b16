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
  static constexpr int64_t kStateWords = 2048;

  uint32_t* state;         // what the CUDA kernels hand on to each other
  uint32_t* keys;          // (batch, pairs)
  float* losses;           // (batch, pairs)
  uint64_t* valid_bits;    // (batch, words): 64 pixels each
  uint32_t* valid_so_far;  // (batch, words): the valid pixels up to each word's end
  int64_t words;

  RankingScratch(uint32_t* memory, RankingSizes sizes, bool has_mask)
      : words(has_mask ? divide_up(sizes.pixels, 64) : 0) {
    state = memory;
    keys = state + kStateWords;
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

// The place of set bit number `rank`: first its byte, then the bit, each by comparing eight running
// counts at once.
FASTSOD_SHARED uint32_t find_bit(uint64_t bits, uint32_t rank) {
  constexpr uint64_t kOnes = 0x0101010101010101ull, kTops = kOnes << 7;
  const auto at_most = [](uint64_t counts, uint64_t limit) {
    return count_bits(((limit * kOnes | kTops) - counts) & kTops);
  };
  uint64_t counts = bits - (bits >> 1 & 0x55 * kOnes);
  counts = (counts & 0x33 * kOnes) + (counts >> 2 & 0x33 * kOnes);
  counts = ((counts + (counts >> 4)) & 0x0F * kOnes) * kOnes;
  const uint32_t skipped = 8 * at_most(counts, rank);
  const uint64_t spread = (bits >> skipped & 0xFF) * kOnes & 0x8040201008040201ull;
  const uint64_t flags = (spread + 0x7F * kOnes) >> 7 & kOnes;
  return skipped + at_most(flags * kOnes, rank - (counts << 8 >> skipped & 0xFF));
}

// Turns ranks among an image's valid pixels into offsets. The searches run in step and without a
// branch, so that they overlap.
template <int kCount>
FASTSOD_SHARED void find_valid(const RankingScratch& scratch, int64_t image, int32_t* ranks) {
  const uint32_t* so_far = scratch.valid_so_far + image * scratch.words;
  uint32_t words[kCount] = {};
  for (uint32_t span = scratch.words; span > 1; span -= span / 2) {
    for (int i = 0; i < kCount; ++i) {
      words[i] += span / 2 & -uint32_t(so_far[words[i] + span / 2 - 1] <= uint32_t(ranks[i]));
    }
  }
  uint64_t bits[kCount];
  for (int i = 0; i < kCount; ++i) {
    bits[i] = scratch.valid_bits[image * scratch.words + words[i]];
    ranks[i] -= so_far[words[i]] - count_bits(bits[i]);
  }
  for (int i = 0; i < kCount; ++i) ranks[i] = words[i] * 64 + find_bit(bits[i], ranks[i]);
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

// Pair number `pair` of the batch, as two uniform ranks among `count` pixels.
FASTSOD_SHARED PairEnds draw_ranks(uint64_t seed, int64_t pair, uint32_t count) {
  const uint64_t bits = random_bits(seed, pair);
  return {int32_t((bits >> 32) * count >> 32), int32_t((bits & 0xFFFFFFFFu) * count >> 32)};
}

// kCount pairs from number `first` of the batch on, uniform over their image's valid pixels.
template <int kCount>
FASTSOD_SHARED void draw_pairs(uint64_t seed, int64_t image, int64_t first, int64_t pixels,
                               const RankingScratch& scratch, PairEnds* pairs) {
  const int64_t count =
      scratch.words ? scratch.valid_so_far[(image + 1) * scratch.words - 1] : pixels;
  int32_t ends[2 * kCount];
  for (int i = 0; i < kCount; ++i) {
    const PairEnds ranks = draw_ranks(seed, first + i, count);
    ends[2 * i] = ranks.a, ends[2 * i + 1] = ranks.b;
  }
  if (count > 0 && count < pixels) find_valid<2 * kCount>(scratch, image, ends);
  for (int i = 0; i < kCount; ++i) {
    pairs[i] = count ? PairEnds{ends[2 * i], ends[2 * i + 1]} : PairEnds{kNoPixel, kNoPixel};
  }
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

struct PairLoss {
  float loss, slope;  // slope is d loss / d gap
  uint32_t key;
};

// `equal_key` is the least key of a pair of equal depths: 0 lets the cut rank such pairs. The
// depths of a pair that does not count may be anything.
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
  const float slope = label == 0 ? 2 * gap : -label * sigmoid;
  return {counts ? loss : 0, counts ? slope : 0, counts ? key : kIgnoredKey};
}

// Finds the lowest key that survives the cut by radix selection, kBits at a time from the top.
template <int kBits>
struct Cut {
  static constexpr int kPasses = (32 + kBits - 1) / kBits, kBins = 1 << kBits;

  uint32_t key;      // as many of its digits as are known
  uint32_t to_drop;  // among the keys that start with those digits
  uint32_t survivors;
  float kept_weight, tied_weight;

  static FASTSOD_SHARED uint32_t digit(uint32_t candidate, int pass) {
    return candidate << kBits * pass >> (32 - kBits);
  }

  FASTSOD_SHARED bool is_undecided(uint32_t candidate, int pass) const {
    return pass == 0 || (candidate ^ key) >> (32 - kBits * pass) == 0;
  }

  // Takes the histogram of `digit` over the keys that were undecided before this pass.
  FASTSOD_SHARED void narrow(const uint32_t* histogram, int pass, uint32_t total, double drop) {
    if (pass == 0) {
      const uint32_t counted = total - histogram[digit(kIgnoredKey, 0)];
      key = 0;
      to_drop = uint32_t((counted - histogram[digit(kAlwaysKeptKey, 0)]) * drop);
      survivors = counted - to_drop;
    }
    constexpr int kLeap = 32;
    uint32_t bin = 0;
    for (; bin + kLeap < kBins; bin += kLeap) {
      uint32_t leapt = 0;
      for (int i = 0; i < kLeap; ++i) leapt += histogram[bin + i];
      if (leapt > to_drop) break;
      to_drop -= leapt;
    }
    while (bin < kBins - 1 && histogram[bin] <= to_drop) to_drop -= histogram[bin++];
    key |= bin << (32 - kBits) >> kBits * pass;
    kept_weight = 1.f / greater(survivors, 1u);
    tied_weight = kept_weight * (histogram[bin] - to_drop) / histogram[bin];
  }

  // A pair's share of the mean. Ignored pairs get one too, but their loss and slope are zero.
  FASTSOD_SHARED float weight(uint32_t candidate) const {
    return float(candidate > key) * kept_weight + float(candidate == key) * tied_weight;
  }
};

}  // namespace fastsod
