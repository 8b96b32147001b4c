// Primitives for AVX-512 with VNNI: Cascade Lake and Zen 4 onwards.
#include <immintrin.h>

#include <cstring>

#include "kernel.hpp"

namespace edgeship {
namespace {

struct Avx512Vnni {
  static constexpr int kLanes = 16, kSums = 24, kVectors = 4;
  static constexpr bool kSharesTaps = true, kUsesRuns = false;
  static constexpr int kUnmixed[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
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
    __m512i rounded[4];
    UNROLLED (v, 4)
      rounded[v] = v < Vectors ? _mm512_cvtps_epi32(scaled(sums[v], scale + v * kLanes))
                               : _mm512_setzero_si512();
    // Packing saturates, but keeps to each quarter of a vector.
    const __m512i mixed = _mm512_packus_epi16(_mm512_packs_epi32(rounded[0], rounded[1]),
                                              _mm512_packs_epi32(rounded[2], rounded[3]));
    const __m512i bytes = _mm512_permutexvar_epi32(load(kUnmixed), mixed);
    if constexpr (Vectors == 3) _mm512_mask_storeu_epi32(output, 0xFFF, bytes);
    else std::memcpy(output, &bytes, Vectors * kLanes);
  }
};

}  // namespace

const InstructionSet kAvx512Vnni{"avx512-vnni", Avx512Vnni::kLanes, 0, choose<Avx512Vnni>};

}  // namespace edgeship
