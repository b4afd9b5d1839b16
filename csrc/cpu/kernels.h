// The CPU kernels. Arrays are dense, and every element of an output is written.
#pragma once

#include <vector>

#include "common/metrics.h"
#include "common/ranking.h"

namespace fastsod {

struct AttentionSizes {
  int64_t batch, queries, keys, key_width, value_width;
};

// `stats` is (batch, queries, 2): each softmax's largest logit and reciprocal sum.
void attention_forward(const float* q, const float* k, const float* v, float* out, float* stats,
                       AttentionSizes sizes, float scale, int threads);
void attention_backward(const float* q, const float* k, const float* v, const float* out,
                        const float* stats, const float* grad_out, float* grad_q, float* grad_k,
                        float* grad_v, AttentionSizes sizes, float scale, int threads);

// Feature maps are (batch, height, width, channels). fastsod/ops/wgi_cpu.py lays out the weights:
// `taps` is (groups, 9, g inputs, g outputs) and `mix` is (2, out_channels, channels), RGB first.
struct WgiSizes {
  int64_t batch, height, width, channels, group_width, out_channels;
};

void wgi_rim_sums(const float* depth, float* sums, WgiSizes sizes, int threads);
void wgi_forward(const float* rgb, const float* depth, const float* taps, const float* conv_bias,
                 const float* gates, const float* mix, const float* mix_bias, const float* residual,
                 float* out, WgiSizes sizes, int threads);
void wgi_mix_backward(const float* rgb, const float* depth, const float* taps,
                      const float* conv_bias, const float* gates, const float* mix,
                      const float* grad_out, float* grad_rgb, float* grad_gated, float* grad_gates,
                      float* grad_mix, float* grad_mix_bias, WgiSizes sizes, int threads);
// `taps` and their gradient are those of the transposed convolution.
void wgi_conv_backward(const float* grad_gated, const float* gates, const float* shift,
                       const float* depth, const float* taps, float* grad_depth, float* grad_taps,
                       float* grad_bias, WgiSizes sizes, int threads);

// Either `pairs` or `seed` is null; `valid` may be.
void ranking_forward(const float* pred, const float* target, const uint8_t* valid,
                     const int64_t* pairs, const uint64_t* seed, float* loss, PairEnds* ends,
                     float* slopes, uint32_t* scratch_memory, RankingSizes sizes, double delta,
                     double drop, bool trim_equal, int threads);
void ranking_backward(const PairEnds* ends, const float* slopes, const float* grad_loss,
                      float* grad_pred, RankingSizes sizes, bool in_order, int threads);

// `rows` is (images, kColumns). Without `with_weighted_f`, that column is NaN.
void metrics(const std::vector<ImagePair>& images, double* rows, bool with_weighted_f, int threads);
double image_weighted_f(const ImagePair& image, const Summary& summary);

}  // namespace fastsod
