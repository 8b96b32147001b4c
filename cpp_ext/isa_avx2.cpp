// Primitives for AVX2: Haswell and Zen onwards.
#include <immintrin.h>

#include <cstring>

#include "kernel.hpp"

namespace edgeship {
namespace {

struct Avx2 {
  static constexpr int kLanes = 8, kSums = 8, kVectors = 2;
  static constexpr bool kSharesTaps = false, kUsesRuns = true;
  using Sums = __m256i;
  using Bytes = __m256i;
  using Weights = __m256i;

  static EDGESHIP_INLINE __m256i load(const void* from) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(from));
  }
  // On Zen, the float broadcast is a pure load, while the integer one takes an arithmetic port.
  static EDGESHIP_INLINE Bytes broadcast(const std::uint8_t* quad) {
    float bits;
    std::memcpy(&bits, quad, kQuad);
    return _mm256_castps_si256(_mm256_set1_ps(bits));
  }

  // Widening to 32 bits takes a multiplier too, so it is done once for the whole run.
  template <int Run>
  static EDGESHIP_INLINE Sums dot(Sums sums, const Bytes* bytes, const Weights* weights) {
    __m256i pairs = _mm256_maddubs_epi16(bytes[0], weights[0]);
    UNROLLED (r, Run - 1)
      pairs = settled(_mm256_add_epi16(pairs, _mm256_maddubs_epi16(bytes[r + 1], weights[r + 1])));
    return settled(_mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
  }

  // Stops the compiler from regrouping a chain of additions into a tree, which would spill.
  static EDGESHIP_INLINE __m256i settled(__m256i value) {
    asm("" : "+x"(value));
    return value;
  }

  static EDGESHIP_INLINE __m256 scaled(Sums sums, const float* scale) {
    return _mm256_mul_ps(_mm256_cvtepi32_ps(sums), _mm256_loadu_ps(scale));
  }

  template <int Vectors>
  static EDGESHIP_INLINE void store(float* output, const Sums* sums, const float* scale) {
    UNROLLED (v, Vectors)
      _mm256_storeu_ps(output + v * kLanes, scaled(sums[v], scale + v * kLanes));
  }

  template <int Vectors>
  static EDGESHIP_INLINE void store(std::uint8_t* output, const Sums* sums, const float* scale) {
    constexpr int kLast = Vectors - 1;
    const __m256i words =
        _mm256_packs_epi32(_mm256_cvtps_epi32(scaled(sums[0], scale)),
                           _mm256_cvtps_epi32(scaled(sums[kLast], scale + kLast * kLanes)));
    const __m128i mixed =
        _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    const __m128i bytes = _mm_shuffle_epi32(mixed, _MM_SHUFFLE(3, 1, 2, 0));
    if constexpr (Vectors == 2) _mm_storeu_si128(reinterpret_cast<__m128i*>(output), bytes);
    else _mm_storeu_si64(output, bytes);
  }
};

}  // namespace

const InstructionSet kAvx2{"avx2", Avx2::kLanes, 0, choose<Avx2>};

}  // namespace edgeship
