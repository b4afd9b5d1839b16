// The CPU kernels. Arrays are dense, and every element of a result is written.
#pragma once

#include <vector>

#include "common/metrics.h"
#include "common/ranking.h"

namespace fastsod {

// Returns how many operations it did, in bf16 if asked to and the build can.
int64_t multiply_in_registers(int64_t steps, bool is_bfloat, int threads);

struct AttentionSizes {
  int64_t batch, queries, keys, key_width, value_width;
  int64_t kept_words;  // for each query, at most `keys`; zero if no backward pass is expected
  int64_t is_bfloat;   // whether the arrays were widened from bf16, and products may round to it
};
struct Softmax;  // four words for each query

void attention_forward(const float* q, const float* k, const float* v, float* out,
                       Softmax* softmaxes, float* kept, AttentionSizes sizes, float scale,
                       int threads);
void attention_backward(const float* q, const float* k, const float* v, const float* out,
                        const Softmax* softmaxes, const float* kept, const float* grad_out,
                        float* grad_q, float* grad_k, float* grad_v, AttentionSizes sizes,
                        float scale, int threads);

struct WgiSizes {
  int64_t batch, height, width, channels, group_width, out_channels;
};

// (batch, channels, height, width) if planar, else channels-last, as outputs always are.
struct FeatureMap {
  void* data;
  int64_t is_bfloat, is_planar;
};

// In the layouts of fastsod.ops.wgi_fusion.
struct WgiWeights {
  float *conv_weight, *conv_bias, *gate_weight, *gate_bias, *mix_weight, *mix_bias;
};

// `conv_means` is (batch, channels). The residual's data may be null.
void wgi_forward(FeatureMap rgb, FeatureMap depth, FeatureMap residual, WgiWeights weights,
                 FeatureMap out, float* conv_means, WgiSizes sizes, int threads);
// `scratch` is shaped like `depth`.
void wgi_backward(FeatureMap grad_out, FeatureMap rgb, FeatureMap depth, WgiWeights weights,
                  const float* conv_means, FeatureMap grad_rgb, FeatureMap grad_depth,
                  FeatureMap scratch, WgiWeights gradients, WgiSizes sizes, int threads);

// Either `pairs` or `seed` is null; `valid` may be.
void ranking_forward(const float* pred, const float* target, const uint8_t* valid,
                     const int64_t* pairs, const uint64_t* seed, float* loss, PairEnds* ends,
                     float* slopes, uint32_t* scratch_memory, RankingSizes sizes, double delta,
                     double drop, bool trim_equal, int threads);
void ranking_backward(const PairEnds* ends, const float* slopes, const float* grad_loss,
                      float* grad_pred, RankingSizes sizes, bool in_order, int threads);

// `rows` is (images, kColumns).
void metrics(const std::vector<ImagePair>& images, double* rows, Protocol protocol, int threads);
// `scores` is (count, kDecided).
void score_confusions(const Confusion* counts, double* scores, int64_t count);
double image_weighted_f(const ImagePair& image, const Summary& summary);

struct Size {
  int64_t height, width;
};
// Bilinear without antialiasing, exactly, with halves rounded to even.
void resize_levels(const uint8_t* source, Size from, uint8_t* target, Size to);

}  // namespace fastsod
