// A layer's integer weights, checked and rearranged for one instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <vector>

#include "row.hpp"

namespace edgeship {

// With weights this small, two products fit in 16 bits, and AVX2 gives the same sums as VNNI.
inline constexpr int kMaxWeight = 63;
inline constexpr std::ptrdiff_t kMaxFanIn = 1 << 22;

struct Layer {
  int kernel, stride, inputs, outputs;
  std::span<const std::int8_t> weights;  // [y][x][input][output], as Keras has them
  std::span<const std::int32_t> bias;
  std::span<const float> scale;
};

// A vector load that straddles two cache lines costs double.
template <class T>
struct CacheAligned {
  using value_type = T;
  static constexpr std::align_val_t kLine{64};
  CacheAligned() = default;
  template <class U>
  CacheAligned(const CacheAligned<U>&) {}
  T* allocate(std::size_t count) { return static_cast<T*>(operator new(count * sizeof(T), kLine)); }
  void deallocate(T* block, std::size_t) { operator delete(block, kLine); }
  bool operator==(const CacheAligned&) const = default;
};

template <class T>
using Buffer = std::vector<T, CacheAligned<T>>;

struct PackedLayer {
  int stride, outputs;
  int pixel_bytes;  // of the input, with its padding channels
  int fold;         // output pixels in a site
  RowShape shape;
  RowKernel convolve;
  Buffer<std::int8_t> weights;
  Buffer<std::int32_t> bias;
  Buffer<float> scale;
};

// `previous` is null for the layer that reads the picture.
PackedLayer pack(const Layer& layer, const PackedLayer* previous, bool last,
                 const InstructionSet& instruction_set);

constexpr std::ptrdiff_t divide_up(std::ptrdiff_t amount, std::ptrdiff_t unit) {
  return (amount + unit - 1) / unit;
}

}  // namespace edgeship
