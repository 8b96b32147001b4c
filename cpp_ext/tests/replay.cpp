// Runs one case from standard input on every instruction set, and writes the results to standard
// output. test_native_builds.py makes the cases and checks the results against NumPy, which
// lets builds that Python cannot load (sanitized, emulated) face the same property tests.
#include <cstdio>
#include <cstdlib>
#include <deque>

#include "features.hpp"
#include "instruction_sets.hpp"
#include "network.hpp"
#include "probes.hpp"
#include "resample.hpp"
#include "stack.hpp"

using namespace edgeship;

namespace {

// Every array gets an allocation of exactly its size, so that the sanitizer sees any overrun.
template <class T>
std::vector<T> read(std::ptrdiff_t count) {
  std::vector<T> values(count);
  if (count && std::fread(values.data(), sizeof(T), count, stdin) != values.size()) std::exit(2);
  return values;
}

template <class T>
void write(const std::vector<T>& values) {
  if (!values.empty()) std::fwrite(values.data(), sizeof(T), values.size(), stdout);
}

int number() { return read<std::int32_t>(1)[0]; }

void replay_stack(const Images& images) {
  const int threads = number();
  std::deque<std::vector<std::int8_t>> weights;
  std::deque<std::vector<std::int32_t>> biases;
  std::deque<std::vector<float>> scales;
  std::vector<Layer> layers;
  for (int left = number(); left > 0; --left) {
    const int kernel = number(), stride = number(), inputs = number(), outputs = number();
    layers.push_back({kernel, stride, inputs, outputs,
                      weights.emplace_back(read<std::int8_t>(kernel * kernel * inputs * outputs)),
                      biases.emplace_back(read<std::int32_t>(outputs)),
                      scales.emplace_back(read<float>(outputs))});
  }
  const auto marks = read<std::uint8_t>(number());
  for (const std::string& set : instruction_sets()) {
    const Stack stack(layers, set);
    std::vector<float> logits(images.count * stack.windows(images.height) *
                              stack.windows(images.width) * stack.outputs());
    stack.run(images, logits, threads, marks);
    write(logits);
  }
}

void replay_network(const Images& chips) {
  const int threads = number();
  std::deque<std::vector<std::uint8_t>> paddings;
  std::deque<std::vector<std::int8_t>> weights;
  std::deque<std::vector<std::int32_t>> biases;
  std::deque<std::vector<float>> scales;
  std::vector<Operation> operations;
  for (int left = number(); left > 0; --left) {
    const int kind = number();
    if (kind == 1) operations.push_back(read<MaxPool>(1)[0]);
    else if (kind == 2) operations.push_back(read<SumPool>(1)[0]);
    else if (kind == 3) operations.push_back(read<Add>(1)[0]);
    else
      operations.push_back(Convolution{number(), read<Window>(1)[0],
                                       paddings.emplace_back(read<std::uint8_t>(number())),
                                       weights.emplace_back(read<std::int8_t>(number())),
                                       biases.emplace_back(read<std::int32_t>(number())),
                                       scales.emplace_back(read<float>(number()))});
  }
  const Shape chip{static_cast<int>(chips.height), static_cast<int>(chips.width),
                   static_cast<int>(chips.channels)};
  for (const std::string& set : instruction_sets()) {
    const Network network(chip, operations, set);
    std::vector<float> logits(chips.count * network.output().size());
    network.run(chips, logits, threads);
    write(logits);
  }
}

void replay_gather(const Images& frame) {
  const int size = number();
  const auto cuts = read<Cut>(number());
  std::vector<std::uint8_t> chips(cuts.size() * size * size * 3);
  gather(frame, cuts, size, chips, 3);
  write(chips);
}

void replay_features(const Images& frame) {
  const int cell_px = number(), cells = number(), threads = number();
  auto marks = read<std::uint8_t>(number());
  unmark_plain(frame, {cell_px, cells}, read<float>(number()), marks, threads);
  write(marks);
}

void replay_rows(const Images& rows) {
  const int left = number(), width = number(), step = number(), threads = number();
  std::vector<std::uint8_t> placed(rows.height * width * 3);
  std::vector<std::uint8_t> black(divide_up(rows.height, step) * divide_up(rows.width, step));
  place_rows(rows, left, width, placed, threads, left % 2);
  mark_black(rows, 0, 0, step, black, threads);
  write(placed), write(black);
  write(std::vector<std::uint8_t>{may_have_dead_lines(rows, {step, 2 * step}, threads)});
}

void replay_resampling(const Images& rows) {
  const int down = number(), across = number(), threads = number();
  std::vector<std::int64_t> first[2];
  std::vector<std::int16_t> weights[2];
  for (int axis : {0, 1}) {
    first[axis] = read<std::int64_t>(number());
    weights[axis] = read<std::int16_t>(number());
  }
  std::vector<std::uint8_t> means(divide_up(rows.height, down) * divide_up(rows.width, across) * 3);
  std::vector<std::uint8_t> pixels(first[0].size() * first[1].size() * 3);
  average(rows, down, across, means, threads);
  const std::ptrdiff_t width = std::ssize(first[1]);
  std::vector<std::uint8_t> narrow(rows.height * width * 3);
  filter_across(rows, {first[1], weights[1]}, narrow, threads);
  filter_down({narrow.data(), 1, rows.height, width, 3, 0, width * 3}, {first[0], weights[0]},
              pixels, threads);
  write(means), write(pixels);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string job = argc > 1 ? argv[1] : "";
  if (job.empty()) {
    for (const std::string& set : instruction_sets()) std::puts(set.c_str());
    return 0;
  }
  const int count = number(), height = number(), width = number(), channels = number();
  const auto pixels = read<std::uint8_t>(count * height * width * channels);
  const int pitch = width * channels;
  const Images images{pixels.data(), count, height, width, channels, height * pitch, pitch};
  if (job == "stack") replay_stack(images);
  else if (job == "network") replay_network(images);
  else if (job == "gather") replay_gather(images);
  else if (job == "rows") replay_rows(images);
  else if (job == "resample") replay_resampling(images);
  else replay_features(images);
}
