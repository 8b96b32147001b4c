// The Python face of the native engine. edgeship/_native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "features.hpp"
#include "require.hpp"
#include "stack.hpp"

namespace nb = nanobind;
using namespace edgeship;
using namespace nb::literals;

namespace {

template <class T, int Dimensions>
using Dense = nb::ndarray<T, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;
using Pictures = nb::ndarray<const std::uint8_t, nb::ndim<4>, nb::device::cpu>;
using LayerArrays = std::tuple<Dense<const std::int8_t, 4>, Dense<const std::int32_t, 1>,
                               Dense<const float, 1>, int>;

template <class Array>
auto span_of(const Array& array) {
  return std::span(array.data(), array.size());
}

Images images_of(const Pictures& array) {
  const std::int64_t* shape = array.shape_ptr();
  require(array.size() == 0 || ((shape[3] == 1 || array.stride(3) == 1) &&
                                (shape[2] == 1 || array.stride(2) == shape[3])),
          "the pixels of a row must lie side by side");
  return {array.data(), shape[0], shape[1], shape[2], shape[3], array.stride(0), array.stride(1)};
}

void construct(Stack* self, const std::vector<LayerArrays>& arrays, const std::string& set) {
  std::vector<Layer> layers;
  for (const auto& [weights, bias, scale, stride] : arrays) {
    const auto side = [&w = weights](int axis) { return static_cast<int>(w.shape(axis)); };
    require(side(0) == side(1), "a kernel must be square");
    layers.push_back(
        {side(0), stride, side(2), side(3), span_of(weights), span_of(bias), span_of(scale)});
  }
  new (self) Stack(layers, set);
}

void run(const Stack& stack, const Pictures& images, const Dense<float, 4>& logits, int threads,
         const std::optional<Dense<const bool, 3>>& marks) {
  nb::gil_scoped_release unlocked;
  for (int axis = 0; marks && axis < 3; ++axis)
    require(marks->shape(axis) == logits.shape(axis), "the marks are not shaped as the logits");
  const auto* bytes = marks ? reinterpret_cast<const std::uint8_t*>(marks->data()) : nullptr;
  stack.run(images_of(images), span_of(logits), threads, {bytes, marks ? marks->size() : 0});
}

void mark(const Pictures& frame, std::ptrdiff_t cell_px, std::ptrdiff_t cells,
          const std::vector<float>& cutoffs, const Dense<bool, 2>& marks, int threads) {
  nb::gil_scoped_release unlocked;
  require(
      !marks.size() || marks.shape_ptr()[0] ==
                           frame.shape_ptr()[1] / std::max<std::ptrdiff_t>(cell_px, 1) - cells + 1,
      "the marks are not shaped as the windows");
  const std::span bytes(reinterpret_cast<std::uint8_t*>(marks.data()), marks.size());
  mark_features(images_of(frame), {cell_px, cells}, cutoffs, bytes, threads);
}

void cut_chips(const Pictures& frame, const Dense<const std::int64_t, 2>& cuts,
               const Dense<std::uint8_t, 4>& chips) {
  nb::gil_scoped_release unlocked;
  require(cuts.shape(1) * sizeof(std::int64_t) == sizeof(Cut), "a cut has four numbers");
  const std::span table(reinterpret_cast<const Cut*>(cuts.data()), cuts.shape(0));
  gather(images_of(frame), table, chips.shape_ptr()[1], span_of(chips));
}

void join_bands(const Pictures& planes, const Dense<std::uint8_t, 3>& pixels) {
  nb::gil_scoped_release unlocked;
  interleave(images_of(planes), span_of(pixels));
}

}  // namespace

NB_MODULE(_native, module) {
  module.def("instruction_sets", instruction_sets);
  module.def("gather", cut_chips, "frame"_a, "cuts"_a, "chips"_a.noconvert());
  module.def("interleave", join_bands, "planes"_a, "pixels"_a.noconvert());
  module.def("mark_features", mark, "frame"_a, "cell_px"_a, "cells"_a, "cutoffs"_a,
             "marks"_a.noconvert(), "threads"_a);
  nb::class_<Stack>(module, "Stack")
      .def("__init__", construct, "layers"_a, "instruction_set"_a)
      .def("windows", &Stack::windows, "extent"_a)
      .def("run", run, "images"_a, "logits"_a.noconvert(), "threads"_a, "marks"_a = nb::none());
}
