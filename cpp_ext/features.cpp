#include "features.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "require.hpp"
#include "shares.hpp"

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;
using Sums = std::vector<std::int16_t>;

constexpr Index kRgb = 3, kMaxCellPx = 8, kPixelsWorthAThread = 300'000;
// No hull is thinner than two rows, and the other half of the picture need not be read.
constexpr Index kRowStep = 2;
// One window by itself takes as long as this many do row by row.
constexpr Index kLoneWindowCost = 32;

// The cells between a window's edge and its centre.
Index rim_of(Index cells) { return std::max<Index>(1, 3 * cells / 10); }

// Finds the cells with contrast, one row of cells after another.
template <Index CellPx>
class Cells {
 public:
  Cells(const Images& frame, std::span<const float> cutoffs)
      : frame_(frame), count_(frame.width / CellPx), columns_(count_ * CellPx * kRgb + 1) {
    for (Sums& sums : rows_) sums.resize(count_ * kRgb + 1);
    contrasts_.resize(count_ * kRgb);
    for (Index level = 0; level < 256; ++level)
      limits_[level] = static_cast<int>(2 * kSamples * cutoffs[level * std::ssize(cutoffs) / 256]);
  }

  // Goes on with another picture of the same width and pitch.
  void move_to(const std::uint8_t* pixels) { frame_.data = pixels, next_ = 0; }

  // Rows must come in order, and have a row of cells above and below them.
  void mark(Index row, std::uint8_t* marks) {
    for (next_ = std::max(next_, row - 1); next_ <= row + 1; ++next_) add_up(next_);
    const std::int16_t *above = sums(row - 1), *own = sums(row), *below = sums(row + 1);
    std::int16_t* const contrasts = contrasts_.data();
    const Index count = count_;
    const auto size = [](std::int16_t x) { return std::max<std::int16_t>(x, -x); };
    for (Index i = kRgb; i < (count - 1) * kRgb; ++i)
      contrasts[i] = std::max(size(2 * own[i] - above[i] - below[i]),
                              size(2 * own[i] - own[i - kRgb] - own[i + kRgb]));
    for (Index x = 1; x < count - 1; ++x) {
      const std::int16_t *colour = own + x * kRgb, *contrast = contrasts + x * kRgb;
      const unsigned total = colour[0] + colour[1] + colour[2];
      marks[x] = std::max({contrast[0], contrast[1], contrast[2]}) >
                 limits_[total / unsigned{kRgb * kSamples}];
    }
  }

 private:
  static constexpr Index kSamples = CellPx * CellPx / kRowStep;

  std::int16_t* sums(Index row) { return rows_[row % 3].data(); }

  // Down the columns first and then along them, since both vectorise. A pixel is added as four
  // lanes, of which the next cell overwrites the last.
  void add_up(Index row) {
    const Index pitch = frame_.row_pitch, count = count_;
    const std::uint8_t* const pixels = frame_.data + row * CellPx * pitch;
    std::int16_t* __restrict const columns = columns_.data();
    for (Index i = 0; i < count * CellPx * kRgb; ++i) {
      std::int16_t sum = 0;
      for (Index y = 1; y < CellPx; y += kRowStep) sum += pixels[y * pitch + i];
      columns[i] = sum;
    }
    std::int16_t* const cells = sums(row);
    for (Index x = 0; x < count; ++x) {
      std::uint64_t lanes = 0, pixel;
      for (Index i = 0; i < CellPx; ++i) {
        std::memcpy(&pixel, columns + (x * CellPx + i) * kRgb, sizeof pixel);
        lanes += pixel;
      }
      std::memcpy(cells + x * kRgb, &lanes, sizeof lanes);
    }
  }

  Images frame_;
  Index count_, next_ = 0;
  Sums columns_, contrasts_;
  std::array<Sums, 3> rows_;
  std::array<int, 256> limits_;
};

template <Index CellPx>
void row_by_row(const Images& frame, Index cells, std::span<const float> cutoffs, Index first,
                Index end, std::uint8_t* marks) {
  const Index rim = rim_of(cells), centre = cells - 2 * rim;
  const Index across = frame.width / CellPx, columns = across - cells + 1;
  Cells<CellPx> finder(frame, cutoffs);
  std::vector<std::uint8_t> ring(centre * across), any(across), busy(columns);
  const auto add = [](std::uint8_t* __restrict to, const std::uint8_t* from, Index count) {
    for (Index x = 0; x < count; ++x) to[x] |= from[x];
  };
  for (Index row = first + rim; row < end + rim + centre - 1; ++row) {
    finder.mark(row, &ring[row % centre * across]);
    if (const Index window = row - rim - centre + 1; window >= first) {
      std::ranges::fill(any, 0);
      std::ranges::fill(busy, 0);
      for (Index i = 0; i < centre; ++i) add(any.data(), &ring[i * across], across);
      for (Index i = 0; i < centre; ++i) add(busy.data(), &any[rim + i], columns);
      std::ranges::transform(busy, std::span(marks + window * columns, columns),
                             marks + window * columns, std::bit_and{});
    }
  }
}

template <Index CellPx>
void one_by_one(const Images& frame, Index cells, std::span<const float> cutoffs, Index first,
                Index end, std::uint8_t* marks) {
  const Index rim = rim_of(cells), centre = cells - 2 * rim;
  const Index columns = frame.width / CellPx - cells + 1;
  Images middle = frame;  // a window's centre, and the cells next to it
  middle.width = (centre + 2) * CellPx;
  Cells<CellPx> finder(middle, cutoffs);
  std::vector<std::uint8_t> busy(centre + 2);
  std::uint8_t *mark = marks + first * columns, *const last = marks + end * columns;
  for (; (mark = static_cast<std::uint8_t*>(std::memchr(mark, 1, last - mark))); ++mark) {
    const Index top = (mark - marks) / columns + rim - 1, left = (mark - marks) % columns + rim - 1;
    finder.move_to(frame.data + (top * frame.row_pitch + left * kRgb) * CellPx);
    *mark = 0;
    for (Index row = 1; row <= centre && !*mark; ++row) {
      finder.mark(row, busy.data());
      *mark = std::ranges::max(busy);
    }
  }
}

}  // namespace

void unmark_plain(const Images& frame, WindowGrid grid, std::span<const float> cutoffs,
                  std::span<std::uint8_t> marks, int threads) {
  require(frame.count == 1 && frame.channels == kRgb, "features are found in one RGB picture");
  require((grid.cell_px == 4 || grid.cell_px == kMaxCellPx) && grid.cells >= 3,
          "a window has at least three cells of 4 or 8 pixels");
  require(!cutoffs.empty() && cutoffs.size() <= 256 &&
              std::ranges::all_of(cutoffs, [](float c) { return c >= 0 && c <= 255; }),
          "there are from 1 to 256 cut-offs, each within 0 to 255");
  const auto windows = [&](Index px) {
    return std::max<Index>(0, px / grid.cell_px - grid.cells + 1);
  };
  const Index rows = windows(frame.height);
  require(std::ssize(marks) == rows * windows(frame.width), "the marks have the wrong size");
  if (marks.empty()) return;
  const Index alone = kLoneWindowCost * std::accumulate(marks.begin(), marks.end(), Index{0});
  const Index work = std::min(alone, std::ssize(marks)) * grid.cell_px * grid.cell_px;
  const Index workers = workers_for(work, kPixelsWorthAThread, threads);
  auto sift = grid.cell_px == 4 ? row_by_row<4> : row_by_row<kMaxCellPx>;
  if (alone < std::ssize(marks)) sift = grid.cell_px == 4 ? one_by_one<4> : one_by_one<kMaxCellPx>;
  in_shares(rows, workers, [&](Index first, Index end) {
    sift(frame, grid.cells, cutoffs, first, end, marks.data());
  });
}

}  // namespace edgeship
