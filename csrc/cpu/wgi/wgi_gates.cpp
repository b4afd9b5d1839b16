// WGI's gates, found before the convolution whose mean they depend on. A tap of a zero-padded 3x3
// reads every pixel but one row and one column, so that mean follows from sums of the input.
#include "cpu/wgi/wgi.h"

namespace fastsod {
namespace {

// Adds a row of pixels to its image's (3, 3, channels) sums over the (last, all, first) rows by
// the (last, all, first) columns.
void add_to_rim(const float* pixels, const Patch& row, WgiSizes sizes, double* rim) {
  const int64_t channels = sizes.channels;
  const bool in_rows[] = {row.top == sizes.height - 1, true, row.top == 0};
  const bool in_columns[] = {row.left + row.columns == sizes.width, true, row.left == 0};
  for (int part = 0; part < 9; ++part) {
    if (!in_rows[part / 3] || !in_columns[part % 3]) continue;
    const float* first = pixels + (part % 3 == 0 ? row.columns - 1 : 0) * channels;
    double* sums = rim + part * channels;
    sum_columns<1>(
        part % 3 == 1 ? row.columns : 1, channels,
        [=](int64_t x, int64_t i) { return std::array{first[x * channels + i]}; },
        [=](int64_t i, int, float sum) { sums[i] += sum; });
  }
}

// The mean input under each of a channel's taps.
void write_tap_means(const double* rim, int64_t stride, double pixels, float* means) {
  for (int tap = 0; tap < 9; ++tap) {
    // The first tap misses the last line, and the last tap the first.
    const int row = tap / 3, column = tap % 3;
    const auto across = [=](int rows) {
      return rim[(3 * rows + 1) * stride] - (column == 1 ? 0 : rim[(3 * rows + column) * stride]);
    };
    means[tap] = float((across(1) - (row == 1 ? 0 : across(row))) / pixels);
  }
}

// One group's rows of a layer whose every output reads the same `count` inputs.
void apply_group(const float* weight, const float* bias, Range rows, const float* inputs,
                 int64_t count, float* outputs) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    outputs[row] = bias[row] + dot(weight + row * count, inputs, count);
  }
}

void softmax(float* values, int64_t count) {
  const float largest = *std::max_element(values, values + count);
  double total = 0;
  for (int64_t i = 0; i < count; ++i) {
    total += values[i] = exp_nonpositive(lesser(values[i] - largest, 0.f));
  }
  for (int64_t i = 0; i < count; ++i) values[i] = float(values[i] / total);
}

}  // namespace

void find_conv_means(const MapAccess& depth, const WgiWeights& weights, float* conv_means,
                     WgiSizes sizes, int threads) {
  const int64_t channels = sizes.channels, g = sizes.group_width;
  const int64_t parts = lesser(sizes.height, divide_up(4 * threads, sizes.batch));
  const WorkerSums<double> rims(sizes.batch * 9 * channels, parts);
  std::vector<double*> part_rims;
  for (int64_t part = 0; part < parts; ++part) part_rims.push_back(rims.zeroed_for(part));
  parallel_for(threads, sizes.batch * parts, [&](int64_t task) {
    const int64_t image = task / parts, most_columns = divide_up(16384, channels) + 15;
    const Buffer pixels(most_columns * channels);
    const Range rows = share(sizes.height, task % parts, parts);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for_blocks({0, sizes.width}, most_columns / 16 * 16, 16, [&](Range columns) {
        const Patch row{image, y, columns.begin, 1, columns.size()};
        depth.load(row, pixels.data(), channels);
        add_to_rim(pixels.data(), row, sizes, part_rims[task % parts] + image * 9 * channels);
      });
    }
  });

  const double* totals = rims.total(0, sizes.batch * 9 * channels);
  parallel_for(threads, channels / g, [&](int64_t group) {
    const int64_t first = group * g;
    const Buffer tap_means(9 * g);
    for (int64_t image = 0; image < sizes.batch; ++image) {
      for (int64_t i = 0; i < g; ++i) {
        write_tap_means(totals + image * 9 * channels + first + i, channels,
                        double(sizes.height) * sizes.width, tap_means.data() + 9 * i);
      }
      apply_group(weights.conv_weight, weights.conv_bias, {first, first + g}, tap_means.data(),
                  9 * g, conv_means + image * channels);
    }
  });
}

Buffer find_gates(const float* conv_means, const WgiWeights& weights, WgiSizes sizes, int threads) {
  const int64_t channels = sizes.channels, g = sizes.group_width;
  Buffer gates(sizes.batch * channels);
  parallel_for(threads, sizes.batch, [&](int64_t image) {
    float* own = gates.data() + image * channels;
    for (int64_t first = 0; first < channels; first += g) {
      apply_group(weights.gate_weight, weights.gate_bias, {first, first + g},
                  conv_means + image * channels + first, g, own);
      softmax(own + first, g);
    }
  });
  return gates;
}

Buffer differentiate_gates(const double* sums, const float* conv_means, const float* gates,
                           const WgiWeights& weights, const WgiWeights& gradients, WgiSizes sizes,
                           int threads) {
  Buffer shifts(sizes.batch * sizes.channels);
  const int64_t channels = sizes.channels, g = sizes.group_width;
  const double pixels = double(sizes.height) * sizes.width;
  parallel_for(threads, channels / g, [&](int64_t group) {
    const int64_t first = group * g;
    std::fill_n(gradients.gate_weight + first * g, g * g, 0.f);
    std::fill_n(gradients.gate_bias + first, g, 0.f);
    std::fill_n(gradients.conv_bias + first, g, 0.f);
    std::vector<float> grad_mean(g);
    for (int64_t image = 0; image < sizes.batch; ++image) {
      const float* gate = gates + image * channels + first;
      const auto sum = [=](GateSum which, int64_t i) {
        return sums[(image * kGateSums + which) * channels + first + i];
      };
      double total = 0;
      for (int64_t i = 0; i < g; ++i) total += sum(kProduct, i), grad_mean[i] = 0;
      for (int64_t i = 0; i < g; ++i) {
        const float grad_logit = float(sum(kProduct, i) - gate[i] * total);
        gradients.gate_bias[first + i] += grad_logit;
        add_scaled(grad_logit, conv_means + image * channels + first, g,
                   gradients.gate_weight + (first + i) * g);
        add_scaled(grad_logit, weights.gate_weight + (first + i) * g, g, grad_mean.data());
      }
      for (int64_t i = 0; i < g; ++i) {
        gradients.conv_bias[first + i] += float(gate[i] * sum(kGradient, i) + grad_mean[i]);
        shifts.data()[image * channels + first + i] = float(grad_mean[i] / pixels);
      }
    }
  });
  return shifts;
}

}  // namespace fastsod
