// Primitives for NEON with the dot-product extension: Jetson Orin, Raspberry Pi 5.
#include "neon.hpp"

namespace edgeship {
namespace {

struct NeonDot : NeonBase {
  static constexpr int kSums = 20, kVectors = 4;
  static constexpr bool kUsesRuns = false;

  template <int Run>
  static EDGESHIP_INLINE Sums dot(Sums sums, const Bytes* bytes, const Weights* weights) {
    return vdotq_s32(sums, bytes[0], weights[0]);
  }
};

}  // namespace

const InstructionSet kNeonDot{"neon-dot", NeonDot::kLanes, NeonDot::kOffset, choose<NeonDot>};

}  // namespace edgeship
