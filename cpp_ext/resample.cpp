#include "resample.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <vector>

#include "pack.hpp"
#include "require.hpp"
#include "shares.hpp"
#include "vectorised.hpp"

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;
using Byte = std::uint8_t;

constexpr Index kRgb = 3, kMostInAGroup = 16, kPixelsWorthAThread = 100'000;
constexpr int kOne = 1 << kWeightBits;

Index workers_on(const Images& rows, Index output_bytes, int threads) {
  require(rows.count == 1 && rows.channels == kRgb, "rows come from one RGB picture");
  const Index pixels = rows.height * rows.width + output_bytes / kRgb;
  return workers_for(pixels, kPixelsWorthAThread, threads);
}

// Rounds each sum divided by `count`. The product is exact for these, and unlike a division it
// vectorises.
void store_means(const std::uint16_t* sums, Index size, int count, Byte* __restrict means) {
  const float share = 1.f / count, half = count / 2 + 0.5f;
  for (Index i = 0; i < size; ++i) means[i] = static_cast<Byte>((sums[i] + half) * share);
}

// Calls `work(count)`, with a constant for the usual counts, so that loops over them are unrolled.
template <Index... Usual>
void unrolled_for(Index count, const auto& work) {
  if (!((count == Usual && (work(std::integral_constant<Index, Usual>()), true)) || ...))
    work(count);
}

// Adds each row, times its weight, to the sums. Four at a time spare most of their loads and
// stores.
template <class Sum>
void add_rows(const Images rows, Sum* __restrict sums, const auto& weight_of) {
  for (Index top = 0; top < rows.height; top += 4)
    unrolled_for<1, 2, 3, 4>(std::min<Index>(4, rows.height - top), [=](const auto count) {
      const Byte* const __restrict first = rows.data + top * rows.row_pitch;
      for (Index i = 0; i < rows.width * kRgb; ++i) {
        Sum sum = sums[i];
        for (Index y = 0; y < count; ++y) sum += first[y * rows.row_pitch + i] * weight_of(top + y);
        sums[i] = sum;
      }
    });
}

// Down the columns first, which vectorises. Along them a pixel is added as four lanes, of which
// the next group overwrites the last. `sums` has a group to spare, which is zero.
void average_row(const Images rows, Index across, std::uint16_t* __restrict sums, Byte* means) {
  const Index size = rows.width * kRgb, whole = rows.width / across;
  std::fill_n(sums, size, 0);
  add_rows(rows, sums, [](Index) { return 1; });
  unrolled_for<2, 3, 4, 5>(across, [=](const auto count) {
    for (Index x = 0; count > 1 && x * count < rows.width; ++x) {
      std::uint64_t lanes = 0, pixel;
      for (Index i = 0; i < count; ++i) {
        std::memcpy(&pixel, sums + (x * count + i) * kRgb, sizeof pixel);
        lanes += pixel;
      }
      std::memcpy(sums + x * kRgb, &lanes, sizeof lanes);
    }
  });
  store_means(sums, whole * kRgb, rows.height * across, means);
  if (const Index rest = rows.width % across)
    store_means(sums + whole * kRgb, kRgb, rows.height * rest, means + whole * kRgb);
}

// Checks that the filter stays within the input, and returns how many weights each line has.
Index checked_tap_count(const Taps& taps, Index inputs) {
  const Index lines = std::ssize(taps.first), count = lines ? std::ssize(taps.weights) / lines : 0;
  require(lines * count == std::ssize(taps.weights), "the lines do not have as many weights each");
  for (Index line = 0; line < lines; ++line) {
    require(taps.first[line] >= 0 && taps.first[line] <= inputs - count,
            "a filter reaches past the picture");
    Index sum = 0, size = 0;
    for (const int weight : taps.weights.subspan(line * count, count))
      sum += weight, size += std::abs(weight);
    require(sum == kOne && size <= 2 * kOne, "a filter's weights do not add up to one");
  }
  return count;
}

// A pixel's bands lie in one word, so that one multiplication serves all three. Each has room for
// the filter's overshoot, and is raised so that its undershoot borrows nothing from the next.
constexpr int kFieldBits = 21, kRaise = 256;
constexpr std::uint64_t kFields = 1 | 1ull << kFieldBits | 1ull << 2 * kFieldBits;

void filter_row(const Byte* row, Index width, const Taps taps, const auto count,
                std::uint64_t* __restrict words, Byte* __restrict pixels) {
  vectorised([=] {
    for (Index x = 0; x < width; ++x) {
      const auto band = [&](int n) { return std::uint64_t{row[x * kRgb + n]} << n * kFieldBits; };
      words[x] = band(0) | band(1) | band(2);
    }
  });
  for (Index x = 0; x < std::ssize(taps.first); ++x) {
    std::uint64_t sum = (kRaise * kOne + kOne / 2) * kFields;
    for (Index i = 0; i < count; ++i) sum += words[taps.first[x] + i] * taps.weights[x * count + i];
    for (int band = 0; band < kRgb; ++band, sum >>= kFieldBits) {
      const int level = sum % (1 << kFieldBits) >> kWeightBits;
      pixels[x * kRgb + band] = static_cast<Byte>(std::clamp(level - kRaise, 0, 255));
    }
  }
}

void blend_rows(const Images rows, const std::int16_t* weights, std::int32_t* __restrict sums,
                Byte* __restrict pixels) {
  std::fill_n(sums, rows.width * kRgb, kOne / 2);
  add_rows(rows, sums, [=](Index y) { return weights[y]; });
  for (Index i = 0; i < rows.width * kRgb; ++i)
    pixels[i] = static_cast<Byte>(std::clamp(sums[i] >> kWeightBits, 0, 255));
}

Images part_of(Images rows, Index top, Index count) {
  rows.data += top * rows.row_pitch, rows.height = std::min(count, rows.height - top);
  return rows;
}

}  // namespace

void average(const Images& rows, Index down, Index across, std::span<Byte> means, int threads) {
  require(std::min(down, across) >= 1 && std::max(down, across) <= kMostInAGroup,
          "a side of a group is not within 1 to 16");
  const Index height = divide_up(rows.height, down), pitch = divide_up(rows.width, across) * kRgb;
  require(std::ssize(means) == height * pitch, "the means have the wrong size");
  in_shares(height, workers_on(rows, 0, threads), [&](Index first, Index end) {
    std::vector<std::uint16_t> sums((rows.width + 2 * across) * kRgb);
    for (Index y = first; y < end; ++y) {
      std::fill(sums.begin() + rows.width * kRgb, sums.end(), 0);
      vectorised([&] {
        average_row(part_of(rows, y * down, down), across, sums.data(), means.data() + y * pitch);
      });
    }
  });
}

void filter_across(const Images& rows, Taps taps, std::span<Byte> pixels, int threads) {
  const Index count = checked_tap_count(taps, rows.width), pitch = std::ssize(taps.first) * kRgb;
  require(std::ssize(pixels) == rows.height * pitch, "the pixels have the wrong size");
  in_shares(rows.height, workers_on(rows, std::ssize(pixels), threads),
            [&](Index first, Index end) {
              std::vector<std::uint64_t> words(rows.width);
              for (Index y = first; y < end; ++y)
                unrolled_for<4, 8, 9, 10, 12>(count, [&](const auto known) {
                  filter_row(rows.data + y * rows.row_pitch, rows.width, taps, known, words.data(),
                             pixels.data() + y * pitch);
                });
            });
}

void filter_down(const Images& rows, Taps taps, std::span<Byte> pixels, int threads) {
  const Index count = checked_tap_count(taps, rows.height), pitch = rows.width * kRgb;
  const Index height = std::ssize(taps.first);
  require(std::ssize(pixels) == height * pitch, "the pixels have the wrong size");
  in_shares(height, workers_on(rows, std::ssize(pixels), threads), [&](Index first, Index end) {
    std::vector<std::int32_t> sums(pitch);
    for (Index y = first; y < end; ++y)
      vectorised([&] {
        blend_rows(part_of(rows, taps.first[y], count), &taps.weights[y * count], sums.data(),
                   pixels.data() + y * pitch);
      });
  });
}

}  // namespace edgeship
