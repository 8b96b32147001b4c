// Primitives for plain NEON, which every 64-bit ARM processor has.
#include "neon.hpp"

namespace edgeship {
namespace {

struct Neon : NeonBase {
  static constexpr int kSums = 12, kVectors = 2;
  static constexpr bool kUsesRuns = true;

  // Within a run, the same pairs are summed in 16 bits as with AVX2, so the same bound holds.
  template <int Run>
  static EDGESHIP_INLINE Sums dot(Sums sums, const Bytes* bytes, const Weights* weights) {
    int16x8_t low = vmull_s8(vget_low_s8(bytes[0]), vget_low_s8(weights[0]));
    int16x8_t high = vmull_high_s8(bytes[0], weights[0]);
    UNROLLED (r, Run - 1) {
      low = vmlal_s8(low, vget_low_s8(bytes[r + 1]), vget_low_s8(weights[r + 1]));
      high = vmlal_high_s8(high, bytes[r + 1], weights[r + 1]);
    }
    return vpadalq_s16(sums, vpaddq_s16(low, high));
  }
};

}  // namespace

const InstructionSet kNeon{"neon", Neon::kLanes, Neon::kOffset, choose<Neon>};

}  // namespace edgeship
