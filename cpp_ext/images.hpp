// Pictures in the caller's memory, and the loops that copy them: as chips, rows or bands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace edgeship {

// A batch of uint8 pictures with interleaved channels, read where it lies. Pitches are in bytes.
struct Images {
  const std::uint8_t* data;
  std::ptrdiff_t count, height, width, channels;
  std::ptrdiff_t image_pitch, row_pitch;
};

// Where a chip's top left corner lies in the frame, and how the chip is made.
struct Cut {
  std::int64_t top, left;
  std::int64_t shrink;  // 1, or 2 to average four pixels into one and see twice as far
  std::int64_t flips;   // a sum of kMirrorX, kMirrorY and kTranspose, applied in that order
};

inline constexpr int kMirrorX = 1, kMirrorY = 2, kTranspose = 4;

// Fills `chips`, shaped (cuts, size, size, 3), from one RGB picture. Beyond its edges all is black.
void gather(const Images& frame, std::span<const Cut> cuts, std::ptrdiff_t size,
            std::span<std::uint8_t> chips, int threads);

// Fills `target`, whose rows are wider than the picture's, with the picture from column `left` on
// and with black on both sides. `past_cache` is for rows that a GPU will fetch, which it does five
// times faster from memory than from the cores' caches.
void place_rows(const Images& rows, std::ptrdiff_t left, std::ptrdiff_t width,
                std::span<std::uint8_t> target, int threads, bool past_cache);

// Fills `pixels`, shaped (height, width, 3), from three pictures of one channel each.
void interleave(const Images& planes, std::span<std::uint8_t> pixels, int threads);

}  // namespace edgeship
