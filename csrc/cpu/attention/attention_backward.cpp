// Attention's gradients: sparse queries' from their lists, then dense ones' tile by tile. No two
// threads add to the same row at once, and the order of the additions is fixed.
#include "cpu/attention/attention.h"

namespace fastsod {
namespace {

constexpr int64_t kBlockKeys = 256, kTileStride = padded_stride(kBlockKeys);

// One image's arrays.
struct Image {
  const float *q, *k, *v, *out, *grad_out, *kept;
  const Softmax* softmaxes;
  // For each query, its entries' gradients if it is sparse, else the mean of its weights'.
  float* const* notes;
  float *grad_q, *grad_k, *grad_v;
  AttentionSizes sizes;
  float scale;

  Image number(int64_t image) const {
    const int64_t query = image * sizes.queries, key = image * sizes.keys;
    Image own = *this;
    own.q += query * sizes.key_width, own.grad_q += query * sizes.key_width;
    own.k += key * sizes.key_width, own.grad_k += key * sizes.key_width;
    own.v += key * sizes.value_width, own.grad_v += key * sizes.value_width;
    own.out += query * sizes.value_width, own.grad_out += query * sizes.value_width;
    own.kept += query * sizes.kept_words, own.softmaxes += query, own.notes += query;
    return own;
  }

  const Entry* list(int64_t query) const {
    return reinterpret_cast<const Entry*>(kept + query * sizes.kept_words +
                                          softmaxes[query].list_offset);
  }
};

// Sets the query's notes, and its gradient: all of it if sparse, and zero if dense.
void start_query(const Image& image, int64_t query) {
  const int64_t width = image.sizes.value_width, size = image.softmaxes[query].list_size;
  const float* grad_out = image.grad_out + query * width;
  const Entry* list = image.list(query);
  float* notes = image.notes[query];
  // The weighted mean of a softmax's incoming gradients is out . grad_out.
  if (size == 0) *notes = dot(grad_out, image.out + query * width, width);
  double mean = 0;
  for (int64_t i = 0; i < size; ++i) {
    notes[i] = dot(grad_out, image.v + list[i].key * width, width);
    mean += double(list[i].weight) * notes[i];
  }
  for (int64_t i = 0; i < size; ++i) notes[i] = list[i].weight * (notes[i] - mean) * image.scale;
  combine_rows(
      list, size, [=](int64_t i) { return notes[i]; }, image.k, image.sizes.key_width,
      image.grad_q + query * image.sizes.key_width);
}

// Sets these keys' gradients to what the sparse queries give them.
void start_keys(const Image& image, Range keys) {
  const int64_t key_width = image.sizes.key_width, value_width = image.sizes.value_width;
  std::fill_n(image.grad_k + keys.begin * key_width, keys.size() * key_width, 0.f);
  std::fill_n(image.grad_v + keys.begin * value_width, keys.size() * value_width, 0.f);
  for (int64_t query = 0; query < image.sizes.queries; ++query) {
    const Entry *list = image.list(query), *end = list + image.softmaxes[query].list_size;
    const Entry* entry =
        std::partition_point(list, end, [=](const Entry& item) { return item.key < keys.begin; });
    for (; entry < end && entry->key < keys.end; ++entry) {
      add_scaled(image.notes[query][entry - list], image.q + query * key_width, key_width,
                 image.grad_k + entry->key * key_width);
      add_scaled(entry->weight, image.grad_out + query * value_width, value_width,
                 image.grad_v + entry->key * value_width);
    }
  }
}

class DenseTiles {
 public:
  explicit DenseTiles(const Image& image)
      : image_(image),
        key_width_(image.sizes.key_width),
        value_width_(image.sizes.value_width),
        most_keys_(lesser(kBlockKeys, image.sizes.keys)),
        most_queries_(lesser(kBlockQueries, image.sizes.queries)),
        precision_(precision_for(image.sizes.is_bfloat)),
        keys_(most_keys_, key_width_, precision_),
        keys_transposed_(key_width_, most_keys_, precision_),
        values_transposed_(value_width_, most_keys_, precision_),
        query_side_(most_queries_, greater(key_width_, value_width_), precision_),
        weights_(most_queries_ * kTileStride),
        grads_(most_queries_ * kTileStride) {}

  // Adds what these keys and the dense ones of these queries give each other's gradients.
  void accumulate(Range all_keys, Range all_queries) {
    std::vector<Range> blocks;
    for (int64_t first = all_queries.begin, end; first < all_queries.end; first = end + 1) {
      for (end = first; end < all_queries.end && image_.softmaxes[end].is_dense();) ++end;
      for_blocks({first, end}, kBlockQueries, kTileRows,
                 [&](Range queries) { blocks.push_back(queries); });
    }
    if (blocks.empty()) return;
    const auto add_keys = [&](Range keys) {
      const float *k = image_.k + keys.begin * key_width_,
                  *v = image_.v + keys.begin * value_width_;
      if (!are_kept(keys)) keys_transposed_.pack(rows_of(k, keys.size(), key_width_, key_width_));
      keys_.pack(columns_of(k, keys.size(), key_width_, key_width_));
      values_transposed_.pack(rows_of(v, keys.size(), value_width_, value_width_));
      for (const Range queries : blocks) add_tile(keys, queries);
    };
    const int64_t kept_end = std::clamp(image_.sizes.kept_words, all_keys.begin, all_keys.end);
    for_blocks({all_keys.begin, kept_end}, kBlockKeys, kPanelWidth, add_keys);
    for_blocks({kept_end, all_keys.end}, kBlockKeys, kPanelWidth, add_keys);
  }

 private:
  bool are_kept(Range keys) const { return keys.end <= image_.sizes.kept_words; }

  void add_tile(Range keys, Range queries) {
    const int64_t rows = queries.size(), columns = keys.size();
    const float* q = image_.q + queries.begin * key_width_;
    const float* grad_out = image_.grad_out + queries.begin * value_width_;
    if (!are_kept(keys)) {
      multiply(rows_of(q, rows, key_width_, key_width_), keys_transposed_,
               {weights_.data(), kTileStride, Mode::kOverwrite, true});
    }
    multiply(rows_of(grad_out, rows, value_width_, value_width_), values_transposed_,
             {grads_.data(), kTileStride, Mode::kOverwrite, true});
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t query = queries.begin + row;
      const Softmax softmax = image_.softmaxes[query];
      const float mean = *image_.notes[query], scale = image_.scale;
      float *weights = weights_.data() + row * kTileStride,
            *grads = grads_.data() + row * kTileStride;
      const float* undivided = weights;
      if (are_kept(keys)) {
        undivided = image_.kept + query * image_.sizes.kept_words + keys.begin;
      } else {
        for_lanes(columns, [=](int64_t i) {
          weights[i] = exp_nonpositive(below_largest(weights[i], scale, softmax.largest));
        });
      }
      for_lanes(columns, [=](int64_t i) {
        weights[i] = undivided[i] * softmax.inverse_total;
        grads[i] = weights[i] * (grads[i] - mean) * scale;
      });
    }
    multiply(rows_of(grads_.data(), rows, columns, kTileStride), keys_,
             {image_.grad_q + queries.begin * key_width_, key_width_, Mode::kAdd});
    const auto add_to_keys = [&](const Buffer& tile, const float* source, int64_t width,
                                 float* gradient) {
      query_side_.pack(columns_of(source, rows, width, width));
      multiply(columns_of(tile.data(), rows, columns, kTileStride), query_side_,
               {gradient + keys.begin * width, width, Mode::kAdd});
    };
    add_to_keys(grads_, q, key_width_, image_.grad_k);
    add_to_keys(weights_, grad_out, value_width_, image_.grad_v);
  }

  Image image_;
  int64_t key_width_, value_width_, most_keys_, most_queries_;
  Precision precision_;
  PackedB keys_, keys_transposed_, values_transposed_, query_side_;
  Buffer weights_, grads_;
};

}  // namespace

void attention_backward(const float* q, const float* k, const float* v, const float* out,
                        const Softmax* softmaxes, const float* kept, const float* grad_out,
                        float* grad_q, float* grad_k, float* grad_v, AttentionSizes sizes,
                        float scale, int threads) {
  threads = useful_threads(sizes, threads);
  std::vector<float*> notes(sizes.batch * sizes.queries);
  int64_t note_count = 0;
  for (size_t query = 0; query < notes.size(); ++query) {
    note_count += greater(softmaxes[query].list_size, 1);
  }
  const Buffer note_memory(note_count);
  float* next = note_memory.data();
  for (size_t query = 0; query < notes.size(); ++query) {
    notes[query] = next, next += greater(softmaxes[query].list_size, 1);
  }
  const Image batch{q,      k,      v,      out,   grad_out, kept, softmaxes, notes.data(),
                    grad_q, grad_k, grad_v, sizes, scale};

  const int64_t parts = parts_per_image(sizes.batch, lesser(sizes.queries, sizes.keys), threads);
  const auto for_parts = [&](auto work) {
    parallel_for(threads, sizes.batch * parts,
                 [&](int64_t task) { work(batch.number(task / parts), task % parts); });
  };
  for_parts([&](const Image& image, int64_t part) {
    const Range queries = share(sizes.queries, part, parts);
    for (int64_t query = queries.begin; query < queries.end; ++query) start_query(image, query);
  });
  // In each round, every part of an image's keys meets a different part of its queries.
  for (int64_t round = 0; round < parts; ++round) {
    for_parts([&](const Image& image, int64_t part) {
      const Range keys = share(sizes.keys, part, parts, kLanes);
      if (round == 0) {
        // As many as keep their gradients in the L2 cache.
        const int64_t block = divide_up(64 * 1024, sizes.key_width + sizes.value_width);
        for_blocks(keys, block, 1, [&](Range some) { start_keys(image, some); });
      }
      DenseTiles(image).accumulate(keys, share(sizes.queries, (part + round) % parts, parts));
    });
  }
}

}  // namespace fastsod
