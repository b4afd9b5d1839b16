// Runs every CPU kernel on seeded inputs, for a processor that has no Python here. Each result is
// printed as a line: a name, and then its values.
#include <cstdio>
#include <string>

#include "cpu/kernels.h"
#include "cpu/simd/vectors.h"

using namespace fastsod;

namespace {

constexpr int kThreads = 3;
uint32_t state = 1;

uint32_t draw() { return (state = state * 1664525 + 1013904223) >> 8; }

// Values in [-1, 1) that bf16 holds exactly.
template <class Element = float>
struct Array : std::vector<Element> {
  explicit Array(int64_t count) : std::vector<Element>(count) {
    for (Element& value : *this) {
      if constexpr (std::is_same_v<Element, uint8_t>) {
        value = draw() >> 16;
      } else {
        narrow(int(draw() >> 16) / 128.f - 1, value);
      }
    }
  }
  operator Element*() { return this->data(); }
};

template <class... Arrays>
void print(const std::string& name, const Arrays&... arrays) {
  const auto print_one = [&](const auto& array) {
    printf("%s", name.c_str());
    for (const auto value : array) {
      if constexpr (std::is_same_v<decltype(value), const Bfloat>) {
        printf(" %.9g", widen(value));
      } else {
        printf(" %.9g", double(value));
      }
    }
    printf("\n");
  };
  (print_one(arrays), ...);
}

Array<> packed(Array<>& weight, ConvSizes sizes) {
  // Its size depends on the processor, so it must not draw.
  const uint32_t before = state;
  Array<> panels(packed_filter_words(sizes));
  state = before;
  pack_filter(weight, false, panels, sizes, kThreads);
  return panels;
}

template <class Element>
void layers(const std::string& type, int64_t channels) {
  constexpr bool kIsBfloat = std::is_same_v<Element, Bfloat>;
  const int64_t height = 13, width = 11, pixels = 2 * height * width, count = pixels * channels;
  Array<Element> map(count), other(count), out(count), second(count), third(count);
  Array<> bias(channels), scale(channels);
  const Activation relu{kLeaky, 0}, swish{kHardSwish, 0};

  for (const auto [side, tile] :
       {std::array{1, 1}, {3, 1}, {3, 2}, {3, kIsBfloat ? 2 : 4}, {5, 2}}) {
    const ConvSizes sizes{2, height, width, channels, channels, side, 1, 1, tile, kIsBfloat, false};
    Array<> weight(channels * channels * side * side), grad_bias(channels);
    convolve({{map, channels}}, packed(weight, sizes), bias, other, relu, out, sizes, kThreads);
    filter_gradient(map, other, weight, grad_bias, sizes, kThreads);
    print(type + "conv", out, weight, grad_bias);
  }
  for (const int64_t side : {3, 5, 7}) {
    const WindowSizes sizes{2, channels, kIsBfloat, {height, width}, {7, 6}, side, 2, side / 2};
    Array<> taps(side * side * channels), grads((side * side + 1) * channels);
    Array<uint8_t> argmax(count);
    depthwise(map, taps, bias, swish, out, sizes, kThreads);
    depthwise_backward(other, map, taps, second, grads, sizes, kThreads);
    print(type + "depthwise", out, second, grads);
    max_pool(map, out, argmax, sizes, kThreads);
    max_pool_backward(other, argmax, second, sizes, kThreads);
    max_pool(other, third, nullptr, sizes, kThreads);
    print(type + "max_pool", out, second, third);
  }

  const PixelSizes sizes{pixels, channels, kIsBfloat};
  Array<> statistics(4 * channels), gradients(3 * channels);
  find_statistics(map, scale, bias, 1e-5, statistics, sizes, kThreads);
  batch_norm_act(map, statistics, other, {kSilu, 0}, out, sizes, kThreads);
  batch_norm_act_backward(other, map, statistics, nullptr, {kSilu, 0}, 1e-5, second, nullptr,
                          gradients, sizes, kThreads);
  print(type + "batch_norm", statistics, out, second, gradients);
  Array<Element> gates(4 * count), grad_gates(4 * count);
  lstm_gates(gates, map, {out, second, third}, sizes, kThreads);
  print(type + "lstm", out, second, third);
  lstm_gates_backward({other, nullptr, map}, gates, map, grad_gates, out, sizes, kThreads);
  print(type + "lstm_backward", grad_gates, out);
  layer_norm(map, scale, bias, 1e-2, {out, kIsBfloat, false}, sizes, kThreads);
  softmax(map, {second, kIsBfloat, false}, sizes, kThreads);
  mean_over_pixels(map, third, sizes, kThreads);
  print(type + "reductions", out, second, third);
  for (int64_t kind = kLeaky; kind <= kTanh; ++kind) {
    elementwise({map, kIsBfloat, {0, 0, 1, pixels}}, {scale, false, {0, 0, 0, 1}},
                {bias, false, {0, 0, 0, 0}}, {kind, 0.5f}, {out, kIsBfloat, {0, 0, channels, 1}},
                {1, 1, pixels, channels}, kThreads);
    print(type + "elementwise", out);
  }
  const int64_t starts[] = {0, 2, 5}, sources[] = {0, 1, 4, 7, 10};
  Array<> weights(5);
  const Taps taps{starts, sources, weights};
  resample(map, taps, taps, out, {2, channels, kIsBfloat, {height, width}, {2, 2}}, kThreads);
  print(type + "resample", out);
}

void inverted_bottleneck() {
  const int64_t narrow = 6, wide = 70, pixels = 19 * 9;
  Array<> map(pixels * narrow), out(pixels * narrow), taps(9 * wide), bias(wide);
  Array<> widening(narrow * wide), narrowing(narrow * wide);
  Array<> expand = packed(widening, {1, 1, 1, narrow, wide, 1, 1, 1, 1, false, false});
  Array<> project = packed(narrowing, {1, 1, 1, wide, narrow, 1, 1, 1, 1, false, false});
  bottleneck(map, {expand, bias, {kRelu6, 0}}, {taps, bias, {kLeaky, 0}},
             {project, bias, kNoActivation}, map, out,
             {{1, wide, false, {19, 9}, {19, 9}, 3, 1, 1}, narrow, narrow}, kThreads);
  print("bottleneck", out);
}

void pictures() {
  Array<uint8_t> photo(67 * 45 * 3), levels(67 * 45);
  Array<> values(67 * 45 * 3), small(13 * 11 * 3), rules(4 * 13 * 11), large(67 * 45);
  shrink({values, false, {67, 45}}, {small, false, {13, 11}}, 3, kTriangle, kThreads);
  enlarge(small, {13, 11}, large, {67, 45}, kThreads);
  print("pictures", small, large);
  shrink({photo, true, {67, 45}}, {levels, true, {30, 21}}, 3, kArea, kThreads);
  print("levels", levels);
  apply_colour_rules(rules, {13, 11}, photo, levels, {67, 45}, kThreads);
  print("levels", levels);
  Array<uint8_t> alpha(67 * 45), rgba(67 * 45 * 4);
  remove_regions(alpha, {67, 45}, 0, 128, 300);
  estimate_foreground(photo, alpha, rgba, {67, 45}, 2, kThreads);
  print("levels", rgba);
  composite(rgba, photo, {67, 45}, kThreads);
  print("levels", photo);
  Array<> views(3 * 6), warped(4 * 101 * 101);
  Array<uint8_t> pixels(67 * 45 * 4);
  warp({pixels, true, {67, 45}}, 1, views, warped, 101, kThreads);
  print("warp", warped);
  warp({values, false, {67, 45}}, 3, views, warped, 101, kThreads);
  print("warp", warped);
}

void attention(float scale) {
  const int64_t tokens = 2 * 70, keys = 13, values = 7;
  const AttentionSizes sizes{2, 70, 70, keys, values, 70, false};
  Array<> q(tokens * keys), k(tokens * keys), v(tokens * values), out(tokens * values);
  Array<> grad(tokens * values), notes(4 * tokens), kept(70 * tokens), grad_q = q, grad_k = k,
                                                                       grad_v = v;
  auto* softmaxes = reinterpret_cast<Softmax*>(notes.data());
  attention_forward(q, k, v, out, softmaxes, kept, sizes, scale, kThreads);
  attention_backward(q, k, v, out, softmaxes, kept, grad, grad_q, grad_k, grad_v, sizes, scale,
                     kThreads);
  print("attention", out, grad_q, grad_k, grad_v);
}

void wgi() {
  const int64_t channels = 22, group = 11, outputs = 7, pixels = 2 * 13 * 17;
  const WgiSizes sizes{2, 13, 17, channels, group, outputs};
  Array<> rgb(pixels * channels), depth(pixels * channels), out(pixels * outputs);
  Array<> grad(pixels * outputs), means(2 * channels), grad_rgb = rgb, grad_depth = rgb,
                                                       scratch = rgb;
  std::vector<Array<>> weights;
  for (const int64_t count : {9 * group * channels, channels, group * channels, channels,
                              2 * channels * outputs, outputs}) {
    weights.emplace_back(count);
  }
  std::vector<Array<>> grads = weights;
  const auto all = [](std::vector<Array<>>& own) {
    return WgiWeights{own[0], own[1], own[2], own[3], own[4], own[5]};
  };
  const auto map = [](float* data) { return FeatureMap{data, false, false}; };
  wgi_forward(map(rgb), map(depth), map(grad), all(weights), map(out), means, sizes, kThreads);
  wgi_backward(map(grad), map(rgb), map(depth), all(weights), means, map(grad_rgb), map(grad_depth),
               map(scratch), all(grads), sizes, kThreads);
  print("wgi", out, grad_rgb, grad_depth, grads[0], grads[2], grads[4]);
}

void ranking_and_metrics() {
  const RankingSizes sizes{3, 40 * 50, 500};
  Array<> pred(3 * 2000), depth(3 * 2000), loss(1), slopes(1500), grad(3 * 2000);
  for (float& value : depth) value += 2;
  std::vector<PairEnds> ends(1500);
  std::vector<uint32_t> scratch(RankingScratch::kStateWords + 2 * 1500);
  const uint64_t seed = 5;
  ranking_forward(pred, depth, nullptr, nullptr, &seed, loss, ends.data(), slopes, scratch.data(),
                  sizes, 0.02, 0.25, false, kThreads);
  ranking_backward(ends.data(), slopes, loss, grad, sizes, true, kThreads);
  print("ranking", loss, grad);

  Array<uint8_t> saliency(2000), mask(2000), resized(31 * 77);
  for (size_t at = 0; at < 2000; ++at) mask[at] = at % 50 > 20 && at > 700;
  std::vector<double> rows(2 * kColumns);
  metrics({{saliency, mask, 40, 50}, {saliency, mask, 50, 40}}, rows.data(), {true, true, false},
          kThreads);
  resize_levels(saliency, {40, 50}, resized, {31, 77});
  std::vector<double> outlines(2 * 4);
  boundary_scores({{saliency, mask, 20, 100}, {saliency, mask, 50, 40}}, outlines.data(), 15, true,
                  kThreads);
  print("metrics", rows, resized, outlines);
}

}  // namespace

int main() {
  for (const int64_t channels : {3, 13, 22})
    layers<float>("", channels), layers<Bfloat>("bf16_", channels);
  inverted_bottleneck(), pictures(), attention(0.3f), attention(30), wgi(), ranking_and_metrics();
}
