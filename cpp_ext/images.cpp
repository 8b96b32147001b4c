#include "images.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#ifdef EDGESHIP_X86
#include <emmintrin.h>
#endif

#include "require.hpp"
#include "shares.hpp"
#include "vectorised.hpp"

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;
constexpr Index kRgb = 3, kBytesWorthAThread = 512 << 10, kChipBytesWorthAThread = 128 << 10;
constexpr Index kBytesAtATime = 16 << 10;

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

void join_row(const std::uint8_t* __restrict red, Index plane_pitch, Index width,
              std::uint8_t* __restrict pixels) {
  for (Index x = 0; x < width; ++x)
    for (Index band = 0; band < kRgb; ++band) pixels[x * kRgb + band] = red[band * plane_pitch + x];
}

// In place. A mean is taken at every pixel and half of them are kept, since that vectorises.
void halve(std::uint8_t* square, Index size) {
  const Index pitch = 2 * size * kRgb;
  std::vector<std::uint8_t> means(pitch);
  std::uint8_t* __restrict const row = means.data();
  for (Index y = 0; y < size; ++y) {
    const std::uint8_t *upper = square + 2 * y * pitch, *lower = upper + pitch;
    for (Index i = 0; i < pitch - kRgb; ++i)
      row[i] = (upper[i] + upper[i + kRgb] + lower[i] + lower[i + kRgb] + 2) / 4;
#pragma GCC unroll 8
    for (Index x = 0; x < size; ++x)
      std::memcpy(square + (y * size + x) * kRgb, row + 2 * x * kRgb, kRgb + 1);
  }
}

// A pixel goes as four bytes, of which the next overwrites the last; so `square` needs one spare.
void flip(const std::uint8_t* square, Index size, Index flips, std::uint8_t* chip) {
  require(flips >= 0 && flips < 8, "a cut is out of range");
  Index right = kRgb, down = size * kRgb, origin = 0;
  if (flips & kMirrorX) origin += (size - 1) * right, right = -right;
  if (flips & kMirrorY) origin += (size - 1) * down, down = -down;
  if (flips & kTranspose) std::swap(right, down);
  for (Index y = 0; y < size; ++y, chip += size * kRgb) {
    const std::uint8_t* const from = square + origin + y * down;
    if (right == kRgb) {
      std::memcpy(chip, from, size * kRgb);
      continue;
    }
#pragma GCC unroll 8
    for (Index x = 0; x < size - 1; ++x) std::memcpy(chip + x * kRgb, from + x * right, kRgb + 1);
    std::memcpy(chip + (size - 1) * kRgb, from + (size - 1) * right, kRgb);
  }
}

// `square` has room for four chips.
void cut_square(const Images& frame, const Cut& cut, Index size, std::uint8_t* square) {
  constexpr std::int64_t kFar = std::int64_t{1} << 40;
  require(std::min(cut.top, cut.left) > -kFar && std::max(cut.top, cut.left) < kFar &&
              (cut.shrink == 1 || cut.shrink == 2),
          "a cut is out of range");
  copy_square(frame, cut.top, cut.left, cut.shrink * size, square);
  if (cut.shrink == 2) halve(square, size);
}

bool is_same_square(const Cut& a, const Cut& b) {
  return a.top == b.top && a.left == b.left && a.shrink == b.shrink;
}

void copy_past_cache(const std::uint8_t* source, Index size, std::uint8_t* target) {
  Index done = 0;
#ifdef EDGESHIP_X86
  constexpr Index kLine = 64, kVector = sizeof(__m128i);
  done = std::min<Index>(size, -reinterpret_cast<std::uintptr_t>(target) % kLine);
  std::copy_n(source, done, target);
  for (const Index end = size - (size - done) % kLine; done < end; done += kVector)
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done)));
  _mm_sfence();
#endif
  std::copy(source + done, source + size, target + done);
}

}  // namespace

void gather(const Images& frame, std::span<const Cut> cuts, Index size,
            std::span<std::uint8_t> chips, int threads) {
  const Index chip_bytes = size * size * kRgb;
  require(frame.count == 1 && frame.channels == kRgb, "chips are cut from one RGB picture");
  require(std::ssize(chips) == std::ssize(cuts) * chip_bytes, "the chips have the wrong size");
  const Index workers = workers_for(std::ssize(chips), kChipBytesWorthAThread, threads);
  if (chips.empty()) return;
  in_shares(std::ssize(cuts), workers, [&](Index first, Index end) {
    std::vector<std::uint8_t> square(4 * chip_bytes);
    for (Index n = first; n < end; ++n) {
      // A candidate's flips follow each other, and share one square.
      if (n == first || !is_same_square(cuts[n], cuts[n - 1]))
        vectorised([&] { cut_square(frame, cuts[n], size, square.data()); });
      vectorised([&] { flip(square.data(), size, cuts[n].flips, &chips[n * chip_bytes]); });
    }
  });
}

void place_rows(const Images& rows, Index left, Index width, std::span<std::uint8_t> target,
                int threads, bool past_cache) {
  require(rows.count == 1 && rows.channels == kRgb, "rows come from one RGB picture");
  require(
      left >= 0 && left + rows.width <= width && std::ssize(target) == rows.height * width * kRgb,
      "the rows do not fit their target");
  const Index workers = workers_for(std::ssize(target), kBytesWorthAThread, threads);
  const Index pitch = width * kRgb, start = left * kRgb, end = start + rows.width * kRgb;
  const Index step = kBytesAtATime / (pitch + 1) + 1;
  in_shares(rows.height, workers, [&](Index first, Index last) {
    std::vector<std::uint8_t> aside(past_cache ? step * pitch : 0);
    for (Index top = first; top < last; top += step) {
      const Index count = std::min(step, last - top);
      std::uint8_t* const place = target.data() + top * pitch;
      for (Index y = 0; y < count; ++y) {
        std::uint8_t* const row = (past_cache ? aside.data() : place) + y * pitch;
        std::fill(row, row + start, 0);
        std::copy_n(rows.data + (top + y) * rows.row_pitch, end - start, row + start);
        std::fill(row + end, row + pitch, 0);
      }
      if (past_cache) copy_past_cache(aside.data(), count * pitch, place);
    }
  });
}

void interleave(const Images& planes, std::span<std::uint8_t> pixels, int threads) {
  require(planes.count == kRgb && planes.channels == 1, "there must be three planes");
  require(std::ssize(pixels) == planes.height * planes.width * kRgb,
          "the pixels are not shaped as the planes");
  in_shares(planes.height, workers_for(std::ssize(pixels), kBytesWorthAThread, threads),
            [&](Index first, Index end) {
              for (Index y = first; y < end; ++y)
                vectorised([&] {
                  join_row(planes.data + y * planes.row_pitch, planes.image_pitch, planes.width,
                           pixels.data() + y * planes.width * kRgb);
                });
            });
}

}  // namespace edgeship
