#include "network.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>

#include "instruction_sets.hpp"
#include "require.hpp"
#include "shares.hpp"
#include "vectorised.hpp"

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;
using Byte = std::uint8_t;

constexpr int kMaxSide = 4096, kAddShift = 16;
constexpr int kMaxFactor = 1 << 22;  // so that two terms fit in 32 bits
constexpr Index kMaxTensorBytes = 1 << 28;
// A few chips go through each layer together, so that its weights are fetched once for them all.
constexpr Index kMostChipsAPass = 16, kPassBytes = 2 << 20;
// The patches that are gathered for one call of the kernel stay in the cache. Their count is a
// multiple of every instruction set's tile.
constexpr Index kPatchBytes = 96 << 10, kWholeTiles = 24;
// Rows are copied in whole pieces of this size, so every buffer has one to spare.
constexpr Index kPiece = 32;

Shape slid(const Shape& input, const Window& window, int channels) {
  const auto [height, width, stride, top, left, bottom, right] = window;
  require(std::min({height, width, stride}) >= 1 && std::max({height, width, stride}) <= kMaxSide,
          "a window or its stride is not within 1 to 4096");
  require(std::min({top, left, bottom, right}) >= 0 && std::max(top, bottom) < height &&
              std::max(left, right) < width,
          "the padding is negative, or as large as the window");
  const int rows = input.height + top + bottom, columns = input.width + left + right;
  require(rows >= height && columns >= width, "a window is larger than its input");
  return {(rows - height) / stride + 1, (columns - width) / stride + 1, channels};
}

// It may read and write up to a piece past the end. For a few bytes, that is faster than memcpy.
Byte* copy_pieces(const Byte* from, Index count, Byte* to) {
  if (count > 16 * kPiece) std::memcpy(to, from, count);
  else
    for (Index i = 0; i < count; i += kPiece) std::memcpy(to + i, from + i, kPiece);
  return to + count;
}

// The part of a window that lies on its input, as offsets from the window's corner.
struct Overlap {
  Index top, left, first_row, end_row, first_column, end_column;

  Overlap(const Shape& input, const Window& window, Index y, Index x)
      : top(y * window.stride - window.top),
        left(x * window.stride - window.left),
        first_row(std::max<Index>(0, -top)),
        end_row(std::min<Index>(window.height, input.height - top)),
        first_column(std::max<Index>(0, -left)),
        end_column(std::min<Index>(window.width, input.width - left)) {}

  const Byte* pixel(const Byte* tensor, const Shape& input, Index row, Index column) const {
    return tensor + ((top + row) * input.width + left + column) * input.channels;
  }
};

}  // namespace

// One thread's buffers, and its way through the steps with a few chips at a time.
class Network::Pass {
 public:
  Pass(const Network& network, Index most_chips) : network_(network) {
    for (const Index bytes : network.buffer_bytes_)
      buffers_.emplace_back(most_chips * bytes + kPiece);
  }

  void run(const Images& chips, Index first, Index count, float* logits) {
    count_ = count, logits_ = logits;
    Byte* row = data(0);
    for (Index chip = first; chip < first + count; ++chip)
      for (Index y = 0; y < chips.height; ++y)
        row = std::copy_n(chips.data + chip * chips.image_pitch + y * chips.row_pitch,
                          chips.width * chips.channels, row);
    for (Index i = 0; i < std::ssize(network_.steps_); ++i)
      std::visit([&](const auto& step) { vectorised([&] { compute(step, i + 1); }); },
                 network_.steps_[i]);
  }

 private:
  Byte* data(Index tensor) { return buffers_[network_.tensors_[tensor].buffer].data(); }
  const Shape& shape(Index tensor) const { return network_.tensors_[tensor].shape; }

  // Calls `visit(a chip's input, the window's overlap)` for each output pixel, in order.
  void slide(Index source, const Window window, Index target, const auto& visit) {
    const Shape input = shape(source), output = shape(target);
    const Byte* const first = data(source);
    for (Index chip = 0; chip < count_; ++chip)
      for (Index y = 0; y < output.height; ++y)
        for (Index x = 0; x < output.width; ++x)
          visit(first + chip * input.size(), Overlap(input, window, y, x));
  }

  // Each window is gathered into a patch, which the kernel takes as one pixel of many channels.
  void compute(const PackedConvolution& step, Index target) {
    const PackedLayer& layer = step.layer;
    const Shape input = shape(step.source);
    const Index pitch = layer.shape.site_bytes, row_bytes = step.window.width * input.channels;
    const Index most = std::max<Index>(1, kPatchBytes / pitch / kWholeTiles) * kWholeTiles;
    if (const Index bytes = most * pitch + kPiece; std::ssize(patches_) < bytes)
      patches_.resize(bytes);
    const Byte* const padding = step.padding.data();
    const Index height = step.window.height;
    Index done = 0, waiting = 0;
    slide(step.source, step.window, target, [&](const Byte* chip, const Overlap& on) {
      Byte* patch = patches_.data() + waiting * pitch;
      const Index before = on.first_column * input.channels, end = on.end_column * input.channels;
      for (Index row = 0; row < on.first_row; ++row) patch = copy_pieces(padding, row_bytes, patch);
      for (Index row = on.first_row; row < on.end_row; ++row, patch += row_bytes) {
        if (before) copy_pieces(padding, before, patch);
        copy_pieces(on.pixel(chip, input, row, on.first_column), end - before, patch + before);
        if (end < row_bytes) copy_pieces(padding, row_bytes - end, patch + end);
      }
      for (Index row = on.end_row; row < height; ++row)
        patch = copy_pieces(padding, row_bytes, patch);
      if (++waiting == most) multiply(layer, done, most, target), done += most, waiting = 0;
    });
    multiply(layer, done, waiting, target);
  }

  void multiply(const PackedLayer& layer, Index first, Index sites, Index target) {
    if (layer.shape.last) multiply(layer, sites, logits_ + first * layer.outputs);
    else multiply(layer, sites, data(target) + first * layer.outputs);
  }

  // The kernel writes whole vectors. Where the channels do not fill them, the rest is dropped.
  template <class T>
  void multiply(const PackedLayer& layer, Index sites, T* output) {
    const Index lanes = layer.shape.lanes, bytes = layer.outputs * sizeof(T);
    const bool fits = lanes == layer.outputs;
    if (!fits) wide_.resize(sites * lanes);
    const Byte* const patches = patches_.data();
    layer.convolve(layer.shape,
                   {&patches, layer.weights.data(), layer.bias.data(), layer.scale.data(),
                    fits ? static_cast<void*>(output) : wide_.data(), sites});
    const T* const wide = reinterpret_cast<const T*>(wide_.data());
    for (Index site = 0; !fits && site < sites; ++site)
      std::memcpy(output + site * layer.outputs, wide + site * lanes, bytes);
  }

  void compute(const MaxPool& pool, Index target) {
    const Shape input = shape(pool.source);
    Byte* output = data(target);
    slide(pool.source, pool.window, target, [&](const Byte* chip, const Overlap& on) {
      std::fill_n(output, input.channels, 0);
      fold(chip, input, on, output, [](Byte a, Byte b) { return std::max(a, b); });
      output += input.channels;
    });
  }

  void compute(const SumPool& pool, Index target) {
    const Shape input = shape(pool.source);
    Byte* output = data(target);
    std::vector<std::uint32_t> sums;
    slide(pool.source, pool.window, target, [&](const Byte* chip, const Overlap& on) {
      sums.assign(input.channels, 0);
      fold(chip, input, on, sums.data(), std::plus<std::uint32_t>());
      for (const std::uint32_t sum : sums)
        *output++ =
            static_cast<Byte>(std::rint(std::min(static_cast<float>(sum) * pool.scale, 255.f)));
    });
  }

  template <class T>
  static void fold(const Byte* chip, const Shape input, const Overlap& on, T* __restrict totals,
                   const auto& join) {
    for (Index row = on.first_row; row < on.end_row; ++row)
      for (Index column = on.first_column; column < on.end_column; ++column) {
        const Byte* const pixel = on.pixel(chip, input, row, column);
        for (Index i = 0; i < input.channels; ++i) totals[i] = join(totals[i], pixel[i]);
      }
  }

  void compute(const Add add, Index target) {
    const Byte *const first = data(add.first), *const second = data(add.second);
    Byte* __restrict const output = data(target);
    const Index size = count_ * shape(target).size();
    const std::int32_t offset = (1 << (kAddShift - 1)) - add.first_zero * add.first_factor -
                                add.second_zero * add.second_factor;
    for (Index i = 0; i < size; ++i) {
      const std::int32_t sum = first[i] * add.first_factor + second[i] * add.second_factor;
      const auto level = static_cast<std::int16_t>((sum + offset) >> kAddShift);
      output[i] = static_cast<Byte>(std::clamp<std::int16_t>(level, 0, 255));
    }
  }

  const Network& network_;
  std::vector<Buffer<Byte>> buffers_;
  Buffer<Byte> patches_;
  Buffer<float> wide_;
  Index count_ = 0;
  float* logits_ = nullptr;
};

Network::Network(Shape chip, std::span<const Operation> operations,
                 const std::string& instruction_set) {
  const InstructionSet& set = find_instruction_set(instruction_set);
  require(std::min({chip.height, chip.width, chip.channels}) >= 1 &&
              std::max({chip.height, chip.width, chip.channels}) <= kMaxSide,
          "a side of the chip is not within 1 to 4096");
  require(!operations.empty() && operations.size() <= 1024, "a network has 1 to 1024 operations");
  require(std::holds_alternative<Convolution>(operations.back()),
          "the last operation is not a convolution");
  require(chip.size() <= kMaxTensorBytes, "the chip is too large");
  tensors_.push_back({chip});
  for (const Operation& operation : operations) {
    const bool last = &operation == &operations.back();
    const auto append_it = [&](const auto& kind) { return append(kind, last, set); };
    tensors_.push_back({std::visit(append_it, operation)});
    require(tensors_.back().shape.size() <= kMaxTensorBytes, "a tensor is too large");
  }
  assign_buffers();
}

const Shape& Network::read(int tensor) {
  require(tensor >= 0 && tensor < std::ssize(tensors_), "an operation reads what is not yet made");
  tensors_[tensor].last_reader = tensors_.size();
  return tensors_[tensor].shape;
}

Shape Network::append(const Convolution& convolution, bool last, const InstructionSet& set) {
  const auto& [source, window, padding, weights, bias, scale] = convolution;
  const Shape input = read(source), output = slid(input, window, static_cast<int>(bias.size()));
  const Index fan_in = Index{window.height} * window.width * input.channels;
  require(fan_in <= kMaxFanIn, "a window is too large");
  require(std::ssize(padding) == input.channels, "the padding needs a byte for each input channel");
  std::vector<Byte> row(window.width * input.channels + kPiece);
  for (Index i = 0; i < std::ssize(row); ++i) row[i] = padding[i % input.channels];
  const Layer layer{1, 1, static_cast<int>(fan_in), output.channels, weights, bias, scale};
  PackedLayer packed = pack(layer, nullptr, last, set);
  packed.shape.site_bytes = packed.shape.quads * kQuad;  // patches start on whole quads
  packed.convolve = set.choose(packed.shape);
  steps_.push_back(PackedConvolution{source, window, std::move(row), std::move(packed)});
  return output;
}

Shape Network::append(const MaxPool& pool, bool, const InstructionSet&) {
  const Shape input = read(pool.source);
  steps_.push_back(pool);
  return slid(input, pool.window, input.channels);
}

Shape Network::append(const SumPool& pool, bool, const InstructionSet&) {
  const Shape input = read(pool.source);
  require(std::isfinite(pool.scale) && pool.scale >= 0, "a scale is negative or not finite");
  steps_.push_back(pool);
  return slid(input, pool.window, input.channels);
}

Shape Network::append(const Add& add, bool, const InstructionSet&) {
  require(read(add.first) == read(add.second), "the tensors of a sum differ in shape");
  require(std::min({add.first_factor, add.second_factor, add.first_zero, add.second_zero}) >= 0 &&
              std::max(add.first_zero, add.second_zero) <= 255 &&
              std::max(add.first_factor, add.second_factor) <= kMaxFactor,
          "a factor or a zero of a sum is out of range");
  steps_.push_back(add);
  return read(add.first);
}

// A tensor takes over the buffer of one that nothing reads any more. The logits need none.
void Network::assign_buffers() {
  std::vector<std::size_t> busy_until;
  for (std::size_t i = 0; i + 1 < tensors_.size(); ++i) {
    Tensor& tensor = tensors_[i];
    const auto is_free = [i](std::size_t last_reader) { return last_reader < i; };
    tensor.buffer = std::ranges::find_if(busy_until, is_free) - busy_until.begin();
    busy_until.resize(std::max(busy_until.size(), tensor.buffer + 1));
    buffer_bytes_.resize(busy_until.size());
    busy_until[tensor.buffer] = std::max(tensor.last_reader, i);
    buffer_bytes_[tensor.buffer] = std::max(buffer_bytes_[tensor.buffer], tensor.shape.size());
  }
}

void Network::run(const Images& chips, std::span<float> logits, int threads) const {
  const Shape chip = tensors_.front().shape;
  require(
      chips.height == chip.height && chips.width == chip.width && chips.channels == chip.channels,
      "the chips are not of the network's size");
  require(std::ssize(logits) == chips.count * output().size(), "the output has the wrong size");
  require(threads >= 1, "at least one thread is needed");
  if (logits.empty()) return;

  const Index workers = std::min<Index>(threads, chips.count);
  const Index chip_bytes = std::reduce(buffer_bytes_.begin(), buffer_bytes_.end());
  const Index most = std::clamp<Index>(kPassBytes / chip_bytes, 1, kMostChipsAPass);
  // Passes of about one size, and as many for each worker.
  const Index passes = std::min(divide_up(chips.count, most * workers) * workers, chips.count);
  std::atomic<Index> next = 0;
  in_parallel(workers, [&](Index) {
    Pass pass(*this, divide_up(chips.count, passes));
    for (Index i = next++; i < passes; i = next++) {
      const Index first = chips.count * i / passes, end = chips.count * (i + 1) / passes;
      pass.run(chips, first, end - first, &logits[first * output().size()]);
    }
  });
}

}  // namespace edgeship
