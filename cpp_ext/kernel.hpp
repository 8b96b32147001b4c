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

#include "row.hpp"

#if defined(_MSC_VER)
#define EDGESHIP_INLINE __forceinline
#define EDGESHIP_APART __declspec(noinline)
#define EDGESHIP_UNROLL
#else
#define EDGESHIP_INLINE inline __attribute__((always_inline))
#define EDGESHIP_APART __attribute__((noinline))
// GCC keeps an array in registers only if every loop over it is unrolled in full.
#define EDGESHIP_UNROLL _Pragma("GCC unroll 32")
#endif
#define UNROLLED(i, count) EDGESHIP_UNROLL for (int i = 0; i < (count); ++i)

namespace edgeship {

// `SiteBytes` is the shape's site_bytes where a constant saves address arithmetic, or else 0.
// With `Taps` = 3 the kernel is three sites wide, and each input is broadcast once for all three.
template <class I, int Vectors, int Run, int Taps, int SiteBytes>
struct Kernel {
  static constexpr int kVectorBytes = I::kLanes * kQuad;

  template <int Sites>
  static EDGESHIP_INLINE void tile(const RowShape& shape, const Row& row, std::ptrdiff_t site,
                                   int lane) {
    const std::ptrdiff_t step = SiteBytes ? SiteBytes : shape.site_bytes;
    const int quads = shape.quads / Taps;
    const std::ptrdiff_t vector_pitch = std::ptrdiff_t{shape.rows} * shape.quads * kVectorBytes;
    const std::int8_t* packed = row.weights + lane / I::kLanes * vector_pitch;

    typename I::Sums sums[Sites][Vectors];
    UNROLLED (s, Sites)
      UNROLLED (v, Vectors) sums[s][v] = I::load(row.bias + lane + v * I::kLanes);

    for (int y = 0; y < shape.rows; ++y, packed += (Taps - 1) * quads * kVectorBytes) {
      const std::uint8_t* input = row.inputs[y] + site * step;
      const std::uint8_t* const end = input + quads * kQuad;
      do {
        typename I::Weights weights[Taps][Vectors][Run];
        UNROLLED (t, Taps)
          UNROLLED (v, Vectors)
            UNROLLED (r, Run)
              weights[t][v][r] =
                  I::load(packed + v * vector_pitch + (t * quads + r) * kVectorBytes);

        UNROLLED (x, Sites + Taps - 1) {
          typename I::Bytes bytes[Run];
          UNROLLED (r, Run) bytes[r] = I::broadcast(input + x * step + r * kQuad);
          UNROLLED (t, Taps)
            UNROLLED (v, Vectors)
              if (x >= t && x - t < Sites)
                sums[x - t][v] = I::template dot<Run>(sums[x - t][v], bytes, weights[t][v]);
        }
        input += Run * kQuad;
        packed += Run * kVectorBytes;
      } while (input != end);
    }

    const std::ptrdiff_t pitch = shape.lanes, first = site * pitch + lane;
    const float* const scale = row.scale + lane;
    if (shape.last) store(static_cast<float*>(row.output) + first, pitch, sums, scale);
    else store(static_cast<std::uint8_t*>(row.output) + first, pitch, sums, scale);
  }

  template <int Sites, class T>
  static EDGESHIP_INLINE void store(T* output, std::ptrdiff_t pitch,
                                    const typename I::Sums (&sums)[Sites][Vectors],
                                    const float* scale) {
    UNROLLED (s, Sites) I::template store<Vectors>(output + s * pitch, sums[s], scale);
  }

  // Whole tiles first, then ever narrower ones for what is left of the row. Each width is a
  // function of its own, so that it has all the registers to itself.
  template <int Sites>
  static EDGESHIP_APART void tiles(const RowShape& shared_shape, const Row& shared_row,
                                   std::ptrdiff_t site, int lane) {
    // Copies, since the compiler must assume that a store of bytes can change the originals.
    const RowShape shape = shared_shape;
    const Row row = shared_row;
    for (; site + Sites <= row.sites; site += Sites) tile<Sites>(shape, row, site, lane);
    if constexpr (Sites > 1)
      if (site < row.sites) tiles<(Sites + 1) / 2>(shared_shape, shared_row, site, lane);
  }

  static void convolve(const RowShape& shape, const Row& row) {
    // Without a constant step, each site also takes a scalar register for its address.
    constexpr int kSites = !SiteBytes && I::kSums / Vectors > 8 ? 8 : I::kSums / Vectors;
    for (int lane = 0; lane < shape.lanes; lane += Vectors * I::kLanes)
      tiles<kSites>(shape, row, 0, lane);
  }
};

// The sizes named here are those of a 16-channel stack on RGB, which has too little arithmetic
// for each load to hide any other work behind it.
template <class I, int Vectors, int Run>
RowKernel choose_step(const RowShape& shape) {
  if constexpr (I::kSharesTaps && Vectors == 1 && Run == 1)
    if (shape.site_bytes == 16 && shape.quads == 12) return Kernel<I, 1, 1, 3, 16>::convolve;
  switch (shape.site_bytes) {
    case 12: return Kernel<I, Vectors, Run, 1, 12>::convolve;
    case 16: return Kernel<I, Vectors, Run, 1, 16>::convolve;
    case 32: return Kernel<I, Vectors, Run, 1, 32>::convolve;
    default: return Kernel<I, Vectors, Run, 1, 0>::convolve;
  }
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
