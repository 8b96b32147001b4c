#include "images.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "require.hpp"

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;
constexpr Index kRgb = 3;

void copy_square(const Images& frame, Index top, Index left, Index size, std::uint8_t* square) {
  const Index first = std::clamp<Index>(-left, 0, size);
  const Index end = std::clamp<Index>(frame.width - left, first, size);
  if (end - first < size || top < 0 || top + size > frame.height)
    std::memset(square, 0, size * size * kRgb);
  if (first == end) return;
  for (Index y = std::max<Index>(-top, 0); y < std::min(size, frame.height - top); ++y)
    std::memcpy(square + (y * size + first) * kRgb,
                frame.data + (top + y) * frame.row_pitch + (left + first) * kRgb,
                (end - first) * kRgb);
}

template <int Shrink>
void resample(const std::uint8_t* square, Index size, Index flips, std::uint8_t* chip) {
  const Index pitch = Shrink * size * kRgb;
  Index right = Shrink * kRgb, down = Shrink * pitch, origin = 0;
  if (flips & kMirrorX) origin += (size - 1) * right, right = -right;
  if (flips & kMirrorY) origin += (size - 1) * down, down = -down;
  if (flips & kTranspose) std::swap(right, down);
  for (Index y = 0; y < size; ++y)
    for (Index x = 0; x < size; ++x, chip += kRgb) {
      const std::uint8_t* from = square + origin + y * down + x * right;
      if constexpr (Shrink == 1) std::memcpy(chip, from, kRgb);
      else
        for (Index c = 0; c < kRgb; ++c)
          chip[c] = (from[c] + from[c + kRgb] + from[c + pitch] + from[c + pitch + kRgb] + 2) / 4;
    }
}

}  // namespace

void gather(const Images& frame, std::span<const Cut> cuts, Index size,
            std::span<std::uint8_t> chips) {
  const Index chip_bytes = size * size * kRgb;
  require(frame.count == 1 && frame.channels == kRgb, "chips are cut from one RGB picture");
  require(std::ssize(chips) == std::ssize(cuts) * chip_bytes, "the chips have the wrong size");
  if (chips.empty()) return;
  std::vector<std::uint8_t> square(4 * chip_bytes);
  std::uint8_t* chip = chips.data();
  for (const Cut& cut : cuts) {
    constexpr std::int64_t kFar = std::int64_t{1} << 40;
    require(std::min(cut.top, cut.left) > -kFar && std::max(cut.top, cut.left) < kFar &&
                (cut.shrink == 1 || cut.shrink == 2) && cut.flips >= 0 && cut.flips < 8,
            "a cut is out of range");
    const bool plain = cut.shrink == 1 && cut.flips == 0;
    copy_square(frame, cut.top, cut.left, cut.shrink * size, plain ? chip : square.data());
    if (!plain) (cut.shrink == 1 ? resample<1> : resample<2>)(square.data(), size, cut.flips, chip);
    chip += chip_bytes;
  }
}

}  // namespace edgeship
