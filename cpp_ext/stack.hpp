// A fused INT8 stack of unpadded convolutions. docs/native-engine.md has the arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "images.hpp"
#include "pack.hpp"

namespace edgeship {

class Stack {
 public:
  // Throws std::invalid_argument if the layers do not fit together or could overflow.
  Stack(std::span<const Layer> layers, const std::string& instruction_set);

  // How many windows fit along `extent` pixels.
  std::ptrdiff_t windows(std::ptrdiff_t extent) const;
  int outputs() const { return layers_.back().outputs; }

  // Fills `logits`, shaped (count, windows(height), windows(width), outputs). Thread-safe.
  // With `marks`, which has a byte for each window, only what the marked ones need is computed, and
  // the others get minus infinity.
  void run(const Images& images, std::span<float> logits, int threads,
           std::span<const std::uint8_t> marks = {}) const;

 private:
  struct Patch;
  class Sweep;

  std::vector<PackedLayer> layers_;
  int channels_;
  std::ptrdiff_t field_ = 1, stride_ = 1;
};

}  // namespace edgeship
