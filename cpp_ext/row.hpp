// The contract between the portable code and the kernel of each instruction set.
//
// Files built with wider instructions include this and nothing else of ours, so that the linker
// can never pick their copy of a shared inline function for a processor that lacks them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace edgeship {

// The kernel's unit of work is a quad: four activations times four weights, summed into one lane.
inline constexpr int kQuad = 4;
// Narrow sites are scaled several at a time, so their scales are repeated up to this many.
inline constexpr int kLeastScales = 64;

// How one output row is computed. A "site" is one output pixel, or several in a narrow last layer.
struct RowShape {
  int rows;        // input rows under the kernel
  int quads;       // quads in each of them
  int site_bytes;  // input bytes from one site to the next
  int lanes;       // outputs of a site, padded to whole vectors
  int run;         // so many quads in a row can be summed in 16 bits without overflow
  bool last;       // write float logits, not uint8 activations
};

struct Row {
  const std::uint8_t* const* inputs;  // one pointer for each of the rows
  const std::int8_t* weights;         // [vector][row][quad][lane][4]
  const std::int32_t* bias;           // [lanes]
  const float* scale;                 // [lanes]
  void* output;                       // [site][lanes]
  std::ptrdiff_t sites;
  // Memory that a later row will read, of which so many bytes are fetched with each site.
  const std::uint8_t* upcoming = nullptr;
  int upcoming_bytes = 0;
};

using RowKernel = void (*)(const RowShape&, const Row&);

struct InstructionSet {
  const char* name;
  int vector_lanes;
  int activation_offset;  // what its primitives take off each activation before they multiply
  RowKernel (*choose)(const RowShape&);
};

extern const InstructionSet kPortable, kAvx2, kAvx512Vnni, kNeon, kNeonDot;

}  // namespace edgeship
