// Attention for a block of queries at a time, against all of their image's keys.
#include <mutex>
#include <optional>
#include <thread>

#include "cpu/attention/attention.h"

namespace fastsod {
namespace {

constexpr int64_t kLogitFloats = 16 << 20;  // of all threads together

bool is_finite(const float* values, int64_t count) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    largest = greater(largest, same_bits<uint32_t>(values[i]) & 0x7FFFFFFFu);
  }
  return largest < 0x7F800000u;
}

// Folds value(i) into several vectors at once, so that the steps overlap, and then into one number.
template <class T, class Value, class Fold>
T reduce(int64_t count, T start, Value value, Fold fold) {
  constexpr int kWidth = 4 * kLanes;
  T lanes[kWidth];
  std::fill_n(lanes, kWidth, start);
  int64_t first = 0;
  for (; first + kWidth <= count; first += kWidth) {
    for_lanes(kWidth, [&](int64_t i) { lanes[i] = fold(lanes[i], value(first + i)); });
  }
  for_lanes(count - first, [&](int64_t i) { lanes[i] = fold(lanes[i], value(first + i)); });
#pragma GCC unroll 8
  for (int half = kWidth / 2; half > 0; half /= 2) {
    for_lanes(half, [&](int64_t i) { lanes[i] = fold(lanes[i], lanes[i + half]); });
  }
  return lanes[0];
}

// A right factor that is packed when first needed, by all the threads that need it then.
class SharedPackedB {
 public:
  const PackedB& get(const MatrixView& columns, Precision precision) {
    std::call_once(is_allocated_, [&] { right_.emplace(columns.inner, columns.count, precision); });
    // Slabs follow the source's rows.
    const bool cuts_columns = columns.inner_stride == 1;
    const int64_t length = cuts_columns ? columns.count : columns.inner;
    for (int64_t first; (first = next_.fetch_add(kSlab)) < length; packed_ += kSlab) {
      const int64_t size = lesser(kSlab, length - first);
      if (cuts_columns) {
        right_->fill(columns.part(first, size, 0, columns.inner), first, 0);
      } else {
        right_->fill(columns.part(0, columns.count, first, size), 0, first);
      }
    }
    while (packed_ < length) std::this_thread::yield();
    return *right_;
  }

 private:
  static constexpr int64_t kSlab = 64;
  std::once_flag is_allocated_;
  std::optional<PackedB> right_;
  std::atomic<int64_t> next_{0}, packed_{0};
};

struct PackedImage {
  SharedPackedB keys, values;
};

class Attender {
 public:
  Attender(const float* k, const float* v, PackedImage& packed, AttentionSizes sizes, float scale,
           int64_t most_queries)
      : k_(k),
        v_(v),
        packed_(packed),
        sizes_(sizes),
        precision_(precision_for(sizes.is_bfloat)),
        scale_(scale),
        // The skipped weights then stay under 2^-26 of the total, a quarter of one rounding.
        cutoff_(std::log(0x1p-26f / sizes.keys)),
        stride_(padded_stride(sizes.keys)),
        logits_(most_queries * stride_) {}

  void attend(const float* q, int64_t count, float* out, Softmax* softmaxes, float* kept) {
    const int64_t keys = sizes_.keys, width = sizes_.key_width;
    multiply(rows_of(q, count, width, width),
             packed_.keys.get(rows_of(k_, keys, width, width), precision_),
             {logits_.data(), stride_, Mode::kOverwrite, true});
    int64_t significant = 0;
    for (int64_t query = 0; query < count; ++query) {
      const float *logits = logits_.data() + query * stride_, scale = scale_;
      const float largest = softmaxes[query].largest = reduce(
          keys, -INFINITY, [=](int64_t key) { return logits[key] * scale; },
          [](float a, float b) { return greater(a, b); });
      significant += reduce(keys, 0u, significance(query, largest), std::plus());
    }
    // An entry costs four to five times its share of an fp32 product.
    const int64_t entry_cost = precision_ == Precision::kBfloat ? 12 : 6;
    const bool fits = sizes_.kept_words == 0 || 2 * significant <= count * sizes_.kept_words;
    if (significant * entry_cost <= count * keys && fits && keys <= INT32_MAX && may_skip()) {
      std::vector<Entry> own(sizes_.kept_words ? 0 : significant);
      add_significant(count, out, softmaxes,
                      own.empty() ? reinterpret_cast<Entry*>(kept) : &own[0]);
    } else {
      add_all(count, out, softmaxes, kept);
    }
  }

 private:
  struct Significance {
    const float* logits;
    float scale, largest, cutoff;
    // NaN is significant, and so is the largest however it rounds.
    uint32_t operator()(int64_t key) const { return !(logits[key] * scale < largest + cutoff); }
  };

  Significance significance(int64_t query, float largest) const {
    return {logits_.data() + query * stride_, scale_, largest, cutoff_};
  }

  // A NaN value must reach the result however little it weighs.
  bool may_skip() {
    if (!may_skip_) may_skip_ = is_finite(v_, sizes_.keys * sizes_.value_width);
    return *may_skip_;
  }

  void add_significant(int64_t count, float* out, Softmax* softmaxes, Entry* pool) const {
    const int64_t keys = sizes_.keys, width = sizes_.value_width;
    Entry* list = pool;
    for (int64_t query = 0; query < count; ++query) {
      Softmax& softmax = softmaxes[query];
      const Significance is_significant = significance(query, softmax.largest);
      int32_t size = 0;
      for (int64_t first = 0; first < keys; first += 64) {
        uint8_t flags[64];
        const int64_t span = lesser<int64_t>(64, keys - first);
        for_lanes(span, [&](int64_t i) { flags[i] = is_significant(first + i); });
        for (uint64_t bits = pack_flags(flags, span); bits; bits &= bits - 1) {
          const uint32_t key = first + __builtin_ctzll(bits);
          list[size++] = {key, below_largest(is_significant.logits[key], scale_, softmax.largest)};
        }
      }
      double total = 0;
      for (int32_t i = 0; i < size; ++i) total += list[i].weight = exp_nonpositive(list[i].weight);
      softmax.inverse_total = float(1 / total);
      // Should a backward pass follow a call that kept nothing, it treats every query as dense.
      softmax.list_offset =
          sizes_.kept_words ? int32_t(2 * (list - pool) - query * sizes_.kept_words) : 0;
      softmax.list_size = sizes_.kept_words ? size : 0;
      for (int32_t i = 0; i < size; ++i) list[i].weight *= softmax.inverse_total;
      combine_rows(
          list, size, [=](int64_t i) { return list[i].weight; }, v_, width, out + query * width);
      list += size;
    }
  }

  void add_all(int64_t count, float* out, Softmax* softmaxes, float* kept) {
    const int64_t keys = sizes_.keys, width = sizes_.value_width;
    for (int64_t query = 0; query < count; ++query) {
      float* weights = logits_.data() + query * stride_;
      const float largest = softmaxes[query].largest, scale = scale_;
      for_lanes(keys, [=](int64_t key) {
        weights[key] = exp_nonpositive(below_largest(weights[key], scale, largest));
      });
      const float total = reduce(keys, 0.f, [=](int64_t key) { return weights[key]; }, std::plus());
      softmaxes[query] = {largest, 1 / total, 0, 0};
      std::copy_n(weights, sizes_.kept_words, kept + query * sizes_.kept_words);
    }
    multiply(rows_of(logits_.data(), count, keys, stride_),
             packed_.values.get(columns_of(v_, keys, width, width), precision_), {out, width});
    for (int64_t query = 0; query < count; ++query, out += width) {
      const float factor = softmaxes[query].inverse_total;
      for_lanes(width, [=](int64_t i) { out[i] *= factor; });
    }
  }

  const float *k_, *v_;
  PackedImage& packed_;
  AttentionSizes sizes_;
  Precision precision_;
  float scale_, cutoff_;
  std::optional<bool> may_skip_;
  int64_t stride_;
  Buffer logits_;
};

}  // namespace

void attention_forward(const float* q, const float* k, const float* v, float* out,
                       Softmax* softmaxes, float* kept, AttentionSizes sizes, float scale,
                       int threads) {
  threads = useful_threads(sizes, threads);
  const int64_t parts = parts_per_image(sizes.batch, sizes.queries, threads);
  const int64_t block = std::clamp<int64_t>(
      kLogitFloats / threads / sizes.keys / kTileRows * kTileRows, 2 * kTileRows, kBlockQueries);
  // One for each task, so that an image's last part to finish frees its factors.
  std::vector<std::shared_ptr<PackedImage>> packed;
  for (int64_t image = 0; image < sizes.batch; ++image) {
    packed.insert(packed.end(), parts, std::make_shared<PackedImage>());
  }
  parallel_for(threads, sizes.batch * parts, [&](int64_t task) {
    const std::shared_ptr<PackedImage> factors = std::move(packed[task]);
    const int64_t image = task / parts, first_key = image * sizes.keys;
    const Range own = share(sizes.queries, task % parts, parts);
    Attender attender(k + first_key * sizes.key_width, v + first_key * sizes.value_width, *factors,
                      sizes, scale, lesser(block, own.size()));
    for_blocks(own, block, kTileRows, [&](Range queries) {
      const int64_t first = image * sizes.queries + queries.begin;
      attender.attend(q + first * sizes.key_width, queries.size(), out + first * sizes.value_width,
                      softmaxes + first, kept + first * sizes.kept_words);
    });
  });
}

}  // namespace fastsod
