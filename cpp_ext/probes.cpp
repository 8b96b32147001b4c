#include "probes.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "pack.hpp"
#include "require.hpp"
#include "shares.hpp"

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;
using Byte = std::uint8_t;

constexpr Index kRgb = 3, kPixelsWorthAThread = 500'000;

// Calls `visit(n)` for each n under `count`, on as many threads as the rows are worth.
void for_each(Index count, const Images& rows, int threads, const auto& visit) {
  require(rows.count == 1 && rows.channels == kRgb, "rows come from one RGB picture");
  const Index workers = workers_for(rows.height * rows.width, kPixelsWorthAThread, threads);
  in_shares(count, workers, [&](Index first, Index end) {
    for (Index n = first; n < end; ++n) visit(n);
  });
}

bool is_dead_or_saturated(const Byte* sample, Index pitch, Index count) {
  for (Index i = 1; i < count; ++i)
    if (sample[i * pitch] != 0 && sample[i * pitch] != 255) return false;
  return true;
}

bool starts_dead_column(const Images& rows, Index y, Index segment_px) {
  const Byte *const row = rows.data + y * rows.row_pitch, *const end = row + rows.width * kRgb;
  const Index count = std::min(segment_px, rows.height - y);
  for (const Byte* at = row; (at = static_cast<const Byte*>(std::memchr(at, 0, end - at))); ++at)
    if (is_dead_or_saturated(at, rows.row_pitch, count)) return true;
  return false;
}

bool has_dead_segment(const Byte* row, Index width, Index segment_px) {
  Byte lowest[kRgb] = {255, 255, 255};
  for (Index x = 0; x < width; x += segment_px)
    for (Index band = 0; band < kRgb; ++band) {
      const Byte* const sample = row + x * kRgb + band;
      if (*sample == 0 && is_dead_or_saturated(sample, kRgb, std::min(segment_px, width - x)))
        return true;
      lowest[band] = std::min(lowest[band], *sample);
    }
  return std::ranges::max(lowest) == 255;
}

}  // namespace

bool may_have_dead_lines(const Images& rows, Segments segments, int threads) {
  require(std::min(segments.column_px, segments.row_px) >= 1, "a segment is empty");
  std::atomic<bool> found = false;
  for_each(rows.width ? rows.height : 0, rows, threads, [&](Index y) {
    if (found.load(std::memory_order_relaxed)) return;
    if ((y % segments.column_px == 0 && starts_dead_column(rows, y, segments.column_px)) ||
        has_dead_segment(rows.data + y * rows.row_pitch, rows.width, segments.row_px))
      found = true;
  });
  return found;
}

void mark_black(const Images& rows, Index top, Index left, Index step, std::span<Byte> marks,
                int threads) {
  require(std::min(top, left) >= 0 && std::max(top, left) < step, "the probes are out of range");
  const Index down = divide_up(rows.height - top, step),
              across = divide_up(rows.width - left, step);
  require(std::ssize(marks) == down * across, "the marks have the wrong size");
  for_each(down, rows, threads, [&](Index y) {
    const Byte* pixel = rows.data + (top + y * step) * rows.row_pitch + left * kRgb;
    const Index count = across, pitch = step * kRgb;
    Byte* const row = marks.data() + y * across;
    for (Index x = 0; x < count; ++x)
      row[x] = !(pixel[x * pitch] | pixel[x * pitch + 1] | pixel[x * pitch + 2]);
  });
}

}  // namespace edgeship
