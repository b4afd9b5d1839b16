// The steps for which Arm's NEON has instructions that compilers do not find. generic.h has the
// same.
#pragma once

#include <arm_neon.h>

#include "cpu/simd/vectors.h"

namespace fastsod::isa {

// The first one to three lanes; the others are zero. NEON has no masks, so it goes lane by lane.
template <class Packed, class Element>
FASTSOD_SHARED Packed read_first(const Element* source, int64_t count) {
  Packed part{};
  const auto read = [&](int lane) __attribute__((always_inline)) {
    std::decay_t<decltype(part[0])> value;
    memcpy(&value, source + lane, sizeof value);
    part[lane] = value;
  };
  if (count > 0) read(0);
  if (count > 1) read(1);
  if (count > 2) read(2);
  return part;
}

template <class Packed, class Element>
FASTSOD_SHARED void write_first(Packed values, Element* target, int64_t count) {
  const auto write = [&](int lane) __attribute__((always_inline)) {
    const auto value = values[lane];
    memcpy(target + lane, &value, sizeof value);
  };
  if (count > 0) write(0);
  if (count > 1) write(1);
  if (count > 2) write(2);
}

FASTSOD_SHARED Words to_words(Halves halves) { return (Words)vmovl_u16((uint16x4_t)halves); }
FASTSOD_SHARED Words to_words(Bytes bytes) {
  return (Words)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(same_bits<uint32_t>(bytes)))));
}

FASTSOD_SHARED Vector fused_multiply_add(float left, Vector right, Vector sum) {
  return (Vector)vfmaq_n_f32((float32x4_t)sum, (float32x4_t)right, left);
}

FASTSOD_SHARED Vector at_least(Vector x, Vector low) {
  return (Vector)vmaxq_f32((float32x4_t)x, (float32x4_t)low);
}
FASTSOD_SHARED Vector at_most(Vector x, Vector high) {
  return (Vector)vminq_f32((float32x4_t)x, (float32x4_t)high);
}

FASTSOD_SHARED Vector look_up(Vector table, Words places) {
  const Words bytes = places * 0x04040404u + 0x03020100u;
  return (Vector)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)bytes);
}

FASTSOD_SHARED void pause() { asm volatile("isb"); }  // Most cores treat `yield` as nothing.

}  // namespace fastsod::isa
