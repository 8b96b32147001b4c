// Telling the windows that have something at their centre from plain water and no-data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "images.hpp"

namespace edgeship {

// Windows of `cells` × `cells` squares of `cell_px` pixels, one square apart.
struct WindowGrid {
  std::ptrdiff_t cell_px, cells;
};

// A cell's contrast is how far its mean lies from that of its two neighbours, across or down, in
// any colour. A window has features if a cell near its centre has more than the cut-off, in levels,
// for that cell's brightness: `cutoffs` divide 0–255 evenly. Only the window's own pixels count.
//
// Clears the marks of the windows that have none. Few marks take little time.
void unmark_plain(const Images& frame, WindowGrid grid, std::span<const float> cutoffs,
                  std::span<std::uint8_t> marks, int threads);

}  // namespace edgeship
