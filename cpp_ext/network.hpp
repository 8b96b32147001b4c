// An ordinary CNN in INT8, on chips of one size: padded convolutions, residual sums, pooling and
// dense layers. docs/native-engine.md has the arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "images.hpp"
#include "pack.hpp"

namespace edgeship {

struct Shape {
  int height, width, channels;
  std::ptrdiff_t size() const { return std::ptrdiff_t{height} * width * channels; }
  bool operator==(const Shape&) const = default;
};

// The pixels that go into one output pixel. The last four are the padding.
struct Window {
  int height, width, stride;
  int top, left, bottom, right;
};

// Tensor 0 is the chip, and tensor n + 1 is what operation n gives. A dense layer is a convolution
// whose window is its whole input.
struct Convolution {
  int source;
  Window window;
  std::span<const std::uint8_t> padding;  // the byte that stands for zero, in each input channel
  std::span<const std::int8_t> weights;   // [y][x][input][output]
  std::span<const std::int32_t> bias;
  std::span<const float> scale;
};

// Padding counts as bytes of 0 in both kinds of pooling.
struct MaxPool {
  int source;
  Window window;
};

struct SumPool {
  int source;
  Window window;
  float scale;
};

// The sum of (byte − zero) × factor / 2^16 over both terms, rounded into 0–255. Halves round up.
struct Add {
  int first, second;
  std::int32_t first_factor, second_factor, first_zero, second_zero;
};

using Operation = std::variant<Convolution, MaxPool, SumPool, Add>;

class Network {
 public:
  // The last operation is a convolution, and gives logits. Throws std::invalid_argument if the
  // operations do not fit together or could overflow.
  Network(Shape chip, std::span<const Operation> operations, const std::string& instruction_set);

  Shape output() const { return tensors_.back().shape; }

  // Fills `logits`, which has `output().size()` for each picture. Thread-safe.
  void run(const Images& chips, std::span<float> logits, int threads) const;

 private:
  struct PackedConvolution {
    int source;
    Window window;
    std::vector<std::uint8_t> padding;  // a window's row of it
    PackedLayer layer;
  };
  using Step = std::variant<PackedConvolution, MaxPool, SumPool, Add>;

  struct Tensor {
    Shape shape;
    std::size_t last_reader = 0, buffer = 0;
  };

  class Pass;

  const Shape& read(int tensor);
  Shape append(const Convolution& convolution, bool last, const InstructionSet& instruction_set);
  Shape append(const MaxPool& pool, bool, const InstructionSet&);
  Shape append(const SumPool& pool, bool, const InstructionSet&);
  Shape append(const Add& add, bool, const InstructionSet&);
  void assign_buffers();

  std::vector<Step> steps_;
  std::vector<Tensor> tensors_;
  std::vector<std::ptrdiff_t> buffer_bytes_;  // for one chip
};

}  // namespace edgeship
