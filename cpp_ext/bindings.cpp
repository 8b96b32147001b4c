// The Python face of the native engine. edgeship/_native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "features.hpp"
#include "instruction_sets.hpp"
#include "network.hpp"
#include "probes.hpp"
#include "require.hpp"
#include "resample.hpp"
#include "stack.hpp"

namespace nb = nanobind;
using namespace edgeship;
using namespace nb::literals;

namespace {

template <class T, int Dimensions>
using Dense = nb::ndarray<T, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;
using Pictures = nb::ndarray<const std::uint8_t, nb::ndim<4>, nb::device::cpu>;

template <class Array>
auto span_of(const Array& array) {
  return std::span(array.data(), array.size());
}

void require_shape(const Dense<std::uint8_t, 3>& pixels, std::size_t height, std::size_t width,
                   std::size_t bands) {
  require(pixels.shape(0) == height && pixels.shape(1) == width && pixels.shape(2) == bands,
          "the output is not shaped as it should be");
}

Images images_of(const Pictures& array) {
  const std::int64_t* shape = array.shape_ptr();
  require(array.size() == 0 || ((shape[3] == 1 || array.stride(3) == 1) &&
                                (shape[2] == 1 || array.stride(2) == shape[3])),
          "the pixels of a row must lie side by side");
  return {array.data(), shape[0], shape[1], shape[2], shape[3], array.stride(0), array.stride(1)};
}

// Operations come as the records of edgeship/engines/operations.py, which own their arrays.
template <class T>
T field(nb::handle record, const char* name) {
  T value{};
  require(nb::try_cast(record.attr(name), value, false),
          "an operation has a field of the wrong type");
  return value;
}

Window window_of(nb::handle record) {
  const auto n = field<std::array<int, 7>>(record, "window");
  return {n[0], n[1], n[2], n[3], n[4], n[5], n[6]};
}

Convolution convolution_of(nb::handle record) {
  const auto weights = field<Dense<const std::int8_t, 4>>(record, "weights");
  const Window window = window_of(record);
  require(weights.shape_ptr()[0] == window.height && weights.shape_ptr()[1] == window.width,
          "the weights are not of the window's size");
  return {field<int>(record, "source"),
          window,
          span_of(field<Dense<const std::uint8_t, 1>>(record, "padding")),
          span_of(weights),
          span_of(field<Dense<const std::int32_t, 1>>(record, "bias")),
          span_of(field<Dense<const float, 1>>(record, "scale"))};
}

Operation operation_of(nb::handle record) {
  const auto kind = field<std::string>(record, "kind");
  const auto number = [&](const char* name) { return field<int>(record, name); };
  if (kind == "convolution") return convolution_of(record);
  if (kind == "max_pool") return MaxPool{number("source"), window_of(record)};
  if (kind == "sum_pool")
    return SumPool{number("source"), window_of(record),
                   static_cast<float>(field<double>(record, "scale"))};
  require(kind == "add", "an operation is of an unknown kind");
  return Add{number("first"),         number("second"),     number("first_factor"),
             number("second_factor"), number("first_zero"), number("second_zero")};
}

void construct_stack(Stack* self, const std::vector<nb::object>& records, const std::string& set) {
  std::vector<Layer> layers;
  for (const nb::object& record : records) {
    const auto [source, window, padding, weights, bias, scale] = convolution_of(record);
    require(window.height == window.width, "a kernel must be square");
    require(
        source == std::ssize(layers) && !(window.top | window.left | window.bottom | window.right),
        "a stack's layers follow each other, without padding");
    layers.push_back({window.height, window.stride, static_cast<int>(padding.size()),
                      static_cast<int>(bias.size()), weights, bias, scale});
  }
  new (self) Stack(layers, set);
}

void construct_network(Network* self, const std::array<int, 3>& chip,
                       const std::vector<nb::object>& records, const std::string& set) {
  std::vector<Operation> operations;
  for (const nb::object& record : records) operations.push_back(operation_of(record));
  new (self) Network({chip[0], chip[1], chip[2]}, operations, set);
}

std::tuple<int, int, int> output_shape(const Network& network) {
  const auto [height, width, channels] = network.output();
  return {height, width, channels};
}

void run_network(const Network& network, const Pictures& chips, const Dense<float, 4>& logits,
                 int threads) {
  nb::gil_scoped_release unlocked;
  network.run(images_of(chips), span_of(logits), threads);
}

void run_stack(const Stack& stack, const Pictures& images, const Dense<float, 4>& logits,
               int threads, const std::optional<Dense<const bool, 3>>& marks) {
  nb::gil_scoped_release unlocked;
  for (int axis = 0; marks && axis < 3; ++axis)
    require(marks->shape(axis) == logits.shape(axis), "the marks are not shaped as the logits");
  const auto* bytes = marks ? reinterpret_cast<const std::uint8_t*>(marks->data()) : nullptr;
  stack.run(images_of(images), span_of(logits), threads, {bytes, marks ? marks->size() : 0});
}

void sift(const Pictures& frame, std::ptrdiff_t cell_px, std::ptrdiff_t cells,
          const std::vector<float>& cutoffs, const Dense<bool, 2>& marks, int threads) {
  nb::gil_scoped_release unlocked;
  require(
      !marks.size() || marks.shape_ptr()[0] ==
                           frame.shape_ptr()[1] / std::max<std::ptrdiff_t>(cell_px, 1) - cells + 1,
      "the marks are not shaped as the windows");
  const std::span bytes(reinterpret_cast<std::uint8_t*>(marks.data()), marks.size());
  unmark_plain(images_of(frame), {cell_px, cells}, cutoffs, bytes, threads);
}

void cut_chips(const Pictures& frame, const Dense<const std::int64_t, 2>& cuts,
               const Dense<std::uint8_t, 4>& chips, int threads) {
  nb::gil_scoped_release unlocked;
  require(cuts.shape(1) * sizeof(std::int64_t) == sizeof(Cut), "a cut has four numbers");
  const std::span table(reinterpret_cast<const Cut*>(cuts.data()), cuts.shape(0));
  gather(images_of(frame), table, chips.shape_ptr()[1], span_of(chips), threads);
}

void copy_rows(const Pictures& rows, std::ptrdiff_t left, const Dense<std::uint8_t, 3>& target,
               int threads, bool past_cache) {
  nb::gil_scoped_release unlocked;
  place_rows(images_of(rows), left, target.shape_ptr()[1], span_of(target), threads, past_cache);
}

bool probe_lines(const Pictures& rows, std::ptrdiff_t column_px, std::ptrdiff_t row_px,
                 int threads) {
  nb::gil_scoped_release unlocked;
  return may_have_dead_lines(images_of(rows), {column_px, row_px}, threads);
}

void probe_black(const Pictures& rows, std::ptrdiff_t top, std::ptrdiff_t left, std::ptrdiff_t step,
                 const Dense<std::uint8_t, 2>& marks, int threads) {
  nb::gil_scoped_release unlocked;
  mark_black(images_of(rows), top, left, step, span_of(marks), threads);
}

void join_bands(const Pictures& planes, const Dense<std::uint8_t, 3>& pixels, int threads) {
  nb::gil_scoped_release unlocked;
  require_shape(pixels, planes.shape(1), planes.shape(2), planes.shape(0));
  interleave(images_of(planes), span_of(pixels), threads);
}

void average_rows(const Pictures& rows, std::ptrdiff_t down, std::ptrdiff_t across,
                  const Dense<std::uint8_t, 3>& means, int threads) {
  nb::gil_scoped_release unlocked;
  require(down > 0 && across > 0, "a side of a group is not within 1 to 16");
  const Images pixels = images_of(rows);
  require_shape(means, divide_up(pixels.height, down), divide_up(pixels.width, across), 3);
  average(pixels, down, across, span_of(means), threads);
}

template <auto Filter>
void filter(const Pictures& rows, const Dense<const std::int64_t, 1>& first,
            const Dense<const std::int16_t, 2>& weights, const Dense<std::uint8_t, 3>& pixels,
            int threads) {
  nb::gil_scoped_release unlocked;
  require(weights.shape(0) == first.shape(0), "the lines do not have as many weights each");
  if (Filter == filter_across) require_shape(pixels, rows.shape(1), first.shape(0), 3);
  else require_shape(pixels, first.shape(0), rows.shape(2), 3);
  Filter(images_of(rows), {span_of(first), span_of(weights)}, span_of(pixels), threads);
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // a daemon thread may keep a network until the process ends
  module.def("instruction_sets", instruction_sets);
  module.def("gather", cut_chips, "frame"_a, "cuts"_a, "chips"_a.noconvert(), "threads"_a = 1);
  module.def("place_rows", copy_rows, "rows"_a, "left"_a, "target"_a.noconvert(), "threads"_a,
             "past_cache"_a);
  module.def("may_have_dead_lines", probe_lines, "rows"_a, "column_px"_a, "row_px"_a, "threads"_a);
  module.def("mark_black", probe_black, "rows"_a, "top"_a, "left"_a, "step"_a,
             "marks"_a.noconvert(), "threads"_a);
  module.def("interleave", join_bands, "planes"_a, "pixels"_a.noconvert(), "threads"_a = 1);
  module.def("average", average_rows, "rows"_a, "down"_a, "across"_a, "means"_a.noconvert(),
             "threads"_a);
  module.def("filter_across", filter<filter_across>, "rows"_a, "first"_a, "weights"_a,
             "pixels"_a.noconvert(), "threads"_a);
  module.def("filter_down", filter<filter_down>, "rows"_a, "first"_a, "weights"_a,
             "pixels"_a.noconvert(), "threads"_a);
  module.attr("WEIGHT_ONE") = 1 << kWeightBits;
  module.def("unmark_plain", sift, "frame"_a, "cell_px"_a, "cells"_a, "cutoffs"_a,
             "marks"_a.noconvert(), "threads"_a);
  nb::class_<Stack>(module, "Stack")
      .def("__init__", construct_stack, "layers"_a, "instruction_set"_a)
      .def_prop_ro("outputs", &Stack::outputs)
      .def("windows", &Stack::windows, "extent"_a)
      .def("run", run_stack, "images"_a, "logits"_a.noconvert(), "threads"_a,
           "marks"_a = nb::none());
  nb::class_<Network>(module, "Network")
      .def("__init__", construct_network, "chip_shape"_a, "operations"_a, "instruction_set"_a)
      .def_prop_ro("output_shape", output_shape)
      .def("run", run_network, "chips"_a, "logits"_a.noconvert(), "threads"_a);
}
