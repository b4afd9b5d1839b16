// The boundary scores of a binarised map. docs/evaluation.md has the definitions.
#include <cmath>
#include <utility>

#include "cpu/core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/metrics/bit_plane.h"

namespace fastsod {
namespace {

constexpr double kBandShare = 0.02;  // of the diagonal, for boundary IoU
constexpr int64_t kRelaxation = 3;   // pixels
constexpr int kRadii = 5, kScales = 10;

struct Planes {
  BitPlane pred, mask, inside;
  int64_t height, width;
};

int64_t band_width(int64_t height, int64_t width) {
  const double diagonal = std::hypot(double(height), double(width));
  return greater<int64_t>(1, std::llrint(kBandShare * diagonal));
}

int64_t accuracy_radius(int64_t height, int64_t width, int index) {
  return 1 + int64_t(((height + width) / 300. - 1) / kRadii * index);
}

BitPlane inner_band(const BitPlane& plane, int64_t width) { return eroded(plane, width) ^ plane; }

double boundary_iou(const Planes& planes) {
  const int64_t width = band_width(planes.height, planes.width);
  const BitPlane pred = inner_band(planes.pred, width), mask = inner_band(planes.mask, width);
  const int64_t both = (pred & mask).count();
  return ratio_or_zero(both, pred.count() + mask.count() - both);
}

double relaxed_f(const Planes& planes) {
  const BitPlane pred = inner_band(planes.pred, 1), mask = inner_band(planes.mask, 1);
  const auto share_near = [](const BitPlane& own, const BitPlane& other) {
    const auto half_width = [](int64_t dy) {
      return int64_t(std::sqrt(kRelaxation * kRelaxation - dy * dy));
    };
    return ratio_or_zero((dilated(other, kRelaxation, half_width) & own).count(), own.count());
  };
  return f_measure(share_near(pred, mask), share_near(mask, pred));
}

double mean_accuracy(const Planes& planes) {
  const BitPlane background = planes.inside ^ planes.mask, wrong = planes.pred ^ planes.mask;
  double total = 0, accuracy = 0;
  for (int64_t index = 0, last = 0; index < kRadii; ++index, total += accuracy) {
    const int64_t radius = accuracy_radius(planes.height, planes.width, index);
    if (std::exchange(last, radius) == radius) continue;
    // OpenCV's ellipse, which the score's authors used.
    const auto half_width = [=](int64_t dy) {
      return std::llrint(std::sqrt(radius * radius - dy * dy));
    };
    BitPlane band = dilated(planes.mask, radius, half_width) &
                    dilated(background, radius, half_width) & planes.inside;
    if (band.count() == 0) band = planes.inside;
    accuracy = 1 - double((band & wrong).count()) / band.count();
  }
  return total / kRadii;
}

// Where Sobel's gradient is not zero: where a + 2b + c differs between a pixel's two sides.
BitPlane sobel_edges(const BitPlane& b, const BitPlane& inside) {
  BitPlane edges(b.height, b.row_words);
  const BitPlane zeros = edges;
  for (const int64_t along : {int64_t{1}, b.row_step()}) {
    const int64_t across = 1 + b.row_step() - along;
    const BitPlane a = BitPlane(zeros).take(b, along, std::bit_or());
    const BitPlane c = BitPlane(zeros).take(b, -along, std::bit_or()), carry = a & c;
    for (const BitPlane& digit : {a ^ c, carry ^ b, carry & b}) {
      edges.take(BitPlane(zeros).take_both_sides(digit, across, std::bit_xor()), 0, std::bit_or());
    }
  }
  return edges & inside;
}

// Its cells are counted from the bottom right corner, which is why the planes are turned.
double multi_scale_iou(const Planes& planes) {
  BitPlane pred = sobel_edges(planes.pred, planes.inside);
  BitPlane mask = sobel_edges(planes.mask, planes.inside);
  double area = 0;
  for (int scale = 0; scale < kScales; ++scale, pred = halved(pred), mask = halved(mask)) {
    const double ratio = ((pred & mask).count() + 1.) / (mask.count() + 1.);
    area += scale == 0 || scale == kScales - 1 ? ratio / 2 : ratio;
  }
  return area / (kScales - 1);
}

// The highest raw level that the binary rule does not call salient.
uint8_t last_background_level(const ImagePair& image, bool normalises) {
  uint8_t lowest = 255, highest = 0;
  for (int64_t index = 0; index < image.height * image.width; ++index) {
    lowest = lesser(lowest, image.pred[index]), highest = greater(highest, image.pred[index]);
  }
  const Stretch stretch(lowest, highest, normalises);
  int level = stretch.zero;
  while (!is_salient_when_binary(stretch(level + 1))) ++level;
  return level;
}

Planes planes_of(const ImagePair& image, bool normalises) {
  const auto [pred, mask, height, width] = image;
  // The furthest that one pass moves a pixel sideways.
  const int64_t margin = std::max(
      {kRelaxation, band_width(height, width) / 2 + 1, accuracy_radius(height, width, kRadii - 1)});
  Planes planes{pack_turned(pred, height, width, margin, last_background_level(image, normalises)),
                pack_turned(mask, height, width, margin, 0),
                BitPlane(height, divide_up(width + margin, 64)), height, width};
  for (int64_t y = 0; y < height; ++y) {
    std::fill_n(planes.inside.row(y), width / 64, ~uint64_t{0});
    planes.inside.row(y)[width / 64] = (uint64_t{1} << width % 64) - 1;
  }
  return planes;
}

}  // namespace

void boundary_scores(const std::vector<ImagePair>& images, double* rows, int64_t wanted,
                     bool normalises, int threads) {
  constexpr double (*kScores[])(const Planes&) = {boundary_iou, relaxed_f, mean_accuracy,
                                                  multi_scale_iou};
  const TeamScope scope(true);
  parallel_for(threads, images.size(), [&](int64_t index) {
    const Planes planes = planes_of(images[index], normalises);
    for (size_t column = 0; column < std::size(kScores); ++column) {
      rows[index * std::size(kScores) + column] =
          wanted >> column & 1 ? kScores[column](planes) : 0;
    }
  });
}

}  // namespace fastsod
