// What the two sets of NEON primitives share.
//
// Both multiply signed bytes, so they flip each activation's top bit, which takes 128 off it. The
// packed bias makes up for that exactly.
#pragma once

#include <arm_neon.h>

#include <cstring>

#include "kernel.hpp"

namespace edgeship {
namespace {

struct NeonBase {
  static constexpr int kLanes = 4, kOffset = 128;
  static constexpr bool kSharesTaps = false;
  using Sums = int32x4_t;
  using Bytes = int8x16_t;
  using Weights = int8x16_t;

  static EDGESHIP_INLINE Sums load(const std::int32_t* bias) { return vld1q_s32(bias); }
  static EDGESHIP_INLINE Weights load(const std::int8_t* weights) { return vld1q_s8(weights); }
  static EDGESHIP_INLINE Bytes broadcast(const std::uint8_t* quad) {
    float bits;  // as a float, it is loaded straight into a vector register
    std::memcpy(&bits, quad, kQuad);
    return veorq_s8(vreinterpretq_s8_f32(vdupq_n_f32(bits)), vdupq_n_s8(-kOffset));
  }

  static EDGESHIP_INLINE float32x4_t scaled(Sums sums, const float* scale) {
    return vmulq_f32(vcvtq_f32_s32(sums), vld1q_f32(scale));
  }

  template <int Vectors>
  static EDGESHIP_INLINE void store(float* output, const Sums* sums, const float* scale) {
    UNROLLED (v, Vectors) vst1q_f32(output + v * kLanes, scaled(sums[v], scale + v * kLanes));
  }

  template <int Vectors>
  static EDGESHIP_INLINE void store(std::uint8_t* output, const Sums* sums, const float* scale) {
    uint16x4_t words[4] = {};
    UNROLLED (v, Vectors)
      words[v] = vqmovun_s32(vcvtnq_s32_f32(scaled(sums[v], scale + v * kLanes)));
    const uint8x16_t bytes = vcombine_u8(vqmovn_u16(vcombine_u16(words[0], words[1])),
                                         vqmovn_u16(vcombine_u16(words[2], words[3])));
    std::memcpy(output, &bytes, Vectors * kLanes);
  }
};

}  // namespace
}  // namespace edgeship
