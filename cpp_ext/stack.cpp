#include "stack.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "instruction_sets.hpp"
#include "require.hpp"
#include "shares.hpp"

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;

// Wider patches push their rows out of the cache; narrower ones recompute more of their overlap.
constexpr Index kPatchWidthPx = 4096;
// Starting a thread takes about as long as convolving this much.
constexpr Index kPixelsWorthAThread = 20'000;
// A few sites too many cost less than narrow tiles at the end of a stretch.
constexpr Index kWholeTile = 4;
// Rows of pixels are fetched ahead, unless they are a chip's, or too long for the work at hand.
constexpr Index kRowsAhead = 16, kBytesWorthFetching = 1024, kMostFetchedASite = 512;
constexpr Index kMaxFieldPx = 1 << 16;

}  // namespace

// A column of windows in one picture, from some row down.
struct Stack::Patch {
  const std::uint8_t* pixels;
  Index row_pitch, columns;
  const std::uint8_t* marks;  // null if every window is wanted
  Index mark_pitch, rows, height;
};

// One thread's walk down a patch. Each layer keeps only the input rows under its kernel, in a ring,
// and asks the layer before for more as it needs them, so activations never leave the cache.
class Stack::Sweep {
 public:
  explicit Sweep(const std::vector<PackedLayer>& layers) : layers_(layers), rings_(layers.size()) {}

  void begin(const Patch& patch) {
    patch_ = patch;
    next_row_ = next_fetched_ = 0;
    Index width = patch.columns, field = 1, stride = 1;
    for (Index i = std::ssize(layers_) - 1; i >= 0; --i) {
      rings_[i].field = field, rings_[i].stride = stride;
      field = (field - 1) * layers_[i].stride + layers_[i].shape.rows;
      stride *= layers_[i].stride;
      width = prepare(i, width);
    }
    wanted_.resize(patch.columns);
    padded_logits_.resize(rings_.back().sites * layers_.back().shape.lanes);
  }

  void next_row(float* logits) {
    const PackedLayer& last = layers_.back();
    compute(std::ssize(layers_) - 1, next_row_++, padded_logits_.data());
    if (last.fold * last.outputs == last.shape.lanes)
      std::copy_n(padded_logits_.data(), patch_.columns * last.outputs, logits);
    else
      for (Index x = 0; x < patch_.columns; ++x)
        std::copy_n(&padded_logits_[x * last.shape.lanes], last.outputs, logits + x * last.outputs);
    if (patch_.marks) blank_unmarked(logits, last.outputs);
  }

 private:
  struct Ring {
    Buffer<std::uint8_t> bytes;
    std::vector<const std::uint8_t*> rows, moved;
    Index sites, row_bytes, pitch, next_row;
    bool in_place;
    Index field, stride;  // of a window, in the outputs of the layer that the ring feeds
  };

  void blank_unmarked(float* __restrict logits, Index outputs) const {
    constexpr float kNever = -std::numeric_limits<float>::infinity();
    const std::uint8_t* const marks = patch_.marks + (next_row_ - 1) * patch_.mark_pitch;
    for (Index x = 0; x < patch_.columns; ++x)
      if (!marks[x])
        for (Index i = 0; i < outputs; ++i) logits[x * outputs + i] = kNever;
  }

  // Sizes the ring that feeds a layer, and returns the width of its rows in pixels.
  Index prepare(Index index, Index output_width) {
    const PackedLayer& layer = layers_[index];
    const RowShape& shape = layer.shape;
    Ring& ring = rings_[index];
    const Index width = (output_width - 1) * layer.stride + shape.rows;
    ring.sites = divide_up(output_width, layer.fold);
    ring.row_bytes = width * layer.pixel_bytes;
    // Whole quads and sites can reach past a row's end, where their weights are zero or their
    // results unused. A ring has room for that; the caller's memory may not.
    const Index reach = (ring.sites - 1) * shape.site_bytes + shape.quads * kQuad;
    ring.in_place = index == 0 && reach == ring.row_bytes;
    ring.pitch = divide_up(reach, 64) * 64;
    if (!ring.in_place) ring.bytes.resize(ring.pitch * shape.rows);
    ring.rows.resize(shape.rows);
    ring.moved.resize(shape.rows);
    ring.next_row = 0;
    return width;
  }

  void compute(Index index, Index y, void* output) {
    const PackedLayer& layer = layers_[index];
    for (int i = 0; i < layer.shape.rows; ++i)
      rings_[index].rows[i] = input_row(index, y * layer.stride + i);
    if (patch_.marks) convolve_wanted(index, y, output);
    else convolve(index, 0, rings_[index].sites, output);
  }

  // Each stretch of the row that lies under a marked window. What lies between them stays stale,
  // and only goes into results that are blanked.
  void convolve_wanted(Index index, Index y, void* output) {
    const Ring& ring = rings_[index];
    const Index columns = patch_.columns, fold = layers_[index].fold;
    std::uint8_t* __restrict const wanted = wanted_.data();
    std::memset(wanted, 0, columns);
    const Index end_row = std::min(y / ring.stride + 1, patch_.rows);
    for (Index row = divide_up(std::max<Index>(0, y - ring.field + 1), ring.stride); row < end_row;
         ++row) {
      const std::uint8_t* const marks = patch_.marks + row * patch_.mark_pitch;
      for (Index x = 0; x < columns; ++x) wanted[x] |= marks[x];
    }
    const auto next = [&](Index from, int mark) {
      const void* const found = std::memchr(wanted + from, mark, columns - from);
      return found ? static_cast<const std::uint8_t*>(found) - wanted : columns;
    };
    Index first = 0, end = 0;
    for (Index x = next(0, 1); x < columns; x = next(x, 1)) {
      if (const Index start = x * ring.stride / fold; start > end) {
        convolve(index, first, end, output);
        first = start;
      }
      x = next(x, 0);
      end = divide_up((x - 1) * ring.stride + ring.field, fold);
      end = std::min(first + divide_up(end - first, kWholeTile) * kWholeTile, ring.sites);
    }
    convolve(index, first, end, output);
  }

  void convolve(Index index, Index first, Index end, void* output) {
    const PackedLayer& layer = layers_[index];
    const RowShape& shape = layer.shape;
    Ring& ring = rings_[index];
    for (int i = 0; i < shape.rows; ++i) ring.moved[i] = ring.rows[i] + first * shape.site_bytes;
    const Index skipped = first * shape.lanes * (shape.last ? sizeof(float) : 1);
    Row row{ring.moved.data(),
            layer.weights.data(),
            layer.bias.data(),
            layer.scale.data(),
            static_cast<char*>(output) + skipped,
            end - first};
    if (!patch_.marks) fetch_ahead(row);
    layer.convolve(shape, row);
  }

  // The first layer has too little to do to wait for its pixels, so each row of every layer fetches
  // one row of them.
  void fetch_ahead(Row& row) {
    const Index row_bytes = rings_.front().row_bytes;
    next_fetched_ = std::max(next_fetched_, last_read_ + 1);
    if (next_fetched_ > std::min(last_read_ + kRowsAhead, patch_.height - 1) ||
        row_bytes < kBytesWorthFetching || row_bytes > row.sites * kMostFetchedASite)
      return;
    row.upcoming = patch_.pixels + next_fetched_++ * patch_.row_pitch;
    row.upcoming_bytes = static_cast<int>(divide_up(row_bytes, row.sites));
  }

  const std::uint8_t* input_row(Index index, Index y) {
    Ring& ring = rings_[index];
    if (index == 0) last_read_ = y;
    if (ring.in_place) return patch_.pixels + y * patch_.row_pitch;
    std::uint8_t* const slot = ring.bytes.data() + y % std::ssize(ring.rows) * ring.pitch;
    if (y >= ring.next_row) {
      if (index == 0) std::memcpy(slot, patch_.pixels + y * patch_.row_pitch, ring.row_bytes);
      else compute(index - 1, y, slot);
      ring.next_row = y + 1;
    }
    return slot;
  }

  const std::vector<PackedLayer>& layers_;
  std::vector<Ring> rings_;
  Buffer<float> padded_logits_;
  std::vector<std::uint8_t> wanted_;
  Patch patch_{};
  Index next_row_ = 0, last_read_ = 0, next_fetched_ = 0;
};

Stack::Stack(std::span<const Layer> layers, const std::string& instruction_set) {
  const InstructionSet& set = find_instruction_set(instruction_set);
  require(!layers.empty() && layers.size() <= 256, "a stack has from 1 to 256 layers");
  channels_ = layers.front().inputs;
  for (const Layer& layer : layers) {
    const PackedLayer* previous = layers_.empty() ? nullptr : &layers_.back();
    layers_.push_back(pack(layer, previous, &layer == &layers.back(), set));
    field_ += (layer.kernel - 1) * stride_;
    stride_ *= layer.stride;
    require(std::max(field_, stride_) <= kMaxFieldPx, "the window or its stride is too large");
  }
}

Index Stack::windows(Index extent) const {
  return extent < field_ ? 0 : (extent - field_) / stride_ + 1;
}

void Stack::run(const Images& images, std::span<float> logits, int threads,
                std::span<const std::uint8_t> marks) const {
  const Index rows = windows(images.height), columns = windows(images.width);
  const Index logit_pitch = columns * outputs();
  require(images.channels == channels_, "the pictures have the wrong number of channels");
  require(std::ssize(logits) == images.count * rows * logit_pitch, "the output has the wrong size");
  require(marks.empty() || marks.size() * outputs() == logits.size(),
          "the marks have the wrong size");
  if (logits.empty()) return;

  const Index pixels = images.count * images.height * images.width;
  const Index workers = workers_for(pixels, kPixelsWorthAThread, threads);
  const Index across = std::min(columns, divide_up(images.width, kPatchWidthPx));
  // The unit of work is one row of one patch. A sweep that starts afresh must first fill its rings,
  // which costs about half a window's worth of rows.
  Shares shares(images.count * across * rows, workers, std::min(rows, field_ / stride_ / 2 + 1));
  in_parallel(workers, [&](Index worker) {
    Sweep sweep(layers_);
    Index previous = -2;
    while (const auto unit = shares.take(worker)) {
      const Index row = *unit % rows, patch = *unit / rows % across, image = *unit / rows / across;
      const Index left = columns * patch / across, right = columns * (patch + 1) / across;
      if (row == 0 || *unit != previous + 1) {
        const Index corner = (row * images.row_pitch + left * channels_) * stride_;
        const auto* own = marks.empty() ? nullptr : &marks[(image * rows + row) * columns + left];
        sweep.begin({images.data + image * images.image_pitch + corner, images.row_pitch,
                     right - left, own, columns, rows - row, images.height - row * stride_});
      }
      sweep.next_row(&logits[(image * rows + row) * logit_pitch + left * outputs()]);
      previous = *unit;
    }
  });
}

}  // namespace edgeship
