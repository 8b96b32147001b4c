// The native engine's operations on an NVIDIA GPU of compute capability 8.0 or later, with the same
// bits. edgeship/engines/gpu/network.py lays out the weights and fills in the structs.
//
// A tensor is (picture, row, column, channel) in under 2 GB. A pixel takes 4 bytes or a multiple of
// 16, and what lies past its last channel meets weights of zero.

using Byte = unsigned char;

constexpr int kThreads = 128;

#ifndef EDGESHIP_EMULATED  // cpp_ext/tests/emulated/cuda.hpp has these for a CPU

// sums (16 channels × 8 pixels) += weights (16 × 32 bytes) × pixels (32 bytes × 8), for a warp.
__device__ __forceinline__ void multiply_add(int (&sums)[4], uint4 weights, uint2 pixels) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(pixels.x),
        "r"(pixels.y));
}

template <int kBytes>
__device__ __forceinline__ void start_copy(void* shared, const void* global) {
  const unsigned target = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(global), "n"(kBytes));
}

__device__ __forceinline__ void group_copies() { asm volatile("cp.async.commit_group;"); }

template <int kLatest>
__device__ __forceinline__ void await_groups_but() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLatest) : "memory");
}

#endif

// A window's way over a batch of pictures.
struct Slide {
  int height, width, pixel_bytes;  // of the input
  int stride, top, left;           // the last two are the padding
  int rows, columns, pixels;       // of the output; `pixels` counts all its pictures
};

// The top left corner of an output pixel's window, which may lie in the padding.
struct Corner {
  int y, x, offset;

  __device__ static Corner of(const Slide& slide, unsigned pixel) {
    const unsigned line = pixel / slide.columns, picture = line / slide.rows;
    const int y = int(line - picture * slide.rows) * slide.stride - slide.top;
    const int x = int(pixel - line * slide.columns) * slide.stride - slide.left;
    return {y, x, ((int(picture) * slide.height + y) * slide.width + x) * slide.pixel_bytes};
  }

  __device__ bool is_on_input(const Slide& slide, int down, int right) const {
    return unsigned(y + down) < unsigned(slide.height) &&
           unsigned(x + right) < unsigned(slide.width);
  }
};

__device__ __forceinline__ float scaled(int sum, float scale) {
  return __fmul_rn(__int2float_rn(sum), scale);
}

__device__ __forceinline__ unsigned to_byte(float value) {
  return min(max(__float2int_rn(value), 0), 255);
}

// Where a piece of 4 or 16 bytes lies in the window.
struct alignas(8) Tap {
  short y, x;
  int channel;
};

struct Convolution {
  const Byte* input;
  void* output;
  const Tap* taps;       // [step][piece]
  const Byte* padding;   // one pixel of it
  const uint4* weights;  // [block of channels][step][tile][half step][lane]
  const int* bias;
  const float* scale;
  Slide slide;
  int steps;
  int outputs;  // in an output pixel
  int is_last;  // so it gives floats
};

// A matrix product of the weights and the windows, which are never written out. A block computes
// `kChannels` channels of 128 pixels, and takes 64 bytes of their windows at each step. The bytes
// of the next two steps are on their way to shared memory meanwhile.
template <int kPieceBytes, int kChannels>
__device__ __forceinline__ void convolve(const Convolution& layer) {
  constexpr int kPixels = 128, kStages = 3, kPieces = 64 / kPieceBytes, kWeights = 4 * kChannels;
  // A warp has so many tiles of 16 channels, for so many groups of 8 pixels.
  constexpr int kTiles = kChannels < 64 ? kChannels / 16 : 4, kGroups = kChannels > 64 ? 8 : 4;
  constexpr int kWarpsAcross = kChannels / (16 * kTiles);
  __shared__ uint4 windows[kStages][4 * kPixels], weights[kStages][kWeights];

  const Slide& slide = layer.slide;
  const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
  const int blocks_across = (layer.outputs + kChannels - 1) / kChannels;
  const int first_pixel = blockIdx.x / blocks_across * kPixels, block = blockIdx.x % blocks_across;

  // Four threads fetch each window, and each thread serves four.
  Corner corners[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    corners[i] = Corner::of(slide, min(first_pixel + 32 * i + thread / 4, slide.pixels - 1));

  const auto fetch = [&](int step, int stage) {
    if (step < layer.steps) {
      const uint4* const source = layer.weights + (block * layer.steps + step) * kWeights;
#pragma unroll
      for (int i = 0; i < kWeights; i += kThreads)
        if (kWeights >= kThreads || thread < kWeights)
          start_copy<16>(&weights[stage][i + thread], source + i + thread);
#pragma unroll
      for (int first = 0; first < kPieces; first += 4) {
        const int piece = first + thread % 4;
        const Tap tap = layer.taps[step * kPieces + piece];
        const int offset = (tap.y * slide.width + tap.x) * slide.pixel_bytes + tap.channel;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          Byte* const window = reinterpret_cast<Byte*>(&windows[stage][4 * (32 * i + thread / 4)]);
          start_copy<kPieceBytes>(window + piece * kPieceBytes,
                                  corners[i].is_on_input(slide, tap.y, tap.x)
                                      ? layer.input + (corners[i].offset + offset)
                                      : layer.padding + tap.channel);
        }
      }
    }
    group_copies();
  };

  for (int step = 0; step < kStages - 1; ++step) fetch(step, step);
  const int first_tile = warp % kWarpsAcross * kTiles, first_group = warp / kWarpsAcross * kGroups;
  int sums[kGroups][kTiles][4] = {};
  for (int step = 0, stage = 0; step < layer.steps; ++step, stage = (stage + 1) % kStages) {
    await_groups_but<kStages - 2>();
    __syncthreads();
    // A lane takes 16 neighbouring bytes of a window, and the weights are ordered to match.
    uint4 bytes[kGroups];
#pragma unroll
    for (int g = 0; g < kGroups; ++g) bytes[g] = windows[stage][32 * (first_group + g) + lane];
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const uint4* const tile = &weights[stage][64 * (first_tile + t) + lane];
      const uint4 first = tile[0], second = tile[32];
#pragma unroll
      for (int g = 0; g < kGroups; ++g) multiply_add(sums[g][t], first, {bytes[g].x, bytes[g].y});
#pragma unroll
      for (int g = 0; g < kGroups; ++g) multiply_add(sums[g][t], second, {bytes[g].z, bytes[g].w});
      if (t == 0) fetch(step + kStages - 1, (stage + kStages - 1) % kStages);
    }
  }
  __syncwarp();

  // The weights' rows are ordered so that each lane ends with neighbouring channels.
  constexpr int kOwn = 2 * kTiles;
  const int channel = block * kChannels + 16 * first_tile + lane / 4 * kOwn;
  if (channel >= layer.outputs) return;
  int bias[kOwn];
  float scale[kOwn];
#pragma unroll
  for (int c = 0; c < kOwn; ++c)
    bias[c] = layer.bias[channel + c], scale[c] = layer.scale[channel + c];
#pragma unroll
  for (int i = 0; i < 2 * kGroups; ++i) {
    const int pixel = first_pixel + 8 * (first_group + i / 2) + lane % 4 * 2 + i % 2;
    if (pixel >= slide.pixels) return;
    const int at = pixel * layer.outputs + channel;
    float values[kOwn];
#pragma unroll
    for (int c = 0; c < kOwn; ++c)
      values[c] = scaled(sums[i / 2][c / 2][c % 2 * 2 + i % 2] + bias[c], scale[c]);
    if (layer.is_last) {
#pragma unroll
      for (int c = 0; c < kOwn; ++c)
        if (channel + c < layer.outputs) static_cast<float*>(layer.output)[at + c] = values[c];
      continue;
    }
    unsigned words[2] = {};
#pragma unroll
    for (int c = 0; c < kOwn; ++c) words[c / 4] |= to_byte(values[c]) << c % 4 * 8;
    Byte* const target = static_cast<Byte*>(layer.output) + at;
    if (kOwn == 8) *reinterpret_cast<uint2*>(target) = {words[0], words[1]};
    else if (kOwn == 4) *reinterpret_cast<unsigned*>(target) = words[0];
    else *reinterpret_cast<unsigned short*>(target) = words[0];
  }
}

#define CONVOLVE(PIECE_BYTES, CHANNELS)                              \
  extern "C" __global__ void __launch_bounds__(kThreads, 2)          \
      convolve_##PIECE_BYTES##_##CHANNELS(const Convolution layer) { \
    convolve<PIECE_BYTES, CHANNELS>(layer);                          \
  }

CONVOLVE(4, 16);
CONVOLVE(4, 32);
CONVOLVE(4, 64);
CONVOLVE(16, 16);
CONVOLVE(16, 32);
CONVOLVE(16, 64);
CONVOLVE(16, 128);

// In the kernels below, a thread gives one word of the output, which is four channels.

struct Pool {
  const Byte* input;
  unsigned* output;
  Slide slide;
  int height, width;  // of the window
  float scale;        // of a sum
};

template <bool kSums>
__device__ __forceinline__ void pool(const Pool& layer) {
  const Slide& slide = layer.slide;
  const unsigned words = slide.pixel_bytes / 4, word = blockIdx.x * kThreads + threadIdx.x;
  if (word >= slide.pixels * words) return;
  const Corner corner = Corner::of(slide, word / words);
  const int first = corner.offset + int(word % words) * 4;
  unsigned totals[4] = {};
  for (int y = 0; y < layer.height; ++y)
    for (int x = 0; x < layer.width; ++x) {
      if (!corner.is_on_input(slide, y, x)) continue;
      const int at = first + (y * slide.width + x) * slide.pixel_bytes;
      const unsigned bytes = *reinterpret_cast<const unsigned*>(layer.input + at);
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const unsigned byte = bytes >> 8 * c & 255;
        totals[c] = kSums ? totals[c] + byte : max(totals[c], byte);
      }
    }
  unsigned result = 0;
#pragma unroll
  for (int c = 0; c < 4; ++c)
    result |= (kSums ? to_byte(__fmul_rn(totals[c], layer.scale)) : totals[c]) << 8 * c;
  layer.output[word] = result;
}

extern "C" __global__ void max_pool(const Pool layer) { pool<false>(layer); }
extern "C" __global__ void sum_pool(const Pool layer) { pool<true>(layer); }

struct Add {
  const unsigned *first, *second;
  unsigned* output;
  int pixels, first_words, second_words;  // an output pixel is as short as the shorter of these
  int first_factor, second_factor, offset;
};

extern "C" __global__ void add(const Add layer) {
  const unsigned words = min(layer.first_words, layer.second_words);
  const unsigned word = blockIdx.x * kThreads + threadIdx.x, pixel = word / words;
  if (pixel >= unsigned(layer.pixels)) return;
  const unsigned first = layer.first[pixel * layer.first_words + word % words];
  const unsigned second = layer.second[pixel * layer.second_words + word % words];
  unsigned result = 0;
#pragma unroll
  for (int shift = 0; shift < 32; shift += 8) {
    const int sum = int(first >> shift & 255) * layer.first_factor +
                    int(second >> shift & 255) * layer.second_factor;
    result |= unsigned(min(max((sum + layer.offset) >> 16, 0), 255)) << shift;
  }
  layer.output[word] = result;
}
