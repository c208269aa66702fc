#include "kernels/random/networks.h"

#include "compiler/compiler.h"
#include "kernels/random/random_sketch.h"

namespace tenon::testing {

RandomNetwork random_network(int seed, bool is_large) {
  using enum Precision;
  Dice dice(seed);
  const Precision precision = dice.pick({kFp16, kFp16, kFp16, kFp16, kInt8, kInt8, kTf32, kBf16});
  const bool has_wide_ports = precision == kTf32 || precision == kInt8 || dice.one_in(3);
  const DType dtype = has_wide_ports ? DType::kF32 : precision == kBf16 ? DType::kBF16 : DType::kF16;

  RandomNetwork network;
  RandomSketch sketch(network.drawn, dtype, precision, is_large, dice.seed());
  if (dice.one_in(4)) {
    draw_transformer(sketch);
  } else {
    draw_convolutions(sketch);
  }
  remove_dead_code(network.drawn);
  network.prepared = {format("{} {}{} ({})", kRandom, seed, is_large ? ", large" : "", name_of(precision)),
                      network.drawn};
  prepare_network(network.prepared.graph, {.precision = precision});
  return network;
}

std::vector<Case> random_cases(int count, bool is_large) {
  std::vector<Case> cases;
  for (const int seed : test_seeds(count)) cases.push_back(random_network(seed, is_large).prepared);
  return cases;
}

}  // namespace tenon::testing
