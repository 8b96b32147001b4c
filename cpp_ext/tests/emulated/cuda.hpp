// As much of CUDA as cpp_ext/cuda/ uses, on a CPU.
//
// The threads of a block are coroutines, and each runs until its next barrier. What a GPU does in
// the background is put off for as long as is allowed: a copy until it is awaited, and a warp's
// matrix products until the barrier. So a kernel that reads too early is wrong here every time.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define EDGESHIP_EMULATED
#define __device__
#define __global__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)

using std::abs, std::max, std::min;

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline struct {
  unsigned x;
} threadIdx, blockIdx;

inline float __fmul_rn(float a, float b) { return a * b; }
inline float __int2float_rn(int a) { return static_cast<float>(a); }
inline int __float2int_rn(float a) { return std::lrint(std::clamp(a, -2e9f, 2e9f)); }
inline int atomicAdd(int* total, int amount) { return (*total += amount) - amount; }

namespace emulated {

constexpr int kBlock = 128, kWarp = 32;

struct Copy {
  void* target;
  const void* source;
  int bytes, group;
};

struct Product {
  int* sums;
  uint4 weights;
  uint2 pixels;
};

struct Thread {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(64 << 10);
  std::vector<Copy> copies;
  std::vector<Product> products;
  int groups;
  bool has_ended;
};

inline Thread threads[kBlock];
inline ucontext_t scheduler;
inline std::function<void()> kernel;

// mma.m16n8k32 with signed rows and unsigned columns, in the fragments of the PTX manual.
inline void multiply(Thread* warp, std::size_t n) {
  std::int8_t rows[16][32];
  std::uint8_t columns[8][32];
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto& [sums, a, b] = warp[lane].products.at(n);
    const int group = lane / 4, k = lane % 4 * 4;
    std::memcpy(&rows[group][k], &a.x, 4), std::memcpy(&rows[group + 8][k], &a.y, 4);
    std::memcpy(&rows[group][k + 16], &a.z, 4), std::memcpy(&rows[group + 8][k + 16], &a.w, 4);
    std::memcpy(&columns[group][k], &b.x, 4), std::memcpy(&columns[group][k + 16], &b.y, 4);
  }
  for (int lane = 0; lane < kWarp; ++lane)
    for (int i = 0; i < 4; ++i) {
      int sum = 0;
      for (int k = 0; k < 32; ++k)
        sum += rows[lane / 4 + i / 2 * 8][k] * columns[lane % 4 * 2 + i % 2][k];
      warp[lane].products[n].sums[i] += sum;
    }
}

inline void run_block() {
  for (Thread& thread : threads) {
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, +[] { kernel(), threads[threadIdx.x].has_ended = true; }, 0);
    thread.copies.clear(), thread.groups = 0, thread.has_ended = false;
  }
  while (!std::ranges::all_of(threads, &Thread::has_ended)) {
    for (threadIdx.x = 0; threadIdx.x < kBlock; ++threadIdx.x)
      if (Thread& thread = threads[threadIdx.x]; !thread.has_ended)
        swapcontext(&scheduler, &thread.context);
    for (Thread* warp = threads; warp < threads + kBlock; warp += kWarp)
      for (std::size_t n = 0; n < warp->products.size(); ++n) multiply(warp, n);
    for (Thread& thread : threads) thread.products.clear();
  }
}

// Not thread-safe. Blocks run from last to first, since nothing may rely on their order.
template <class Job>
void launch(void (*entry)(Job), bool has_barriers, unsigned blocks, const void* parameters) {
  Job job;
  std::memcpy(&job, parameters, sizeof job);
  kernel = [&] { entry(job); };
  for (blockIdx.x = blocks; blockIdx.x--;)
    if (has_barriers) run_block();
    else
      for (threadIdx.x = 0; threadIdx.x < kBlock; ++threadIdx.x) entry(job);
}

}  // namespace emulated

inline void __syncthreads() {
  swapcontext(&emulated::threads[threadIdx.x].context, &emulated::scheduler);
}

inline void __syncwarp() { __syncthreads(); }

inline void multiply_add(int (&sums)[4], uint4 weights, uint2 pixels) {
  emulated::threads[threadIdx.x].products.push_back({sums, weights, pixels});
}

// Its target is spoilt at once, since a GPU may write it at any moment from now on.
template <int kBytes>
void start_copy(void* shared, const void* global) {
  if ((reinterpret_cast<std::uintptr_t>(shared) | reinterpret_cast<std::uintptr_t>(global)) %
      kBytes)
    std::abort();
  std::memset(shared, 0xAB, kBytes);
  emulated::Thread& thread = emulated::threads[threadIdx.x];
  thread.copies.push_back({shared, global, kBytes, thread.groups});
}

inline void group_copies() { ++emulated::threads[threadIdx.x].groups; }

template <int kLatest>
void await_groups_but() {
  emulated::Thread& thread = emulated::threads[threadIdx.x];
  std::erase_if(thread.copies, [&](const emulated::Copy& copy) {
    const bool is_due = copy.group < thread.groups - kLatest;
    if (is_due) std::memcpy(copy.target, copy.source, copy.bytes);
    return is_due;
  });
}
