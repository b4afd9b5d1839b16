// Attention in tiles, with a running softmax.
#include <algorithm>

#include "cpu/attention_tiles.h"

namespace fastsod {
namespace {

bool is_finite(const float* values, int64_t count) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    largest = greater(largest, same_bits<uint32_t>(values[i]) & 0x7FFFFFFFu);
  }
  return largest < 0x7F800000u;
}

// Attends to one image's keys. Tiles are held transposed, keys by queries, so that each lane of a
// vector follows one softmax.
class Attender {
 public:
  Attender(const float* k, const float* v, AttentionSizes sizes, float scale)
      : k_(k),
        v_(v),
        sizes_(sizes),
        scale_(scale),
        // A NaN value must reach the result however little it weighs.
        may_skip_(is_finite(v, sizes.keys * sizes.value_width)),
        queries_(sizes.key_width, kBlockColumns),
        values_(kBlockRows, sizes.value_width),
        tile_(kBlockRows * kTileStride),
        significant_(sizes.keys) {}

  void attend(const float* q, int64_t count, float* out, float* stats) {
    const int64_t key_width = sizes_.key_width;
    queries_.pack_transposed(q, key_width, count, key_width);
    std::fill_n(largest_, count, -3.4e38f);  // finite, so that a tile of -inf logits weighs zero
    std::fill_n(total_, count, 0.f);
    std::fill_n(out, count * sizes_.value_width, 0.f);
    for_blocks({0, sizes_.keys}, kBlockRows, kTileRows, [&](Range keys) {
      multiply(k_ + keys.begin * key_width, key_width, queries_,
               {tile_.data(), keys.size(), kTileStride, Mode::kOverwrite});
      raise_largest(keys.size(), count);
      if (keys.begin > 0) correct(out, count);
      add_values(keys, count, out);
    });
    for (int64_t query = 0; query < count; ++query) {
      stats[2 * query] = largest_[query];
      stats[2 * query + 1] = correction_[query] = 1 / total_[query];
    }
    correct(out, count);
  }

 private:
  // Takes in the tile's logits, and finds what the weights so far must be multiplied by.
  void raise_largest(int64_t keys, int64_t count) {
    const float scale = scale_;
    std::copy_n(largest_, count, correction_);
    for (int64_t key = 0; key < keys; ++key) {
      const float* logits = tile_.data() + key * kTileStride;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) largest_[i] = greater(largest_[i], logits[i] * scale);
    }
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      total_[i] *= correction_[i] = exp_nonpositive(correction_[i] - largest_[i]);
    }
  }

  void correct(float* out, int64_t count) const {
    const int64_t width = sizes_.value_width;
    for (int64_t query = 0; query < count; ++query, out += width) {
      const float factor = correction_[query];
      if (factor == 1) continue;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) out[i] *= factor;
    }
  }

  void add_values(Range keys, int64_t count, float* out) {
    const int64_t width = sizes_.value_width;
    const float *values = v_ + keys.begin * width, *largest = largest_, scale = scale_;
    float* tile = tile_.data();
    const auto below_largest = [=](int64_t key, int64_t query) {
      return lesser(tile[key * kTileStride + query] * scale - largest[query], 0.f);
    };
    if (may_skip_ && significant_.collect(keys.size(), count, below_largest)) {
      for (const auto [key, query] : significant_) {
        const float weight = exp_nonpositive(below_largest(key, query));
        total_[query] += weight;
        add_scaled(weight, values + key * width, width, out + query * width);
      }
      return;
    }
    for (int64_t key = 0; key < keys.size(); ++key) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        total_[i] += tile[key * kTileStride + i] = exp_nonpositive(below_largest(key, i));
      }
    }
    values_.pack(values, keys.size(), width, width);
    multiply_transposed(tile, kTileStride, values_, {out, count, width, Mode::kAdd});
  }

  const float *k_, *v_;
  AttentionSizes sizes_;
  float scale_;
  bool may_skip_;
  Right queries_, values_;
  Buffer tile_;
  SignificantEntries significant_;
  float largest_[kBlockColumns], total_[kBlockColumns], correction_[kBlockColumns];
};

}  // namespace

void attention_forward(const float* q, const float* k, const float* v, float* out, float* stats,
                       AttentionSizes sizes, float scale, int threads) {
  const int64_t parts = parts_per_image(sizes.batch, sizes.queries, threads);
  parallel_for(threads, sizes.batch * parts, [&](int64_t task) {
    const int64_t image = task / parts, first_key = image * sizes.keys;
    Attender attender(k + first_key * sizes.key_width, v + first_key * sizes.value_width, sizes,
                      scale);
    const Range all_queries = tokens_of(image, sizes.queries, task % parts, parts);
    for_blocks(all_queries, kBlockColumns, kPanelWidth, [&](Range queries) {
      attender.attend(q + queries.begin * sizes.key_width, queries.size(),
                      out + queries.begin * sizes.value_width, stats + 2 * queries.begin);
    });
  });
}

}  // namespace fastsod
