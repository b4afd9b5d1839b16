// Attention's gradients, tile by tile, from recomputed probabilities.
#include <algorithm>

#include "cpu/attention_tiles.h"

namespace fastsod {
namespace {

struct Arrays {
  const float *q, *k, *v, *stats, *grad_out, *mean_grad;
  float *grad_q, *grad_k, *grad_v;
};

float dot(const float* a, const float* b, int64_t width) {
  constexpr int kSums = 32;  // independent, so that the additions overlap
  float sums[kSums] = {}, total = 0;
  int64_t first = 0;
  for (; first + kSums <= width; first += kSums) {
#pragma omp simd
    for (int i = 0; i < kSums; ++i) sums[i] += a[first + i] * b[first + i];
  }
#pragma omp simd reduction(+ : total)
  for (int i = 0; i < kSums; ++i) total += sums[i];
  for (; first < width; ++first) total += a[first] * b[first];
  return total;
}

class Differentiator {
 public:
  Differentiator(const Arrays& arrays, AttentionSizes sizes, float scale)
      : arrays_(arrays),
        key_width_(sizes.key_width),
        value_width_(sizes.value_width),
        scale_(scale),
        keys_(kBlockColumns, key_width_),
        keys_transposed_(key_width_, kBlockColumns),
        values_transposed_(value_width_, kBlockColumns),
        query_side_(kBlockRows, greater(key_width_, value_width_)),
        logits_(kBlockRows * kTileStride),
        grad_logits_(kBlockRows * kTileStride),
        significant_(sizes.keys) {}

  // Adds what these keys and queries, counted through the batch, give each other's gradients.
  void accumulate(Range all_keys, Range all_queries) {
    for_blocks(all_keys, kBlockColumns, kPanelWidth, [&](Range keys) {
      keys_transposed_.pack_transposed(arrays_.k + keys.begin * key_width_, key_width_, keys.size(),
                                       key_width_);
      is_packed_for_dense_ = false;
      for_blocks(all_queries, kBlockRows, kTileRows,
                 [&](Range queries) { add_tile(keys, queries); });
    });
  }

 private:
  void add_tile(Range keys, Range queries) {
    float* logits = logits_.data();
    multiply(arrays_.q + queries.begin * key_width_, key_width_, keys_transposed_,
             {logits, queries.size(), kTileStride, Mode::kOverwrite});
    const float *stats = arrays_.stats + 2 * queries.begin, scale = scale_;
    const float* mean_grad = arrays_.mean_grad + queries.begin;
    const auto below_largest = [=](int64_t row, int64_t column) {
      return lesser(logits[row * kTileStride + column] * scale - stats[2 * row], 0.f);
    };
    const auto probability = [=](int64_t row, int64_t column) {
      return exp_nonpositive(below_largest(row, column)) * stats[2 * row + 1];
    };
    const auto grad_logit = [=](int64_t row, float weight, float grad_weight) {
      return weight * (grad_weight - mean_grad[row]) * scale;
    };

    if (significant_.collect(queries.size(), keys.size(), below_largest)) {
      for (const auto [row, column] : significant_) {
        const int64_t query = queries.begin + row, key = keys.begin + column;
        const float* grad_out = arrays_.grad_out + query * value_width_;
        const float weight = probability(row, column);
        const float grad =
            grad_logit(row, weight, dot(grad_out, arrays_.v + key * value_width_, value_width_));
        add_scaled(weight, grad_out, value_width_, arrays_.grad_v + key * value_width_);
        add_scaled(grad, arrays_.k + key * key_width_, key_width_,
                   arrays_.grad_q + query * key_width_);
        add_scaled(grad, arrays_.q + query * key_width_, key_width_,
                   arrays_.grad_k + key * key_width_);
      }
      return;
    }

    pack_for_dense(keys);
    float* grads = grad_logits_.data();
    multiply(arrays_.grad_out + queries.begin * value_width_, value_width_, values_transposed_,
             {grads, queries.size(), kTileStride, Mode::kOverwrite});
    for (int64_t row = 0, columns = keys.size(); row < queries.size(); ++row) {
#pragma omp simd
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t at = row * kTileStride + column;
        logits[at] = probability(row, column);
        grads[at] = grad_logit(row, logits[at], grads[at]);
      }
    }
    multiply(grads, kTileStride, keys_,
             {arrays_.grad_q + queries.begin * key_width_, queries.size(), key_width_, Mode::kAdd});
    add_to_keys(grads, arrays_.q, key_width_, keys, queries, arrays_.grad_k);
    add_to_keys(logits, arrays_.grad_out, value_width_, keys, queries, arrays_.grad_v);
  }

  void pack_for_dense(Range keys) {
    if (is_packed_for_dense_) return;
    keys_.pack(arrays_.k + keys.begin * key_width_, keys.size(), key_width_, key_width_);
    values_transposed_.pack_transposed(arrays_.v + keys.begin * value_width_, value_width_,
                                       keys.size(), value_width_);
    is_packed_for_dense_ = true;
  }

  // gradient[keys] += tile^T source[queries]
  void add_to_keys(const float* tile, const float* source, int64_t width, Range keys, Range queries,
                   float* gradient) {
    query_side_.pack(source + queries.begin * width, queries.size(), width, width);
    multiply_transposed(tile, kTileStride, query_side_,
                        {gradient + keys.begin * width, keys.size(), width, Mode::kAdd});
  }

  const Arrays& arrays_;
  int64_t key_width_, value_width_;
  float scale_;
  Right keys_, keys_transposed_, values_transposed_, query_side_;
  bool is_packed_for_dense_ = false;
  Buffer logits_, grad_logits_;
  SignificantEntries significant_;
};

void clear(float* rows, Range range, int64_t width) {
  std::fill(rows + range.begin * width, rows + range.end * width, 0.f);
}

}  // namespace

void attention_backward(const float* q, const float* k, const float* v, const float* out,
                        const float* stats, const float* grad_out, float* grad_q, float* grad_k,
                        float* grad_v, AttentionSizes sizes, float scale, int threads) {
  const Buffer mean_grad(sizes.batch * sizes.queries);
  const Arrays arrays{q, k, v, stats, grad_out, mean_grad.data(), grad_q, grad_k, grad_v};
  const int64_t parts = parts_per_image(sizes.batch, lesser(sizes.queries, sizes.keys), threads);
  // In each round, every part of an image's keys meets a different part of its queries. So no two
  // threads add to the same gradient, and the order of the additions is fixed.
  for (int64_t round = 0; round < parts; ++round) {
    parallel_for(threads, sizes.batch * parts, [&](int64_t task) {
      const int64_t image = task / parts, width = sizes.value_width;
      const Range keys = tokens_of(image, sizes.keys, task % parts, parts);
      const Range queries = tokens_of(image, sizes.queries, (task + round) % parts, parts);
      if (round == 0) {
        // The probability-weighted mean of a softmax's incoming gradients is out . grad_out.
        for (int64_t query = queries.begin; query < queries.end; ++query) {
          mean_grad.data()[query] = dot(grad_out + query * width, out + query * width, width);
        }
        clear(grad_q, queries, sizes.key_width);
        clear(grad_k, keys, sizes.key_width);
        clear(grad_v, keys, width);
      }
      Differentiator(arrays, sizes, scale).accumulate(keys, queries);
    });
  }
}

}  // namespace fastsod
