// The convolution kernel, written once over the primitives of an instruction set `I`:
//
//   Sums, Bytes, Weights     a vector of int32 lanes, of uint8 quads and of int8 quads
//   kLanes                   lanes in a vector
//   kSums, kVectors          a tile's accumulators, and how many of them one site may take
//   kSharesTaps              whether one broadcast should feed all three taps of a 3-wide kernel
//   kUsesRuns                whether `dot` gains from taking several quads at once
//   load, broadcast          read weights or biases; repeat one quad of activations in every lane
//   dot<Run>                 add `Run` quad products to each lane
//   store                    scale the sums, and write them as floats or as rounded, clamped bytes
//
// Lanes are output channels, so a tile is a few neighbouring sites by a few vectors of channels.
#pragma once

#include <utility>

#include "row.hpp"

#if defined(_MSC_VER)
#define EDGESHIP_INLINE __forceinline
#define EDGESHIP_APART __declspec(noinline)
#define EDGESHIP_UNROLL
#define EDGESHIP_FORGET(value)
#define EDGESHIP_PREFETCH(address)
#else
#define EDGESHIP_INLINE inline __attribute__((always_inline))
#define EDGESHIP_APART __attribute__((noinline))
// GCC keeps an array in registers only if every loop over it is unrolled in full.
#define EDGESHIP_UNROLL _Pragma("GCC unroll 32")
#define EDGESHIP_FORGET(value) asm volatile("" : "+r"(value))
#define EDGESHIP_PREFETCH(address) __builtin_prefetch(address)
#endif
#define UNROLLED(i, count) EDGESHIP_UNROLL for (int i = 0; i < (count); ++i)

namespace edgeship {

// `SiteBytes` is the shape's site_bytes where a constant saves address arithmetic, or else 0.
// With `Taps` = 3 the kernel is three sites wide, and each input is broadcast once for all three.
template <class I, int Vectors, int Run, int Taps, int SiteBytes>
struct Kernel {
  static constexpr int kVectorBytes = I::kLanes * kQuad, kCacheLine = 64;
  // Without a constant step, each site also takes a scalar register for its address.
  static constexpr int kMostSites = SiteBytes ? 16 : 8;
  static constexpr int kSites = I::kSums / Vectors < kMostSites ? I::kSums / Vectors : kMostSites;
  static constexpr bool kJoinsSites = Vectors < I::kVectors && I::kVectors % Vectors == 0;

  template <int Sites>
  static EDGESHIP_INLINE void tile(const RowShape& shape, const Row& row, std::ptrdiff_t site,
                                   int lane) {
    // A narrow tile waits for its sums and not for its loads, so it would gain nothing by sharing.
    constexpr int kTaps = Sites >= kMostSites / 2 ? Taps : 1;
    const std::ptrdiff_t step = SiteBytes ? SiteBytes : shape.site_bytes;
    const int quads = shape.quads / kTaps;
    const std::ptrdiff_t vector_pitch = std::ptrdiff_t{shape.rows} * shape.quads * kVectorBytes;
    const std::int8_t* packed = row.weights + lane / I::kLanes * vector_pitch;

    typename I::Sums sums[Sites * Vectors];
    UNROLLED (i, Sites * Vectors) sums[i] = I::load(row.bias + lane + i % Vectors * I::kLanes);

    for (int y = 0; y < shape.rows; ++y, packed += (kTaps - 1) * quads * kVectorBytes) {
      const std::uint8_t* input = row.inputs[y] + site * step;
      const std::uint8_t* const end = input + quads * kQuad;
      do {
        typename I::Weights weights[kTaps][Vectors][Run];
        UNROLLED (t, kTaps)
          UNROLLED (v, Vectors)
            UNROLLED (r, Run)
              weights[t][v][r] =
                  I::load(packed + v * vector_pitch + (t * quads + r) * kVectorBytes);

        UNROLLED (x, Sites + kTaps - 1) {
          typename I::Bytes bytes[Run];
          UNROLLED (r, Run) bytes[r] = I::broadcast(input + x * step + r * kQuad);
          UNROLLED (t, kTaps)
            UNROLLED (v, Vectors)
              if (const int i = (x - t) * Vectors + v; x >= t && x - t < Sites)
                sums[i] = I::template dot<Run>(sums[i], bytes, weights[t][v]);
        }
        input += Run * kQuad;
        packed += Run * kVectorBytes;
      } while (input != end);
    }

    // Or the compiler would keep every address of every way to store, and update them all.
    std::ptrdiff_t pitch = shape.lanes;
    EDGESHIP_FORGET(pitch);
    const std::ptrdiff_t first = site * pitch + lane;
    const float* const scale = row.scale + lane;
    if (shape.last) store<Sites>(static_cast<float*>(row.output) + first, pitch, sums, scale);
    else if (kJoinsSites && pitch == Vectors * I::kLanes)
      store_joined<Sites * Vectors>(static_cast<std::uint8_t*>(row.output) + first, sums, scale);
    else store<Sites>(static_cast<std::uint8_t*>(row.output) + first, pitch, sums, scale);
  }

  template <int Sites, class T>
  static EDGESHIP_INLINE void store(T* output, std::ptrdiff_t pitch, const typename I::Sums* sums,
                                    const float* scale) {
    UNROLLED (s, Sites) I::template store<Vectors>(output + s * pitch, sums + s * Vectors, scale);
  }

  // Narrow sites that follow each other are packed into bytes together.
  template <int Count>
  static EDGESHIP_INLINE void store_joined(std::uint8_t* output, const typename I::Sums* sums,
                                           const float* scale) {
    constexpr int kTaken = Count < I::kVectors ? Count : I::kVectors;
    I::template store<kTaken>(output, sums, scale);
    if constexpr (Count > kTaken)
      store_joined<Count - kTaken>(output + kTaken * I::kLanes, sums + kTaken, scale);
  }

  // Each width is a function of its own, so that it has all the registers to itself.
  template <int Sites>
  static EDGESHIP_APART void tiles(const RowShape& shared_shape, const Row& shared_row,
                                   std::ptrdiff_t site, std::ptrdiff_t end, int lane) {
    // Copies, since the compiler must assume that a store of bytes can change the originals.
    const RowShape shape = shared_shape;
    const Row row = shared_row;
    for (; site < end; site += Sites) {
      for (int byte = 0; byte < Sites * row.upcoming_bytes; byte += kCacheLine)
        EDGESHIP_PREFETCH(row.upcoming + site * row.upcoming_bytes + byte);
      tile<Sites>(shape, row, site, lane);
    }
  }

  // A narrow tile waits for its weights and for its own sums. So the last two share what is left.
  template <int... Narrower>
  static void convolve(const RowShape& shape, const Row& row,
                       std::integer_sequence<int, Narrower...>) {
    static constexpr decltype(&tiles<1>) kByWidth[] = {nullptr, tiles<Narrower + 1>...};
    const std::ptrdiff_t end = row.sites, count = (end + kSites - 1) / kSites;
    const std::ptrdiff_t whole = count > 1 ? (count - 2) * kSites : 0;
    const std::ptrdiff_t middle = count > 1 ? (whole + end) / 2 : 0;
    for (int lane = 0; lane < shape.lanes && end; lane += Vectors * I::kLanes) {
      if (whole) tiles<kSites>(shape, row, 0, whole, lane);
      if (middle) kByWidth[middle - whole](shape, row, whole, middle, lane);
      kByWidth[end - middle](shape, row, middle, end, lane);
    }
  }

  static void run(const RowShape& shape, const Row& row) {
    convolve(shape, row, std::make_integer_sequence<int, kSites>());
  }
};

// The sizes named here are those of a 16-channel stack on RGB, which has too little arithmetic
// for each load to hide any other work behind it.
template <class I, int Vectors, int Run>
RowKernel choose_step(const RowShape& shape) {
  if constexpr (I::kSharesTaps && Vectors == 1 && Run == 1)
    if (shape.site_bytes == 16 && shape.quads == 12) return Kernel<I, 1, 1, 3, 16>::run;
  if constexpr (Vectors * I::kLanes <= 16) {
    if (shape.site_bytes == 6) return Kernel<I, Vectors, Run, 1, 6>::run;
    if (shape.site_bytes == 12) return Kernel<I, Vectors, Run, 1, 12>::run;
    if (shape.site_bytes == 16) return Kernel<I, Vectors, Run, 1, 16>::run;
  }
  if constexpr (Vectors * I::kLanes <= 32)
    if (shape.site_bytes == 32) return Kernel<I, Vectors, Run, 1, 32>::run;
  return Kernel<I, Vectors, Run, 1, 0>::run;
}

template <class I, int Vectors = I::kVectors>
RowKernel choose(const RowShape& shape) {
  if constexpr (Vectors > 1)
    if (shape.lanes % (Vectors * I::kLanes)) return choose<I, Vectors - 1>(shape);
  if constexpr (I::kUsesRuns) {
    if (shape.run == 4) return choose_step<I, Vectors, 4>(shape);
    if (shape.run == 3) return choose_step<I, Vectors, 3>(shape);
  }
  return choose_step<I, Vectors, 1>(shape);
}

}  // namespace edgeship
