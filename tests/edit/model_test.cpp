#include <gmock/gmock.h>

#include "edit/fixture.h"
#include "edit/links.h"
#include "edit/rewrites.h"
#include "edit/types.h"
#include "support/temporary_folder.h"

namespace tenon::edit {
namespace {

using Integers = std::vector<int64_t>;
using ::testing::ElementsAre;

std::vector<std::string> types_of(const Model& model) {
  std::vector<std::string> types;
  types.reserve(model.graph.nodes.size());
  for (const Node& node : model.graph.nodes) types.push_back(node.type);
  return types;
}

Model layer_and_norm(Node layer, const Integers& input, const Integers& weights) {
  layer.inputs = {"x", "w", "b"};
  layer.outputs = {"c"};
  Model model = model_of(input, {layer, {"BatchNormalization", {"c", "scale", "shift", "mean", "variance"}, {"y"}}});
  model.graph.initializers["w"] = {random_tensor(DType::kF32, weights, 1)};
  uint64_t seed = 1;
  for (const char* name : {"b", "scale", "shift", "mean", "variance"})
    model.graph.initializers[name] = {random_tensor(DType::kF32, {6}, ++seed, 0.5, 2)};
  return model;
}

TEST(EditModel, FoldsBatchNormsIntoEachKindOfLayer) {
  const std::tuple<Node, Integers, Integers> cases[] = {
      {{"Conv", {}, {}, {{"group", int64_t{2}}}}, {1, 4, 5, 5}, {6, 2, 3, 3}},
      {{"ConvTranspose", {}, {}, {{"group", int64_t{2}}}}, {1, 4, 5, 5}, {4, 3, 2, 2}},
      {{"Gemm", {}, {}, {{"beta", 0.5F}}}, {2, 4}, {4, 6}},
      {{"Gemm", {}, {}, {{"transB", int64_t{1}}}}, {2, 4}, {6, 4}}};
  for (const auto& [layer, input, weights] : cases) {
    const Model model = layer_and_norm(layer, input, weights);
    Model folded = model;
    fold_batch_norms(folded.graph);
    EXPECT_THAT(types_of(folded), ElementsAre(layer.type));
    EXPECT_EQ(folded.graph.initializers.size(), 2);
    const Tensor x = random_tensor(DType::kF32, input, 9);
    EXPECT_LT(relative_error(run(folded, x), run(model, x)), 1e-6) << layer.type;
  }
}

TEST(EditModel, KeepsFloat8Initializers) {
  constexpr int kFloat8E5M2 = 19;
  Model model = model_of({2}, {{"Relu", {"x"}, {"y"}}});
  model.graph.initializers["q"] = {random_tensor(DType::kU8, {2, 3}, 1, 0, 100), kFloat8E5M2};
  const SourceModel source = to_source(model);
  const Model loaded = load_model(source);
  EXPECT_THAT(loaded.graph.initializers.at("q").tensor.shape(), ElementsAre(2, 3));
  EXPECT_EQ(to_source(loaded).onnx.text(), source.onnx.text());
}

TEST(EditModel, SavesLargeWeightsBesideTheModelWithoutTouchingEarlierOnes) {
  const testing::TemporaryFolder folder;
  Model model = model_of({1, 40}, {{"MatMul", {"x", "w"}, {"y"}}});
  const Tensor x = random_tensor(DType::kF32, {1, 40}, 2);
  for (const char* location : {"m.onnx.data", "m.onnx.2.data"}) {
    model.graph.initializers["w"] = {random_tensor(DType::kF32, {40, 40}, std::string(location).size())};
    save_model(model, folder / "m.onnx", 0);
    const SourceModel source = read_model(folder / "m.onnx");
    EXPECT_THAT(source.external_data, ElementsAre(::testing::Key(location)));
    EXPECT_EQ(relative_error(run(load_model(source), x), run(model, x)), 0);
  }
  EXPECT_EQ(relative_error(run(to_source(model, "data", 0), x), run(model, x)), 0);
}

TEST(EditModel, SortsNodesAndDropsDeadOnesThroughSubgraphs) {
  const auto branch = std::make_shared<const Body>(Body{.nodes = {{"Neg", {"a"}, {"inner"}}}, .outputs = {{"inner"}}});
  Model model = model_of({2}, {{"If", {"c"}, {"y"}, {{"then_branch", branch}, {"else_branch", branch}}},
                               {"Abs", {"x"}, {"unused"}},
                               {"Relu", {"x"}, {"a"}}});
  sort_nodes(model.graph);
  remove_dead_code(model.graph);
  EXPECT_THAT(types_of(model), ElementsAre("Relu", "If"));
  rename_values(model.graph, {{"a", "b"}});
  EXPECT_THAT(names_read(model.graph.nodes[1]), ElementsAre("c", "b"));
  EXPECT_EQ(Names(model.graph).fresh("inner"), "inner_1");
  model.graph.nodes[0].inputs = {"y"};
  EXPECT_THROW(sort_nodes(model.graph), Error);
}

TEST(EditModel, InfersTypesPastAnUnknownOperatorThatIsDeclared) {
  Model model = model_of({-1, 3, 4}, {{"Flatten", {"x"}, {"a"}},
                                      {"Mystery", {"a"}, {"b"}},
                                      {"Transpose", {"b"}, {"c"}},
                                      {"Mystery", {"c"}, {"d"}},
                                      {"Relu", {"d"}, {"y"}}});
  model.graph.declarations = {floats("b", {-1, 5})};
  const Types types = infer_types(model);
  EXPECT_EQ(to_string(types.tensors.at("a").shape), "[batch, 12]");
  EXPECT_EQ(to_string(types.tensors.at("c").shape), "[5, batch]");
  EXPECT_EQ(types.find("y"), nullptr);
  EXPECT_EQ(types.failures.size(), 2);
  EXPECT_EQ(to_string(infer_types(model, {{"x", {7, 3, 4}}}).tensors.at("a").shape), "[7, 12]");
}

TEST(EditModel, RaisesTheOpsetWithoutChangingResults) {
  const Node nodes[] = {{"Clip", {}, {}, {{"min", -0.5F}}},
                        {"Pad", {}, {}, {{"pads", Integers{0, 0, 1, 0, 0, 0, 0, 2}}, {"value", 3.0F}}},
                        {"Slice", {}, {}, {{"starts", Integers{1}}, {"ends", Integers{3}}, {"axes", Integers{2}}}},
                        {"Upsample", {}, {}, {{"scales", std::vector<float>{1, 1, 2, 3}}}},
                        {"Softmax"},
                        {"LogSoftmax", {}, {}, {{"axis", int64_t{3}}}},
                        {"ReduceSum", {}, {}, {{"axes", Integers{1}}}},
                        {"ReduceMean", {}, {}, {{"axes", Integers{2, 3}}}},
                        {"Unsqueeze", {}, {}, {{"axes", Integers{1}}}},
                        {"Split", {}, {"other"}, {{"axis", int64_t{2}}}},
                        {"Dropout", {}, {}, {{"ratio", 0.3F}}}};
  const Tensor x = random_tensor(DType::kF32, {1, 3, 4, 5}, 1);
  for (Node node : nodes) {
    node.inputs = {"x"};
    node.outputs.emplace_back("y");
    const Model model = model_of(x.shape(), {node}, 7);
    for (const int64_t version : {13, 19}) {
      Model raised = model;
      raise_opset(raised, version);
      EXPECT_EQ(raised.opset(), version);
      EXPECT_LT(relative_error(run(raised, x), run(model, x)), 1e-6) << node.type << version;
    }
  }
}

}  // namespace
}  // namespace tenon::edit
