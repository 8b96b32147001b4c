#include "stack.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>

#if defined(EDGESHIP_ARM) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "require.hpp"

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;

// Wider patches push their rows out of the cache; narrower ones recompute more of their overlap.
constexpr Index kPatchWidthPx = 4096;
// Starting a thread takes about as long as convolving this much.
constexpr Index kPixelsWorthAThread = 20'000;
constexpr Index kMaxFieldPx = 1 << 16;

std::vector<const InstructionSet*> supported() {
  std::vector<const InstructionSet*> sets;
#if defined(EDGESHIP_EMULATED_VNNI)
  sets.push_back(&kAvx512Vnni);
#elif defined(EDGESHIP_X86)
  if (__builtin_cpu_supports("avx512vnni")) sets.push_back(&kAvx512Vnni);
#endif
#if defined(EDGESHIP_X86)
  if (__builtin_cpu_supports("avx2")) sets.push_back(&kAvx2);
#endif
#if defined(EDGESHIP_ARM)
#if defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) sets.push_back(&kNeonDot);
#elif defined(__APPLE__)
  sets.push_back(&kNeonDot);
#endif
  sets.push_back(&kNeon);
#endif
  sets.push_back(&kPortable);
  return sets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet* set : supported()) names.emplace_back(set->name);
  return names;
}

// A rectangle of windows in one picture.
struct Stack::Patch {
  const std::uint8_t* pixels;
  Index row_pitch, rows, columns;
  float* logits;
  Index logit_pitch;
};

// One thread's walk down a patch. Each layer keeps only the input rows under its kernel, in a ring,
// and asks the layer before for more as it needs them, so activations never leave the cache.
class Stack::Sweep {
 public:
  explicit Sweep(const std::vector<PackedLayer>& layers) : layers_(layers), rings_(layers.size()) {}

  void run(const Patch& patch) {
    patch_ = patch;
    Index width = patch.columns;
    for (Index i = std::ssize(layers_) - 1; i >= 0; --i) width = prepare(i, width);
    const PackedLayer& last = layers_.back();
    const int site_outputs = last.fold * last.outputs;
    padded_logits_.resize(rings_.back().sites * last.shape.lanes);
    for (Index y = 0; y < patch.rows; ++y) {
      compute(std::ssize(layers_) - 1, y, padded_logits_.data());
      float* const logits = patch.logits + y * patch.logit_pitch;
      if (site_outputs == last.shape.lanes)
        std::copy_n(padded_logits_.data(), patch.columns * last.outputs, logits);
      else
        for (Index x = 0; x < patch.columns; ++x)
          std::copy_n(&padded_logits_[x * last.shape.lanes], last.outputs,
                      logits + x * last.outputs);
    }
  }

 private:
  struct Ring {
    Buffer<std::uint8_t> bytes;
    std::vector<const std::uint8_t*> rows;
    Index sites, row_bytes, pitch, next_row;
    bool in_place;
  };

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
    ring.next_row = 0;
    return width;
  }

  void compute(Index index, Index y, void* output) {
    const PackedLayer& layer = layers_[index];
    for (int i = 0; i < layer.shape.rows; ++i)
      rings_[index].rows[i] = input_row(index, y * layer.stride + i);
    layer.convolve(layer.shape, {rings_[index].rows.data(), layer.weights.data(), layer.bias.data(),
                                 layer.scale.data(), output, rings_[index].sites});
  }

  const std::uint8_t* input_row(Index index, Index y) {
    Ring& ring = rings_[index];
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
  Patch patch_{};
};

Stack::Stack(std::span<const Layer> layers, const std::string& instruction_set) {
  const auto sets = supported();
  const auto set = std::ranges::find(sets, instruction_set, &InstructionSet::name);
  require(set != sets.end(), "this processor does not have that instruction set");
  require(!layers.empty() && layers.size() <= 256, "a stack has from 1 to 256 layers");
  channels_ = layers.front().inputs;
  for (const Layer& layer : layers) {
    const PackedLayer* previous = layers_.empty() ? nullptr : &layers_.back();
    layers_.push_back(pack(layer, previous, &layer == &layers.back(), **set));
    field_ += (layer.kernel - 1) * stride_;
    stride_ *= layer.stride;
    require(std::max(field_, stride_) <= kMaxFieldPx, "the window or its stride is too large");
  }
}

Index Stack::windows(Index extent) const {
  return extent < field_ ? 0 : (extent - field_) / stride_ + 1;
}

void Stack::run(const Images& images, std::span<float> logits, int threads) const {
  const Index rows = windows(images.height), columns = windows(images.width);
  const Index logit_pitch = columns * outputs();
  require(images.channels == channels_, "the pictures have the wrong number of channels");
  require(std::ssize(logits) == images.count * rows * logit_pitch, "the output has the wrong size");
  require(threads >= 1, "at least one thread is needed");
  if (logits.empty()) return;

  const Index pixels = images.count * images.height * images.width;
  const Index workers = std::clamp<Index>(pixels / kPixelsWorthAThread, 1, threads);
  // Patches overlap by a window, so there are no more of them than the cache and the threads need.
  Index across = std::min(columns, divide_up(images.width, kPatchWidthPx)), down = 1;
  if (images.count < workers) {
    if (columns > rows) across = std::min(columns, divide_up(across, workers) * workers);
    else down = std::min(rows, workers);
  }

  std::atomic<Index> next = 0;
  const auto work = [&] {
    Sweep sweep(layers_);
    for (Index task; (task = next++) < images.count * down * across;) {
      const Index image = task / (down * across), i = task / across % down, j = task % across;
      const Index top = rows * i / down, left = columns * j / across;
      sweep.run({
          .pixels = images.data + image * images.image_pitch +
                    (top * images.row_pitch + left * channels_) * stride_,
          .row_pitch = images.row_pitch,
          .rows = rows * (i + 1) / down - top,
          .columns = columns * (j + 1) / across - left,
          .logits = logits.data() + (image * rows + top) * logit_pitch + left * outputs(),
          .logit_pitch = logit_pitch,
      });
    }
  };
  std::vector<std::future<void>> helpers;
  for (Index i = 1; i < workers; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

}  // namespace edgeship
