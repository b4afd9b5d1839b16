// Arithmetic between layers, and copies: one pass over strided arrays of up to four axes.
#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

constexpr int64_t kChunk = 1024;  // values, which are activated while they are in the L1 cache

// One operand along the last axis.
struct Line {
  const char* data;
  int64_t stride;
  bool is_bfloat;

  template <class Element>
  FASTSOD_SHARED Vector read(int64_t at, int64_t count) const {
    const Element* values = reinterpret_cast<const Element*>(data) + at * stride;
    if (stride == 1) return load(values, count);
    if (stride == 0) return widen(*values) - Vector{};
    alignas(64) float gathered[kLanes] = {};
    for (int64_t i = 0; i < count; ++i) gathered[i] = widen(values[i * stride]);
    return load(gathered);
  }

  FASTSOD_SHARED Vector operator()(int64_t at, int64_t count) const {
    return is_bfloat ? read<Bfloat>(at, count) : read<float>(at, count);
  }
};

FASTSOD_SHARED Line line_of(const Strided& array, const int64_t* index, int64_t first) {
  int64_t offset = first * array.strides[3];
  for (int axis = 0; axis < 3; ++axis) offset += index[axis] * array.strides[axis];
  const char* data = static_cast<const char*>(array.data);
  return {data ? data + offset * (array.is_bfloat ? 2 : 4) : nullptr, array.strides[3],
          bool(array.is_bfloat)};
}

template <class Element>
FASTSOD_SHARED void combine(Line a, Line b, Line c, int64_t length, Element* target) {
  const auto is_dense = [](Line line) {
    return !line.data || (line.stride == 1 && line.is_bfloat == std::is_same_v<Element, Bfloat>);
  };
  const auto with_reader = [=](auto read) FASTSOD_INLINE {
    for_channels(length, [=](int64_t at, int64_t count) FASTSOD_INLINE {
      Vector values = read(a, at, count);
      if (b.data) values *= read(b, at, count);
      if (c.data) values += read(c, at, count);
      store(values, target + at, count);
    });
  };
  if (is_dense(a) && is_dense(b) && is_dense(c)) {
    return with_reader([](Line line, int64_t at, int64_t count) FASTSOD_INLINE {
      return load(reinterpret_cast<const Element*>(line.data) + at, count);
    });
  }
  with_reader([](Line line, int64_t at, int64_t count) FASTSOD_INLINE { return line(at, count); });
}

}  // namespace

void elementwise(Strided a, Strided b, Strided c, Activation activation, Strided out,
                 std::array<int64_t, 4> shape, int threads) {
  const int64_t chunks = divide_up(shape[3], kChunk), lines = shape[0] * shape[1] * shape[2];
  const bool is_plain = is_identity(activation);
  with_element(out.is_bfloat, [&](auto element) {
    using Element = decltype(element);
    share_rows(lines * chunks, lesser(shape[3], kChunk), threads, [=](Range own, int64_t) {
      const int64_t line = own.begin / chunks;
      int64_t index[] = {line / shape[2] / shape[1], line / shape[2] % shape[1], line % shape[2]};
      for (int64_t left = own.size(), first = own.begin % chunks * kChunk; left > 0; --left) {
        const int64_t length = lesser(kChunk, shape[3] - first);
        auto* target =
            reinterpret_cast<Element*>(const_cast<char*>(line_of(out, index, first).data));
        combine(line_of(a, index, first), line_of(b, index, first), line_of(c, index, first),
                length, target);
        if (!is_plain) activate_in_place(target, 1, length, length, activation);
        if ((first += kChunk) < shape[3]) continue;
        first = 0;
        for (int axis = 2; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
      }
    });
  });
}

}  // namespace fastsod
