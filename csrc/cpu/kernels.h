// The CPU kernels. Arrays are dense, and every element of a result is written.
#pragma once

#include <array>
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
// Each image's tokens, wherever they lie: an image may be one head of several.
struct Tokens {
  float* data;
  int64_t image_stride, token_stride;
};
void attend_strided(Tokens q, Tokens k, Tokens v, Tokens out, AttentionSizes sizes, float scale,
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
// `rows` is (images, 4). A column is computed if its bit in `wanted` is set.
void boundary_scores(const std::vector<ImagePair>& images, double* rows, int64_t wanted,
                     bool normalises, int threads);
double image_weighted_f(const ImagePair& image, const Summary& summary);

struct Size {
  int64_t height, width;
};
// Bilinear without antialiasing, exactly, with halves rounded to even.
void resize_levels(const uint8_t* source, Size from, uint8_t* target, Size to);

// The layers below take channels-last maps, of bf16 or of floats, with at least one value.

// As in fastsod/native/activations.py. The first three are piecewise, and the first four have
// gradients.
enum ActivationKind : int64_t {
  kLeaky,
  kRelu6,
  kHardSwish,
  kSilu,
  kGelu,
  kSigmoid,
  kHardSigmoid,
  kTanh
};

struct Activation {
  int64_t kind;
  float slope;  // of kLeaky, below zero: 1 for none, and 0 for ReLU
};
constexpr Activation kNoActivation{kLeaky, 1};

// A convolution padded by half its reach, so that only `stride` changes the map's size. `height`
// and `width` are the input's. `tile` is the side of the outputs computed together: 1 for the
// direct way, and else, at stride 1, Winograd's F(2, 3), F(2, 5) or, for floats, F(4, 3).
struct ConvSizes {
  int64_t batch, height, width, inputs, outputs, side, stride, dilation, tile, is_bfloat;
  // Whether the result and the residual are floats all the same. That takes a 1x1 at stride 1 whose
  // parts have even channels, on a build that multiplies bf16.
  int64_t writes_floats;
};

int64_t packed_filter_words(ConvSizes sizes);
// `weight` is (outputs, side, side, inputs), or if transposed that of the opposite convolution.
void pack_filter(const float* weight, bool is_transposed, float* packed, ConvSizes sizes,
                 int threads);
struct Part {
  const void* map;
  int64_t channels;
};
// The input is its `parts` concatenated. `bias` and `residual` may be null, and are added before
// the activation, which is piecewise unless this is such a 1x1.
void convolve(const std::vector<Part>& parts, const float* packed, const float* bias,
              const void* residual, Activation activation, void* out, ConvSizes sizes, int threads);
void filter_gradient(const void* input, const void* grad_out, float* grad_weight, float* grad_bias,
                     ConvSizes sizes, int threads);

struct PixelSizes {
  int64_t pixels, channels, is_bfloat;
};

// `statistics` is (4, channels): mean, scale, bias and variance. `batch_norm_act` reads the first
// three.
void find_statistics(const void* map, const float* weight, const float* bias, double epsilon,
                     float* statistics, PixelSizes sizes, int threads);
// `residual` may be null, and is added before the activation.
void batch_norm_act(const void* map, const float* statistics, const void* residual,
                    Activation activation, void* out, PixelSizes sizes, int threads);
// `gradients` is (3, channels): of the weight, the bias, and each channel's part of the slope's.
// `residual` and `grad_residual` are null together.
void batch_norm_act_backward(const void* grad_out, const void* map, const float* statistics,
                             const void* residual, Activation activation, double epsilon,
                             void* grad_map, void* grad_residual, float* gradients,
                             PixelSizes sizes, int threads);

struct WindowSizes {
  int64_t batch, channels, is_bfloat;
  Size source, target;
  int64_t side, stride, padding;
};

// `argmax`, shaped like `out`, says where each maximum was. It may be null.
void max_pool(const void* map, void* out, uint8_t* argmax, WindowSizes sizes, int threads);
void max_pool_backward(const void* grad_out, const uint8_t* argmax, void* grad_map,
                       WindowSizes sizes, int threads);

// `weight` is (side, side, channels). `bias` may be null. `grad_weight` has one more row,
// for the bias.
void depthwise(const void* map, const float* weight, const float* bias, Activation activation,
               void* out, WindowSizes sizes, int threads);
void depthwise_backward(const void* grad_out, const void* map, const float* weight, void* grad_map,
                        float* grad_weight, WindowSizes sizes, int threads);

struct LstmState {
  void *hidden, *cell, *output_gate;
};

// `gates` has four times the channels. A null `cell`, or a null one of `grads`, is zero.
void lstm_gates(const void* gates, const void* cell, LstmState out, PixelSizes sizes, int threads);
void lstm_gates_backward(LstmState grads, const void* gates, const void* cell, void* grad_gates,
                         void* grad_cell, PixelSizes sizes, int threads);

struct ResampleSizes {
  int64_t batch, channels, is_bfloat;
  Size source, target;
};

// A matrix in compressed rows.
struct Taps {
  const int64_t *starts, *sources;
  const float* weights;
};

void resample(const void* map, Taps down, Taps across, void* out, ResampleSizes sizes, int threads);

// The kernels below serve Plans and pictures, and have no gradients.

struct Layer {
  const float *weight, *bias;
  Activation activation;
};

// `window` is the depthwise layer's, for one image. In bf16, all the widths are even.
struct BottleneckSizes {
  WindowSizes window;
  int64_t inputs, outputs;
};

// Three convolutions, of which the first or the last may have a null weight. Those two are packed.
void bottleneck(const void* map, Layer expand, Layer depthwise, Layer project, const void* residual,
                void* out, BottleneckSizes sizes, int threads);

struct Strided {
  void* data;
  int64_t is_bfloat;
  std::array<int64_t, 4> strides;
};

// out = activation(a * b + c), where b and c may be null. The last stride of `out` is 1.
void elementwise(Strided a, Strided b, Strided c, Activation activation, Strided out,
                 std::array<int64_t, 4> shape, int threads);

void layer_norm(const void* map, const float* weight, const float* bias, float epsilon,
                FeatureMap out, PixelSizes sizes, int threads);
void softmax(const void* map, FeatureMap out, PixelSizes sizes, int threads);
void mean_over_pixels(const void* map, void* out, PixelSizes sizes, int threads);

// (height, width, channels), of bytes or of floats.
struct Picture {
  void* data;
  int64_t is_bytes;
  Size size;
};

// Pillow's two filters, which widen as a picture shrinks, and plain bilinear interpolation.
enum Resampling : int64_t { kTriangle, kArea, kInterpolated };

// Resizes up to four channels. Bytes are rounded once; if they become floats, 255 becomes 1.
void shrink(Picture source, Picture target, int64_t channels, int64_t resampling, int threads);
// Bilinear interpolation of one channel.
void enlarge(const float* map, Size from, float* out, Size to, int threads);
// Samples `count` pictures, of four bytes or one float a pixel and at least 2x2, through their
// (2, 3) affine `views`. `out` is (count, channels, side, side), where 255 has become 1.
void warp(Picture pictures, int64_t count, const float* views, float* out, int64_t side,
          int threads);
// `rules` is (4, height, width): a slope for each colour of the RGB photo, and an offset. They are
// interpolated to its size, and give each pixel a level.
void apply_colour_rules(const float* rules, Size from, const uint8_t* photo, uint8_t* out, Size to,
                        int threads);
// The object's own colours, without the background's share of them. `cell` is 2 or 4.
void estimate_foreground(const uint8_t* photo, const uint8_t* alpha, uint8_t* rgba, Size size,
                         int64_t cell, int threads);
// Mixes a cut-out into an RGB picture of its size, by its opacity.
void composite(const uint8_t* rgba, uint8_t* ground, Size size, int threads);
// Sets to `ground`, which is 0 or 255, each connected region whose largest or total distance from
// that level is too small.
void remove_regions(uint8_t* map, Size size, int64_t ground, int64_t least_peak, double least_mass);

}  // namespace fastsod
