// The few AVX-512 intrinsics that we use, in plain C++ after Intel's pseudocode, so that the VNNI
// path's tiling and addressing are tested on processors that cannot run it.
#pragma once

#include <emmintrin.h>

#include <cstdint>
#include <cstring>

using __m512i = std::int32_t __attribute__((vector_size(64)));
using __m512 = float __attribute__((vector_size(64)));

template <class Vector>
inline Vector load_unaligned(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

inline __m512i _mm512_loadu_si512(const void* from) { return load_unaligned<__m512i>(from); }
inline __m512 _mm512_loadu_ps(const void* from) { return load_unaligned<__m512>(from); }
inline void _mm512_storeu_ps(void* to, __m512 a) { std::memcpy(to, &a, sizeof a); }
inline __m512i _mm512_setzero_si512() { return __m512i{}; }
inline __m512i _mm512_broadcastd_epi32(__m128i a) { return __m512i{} + _mm_cvtsi128_si32(a); }
inline __m512i _mm512_max_epi32(__m512i a, __m512i b) { return a > b ? a : b; }
inline __m512 _mm512_mul_ps(__m512 a, __m512 b) { return a * b; }
inline __m512 _mm512_cvtepi32_ps(__m512i a) { return __builtin_convertvector(a, __m512); }

inline __m512i _mm512_cvtps_epi32(__m512 a) {
  __m512i rounded{};
  for (int i = 0; i < 16; ++i) rounded[i] = _mm_cvtss_si32(_mm_set_ss(a[i]));
  return rounded;
}

inline __m128i _mm512_cvtusepi32_epi8(__m512i a) {
  std::uint8_t bytes[16];
  for (int i = 0; i < 16; ++i) bytes[i] = static_cast<std::uint32_t>(a[i]) > 255 ? 255 : a[i];
  return load_unaligned<__m128i>(bytes);
}

inline __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
  for (int i = 0; i < 16; ++i)
    for (int shift = 0; shift < 32; shift += 8)
      sums[i] += static_cast<std::uint8_t>(a[i] >> shift) * static_cast<std::int8_t>(b[i] >> shift);
  return sums;
}
