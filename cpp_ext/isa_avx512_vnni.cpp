// Primitives for AVX-512 with VNNI: Cascade Lake and Zen 4 onwards.
#include <immintrin.h>

#include "kernel.hpp"

namespace edgeship {
namespace {

struct Avx512Vnni {
  static constexpr int kLanes = 16, kSums = 24, kVectors = 4;
  static constexpr bool kSharesTaps = true, kUsesRuns = false;
  using Sums = __m512i;
  using Bytes = __m512i;
  using Weights = __m512i;

  static EDGESHIP_INLINE __m512i load(const void* from) { return _mm512_loadu_si512(from); }
  static EDGESHIP_INLINE Bytes broadcast(const std::uint8_t* quad) {
    return _mm512_broadcastd_epi32(_mm_loadu_si32(quad));
  }

  template <int Run>
  static EDGESHIP_INLINE Sums dot(Sums sums, const Bytes* bytes, const Weights* weights) {
    return _mm512_dpbusd_epi32(sums, bytes[0], weights[0]);
  }

  static EDGESHIP_INLINE __m512 scaled(Sums sums, const float* scale) {
    return _mm512_mul_ps(_mm512_cvtepi32_ps(sums), _mm512_loadu_ps(scale));
  }

  template <int Vectors>
  static EDGESHIP_INLINE void store(float* output, const Sums* sums, const float* scale) {
    UNROLLED (v, Vectors)
      _mm512_storeu_ps(output + v * kLanes, scaled(sums[v], scale + v * kLanes));
  }

  template <int Vectors>
  static EDGESHIP_INLINE void store(std::uint8_t* output, const Sums* sums, const float* scale) {
    UNROLLED (v, Vectors) {
      const __m512i rounded = _mm512_cvtps_epi32(scaled(sums[v], scale + v * kLanes));
      const __m128i bytes =
          _mm512_cvtusepi32_epi8(_mm512_max_epi32(rounded, _mm512_setzero_si512()));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(output + v * kLanes), bytes);
    }
  }
};

}  // namespace

const InstructionSet kAvx512Vnni{"avx512-vnni", Avx512Vnni::kLanes, 0, choose<Avx512Vnni>};

}  // namespace edgeship
