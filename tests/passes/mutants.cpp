#include "passes/mutants.h"

#include "ir/host_steps.h"
#include "passes/fixture.h"
#include "support/mutator.h"

namespace tenon::testing {
namespace {

double worst_error(const TensorMap& actual, const TensorMap& expected) {
  double worst = 0;
  for (const auto& [name, tensor] : expected) worst = std::max(worst, scaled_error(actual.at(name), tensor));
  return worst;
}

struct Mutant {
  Graph graph;
  TensorMap inputs, outputs;
};

/// Nothing if the changes break the graph, or its run, or give it results that are not finite.
std::optional<Mutant> mutant_of(Graph graph, int seed) {
  Dice dice(seed);
  if (dice.one_in(3)) optimize(graph);
  const std::optional<Graph> changed = mutated(std::move(graph), dice);
  if (!changed) return std::nullopt;
  try {
    const TensorMap inputs = random_inputs(*changed, seed), outputs = cpu::run(*changed, inputs);
    return worst_error(outputs, outputs) == 0 ? std::optional(Mutant{*changed, inputs, outputs}) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void expect_results_kept(const Mutant& mutant) {
  Graph graph = mutant.graph;
  use_8_bits(graph, Precision::kInt8);
  scale_integer_products(graph);
  keep_byte_weights(graph, Precision::kFp16);
  prepare_for_fp16(graph);
  verify(graph);
  // A wrong rewrite is wrong by far more than this, which leaves room for the roundings that a change may magnify.
  double tolerance = 1e-3;
  for (const Value& value : mutant.graph.values)
    if (is_float(value.dtype) && size_of(value.dtype) == 2)
      tolerance = std::max(tolerance, 4 * tolerance_of(value.dtype));
  EXPECT_LE(worst_error(cpu::run(graph, mutant.inputs), mutant.outputs), tolerance)
      << to_string(mutant.graph) << "became\n"
      << to_string(graph);
}

}  // namespace

void expect_mutants_keep_their_results(const Graph& graph) {
  if (has_host_steps(graph) || graph.nodes.size() > 200) return;
  int64_t elements = 0;
  for (const Value& value : graph.values) elements += product(value.shape).typical();
  for (const int seed : test_seeds(elements > 200'000 ? 1 : 10))
    if (const std::optional<Mutant> mutant = mutant_of(graph, seed)) {
      SCOPED_TRACE(format("the mutant of seed {}", seed));
      EXPECT_NO_THROW(expect_results_kept(*mutant)) << to_string(mutant->graph);
    }
}

}  // namespace tenon::testing
