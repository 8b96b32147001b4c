// The few AVX-512 intrinsics that we use, in plain C++ after Intel's pseudocode, so that the VNNI
// path's tiling and addressing are tested on processors that cannot run it.
#pragma once

#include <emmintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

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
inline __m512 _mm512_mul_ps(__m512 a, __m512 b) { return a * b; }
inline __m512 _mm512_cvtepi32_ps(__m512i a) { return __builtin_convertvector(a, __m512); }

inline __m512i _mm512_cvtps_epi32(__m512 a) {
  __m512i rounded{};
  for (int i = 0; i < 16; ++i) rounded[i] = _mm_cvtss_si32(_mm_set_ss(a[i]));
  return rounded;
}

// Each quarter of the result has that quarter of `a` and then of `b`, saturated.
template <class Wide, class Narrow>
inline __m512i narrowed(__m512i a, __m512i b) {
  constexpr int kInQuarter = 16 / sizeof(Wide);
  using Limits = std::numeric_limits<Narrow>;
  Wide sources[2][4][kInQuarter];
  Narrow result[4][2][kInQuarter];
  std::memcpy(sources[0], &a, sizeof a), std::memcpy(sources[1], &b, sizeof b);
  for (int part = 0; part < 8; ++part)
    for (int i = 0; i < kInQuarter; ++i)
      result[part / 2][part % 2][i] =
          std::clamp<Wide>(sources[part % 2][part / 2][i], Limits::min(), Limits::max());
  return load_unaligned<__m512i>(result);
}

inline __m512i _mm512_packs_epi32(__m512i a, __m512i b) {
  return narrowed<std::int32_t, std::int16_t>(a, b);
}

inline __m512i _mm512_packus_epi16(__m512i a, __m512i b) {
  return narrowed<std::int16_t, std::uint8_t>(a, b);
}

inline __m512i _mm512_permutexvar_epi32(__m512i places, __m512i a) {
  __m512i result{};
  for (int i = 0; i < 16; ++i) result[i] = a[places[i] % 16];
  return result;
}

inline void _mm512_mask_storeu_epi32(void* to, int mask, __m512i a) {
  for (int i = 0; i < 16; ++i)
    if (const std::int32_t word = a[i]; mask >> i & 1)
      std::memcpy(static_cast<char*>(to) + 4 * i, &word, 4);
}

inline __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
  for (int i = 0; i < 16; ++i)
    for (int shift = 0; shift < 32; shift += 8)
      sums[i] += static_cast<std::uint8_t>(a[i] >> shift) * static_cast<std::int8_t>(b[i] >> shift);
  return sums;
}
