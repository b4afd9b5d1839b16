// A binary picture at one bit a pixel, so that one instruction moves or compares hundreds of them.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "common/elementary.h"

namespace fastsod {

// Rows follow one another in a single run of bits, each padded with a margin of zeros. A move in
// any direction is then one shift of the whole run, as long as it stays within the margin.
struct BitPlane {
  int64_t height, row_words;
  std::vector<uint64_t> words;

  BitPlane(int64_t height, int64_t row_words)
      : height(height), row_words(row_words), words(height * row_words) {}

  uint64_t* row(int64_t y) { return words.data() + y * row_words; }
  const uint64_t* row(int64_t y) const { return words.data() + y * row_words; }
  int64_t row_step() const { return 64 * row_words; }  // from a pixel to the one below, in bits

  // Each bit becomes merge(itself, the bit of `source` that is `offset` further on, or else 0).
  template <class Merge>
  BitPlane& take(const BitPlane& source, int64_t offset, Merge merge) {
    const int64_t count = words.size(), skip = offset >> 6, shift = offset & 63;
    uint64_t* __restrict own = words.data();
    const uint64_t* __restrict other = source.words.data();
    const auto joined = [=](uint64_t low, uint64_t high) {
      return low >> shift | high << 1 << (63 - shift);
    };
    const auto at = [=](int64_t i) { return i >= 0 && i < count ? other[i] : 0; };
    const int64_t begin = std::clamp<int64_t>(-skip, 0, count);
    const int64_t end = std::clamp<int64_t>(count - skip - 1, begin, count);
    const auto near_an_end = [&](int64_t i) {
      own[i] = merge(own[i], joined(at(i + skip), at(i + skip + 1)));
    };
    for (int64_t i = 0; i < begin; ++i) near_an_end(i);
    for (int64_t i = begin; i < end; ++i) {
      own[i] = merge(own[i], joined(other[i + skip], other[i + skip + 1]));
    }
    for (int64_t i = end; i < count; ++i) near_an_end(i);
    return *this;
  }

  // Merges in the bits `offset` before and after each.
  template <class Merge>
  BitPlane& take_both_sides(const BitPlane& source, int64_t offset, Merge merge) {
    return take(source, offset, merge).take(source, -offset, merge);
  }

  int64_t count() const {
    int64_t total = 0;
    for (const uint64_t word : words) total += __builtin_popcountll(word);
    return total;
  }
};

inline BitPlane operator&(BitPlane a, const BitPlane& b) {
  return std::move(a.take(b, 0, std::bit_and()));
}

inline BitPlane operator^(BitPlane a, const BitPlane& b) {
  return std::move(a.take(b, 0, std::bit_xor()));
}

// The pixels above `threshold`, turned by half a circle: bit 0 is the bottom right pixel.
inline BitPlane pack_turned(const uint8_t* pixels, int64_t height, int64_t width, int64_t margin,
                            uint8_t threshold) {
  BitPlane plane(height, divide_up(width + margin, 64));
  const int64_t used_words = divide_up(width, 64);
  std::vector<uint8_t> flags(64 * used_words);
  const uint8_t* const end = flags.data() + flags.size();
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* __restrict source = pixels + (height - 1 - y) * width;
    uint8_t* __restrict target = flags.data() + flags.size() - width;
    for (int64_t x = 0; x < width; ++x) target[x] = source[x] > threshold;
    for (int64_t index = 0; index < used_words; ++index) {
      uint64_t eights[8], word = 0;
      memcpy(eights, end - 64 * (index + 1), sizeof eights);
      // The product gathers eight flags in its top byte, the last one lowest.
      for (const uint64_t eight : eights) word = word << 8 | eight * 0x8040201008040201 >> 56;
      plane.row(y)[index] = word;
    }
  }
  return plane;
}

// Erosion by a square, with zeros outside. Each pass doubles the reach.
inline BitPlane eroded(BitPlane plane, int64_t reach) {
  for (const int64_t step : {int64_t{1}, plane.row_step()}) {
    for (int64_t done = 0, more; done < reach; done += more) {
      more = lesser(done + 1, reach - done);
      plane.take_both_sides(BitPlane(plane), more * step, std::bit_and());
    }
  }
  return plane;
}

// Dilation by a disc whose row `dy` from the centre reaches half_width(dy) pixels to each side.
template <class HalfWidth>
BitPlane dilated(const BitPlane& plane, int64_t radius, HalfWidth half_width) {
  BitPlane widened = plane, result(plane.height, plane.row_words);
  for (int64_t dy = radius, done = 0; dy >= 0; --dy) {
    while (done < half_width(dy)) widened.take_both_sides(plane, ++done, std::bit_or());
    result.take_both_sides(widened, dy * plane.row_step(), std::bit_or());
  }
  return result;
}

// One bit for each 2x2 cell, counted from bit 0, which is set if any of its four is.
inline BitPlane halved(const BitPlane& plane) {
  BitPlane half(divide_up(plane.height, 2), divide_up(plane.row_words, 2));
  for (int64_t y = 0; y < half.height; ++y) {
    const uint64_t *upper = plane.row(2 * y),
                   *lower = plane.row(lesser(2 * y + 1, plane.height - 1));
    for (int64_t index = 0; index < plane.row_words; ++index) {
      uint64_t bits = upper[index] | lower[index];
      bits = (bits | bits >> 1) & 0x5555555555555555;
      bits = (bits | bits >> 1) & 0x3333333333333333;
      bits = (bits | bits >> 2) & 0x0F0F0F0F0F0F0F0F;
      bits = (bits | bits >> 4) & 0x00FF00FF00FF00FF;
      bits = (bits | bits >> 8) & 0x0000FFFF0000FFFF;
      half.row(y)[index / 2] |= uint64_t(uint32_t(bits | bits >> 16)) << index % 2 * 32;
    }
  }
  return half;
}

}  // namespace fastsod
