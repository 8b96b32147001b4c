// Primitives in plain C++, for any processor.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernel.hpp"

namespace edgeship {
namespace {

struct Portable {
  static constexpr int kLanes = 8, kSums = 4, kVectors = 1;
  static constexpr bool kSharesTaps = true, kUsesRuns = false;
  using Sums = std::array<std::int32_t, kLanes>;
  using Bytes = const std::uint8_t*;
  using Weights = const std::int8_t*;

  static Sums load(const std::int32_t* bias) {
    Sums sums;
    std::copy_n(bias, kLanes, sums.begin());
    return sums;
  }
  static Weights load(const std::int8_t* weights) { return weights; }
  static Bytes broadcast(const std::uint8_t* quad) { return quad; }

  template <int Run>
  static Sums dot(Sums sums, const Bytes* bytes, const Weights* weights) {
    for (int lane = 0; lane < kLanes; ++lane)
      for (int i = 0; i < kQuad; ++i) sums[lane] += bytes[0][i] * weights[0][lane * kQuad + i];
    return sums;
  }

  template <int Vectors>
  static void store(float* output, const Sums* sums, const float* scale) {
    for (int lane = 0; lane < kLanes; ++lane)
      output[lane] = static_cast<float>(sums[0][lane]) * scale[lane];
  }

  template <int Vectors>
  static void store(std::uint8_t* output, const Sums* sums, const float* scale) {
    float scaled[kLanes];
    store<Vectors>(scaled, sums, scale);
    for (int lane = 0; lane < kLanes; ++lane)
      output[lane] = static_cast<std::uint8_t>(std::rint(std::clamp(scaled[lane], 0.f, 255.f)));
  }
};

}  // namespace

const InstructionSet kPortable{"portable", Portable::kLanes, 0, choose<Portable>};

}  // namespace edgeship
