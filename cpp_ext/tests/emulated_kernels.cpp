// The GPU's kernels as a library for a CPU, from which tests/support/gpu_stand_in.py launches them.
#include "emulated/cuda.hpp"

namespace layers {
#include "../cuda/layers.cu"
}
namespace pictures {
#include "../cuda/pictures.cu"
}

#define EXPORT(FILE, NAME, HAS_BARRIERS)                                   \
  extern "C" void launch_##NAME(unsigned blocks, const void* parameters) { \
    emulated::launch(FILE::NAME, HAS_BARRIERS, blocks, parameters);        \
  }                                                                        \
  extern "C" const int size_##NAME = size_of(FILE::NAME);

template <class Job>
constexpr int size_of(void (*)(Job)) {
  return sizeof(Job);
}

EXPORT(layers, convolve_4_16, true)
EXPORT(layers, convolve_4_32, true)
EXPORT(layers, convolve_4_64, true)
EXPORT(layers, convolve_16_16, true)
EXPORT(layers, convolve_16_32, true)
EXPORT(layers, convolve_16_64, true)
EXPORT(layers, convolve_16_128, true)
EXPORT(layers, max_pool, false)
EXPORT(layers, sum_pool, false)
EXPORT(layers, add, false)
EXPORT(pictures, gather, false)
EXPORT(pictures, sift, false)
EXPORT(pictures, find_peaks, false)
