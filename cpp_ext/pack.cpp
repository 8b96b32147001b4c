#include "pack.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "require.hpp"

namespace edgeship {
namespace {

constexpr int kMaxKernel = 256, kMaxChannels = 8192, kMaxActivation = 255;

void check(const Layer& layer, const PackedLayer* previous) {
  const auto within = [](int value, int most) { return value >= 1 && value <= most; };
  require(within(layer.kernel, kMaxKernel) && within(layer.stride, kMaxKernel),
          "a kernel or stride is not within 1 to 256");
  require(within(layer.outputs, kMaxChannels), "a channel count is not within 1 to 8192");
  require(!previous || previous->outputs == layer.inputs,
          "a layer's inputs are not the outputs of the one before");
  const std::ptrdiff_t fan_in = std::ptrdiff_t{layer.kernel} * layer.kernel * layer.inputs;
  require(fan_in >= 1 && fan_in <= kMaxFanIn, "a layer has no inputs, or too many");
  require(std::ssize(layer.weights) == fan_in * layer.outputs &&
              std::ssize(layer.bias) == layer.outputs && std::ssize(layer.scale) == layer.outputs,
          "the weights, biases and scales of a layer differ in size");
  std::vector<std::int32_t> totals(layer.outputs);
  int largest = 0;
  for (std::ptrdiff_t i = 0; i < fan_in; ++i)
    for (int output = 0; output < layer.outputs; ++output) {
      const int size = std::abs(layer.weights[i * layer.outputs + output]);
      largest = std::max(largest, size);
      totals[output] += size;
    }
  require(largest <= kMaxWeight, "a weight is not within -63 to 63");
  for (int output = 0; output < layer.outputs; ++output) {
    // With room for an activation offset.
    const double reach = std::abs(1.0 * layer.bias[output]) + 2.0 * kMaxActivation * totals[output];
    require(reach < 0x1p31 && reach * std::abs(layer.scale[output]) < 0x1p30,
            "a sum could overflow 32 bits, or a scale is not finite");
  }
}

// Whether, for any activations, each half of each lane stays within 16 bits over `run` quads.
bool fits_16_bits(const Buffer<std::int8_t>& weights, int vector_bytes, int run) {
  constexpr int kRoom = std::numeric_limits<std::int16_t>::max() / kMaxActivation;
  for (std::size_t start = 0; start < weights.size(); start += run * vector_bytes)
    for (int pair = 0; pair < vector_bytes; pair += 2) {
      int up = 0, down = 0;
      for (int i = 0; i < 2 * run; ++i) {
        const int weight = weights[start + i / 2 * vector_bytes + pair + i % 2];
        (weight > 0 ? up : down) += std::abs(weight);
      }
      if (std::max(up, down) > kRoom) return false;
    }
  return true;
}

}  // namespace

PackedLayer pack(const Layer& layer, const PackedLayer* previous, bool last,
                 const InstructionSet& instruction_set) {
  check(layer, previous);
  const int vector_lanes = instruction_set.vector_lanes, vector_bytes = vector_lanes * kQuad;
  const int pixel_bytes = previous ? previous->shape.lanes : layer.inputs;
  // A last layer with few channels would leave most lanes idle, so neighbouring pixels fill them.
  const bool narrow = last && vector_lanes % layer.outputs == 0 && layer.stride < layer.kernel;
  const int fold = narrow ? vector_lanes / layer.outputs : 1;
  const int span = layer.kernel + (fold - 1) * layer.stride;

  RowShape shape{
      .rows = layer.kernel,
      .quads = static_cast<int>(divide_up(span * pixel_bytes, kQuad)),
      .site_bytes = fold * layer.stride * pixel_bytes,
      .lanes = static_cast<int>(divide_up(layer.outputs, vector_lanes) * vector_lanes),
      .run = 1,
      .last = last,
  };
  Buffer<std::int8_t> weights(std::size_t{kQuad} * shape.lanes * shape.rows * shape.quads);
  Buffer<std::int32_t> bias(shape.lanes);
  Buffer<float> scale(std::max(shape.lanes, kLeastScales));
  for (int lane = 0; lane < fold * layer.outputs; ++lane) {
    bias[lane] = layer.bias[lane % layer.outputs];
    scale[lane] = layer.scale[lane % layer.outputs];
  }
  for (int i = shape.lanes; i < kLeastScales; ++i) scale[i] = scale[i - shape.lanes];
  // Where each lane's weights start. The loops follow the source, which may be far larger than the
  // cache.
  std::vector<std::size_t> starts(shape.lanes);
  for (int lane = 0; lane < shape.lanes; ++lane)
    starts[lane] =
        std::size_t{kQuad} * (lane / vector_lanes * vector_lanes) * shape.rows * shape.quads +
        lane % vector_lanes * kQuad;
  for (int pixel = 0; pixel < fold; ++pixel) {
    const std::int8_t* source = layer.weights.data();
    for (int y = 0; y < layer.kernel; ++y)
      for (int x = 0; x < layer.kernel; ++x)
        for (int input = 0; input < layer.inputs; ++input) {
          const int byte = (x + pixel * layer.stride) * pixel_bytes + input;
          const std::size_t quad = std::size_t{1} * y * shape.quads + byte / kQuad;
          std::int8_t* const target = weights.data() + quad * vector_bytes + byte % kQuad;
          for (int lane = pixel * layer.outputs; lane < (pixel + 1) * layer.outputs; ++lane) {
            target[starts[lane]] = *source;
            bias[lane] += instruction_set.activation_offset * *source++;
          }
        }
  }
  for (const int run : {3, 4})
    if (shape.quads % run == 0 && fits_16_bits(weights, vector_bytes, run)) shape.run = run;

  return {layer.stride,
          layer.outputs,
          pixel_bytes,
          fold,
          shape,
          instruction_set.choose(shape),
          std::move(weights),
          std::move(bias),
          std::move(scale)};
}

}  // namespace edgeship
