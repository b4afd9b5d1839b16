// Attention for a block of queries at a time, against all of their image's keys.
#include <mutex>
#include <optional>
#include <thread>

#include "cpu/attention/attention.h"
#include "cpu/core/activation.h"

namespace fastsod {
namespace {

constexpr int64_t kLogitFloats = 16 << 20;  // of all threads together
constexpr int64_t kCachedFloats = 128 * 1024;

bool is_finite(const float* values, int64_t count) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    largest = greater(largest, same_bits<uint32_t>(values[i]) & 0x7FFFFFFFu);
  }
  return largest < 0x7F800000u;
}

// Folds term(values) of a row into one number, in several vectors at once so that the steps
// overlap.
template <class Term, class Fold>
FASTSOD_SHARED float reduce(int64_t count, float start, Term term, Fold fold) {
  Vector parts[4] = {Vector{} + start, Vector{} + start, Vector{} + start, Vector{} + start};
  int64_t at = 0;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) parts[part] = fold(parts[part], term(at + part * kLanes));
  }
  for (; at < count; at += kLanes)
    parts[0] = fold(parts[0], only_first(term(at), count - at, start));
  return fold_lanes(fold(fold(parts[0], parts[1]), fold(parts[2], parts[3])), fold);
}

constexpr auto kSum = [](auto a, auto b) FASTSOD_INLINE { return a + b; };
constexpr auto kLargest = [](auto a, auto b) FASTSOD_INLINE { return b > a ? b : a; };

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
  Attender(Tokens k, Tokens v, PackedImage& packed, AttentionSizes sizes, float scale,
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

  void attend(Tokens q, int64_t count, Tokens out, Softmax* softmaxes, float* kept) {
    const int64_t keys = sizes_.keys, width = sizes_.key_width;
    multiply(rows_of(q.data, count, width, q.token_stride),
             packed_.keys.get(rows_of(k_.data, keys, width, k_.token_stride), precision_),
             {logits_.data(), stride_, Mode::kOverwrite, true});
    // An entry costs four to five times its share of an fp32 product.
    const int64_t entry_cost = precision_ == Precision::kBfloat ? 12 : 6;
    int64_t significant = 0;  // counted only until there are too many
    for (int64_t query = 0; query < count; ++query) {
      const float *logits = logits_.data() + query * stride_, scale = scale_;
      const auto scaled = [=](int64_t at) FASTSOD_INLINE { return load(logits + at) * scale; };
      const float largest = softmaxes[query].largest = reduce(keys, -INFINITY, scaled, kLargest);
      if (significant * entry_cost > count * keys) continue;
      const Significance is_significant = significance(query, largest);
      uint32_t found = 0;
      for (int64_t key = 0; key < keys; ++key) found += is_significant(key);
      significant += found;
    }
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
    if (may_skip_) return *may_skip_;
    may_skip_ = true;
    for (int64_t key = 0; key < sizes_.keys && *may_skip_; ++key) {
      may_skip_ = is_finite(v_.data + key * v_.token_stride, sizes_.value_width);
    }
    return *may_skip_;
  }

  void add_significant(int64_t count, Tokens out, Softmax* softmaxes, Entry* pool) const {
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
          list, size, [=](int64_t i) { return list[i].weight; }, v_.data, width,
          out.data + query * out.token_stride, v_.token_stride);
      list += size;
    }
  }

  void add_all(int64_t count, Tokens out, Softmax* softmaxes, float* kept) {
    const int64_t keys = sizes_.keys, width = sizes_.value_width;
    for (int64_t query = 0; query < count; ++query) {
      float* weights = logits_.data() + query * stride_;
      const float largest = softmaxes[query].largest, scale = scale_;
      const auto weigh = [=](int64_t at) FASTSOD_INLINE {
        const Vector weight =
            exp_nonpositive(isa::at_most(load(weights + at) * scale - largest, Vector{}));
        return store(weight, weights + at), weight;
      };
      const float total = reduce(keys, 0, weigh, kSum);
      softmaxes[query] = {largest, 1 / total, 0, 0};
      std::copy_n(weights, sizes_.kept_words, kept + query * sizes_.kept_words);
    }
    multiply(rows_of(logits_.data(), count, keys, stride_),
             packed_.values.get(columns_of(v_.data, keys, width, v_.token_stride), precision_),
             {out.data, out.token_stride});
    for (int64_t query = 0; query < count; ++query) {
      float *row = out.data + query * out.token_stride, factor = softmaxes[query].inverse_total;
      for_lanes(width, [=](int64_t i) { row[i] *= factor; });
    }
  }

  Tokens k_, v_;
  PackedImage& packed_;
  AttentionSizes sizes_;
  Precision precision_;
  float scale_, cutoff_;
  std::optional<bool> may_skip_;
  int64_t stride_;
  Buffer logits_;
};

Tokens from(Tokens tokens, int64_t image, int64_t token) {
  tokens.data += image * tokens.image_stride + token * tokens.token_stride;
  return tokens;
}

// `softmaxes` may be null.
void attend(Tokens q, Tokens k, Tokens v, Tokens out, Softmax* softmaxes, float* kept,
            AttentionSizes sizes, float scale, int threads) {
  threads = useful_threads(sizes, threads);
  const int64_t parts = parts_per_image(sizes.batch, sizes.queries, threads);
  // If the keys and values can stay in the L2 cache, a block's logits leave them room.
  const bool are_cached = sizes.keys * (sizes.key_width + sizes.value_width) <= kCachedFloats;
  const int64_t block =
      std::clamp<int64_t>(kLogitFloats / threads / sizes.keys / kTileRows * kTileRows,
                          2 * kTileRows, are_cached ? kBlockQueries / 4 : kBlockQueries);
  // One for each task, so that an image's last part to finish frees its factors.
  std::vector<std::shared_ptr<PackedImage>> packed;
  for (int64_t image = 0; image < sizes.batch; ++image) {
    packed.insert(packed.end(), parts, std::make_shared<PackedImage>());
  }
  parallel_for(threads, sizes.batch * parts, [&](int64_t task) {
    const std::shared_ptr<PackedImage> factors = std::move(packed[task]);
    const int64_t image = task / parts;
    const Range own = share(sizes.queries, task % parts, parts);
    Attender attender(from(k, image, 0), from(v, image, 0), *factors, sizes, scale,
                      lesser(block, own.size()));
    for_blocks(own, block, kTileRows, [&](Range queries) {
      const int64_t first = image * sizes.queries + queries.begin;
      Softmax unwanted[kBlockQueries];
      attender.attend(from(q, image, queries.begin), queries.size(),
                      from(out, image, queries.begin), softmaxes ? softmaxes + first : unwanted,
                      kept + first * sizes.kept_words);
    });
  });
}

}  // namespace

void attention_forward(const float* q, const float* k, const float* v, float* out,
                       Softmax* softmaxes, float* kept, AttentionSizes sizes, float scale,
                       int threads) {
  const auto dense = [](const float* data, int64_t count, int64_t width) {
    return Tokens{const_cast<float*>(data), count * width, width};
  };
  attend(dense(q, sizes.queries, sizes.key_width), dense(k, sizes.keys, sizes.key_width),
         dense(v, sizes.keys, sizes.value_width), dense(out, sizes.queries, sizes.value_width),
         softmaxes, kept, sizes, scale, threads);
}

void attend_strided(Tokens q, Tokens k, Tokens v, Tokens out, AttentionSizes sizes, float scale,
                    int threads) {
  attend(q, k, v, out, nullptr, nullptr, sizes, scale, threads);
}

}  // namespace fastsod
