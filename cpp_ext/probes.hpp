// Quick looks at a few of the pixels of RGB rows, for damage and for no-data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "images.hpp"

namespace edgeship {

// Lines are judged in segments, of so many pixels of a column or of a row.
struct Segments {
  std::ptrdiff_t column_px, row_px;
};

// Whether, in some band, a segment starts with 0 and has nothing but 0 and 255, or all segments of
// a row start with 255. Without that, frames/radiometry/repair.py has nothing to mend.
bool may_have_dead_lines(const Images& rows, Segments segments, int threads);

// Marks which of the pixels are black that lie `step` apart from (top, left) on.
void mark_black(const Images& rows, std::ptrdiff_t top, std::ptrdiff_t left, std::ptrdiff_t step,
                std::span<std::uint8_t> marks, int threads);

}  // namespace edgeship
