// Bringing one RGB picture to another pixel size. edgeship/frames/resampling.py makes the filter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "images.hpp"

namespace edgeship {

// Fills `means` with the rounded mean of each group of `down` × `across` pixels, at most 16 × 16.
// The last groups may be smaller.
void average(const Images& rows, std::ptrdiff_t down, std::ptrdiff_t across,
             std::span<std::uint8_t> means, int threads);

inline constexpr int kWeightBits = 11;

// For each output line, the weights of the input lines from `first` on. They add up to
// 1 << kWeightBits, and their sizes to at most twice that.
struct Taps {
  std::span<const std::int64_t> first;
  std::span<const std::int16_t> weights;
};

// These fill `pixels` with the picture filtered along its rows, or down its columns.
void filter_across(const Images& rows, Taps taps, std::span<std::uint8_t> pixels, int threads);
void filter_down(const Images& rows, Taps taps, std::span<std::uint8_t> pixels, int threads);

}  // namespace edgeship
