// Prints the most INT8 products that one x86 core can add up, in GMAC/s, with nothing but registers
// to read. benchmarks/peers.py builds it for the instruction set that it is timing.
#include <immintrin.h>

#include <chrono>
#include <cstdio>

#if defined(__AVX512VNNI__)
using Vector = __m512i;
constexpr int kProducts = 64;
Vector add_products(Vector sums, Vector bytes, Vector weights) {
  return _mm512_dpbusd_epi32(sums, bytes, weights);
}
#else
// Four multiplications for each widening, which is the best that the kernel's weights allow.
using Vector = __m256i;
constexpr int kProducts = 4 * 32;
Vector add_products(Vector sums, Vector bytes, Vector weights) {
  Vector pairs = _mm256_maddubs_epi16(bytes, weights);
  for (int i = 1; i < 4; ++i) {
    asm volatile("" : "+v"(bytes));
    pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(bytes, weights));
  }
  return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
#endif

int main() {
  constexpr long kRounds = 2'000'000, kChains = 10;
  Vector sums[kChains] = {}, bytes = {0x1234567, 89, 0x7654321, 98}, weights = bytes >> 1;
  const auto start = std::chrono::steady_clock::now();
  for (long round = 0; round < kRounds; ++round) {
#pragma GCC unroll 16
    for (Vector& sum : sums) {
      asm volatile("" : "+v"(bytes), "+v"(sum));  // or the compiler would work it out only once
      sum = add_products(sum, bytes, weights);
    }
  }
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
  std::printf("%f\n", kRounds * kChains * kProducts / spent.count() / 1e9);
}
