#include "quantize/simulator.h"

#include "edit/fixture.h"
#include "quantize/partial_run.h"
#include "quantize/write_model.h"
#include "support/gpu.h"

namespace tenon::quantization {
namespace {

/// Padding that a pass folds away, a shortcut, a tensor with two names, and a matrix product.
edit::Model small_network() {
  edit::Model model = edit::model_of({1, 16, 6, 6},
                                     {{"Pad", {"x", "pads"}, {"padded"}},
                                      {"Conv", {"padded", "w3"}, {"a"}, {}, "a"},
                                      {"Relu", {"a"}, {"relu"}},
                                      {"Identity", {"relu"}, {"same"}},
                                      {"Conv", {"same", "w1"}, {"b"}, {}, "b"},
                                      {"Conv", {"x", "w1"}, {"c"}, {}, "c"},
                                      {"Add", {"b", "c"}, {"sum"}},
                                      {"MatMul", {"sum", "matrix"}, {"y"}, {}, "y"}},
                                     21);
  model.graph.initializers = {
      {"pads", {tensor_from_integers(DType::kI64, {8}, std::vector<int64_t>{0, 0, 1, 1, 0, 0, 1, 1})}},
      {"w3", {random_tensor(DType::kF32, {16, 16, 3, 3}, 1, -0.2, 0.2)}},
      {"w1", {random_tensor(DType::kF32, {16, 16, 1, 1}, 2, -0.4, 0.4)}},
      {"matrix", {random_tensor(DType::kF32, {6, 8}, 3)}}};
  return model;
}

class Simulation : public ::testing::TestWithParam<DType> {
 protected:
  /// The bits of `layers` say which are quantised.
  Choice choice_of(unsigned layers) const {
    Choice choice{.grids = std::vector(placement.sites.size(),
                                       grid_for(-4, 6, is_float(GetParam()) ? GetParam() : DType::kU8, DType::kF32))};
    for (size_t layer = 0; layer < placement.layers.size(); ++layer) {
      choice.quantized.push_back((layers >> layer & 1) != 0);
      choice.corrections.emplace_back(layer == 3 ? 8 : 16, 0.01F);
    }
    return choice;
  }

  edit::Model model = small_network();
  Placement placement = place(model, {});
  WeightRule rule = {GetParam()};
  Network network = import_network(model, tensors_to_keep(model, placement), {});
  SwitchedNetwork switched = switch_network(network, placement, rule);
  Tensor x = random_tensor(DType::kF32, {1, 16, 6, 6}, 4);
};

TEST_P(Simulation, ComputesWhatTheWrittenModelDoes) {
  const auto with_sample = [&](TensorMap settings) { return settings.emplace("x", x), settings; };
  PartialRun partial(switched, with_sample(settings_for(switched, placement, choice_of(0))));
  const Runner whole = open_runner(switched.graph, {});
  ASSERT_EQ(placement.layers.size(), 4U);
  for (unsigned layers = 0; layers < 16; ++layers) {
    const TensorMap settings = settings_for(switched, placement, choice_of(layers));
    const Tensor expected = edit::run(write_model(model, placement, choice_of(layers), rule), x);
    EXPECT_LT(relative_error(partial.run(settings, switched.measured).at(0), expected), 1e-3) << layers;
    EXPECT_LT(relative_error(whole(with_sample(settings)).at(switched.graph.outputs[0].name), expected), 1e-3)
        << layers;
  }
}

TEST_P(Simulation, CompilesForAGpu) {
  const BuildEnvironment environment = {.architectures = {"sm_80"}, .cache_folder = ""};
  const EngineFile engine(serialize_engine({.plans = compile({{"network", switched.graph}}, {}, environment)}), "it");
  EXPECT_EQ(engine.plan(0).programs.at(0).signature.inputs.size(), switched.graph.inputs.size());
}

TEST_P(Simulation, MeasuresTheSameOnTheGpu) {
  TENON_SKIP_WITHOUT_GPU();
  std::vector<Sample> samples;
  samples.reserve(8);
  for (uint64_t seed = 0; seed < 8; ++seed)
    samples.push_back({"", [seed] { return TensorMap{{"x", random_tensor(DType::kF32, {1, 16, 6, 6}, seed)}}; }});
  const BuildEnvironment cpu, gpu = {.device = 0};
  const std::vector<Choice> choices = {choice_of(1), choice_of(6), choice_of(15)};
  const std::vector<double> expected = Simulator(network, placement, rule, cpu).errors(choices, samples, "");
  const std::vector<double> actual = Simulator(network, placement, rule, gpu).errors(choices, samples, "");
  for (size_t i = 0; i < choices.size(); ++i) EXPECT_NEAR(actual[i] / expected[i], 1, 0.1);
}

INSTANTIATE_TEST_SUITE_P(Types, Simulation, ::testing::Values(DType::kI8, DType::kF8E4M3));

}  // namespace
}  // namespace tenon::quantization
